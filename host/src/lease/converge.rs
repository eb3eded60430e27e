//! Bringing the node to its original state plus the changes that are wanted now.

use anyhow::{Error, Result};
use gpuwarden_policy::lease::{Changes, CommandPair, Ledger, Original, Role, Unit, UnitState};
use gpuwarden_policy::module::DRIVER;
use gpuwarden_policy::values::UnitName;

use crate::command::Programs;
use crate::steps::gpus::Gpus;
use crate::steps::modules::Modules;
use crate::steps::units::Units;
use crate::steps::unloading::Unloading;
use crate::steps::{capability, dcgm, device_files, files, marker, sidecars};

/// Units that would not start again, though the GPUs work and nothing is left open.
pub type StillDown = Vec<(UnitName, Error)>;

pub struct Converge<'a> {
    programs: Programs,
    ledger: &'a Ledger,
    original: &'a Original,
    /// Whatever may be in effect.
    touched: Changes,
    wanted: Changes,
    /// Units that somebody started during a job, and that only make way for a reload.
    newcomers: Vec<&'a Unit>,
    to_undo: Vec<CommandPair>,
    still_down: StillDown,
}

type Step<'a> = fn(&mut Converge<'a>) -> Result<()>;

impl<'a> Converge<'a> {
    const STEPS: [Step<'a>; 12] = [
        Self::stop_sidecars,
        Self::try_undo_commands,
        Self::stop_units,
        Self::modules,
        Self::capability,
        Self::start_services,
        Self::gpus,
        Self::files,
        Self::start_other_units,
        // Starting one unit can pull in another.
        Self::stop_units,
        Self::dcgm,
        Self::undo_commands,
    ];

    pub fn new(ledger: &'a Ledger, wanted: Changes) -> Self {
        let touched = Changes::of(&ledger.leases);
        let spare = touched
            .commands
            .iter()
            .rev()
            .filter(|pair| !wanted.commands.contains(pair));
        Converge {
            programs: Programs::new(&ledger.paths, ledger.timeout),
            ledger,
            original: &ledger.original,
            to_undo: spare.cloned().collect(),
            touched,
            wanted,
            newcomers: Vec::new(),
            still_down: Vec::new(),
        }
    }

    /// Stops at the first failure. `held` is the part that other jobs have in effect already.
    pub fn grant(mut self, new: &Changes, held: &Changes) -> Result<()> {
        if new.puppet_marker {
            marker::bring_to(true)?;
        }
        Self::STEPS.iter().try_for_each(|step| step(&mut self))?;
        for pair in new
            .commands
            .iter()
            .filter(|pair| !held.commands.contains(pair))
        {
            self.programs.run_configured(&pair.apply)?;
        }
        new.sidecars
            .iter()
            .try_for_each(|sidecar| sidecars::start(&self.programs, sidecar))
    }

    /// Takes every step whatever becomes of the others: a failed command must not keep the
    /// counters open. The error is the first.
    pub fn restore(mut self) -> Result<StillDown> {
        let outcomes = Self::STEPS.map(|step| step(&mut self));
        outcomes.into_iter().collect::<Result<()>>()?;
        if self.touched.puppet_marker && !self.wanted.puppet_marker {
            marker::bring_to(false)?;
        }
        Ok(self.still_down)
    }

