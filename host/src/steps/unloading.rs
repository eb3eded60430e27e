//! Checks that NVIDIA's modules can be unloaded, so that no service is stopped in vain.
//!
//! A fabric manager that restarts with no GPU reset in between can leave NVLS broken.

use anyhow::{Result, ensure};
use gpuwarden_policy::lease::remaining_holders;
use gpuwarden_policy::module::{self, DRIVER};
use gpuwarden_policy::units::Span;

use super::modules;
use super::units::Units;
use crate::command::{Programs, retry};
use crate::gpu_users::{self, GpuUser};
use crate::log;

pub const FABRIC_MANAGER: &str = "nvidia-fabricmanager.service";

pub struct Unloading<'a> {
    pub programs: &'a Programs,
    /// The modules that must go.
    pub modules: &'a [String],
    pub busy_timeout: Span,
}

impl Unloading<'_> {
    /// Waits until nothing but `units` has the modules' device files open.
    pub fn await_other_users(&self, units: &[&str]) -> Result<()> {
        let running = Units(self.programs).running(units)?;
        self.wait(|| self.require_no_stranger(&running))
    }

    /// Stops `units` in reverse order. The fabric manager is left running if something else would
    /// block the unload anyway.
    pub fn stop_holders(&self, units: &[&str]) -> Result<()> {
        let systemd = Units(self.programs);
        let manager = units.iter().position(|unit| *unit == FABRIC_MANAGER);
        let (early, late) = units.split_at(manager.map_or(0, |at| at + 1));
        systemd.stop(late)?;
        let running = systemd.running(early)?;
        if running.contains(&FABRIC_MANAGER) {
            self.wait(|| {
                self.require_no_stranger(&running)?;
                self.require_no_unseen_user()
            })?;
        }
        systemd.stop(&running)
    }

    fn wait(&self, check: impl Fn() -> Result<()>) -> Result<()> {
        check().or_else(|why| {
            log::info(format!("waiting up to {}: {why:#}", self.busy_timeout));
            retry(self.busy_timeout, check)
        })
    }

    fn require_no_stranger(&self, running: &[&str]) -> Result<()> {
        let users = gpu_users::all();
        let is_leaving = |module: &str| self.modules.iter().any(|m| m == module);
        let in_the_way = |units: &[&str]| {
            let mut found = remaining_holders(&users, |user: &GpuUser| &user.origin, units);
            found.retain(|user| is_leaving(DRIVER) || user.modules.iter().any(|m| is_leaving(m)));
            found
        };
        if in_the_way(running).is_empty() {
            return Ok(());
        }
        // The config may know a unit by an alias, which its cgroup does not have.
        let own_name = |unit: &&str| Units(self.programs).property(unit, "Id");
        let names: Vec<String> = running.iter().map(own_name).collect::<Result<_>>()?;
        let found = in_the_way(&Vec::from_iter(names.iter().map(String::as_str)));
        ensure!(found.is_empty(), gpu_users::complaint(&found));
        Ok(())
    }

    /// Fails if a module is in use without an open device file, as nvidia_drm is by the console or
    /// nvidia_peermem by an RDMA program.
    fn require_no_unseen_user(&self) -> Result<()> {
        for name in self.modules {
            ensure!(
                module::has_device_files(name) || !modules::is_pinned(name),
                "the module {name} is in use, and not by another module"
            );
        }
        Ok(())
    }
}
