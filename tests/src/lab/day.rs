//! A node's day, gone through in a few seconds.

use super::{Node, Ran};

/// Debian's libfaketime, from the host, since a tree may not have it.
fn library() -> String {
    format!(
        "/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    )
}

impl super::Machine {
    /// The words before a command whose clock is off by `offset`, such as `+12h`. gpuwarden clears the
    /// environment of what it starts, so Slurm's commands keep the true time.
    pub fn clock_at(&self, offset: &str) -> String {
        if !self.has("/run/libfaketime.so") {
            std::fs::copy(library(), self.path("/run/libfaketime.so"))
                .expect("libfaketime is installed; run `make deps`");
        }
        format!("LD_PRELOAD=/run/libfaketime.so FAKETIME={offset} FAKETIME_DONT_FAKE_MONOTONIC=1")
    }
}

impl Node {
    /// From here on, each of Slurm's commands that the node runs adds a line to /run/asked.
    pub fn log_controller_calls(&self) {
        for tool in ["sinfo", "squeue", "scontrol", "sacct", "sacctmgr"] {
            let script = format!(
                "#!/bin/bash\necho {tool} \"${{*:1:2}}\" >> /run/asked; exec /usr/bin/{tool} \"$@\"\n"
            );
            self.write("/run/script", script);
            self.ok(&format!("install /run/script /usr/sbin/{tool}"));
        }
    }

    /// One health check, with the clock off by `offset`.
    pub fn health_check_at(&self, offset: &str) -> Ran {
        let (clock, name) = (self.clock_at(offset), &self.name);
        self.sh(&format!(
            "env -i {clock} SLURMD_NODENAME={name} /usr/bin/gpuwarden-healthcheck --foreground"
        ))
    }

    /// Runs the health checks of the next 24 hours, one every `interval` seconds, and returns the
    /// commands of Slurm's that they ran.
    pub fn calls_in_a_day(&self, interval: u32) -> Vec<String> {
        self.log_controller_calls();
        let later = self.clock_at("+$later");
        let calls = self.ok(&format!(
            ": > /run/asked
             for later in $(seq {interval} {interval} 86400); do
                 env -i {later} SLURMD_NODENAME={} /usr/bin/gpuwarden-healthcheck --foreground
             done
             cat /run/asked",
            self.name
        ));
        calls.lines().map(str::to_owned).collect()
    }
}
