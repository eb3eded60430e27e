//! One launch of an nccl-tests program, as far as its output tells.

use std::collections::BTreeSet;

use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::nccl::env::{DECISIVE, Env};
use gpuwarden_policy::text::one_line;
use serde::{Serialize, Serializer};

use super::{Clue, Remarks};

/// How a run ended, whatever its speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Complete,
    /// The end of a complete run, without the column names.
    Fragment,
    /// It finished without running any size.
    NoRows,
    #[default]
    Truncated,
    WrongValues,
    /// Several independent copies of the program wrote to one log.
    NoMpi,
    NcclFailure,
    CudaFailure,
    Timeout,
    /// It missed its own `NCCL_TESTS_MIN_BW`.
    BelowOwnMinimum,
    /// nccl-tests reported a failure and no cause.
    TestFailure,
    LaunchFailure,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Failure {
    #[serde(skip)]
    pub outcome: Outcome,
    /// The line that reported it.
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Run {
    pub outcome: Outcome,
    /// The executable's name. Releases before July 2025 do not print it.
    pub program: Option<String>,
    #[serde(flatten)]
    pub ranks: Ranks,
    /// The `NCCL_*` variables that the log shows.
    #[serde(serialize_with = "only_decisive")]
    pub env: Env,
    #[serde(skip)]
    pub remarks: Remarks,
    /// The log shows that the run had no NVLS. It is for callers of `gpuwarden::nccl_log`; the
    /// verdict rests on `remarks`.
    #[serde(skip)]
    pub nvls_unavailable: bool,
    /// The lower ceiling that nccl-tests chose for lack of GPU memory.
    pub reduced_max_bytes: Option<u64>,
    /// How many checks found wrong values, by the footer.
    pub out_of_bounds: Option<u64>,
    /// The mean over the whole sweep. It depends on the sizes run, so it is never judged.
    pub avg_busbw: Option<f64>,
    pub failure: Option<Failure>,
    #[serde(skip)]
    pub clue: Option<Clue>,
    /// The largest size whose row was begun and never finished.
    pub unfinished_size_bytes: Option<u64>,
    /// The first size with wrong values, even if its row is unfinished.
    pub first_wrong_size_bytes: Option<u64>,
    /// With [`Outcome::NoMpi`], how many copies ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copies: Option<usize>,
    /// It got as far as the column names or a row.
    #[serde(skip)]
    pub has_table: bool,
    pub rows: Vec<Row>,
}

/// Serializes only the variables that decide a limit. The others may hold anything from the user's
/// environment.
fn only_decisive<S: Serializer>(env: &Env, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        env.iter()
            .filter(|(name, _)| DECISIVE.contains(&name.as_str())),
    )
}

/// What the list of devices tells.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Ranks {
    pub rank_lines: usize,
    /// The highest rank plus one, which holds even where somebody trimmed the list.
    #[serde(rename = "ranks")]
    pub count: Option<u32>,
    pub hosts: BTreeSet<String>,
    pub gpu_model: Option<String>,
    /// `NCCL_TESTS_SPLIT` divided the ranks among several communicators.
    pub split: bool,
}

