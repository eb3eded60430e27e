//! The built-in benchmarks, each as a sequence of orders to a team.

use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::units::Size;

use crate::protocol::{Order, Pace};
use crate::team::{RankResult, Team};
use crate::workload::narrow::{Diagnosis, Pair};
use crate::workload::per_gpu::Reading;
use crate::workload::{Cause, Half, Outcome, Sample, Series, Step, Trouble, narrow, training};

/// The largest size in a diagnosis. It is enough to saturate any link and to exceed any cache.
const LARGEST_PROBE: u64 = 1 << 30;

/// `progress` is called when the ranks are ready, and after each row.
pub fn series(
    team: &mut Team,
    case: usize,
    series: &Series,
    mut progress: impl FnMut(&Outcome),
) -> Outcome {
    let mut outcome = Outcome::new(series);
    let end = fill_table(team, case, &mut outcome, &mut progress);
    outcome.trouble = end.err().map(|trouble| *trouble);
    note_conditions(team, &mut outcome);
    outcome
}

fn note_conditions(team: &Team, outcome: &mut Outcome) {
    outcome.devices = team.devices.clone();
    outcome.versions = team.versions.clone();
    outcome.log = team.log.clone();
}

fn fill_table(
    team: &mut Team,
    case: usize,
    outcome: &mut Outcome,
    progress: &mut impl FnMut(&Outcome),
) -> RankResult {
    team.start_workers(case, outcome.series.gpus, true)?;
    let (everyone, ranks) = (team.everyone(), team.devices.len() as u32);
    let series = &mut outcome.series;
    if let Some(root) = series
        .root
        .filter(|root| series.collective.has_root() && *root >= ranks)
    {
        let cause = Cause::set_up(
            "usage",
            format!("there is no rank {root} among {ranks}"),
            "Give a lower -r.",
        );
        return Err(Trouble::general("starting", cause).into());
    }
    // Cap the size at a third of the free memory, as nccl-tests does. That leaves room for NCCL's
    // own buffers and for a diagnosis.
    let free = team.devices.iter().map(|gpu| gpu.free_bytes).min();
    let most = ((free.unwrap_or(0) / 3) >> 20).max(1) << 20;
    outcome.was_reduced = series.max_bytes > most;
    (series.min_bytes, series.max_bytes) = (series.min_bytes.min(most), series.max_bytes.min(most));
    let series = series.clone();
    team.join(&everyone)?;
    let bytes = series.max_bytes.max(16);
    team.ask_all::<()>("allocating its buffers", Order::Allocate { bytes })?;
    // NCCL opens its connections at first use, and may use others for other sizes.
    let mut warmed = 0;
    let mut steps = series.steps(ranks).peekable();
    let first = *steps.peek().expect("a series has a size");
    for bytes in series.sizes().filter(|_| series.warm_ups > 0) {
        if bytes >= warmed * 2 || bytes == series.max_bytes {
            let (step, times) = (Step { bytes, ..first }, series.warm_ups);
            team.ask_all::<()>(
                &format!("warming up at {}", Size(bytes)),
                Order::WarmUp { step, times },
            )?;
            warmed = bytes;
        }
    }
    note_conditions(team, outcome);
    progress(outcome);
    for step in steps {
        let round = outcome.samples.len() as u32 % 1000 * 1000;
        outcome
            .samples
            .push(sample(team, &everyone, &series, step, round)?);
        progress(outcome);
    }
    team.ask_all::<()>("closing NCCL", Order::Leave).map(drop)
}

fn sample(
    team: &mut Team,
    ranks: &[usize],
    series: &Series,
    step: Step,
    first_round: u32,
) -> RankResult<Sample> {
    let pace = Pace {
        iterations: series.iterations,
        grouped: series.grouped,
        blocking: series.blocking,
    };
    let mut half = |in_place: bool| -> RankResult<Half> {
        let what = format!(
            "{}{}",
            Size(step.bytes),
            if in_place { " in place" } else { "" }
        );
        let times = team.ask_these(
            ranks,
            &format!("timing {what}"),
            Order::Time {
                step,
                in_place,
                pace,
            },
        )?;
        let mut wrong = None;
        for check in (0..series.checks).filter(|_| !in_place || step.collective.works_in_place()) {
            let round = first_round + 1 + (2 * check + u32::from(in_place)) % 999;
            let counts: Vec<u64> = team.ask_these(
                ranks,
                &format!("checking {what}"),
                Order::Check {
                    step,
                    in_place,
                    round,
                },
            )?;
            if *wrong.insert(counts.iter().sum()) > 0 {
                break;
            }
        }
        let seconds = series.average.of(&times);
        Ok(Half { seconds, wrong })
    };
    let halves = [half(false)?, half(true)?];
    Ok(Sample { step, halves })
}

