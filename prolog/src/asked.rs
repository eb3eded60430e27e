//! What a job asks of this node.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use gpuwarden_host::command::Programs;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::steps::units::Units;
use gpuwarden_host::steps::{capability, dcgm, files, sidecars};
use gpuwarden_host::{config, inventory, log, node};
use gpuwarden_policy::config::{Config, Settings, Source};
use gpuwarden_policy::constraint::{BUILT_IN, NVPERF};
use gpuwarden_policy::job::Job;
use gpuwarden_policy::lease::constraints::Constraint;
use gpuwarden_policy::lease::{Changes, Request, Sidecar};

pub struct Asked {
    pub settings: Settings,
    constraints: BTreeMap<String, Constraint>,
    sidecars: Vec<Sidecar>,
}

impl Asked {
    /// `None` for a job that needs no changes. Most such jobs are recognised without parsing the
    /// config, or else without its machine profiles. `parsed` is the config where the prolog has
    /// already parsed it that way.
    pub fn of(
        job: &Job,
        sources: &Result<Vec<Source>>,
        parsed: Option<&Settings>,
    ) -> Result<Option<Asked>> {
        let may_need_sidecars = job.spans_nodes && (job.gpus > 0 || job.exclusive == Some(true));
        if !may_need_sidecars && job.features().next().is_none() {
            return Ok(None);
        }
        let built_in = job.features().any(|name| BUILT_IN.contains(&name));
        let is_ordinary = |sources: &Vec<Source>| {
            let may_define = |source: &Source| {
                job.features()
                    .any(|name| source.may_define_constraint(name))
            };
            let defines_none = |settings: &Settings| {
                settings
                    .constraints_of(job)
                    .is_ok_and(|asked| asked.is_empty())
            };
            let parse = || Settings::resolve_quickly(sources, &node::name());
            !(may_need_sidecars && sources.iter().any(Source::may_bring_sidecars))
                && (!sources.iter().any(may_define)
                    || parsed
                        .map_or_else(|| parse().is_ok_and(|it| defines_none(&it)), defines_none))
        };
        if !built_in && sources.as_ref().is_ok_and(is_ordinary) {
            return Ok(None);
        }
        let is_meant =
            |source: &Source| job.features().any(|name| source.mentions_constraint(name));
        let config = match config::load(None, &node::name(), &[]) {
            Ok(config) => config,
            Err(error) if built_in || sources.iter().flatten().any(is_meant) => return Err(error),
            Err(error) => {
                log::warning(error.context(format!("job {} runs as an ordinary job", job.run.id)));
                return Ok(None);
            }
        };
        let asked = Asked {
            constraints: config.settings.constraints_of(job)?,
            sidecars: if may_need_sidecars {
                installed_sidecars(&config)?
            } else {
                Vec::new()
            },
            settings: config.settings,
        };
        Ok(Some(asked).filter(|w| !w.constraints.is_empty() || !w.sidecars.is_empty()))
    }

    /// The changes that the job needs, or an error if it may not have them. `held` is what other
    /// jobs on the node have changed.
    pub fn request(&self, job: &Job, held: &Changes) -> Result<Request> {
        let (nvperf, paths) = (&self.settings.nvperf, &self.settings.paths);
        let programs = Programs::new(paths, nvperf.timeout);
        let gpus = node::gpu_count()?;
        let mut request = Request::default();
        for (name, constraint) in &self.constraints {
            constraint.permit(name, job, || groups(&programs, &job.user))?;
            if name == NVPERF && gpus > 0 {
                request.add_counters(job, nvperf, capability::counters())?;
            }
            for unit in &constraint.stop_units {
                let installed = Units(&programs).is_installed(unit)?;
                ensure!(
                    installed,
                    "{name} stops {unit}, which is not installed; tell an administrator"
                );
            }
            let mut constraint = constraint.clone();
            constraint.expand_paths(|pattern| files::expand(pattern))?;
            request.add_constraint(name, &constraint, gpus)?;
        }
        for sidecar in self.sidecars.iter().filter(|_| gpus > 0) {
            request.add_sidecar(sidecar)?;
        }
        request.require_share(job, gpus, || {
            Slurm::new(&node::name(), paths).listing(job.run.id)
        })?;
        request.changes.pause_dcgm =
            request.changes.pause_dcgm && (held.pause_dcgm || dcgm::can_pause(&programs));
        Ok(request)
    }

    /// What the job's owner is told once `request` is granted.
    pub fn confirmation(&self, request: &Request) -> Option<String> {
        let mut parts = Vec::new();
        if request.changes.puppet_marker {
            parts.push("GPU profiling counters are open for this job".to_owned());
        }
        for name in self.constraints.keys() {
            match (
                name == NVPERF && request.changes.puppet_marker,
                request.names.contains(name),
            ) {
                (true, _) => {}
                (_, true) => parts.push(format!("the {name} settings are in effect")),
                _ if name == NVPERF => parts.push(format!(
                    "{} has no NVIDIA GPU, so nvperf changes nothing there",
                    node::name()
                )),
                _ => {}
            }
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

/// The user's groups. This runs `id`, so that a hung directory service ends in a timeout.
fn groups(programs: &Programs, user: &str) -> Result<Vec<String>> {
    // A group without a name makes id fail, but it still lists the rest.
    let output = programs.ask("id", &["--groups", "--name", "--zero", "--", user])?;
    Ok(output.stdout.split('\0').map(str::to_owned).collect())
}

fn installed_sidecars(config: &Config) -> Result<Vec<Sidecar>> {
    // Reading the GPUs' models is slow, so it is done only where it could matter.
    let detected = || {
        config
            .machines
            .all()
            .iter()
            .find(|m| m.applies_when_detected() && !m.sidecars.is_empty())?;
        let remembered = inventory::remembered(&node::name());
        config
            .machines
            .detect(&remembered.or_else(|| inventory::read_hardware().ok()?)?)
    };
    let machine = config.machine().or_else(detected);
    let programs = Programs::new(&config.settings.paths, config.settings.nvperf.timeout);
    sidecars::installed(&programs, machine.map_or(&[], |machine| &machine.sidecars))
}