impl Ranks {
    pub(super) fn add_host(&mut self, host: &str) {
        const MOST_HOSTS: usize = 20_000;
        if self.hosts.len() < MOST_HOSTS {
            self.hosts.insert(one_line(host, 64));
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub size_bytes: u64,
    pub count: u64,
    #[serde(rename = "type")]
    pub datatype: &'static str,
    pub redop: Option<&'static str>,
    pub root: Option<i32>,
    pub out_of_place: Option<Placement>,
    pub in_place: Option<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Placement {
    pub time_us: f64,
    pub algbw: f64,
    pub busbw: f64,
    /// The number of wrong elements, where the run checked them.
    pub wrong: Option<f64>,
    /// The largest numeric error, which releases before August 2022 print instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_error: Option<f64>,
}

/// Each type's name and its size in bytes.
pub(super) const DATATYPES: [(&str, u64); 16] = [
    ("float", 4),
    ("double", 8),
    ("half", 2),
    ("bfloat16", 2),
    ("int8", 1),
    ("uint8", 1),
    ("int32", 4),
    ("uint32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("f8e4m3", 1),
    ("f8e5m2", 1),
    ("fp8_e4m3", 1),
    ("fp8_e5m2", 1),
    ("char", 1),
    ("int", 4),
];

pub(super) const REDOPS: [&str; 7] = ["sum", "none", "prod", "max", "min", "avg", "mulsum"];

impl Placement {
    pub(super) fn is_checked(&self) -> bool {
        self.wrong.or(self.max_error).is_some()
    }

    /// Rounding leaves an error of about 1e-07 in floats, and much more in 16-bit types.
    pub(super) fn is_wrong(&self, datatype: &str) -> bool {
        let gross_error = self.max_error.is_some_and(|error| error >= 0.5);
        let coarse = matches!(datatype, "half" | "bfloat16");
        self.wrong.is_some_and(|count| count >= 1.0) || (gross_error && !coarse)
    }
}

impl Row {
    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.out_of_place.iter().chain(&self.in_place)
    }

    /// The lower of the in-place and out-of-place bus bandwidths, or NaN if either is not finite.
    pub fn busbw(&self) -> f64 {
        let figures = || self.placements().map(|placement| placement.busbw);
        let slower = figures()
            .reduce(f64::min)
            .filter(|_| figures().all(f64::is_finite));
        slower.unwrap_or(f64::NAN)
    }

    pub fn reduces(&self) -> bool {
        self.redop.is_some_and(|op| op != "none")
    }

    /// Whether limits apply to this row. For reductions they are measured on floating-point sums,
    /// and NVLS does not support every other kind.
    pub fn is_standard_work(&self) -> bool {
        let floating = ["float", "double", "half", "bfloat16"].contains(&self.datatype);
        !self.reduces() || (self.redop == Some("sum") && floating)
    }
}

impl Run {
    /// The row of the largest size; of several, the first.
    pub fn largest(&self) -> Option<&Row> {
        self.rows.iter().rev().max_by_key(|row| row.size_bytes)
    }

    pub fn named_collective(&self) -> Option<Collective> {
        self.program.as_ref()?.parse().ok()
    }

    /// Whether the run had a single rank, judged by the list of devices or else by the figures.
    pub fn is_one_rank(&self) -> bool {
        let moved_without_bus = |p: &Placement| p.busbw == 0.0 && p.algbw >= 1.0;
        match (self.ranks.count, self.largest()) {
            // Somebody may have trimmed the list down to its first line.
            (Some(1), row) => !row.is_some_and(Row::needs_several_ranks),
            (Some(_), _) if !self.ranks.split => false,
            (_, row) => row.is_some_and(|row| row.placements().all(moved_without_bus)),
        }
    }

    pub(super) fn note_placement(&mut self, size: u64, datatype: &str, placement: &Placement) {
        if placement.is_wrong(datatype) {
            self.first_wrong_size_bytes.get_or_insert(size);
        }
    }

    pub(super) fn note_unfinished(&mut self, size: Option<u64>) {
        self.unfinished_size_bytes = self.unfinished_size_bytes.max(size);
    }

    pub(super) fn note_clue(&mut self, clue: Clue) {
        if self
            .clue
            .as_ref()
            .is_none_or(|known| clue.cause > known.cause)
        {
            self.clue = Some(clue);
        }
    }

    /// Sets what can be told only once everything is read.
    pub(super) fn conclude(&mut self, has_footer: bool, has_columns: bool) {
        self.nvls_unavailable = self.remarks.lacks_nvls();
        let wrong = self.first_wrong_size_bytes.is_some() || self.out_of_bounds > Some(0);
        self.outcome = match &self.failure {
            _ if wrong => Outcome::WrongValues,
            Some(failure) => failure.outcome,
            None if !has_footer => Outcome::Truncated,
            None if self.rows.is_empty() => Outcome::NoRows,
            None if !has_columns => Outcome::Fragment,
            None => Outcome::Complete,
        };
    }
}