/// One GPU at a time, since neighbours may share a PCIe switch.
fn each_alone(team: &mut Team, bytes: u64) -> RankResult<Vec<Reading>> {
    let free = team.devices.iter().map(|gpu| gpu.free_bytes).min();
    let bytes = bytes
        .min(LARGEST_PROBE)
        .min(free.unwrap_or(0) / 12)
        .max(1 << 16);
    let ranks = team.everyone();
    let test = |rank| {
        Ok(team
            .ask_these(&[rank], "copying memory", Order::TestAlone { bytes })?
            .remove(0))
    };
    ranks.into_iter().map(test).collect()
}

pub fn gpus(team: &mut Team, case: usize, series: &Series) -> RankResult<Vec<Reading>> {
    team.start_workers(case, series.gpus, false)?;
    each_alone(team, series.max_bytes)
}

/// Tests each GPU alone and in pairs, reusing the workers of a series that ran to its end.
pub fn diagnose(team: &mut Team, outcome: &Outcome) -> RankResult<Diagnosis> {
    let bytes = outcome.series.max_bytes.min(LARGEST_PROBE);
    let gpus = each_alone(team, bytes)?;
    let series = Series::at(Collective::AllReduce, bytes);
    let step = series.steps(2).next().expect("a series has a size");
    let mut pairs = Vec::new();
    for pair in narrow::pairs(gpus.len()) {
        team.join(&pair)?;
        let sample = sample(team, &pair, &series, step, 0)?;
        team.ask_these::<()>(&pair, "closing NCCL", Order::Leave)?;
        let (busbw, is_wrong) = (sample.row(2).busbw(), sample.is_wrong());
        pairs.push(Pair { busbw, is_wrong });
    }
    Ok(Diagnosis { gpus, pairs })
}

/// For a team on two nodes: the GB/s each way between GPU k of one node and GPU k of the other. All
/// pairs run at once, so that a GPU which borrows its neighbour's NIC has to share it.
pub fn rails(team: &mut Team, bytes: u64) -> RankResult<Vec<f64>> {
    let (count, bytes) = (team.devices.len() / 2, bytes.max(16));
    let step = Series::at(Collective::Sendrecv, bytes).steps(2).next();
    let step = step.expect("a series has a size");
    for gpu in 0..count {
        team.join(&[gpu, count + gpu])?;
    }
    let ranks = Vec::from_iter(0..2 * count);
    team.ask_these::<()>(&ranks, "allocating its buffers", Order::Allocate { bytes })?;
    team.ask_these::<()>(&ranks, "opening its rail", Order::WarmUp { step, times: 2 })?;
    let seconds: Vec<f64> = team.ask_these(&ranks, "timing its rail", Order::TimeOnGpu { step })?;
    // Take the shorter time, because the rank that began first also waited for the other.
    let rate = |gpu: usize| bytes as f64 / seconds[gpu].min(seconds[count + gpu]) / 1e9;
    Ok((0..count).map(rate).collect())
}

pub fn training(
    team: &mut Team,
    case: usize,
    gpus: Option<u32>,
    (width, steps): (u32, u32),
) -> training::Outcome {
    let (count, mut steps) = (steps, Vec::new());
    let mut train = || -> RankResult {
        team.start_workers(case, gpus, true)?;
        team.join(&team.everyone())?;
        let version = team
            .ask_all("building the model", Order::BuildModel { width })?
            .remove(0);
        team.versions.insert("cublas".into(), version);
        for number in 1..=count {
            steps.push(team.ask_all(&format!("training step {number}"), Order::Train)?);
        }
        team.ask_all::<()>("closing NCCL", Order::Leave).map(drop)
    };
    let trouble = train().err().map(|trouble| *trouble);
    training::Outcome {
        devices: team.devices.clone(),
        versions: team.versions.clone(),
        log: team.log.clone(),
        steps,
        trouble,
    }
}
