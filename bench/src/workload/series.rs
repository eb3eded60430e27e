//! nccl-tests' flags, and the rows that they ask for.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use gpuwarden_policy::nccl::Collective;
use serde::{Deserialize, Serialize};

use super::{Datatype, Op, Step};

pub struct Flag {
    pub short: char,
    pub long: &'static str,
    pub help: &'static str,
}

#[rustfmt::skip]
pub const FLAGS: [Flag; 17] = {
    const fn flag(short: char, long: &'static str, help: &'static str) -> Flag {
        Flag { short, long, help }
    }
    [
        flag('b', "minbytes", "The smallest size; K, M and G are binary [default: the limit's size, or 32M]"),
        flag('e', "maxbytes", "The largest size [default: the same]"),
        flag('i', "stepbytes", "Add this to each size [default: 1M]"),
        flag('f', "stepfactor", "Multiply each size by this instead"),
        flag('g', "ngpus", "GPUs per task and thread [default: all; 1 for nccl-tests under a launcher]"),
        flag('t', "nthreads", "Threads per task; built in, each GPU has a process anyway"),
        flag('n', "iters", "Timed iterations [default: 20]"),
        flag('w', "warmup_iters", "Iterations before the timing [default: 5]"),
        flag('m', "agg_iters", "Operations grouped in each iteration [default: 1]"),
        flag('o', "op", "sum, prod, min, max, avg or all [default: sum]"),
        flag('d', "datatype", "float, half, bfloat16, double, int8, uint8, int32... or all [default: float]"),
        flag('r', "root", "The root rank, or -1 for each in turn [default: 0]"),
        flag('c', "check", "How many times to check the data [default: 1]"),
        flag('a', "average", "The time of rank 0 (0), the mean (1), the least (2) or the most (3) [default: 1]"),
        flag('z', "blocking", "1 waits for each operation [default: 0]"),
        flag('p', "parallel_init", "1 starts the ranks side by side, as the built-in engine always does"),
        flag('G', "cudagraph", "Launches of a CUDA graph; nccl-tests only"),
    ]
};

/// The flags that were given, by their letters.
pub type Flags = BTreeMap<char, String>;

const MOST_ROWS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Average {
    First,
    Mean,
    Least,
    Most,
}

/// The sizes, types and options of one run, which prints one table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub collective: Collective,
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub step_bytes: u64,
    pub step_factor: u64,
    /// GPUs per task. `None` uses all that the task has.
    pub gpus: Option<u32>,
    pub iterations: u32,
    pub warm_ups: u32,
    pub grouped: u32,
    pub ops: Vec<Op>,
    pub datatypes: Vec<Datatype>,
    /// `None` for each rank in turn.
    pub root: Option<u32>,
    pub checks: u32,
    pub average: Average,
    pub blocking: bool,
    /// A requested option that only nccl-tests supports, if there is one.
    beyond: Option<String>,
}

fn name(short: char) -> String {
    let long = FLAGS.iter().find(|flag| flag.short == short);
    format!("-{short} (--{})", long.map_or("", |flag| flag.long))
}

fn size(flags: &Flags, short: char) -> Result<Option<u64>> {
    let parse = |text: &String| {
        let lower = text.to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let power = ["", "k", "m", "g"].iter().position(|letter| {
            unit == *letter || (!letter.is_empty() && unit.trim_end_matches(['i', 'b']) == *letter)
        })?;
        let bytes = number.parse::<f64>().ok()? * 1024f64.powi(power as i32);
        (1.0..=2f64.powi(40))
            .contains(&bytes)
            .then_some(bytes as u64)
    };
    let wrong = |text| {
        format!(
            "{} takes a size from 1 to 1024G, like 8, 64K or 8G, not {text:?}",
            name(short)
        )
    };
    let given = flags.get(&short);
    given
        .map(|text| parse(text).with_context(|| wrong(text)))
        .transpose()
}

fn number(flags: &Flags, short: char, range: RangeInclusive<i64>, default: i64) -> Result<i64> {
    let Some(text) = flags.get(&short) else {
        return Ok(default);
    };
    let (least, most) = (range.start(), range.end());
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.with_context(|| {
        format!(
            "{} takes a number from {least} to {most}, not {text:?}",
            name(short)
        )
    })
}

