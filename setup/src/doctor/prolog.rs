//! The Slurm settings that decide when a job's hooks run, and for how long.

use gpuwarden_host::job::handover::CHECK_TIMEOUT;
use gpuwarden_host::slurm::conf::Settings;
use gpuwarden_policy::finding::Finding;

use super::{Case, RELOAD_SECONDS, fail, or_else, pass, warn};

const BATCH_START: &str = "BatchStartTimeout";

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    let (own, settings) = (&case.config.settings, case.settings);
    let reload = RELOAD_SECONDS.max((own.nvperf.timeout.0 + own.nvperf.busy_timeout.0).as_secs());
    let preflight = own.preflight.timeout.0.as_secs();
    let (work, needed) = match (case.offers_any(), case.uses_preflight()) {
        (true, true) => ("a driver reload and a pre-flight", reload + preflight),
        (true, false) => ("a driver reload", reload),
        (false, true) => ("a pre-flight", CHECK_TIMEOUT.0.as_secs() + preflight),
        (false, false) if own.checks_at_jobs() => {
            let limits = timeouts(
                settings,
                "the check at a job's start and end",
                [CHECK_TIMEOUT.0.as_secs(); 2],
            );
            // The check takes that long only on a node that is failing.
            return limits
                .filter(|found| found.subject != BATCH_START)
                .collect();
        }
        (false, false) => return Vec::new(),
    };
    let in_epilog = if case.offers_any() {
        reload
    } else {
        CHECK_TIMEOUT.0.as_secs()
    };
    let problems = flags(settings)
        .into_iter()
        .chain(timeouts(settings, work, [needed, in_epilog]));
    let problems = problems.chain(suspension(settings).filter(|_| case.offers_any()));
    let problems = problems.chain(srun_wait(case, preflight).filter(|_| case.uses_preflight()));
    or_else(
        problems,
        pass(
            "prolog",
            format!("PrologFlags and the timeouts allow for {work}"),
        ),
    )
}

/// In some releases, srun and salloc give up on nodes whose prolog runs for longer than five times these two.
fn srun_wait(case: &Case, needed: u64) -> Option<Finding> {
    let [suspend, resume] =
        ["SuspendTimeout", "ResumeTimeout"].map(|key| case.settings.seconds(key));
    let wait = 5 * (suspend? + resume?);
    let message = format!(
        "may make srun and salloc give up on their nodes after {wait} s, and a pre-flight may take {needed} s"
    );
    let fix = format!(
        "Set ResumeTimeout={} in slurm.conf, or lower preflight.timeout.",
        needed.div_ceil(5)
    );
    (wait < needed).then(|| warn("timeout-short", message, fix).about("ResumeTimeout"))
}

fn flags(settings: &Settings) -> Option<Finding> {
    const KEY: &str = "PrologFlags";
    let fix = format!(
        "Set {} in slurm.conf.",
        settings.line_with(KEY, &["Alloc", "DeferBatch"])
    );
    if !settings.runs_prologs_at_once() {
        let message = "lacks Alloc, so a node's prolog waits for the job's first step, where a reload breaks that srun and no pre-flight can run";
        return Some(fail("prolog-flags", message, fix).about(KEY));
    }
    let message = "lacks DeferBatch, so a batch script may start before its other nodes are ready";
    (!settings.has(KEY, "DeferBatch")).then(|| warn("prolog-flags", message, fix).about(KEY))
}

/// `work` takes the first number of seconds in a prolog, and the second in an epilog.
fn timeouts(
    settings: &Settings,
    work: &str,
    [in_prolog, in_epilog]: [u64; 2],
) -> impl Iterator<Item = Finding> {
    const KILLED: &str = "Slurm kills a hook that takes longer and drains the node";
    let limits = [
        (
            BATCH_START,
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
            let needed = if key == "EpilogTimeout" {
                in_epilog
            } else {
                in_prolog
            };
            let seconds = settings
                .seconds(key)
                .or(default)
                .filter(|seconds| *seconds < needed)?;
            let message = format!("is {seconds} s, too short for {work}: {effect}");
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
