//! How the agents find the leader, and how each side knows who the other is.
//!
//! As root, an order can drain a node. So both sides listen on ports that only root can bind. An
//! agent trusts the leader because it has called such a port on the job's first node. The leader
//! calls back such a port on the agent's node with a random word, which the agent must repeat.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use gpuwarden_bench::team::peers::{self, GREETING, greeting, receive, send};
use gpuwarden_bench::workload::Task;
use gpuwarden_host::command::{Programs, poll};
use serde::{Deserialize, Serialize};

pub type Link = BufReader<TcpStream>;

#[derive(Serialize, Deserialize)]
struct Hello {
    key: String,
    version: String,
    node: String,
    /// Where the agent waits to be called back.
    port: u16,
}

/// The leader's side. `addresses` has each node's NodeAddr. It returns the agents that have come
/// by the time that all have, or `give_up` says so.
pub fn gather(
    task: &Task,
    addresses: &BTreeMap<String, String>,
    patience: Duration,
    mut give_up: impl FnMut() -> bool,
) -> Result<BTreeMap<String, Link>> {
    let listener = peers::listen(task.ports())?;
    let (sender, welcomed) = mpsc::channel();
    let (mut links, shared) = (BTreeMap::new(), Arc::new((task.clone(), addresses.clone())));
    poll(patience, || {
        for stream in listener
            .incoming()
            .map_while(Result::ok)
            .take(addresses.len())
        {
            let (sender, shared) = (sender.clone(), shared.clone());
            _ = std::thread::Builder::new()
                .spawn(move || sender.send(welcome(stream, &shared.0, &shared.1)).is_ok());
        }
        links.extend(welcomed.try_iter().flatten());
        (links.len() == addresses.len() || give_up()).then_some(())
    });
    Ok(links)
}

fn welcome(
    stream: TcpStream,
    task: &Task,
    addresses: &BTreeMap<String, String>,
) -> Option<(String, Link)> {
    let (hello, mut link) = greeting::<Hello>(stream)?;
    let is_of_job = hello.key == task.key && hello.version == env!("CARGO_PKG_VERSION");
    (is_of_job && task.port_range().contains(&hello.port)).then_some(())?;
    let mut places = (&**addresses.get(&hello.node)?, hello.port)
        .to_socket_addrs()
        .ok()?;
    send(link.get_ref(), &true).ok()?;
    let word = peers::random_key().ok()?;
    send(&places.find_map(call)?, &word).ok()?;
    (answer::<String>(&mut link)? == word).then_some(())?;
    send(link.get_ref(), &true).ok()?;
    Some((hello.node, link))
}

fn call(address: SocketAddr) -> Option<TcpStream> {
    TcpStream::connect_timeout(&address, GREETING).ok()
}

/// Waits only briefly.
fn answer<T: serde::de::DeserializeOwned>(link: &mut Link) -> Option<T> {
    link.get_ref().set_read_timeout(Some(GREETING * 2)).ok()?;
    let answer = receive(link);
    link.get_ref().set_read_timeout(None).ok().and(answer)
}

/// An agent's side. It goes on trying until `keep_trying` fails.
pub fn join(
    task: &Task,
    node: &str,
    programs: &Programs,
    mut keep_trying: impl FnMut() -> Result<()>,
) -> Result<Link> {
    let (addresses, ports) = (peers::leader(task, programs)?, task.port_range());
    let listener = peers::listen(ports.rev())?;
    let hello = Hello {
        key: task.key.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        node: node.to_owned(),
        port: listener.local_addr()?.port(),
    };
    let attempt = || match addresses
        .iter()
        .find_map(|at| introduce(*at, &hello, &listener))
    {
        Some(link) => Some(Ok(link)),
        None => keep_trying().err().map(Err),
    };
    let outcome = poll(Duration::MAX, attempt).context("it waited for ever")?;
    outcome.with_context(|| format!("{node} did not reach {}", task.first_node))
}

fn introduce(leader: SocketAddr, hello: &Hello, listener: &TcpListener) -> Option<Link> {
    // A call from an earlier attempt would bring an old word.
    listener
        .incoming()
        .map_while(Result::ok)
        .take(100)
        .for_each(drop);
    let stream = call(leader)?;
    send(&stream, hello).ok()?;
    let (_, mut link) = greeting::<bool>(stream)?;
    let (call_back, _) = poll(GREETING, || listener.accept().ok())?;
    send(link.get_ref(), &greeting::<String>(call_back)?.0).ok()?;
    answer::<bool>(&mut link).map(|_| link)
}
