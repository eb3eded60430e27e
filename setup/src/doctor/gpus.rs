//! Whether the checks have what they need on a GPU node: libraries, a profile and a limit.

use gpuwarden_bench::ffi::presence::Part;
use gpuwarden_bench::workload::Cause;
use gpuwarden_checks::bandwidth::Plan;
use gpuwarden_checks::{bandwidth, training};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Check, Finding};

use super::{ConfigState, Facts, Gpus, Library, Unseen, fail, or_else, pass, warn};

pub(super) fn judge(facts: &Facts, config: &Config) -> Vec<Finding> {
    let elsewhere =
        |why: &str| vec![Unseen::Elsewhere(why.to_owned()).finding("driver, libraries and limits")];
    match &facts.gpus {
        None => elsewhere("this host has no NVIDIA GPU"),
        Some(_) if facts.slurm.as_ref().is_ok_and(|slurm| !slurm.is_node) => {
            elsewhere("Slurm has no node for this host")
        }
        Some(Err(unseen)) => vec![unseen.finding("driver, libraries and limits")],
        Some(Ok(_)) if facts.config != ConfigState::Loaded => Vec::new(),
        Some(Ok(gpus)) => libraries(gpus, config)
            .into_iter()
            .chain(profile(gpus, config))
            .collect(),
    }
}

impl Gpus {
    fn has(&self, part: Part) -> bool {
        self.libraries
            .iter()
            .any(|library| library.part == part && library.trouble.is_none())
    }

    /// Whether the built-in bandwidth check finds its libraries.
    pub fn has_engine(&self) -> bool {
        self.has(Part::Cuda) && (self.has(Part::Nccl) || self.hardware.gpu_models.len() < 2)
    }

    /// Whether the bandwidth check would find nccl-tests, and have a use for it.
    pub fn has_nccl_tests(&self) -> bool {
        let exists = self
            .nccl_tests
            .as_ref()
            .is_some_and(|file| !file.is_missing());
        exists && self.hardware.gpu_models.len() > 1
    }
}

fn libraries(gpus: &Gpus, config: &Config) -> Vec<Finding> {
    let has_several = gpus.hardware.gpu_models.len() > 1;
    let is_named = has_several && config.get::<bandwidth::Settings>().nccl_tests_dir.is_some();
    let uses_nccl_tests = config.runs(Check::Bandwidth)
        && (is_named || (!gpus.has_engine() && gpus.has_nccl_tests()));
    let users = [
        (Check::Gpu, true, &[Part::Nvml][..]),
        (Check::Bandwidth, !uses_nccl_tests, &[Part::Cuda]),
        (
            Check::Bandwidth,
            !uses_nccl_tests && has_several,
            &[Part::Nccl],
        ),
        (Check::Loopback, has_several, &[Part::Cuda, Part::Nccl]),
        (
            Check::Training,
            config.get::<training::Settings>().run.is_none(),
            &[Part::Cuda, Part::Nccl, Part::Cublas],
        ),
    ];
    let problem = |library: &Library| {
        let needs_it = |(check, built_in, parts): &&(Check, bool, &[Part])| {
            config.runs(*check) && *built_in && parts.contains(&library.part)
        };
        let check = users.iter().find(needs_it)?.0.name();
        let subject = format!("{:?}", library.part)
            .to_uppercase()
            .replace("CUB", "cuB");
        Some(match library.trouble.as_ref()? {
            Cause::SetUp {
                message, advice, ..
            } => {
                let message = format!("cannot be loaded for the {check} check: {message}");
                fail("library-missing", message, advice).about(subject)
            }
            _ => Unseen::Failed("loading it crashed or did not end".to_owned()).finding(&subject),
        })
    };
    let mut problems: Vec<Finding> = gpus.libraries.iter().filter_map(problem).collect();
    let mut message = "the checks find their libraries".to_owned();
    if let Some(program) = gpus.nccl_tests.as_ref().filter(|_| uses_nccl_tests) {
        problems.extend(program.unrunnable(
            "Correct bandwidth.nccl_tests_dir, or leave it out for the built-in benchmark.",
        ));
        message += &format!(", and the bandwidth check runs {}", program.name());
    }
    or_else(problems, pass("libraries", message))
}

fn profile(gpus: &Gpus, config: &Config) -> Option<Finding> {
    let models = &gpus.hardware.gpu_models;
    let own = format!("{} x {}", models.len(), models.first()?);
    let machine = config.machine_for(&gpus.hardware);
    if let Some(machine) = machine
        && (machine.gpus as usize != models.len()
            || !models.iter().any(|model| machine.has_gpu_model(model)))
    {
        let message = format!(
            "this node has {own}, which {} does not describe",
            machine.name
        );
        let fix = "Correct `machine` for this node; `gpuwarden init` shows what fits. If it has lost a GPU, see `gpuwarden check gpu`.";
        return Some(fail("wrong-machine", message, fix));
    }
    let plan = Plan::new(config, &gpus.hardware);
    if !config.runs(Check::Bandwidth) || plan.inapplicable().is_some() {
        return None;
    }
    Some(match machine.zip(plan.fail_below()) {
        Some((machine, limit)) => pass(
            "limit",
            format!(
                "{} holds this node's {} to {limit} GB/s",
                machine.name, plan.collective
            ),
        ),
        None => warn(
            "no-limit",
            format!(
                "no bandwidth limit applies to this node's {own}, so it is never drained for being slow"
            ),
            "Give its profile a limit; `gpuwarden init` drafts the profile, and `gpuwarden calibrate` learns limits from the fleet.",
        ),
    })
}
