//! The private cluster: a controller and some nodes, each in its own namespaces, on a loopback
//! network of their own. Dropping it, or the death of this process, ends all of it.

mod accounting;
mod bmc;
mod day;
mod files;
mod job;
mod machine;
mod nics;
mod node;
mod slurm_conf;
mod software;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use bmc::{Bmc, BmcSensor};
pub use files::{BUILD, Folder, make};
pub use job::Job;
pub use machine::{Machine, Ran};
pub use node::Node;
pub use slurm_conf::{PARTITIONS, slurm_is_at_least};

pub const PLUGIN: &str = "required /usr/lib/gpuwarden/spank_gpuwarden.so";
pub const SCRIPTS: &str = "Prolog=/usr/bin/gpuwarden-prolog\nEpilog=/usr/bin/gpuwarden-epilog";
pub const RUN_IN_JOB: &str = "PrologFlags=RunInJob,DeferBatch";

const CONTROLLER_PORT: u16 = 6817;

/// Each machine needs its own, since munged takes a credential that it has seen for a replay.
const MUNGED: &str = "mkdir -p /run/munge; munged --force --key-file=$PWD/../munge.key \
    --pid-file=/run/munged.pid --seed-file=/run/munged.seed --log-file=/run/munged.log";

/// A config for sweeps. More keys of `[sweep]` may follow it.
pub const FLEET: &str = include_str!("fleet.toml");

/// What a cluster starts with.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Named n1, n2 and so on, each with `gpus` H100s.
    pub gpu_nodes: usize,
    pub gpus: usize,
    /// Numbered after the others.
    pub cpu_nodes: usize,
    /// Whether the machines come with gpuwarden.
    pub installed: bool,
    pub plugstack: String,
    /// Lines to add to slurm.conf.
    pub slurm_conf: String,
    pub prolog_flags: &'static str,
    /// slurm.conf's lines for the partitions and for preemption. [`Node::state`] needs one named gpu.
    pub partitions: &'static str,
    /// Whether the cluster has a slurmdbd.
    pub accounting: bool,
    /// So many shards of each GPU.
    pub shards: usize,
    /// More files for /etc/slurm, each with its name. They replace the usual ones.
    pub slurm_files: Vec<(&'static str, String)>,
    /// Puts the nodes under leaf1, leaf2 and so on.
    pub nodes_per_switch: Option<usize>,
    /// A requeued job must wait this long.
    pub credential_seconds: u32,
    /// job_submit.lua.
    pub job_submit: Option<String>,
    /// Every node's gpuwarden.toml.
    pub config: String,
}

impl Default for Setup {
    fn default() -> Self {
        Setup {
            gpu_nodes: 1,
            gpus: 8,
            cpu_nodes: 0,
            installed: true,
            plugstack: PLUGIN.into(),
            slurm_conf: String::new(),
            prolog_flags: "PrologFlags=Alloc,DeferBatch",
            partitions: PARTITIONS,
            accounting: true,
            shards: 0,
            slurm_files: Vec::new(),
            nodes_per_switch: None,
            credential_seconds: 120,
            job_submit: None,
            config: String::new(),
        }
    }
}

/// slurm.conf's lines for a health check every few seconds.
pub fn health_check_every(seconds: u32) -> String {
    format!(
        "HealthCheckProgram=/usr/bin/gpuwarden-healthcheck\n\
         HealthCheckInterval={seconds}\nHealthCheckNodeState=ANY,CYCLE"
    )
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// The login node too.
    pub controller: Machine,
    /// It is dropped after the controller, whose slurmdbd uses it.
    _database: Option<accounting::Database>,
    folder: files::Folder,
}

