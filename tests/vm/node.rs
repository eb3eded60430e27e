//! The guest as a cluster of one GPU node, with gpuwarden installed by the install page.

use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::sync::Mutex;

use gpuwarden_tests::install_page::{adding, blocks};
use gpuwarden_tests::lab::{BUILD, Ran, make};
use gpuwarden_tests::sim::State;

use crate::guest::Guest;
use crate::has;

/// Simulated GPUs move their data for real, and emulated processors are slow at it.
pub const LIMIT: &str = "[machines.like-n1]
limits = [{ collective = 'all_reduce', size = '4KiB', fail_below = '0.00004GB/s' }]";

pub struct Node(Guest);

impl Deref for Node {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.0
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Guest {
        &mut self.0
    }
}

/// Booting and installing are slow, so the tests take turns on one node, and each must leave it in
/// service and as it found it. After a failure the next test gets a new node.
pub fn on_node(test: impl FnOnce(&mut Node)) {
    static SPARE: Mutex<Option<Node>> = Mutex::new(None);
    let mut spare = SPARE.lock().unwrap_or_else(|failed| failed.into_inner());
    let mut node = spare.take().unwrap_or_else(Node::install);
    let before = node.condition();
    test(&mut node);
    // Slurm marks a node as not responding for a moment after an undrain.
    assert_eq!(node.state().replace("+not_responding", ""), "idle");
    node.wait_until_idle();
    assert_eq!(node.condition(), before);
    *spare = Some(node);
}

impl Node {
    fn install() -> Node {
        let mut node = Node(Guest::boot());
        node.install_simulator();
        // Emulated, each reload of systemd takes seconds.
        node.ok(
            "units=(nvidia-{driver,fabricmanager,dcgm} slurmctld slurmd)
             SYSTEMCTL_SKIP_SYSV=1 systemctl --no-reload enable ${units[@]}; systemctl start ${units[@]}",
        );
        node.wait_until_idle();

        make(&["deb", &format!("PACKAGES={}", node.share().display())]);
        node.ok("cp /mnt/*.deb .");
        node.follow("2. ");
        node.follow("3. ");
        node.write("/etc/gpuwarden/conf.d/limit.toml", LIMIT);
        node.follow("4. ");
        node.wait_for_log("bandwidth pass");
        node.wait_for_checks();
        let tried = node.follow("5. ");
        has(&tried, "pass   all_reduce");
        has(&tried, "gpuwarden: GPU profiling counters are open");
        node.wait_until_idle();
        has(node.follow("6. "), "dry run is off");
        node.put_off_periodic_checks();
        node
    }

    /// A check in the middle of a test would read the kernel log or measure the GPUs before the
    /// test is ready, so each test starts its own. An interval of 0 would turn those off too.
    fn put_off_periodic_checks(&mut self) {
        self.ok(
            "sed -i 's/^HealthCheckInterval=.*/HealthCheckInterval=36000/' /etc/slurm/slurm.conf
             scontrol reconfigure",
        );
        self.wait_until("scontrol show config | grep -q 'HealthCheckInterval *= 36000'");
        self.wait_for_slurm();
        self.wait_until_idle();
    }

