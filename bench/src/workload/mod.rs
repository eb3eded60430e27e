//! The built-in benchmarks, as far as they need no GPU: what to run, on what data, and what the
//! results mean.

mod element;
pub mod matrix;
pub mod narrow;
mod outcome;
pub mod pattern;
pub mod per_gpu;
mod preset;
pub mod ring;
mod series;
mod shape;
pub mod table;
mod task;
pub mod training;
mod trouble;

pub use element::{Datatype, Op};
pub use outcome::{Device, Half, Log, Outcome, Sample, Versions};
pub use preset::{Engine, Preset, Settings};
pub use series::{Average, FLAGS, Flag, Flags, Series};
pub use shape::{Shape, Step};
pub use task::Task;
pub use trouble::{Cause, LastCalls, Trouble};

/// The middle value, or the higher of two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
