//! Random histories of a node with repair on: jobs, administrators, slow boots, a diskless node, a
//! dead controller, and a kill between any two actions.

mod programs;
mod slurm;

use std::collections::{BTreeMap, BTreeSet};

use gpuwarden_policy::config::{Budget, DrainSettings, RepairSettings, RepairStep};
use gpuwarden_policy::record::{NotificationKind, Record, Stage};
use gpuwarden_policy::units::Span;

const HISTORIES: u64 = 20_000;
const MOST_ATTEMPTS: usize = 3;
const FOREIGN: &str = "ticket 7";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// An event, which comes again after each step until one cures it.
    Ecc,
    Lost,
    Slow,
    Worn,
    Switch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Power {
    #[default]
    On,
    /// slurmd has been told to reboot.
    Told,
    Off,
}

#[derive(Default)]
struct World {
    random: fastrand::Rng,
    seed: u64,
    story: Vec<String>,
    met: BTreeSet<&'static str>,
    drain: DrainSettings,
    repair: RepairSettings,
    now: u64,
    is_calm: bool,

    boot: u32,
    power: Power,
    is_diskless: bool,
    stored: Record,
    /// Each with the least step that cures it.
    wrong: BTreeMap<Fault, Option<RepairStep>>,
    has_unread_ecc: bool,
    /// An administrator has resumed the node, perhaps without having been shown its ECC error.
    may_have_old_ecc: bool,
    /// The effects that the running program has left before it is killed.
    life: Option<usize>,

    /// In Slurm, which is 22.05 if `drops_drain`.
    flags: BTreeSet<&'static str>,
    reason: String,
    drops_drain: bool,
    returns_when_up: bool,
    has_job: bool,
    is_other_in_repair: bool,
    is_controller_dead: bool,

    /// Resets and reboots since the node last took jobs.
    steps: usize,
    /// There has been a step, and the GPUs have not been loaded since.
    is_untested: bool,
    /// What the checks have shown to a program that lived to store it, since the last step.
    known: BTreeSet<Fault>,
    has_bundle: bool,
    /// The last count of the nodes in repair that the node made while it was marked found room.
    has_place: bool,
    was_person_told: bool,
}

impl World {
    fn new(seed: u64) -> World {
        use RepairStep::{Reboot, Reset};
        let mut random = fastrand::Rng::with_seed(seed);
        let actions =
            [&[Reset, Reboot][..], &[Reset, Reboot], &[Reset], &[Reboot]][random.usize(..4)];
        World {
            drain: DrainSettings {
                dry_run: false,
                auto_undrain: random.bool(),
                ..DrainSettings::default()
            },
            repair: RepairSettings {
                actions: actions.to_vec(),
                max_nodes: Budget::Nodes(1),
                // The shortest window must not allow a loop either.
                window: Span::secs([1, 7 * 86_400][random.usize(..2)]),
                ..RepairSettings::default()
            },
            is_diskless: random.u8(..3) == 0,
            drops_drain: random.bool(),
            returns_when_up: random.bool(),
            now: 1_800_000_000,
            seed,
            random,
            ..World::default()
        }
    }

    #[track_caller]
    fn require(&self, holds: bool, rule: &str) {
        let World {
            seed,
            story,
            flags,
            reason,
            wrong,
            ..
        } = self;
        assert!(
            holds,
            "{rule}\nseed {seed}: {story:?}\n{flags:?} {reason}\n{wrong:?}\n{:?}",
            self.stored.repairs
        );
    }

    fn takes_jobs(&self) -> bool {
        self.flags.is_empty()
    }

    fn is_ours(&self) -> bool {
        !self.takes_jobs() && self.reason.starts_with("gpuwarden:")
    }

    fn something_happens(&mut self) {
        let what = match self.random.u8(..40) {
            0..=17 => return self.health_check(),
            18..=22 => return self.break_down(),
            23..=30 => return self.go_on_booting(),
            31 | 32 => {
                self.has_job = !self.has_job && self.takes_jobs();
                "a job starts or ends"
            }
            33 => {
                self.flags.remove("fail");
                self.flags.insert("drain");
                self.reason = FOREIGN.into();
                "an administrator drains"
            }
            34 if self.power == Power::On => {
                self.return_to_service();
                "an administrator resumes"
            }
            35 | 36 => {
                self.is_other_in_repair ^= self.is_other_in_repair || !self.is_marked_in_repair();
                "another node's repair starts or ends"
            }
            37 => {
                self.is_controller_dead ^= true;
                "the controller stops or starts"
            }
            38 if self.power == Power::On && self.is_ours() => {
                self.cure(RepairStep::Reboot);
                self.start_up();
                "a power cut"
            }
            _ => {
                self.now += 7 * 3600;
                "hours pass"
            }
        };
        self.story.push(what.into());
    }

