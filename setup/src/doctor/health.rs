//! Whether slurmd runs the health check.

use gpuwarden_host::slurm::conf::Settings;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::paths::HEALTHCHECK;
use gpuwarden_policy::text::ago;

use super::hooks::INSTALL;
use super::{Case, Unseen, fail, or_else, pass, skip, warn};

const PROGRAM: &str = "HealthCheckProgram";
const INTERVAL: &str = "HealthCheckInterval";
const STATES: &str = "HealthCheckNodeState";

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    let settings = case.settings;
    let Some(program) = settings.get(PROGRAM) else {
        let fix = format!(
            "Set {PROGRAM}=/usr/bin/{HEALTHCHECK}, {INTERVAL}=300 and {STATES}=ANY,CYCLE in slurm.conf."
        );
        return vec![
            fail(
                "healthcheck-unset",
                "is not set, so no node is checked",
                fix,
            )
            .about(PROGRAM),
        ];
    };
    let interval = settings.seconds(INTERVAL).unwrap_or(0);
    let mut problems = Vec::from_iter(other_program(case, program));
    problems.extend(schedule(settings, interval));
    if problems.is_empty() && case.slurm.is_node {
        problems.extend(silence(case, interval));
    }
    let message = format!("slurmd runs the health check every {interval} s");
    or_else(problems, pass("healthcheck", message))
}

fn other_program(case: &Case, program: &str) -> Option<Finding> {
    let scripts = &case.slurm.health_checks;
    let ours = scripts.iter().find(|script| script.is(HEALTHCHECK));
    if let Some(script) = ours.or(scripts.first().filter(|script| script.file.is_missing())) {
        return script.file.unrunnable(INSTALL);
    }
    if program.ends_with(HEALTHCHECK) || scripts.iter().any(|script| script.runs(HEALTHCHECK)) {
        return None;
    }
    let elsewhere = Unseen::Elsewhere(format!("whether {program} runs {HEALTHCHECK}"));
    let unseen = match case.slurm.is_node {
        true => scripts.iter().find_map(|script| script.text.as_ref().err()),
        false => Some(&elsewhere),
    };
    let message = format!("is {program}, which does not run gpuwarden");
    let fix = format!(
        "Set {PROGRAM}=/usr/bin/{HEALTHCHECK}. To keep the other program, run it under [commands] in gpuwarden's config."
    );
    let other = || fail("healthcheck-other", message, fix).about(PROGRAM);
    Some(unseen.map_or_else(other, |unseen| unseen.finding(PROGRAM)))
}

fn schedule(settings: &Settings, interval: u64) -> Vec<Finding> {
    for (state, when) in [
        ("START_ONLY", "when slurmd starts"),
        ("REBOOT_ONLY", "after a reboot"),
    ] {
        if settings.has(STATES, state) {
            let message = format!("is {state}, so a node is checked only {when}");
            let fix = format!("Set {STATES}=ANY,CYCLE and {INTERVAL}=300 in slurm.conf.");
            return vec![fail("healthcheck-states", message, fix).about(STATES)];
        }
    }
    let mut problems = Vec::new();
    let fix = format!("Set {INTERVAL}=300 in slurm.conf.");
    problems.extend(match interval {
        0 => Some(
            fail(
                "healthcheck-interval",
                "is 0, so the health check never runs",
                fix,
            )
            .about(INTERVAL),
        ),
        1..=3600 => None,
        _ => {
            let message = format!("is {interval} s, so a broken node takes jobs for that long");
            Some(warn("healthcheck-interval", message, fix).about(INTERVAL))
        }
    });
    let has = |state: &str| settings.has(STATES, state);
    let named = Vec::from_iter(
        settings
            .words(STATES)
            .filter(|state| !state.eq_ignore_ascii_case("CYCLE")),
    );
    let fix = format!("Set {STATES}=ANY,CYCLE in slurm.conf.");
    if !(named.is_empty() || has("ANY") || ["IDLE", "ALLOC", "MIXED"].into_iter().all(has)) {
        let message = format!(
            "is {}, so nodes in other states go unchecked",
            named.join(",")
        );
        problems.push(warn("healthcheck-states", message, &fix).about(STATES));
    }
    if !has("CYCLE") {
        let message = "lacks CYCLE, so every node is checked at the same moment";
        problems.push(warn("healthcheck-not-cycling", message, fix).about(STATES));
    }
    const TIMEOUT: &str = "HealthCheckTimeout";
    if let Some(seconds @ 1..60) = settings.seconds(TIMEOUT) {
        let message = format!("is {seconds} s, and the health check counts on 60");
        problems.push(
            warn(
                "timeout-short",
                message,
                format!("Set {TIMEOUT}=60 in slurm.conf."),
            )
            .about(TIMEOUT),
        );
    }
    problems
}

fn silence(case: &Case, interval: u64) -> Option<Finding> {
    let Some(last) = case.facts.last_check else {
        let message = format!(
            "the health check is set to run every {interval} s, and has left no result in this boot yet"
        );
        return Some(skip("healthcheck-pending", message));
    };
    let now = case.facts.now;
    let message = format!("the health check last ran here {}", ago(last, now));
    let fix =
        "See that slurmd runs and has read the new slurm.conf, and read `journalctl -t gpuwarden`.";
    (now.saturating_sub(last) > (3 * interval).max(900))
        .then(|| warn("healthcheck-silent", message, fix))
}