    fn units(&self, select: impl Fn(&Unit) -> bool) -> Vec<&'a Unit> {
        self.original
            .units
            .iter()
            .filter(|unit| select(unit))
            .collect()
    }

    fn stop_sidecars(&mut self) -> Result<()> {
        let is_spare = |unit: &Unit| {
            self.touched.has_sidecar(&unit.name) && !self.wanted.has_sidecar(&unit.name)
        };
        Units(&self.programs).stop(&names(
            &self.units(|unit| unit.was == UnitState::Inactive && is_spare(unit)),
        ))
    }

    /// First on the node as `apply` found it.
    fn try_undo_commands(&mut self) -> Result<()> {
        let programs = &self.programs;
        self.to_undo
            .retain(|pair| programs.run_configured(&pair.undo).is_err());
        Ok(())
    }

    /// Those that failed get the node as it was at their trial, with its units running.
    fn undo_commands(&mut self) -> Result<()> {
        let undo = |pair: &CommandPair| self.programs.run_configured(&pair.undo);
        let outcomes: Vec<_> = self.to_undo.iter().map(undo).collect();
        outcomes.into_iter().collect()
    }

    fn stop_units(&mut self) -> Result<()> {
        Units(&self.programs).stop(&names(
            &self.units(|unit| self.wanted.stop_units.contains(&unit.name)),
        ))
    }

    fn modules(&mut self) -> Result<()> {
        let units = Units(&self.programs);
        let holders =
            self.units(|unit| unit.role != Role::Other || self.touched.has_sidecar(&unit.name));
        if self.original.driver.is_some() {
            // Without systemd's answer the reload is still worth trying.
            let states = units.states(&names(&holders)).unwrap_or_default();
            let started = holders
                .iter()
                .zip(states)
                .filter(|(unit, now)| unit.was == UnitState::Inactive && *now == UnitState::Active);
            self.newcomers = started
                .map(|(unit, _)| *unit)
                .filter(|unit| unit.role != Role::Other)
                .collect();
        }
        let modules = Modules {
            programs: &self.programs,
            busy_timeout: self.ledger.busy_timeout,
            essential: &self.touched.module_options,
        };
        for root in self.original.modules.keys() {
            let stop_holders = |leaving: &[String]| {
                let unloading = Unloading {
                    programs: &self.programs,
                    modules: leaving,
                    busy_timeout: self.ledger.busy_timeout,
                };
                match root == DRIVER {
                    true => unloading.stop_holders(&names(&holders)),
                    false => Ok(()),
                }
            };
            let target = self.original.modules_with(root, &self.wanted);
            if modules.bring_to(&target, &stop_holders)? && root == DRIVER {
                // udev's rules start units with the driver, whether or not they ran before.
                let was_stopped = |unit: &Unit| unit.role != Role::Other && !self.ran(unit);
                units.stop(&names(&self.units(was_stopped)))?;
            }
        }
        self.original
            .driver
            .iter()
            .try_for_each(|driver| device_files::bring_to(&driver.device_files))
    }

    /// One that cannot be taken back must not keep the other open.
    fn capability(&mut self) -> Result<()> {
        let both = [
            (capability::PROFILER, &self.original.capability),
            (capability::TRACE, &self.original.trace_capability),
        ];
        let outcomes = both.map(|(kind, original)| {
            let bring = |original| kind.bring_to(&self.programs, original, &self.wanted.profilers);
            original.iter().try_for_each(bring)
        });
        outcomes.into_iter().collect()
    }

    fn start_services(&mut self) -> Result<()> {
        let failures = self.start(|role| role == Role::Service)?;
        failures
            .into_iter()
            .next()
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    fn start_other_units(&mut self) -> Result<()> {
        self.still_down = self.start(|role| role != Role::Service)?;
        Ok(())
    }

    fn ran(&self, unit: &Unit) -> bool {
        unit.was != UnitState::Inactive || self.newcomers.contains(&unit)
    }

    /// One unit that fails does not hold back the rest.
    fn start(&self, role: fn(Role) -> bool) -> Result<StillDown> {
        let elsewhere = |unit: &Unit| {
            self.wanted.stop_units.contains(&unit.name) || self.wanted.has_sidecar(&unit.name)
        };
        let due = self.units(|unit| role(unit.role) && self.ran(unit) && !elsewhere(unit));
        let units = Units(&self.programs);
        // Starting a unit that udev is starting already waits until it is up.
        let stopped = due
            .iter()
            .zip(units.states(&names(&due))?)
            .filter(|(unit, now)| {
                *now == UnitState::Inactive
                    || (unit.was, *now) == (UnitState::Active, UnitState::Starting)
            });
        let failures = stopped.filter_map(|(unit, _)| {
            let error = units.start(&unit.name).err()?;
            (unit.was == UnitState::Active).then(|| (unit.name.clone(), error))
        });
        Ok(failures.collect())
    }

    fn gpus(&mut self) -> Result<()> {
        let gpus = Gpus(&self.programs);
        let services_run = !self.original.stops_a_service(&self.wanted);
        if services_run
            && self
                .original
                .driver
                .as_ref()
                .is_some_and(|driver| driver.fabric)
        {
            gpus.await_fabric()?;
        }
        if self.original.gpus.is_some() && (services_run || self.wanted.power_limit_watts.is_some())
        {
            gpus.bring_to(&self.original.gpus_with(&self.wanted))?;
        }
        let standing = self.original.locked_clocks_mhz;
        if self.touched.lock_clocks_mhz.or(standing).is_some() {
            gpus.lock_clocks(self.wanted.lock_clocks_mhz.or(standing))?;
        }
        Ok(())
    }

    fn files(&mut self) -> Result<()> {
        let mut values = self.original.files.clone();
        values.extend(self.wanted.files.clone());
        files::bring_to(&values)
    }

    fn dcgm(&mut self) -> Result<()> {
        if self.touched.pause_dcgm {
            dcgm::bring_to(&self.programs, self.wanted.pause_dcgm)?;
        }
        Ok(())
    }
}

fn names<'a>(units: &[&'a Unit]) -> Vec<&'a str> {
    units.iter().map(|unit| &*unit.name).collect()
}
