//! When a node calls slurmctld to publish its summary or to look for requests.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Answer, Summary};
use crate::config::{NodeField, StatusSettings};
use crate::finding::{Advice, Finding, Verdict};
use crate::hostlist::stem_and_number;
use crate::record::Stage;

/// A check that comes and goes is published this often in an hour, and no more.
const MOST_IN_AN_HOUR: usize = 20;

/// Nodes that have news at the same moment take turns, this far apart.
const TURN: Duration = Duration::from_millis(20);
pub const LONGEST_DELAY: Duration = Duration::from_secs(90);

/// What the node remembers of its summary, until it reboots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Published {
    pub field: NodeField,
    /// The [`Summary::digest`] of the last one that Slurm has taken.
    pub digest: Option<u64>,
    pub stage: Stage,
    pub kind: String,
    pub has: BTreeMap<String, String>,
    /// When it was published within the last hour, and the last time in any case.
    pub times: Vec<u64>,
    /// When it is published again, or a field that is in use is looked at again.
    pub next: u64,
    /// See [`Summary::listens`].
    pub listens: bool,
    /// The node has stopped listening. It reads the field once more, for a request that was on its way.
    pub must_look: bool,
    pub obstacle: Option<Obstacle>,
    /// Those that Slurm has not taken yet.
    pub answers: Vec<Answer>,
    /// The ids of the latest requests, so that none is carried out twice.
    pub taken: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    FieldInUse,
    /// Slurm did not answer, or refused.
    Failed(String),
}

impl Published {
    pub const FORMAT: u32 = 1;

    /// Whether Slurm should get `summary` now.
    pub fn is_due(&self, summary: &Summary, settings: &StatusSettings, now: u64) -> bool {
        if settings.field == NodeField::None {
            // Only to remove what was published before the config changed.
            return self.digest.is_some();
        }
        let is_time = now >= self.next || self.next > now + settings.interval.0.as_secs();
        if is_time || self.field != settings.field {
            return true;
        }
        let lately = self.times.iter().filter(|at| now.abs_diff(**at) < 3600);
        let has_room = lately.count() < MOST_IN_AN_HOUR
            || summary.stage.is_drained() != self.stage.is_drained();
        self.obstacle != Some(Obstacle::FieldInUse)
            && (!self.answers.is_empty() || (has_room && self.digest != Some(summary.digest())))
    }

    /// Whether a health check has cause to call slurmctld.
    pub fn needs_call(&self, summary: &Summary, settings: &StatusSettings, now: u64) -> bool {
        let can_be_asked = self.digest.is_some() && self.obstacle != Some(Obstacle::FieldInUse);
        self.is_due(summary, settings, now) || (can_be_asked && (self.listens || self.must_look))
    }

    /// Notes that Slurm has taken `summary`.
    pub fn note(&mut self, summary: &Summary, digest: u64, field: NodeField) {
        self.must_look = self.listens && !summary.listens;
        (self.field, self.digest, self.stage) = (field, Some(digest), summary.stage);
        (self.next, self.listens, self.obstacle) = (summary.next, summary.listens, None);
        (self.kind, self.has) = (summary.kind.clone(), summary.has.clone());
        self.times.retain(|at| summary.at.abs_diff(*at) < 3600);
        self.times.push(summary.at);
        self.answers.clear();
    }

    /// What `status` and `doctor` say on the node.
    pub fn warning(&self, settings: &StatusSettings) -> Option<Finding> {
        let warn = |code, message: String| Finding::new("gpuwarden", Verdict::Warn, code, message);
        let field = Some(settings.field).filter(|field| *field != NodeField::None)?;
        Some(match self.obstacle.as_ref()? {
            Obstacle::FieldInUse => warn(
                "field-in-use",
                format!("the node publishes no summary, as its {field} in Slurm holds something of the site's"),
            )
            .diagnose(Advice::config(
                "Set status.field to \"extra\" or \"comment\", whichever is free, or to \"none\". If you have cleared the field, run `gpuwarden check --passive`.",
            )),
            Obstacle::Failed(why) => warn("not-published", format!("the node could not publish its summary: {why}"))
                .advise("Each health check tries again."),
        })
    }
}

impl StatusSettings {
    /// Each node has fixed times of its own, so a cluster that boots at once does not report at once.
    pub fn next_time(&self, node: &str, now: u64) -> u64 {
        let interval = self.interval.0.as_secs();
        now + interval - (now + xxh3_64(node.as_bytes()) % interval) % interval
    }
}

/// How long the node waits before it calls, as Slurm may start all health checks at once. Nodes that
/// are numbered through go in their order, so a small cluster hardly waits.
pub fn delay(node: &str) -> Duration {
    let turns = (LONGEST_DELAY.as_millis() / TURN.as_millis()) as u64;
    let place = match stem_and_number(node) {
        (stem, Some(number)) if !stem.contains(|c: char| c.is_ascii_digit()) => number,
        _ => xxh3_64(node.as_bytes()),
    };
    TURN * (place % turns) as u32
}
