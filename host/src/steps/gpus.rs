//! The GPUs' settings and their fabric, through nvidia-smi.

use anyhow::{Context, Result, bail, ensure};
use gpuwarden_policy::gpu_settings::{GpuSettings, QUERY};
use gpuwarden_policy::module::is_on_grace;

use crate::command::{Programs, retry};
use crate::node;

pub struct Gpus<'a>(pub &'a Programs);

impl Gpus<'_> {
    fn query(&self, fields: &str) -> Result<String> {
        let query = format!("--query-gpu={fields}");
        let output = self
            .0
            .ask("nvidia-smi", &[&query, "--format=csv,noheader,nounits"])?;
        ensure!(output.succeeded(), "nvidia-smi {}", output.complaint());
        Ok(output.stdout)
    }

    /// Each GPU's settings. Empty if nvidia-smi is not installed, since the settings are made with it.
    pub fn settings(&self) -> Result<Vec<GpuSettings>> {
        if self.0.find("nvidia-smi").is_none() {
            return Ok(Vec::new());
        }
        let table = self.query(QUERY)?;
        let lines = table.lines().filter(|line| !line.trim().is_empty());
        lines.map(GpuSettings::parse).collect()
    }

    /// The major number of the oldest GPU's compute capability, if the driver tells it.
    pub fn generation(&self) -> Option<u32> {
        let table = self.query("compute_cap").ok()?;
        let major = |line: &str| line.trim().split('.').next()?.parse().ok();
        table.lines().map(major).min()?
    }

    /// Resets the GPUs with these UUIDs one by one, or with none, all of them in one command.
    pub fn reset(&self, uuids: &[String]) -> Result<()> {
        let ids = uuids.iter().map(|uuid| Some(format!("--id={uuid}")));
        for id in ids.chain(uuids.is_empty().then_some(None)) {
            for option in ["--persistence-mode=0", "--gpu-reset"] {
                self.0.run(
                    "nvidia-smi",
                    &Vec::from_iter(id.as_deref().into_iter().chain([option])),
                )?;
            }
        }
        // nvidia-smi's manual warns that a reset may not work, and tells its user to check.
        for line in self
            .query("uuid,ecc.errors.uncorrected.volatile.total")?
            .lines()
        {
            let (uuid, errors) = line.split_once(", ").unwrap_or_default();
            let was_reset = uuids.is_empty() || uuids.iter().any(|own| own == uuid);
            ensure!(
                !(was_reset && errors.trim().parse().is_ok_and(|errors: u64| errors > 0)),
                "{uuid} shows uncorrectable ECC errors after its reset"
            );
        }
        Ok(())
    }

    pub fn are_on_grace(&self) -> Result<bool> {
        let can_ask = self.0.find("nvidia-smi").is_some();
        Ok(node::gpu_memory_is_system_memory()
            || (can_ask && self.query("name")?.lines().any(is_on_grace)))
    }

    /// Fails unless the NVLink fabric is ready. It also fails on GPUs before Hopper, and on drivers
    /// that lack these fields.
    pub fn require_fabric(&self) -> Result<()> {
        let table = self.query("fabric.state,fabric.status")?;
        match table
            .trim()
            .split('\n')
            .find(|line| line.trim() != "Completed, Success")
        {
            Some(state) => bail!("the NVLink fabric is not ready ({state})"),
            None => Ok(()),
        }
    }

    pub fn await_fabric(&self) -> Result<()> {
        retry(self.0.timeout, || self.require_fabric())
    }

    pub fn bring_to(&self, wanted: &[GpuSettings]) -> Result<()> {
        let corrections = self.corrections(wanted)?;
        for (uuid, option) in &corrections {
            self.0
                .run("nvidia-smi", &[&format!("--id={uuid}"), option])?;
        }
        if !corrections.is_empty()
            && let Some((uuid, option)) = self.corrections(wanted)?.first()
        {
            bail!("{uuid} did not keep {option}");
        }
        Ok(())
    }

    fn corrections<'a>(&self, wanted: &'a [GpuSettings]) -> Result<Vec<(&'a str, String)>> {
        let now = self.settings()?;
        let mut corrections = Vec::new();
        for gpu in wanted {
            let found = now.iter().find(|other| other.uuid == gpu.uuid);
            let found = found.with_context(|| format!("{} did not come back", gpu.uuid))?;
            corrections.extend(gpu.corrections(found).into_iter().map(|o| (&*gpu.uuid, o)));
        }
        Ok(corrections)
    }

    /// Locks the clocks, or unlocks them for `None`. The driver does not report a lock, so the
    /// result cannot be read back.
    pub fn lock_clocks(&self, megahertz: Option<u32>) -> Result<()> {
        let lock = |mhz| format!("--lock-gpu-clocks={mhz},{mhz}");
        let option = megahertz.map_or("--reset-gpu-clocks".to_owned(), lock);
        let output = self.0.ask("nvidia-smi", &[&option])?;
        // nvidia-smi may report "not supported" as a mere warning. That is fine when unlocking,
        // since such a GPU has no lock.
        let unsupported = output.stdout.contains("not supported");
        ensure!(
            !unsupported || megahertz.is_none(),
            "these GPUs cannot lock their clocks"
        );
        ensure!(
            unsupported || output.succeeded(),
            "`nvidia-smi {option}` {}",
            output.complaint()
        );
        Ok(())
    }
}
