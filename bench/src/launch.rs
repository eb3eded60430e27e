//! nccl-tests as a user would start it: by itself, under a launcher, or as one task of an srun.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use gpuwarden_host::command::{Output, Process, Programs};
use gpuwarden_host::{node, trust};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::nccl::{Collective, env};
use gpuwarden_policy::units::Span;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::benchmark::Benchmark;
use crate::finding;
use crate::nccl_tests::{Run, reader};
use crate::workload::Flags;

pub const USUAL_FOLDER: &str = "/opt/nccl-tests/build";

pub struct Launch<'a> {
    pub benchmark: &'a Benchmark<'a>,
    pub folder: Option<PathBuf>,
    pub launcher: Vec<String>,
    pub more_args: Vec<String>,
    pub timeout: Span,
}

impl<'a> Launch<'a> {
    pub fn new(benchmark: &'a Benchmark<'a>, timeout: Span) -> Launch<'a> {
        Launch {
            benchmark,
            folder: benchmark.nccl_tests_dir.clone(),
            launcher: Vec::new(),
            more_args: Vec::new(),
            timeout,
        }
    }

    /// The program on this node.
    pub fn find(&self, name: &str) -> Result<PathBuf> {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let in_folder = |folder: PathBuf| Some(folder.join(name)).filter(|path| path.is_file());
        let found = match &self.folder {
            Some(folder) => in_folder(folder.clone()),
            None => std::env::split_paths(&search)
                .find_map(in_folder)
                .or_else(|| {
                    Programs::new(&self.benchmark.config.settings.paths, self.timeout).find(name)
                })
                .or_else(|| in_folder(USUAL_FOLDER.into())),
        };
        let path = found.with_context(|| {
            let place = self.folder.as_deref().unwrap_or(Path::new("PATH"));
            format!(
                "{name} is not in {}; name nccl-tests' build folder in bandwidth.nccl_tests_dir",
                place.display()
            )
        })?;
        trust::require(&path).map(|()| path)
    }

    /// This task's share of the GPUs that it may see.
    pub fn gpus(&self) -> usize {
        let listed = std::env::var("CUDA_VISIBLE_DEVICES").map(|list| list.split(',').count());
        let visible = listed.unwrap_or_else(|_| node::gpus_in_driver());
        (visible / self.benchmark.task.local_count as usize).max(1)
    }

    pub fn command_line(&self, program: &str, flags: &Flags, more: &Env) -> Result<Vec<String>> {
        let (mut line, mut flags) = (self.launcher.clone(), flags.clone());
        if line.is_empty() {
            line.push(self.find(program)?.display().to_string());
            if !flags.contains_key(&'t') {
                flags.entry('g').or_insert_with(|| self.gpus().to_string());
            }
        } else {
            // Neither mpirun nor every container runtime passes variables on.
            let site = self.benchmark.configured_env();
            let matters = |name: &str| {
                name.starts_with("NCCL_") || site.contains_key(name) || more.contains_key(name)
            };
            let env = self
                .benchmark
                .env(more)
                .into_iter()
                .filter(|(name, _)| matters(name));
            line.push("env".into());
            line.extend(env.map(|(name, value)| format!("{name}={value}")));
            // The folder may be one in a container or on another node.
            let path = match &self.folder {
                Some(folder) => folder.join(program),
                None => Some(Path::new(USUAL_FOLDER).join(program))
                    .filter(|path| path.is_file())
                    .unwrap_or(program.into()),
            };
            line.push(path.display().to_string());
        }
        line.extend(
            flags
                .into_iter()
                .flat_map(|(flag, value)| [format!("-{flag}"), value]),
        );
        Ok([line, self.more_args.clone()].concat())
    }

    pub fn run(
        &self,
        line: &[String],
        more: &Env,
        interrupt: impl FnMut() -> bool,
    ) -> Result<Output> {
        let mut command = Command::new(&line[0]);
        command.args(&line[1..]).stdin(Stdio::null());
        if self.launcher.is_empty() {
            command.env_clear().envs(self.benchmark.env(more));
        }
        Process::start(command)?.finish(self.timeout, interrupt)
    }

    /// Like [`run`](Self::run), with NCCL's log put before the program's output. Only the log shows
    /// whether NVLS was used, or why NCCL did not start.
    pub fn run_logged(&self, line: &[String], more: &Env) -> Result<Output> {
        // NCCL needs a path for its log. A memfd under /proc gives it one that no other user can open.
        let log = memfd_create("nccl-log", MemfdFlags::CLOEXEC)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), log.as_raw_fd());
        let more = [more.clone(), env::logging_to(&path)];
        let mut output = self.run(line, &more.into_iter().flatten().collect(), || false)?;
        let logged = std::fs::read(&path).context("cannot read NCCL's log")?;
        output.stdout = format!("{}\n{}", String::from_utf8_lossy(&logged), output.stdout);
        Ok(output)
    }

    /// A finding for each table.
    pub fn judge(
        &self,
        output: &Output,
        collective: Collective,
        more: &Env,
    ) -> Result<Vec<(Finding, Option<Run>)>> {
        let mut judged = Vec::new();
        reader::read(
            format!("{}\n{}", output.stdout, output.stderr).as_bytes(),
            |run| {
                let found = self.benchmark.judge(&run, collective, more);
                judged.push((
                    found.under(&Default::default(), &self.benchmark.env(more)),
                    Some(run),
                ));
                Ok(())
            },
        )?;
        let is_explained = judged
            .iter()
            .any(|(found, _)| found.verdict >= Verdict::Error);
        if judged.is_empty() || !(output.succeeded() || is_explained) {
            let message = format!("gave no usable result; the program {}", output.complaint());
            let found = finding(Verdict::Error, "no-result", message)
                .advise("Run the command line by hand; --plan prints it.");
            judged.push((found.about(collective.to_string()), None));
        }
        Ok(judged)
    }
}
