//! Whether Slurm can reboot a node for a repair, and bring it back.

use gpuwarden_policy::config::RepairStep;
use gpuwarden_policy::finding::Finding;

use super::{Case, fail, or_else, pass, warn};

/// Seconds. A node with eight GPUs commonly takes ten minutes to boot, and some twenty.
const SHORTEST_BOOT: u64 = 1200;

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    let (settings, repair) = (case.settings, &case.config.settings.repair);
    let mut problems = Vec::new();
    if !repair.actions.is_empty() && repair.max_nodes.of(1) == 0 {
        let message = "repair.max_nodes is 0, so every drained node waits, and is then handed over";
        problems.push(warn(
            "no-repair-places",
            message,
            "Raise it, or leave it out for 2% of the cluster.",
        ));
    }
    if !repair.allows(RepairStep::Reboot) {
        return problems;
    }
    if settings.get("RebootProgram").is_none() {
        let message = "is not set, so a node that needs a reboot is handed to a person";
        let fix = "Set RebootProgram=/usr/sbin/reboot in slurm.conf.";
        problems.push(fail("reboot-program", message, fix).about("RebootProgram"));
    }
    // Slurm's default.
    let timeout = settings.seconds("ResumeTimeout").unwrap_or(60);
    let fix = "Set ResumeTimeout=1800 in slurm.conf.";
    if timeout < SHORTEST_BOOT {
        let message =
            format!("is {timeout} s, so Slurm marks a GPU node down before it has booted");
        problems.push(warn("resume-timeout", message, fix).about("ResumeTimeout"));
    }
    if settings.slow_reboot_returns_node(case.slurm.release) {
        let message = "is 2, and before Slurm 23.11 a reboot that outlasts ResumeTimeout then puts a drained node back in service";
        let fix = "A repair guards against that by holding the node in the state FAIL while it reboots. Your own reboots are safe with ReturnToService=1, or Slurm 23.11.";
        problems.push(warn("return-to-service", message, fix).about("ReturnToService"));
    }
    or_else(
        problems,
        pass(
            "reboot",
            format!("Slurm can reboot a node for a repair, and waits {timeout} s for it"),
        ),
    )
}
