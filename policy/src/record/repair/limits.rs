//! The limits on repair beyond one drain: the cluster's, and those of a node or GPU that keeps failing.

use crate::config::{DrainSettings, RepairSettings};
use crate::hostlist;
use crate::node_state::Cluster;
use crate::record::Record;
use crate::repair_mark::Mark;
use crate::text::counted;

/// Seconds. Drains for the same fault that are closer than this count as simultaneous.
const AT_ONCE: u64 = 3600;
const GPU_MEMORY_DAYS: u64 = 30;

fn others<'a>(cluster: &'a Cluster, node: &'a str) -> impl Iterator<Item = (&'a String, &'a Mark)> {
    let others = cluster.iter().filter(move |(name, _)| *name != node);
    others.filter_map(|(name, state)| Some((name, state.mark()?)))
}

/// Why this node cannot be one more in repair.
pub(super) fn no_place(cluster: &Cluster, node: &str, settings: &RepairSettings) -> Option<String> {
    let in_repair = others(cluster, node).filter(|(_, mark)| mark.stage.is_in_repair());
    let names = Vec::from_iter(in_repair.map(|(name, _)| name));
    let most = settings.max_nodes.of(cluster.len());
    (names.len() >= most).then(|| {
        let taken = if names.is_empty() {
            String::new()
        } else {
            format!(", and that is taken by {}", hostlist::fold(names))
        };
        format!(
            "repair.max_nodes allows {} in repair{taken}",
            counted(most, "node")
        )
    })
}

pub(super) fn common_cause(
    cluster: &Cluster,
    node: &str,
    own: &Mark,
    settings: &RepairSettings,
) -> Option<String> {
    let is_alike = |mark: &Mark| {
        mark.fault == own.fault && mark.drained_at.abs_diff(own.drained_at) <= AT_ONCE
    };
    let alike = 1 + others(cluster, node)
        .filter(|(_, mark)| is_alike(mark))
        .count();
    (alike >= settings.common_cause_from(cluster.len())).then(|| {
        format!(
            "{alike} nodes were drained for {} within an hour, so they have a common cause and none is repaired (repair.common_cause)",
            own.fault
        )
    })
}

impl Record {
    /// Counted up to the present drain, so that a node does not get out by waiting.
    pub(super) fn repeat_offence(&self, settings: &DrainSettings) -> Option<String> {
        let (since, limit) = (
            self.drain.as_ref()?.since,
            settings.repeat_limit.get() as usize,
        );
        let within = |seconds: u64| {
            let all = self.repairs.incidents.iter();
            all.filter(move |(time, _)| since.saturating_sub(*time) < seconds)
        };
        let (_, gpu) = self
            .repairs
            .incidents
            .iter()
            .find(|(time, _)| *time == since)?;
        let of_node = within(settings.repeat_window.0.as_secs()).count();
        let of_gpu = within(GPU_MEMORY_DAYS * 86_400)
            .filter(|(_, other)| other == gpu)
            .count();
        match gpu {
            Some(gpu) if of_gpu >= limit => Some(format!(
                "{gpu} has drained the node {} in {GPU_MEMORY_DAYS} days (drain.repeat_limit)",
                counted(of_gpu, "time")
            )),
            _ if of_node >= limit => Some(format!(
                "it was drained {} in {} (drain.repeat_limit)",
                counted(of_node, "time"),
                settings.repeat_window
            )),
            _ => None,
        }
    }

    /// A replaced GPU takes its past with it.
    pub(in crate::record) fn forget_repairs_of(&mut self, gpu: &Option<String>) {
        self.repairs.attempts.retain(|attempt| attempt.gpu != *gpu);
        self.repairs.incidents.retain(|(_, other)| other != gpu);
    }
}