impl Cluster {
    /// Returns once every node is registered. Like everything here, it panics on failure.
    pub fn start(setup: Setup) -> Cluster {
        assert!(
            rustix::process::geteuid().is_root(),
            "the private cluster needs root for its namespaces; `make test` and `make demo` use sudo"
        );
        let folder = files::Folder::create();
        let lab = &folder.path;
        files::write(lab, &setup);
        let controller = Machine::start(lab, "ctl", None);
        controller.ok(&format!(
            "(umask 077; head -c 128 /dev/urandom > ../munge.key); {MUNGED}"
        ));
        let count = setup.gpu_nodes + setup.cpu_nodes;
        let (database, machines) = std::thread::scope(|scope| {
            let serve = || accounting::Database::serve(&controller);
            let database = setup.accounting.then(|| scope.spawn(serve));
            let start = |index| Machine::start(lab, &format!("n{index}"), Some(&controller));
            let machines = Vec::from_iter((1..=count).map(start));
            (database.map(|thread| thread.join().unwrap()), machines)
        });
        let mut cluster = Cluster {
            nodes: Vec::new(),
            controller,
            _database: database,
            folder,
        };
        cluster.start_controller();
        for (index, machine) in machines.into_iter().enumerate() {
            let gpus = if index < setup.gpu_nodes {
                setup.gpus
            } else {
                0
            };
            let node = Node::boot(machine, gpus, &setup.config);
            cluster.nodes.push(node);
        }
        for (index, node) in cluster.nodes.iter().enumerate() {
            if let Some(size) = setup.nodes_per_switch {
                node.sim(|state| state.network.switch = format!("leaf{}", index / size + 1));
            }
        }
        wait_for("every node to register", || {
            let states = cluster.controller.ok("sinfo -h -N -O StateComplete:80");
            !states.contains("unknown") && !states.contains("not_responding")
        });
        cluster
    }

    pub fn start_controller(&self) {
        self.controller.ok("slurmctld");
        self.controller.wait_for_port(CONTROLLER_PORT);
    }

    /// After a reconfigure, the port of Slurm 24.11 can stay open when no slurmctld is listed any
    /// more, and the next slurmctld would fail to bind it.
    pub fn stop_controller(&self) {
        self.controller.ok("scontrol shutdown slurmctld");
        wait_for("slurmctld to end", || {
            self.controller.sh("pgrep -x slurmctld").code != 0
                && !self.controller.is_port_open(CONTROLLER_PORT)
        });
    }

    /// Makes the stopped controller forget the nodes' states. Slurm 26.05 starts without them only
    /// where it finds no sign of an earlier start, so the cluster's name goes too.
    pub fn forget_node_states(&self) {
        self.controller
            .ok("rm -f ../state/{node_state*,clustername}");
    }

    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// The folder that every machine and user can write, and where commands start.
    pub fn work(&self) -> PathBuf {
        self.path().join("work")
    }

    /// Counted from 1, like their names.
    pub fn node(&self, number: usize) -> &Node {
        &self.nodes[number - 1]
    }

    /// Runs a command line on the login node as the user alice.
    pub fn alice(&self, script: &str) -> Ran {
        self.controller.sh_as("alice", script)
    }

    /// Submits `script` as alice.
    pub fn sbatch(&self, options: &str, script: &str) -> Job<'_> {
        Job::submit(self, "alice", options, script)
    }

    pub fn sbatch_as(&self, user: &str, options: &str, script: &str) -> Job<'_> {
        Job::submit(self, user, options, script)
    }

    /// Until no job is queued, running or in its epilog.
    pub fn wait_until_quiet(&self) {
        self.wait_for_jobs("the queue to empty", || {
            self.controller.ok("squeue -h").is_empty()
        });
    }

    /// As [`wait_for`], for a condition on jobs. Asking Slurm is costly, so this asks often only
    /// just after the controller has logged something, such as the end of a job's script.
    #[track_caller]
    fn wait_for_jobs(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let log = self.controller.folder.join("slurm.log");
        let length = || log.metadata().map_or(0, |found| found.len());
        let (mut seen, mut pause, mut next) = (length(), LONGEST_PAUSE, Instant::now());
        wait_closely(what, || {
            if length() != seen {
                (seen, pause) = (length(), SHORTEST_PAUSE);
                next = next.min(Instant::now() + pause);
            }
            if Instant::now() < next {
                return false;
            }
            let answer = holds();
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
            next = Instant::now() + pause;
            answer
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.controller.sh("timeout 2 sinfo -N -O NodeList,StateComplete,Reason:200; timeout 2 squeue -t all").out);
            self.nodes.iter().for_each(Node::print_logs);
            let log = self.controller.sh("tail -n 15 ../ctl/slurm.log").out;
            eprintln!("The end of slurmctld's log:\n{log}");
        }
    }
}

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Waits for a condition. The limit only ends a test that would otherwise hang.
#[track_caller]
pub fn wait_for(what: &str, holds: impl FnMut() -> bool) {
    poll(what, LONGEST_PAUSE, holds);
}

/// For a condition that is cheap to test, as it starts no process.
#[track_caller]
fn wait_closely(what: &str, holds: impl FnMut() -> bool) {
    poll(what, Duration::from_millis(5), holds);
}

#[track_caller]
fn poll(what: &str, longest_pause: Duration, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "gave up waiting for {what}"
        );
        std::thread::sleep((start.elapsed() / 5).max(SHORTEST_PAUSE).min(longest_pause));
    }
}
