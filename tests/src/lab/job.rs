//! A batch job.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use super::{Cluster, wait_closely};

pub struct Job<'a> {
    cluster: &'a Cluster,
    pub id: u32,
    /// What sbatch printed.
    pub said: String,
}

impl<'a> Job<'a> {
    /// In `script`, the command `hold` waits until the test calls [`Job::release`].
    #[track_caller]
    pub(super) fn submit(cluster: &'a Cluster, user: &str, options: &str, script: &str) -> Job<'a> {
        let (directives, commands): (Vec<&str>, Vec<&str>) =
            script.lines().partition(|l| l.starts_with("#SBATCH"));
        let hold = "hold() { touch held-$SLURM_JOB_ID; until [ -e go-$SLURM_JOB_ID ]; do sleep 0.1; done; }";
        let mut file = tempfile::NamedTempFile::new_in(cluster.work()).unwrap();
        writeln!(
            file,
            "#!/bin/bash\n{}\n{hold}\n{}",
            directives.join("\n"),
            commands.join("\n")
        )
        .unwrap();
        fs::set_permissions(file.path(), PermissionsExt::from_mode(0o644)).unwrap();
        let ran = cluster
            .controller
            .sh_as(user, &format!("sbatch {options} {}", file.path().display()));
        let id = ran
            .out
            .split_once("Submitted batch job ")
            .and_then(|(_, id)| id.trim().parse().ok());
        Job {
            cluster,
            id: id.unwrap_or_else(|| panic!("sbatch {options}: {}", ran.out)),
            said: ran.out,
        }
    }

    /// One of squeue's `--Format` fields.
    pub fn field(&self, name: &str) -> String {
        self.cluster
            .controller
            .ok(&format!("squeue -h -t all -j {} -O {name}:500", self.id))
    }

    pub fn output(&self) -> String {
        let path = self.cluster.work().join(format!("slurm-{}.out", self.id));
        fs::read_to_string(path).unwrap_or_default()
    }

    /// Until its script has come to `hold`.
    #[track_caller]
    pub fn wait_until_held(&self) -> &Self {
        let sign = self.cluster.work().join(format!("held-{}", self.id));
        wait_closely("the job to reach `hold`", || fs::remove_file(&sign).is_ok());
        self
    }

    pub fn release(&self) -> &Self {
        fs::write(self.cluster.work().join(format!("go-{}", self.id)), "").unwrap();
        self
    }

    /// Waits until its epilog is over too, and returns its state.
    #[track_caller]
    pub fn wait(&self) -> String {
        let active = ["PENDING", "CONFIGURING", "RUNNING", "COMPLETING"];
        // A heterogeneous job has a line for each component.
        let mut states = Vec::new();
        self.cluster.wait_for_jobs("the job to end", || {
            states = Vec::from_iter(self.field("State").split_whitespace().map(str::to_owned));
            states.iter().all(|state| !active.contains(&state.as_str()))
        });
        states.dedup();
        states.join(",")
    }

    /// Requires success, and returns the job's output.
    #[track_caller]
    pub fn completes(&self) -> String {
        assert_eq!(self.wait(), "COMPLETED", "{}", self.output());
        self.output()
    }

    /// Requires failure, and returns the job's output.
    #[track_caller]
    pub fn fails(&self) -> String {
        assert_eq!(self.wait(), "FAILED", "{}", self.output());
        self.output()
    }
}
