//! The training check: the built-in loop, or the site's own command.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_bench::workload::training::Outcome;
use gpuwarden_host::command::{Output, Programs};
use gpuwarden_host::inventory::hardware;
use gpuwarden_host::{log, node, store};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Check, Finding};
use gpuwarden_policy::machine::Machine;
use gpuwarden_policy::nccl::env::{self, Env};
use gpuwarden_policy::paths::HISTORY_DIR;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::Argv;
use serde_json::{Value, json};

use super::{Ending, Settings};
use crate::active::built_in::Work;
use crate::active::{
    ActiveCheck, Attempt, IdleNode, Measure, built_in, cannot_tell, keep_log, no_gpu,
};
use crate::{bandwidth, training};

const PROOF_FORMAT: u32 = 1;

pub struct TrainingCheck<'a> {
    config: &'a Config,
    node: &'a str,
    settings: Settings,
}

/// The file that records which `training.run` command last succeeded on this node.
fn proof_path() -> PathBuf {
    Path::new(HISTORY_DIR).join("training-proof.json")
}

impl<'a> TrainingCheck<'a> {
    pub fn new(config: &'a Config, node: &'a str) -> Self {
        let settings = config.get::<training::Settings>().clone();
        TrainingCheck {
            config,
            node,
            settings,
        }
    }

    fn built_in(
        &self,
        idle: &IdleNode,
        (machine, env): (Option<&Machine>, &Env),
        steps: u32,
    ) -> Attempt<Result<(Finding, Outcome)>> {
        let (settings, limit) = (
            &self.settings,
            machine.and_then(|m| m.per_gpu.max_step_time),
        );
        let work = Work::Training(settings.width, steps);
        let outcome = built_in::run::<Outcome>(idle, self.config, work, env, settings.timeout)?;
        Ok(outcome.map(|outcome| (training::judge(&outcome, settings, limit), outcome)))
    }

    fn machine_and_env(&self) -> Attempt<(Option<&'a Machine>, Env)> {
        let hardware = hardware(self.node)
            .map_err(|error| cannot_tell(Check::Training, "no-driver", &error))?;
        let machine = self
            .config
            .machine_for(&hardware.ok_or_else(|| no_gpu(Check::Training))?);
        let env = env::overlaid(
            &bandwidth::bench_env(self.config, machine),
            &self.settings.env,
        );
        Ok((machine, env))
    }

    /// One round of a burn-in. That always runs the built-in loop, which times each GPU.
    pub fn under_load(&self, idle: &IdleNode, steps: u32) -> Attempt<(Finding, Outcome)> {
        let (machine, env) = self.machine_and_env()?;
        let trained = self.built_in(idle, (machine, &env), steps)?;
        let trained = trained.map_err(|error| cannot_tell(Check::Training, "no-result", &error))?;
        idle.require_still_idle(&trained.0).map(|()| trained)
    }

    fn command(
        &self,
        idle: &IdleNode,
        run: &Argv,
        machine: Option<&Machine>,
        env: &Env,
    ) -> Attempt<Result<Finding>> {
        let settings = &self.settings;
        let programs = Programs::new(&self.config.settings.paths, settings.timeout);
        let command = programs.command(run.program()).map(|mut command| {
            command
                .args(run.args())
                .envs(env)
                .env("SLURMD_NODENAME", self.node);
            command.env("GPUWARDEN_STEPS", settings.steps.to_string());
            command
        });
        let sidecars = machine.map_or(&[][..], |machine| &machine.sidecars);
        let output = idle.with_sidecars(self.config, sidecars, || {
            idle.supervise(command, settings.timeout)
        })?;
        Ok(output.map(|output| self.judge(&output, env)))
    }

    fn judge(&self, output: &Output, env: &Env) -> Finding {
        let text = format!("{}\n{}", output.stdout, output.stderr);
        let command = json!({"run": self.settings.run, "success": self.settings.success, "env": self.settings.env.keys().collect::<Vec<_>>()});
        let proof = store::read::<Value>(&proof_path(), PROOF_FORMAT);
        let is_proven = proof.is_ok_and(|proof| proof.as_ref() == Some(&command));
        let mut finding = self.settings.judge_command(&Ending {
            abnormal: (!output.succeeded()).then(|| output.end.to_string()),
            output: &text,
            is_proven,
        });
        if !is_proven && finding.code != "training-unproven" {
            _ = store::update(&proof_path(), PROOF_FORMAT, &command)
                .inspect_err(|error| log::warning(error));
        }
        finding.file = keep_log(Check::Training, &text);
        finding.under(&Default::default(), env)
    }
}

impl ActiveCheck for TrainingCheck<'_> {
    fn check(&self) -> Check {
        Check::Training
    }

    fn settings(&self) -> Value {
        let shared = bandwidth::relevant_settings(self.config);
        json!([shared, self.settings])
    }

    fn lifetimes(&self) -> (Span, Span) {
        (self.settings.validity, self.settings.retry)
    }

    fn needs_whole_gpus(&self) -> bool {
        self.settings.run.is_none()
    }

    fn applies(&self) -> Result<bool> {
        Ok(node::gpu_count()? > 0)
    }

    fn prepare(&self) -> Attempt<Measure<'_>> {
        let (machine, env) = self.machine_and_env()?;
        Ok(Box::new(move |idle: &IdleNode, _| {
            let finding = match &self.settings.run {
                Some(run) => self.command(idle, run, machine, &env)?,
                None => self
                    .built_in(idle, (machine, &env), self.settings.steps)?
                    .map(|it| it.0),
            };
            let finding = finding.unwrap_or_else(|error| {
                cannot_tell(Check::Training, "no-result", &error).about("training")
            });
            idle.require_still_idle(&finding)?;
            Ok((finding, Vec::new()))
        }))
    }
}
