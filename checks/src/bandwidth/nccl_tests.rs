//! One run of the site's nccl-tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use gpuwarden_bench::finding;
use gpuwarden_bench::launch::USUAL_FOLDER;
use gpuwarden_bench::nccl_tests::{Run, reader};
use gpuwarden_host::command::{Output, Programs};
use gpuwarden_host::{store, trust};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::nccl::env;
use gpuwarden_policy::text::one_line;

use super::{Plan, Settings};
use crate::active::{Attempt, IdleNode, cannot_tell, keep_log};

/// Where NCCL logs. NCCL opens this path itself, so with standard output here the log and the
/// results would overwrite each other.
const DEBUG_FILE: &str = "/run/gpuwarden/nccl-debug.log";

/// The path of the plan's nccl-tests program. If it is not installed, the path where it is expected.
pub fn place(config: &Config, plan: &Plan) -> PathBuf {
    let (settings, name) = (config.get::<Settings>(), plan.program());
    match &settings.nccl_tests_dir {
        Some(folder) => folder.0.join(&name),
        None => Programs::new(&config.settings.paths, settings.timeout)
            .find(&name)
            .unwrap_or(Path::new(USUAL_FOLDER).join(&name)),
    }
}

pub struct NcclTests<'a> {
    plan: Plan<'a>,
    path: PathBuf,
    programs: Programs,
}

impl<'a> NcclTests<'a> {
    pub fn find(config: &Config, plan: Plan<'a>) -> Attempt<Self> {
        let settings = config.get::<Settings>();
        let programs = Programs::new(&config.settings.paths, settings.timeout);
        let path = place(config, &plan);
        if !path.is_file() {
            let message = format!("not measured: {} does not exist", path.display());
            let advice = "Build nccl-tests, and name its build folder in bandwidth.nccl_tests_dir.";
            return Err(finding(Verdict::Error, "no-nccl-tests", message)
                .advise(advice)
                .into());
        }
        trust::require(&path)
            .map_err(|error| cannot_tell(Check::Bandwidth, "untrusted-program", &error))?;
        Ok(NcclTests {
            plan,
            path,
            programs,
        })
    }

    pub fn run(&self, node: &IdleNode) -> Attempt<(Finding, Vec<Run>)> {
        let output = node.supervise(self.command(), self.programs.timeout)?;
        let judged = output.and_then(|output| self.judge(&output));
        let no_result = |error| {
            (
                *cannot_tell(Check::Bandwidth, "no-result", &error),
                Vec::new(),
            )
        };
        let (finding, runs) = judged.unwrap_or_else(no_result);
        node.require_still_idle(&finding)?;
        Ok((finding, runs))
    }

    fn command(&self) -> Result<Command> {
        store::remove(Path::new(DEBUG_FILE))?;
        let mut command = self.programs.command(&self.path.to_string_lossy())?;
        command
            .args(self.plan.args())
            .envs(self.plan.env(Some(DEBUG_FILE)));
        Ok(command)
    }

    fn judge(&self, output: &Output) -> Result<(Finding, Vec<Run>)> {
        let debug = std::fs::read(DEBUG_FILE).unwrap_or_default();
        let text = [
            &String::from_utf8_lossy(&debug),
            &*output.stdout,
            &*output.stderr,
        ]
        .join("\n");
        let mut runs = Vec::new();
        reader::read(text.as_bytes(), |run| {
            runs.push(run);
            Ok(())
        })?;
        let abnormal_end = (!output.succeeded()).then(|| output.end.to_string());
        let mut finding = self.plan.judge(&runs, abnormal_end.as_deref());
        finding.file = keep_log(Check::Bandwidth, &text);
        // NCCL logs "NCCL version 2.28.9+cuda12.9".
        let mut lines = text
            .split("NCCL version ")
            .skip(1)
            .flat_map(|rest| rest.lines().next());
        let version = lines.find_map(|rest| Some(rest.split_once("+cuda")?.0));
        let logged = runs.first().map(|run| run.env.clone()).unwrap_or_default();
        let finding = finding.under(
            &version
                .map(|it| ("nccl".to_owned(), one_line(it, 20)))
                .into_iter()
                .collect(),
            &env::overlaid(&self.plan.env(None), &logged),
        );
        Ok((finding, runs))
    }
}
