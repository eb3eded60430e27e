//! The fleet's drains, repairs and returns over a period.

pub mod outages;

use std::collections::{BTreeMap, BTreeSet};

use gpuwarden_host::slurm::Commands;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::job::comment::{self, Entry, Kind};
use gpuwarden_policy::repair_mark::MarkStage;
use gpuwarden_policy::text::{lasting, one_line};
use gpuwarden_policy::units::Span;
pub use outages::Outage;
use serde::Serialize;

use crate::status::{Cluster, Listed, NodeStatus};

const DEFAULT_PERIOD: Span = Span::secs(30 * 24 * 3600);

const JOB_FORMAT: &str = "JobID,User,End,AdminComment,SystemComment";
const WITHOUT_DATABASE: &str = "this has only each node's last five drains, and not its repairs, the jobs that were hit, or the past outages that were not gpuwarden's";

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The period, in seconds since 1970.
    pub start: u64,
    pub end: u64,
    /// Those that reach into the period, by node and then by time.
    pub outages: Vec<Outage>,
    pub jobs: Vec<HitJob>,
    /// What cannot be known, and why.
    pub gaps: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HitJob {
    pub job: String,
    pub user: String,
    /// Its end, or the end of the period while it runs.
    pub time: u64,
    pub verdict: Entry,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Event {
    pub time: u64,
    pub node: String,
    pub kind: &'static str,
    pub text: String,
    /// `CHECK:CODE`, where it is known.
    pub fault: String,
}

impl History {
    /// Up to two calls to slurmdbd, whatever the number of nodes.
    pub fn read(
        slurm: Commands,
        cluster: &Cluster,
        nodes: &[&Listed],
        period: Option<Span>,
    ) -> History {
        let (settings, end) = (&cluster.settings, cluster.clock.now);
        let start = end.saturating_sub(period.unwrap_or(DEFAULT_PERIOD).0.as_secs());
        let mut history = History {
            start,
            end,
            ..History::default()
        };
        let (seconds, mut by_node) = (end - start, BTreeMap::new());
        let since = format!("start=now-{seconds}");
        let has_database = settings.has("AccountingStorageType", "slurmdbd");
        let events = has_database
            .then(|| slurm.accounting(&["event", "event=node", &since, outages::EVENT_FORMAT]));
        match events {
            Some(Ok(events)) => by_node = outages::parse(&events),
            Some(Err(error)) => history.gaps.push(format!(
                "slurmdbd gave no node events ({error:#}), so {WITHOUT_DATABASE}"
            )),
            None => history.gaps.push(format!(
                "the cluster has no slurmdbd, so {WITHOUT_DATABASE}"
            )),
        }
        for node in nodes {
            let mut own = by_node.remove(&node.name).unwrap_or_default();
            outages::complete(&mut own, node);
            history.outages.extend(
                own.into_iter()
                    .filter(|it| it.end.is_none_or(|end| end >= start)),
            );
        }
        if history.gaps.is_empty() {
            history.read_jobs(slurm);
            let hidden = ["events", "jobs"]
                .into_iter()
                .filter(|it| settings.has("PrivateData", it));
            let hidden = hidden.filter(|_| !gpuwarden_host::trust::is_root());
            history.gaps.extend(hidden.map(|what| {
                format!("PrivateData={what} hides some of this from all but operators")
            }));
        }
        history
    }

    /// A month of a large cluster's jobs is too much to read, so this looks only on nodes that were drained.
    fn read_jobs(&mut self, slurm: Commands) {
        let nodes = BTreeSet::from_iter(self.drains().map(|outage| outage.node.clone()));
        if nodes.is_empty() {
            return;
        }
        match slurm.accounted_jobs_on(&hostlist::fold(&nodes), self.end - self.start, JOB_FORMAT) {
            Ok(jobs) => self.jobs = hit_jobs(&jobs, &nodes, self.end),
            Err(error) => {
                let why = one_line(&format!("{:#}", error.root_cause()), 2000);
                let why = why.rsplit("` ").next().unwrap_or_default();
                self.gaps.push(format!(
                    "the jobs that were hit are not known, as sacct {why}"
                ));
            }
        }
    }

    /// The outages that are gpuwarden's drains.
    pub fn drains(&self) -> impl Iterator<Item = &Outage> {
        self.outages.iter().filter(|outage| outage.is_ours)
    }

    /// Oldest first. `nodes` bring their present notes.
    pub fn events(&self, nodes: &[NodeStatus]) -> Vec<Event> {
        let mut events = Vec::new();
        for outage in &self.outages {
            let mut add = |time, kind, text: String| {
                let (node, fault) = (outage.node.clone(), outage.fault.clone());
                events.push(Event {
                    time,
                    node,
                    kind,
                    text,
                    fault,
                });
            };
            add(
                outage.start,
                if outage.is_ours {
                    "drained"
                } else {
                    "out-of-service"
                },
                outage.reason.clone(),
            );
            for (time, stage) in &outage.stages {
                let (kind, text) = match stage {
                    MarkStage::Waiting => continue,
                    MarkStage::Repairing => ("repair", "a GPU reset began"),
                    MarkStage::Rebooting => ("repair", "a reboot began"),
                    MarkStage::Retesting => ("retest", "the node was tested again"),
                    MarkStage::NeedsPerson => ("handover", "the node needs a person"),
                };
                add(*time, kind, text.to_owned());
            }
            if let Some(end) = outage.end {
                let note = if outage.note.is_empty() {
                    String::new()
                } else {
                    format!("; note: {}", outage.note)
                };
                add(
                    end,
                    "returned",
                    format!("after {}{note}", lasting(end - outage.start)),
                );
            }
        }
        events.extend(self.jobs.iter().map(|job| Event {
            time: job.time,
            node: job.verdict.node.clone(),
            kind: "job",
            text: format!(
                "job {} of {} ({}): {}",
                job.job,
                job.user,
                job.verdict.kind.name(),
                job.verdict.text
            ),
            fault: String::new(),
        }));
        events.extend(nodes.iter().filter_map(|node| {
            let note = node.note.as_ref()?;
            Some(Event {
                time: note.at,
                node: node.listed.name.clone(),
                kind: "note",
                text: format!("{} ({})", note.text, note.by),
                fault: String::new(),
            })
        }));
        events.retain(|event| event.time >= self.start);
        events.sort_by_key(|event| event.time);
        events
    }
}

/// A requeued job has its verdict in the comment of each later run too, and counts once.
pub fn hit_jobs(sacct: &str, nodes: &BTreeSet<String>, now: u64) -> Vec<HitJob> {
    let (mut jobs, mut seen) = (Vec::new(), BTreeSet::new());
    for line in sacct.lines() {
        let [job, user, end, comments] = Vec::from_iter(line.splitn(4, '|'))[..] else {
            continue;
        };
        let is_hit = |entry: &Entry| {
            matches!(
                entry.kind,
                Kind::Hardware | Kind::Node | Kind::Possible | Kind::KeptOff
            ) && nodes.contains(&entry.node)
        };
        for verdict in comment::entries(comments).into_iter().filter(is_hit) {
            if seen.insert((job, verdict.node.clone(), verdict.run)) {
                let (job, user) = (one_line(job, 60), one_line(user, 60));
                jobs.push(HitJob {
                    job,
                    user,
                    time: end.parse().unwrap_or(now),
                    verdict,
                });
            }
        }
    }
    jobs
}
