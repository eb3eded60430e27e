//! One case on the built-in engine.

use anyhow::Result;
use gpuwarden_bench::benchmark::Benchmark;
use gpuwarden_bench::nccl_tests::Run;
use gpuwarden_bench::runs;
use gpuwarden_bench::team::Team;
use gpuwarden_bench::workload::matrix::{Case, Test};
use gpuwarden_bench::workload::{Outcome, Series, per_gpu, table};
use gpuwarden_checks::training;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::machine::per_gpu::Limits;
use gpuwarden_policy::nccl::env::Env;

use super::sheet::BenchOutput;

pub struct BuiltIn<'a> {
    pub benchmark: &'a Benchmark<'a>,
    pub team: Team,
    pub through_nics: bool,
}

impl BuiltIn<'_> {
    pub fn run(
        &mut self,
        index: usize,
        case: &Case,
        sheet: &mut BenchOutput,
    ) -> Result<(Vec<Finding>, Vec<Run>)> {
        let series = case.series()?;
        Ok(match case.test {
            Test::Collective(..) => self.collective(index, &series, &case.env, sheet),
            Test::Gpus => (self.gpus(index, &series), Vec::new()),
            Test::Training => {
                let settings = self.benchmark.config.get::<training::Settings>().clone();
                let outcome = runs::training(
                    &mut self.team,
                    index,
                    series.gpus,
                    (settings.width, settings.steps),
                );
                (
                    vec![training::judge(
                        &outcome,
                        &settings,
                        self.limits().max_step_time,
                    )],
                    Vec::new(),
                )
            }
        })
    }

    fn limits(&self) -> Limits {
        self.benchmark
            .machine
            .map(|machine| machine.per_gpu)
            .unwrap_or_default()
    }

    fn gpus(&mut self, index: usize, series: &Series) -> Vec<Finding> {
        let findings = match runs::gpus(&mut self.team, index, series) {
            Ok(readings) => per_gpu::judge(&readings, &self.limits()),
            Err(trouble) => vec![trouble.finding()],
        };
        findings
            .into_iter()
            .map(|found| found.under(&self.team.versions, &Env::new()))
            .collect()
    }

    fn collective(
        &mut self,
        index: usize,
        series: &Series,
        more: &Env,
        sheet: &mut BenchOutput,
    ) -> (Vec<Finding>, Vec<Run>) {
        let mut has_table = false;
        let show = |outcome: &Outcome| {
            has_table = true;
            sheet.table(&match outcome.samples.last() {
                Some(sample) => table::row(sample, outcome.ranks()),
                None => table::head(outcome),
            });
        };
        let outcome = runs::series(&mut self.team, index, series, show);
        if has_table {
            sheet.table(&table::foot(&outcome));
        }
        let mut found = outcome.judge(self.through_nics, |run| {
            self.benchmark.judge(run, series.collective, more)
        });
        let can_narrow = outcome.trouble.is_none() && self.benchmark.task.nodes == 1;
        if found.verdict == Verdict::Fail && can_narrow {
            eprintln!("gpuwarden: trying the GPUs alone and in pairs");
            if let Ok(diagnosis) = runs::diagnose(&mut self.team, &outcome) {
                found = diagnosis.narrow(found, &self.limits());
            }
        }
        (vec![found], vec![outcome.run()])
    }
}