impl Series {
    /// Validates the flags for both engines, because nccl-tests silently replaces a misspelt value
    /// with its default.
    pub fn new(collective: Collective, flags: &Flags) -> Result<Series> {
        let count = |short, least, default| {
            Ok::<_, anyhow::Error>(number(flags, short, least..=1_000_000, default)? as u32)
        };
        let (min, max) = (size(flags, 'b')?, size(flags, 'e')?);
        let min_bytes = min.unwrap_or(max.unwrap_or(u64::MAX).min(32 << 20));
        let max_bytes = max.unwrap_or(min_bytes.max(32 << 20));
        ensure!(
            min_bytes <= max_bytes,
            "{} is above {}",
            name('b'),
            name('e')
        );
        let mut beyond = (!collective.is_built_in()).then(|| collective.to_string());
        let mut chosen = |short, default: &str, names: Vec<&str>, others: &[&str]| {
            let word = flags.get(&short).map_or(default, |word| word);
            let all = (0..names.len()).filter(|at| word == "all" || word == names[*at]);
            let all: Vec<usize> = all.collect();
            if others.contains(&word) {
                beyond = Some(format!("-{short} {word}"));
            } else if all.is_empty() {
                bail!(
                    "{} takes {} or all, not {word:?}",
                    name(short),
                    names.join(", ")
                );
            }
            Ok(all)
        };
        let ops = chosen('o', "sum", Op::ALL.map(Op::name).into(), &["mulsum"])?;
        let names = Datatype::ALL.map(Datatype::name).into();
        let datatypes = chosen('d', "float", names, &["f8e4m3", "f8e5m2"])?;
        let blocking = number(flags, 'z', 0..=3, 0)?;
        if count('G', 0, 0)? > 0 {
            beyond = Some(name('G'));
        } else if blocking > 1 {
            beyond = Some(format!("-z {blocking}"));
        }
        number(flags, 'p', 0..=1, 0)?;
        let gpus = number(flags, 'g', 1..=64, 1)? * number(flags, 't', 1..=64, 1)?;
        let averages = [Average::First, Average::Mean, Average::Least, Average::Most];
        let step_factor = count('f', 1, 1)?.into();
        // A factor overrides the step, which many configs then set to 0.
        let has_no_step = step_factor > 1 && flags.get(&'i').is_some_and(|step| step == "0");
        let step_bytes = if has_no_step { None } else { size(flags, 'i')? };
        let series = Series {
            collective,
            min_bytes,
            max_bytes,
            step_bytes: step_bytes.unwrap_or(1 << 20),
            step_factor,
            gpus: (flags.contains_key(&'g') || flags.contains_key(&'t')).then_some(gpus as u32),
            iterations: count('n', 1, 20)?,
            warm_ups: count('w', 0, 5)?,
            grouped: number(flags, 'm', 1..=1024, 1)? as u32,
            ops: ops.into_iter().map(|at| Op::ALL[at]).collect(),
            datatypes: datatypes.into_iter().map(|at| Datatype::ALL[at]).collect(),
            root: number(flags, 'r', -1..=1_000_000, 0)?.try_into().ok(),
            checks: count('c', 0, 1)?,
            average: averages[number(flags, 'a', 0..=3, 1)? as usize],
            blocking: blocking > 0,
            beyond,
        };
        ensure!(
            series.sizes().nth(MOST_ROWS).is_none(),
            "that is more than {MOST_ROWS} sizes; give -f 2 to double each instead of adding {} bytes",
            series.step_bytes
        );
        Ok(series)
    }

    /// A series with the default flags and a single size.
    pub fn at(collective: Collective, bytes: u64) -> Series {
        let standard = Series::new(collective, &Flags::new()).expect("the defaults are valid");
        Series {
            min_bytes: bytes,
            max_bytes: bytes,
            ..standard
        }
    }

    pub fn require_built_in(&self) -> Result<()> {
        match &self.beyond {
            Some(what) => bail!("{what} is not built in; give --engine nccl-tests"),
            None => Ok(()),
        }
    }

    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        let next = |size: &u64| match self.step_factor {
            1 => size.checked_add(self.step_bytes),
            factor => size.checked_mul(factor),
        };
        std::iter::successors(Some(self.min_bytes), next).take_while(|size| *size <= self.max_bytes)
    }

    /// The rows, in nccl-tests' order.
    pub fn steps(&self, ranks: u32) -> impl Iterator<Item = Step> {
        let collective = self.collective;
        let ops = if collective.reduces() {
            &self.ops[..]
        } else {
            &[Op::Sum]
        };
        let roots = match self.root {
            _ if !collective.has_root() => 0..1,
            Some(root) => root..root + 1,
            None => 0..ranks,
        };
        let kinds = self
            .datatypes
            .iter()
            .flat_map(move |datatype| ops.iter().map(|op| (*datatype, *op)));
        let kinds = kinds.flat_map(move |kind| roots.clone().map(move |root| (kind, root)));
        kinds.flat_map(move |((datatype, op), root)| {
            self.sizes().map(move |bytes| Step {
                collective,
                datatype,
                op,
                root,
                bytes,
            })
        })
    }
}

impl Average {
    pub fn of(self, seconds: &[f64]) -> f64 {
        let each = seconds.iter().copied();
        match self {
            Average::First => seconds[0],
            Average::Mean => each.sum::<f64>() / seconds.len() as f64,
            Average::Least => each.fold(f64::MAX, f64::min),
            Average::Most => each.fold(0.0, f64::max),
        }
    }
}