    fn break_down(&mut self) {
        use Fault::*;
        // Until the node has noticed its return by scontrol, it takes such an event for the old one.
        if self.takes_jobs() && self.stored.drain.is_some() {
            return;
        }
        let fault = [Ecc, Ecc, Ecc, Lost, Slow, Slow, Worn, Switch][self.random.usize(..8)];
        let cure = match fault {
            Worn | Switch => None,
            Ecc if self.random.bool() => Some(RepairStep::Reset),
            _ => self.random.bool().then_some(RepairStep::Reboot),
        };
        self.story.push(format!("{fault:?}, cured by {cure:?}"));
        self.wrong.insert(fault, cure);
        self.has_unread_ecc |= fault == Ecc;
    }

    fn cure(&mut self, step: RepairStep) {
        self.wrong
            .retain(|_, cure| cure.is_none_or(|cure| cure > step));
        self.has_unread_ecc = self.wrong.contains_key(&Fault::Ecc);
        self.known.retain(|fault| *fault == Fault::Worn);
    }

    fn start_up(&mut self) {
        (self.boot, self.power) = (self.boot + 1, Power::On);
        self.stored.passive.clear();
        if self.is_diskless {
            (self.stored, self.known) = Default::default();
        }
    }

    /// The rules for any reset or reboot.
    fn begin_step(&mut self, step: RepairStep) {
        self.story.push(step.to_string());
        self.require(self.is_ours(), "a node that is not ours is repaired");
        self.require(!self.has_job, "a job is killed");
        self.require(self.repair.allows(step), "a step is not allowed");
        self.require(
            !self.known.contains(&Fault::Worn),
            "worn-out hardware is repaired",
        );
        self.require(
            !self.known.contains(&Fault::Switch)
                || self.known.contains(&Fault::Ecc)
                || self.known.contains(&Fault::Lost)
                || self.may_have_old_ecc,
            "a switch's fault is repaired",
        );
        self.require(self.has_bundle, "the evidence is destroyed");
        self.require(
            self.has_place && !self.is_other_in_repair,
            "too many nodes are in repair",
        );
        self.steps += 1;
        self.require(self.steps <= MOST_ATTEMPTS, "a repair goes on without end");
        self.is_untested = true;
        self.met
            .extend((self.steps == MOST_ATTEMPTS).then_some("a last attempt"));
    }

    fn return_to_service(&mut self) {
        self.flags.clear();
        (
            self.steps,
            self.is_untested,
            self.has_bundle,
            self.was_person_told,
        ) = Default::default();
        // An event that a person has been shown is theirs to answer for.
        self.may_have_old_ecc |= self.wrong.remove(&Fault::Ecc).is_some();
        self.known.clear();
    }

    /// Takes every obstacle away. The node must then come back, or a person be told.
    fn settle(&mut self) {
        self.story.push("all obstacles go".into());
        (
            self.is_calm,
            self.is_controller_dead,
            self.has_job,
            self.is_other_in_repair,
        ) = (true, false, false, false);
        for round in 0..20 {
            self.now += if round == 12 { 7 * 3600 } else { 0 };
            self.go_on_booting();
            self.health_check();
        }
        if self.is_ours() {
            self.require(
                self.stored.stage() == Stage::NeedsPerson,
                "a repair is stuck",
            );
            self.require(
                self.reason.contains("[needs person]"),
                "Slurm does not show the handover",
            );
            self.require(
                self.flags.contains("drain"),
                "a node that was handed over is not drained",
            );
            self.require(self.was_person_told, "nobody is told");
            self.met.insert("a handover");
        } else if !self.reason.starts_with(FOREIGN) || self.takes_jobs() {
            self.require(
                self.wrong.is_empty() && self.takes_jobs(),
                "a fault is forgotten",
            );
        }
    }

    fn note_notifications(&mut self) {
        let mut waiting = self.stored.outbox.waiting.drain(..);
        self.was_person_told |= waiting.any(|it| it.event == NotificationKind::Handover);
    }
}

#[test]
fn a_repair_harms_no_job_never_loops_and_ends_in_a_proved_return_or_a_handover() {
    let mut met = BTreeMap::<&str, usize>::new();
    for seed in 0..HISTORIES {
        let mut world = World::new(seed);
        for _ in 0..world.random.usize(1..=40) {
            world.something_happens();
        }
        world.settle();
        world
            .met
            .iter()
            .for_each(|situation| *met.entry(situation).or_default() += 1);
    }
    println!("{met:#?}");
    for situation in [
        "a return after a step",
        "a diskless return",
        "a return from down",
        "a last attempt",
        "a handover",
        "a slow boot",
        "a step back",
        "a kill",
    ] {
        assert!(met.get(situation) >= Some(&50), "{situation}");
    }
}
