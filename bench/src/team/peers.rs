//! The other tasks of an srun. Each connects to task 0, and runs its workers as that says.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gpuwarden_host::command::{Programs, poll};
use gpuwarden_host::slurm::Commands;
use gpuwarden_policy::units::Span;
use rustix::process::{Resource, getrlimit, setrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::workers::{Command, WorkerSetup, Workers};
use crate::workload::Task;

pub const GREETING: Duration = Duration::from_secs(5);
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    key: String,
    version: String,
    id: u32,
    pub node: String,
    pub local_id: u32,
    pub local_count: u32,
}

impl Hello {
    pub fn of(task: &Task) -> Hello {
        Hello {
            key: task.key.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            id: task.id,
            node: gpuwarden_host::node::name(),
            local_id: task.local_id,
            local_count: task.local_count,
        }
    }
}

/// A word that nobody can guess.
pub fn random_key() -> Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u128::from_le_bytes(bytes).to_string())
}

pub fn send(mut stream: &TcpStream, value: &impl Serialize) -> std::io::Result<()> {
    stream.write_all(format!("{}\n", serde_json::json!(value)).as_bytes())
}

/// `None` if the other side has disconnected, or sent a line that cannot be parsed.
pub fn receive<T: DeserializeOwned>(input: &mut BufReader<TcpStream>) -> Option<T> {
    let mut line = String::new();
    input.take(LONGEST_LINE).read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}

/// Waits only briefly for the other side's first line.
pub fn greeting<T: DeserializeOwned>(stream: TcpStream) -> Option<(T, BufReader<TcpStream>)> {
    stream.set_nodelay(true).ok()?;
    stream.set_write_timeout(Some(GREETING)).ok()?;
    stream.set_read_timeout(Some(GREETING)).ok()?;
    let mut input = BufReader::new(stream);
    let first = receive(&mut input)?;
    input.get_ref().set_read_timeout(None).ok()?;
    Some((first, input))
}

/// Listens on the first of the ports that is free, without blocking.
pub fn listen(ports: impl IntoIterator<Item = u16>) -> Result<TcpListener> {
    // Each task takes two descriptors, and the usual soft limit is 1,024.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).context("cannot raise the limit of open files")?;
    let anywhere = [
        IpAddr::from(Ipv4Addr::UNSPECIFIED),
        Ipv6Addr::UNSPECIFIED.into(),
    ];
    // An IPv6 socket takes IPv4 too, where the kernel has IPv6 at all.
    let addresses = ports
        .into_iter()
        .flat_map(|port| [1, 0].map(|at| SocketAddr::new(anywhere[at], port)));
    let listener = TcpListener::bind(&Vec::from_iter(addresses)[..])
        .context("cannot listen for the other tasks")?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Run by task 0: waits for the other tasks to connect, and returns them in order.
pub fn gather(task: &Task, patience: Span) -> Result<Vec<(Hello, BufReader<TcpStream>)>> {
    if task.count == 1 {
        return Ok(Vec::new());
    }
    let listener = listen(task.ports())?;
    let mut peers: Vec<Option<_>> = (1..task.count).map(|_| None).collect();
    let (sender, greeted) = mpsc::channel();
    poll(patience.0, || {
        for stream in listener.incoming().map_while(Result::ok) {
            let sender = sender.clone();
            std::thread::spawn(move || sender.send(greeting::<Hello>(stream)).is_ok());
        }
        for (hello, input) in greeted.try_iter().flatten() {
            let place = peers.get_mut((hello.id as usize).wrapping_sub(1));
            if let Some(place) = place.filter(|place| place.is_none() && hello.key == task.key)
                && send(input.get_ref(), &true).is_ok()
            {
                *place = Some((hello, input));
            }
        }
        peers.iter().all(Option::is_some).then_some(())
    });
    if let Some(missing) = peers.iter().position(Option::is_none) {
        let (count, port) = (
            peers.iter().filter(|peer| peer.is_none()).count(),
            listener.local_addr()?.port(),
        );
        bail!(
            "{count} of {} tasks, first task {}, did not reach port {port} of {} in {patience}; see their output and any firewall",
            task.count,
            missing + 1,
            task.first_node
        );
    }
    let peers: Vec<_> = peers.into_iter().flatten().collect();
    for (hello, _) in &peers {
        let own = env!("CARGO_PKG_VERSION");
        ensure!(
            hello.version == own,
            "{} has gpuwarden {}, and this node {own}",
            hello.node,
            hello.version
        );
    }
    Ok(peers)
}

/// The addresses at which task 0 may listen. If its node's name does not resolve, NodeAddr is used.
pub fn leader(task: &Task, programs: &Programs) -> Result<Vec<SocketAddr>> {
    let node = &task.first_node;
    let found = (&**node, 0).to_socket_addrs().or_else(|_| {
        let address = Commands(programs).nodes("NodeAddr:200", &["-n", node])?;
        anyhow::Ok((address.split_whitespace().next().unwrap_or_default(), 0).to_socket_addrs()?)
    });
    let hosts: Vec<SocketAddr> = found
        .with_context(|| format!("cannot find the address of {node}"))?
        .collect();
    let at = |port| {
        hosts
            .iter()
            .map(move |host| SocketAddr::new(host.ip(), port))
    };
    Ok(task.ports().into_iter().flat_map(at).collect())
}

/// Run by every other task: connects to task 0, and carries out its commands until the end.
pub fn follow(task: &Task, setup: WorkerSetup, programs: &Programs) -> Result<()> {
    let (addresses, hello) = (leader(task, programs)?, Hello::of(task));
    let attempt = |address| {
        let stream = TcpStream::connect_timeout(address, GREETING).ok()?;
        send(&stream, &hello).ok()?;
        greeting::<bool>(stream)
    };
    let (node, patience) = (&task.first_node, programs.timeout);
    let (_, mut input) =
        poll(patience.0, || addresses.iter().find_map(attempt)).with_context(|| {
            format!(
                "task {} did not reach task 0 at {node} in {patience}",
                task.id
            )
        })?;
    let output = Mutex::new(input.get_ref().try_clone()?);
    let relay = move |news| _ = output.lock().map(|stream| send(&stream, &news));
    let mut workers = Workers::new(setup, Arc::new(relay));
    loop {
        match receive(&mut input).with_context(|| format!("task 0 on {node} has gone"))? {
            Command::Finish => return Ok(()),
            command => workers.obey(command),
        }
    }
}
