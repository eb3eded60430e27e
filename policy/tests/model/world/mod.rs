//! One node in a small cluster, and everything that can happen to either.

mod effects;
mod programs;

use std::collections::BTreeSet;

use gpuwarden_policy::config::{Budget, DrainSettings};
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::record::{Input, Record};

use crate::oracle::Kind::{self, *};
use crate::oracle::{KINDS, Oracle};

const BUDGET: usize = 2;
const FOREIGN: &str = "ticket 7";

#[derive(Default)]
pub struct World {
    pub random: fastrand::Rng,
    pub met: BTreeSet<&'static str>,
    seed: u64,
    story: Vec<&'static str>,
    settings: DrainSettings,
    now: u64,
    boot: u32,
    /// What is wrong with the node. An event is here until a stored run has read it.
    wrong: BTreeSet<Kind>,
    was_reset: bool,
    stored: Record,
    first_input_at: Option<u64>,
    oracle: Oracle,
    /// In Slurm.
    reason: Option<String>,
    flag: Option<&'static str>,
    others_drained: usize,
    is_controller_dead: bool,
    /// The effects that the running program has left before it is killed.
    life: Option<usize>,
    /// It has had an answer to everything so far.
    is_unhindered: bool,
    /// Our soft drain has not been counted a second time.
    is_uncounted: bool,
    is_calm: bool,
}

impl World {
    pub fn new(seed: u64) -> World {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = DrainSettings {
            dry_run: random.u8(..8) == 0,
            max_nodes: Budget::Nodes(BUDGET),
            auto_undrain: random.bool(),
            undrain_passes: 1.try_into().unwrap(),
            ..DrainSettings::default()
        };
        let others_drained = random.usize(..=BUDGET);
        World {
            random,
            seed,
            settings,
            others_drained,
            now: 1_800_000_000,
            ..World::default()
        }
    }

    #[track_caller]
    fn require(&self, holds: bool, rule: &str) {
        let World {
            seed,
            story,
            oracle,
            reason,
            flag,
            stored,
            ..
        } = self;
        if holds {
            return;
        }
        let faults = stored.faults.iter().map(|it| {
            format!(
                "{} open {} shown {}",
                it.finding.code, it.is_open, it.is_shown
            )
        });
        let faults = Vec::from_iter(faults);
        panic!("{rule}\nseed {seed}: {story:?}\n{reason:?} {flag:?}\n{oracle:?}\n{faults:#?}");
    }

    fn is_ours(&self) -> bool {
        self.reason
            .as_ref()
            .is_some_and(|reason| reason.starts_with("gpuwarden:"))
    }

    fn can_get_jobs(&self) -> bool {
        self.reason.is_none() && self.flag != Some("maintenance")
    }

    pub fn something_happens(&mut self) {
        let kind = KINDS[self.random.usize(..KINDS.len())];
        let kind = if self.random.bool() {
            kind
        } else {
            [Mount, Slow][self.random.usize(..2)]
        };
        let what = match self.random.u8(..40) {
            0..=13 => return self.health_check(),
            14..=17 => return self.benchmark(),
            18..=23 => return self.break_down(kind),
            24..=26 => {
                self.wrong.retain(|own| own.is_event() || *own != kind);
                "a repair"
            }
            27 => {
                self.flag = [None, None, Some("maintenance"), Some("reboot_requested")]
                    [self.random.usize(..4)];
                "another flag"
            }
            28 => {
                self.reason = Some(FOREIGN.into());
                "an administrator drains"
            }
            29..=31 => return self.resume(),
            32 => return self.reboot(),
            33 => {
                self.is_controller_dead ^= true;
                "the controller stops or starts"
            }
            34 | 35 => {
                self.others_drained = self.random.usize(..=BUDGET);
                "other nodes are drained or returned"
            }
            36 => {
                self.settings.dry_run ^= self.settings.dry_run || self.random.bool();
                "the dry run is switched"
            }
            37 if self.random.bool() => {
                (
                    self.stored,
                    self.first_input_at,
                    self.oracle,
                    self.is_uncounted,
                ) = Default::default();
                self.met.insert("a lost record");
                "the record is lost"
            }
            37 | 38 => {
                self.was_reset |= !self.wrong.contains(&Ecc);
                "the GPU is reset"
            }
            _ => return self.undrain_command(),
        };
        self.story.push(what);
    }

    fn break_down(&mut self, kind: Kind) {
        self.story
            .push(["Mount", "Remap", "Slow", "Corrupt", "Ecc", "Xid", "Restore"][kind as usize]);
        self.wrong.insert(kind);
        self.was_reset &= kind != Ecc;
        if kind == Restore {
            self.tell(
                Input::RestoreFailed(kind.finding(Verdict::Fail)),
                |oracle| oracle.confirm(kind),
            );
        }
    }

    fn resume(&mut self) {
        self.story.push("an administrator resumes");
        if self.reason.take().is_some() {
            self.oracle.resume();
        }
    }

    fn reboot(&mut self) {
        self.story.push("a reboot");
        self.boot += 1;
        self.wrong
            .retain(|kind| !kind.is_event() && *kind != Restore);
        self.oracle.reboot();
        if self
            .flag
            .take_if(|flag| *flag == "reboot_requested")
            .is_some()
        {
            self.reason
                .iter_mut()
                .for_each(|reason| *reason += " : reboot issued");
        }
    }

    /// Takes every obstacle away. Whatever is still wrong must then drain the node.
    pub fn settle(&mut self) {
        self.story.push("all obstacles go");
        (self.is_calm, self.is_controller_dead, self.settings.dry_run) = (true, false, false);
        (self.flag, self.others_drained) = (None, 0);
        if !self.is_ours() {
            self.resume();
        }
        self.health_check();
        if !self.oracle.owed.is_empty() && self.can_get_jobs() {
            self.health_check();
            self.benchmark();
        }
        self.require(
            self.oracle.owed.is_empty() || self.is_ours(),
            "a fault is forgotten",
        );
    }
}
