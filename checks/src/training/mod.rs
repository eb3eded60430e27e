//! The training check: its settings, and the verdict on a built-in run or on the site's own.

mod built_in;
pub mod probe;
mod site;

pub use built_in::judge;
use gpuwarden_policy::config::Section;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::nccl::env::{self, Env};
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::{Argv, deadline};
use serde::{Deserialize, Deserializer, Serialize, de};
pub use site::{Ending, Pattern};

pub const MOST_STEPS: u32 = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "within::<_, 2, MOST_STEPS>")]
    pub steps: u32,
    /// The width of the model's layers, which is also the number of samples in a GPU's batch.
    #[serde(deserialize_with = "within::<_, 16, 16_384>")]
    pub width: u32,
    /// How much longer than its siblings a GPU may take, in percent.
    #[serde(deserialize_with = "within::<_, 1, 1000>")]
    pub max_lag_percent: u32,
    pub max_step_time: Option<Span>,
    /// The site's own command, instead of the built-in loop.
    pub run: Option<Argv>,
    /// A pattern that the output of `run` must match.
    pub success: Option<Pattern>,
    /// A pattern for the output of `run`, whose first group is the seconds that a step took.
    pub step_time: Option<Pattern>,
    #[serde(deserialize_with = "env::deserialize")]
    pub env: Env,
    /// Only report, even where other checks drain.
    pub dry_run: bool,
    pub validity: Span,
    pub retry: Span,
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            steps: 30,
            width: 4096,
            max_lag_percent: 25,
            max_step_time: None,
            run: None,
            success: None,
            step_time: None,
            env: Env::new(),
            dry_run: false,
            validity: Span::secs(24 * 3600),
            retry: Span::secs(3600),
            timeout: Span::secs(600),
        }
    }
}

fn within<'de, D: Deserializer<'de>, const LEAST: u32, const MOST: u32>(
    input: D,
) -> Result<u32, D::Error> {
    match u32::deserialize(input)? {
        number if (LEAST..=MOST).contains(&number) => Ok(number),
        _ => Err(de::Error::custom(format!(
            "this takes a number from {LEAST} to {MOST}"
        ))),
    }
}

pub fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(Check::Training.name(), verdict, code, message).about("training")
}

/// "1.25 ms" or "2.50 s".
fn lasting(seconds: f64) -> String {
    match seconds < 1.0 {
        true => format!("{:.2} ms", seconds * 1e3),
        false => format!("{seconds:.2} s"),
    }
}

/// The first steps include loading and compiling, so a fifth of them is passed over.
fn usual_time(seconds: &[f64]) -> Option<f64> {
    gpuwarden_bench::workload::median(seconds[seconds.len() / 5..].iter().copied())
}

impl Section for Settings {
    const KEY: &str = "training";

    fn validate(&self) -> anyhow::Result<()> {
        self.require_complete()
    }
}