    fn install_simulator(&mut self) {
        let files = ["gpu-sim", "libsim_nvml.so", "libsim_cuda.so"];
        let mut install = Command::new("install");
        install.arg("--strip").args(files.map(|f| BUILD.join(f)));
        assert!(install.arg(self.share()).status().unwrap().success());
        State::new(2).save(&self.share());
        self.ok(
            "install /mnt/{gpu-sim,libsim_cuda.so} /usr/libexec
             for tool in bin/nvidia-smi bin/ncu libexec/gpu-event; do ln -s /usr/libexec/gpu-sim /usr/$tool; done
             cd /usr/lib/x86_64-linux-gnu
             install /mnt/libsim_nvml.so libnvidia-ml.so.1
             for name in libcuda.so.1 libcublas.so.12 libnccl.so.2; do ln -s /usr/libexec/libsim_cuda.so $name; done
             install -d -m 777 /etc/gpu-sim/sim
             cp /mnt/sim/* /etc/gpu-sim/sim",
        );
    }

    /// Does all that a section of the install page says. This one machine has every role.
    fn follow(&mut self, heading: &str) -> String {
        let script = |(place, lines): (&str, &str)| match place {
            "In plugstack.conf" => adding("/etc/slurm/plugstack.conf", lines),
            "In slurm.conf" => adding("/etc/slurm/slurm.conf", lines),
            "As any user" => as_alice(lines),
            // This login node has GPUs, so `doctor` warns of the dry run there.
            "On a login node" if lines.contains("doctor") => {
                format!("{} || (($? == 1))", lines.trim())
            }
            _ if place.starts_with("On ") => lines.to_owned(),
            _ => panic!("the page has a new kind of step: {place}"),
        };
        let steps = blocks(heading).into_iter().map(script);
        steps.map(|script| self.ok(&script) + "\n").collect()
    }

    pub fn alice(&mut self, script: &str) -> Ran {
        self.sh(&as_alice(script))
    }

    /// Submits a job as alice, and returns its id.
    #[track_caller]
    pub fn submit(&mut self, options: &str, script: &str) -> String {
        let sbatch = format!("sbatch --parsable {options} --wrap '{script}'");
        let said = self.ok(&as_alice(&sbatch));
        said.lines().last().unwrap().to_owned()
    }

    /// Runs a job to the end of its epilog, and returns its state and its output.
    #[track_caller]
    pub fn run_job(&mut self, options: &str, script: &str) -> String {
        let id = self.submit(options, script);
        self.wait_until(&format!(
            "state=$(squeue -h -t all -j {id} -O State,Reason)
             [[ ! $state =~ PENDING|RUNNING|COMPLETING || $state =~ held|Held|NotAvail ]]"
        ));
        self.ok(&format!(
            "squeue -h -t all -j {id} -o %T; cat /home/alice/slurm-{id}.out"
        ))
    }

    /// Everything that a job might leave changed.
    pub fn condition(&mut self) -> String {
        self.ok(include_str!("condition.sh"))
    }

    pub fn state(&mut self) -> String {
        self.ok("sinfo -h -N -O StateComplete:100")
    }

    pub fn wait_until_idle(&mut self) {
        self.wait_until("[[ $(sinfo -h -N -o %T) = idle && ! $(squeue -h) ]]");
    }

    pub fn wait_for_drain(&mut self) -> String {
        self.wait_until("[[ $(sinfo -h -N -o %T) = drain* ]]");
        self.wait_for_checks();
        self.ok("sinfo -h -N -o %E")
    }

    /// slurmd runs the health check as it starts.
    pub fn start_health_check(&mut self) {
        // It would leave the slow part to an earlier check that is still at work.
        self.wait_for_checks();
        self.ok("systemctl reset-failed slurmd; systemctl restart slurmd");
        // It answers only once the check's quick part is over.
        self.wait_until("scontrol show slurmd &> /dev/null");
    }

    pub fn health_check(&mut self) {
        self.start_health_check();
        self.wait_for_checks();
    }

    pub fn wait_for_checks(&mut self) {
        self.wait_until("! pgrep -f '^/usr/bin/gpuwarden-healthcheck' > /dev/null");
    }

    /// Has the next health check measure the node.
    pub fn forget_bandwidth(&mut self) {
        self.ok("rm -f /var/lib/gpuwarden/bandwidth.json");
    }

    pub fn wait_for_log(&mut self, text: &str) {
        self.wait_until(&format!("journalctl -b -t gpuwarden | grep -q '{text}'"));
    }

    /// What tells one run of a unit from the next.
    pub fn runs_of(&mut self, units: &str) -> String {
        self.ok(&format!(
            "systemctl show -p ActiveState,InvocationID {units}"
        ))
    }

    pub fn reboot(&mut self) {
        self.reset();
        self.wait_for_slurm();
    }

    pub fn wait_for_slurm(&mut self) {
        self.wait_until("scontrol show slurmd &> /dev/null && sinfo &> /dev/null");
        self.wait_for_checks();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs =
                "sinfo -N -O StateComplete,Reason:200; squeue; journalctl -b -n 40 --no-hostname";
            eprintln!("{}", self.sh(logs).out);
        }
    }
}

fn as_alice(script: &str) -> String {
    let user = "setpriv --init-groups --reuid alice --regid alice";
    format!("cd /home/alice; {user} timeout 600 bash -e <<'END'\n{script}\nEND")
}
