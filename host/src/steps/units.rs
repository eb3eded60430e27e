//! systemd units.

use anyhow::{Result, bail, ensure};
use gpuwarden_policy::lease::UnitState;
use gpuwarden_policy::values::UnitName;

use crate::command::Programs;

pub struct Units<'a>(pub &'a Programs);

fn classify(state: &str) -> UnitState {
    match state {
        "active" | "reloading" | "refreshing" => UnitState::Active,
        "activating" => UnitState::Starting,
        _ => UnitState::Inactive,
    }
}

impl Units<'_> {
    /// What `systemctl is-active` prints for each unit. Without systemd, every unit is inactive.
    pub fn words(&self, units: &[&str]) -> Result<Vec<String>> {
        if units.is_empty() || self.0.find("systemctl").is_none() {
            return Ok(vec!["inactive".to_owned(); units.len()]);
        }
        let output = self.0.ask("systemctl", &[&["is-active"], units].concat())?;
        let words: Vec<String> = output
            .stdout
            .split_whitespace()
            .map(str::to_owned)
            .collect();
        ensure!(
            words.len() == units.len(),
            "`systemctl is-active` {}",
            output.complaint()
        );
        Ok(words)
    }

    pub fn states(&self, units: &[&str]) -> Result<Vec<UnitState>> {
        Ok(self
            .words(units)?
            .iter()
            .map(|word| classify(word))
            .collect())
    }

    pub fn is_running(&self, unit: &str) -> Result<bool> {
        Ok(self.states(&[unit])? != [UnitState::Inactive])
    }

    pub fn is_installed(&self, unit: &str) -> Result<bool> {
        Ok(self.0.find("systemctl").is_some() && self.property(unit, "LoadState")? == "loaded")
    }

    /// The units that are active, starting or still stopping.
    pub fn running<'a>(&self, units: &[&'a str]) -> Result<Vec<&'a str>> {
        let all = units.iter().zip(self.words(units)?);
        let left =
            all.filter(|(_, word)| classify(word) != UnitState::Inactive || word == "deactivating");
        Ok(left.map(|(unit, _)| *unit).collect())
    }

    /// Stops the units that are running, in reverse order.
    pub fn stop(&self, units: &[&str]) -> Result<()> {
        let running = self.running(units)?;
        for unit in running.iter().rev() {
            self.0.run("systemctl", &["stop", unit])?;
        }
        if !running.is_empty()
            && let Some(unit) = self.running(units)?.first()
        {
            bail!("{unit} still runs after `systemctl stop`");
        }
        Ok(())
    }

    pub fn start(&self, unit: &str) -> Result<()> {
        if !self.0.ask("systemctl", &["start", unit])?.succeeded() {
            // A run of short jobs exhausts the unit's limit on starts, which this resets.
            self.0.ask("systemctl", &["reset-failed", unit])?;
            let again = self.0.ask("systemctl", &["start", unit])?;
            ensure!(
                again.succeeded(),
                "{unit} does not start: systemctl {}",
                again.complaint()
            );
        }
        ensure!(
            self.is_running(unit)?,
            "{unit} does not run after `systemctl start`"
        );
        Ok(())
    }

    /// The values of one or more properties, with spaces between.
    pub fn property(&self, unit: &str, names: &str) -> Result<String> {
        let lines = self
            .0
            .run("systemctl", &["show", &format!("--property={names}"), unit])?;
        let values = lines
            .lines()
            .filter_map(|line| Some(line.split_once('=')?.1));
        Ok(values.collect::<Vec<_>>().join(" "))
    }

    /// systemd stops the units that require `unit` along with it, and does not start them again.
    pub fn require_no_dependants(&self, unit: &UnitName, recorded: &[&str]) -> Result<()> {
        let dependants = self.property(unit, "RequiredBy,RequisiteOf,BoundBy,ConsistsOf")?;
        for dependant in dependants.split_whitespace() {
            ensure!(
                recorded.contains(&dependant) || !self.is_running(dependant)?,
                "stopping {unit} would stop {dependant} too; an administrator must list both in the \
                 config, or weaken the dependency to Wants="
            );
        }
        Ok(())
    }
}
