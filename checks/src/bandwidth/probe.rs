//! The bandwidth check, over NVLink or looped back through the NICs.

use anyhow::Result;
use gpuwarden_bench::workload::{per_gpu, table};
use gpuwarden_host::inventory::hardware;
use gpuwarden_host::log;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::units::Span;

use super::nccl_tests::NcclTests;
use super::{Plan, Settings};
use crate::active::built_in::{Measured, PerGpuResult, Work};
use crate::active::{
    ActiveCheck, Attempt, IdleNode, Measure, Measurement, built_in, cannot_tell, keep_log,
};
use crate::bandwidth;
use crate::gpu::probe::fabric;

pub struct BandwidthCheck<'a> {
    pub config: &'a Config,
    pub node: &'a str,
    /// [`Check::Bandwidth`] or [`Check::Loopback`].
    pub check: Check,
}

impl<'a> BandwidthCheck<'a> {
    /// `None` on a node with no GPU.
    fn plan(&self) -> Result<Option<Plan<'a>>> {
        Ok(hardware(self.node)?.map(|hardware| match self.check {
            Check::Loopback => Plan::loopback(self.config, &hardware),
            _ => Plan::new(self.config, &hardware),
        }))
    }

    fn run_built_in<T: serde::de::DeserializeOwned>(
        &self,
        node: &IdleNode,
        plan: &Plan,
        work: Work,
    ) -> Attempt<Result<T>> {
        built_in::run(
            node,
            self.config,
            work,
            &plan.env(None),
            self.config.get::<Settings>().timeout,
        )
    }

    fn all_gpus(
        &self,
        node: &IdleNode,
        plan: &Plan,
        confirming: bool,
    ) -> Attempt<Result<Measurement>> {
        // A first low result may be noise, so only a repeated one is traced to a GPU.
        let slow_below = plan
            .fail_below()
            .filter(|_| confirming)
            .map_or(0.0, |rate| rate.0);
        let measured =
            self.run_built_in::<Measured>(node, plan, Work::Series(plan.series(), slow_below))?;
        Ok(measured.map(|(outcome, diagnosis)| {
            let by_figures = |run: &_| plan.judge(std::slice::from_ref(run), None);
            let mut finding = outcome.judge(self.check == Check::Loopback, by_figures);
            if let Some(diagnosis) = diagnosis.filter(|_| finding.verdict == Verdict::Fail) {
                finding = diagnosis.narrow(finding, &plan.per_gpu());
            }
            if !outcome.devices.is_empty() {
                finding.file = keep_log(self.check, &table::whole(&outcome));
            }
            (finding, vec![outcome.run()])
        }))
    }

    fn one_gpu(&self, node: &IdleNode, plan: &Plan) -> Attempt<Result<Measurement>> {
        let measured = self.run_built_in::<PerGpuResult>(node, plan, Work::Gpus(plan.series()))?;
        Ok(measured.map(|(readings, versions)| {
            let finding = match readings {
                Ok(readings) => per_gpu::judge(&readings, &plan.per_gpu()).remove(0),
                Err(trouble) => trouble.finding(),
            };
            (finding.under(&versions, &Env::new()), Vec::new())
        }))
    }

    fn built_in(&self, node: &IdleNode, plan: &Plan<'a>, confirming: bool) -> Attempt<Measurement> {
        let has_one_gpu = plan.inapplicable().is_some();
        let measured = match has_one_gpu {
            true => self.one_gpu(node, plan)?,
            false => self.all_gpus(node, plan, confirming)?,
        };
        let no_result = |error| (*cannot_tell(self.check, "no-result", &error), Vec::new());
        let (mut finding, runs) = measured.unwrap_or_else(no_result);
        // Fall back on nccl-tests, which may find its libraries where gpuwarden does not.
        if ["no-library", "version-mismatch"].contains(&&*finding.code)
            && self.check == Check::Bandwidth
            && !has_one_gpu
        {
            match NcclTests::find(self.config, plan.clone()) {
                Ok(nccl_tests) => {
                    let why = finding.message;
                    log::info(format!(
                        "using nccl-tests, as the built-in benchmark was {why}"
                    ));
                    return nccl_tests.run(node);
                }
                Err(unfit) => {
                    let why = unfit.message.trim_start_matches("not measured: ");
                    finding.message += &format!("; nor with nccl-tests: {why}");
                }
            }
        }
        node.require_still_idle(&finding)?;
        let check = self.check.name().to_owned();
        Ok((Finding { check, ..finding }, runs))
    }
}

impl ActiveCheck for BandwidthCheck<'_> {
    fn check(&self) -> Check {
        self.check
    }

    fn settings(&self) -> serde_json::Value {
        bandwidth::relevant_settings(self.config)
    }

    /// A restart of the fabric manager can break NVLS, and nothing but a benchmark shows it.
    fn circumstances(&self) -> Option<String> {
        fabric::manager_instance().filter(|_| self.check == Check::Bandwidth)
    }

    fn lifetimes(&self) -> (Span, Span) {
        let settings = self.config.get::<Settings>();
        (settings.validity, settings.retry)
    }

    fn needs_whole_gpus(&self) -> bool {
        true
    }

    fn applies(&self) -> Result<bool> {
        let has_work = |plan: Plan| self.check == Check::Bandwidth || plan.inapplicable().is_none();
        Ok(self.plan()?.is_some_and(has_work))
    }

    fn prepare(&self) -> Attempt<Measure<'_>> {
        let plan = self
            .plan()
            .map_err(|error| cannot_tell(self.check, "no-driver", &error))?;
        let plan = plan.ok_or_else(|| crate::active::no_gpu(self.check))?;
        let names_nccl_tests = self.config.get::<Settings>().nccl_tests_dir.is_some();
        match (self.check, plan.inapplicable()) {
            (Check::Loopback, Some(moot)) => Err(Finding {
                check: self.check.name().into(),
                ..moot
            }
            .into()),
            (Check::Bandwidth, None) if names_nccl_tests => {
                let nccl_tests = NcclTests::find(self.config, plan)?;
                Ok(Box::new(move |node, _| nccl_tests.run(node)))
            }
            _ => Ok(Box::new(move |node, confirming| {
                self.built_in(node, &plan, confirming)
            })),
        }
    }
}
