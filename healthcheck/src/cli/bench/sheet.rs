//! What `gpuwarden bench` prints. Every line but a table's row begins with `#`, for scripts to skip.

use anyhow::Result;
use gpuwarden_bench::nccl_tests::Run;
use gpuwarden_bench::workload::matrix::{Case, Ranked, mark_best};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Size;

use crate::cli::{Format, Report};

pub struct BenchOutput {
    report: Report,
    total: usize,
    scores: Vec<Ranked>,
}

impl BenchOutput {
    pub fn new(format: Format, total: usize) -> BenchOutput {
        let report = Report::new(format).commented();
        BenchOutput {
            report,
            total,
            scores: Vec::new(),
        }
    }

    pub fn begin(&self, case: &Case) {
        if self.total > 1 {
            eprintln!(
                "gpuwarden: run {} of {}: {}",
                self.scores.len() + 1,
                self.total,
                one_line(&case.title(), 500)
            );
        }
    }

    /// Errors are ignored here, because printing the findings afterwards reports them.
    pub fn table(&mut self, text: &str) {
        _ = self.report.line(text);
    }

    pub fn end(&mut self, case: &Case, mut findings: Vec<Finding>, runs: &[Run]) -> Result<()> {
        for finding in &mut findings {
            // The user chose the sizes, so leaving out the limit's size is only a skip.
            if finding.code == "size-not-run"
                && runs
                    .iter()
                    .all(|run| run.rows.iter().any(|row| row.size_bytes > 0))
            {
                (finding.verdict, finding.advice) = (
                    Verdict::Skip,
                    "Give a larger -e to have its speed judged.".into(),
                );
            }
            finding.subject = one_line(&(finding.subject.clone() + &case.label), 500);
        }
        self.scores.push(Ranked::new(case, &findings, runs.first()));
        runs.iter()
            .try_for_each(|run| self.report.add_run(run, None))?;
        findings
            .into_iter()
            .try_for_each(|finding| self.report.add(finding))
    }

    pub fn finish(mut self) -> Result<Verdict> {
        if self.total > 1 {
            mark_best(&mut self.scores);
            self.report
                .line("#\n# Comparison, by bus bandwidth at each run's largest size")?;
            for standing in &self.scores {
                let figure = standing.busbw.zip(standing.size_bytes);
                let figure =
                    figure.map(|(busbw, size)| format!("{busbw:8.2} GB/s at {}", Size(size)));
                let (mark, title) = (
                    if standing.best { "best" } else { "" },
                    one_line(&standing.run, 500),
                );
                self.report.line(format!(
                    "# {mark:4}  {:5}  {:26}  {title}",
                    standing.verdict,
                    figure.unwrap_or_default()
                ))?;
                self.report.append("comparison", standing)?;
            }
        }
        self.report.finish()
    }
}
