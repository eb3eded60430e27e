//! What the pre-flight in a prolog does with the job: start it, requeue it or refuse it.

use std::collections::BTreeSet;

use gpuwarden_host::job::handover::Start;
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::{job, log};
use gpuwarden_policy::config::Settings;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::job::comment::{Entry, Kind};
use gpuwarden_policy::job::{Details, Shown};

use super::outcome::{Next, Outcome, Rules};

pub struct TestedJob<'a> {
    pub settings: &'a Settings,
    pub slurm: Commands<'a>,
    pub details: &'a Details,
}

impl TestedJob<'_> {
    pub fn act_on(&self, outcome: &Outcome) -> Start {
        let (settings, details, slurm) = (self.settings, self.details, self.slurm);
        let bad = BTreeSet::from_iter(outcome.failures().map(|(node, _)| node.clone()));
        let in_service = self.in_service(&bad);
        let rules = Rules {
            dry_run: settings.drain.dry_run,
            must_pass: settings.preflight.must_pass,
            may_requeue: !bad.is_empty()
                && details.restarts < settings.jobs.max_requeues
                && job::can_requeue(slurm, details)
                && !self.requires_any(&in_service),
        };
        let (next, troubles) = (
            outcome.next(rules),
            outcome.troubles(Verdict::Warn).join("; "),
        );
        let nodes = hostlist::fold(&outcome.nodes);
        log::info(format!(
            "job {}: pre-flight of {nodes}: {} {troubles}",
            details.name,
            outcome.verdict()
        ));
        let entry = |kind, node: &str, text: &str| Entry::new(kind, node, details.restarts, text);
        if next == Next::StartWithWarning && outcome.has_failed() && settings.tells_jobs() {
            job::save_verdict(
                slurm,
                details,
                &entry(Kind::Preflight, &outcome.nodes[0], &troubles),
            );
        } else if matches!(next, Next::Requeue | Next::Refuse) {
            for (node, found) in outcome.failures().take(3) {
                let text = format!("it failed the pre-flight: {}", found.fact());
                job::save_verdict(slurm, details, &entry(Kind::KeptOff, node, &text));
            }
        }
        let result = if outcome.has_failed() {
            "did not pass"
        } else {
            "is incomplete"
        };
        let why = format!("the pre-flight {result}: {troubles}");
        let (head, rest) = match next {
            Next::Requeue => return self.requeue(&why, &in_service),
            Next::Refuse => return Start::Refuse(why),
            Next::Start if outcome.verdict() == Verdict::Skip => {
                ("pre-flight skipped: the job has no GPU".into(), vec![])
            }
            Next::Start => (
                format!("pre-flight passed on {nodes} in {} s", outcome.seconds),
                outcome.troubles(Verdict::Pass),
            ),
            Next::StartWithWarning => (
                format!("warning: the job starts, but its pre-flight {result} on {nodes}"),
                outcome.troubles(Verdict::Pass),
            ),
        };
        let details = rest
            .into_iter()
            .chain(outcome.figures())
            .map(|line| format!("pre-flight: {line}"));
        Start::Run([head].into_iter().chain(details).collect())
    }

    /// Those of the nodes that no drain keeps the job from getting again.
    fn in_service(&self, nodes: &BTreeSet<String>) -> Vec<String> {
        let filter = ["--states=drain", "-n", &hostlist::fold(nodes)];
        let drained = (!nodes.is_empty()).then(|| self.slurm.nodes("NodeList:", &filter).ok());
        let drained = drained.flatten().unwrap_or_default();
        let is_drained = |node: &String| drained.split_whitespace().any(|own| own == node);
        nodes
            .iter()
            .filter(|node| !is_drained(node))
            .cloned()
            .collect()
    }

    /// Whether the job has asked for one of these nodes by name.
    fn requires_any(&self, nodes: &[String]) -> bool {
        let shown = self.slurm.show_job(self.details).unwrap_or_default();
        let is_in = |list: &str| {
            nodes
                .iter()
                .any(|node| hostlist::contains(list, node).unwrap_or(false))
        };
        Shown(&shown).word("ReqNodeList").is_some_and(is_in)
    }

    fn requeue(&self, why: &str, in_service: &[String]) -> Start {
        if let Err(error) = job::requeue(self.slurm, self.details, why) {
            return Start::Refuse(format!("{why}; nor can it be requeued: {error:#}"));
        }
        if !in_service.is_empty() {
            let excluded = self
                .slurm
                .exclude(self.details, &hostlist::fold(in_service));
            excluded.unwrap_or_else(log::warning);
        }
        Start::Gone
    }
}
