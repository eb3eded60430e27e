//! The Slurm settings that decide when a job's hooks run, and for how long.

use gpuwarden_host::slurm::conf::Settings;
use gpuwarden_policy::finding::Finding;

use super::{Case, RELOAD_SECONDS, fail, or_else, pass, warn};

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    if !case.offers_any() {
        return Vec::new();
    }
    let nvperf = &case.config.settings.nvperf;
    let needed = RELOAD_SECONDS.max((nvperf.timeout.0 + nvperf.busy_timeout.0).as_secs());
    let settings = case.settings;
    let problems = flags(settings)
        .into_iter()
        .chain(timeouts(settings, needed));
    let good = pass(
        "prolog",
        "PrologFlags and the timeouts allow for a driver reload",
    );
    or_else(problems.chain(suspension(settings)), good)
}

fn flags(settings: &Settings) -> Option<Finding> {
    const KEY: &str = "PrologFlags";
    let fix = format!(
        "Set {} in slurm.conf.",
        settings.line_with(KEY, &["Alloc", "DeferBatch"])
    );
    let implies_alloc = ["Alloc", "Contain", "X11", "RunInJob"];
    if !implies_alloc.iter().any(|flag| settings.has(KEY, flag)) {
        let message = "lacks Alloc, so a node's prolog waits for the job's first step, and a reload breaks that srun";
        return Some(fail("prolog-flags", message, fix).about(KEY));
    }
    let message = "lacks DeferBatch, so a batch script may start before its other nodes are ready";
    (!settings.has(KEY, "DeferBatch")).then(|| warn("prolog-flags", message, fix).about(KEY))
}

fn timeouts(settings: &Settings, needed: u64) -> impl Iterator<Item = Finding> {
    const KILLED: &str = "Slurm kills a hook that takes longer and drains the node";
    let limits = [
        (
            "BatchStartTimeout",
            Some(10),
            "Slurm may give up a batch job whose prolog takes longer",
        ),
        ("PrologEpilogTimeout", None, KILLED),
        ("PrologTimeout", None, KILLED),
        ("EpilogTimeout", None, KILLED),
    ];
    limits
        .into_iter()
        .filter_map(move |(key, default, effect)| {
            let seconds = settings
                .seconds(key)
                .or(default)
                .filter(|seconds| *seconds < needed)?;
            let message = format!("is {seconds} s, too short for a driver reload: {effect}");
            let fix = format!("Set {key}={needed} in slurm.conf.");
            Some(warn("timeout-short", message, fix).about(key))
        })
}

fn suspension(settings: &Settings) -> Option<Finding> {
    let message = "suspends jobs, but a suspended job keeps its settings, and a job that would see them is refused";
    let fix = "Preempt with REQUEUE or CANCEL, or offer constraints only in `partitions` whose jobs are never suspended.";
    let suspends = ["GANG", "SUSPEND"]
        .iter()
        .any(|mode| settings.has("PreemptMode", mode));
    suspends.then(|| warn("jobs-suspended", message, fix).about("PreemptMode"))
}
