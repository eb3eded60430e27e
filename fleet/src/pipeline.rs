//! The straggler test's job. Its first task runs the batches, and keeps only their verdict.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuwarden_bench::benchmark::Benchmark;
use gpuwarden_bench::protocol::Order;
use gpuwarden_bench::team::{RankResult, Team};
use gpuwarden_bench::workload::ring::{Direction, Exchange, Layout, Rail};
use gpuwarden_checks::bandwidth;
use gpuwarden_host::{child, config, node};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::nccl::env::{self, Env};
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use crate::stragglers::{Heatmap, Investigation, Round, Settings};
use crate::{SECTIONS, stragglers};

pub const SERVICE: &str = "pipeline";

/// Exchanges that are run before timing starts, because NCCL opens its connections at first use.
const WARM_UPS: u32 = 10;

/// Extra time to finish the batch that is running at the timeout.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub settings: Settings,
    /// The GPUs to test on each node. The GPUs with one index form a rail.
    pub gpus: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    Progress(String),
    Outcome(Vec<Finding>, Vec<Heatmap>),
}

pub fn serve(args: &[String]) -> Result<()> {
    let request: Request = serde_json::from_str(args.first().context("no request")?)?;
    let (config, settings) = (
        config::load(None, &node::name(), &SECTIONS)?,
        &request.settings,
    );
    let mut benchmark = bandwidth::benchmark(&config)?;
    benchmark.devices = request.gpus.clone();
    if benchmark.task.id == 0 {
        child::tell(&Word::Progress("the job has started".into()));
    }
    std::thread::sleep(settings.start_delay.0);
    let end = Instant::now() + settings.timeout.0;
    let Some(mut team) = benchmark.team([&env::rails()], Span(settings.timeout.0 + GRACE))? else {
        return Ok(());
    };
    team.deadline = Some(end + GRACE);
    let (mut findings, heatmaps) = match line_up(&mut team, &benchmark, settings) {
        Err(trouble) => (vec![stragglers::of_trouble(&trouble)], Vec::new()),
        Ok(layout) => {
            let mut investigation = Investigation::new(settings, layout);
            let ended = run_batches(&mut team, &mut investigation, &request, end);
            let (mut findings, heatmaps) = investigation.conclude();
            findings.extend(match ended {
                Err(trouble) => Some(stragglers::of_trouble(&trouble)),
                Ok(()) => investigation
                    .round()
                    .map(|round| cut_short(round, settings)),
            });
            (findings, heatmaps)
        }
    };
    let env = benchmark.env(&Env::new());
    let under = |found: Finding| found.under(&team.versions, &env);
    findings = findings.into_iter().map(under).collect();
    child::tell(&Word::Outcome(findings, heatmaps));
    Ok(())
}

/// The team's ranks in the order of a `Layout`: the team numbers them by node, and a layout by rail.
fn by_rail(team: &Team, rails: usize) -> Vec<usize> {
    let of_rail = |rail| (rail..team.devices.len()).step_by(rails);
    (0..rails).flat_map(of_rail).collect()
}

/// Gives each rail a communicator of its own.
fn line_up(team: &mut Team, benchmark: &Benchmark, settings: &Settings) -> RankResult<Layout> {
    team.start_workers(0, None, true)?;
    let hosts = team.devices.iter().step_by(benchmark.devices.len());
    let rail = |gpu: &u32| Rail {
        gpu: *gpu,
        network: benchmark
            .machine
            .and_then(|machine| machine.network_of(*gpu)),
    };
    let layout = Layout {
        nodes: hosts.map(|device| device.host.clone()).collect(),
        rails: benchmark.devices.iter().map(rail).collect(),
    };
    for ranks in by_rail(team, layout.rails.len()).chunks(layout.nodes.len()) {
        team.join(ranks)?;
    }
    let bytes = settings.sizes.iter().map(|size| size.0).fold(16, u64::max);
    team.ask_all::<()>("allocating its buffers", Order::Allocate { bytes })?;
    Ok(layout)
}

/// Runs batches until the investigation asks for no more, or the time is up.
fn run_batches(
    team: &mut Team,
    investigation: &mut Investigation,
    request: &Request,
    end: Instant,
) -> RankResult {
    let (settings, ranks) = (&request.settings, by_rail(team, request.gpus.len()));
    while let Some(round) = investigation.round().filter(|_| Instant::now() < end) {
        let place = describe(round, settings);
        if round.batch % settings.batches.get().div_ceil(5) == 0 {
            child::tell(&Word::Progress(place.clone()));
        }
        let mut relay = |times: u32| {
            let order = Order::Relay {
                bytes: round.size.0,
                direction: round.direction,
                times,
            };
            team.ask_all::<Vec<Exchange>>(&format!("running {place}"), order)
        };
        if round.batch == 0 {
            relay(WARM_UPS)?;
        }
        let mut answers = relay(settings.microbatches.get())?;
        let of_rank = |rank: &usize| std::mem::take(&mut answers[*rank]);
        investigation.record(&Vec::from_iter(ranks.iter().map(of_rank)));
    }
    Ok(())
}

fn describe(round: Round, settings: &Settings) -> String {
    let (number, size) = (round.batch + 1, round.size);
    let way = match round.direction {
        Direction::Backward => ", backwards to narrow down a slow link",
        _ => "",
    };
    format!("batch {number} of {} at {size}{way}", settings.batches)
}

fn cut_short(round: Round, settings: &Settings) -> Finding {
    let (limit, place) = (settings.timeout, describe(round, settings));
    let message = format!("the limit of {limit} ended the test before {place}");
    stragglers::finding(Verdict::Error, "out-of-time", message)
        .advise("Raise --timeout, or lower --batches.")
}
