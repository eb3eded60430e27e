//! Expands lists of tests, flags and variables into every combination, and ranks the results.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::nccl::env::Env;
use serde::Serialize;

use super::{Flags, Series};
use crate::nccl_tests::Run;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    /// With the name of nccl-tests' program for it.
    Collective(Collective, String),
    Gpus,
    Training,
}

impl FromStr for Test {
    type Err = Error;

    fn from_str(text: &str) -> Result<Test> {
        let name = text.trim().to_lowercase();
        Ok(match &*name {
            "gpus" => Test::Gpus,
            "training" => Test::Training,
            _ => {
                let collective = name
                    .parse()
                    .map_err(|error| anyhow!("{error} (there are also gpus and training)"))?;
                let suffix = if name.ends_with("mpi") { "_mpi" } else { "" };
                Test::Collective(collective, format!("{collective}_perf{suffix}"))
            }
        })
    }
}

/// Each list holds the values of one flag or variable.
#[derive(Clone, Debug, Default)]
pub struct Matrix {
    pub tests: Vec<Test>,
    pub flags: BTreeMap<char, Vec<String>>,
    pub env: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub test: Test,
    pub flags: Flags,
    pub env: Env,
    /// The flags and variables that distinguish this case from the others of its test.
    pub label: String,
}

impl Case {
    /// The case's series. The `gpus` and `training` tests use only its GPU count and size.
    pub fn series(&self) -> Result<Series> {
        match self.test {
            Test::Collective(collective, _) => Series::new(collective, &self.flags),
            _ => Series::new(Collective::AllReduce, &self.flags),
        }
    }

    pub fn title(&self) -> String {
        let name = match &self.test {
            Test::Collective(collective, program) if !program.ends_with("_mpi") => {
                &collective.to_string()
            }
            Test::Collective(_, program) => program,
            Test::Gpus => "gpus",
            Test::Training => "training",
        };
        format!("{name}{}", self.label)
    }
}

impl Matrix {
    /// Every case is checked before the first runs.
    pub fn cases(&self, most: usize) -> Result<Vec<Case>> {
        let lists = self.flags.values().chain(self.env.values());
        let count = lists.fold(self.tests.len() as f64, |count, list| {
            count * list.len() as f64
        });
        ensure!(
            count <= most as f64,
            "those lists make {count} runs, and --max-runs is {most}"
        );
        let plain = |test: &Test| Case {
            test: test.clone(),
            flags: Flags::new(),
            env: Env::new(),
            label: String::new(),
        };
        let mut cases: Vec<Case> = self.tests.iter().map(plain).collect();
        for (flag, values) in &self.flags {
            cases = multiply(cases, values, |case, value| {
                case.flags.insert(*flag, value.trim().to_lowercase());
                format!(" -{flag} {value}")
            });
        }
        for (name, values) in &self.env {
            cases = multiply(cases, values, |case, value| {
                case.env.insert(name.clone(), value.to_owned());
                format!(" {name}={value}")
            });
        }
        for case in &cases {
            case.series().map_err(|error| match cases.len() {
                1 => error,
                _ => error.context(case.title()),
            })?;
        }
        Ok(cases)
    }
}

fn multiply(
    cases: Vec<Case>,
    values: &[String],
    set: impl Fn(&mut Case, &str) -> String,
) -> Vec<Case> {
    let with = |mut case: Case, value: &String| {
        let label = set(&mut case, value);
        case.label.extend((values.len() > 1).then_some(label));
        case
    };
    let each = |case: &Case| {
        values
            .iter()
            .map(|value| with(case.clone(), value))
            .collect::<Vec<_>>()
    };
    cases.iter().flat_map(each).collect()
}

/// One line of a comparison.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ranked {
    pub run: String,
    pub collective: Option<Collective>,
    pub verdict: Verdict,
    /// At its largest size, if it ran to its end with the right values.
    pub size_bytes: Option<u64>,
    pub busbw: Option<f64>,
    /// This is the fastest of several runs of the same collective.
    pub best: bool,
}

impl Ranked {
    pub fn new(case: &Case, findings: &[Finding], run: Option<&Run>) -> Ranked {
        let complete = run.filter(|run| run.outcome == crate::nccl_tests::Outcome::Complete);
        let row = complete
            .and_then(Run::largest)
            .filter(|row| row.busbw().is_finite());
        Ranked {
            run: case.title(),
            collective: match case.test {
                Test::Collective(collective, _) => Some(collective),
                _ => None,
            },
            verdict: Verdict::of(findings),
            size_bytes: row.map(|row| row.size_bytes),
            busbw: row.map(|row| row.busbw()),
            best: false,
        }
    }
}

/// Marks the fastest run of each collective that was run more than once.
pub fn mark_best(results: &mut [Ranked]) {
    for at in 0..results.len() {
        let own = &results[at];
        let rivals = results.iter().enumerate();
        let mut rivals = rivals
            .filter(|(other, rival)| *other != at && rival.collective == own.collective)
            .peekable();
        let is_best = own.busbw.is_some()
            && own.verdict != Verdict::Error
            && rivals.peek().is_some()
            && rivals.all(|(other, rival)| {
                (own.busbw, other) > (rival.busbw, at) || rival.verdict == Verdict::Error
            });
        results[at].best = is_best;
    }
}
