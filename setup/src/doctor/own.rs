//! Whether gpuwarden can reach Slurm, and whether its config and files are in order.

use std::path::Path;

use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::paths::{CONFIG, RUN_DIR};

use super::{CHECK, ConfigState, Facts, File, NoSlurm, Slurmd, Unseen, fail, or_else, pass, warn};

pub(super) fn slurm(facts: &Facts) -> Vec<Finding> {
    let silent = |message: String| {
        let finding = Finding::new(CHECK, Verdict::Error, "no-controller", message);
        finding.advise(
            "See `scontrol ping`. If slurm.conf is in an unusual place, set paths.slurm_conf.",
        )
    };
    let slurm = match &facts.slurm {
        Ok(slurm) => slurm,
        Err(NoSlurm::NoSettings(why)) => {
            return vec![silent(format!("nothing of Slurm's is checked: {why}"))];
        }
        Err(NoSlurm::NoCommands(folder)) => {
            let fix = match folder {
                Some(folder) => format!(
                    "Set paths.programs = [{folder:?}] in {CONFIG}, since Slurm gives its hooks no PATH."
                ),
                None => "Install Slurm's client commands, or name their folder in paths.programs."
                    .to_owned(),
            };
            let message = "scontrol and sinfo are not in the standard folders or in paths.programs";
            return vec![fail("no-slurm-commands", message, fix)];
        }
    };
    let mut problems = Vec::from_iter(slurm.silence.as_ref().map(|why| {
        silent(format!(
            "features and GRES are not checked, and the rest only by this host's slurm.conf: {why}"
        ))
    }));
    if let Some(path) = &slurm.needed_variable {
        let message = "Slurm's commands need SLURM_CONF here, and slurmd does not give it to the health check";
        problems.push(fail(
            "slurm-conf-unset",
            message,
            format!("Set paths.slurm_conf = {path:?} in {CONFIG}."),
        ));
    }
    if slurm
        .settings
        .get("HASH_VAL")
        .is_some_and(|hash| hash.starts_with("Different"))
    {
        let message = "this host's slurm.conf is not the one that the controller has read";
        let fix = "Give every host the same file, and run `scontrol reconfigure`.";
        problems.push(warn("slurm-conf-differs", message, fix));
    }
    let user = slurm.settings.get("SlurmdUser").unwrap_or("root");
    if !["root", "0"].contains(&user) && !user.ends_with("(0)") {
        let message = format!("is {user}, but the hooks and the health check need root");
        problems.push(
            fail(
                "slurmd-not-root",
                message,
                "Take SlurmdUser out of slurm.conf.",
            )
            .about("SlurmdUser"),
        );
    }
    let release = slurm
        .release
        .map(|release| format!(" {release}"))
        .unwrap_or_default();
    let role = if slurm.is_node {
        "one of"
    } else {
        "not one of"
    };
    let message = format!(
        "Slurm{release} answers, and {} is {role} its nodes",
        facts.host
    );
    let mut findings = or_else(problems, pass("slurm", message));
    findings.extend(match slurm.slurmd {
        _ if !slurm.is_node => None,
        Slurmd::Hidden => {
            Some(Unseen::Denied("whether it runs, and has the plugin".into()).finding("slurmd"))
        }
        Slurmd::Down => Some(fail(
            "slurmd-down",
            "slurmd is not running",
            "Start it, and read its log if it ends.",
        )),
        _ => None,
    });
    findings
}

pub(super) fn judge(facts: &Facts, config: &Config) -> Vec<Finding> {
    let mut problems: Vec<Finding> = facts.own_files.iter().filter_map(file).collect();
    problems.extend(facts.lacking.iter().map(|(name, user)| {
        let fix =
            "Install it, or correct the config. A program's folder may be named in paths.programs.";
        fail(
            "program-missing",
            format!("is not installed, and {user} needs it"),
            fix,
        )
        .about(name)
    }));
    let mut findings = or_else(
        problems,
        pass("files", "only root can change gpuwarden's config and state"),
    );
    let drain = &config.settings.drain;
    findings.extend(match &facts.config {
        ConfigState::Invalid(why) => Some(fail(
            "config-invalid",
            why,
            "Correct it. Until then nothing is checked or drained, and jobs that ask for a constraint are refused.",
        )),
        ConfigState::Untrusted => None,
        ConfigState::Unseen(unseen) => Some(unseen.finding("gpuwarden's config")),
        // Only a node's own config decides whether it is drained.
        ConfigState::Loaded if facts.slurm.as_ref().is_ok_and(|slurm| !slurm.is_node) => None,
        ConfigState::Loaded if drain.dry_run => Some(warn(
            "dry-run",
            "dry run is on, so a failing node is reported and not drained",
            format!("Once `journalctl -t gpuwarden` shows no drain that you would not want, set dry_run = false under [drain] in {CONFIG}."),
        )),
        ConfigState::Loaded if drain.max_nodes.of(1) == 0 => Some(warn(
            "no-budget",
            "drain.max_nodes is 0, so only hard faults drain a node",
            "Raise it, or leave it out for 5% of the cluster.",
        )),
        ConfigState::Loaded => Some(pass("draining", "dry run is off")),
    });
    findings
}

fn file(file: &File) -> Option<Finding> {
    let is_open = matches!(&file.found, Ok(Some(access)) if access.mode & 0o077 != 0);
    if file.path == Path::new(RUN_DIR) && is_open {
        let fix = format!("Run `chmod 700 {RUN_DIR}`.");
        return Some(
            fail(
                "state-open",
                "is open to users, but holds locks and every job's lease",
                fix,
            )
            .about(RUN_DIR),
        );
    }
    file.untrusted()
}
