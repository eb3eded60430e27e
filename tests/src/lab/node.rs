//! A compute node: a machine with slurmd and simulated hardware.

use std::fs;
use std::io::Write;
use std::ops::Deref;

use super::{MUNGED, Machine, Ran, wait_for};
use crate::sim::{Client, Effect, Fault, State};

pub struct Node(Machine);

impl Deref for Node {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.0
    }
}

impl Node {
    pub(super) fn boot(machine: Machine, gpus: usize, config: &str) -> Node {
        let node = Node(machine);
        State::new(gpus).save(&node.folder);
        node.configure(config);
        node.ok(&format!("{MUNGED}; /usr/libexec/gpu-sim; slurmd"));
        node.forget_calls();
        node
    }

    pub fn configure(&self, toml: &str) {
        self.write("/etc/gpuwarden/gpuwarden.toml", toml);
    }

    /// Reads or changes the simulated hardware.
    pub fn sim<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        State::update(&self.folder, change)
    }

    /// Makes every call of a simulated tool that starts with `call` go wrong.
    pub fn plant(&self, call: &str, effect: Effect) {
        self.sim(|state| state.faults.push(Fault::always(call, effect)));
    }

    pub fn plant_once(&self, call: &str, effect: Effect) {
        self.sim(|state| state.faults.push(Fault::once(call, effect)));
    }

    pub fn clear_faults(&self) {
        self.sim(|state| {
            state.faults.clear();
            state.cuda_faults.clear();
        });
    }

    /// The command lines that the simulated tools have had.
    pub fn calls(&self) -> Vec<String> {
        self.sim(|state| state.calls.clone())
    }

    pub fn calls_of(&self, start: &str) -> Vec<String> {
        self.calls()
            .into_iter()
            .filter(|call| call.starts_with(start))
            .collect()
    }

    pub fn forget_calls(&self) {
        self.sim(|state| state.calls.clear());
    }

    #[track_caller]
    pub fn wait_for_call(&self, start: &str) {
        wait_for(start, || !self.calls_of(start).is_empty());
    }

    /// Everything that a job might leave changed, for comparing before and after.
    pub fn condition(&self) -> String {
        let files = self.sh(include_str!("condition.sh")).out;
        self.sim(|state| {
            format!(
                "{files}{:?}\n{:?}\nDCGM paused: {}",
                state.gpus,
                state.active_units(),
                state.dcgm_paused
            )
        })
    }

    /// A power cut: no process gets to finish, and only the disks keep their contents.
    pub fn reboot(&self) {
        // `sh` runs in the node's own PID namespace, and each of these folders is its own tmpfs.
        // A slurmd that is reconfiguring may have forked its successor since the list was made.
        self.ok(
            "test -L /etc/gpu-sim
             for pid in $(pgrep .); do [[ $pid = 1 || $pid = $$ || $pid = $PPID ]] || kill -KILL $pid 2>/dev/null || true; done
             while pkill -KILL -x slurmd; do sleep 0.02; done
             rm -rf /run/* /sys/module/* /proc/driver/* /dev/nvidia*; : > /dev/kmsg",
        );
        self.ok(&format!("{MUNGED}; /usr/libexec/gpu-sim; slurmd -b"));
        self.forget_calls();
    }

    /// The reboot that Slurm has asked for. Returns once the node has registered again.
    ///
    /// Slurm compares the times of a boot and of a request in whole seconds, and leaves the node in
    /// `reboot_issued` if it gets their order wrong. A real boot is too slow for that, so this one
    /// keeps a second away from the request before it and from the next.
    #[track_caller]
    pub fn reboot_as_requested(&self) {
        let pause = || std::thread::sleep(std::time::Duration::from_secs(1));
        pause();
        self.reboot();
        super::wait_for("the node to register", || {
            let state = self.state();
            !state.contains("reboot") && !state.contains("not_responding")
        });
        pause();
    }

    /// Takes the other GPUs out, behind Slurm's back.
    pub fn keep_gpus(&self, count: usize) {
        self.sim(|state| {
            state.gpus.truncate(count);
            state.health.truncate(count);
            state.compute.truncate(count);
        });
        for bus in (count..8).map(crate::sim::pci_bus) {
            let folders = "{/proc/driver/nvidia/gpus,/sys/bus/pci/devices}";
            self.ok(&format!("rm -r {folders}/0000:{bus:02x}:00.0"));
        }
    }

    /// Runs a hook as slurmd would, for a job that holds the node but is unknown to the controller,
    /// like that of root's `srun --no-allocate`. `wrapper` goes before the program.
    pub fn run_hook(&self, wrapper: &str, hook: &str, job_id: u32, constraints: &str) -> Ran {
        self.sh(&format!(
            "env -i SLURMD_NODENAME={} SLURM_JOB_ID={job_id} SLURM_JOB_CONSTRAINTS='{constraints}' \
             SLURM_JOB_USER=alice SLURM_JOB_UID=4001 SLURM_JOB_GID=4001 SLURM_JOB_NUM_NODES=2 \
             SLURM_JOB_GPUS=0,1,2,3,4,5,6,7 SLURM_JOB_EXCLUSIVE=NODE {wrapper} /usr/bin/gpuwarden-{hook} --from-plugin",
            self.name
        ))
    }

    /// Adds a record to the kernel's log. Facility 0 is the kernel's own.
    pub fn log(&self, facility: u8, message: &str) {
        let earlier = fs::read_to_string(self.path("/dev/kmsg")).unwrap();
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        let microseconds = uptime.tv_sec * 1_000_000 + uptime.tv_nsec / 1000;
        // The log is a plain file here, so a line that a program writes to it gets no number.
        let records = earlier.lines().filter(|line| !line.starts_with('<'));
        let (priority, sequence) = (facility * 8 + 4, records.count());
        let record = format!("{priority},{sequence},{microseconds},-;{message}\n");
        // Appended, since a check may be reading it.
        let log = fs::File::options()
            .append(true)
            .open(self.path("/dev/kmsg"));
        log.unwrap().write_all(record.as_bytes()).unwrap();
    }

    pub fn undrain(&self) {
        self.ok(&format!(
            "scontrol update nodename={} state=undrain",
            self.name
        ));
    }

    pub fn is_active(&self, unit: &str) -> bool {
        self.sim(|state| state.active_units().contains(&format!("{unit}.service")))
    }

    /// Starts a process that keeps a device file open. Returns its pid.
    pub fn hold(&self, device: &str, name: &str) -> String {
        self.ok(&format!(
            "ln -sf /usr/bin/sleep /run/{name}; setsid /run/{name} infinity < {device} &
             until grep -qx {name} /proc/$!/comm; do sleep 0.01; done; echo $!"
        ))
    }

    /// Starts a monitor that belongs to no unit, and holds every file that NVML opens.
    pub fn monitor(&self, name: &str) -> String {
        let open = "for file in /dev/nvidia{ctl,[0-9]*,-uvm}; do exec {fd}< $file; done";
        self.start_after(open, name)
    }

    /// Starts a process that computes on a GPU, outside any job. Returns its pid.
    pub fn compute(&self, client: Client, gpu: usize, name: &str) -> String {
        self.start_after(&client.attach_in_shell(gpu), name)
    }

    fn start_after(&self, script: &str, name: &str) -> String {
        self.ok(&format!(
            "ln -sf /usr/bin/sleep /run/{name}; setsid bash -c '{script}; exec /run/{name} infinity' &
             until grep -qx {name} /proc/$!/comm; do sleep 0.01; done; echo $!"
        ))
    }

    /// Slurm's state for the node, such as `idle+drain`.
    pub fn state(&self) -> String {
        let state = self.ok(&format!(
            "sinfo -h -N -p gpu -n {} -O StateComplete:100",
            self.name
        ));
        // sinfo derives "mixed" from a count of CPUs that the controller refreshes late.
        let lags =
            state.contains("mixed") && self.ok(&format!("squeue -h -w {}", self.name)).is_empty();
        if lags {
            state.replace("mixed", "idle")
        } else {
            state
        }
    }

    /// Its reason, if the node is drained.
    pub fn drain_reason(&self) -> Option<String> {
        let reason = || self.ok(&format!("sinfo -h -N -p gpu -n {} -o %E", self.name));
        self.state().contains("drain").then(reason)
    }

    #[track_caller]
    pub fn wait_for_drain(&self) -> String {
        wait_for("a drain", || self.drain_reason().is_some());
        self.drain_reason().unwrap()
    }

    /// One health check in slurmd's environment, to its end.
    pub fn health_check(&self) -> Ran {
        self.sh(&format!(
            "env -i SLURMD_NODENAME={} /usr/bin/gpuwarden-healthcheck --foreground",
            self.name
        ))
    }

    pub(super) fn print_logs(&self) {
        let slurmd = fs::read_to_string(self.folder.join("slurm.log")).unwrap_or_default();
        let errors: Vec<&str> = slurmd
            .lines()
            .filter(|line| line.contains("error") && !line.contains("pmix"))
            .collect();
        let changes: Vec<String> = self
            .calls()
            .into_iter()
            .filter(|c| !c.contains("is-active"))
            .collect();
        eprintln!(
            "{}: syslog {:#?}\nslurmd {errors:#?}\ntools {changes:#?}",
            self.name,
            self.syslog()
        );
    }
}
