//! A step's actions, on the real slurmctld, disk and syslog.

use std::time::Duration;

use anyhow::Result;
use gpuwarden_policy::record::{Decision, Effects, Record, RepairCall, Scope, View};

use super::files::Files;
use crate::log;
use crate::slurm::Slurm;

/// An attempt that is cut short between its drain and its second count is worse than none.
const TIME_FOR_AN_ATTEMPT: Duration = Duration::from_secs(15);

pub(super) struct OnNode<'a> {
    pub slurm: &'a Slurm,
    pub files: Option<&'a mut Files>,
    pub error: Option<String>,
}

pub(super) fn ask(slurm: &Slurm, scope: Scope) -> View {
    let answer = match scope {
        Scope::Node => slurm.this_node(),
        Scope::Cluster => slurm.cluster(),
    };
    answer.map_or_else(
        |error| View::NoAnswer(format!("{error:#}")),
        |nodes| View::Seen(scope, nodes),
    )
}

impl OnNode<'_> {
    fn note(&mut self, outcome: Result<()>) -> Result<()> {
        self.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        outcome
    }
}

impl Effects for OnNode<'_> {
    fn store(&mut self, record: &Record) {
        if let Some(Err(error)) = self.files.as_mut().map(|files| files.write_record(record)) {
            log::error(error);
        }
    }

    fn ask(&mut self, scope: Scope) -> View {
        let view = ask(self.slurm, scope);
        if let View::NoAnswer(why) = &view {
            self.error = Some(why.clone());
        }
        view
    }

    fn drain(&mut self, reason: &str) -> Result<()> {
        self.note(self.slurm.drain(reason))
    }

    fn undrain(&mut self) -> Result<()> {
        self.note(self.slurm.undrain().inspect_err(|error| log::error(error)))
    }

    fn repair(&mut self, call: &RepairCall) -> Result<()> {
        self.note(
            self.slurm
                .repair(call)
                .inspect_err(|error| log::error(error)),
        )
    }

    fn back_off(&mut self, attempt: u32) -> bool {
        let pause = Duration::from_millis(fastrand::u64(..u64::from(attempt) * 1500));
        let has_time = self
            .slurm
            .programs
            .has_time_for(pause + TIME_FOR_AN_ATTEMPT);
        if has_time {
            std::thread::sleep(pause);
        }
        has_time
    }

    fn report(&mut self, decision: &Decision) {
        match decision {
            Decision::None | Decision::Repair { .. } => {}
            Decision::AlreadyDrained { .. } => log::info(decision),
            _ => log::warning(decision),
        }
    }
}
