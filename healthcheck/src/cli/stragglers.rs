//! `gpuwarden stragglers`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use gpuwarden_fleet::archive::Archive;
use gpuwarden_fleet::jobs::{Jobs, Outcome};
use gpuwarden_fleet::pipeline::{Request, SERVICE, Word};
use gpuwarden_fleet::placer::Placer;
use gpuwarden_fleet::scheduling::nodes::Node;
use gpuwarden_fleet::scheduling::placement::JobSize;
use gpuwarden_fleet::scope::Scope;
use gpuwarden_fleet::stragglers::{Settings, Stragglers, finding};
use gpuwarden_fleet::{archive, jobs, stragglers, sweep};
use gpuwarden_host::{child, node};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::{counted, one_line};
use gpuwarden_policy::units::{Size, Span};

use super::{Global, Report};

/// Each setting's flag overrides its key under [stragglers].
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// Only the rails of these GPUs [default: all]
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    gpus: Vec<u32>,
    /// Rounds for each size, with a barrier between them [default: stragglers.batches, 50]
    #[arg(long, value_name = "N", value_parser = super::from_one::<NonZeroU32>)]
    batches: Option<NonZeroU32>,
    /// Exchanges in a batch [default: stragglers.microbatches, 100]
    #[arg(long, value_name = "N", value_parser = super::from_one::<NonZeroU32>)]
    microbatches: Option<NonZeroU32>,
    /// Message sizes [default: stragglers.sizes, 16MiB,32MiB]
    #[arg(long, value_name = "SIZE,SIZE", value_delimiter = ',')]
    sizes: Option<Vec<Size>>,
    /// Send both ways at once [default: stragglers.bidirectional, false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    bidirectional: Option<bool>,
    /// An exchange that takes this long is slow [default: stragglers.threshold, 8ms]
    #[arg(long, value_name = "TIME")]
    threshold: Option<Span>,
    /// Exchanges to keep on each side of a slow one [default: stragglers.keep_events, 4]
    #[arg(long, value_name = "N")]
    keep_events: Option<u32>,
    /// Wait this long once the job has its nodes [default: stragglers.start_delay, 0s]
    #[arg(long, value_name = "TIME")]
    start_delay: Option<Span>,
    /// Start no batch after this long [default: stragglers.timeout, 15m]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// How long the job may wait for its nodes [default: sweep.wait, 10m]
    #[arg(long, value_name = "TIME")]
    wait: Option<Span>,
    /// Only show what would run
    #[arg(long)]
    plan: bool,
    #[command(flatten)]
    archive: Archive,
}

impl Args {
    fn over(&self, base: &Settings) -> Settings {
        Settings {
            batches: self.batches.unwrap_or(base.batches),
            microbatches: self.microbatches.unwrap_or(base.microbatches),
            sizes: self.sizes.clone().unwrap_or(base.sizes.clone()),
            bidirectional: self.bidirectional.unwrap_or(base.bidirectional),
            threshold: self.threshold.unwrap_or(base.threshold),
            keep_events: self.keep_events.unwrap_or(base.keep_events),
            start_delay: self.start_delay.unwrap_or(base.start_delay),
            timeout: self.timeout.unwrap_or(base.timeout),
        }
    }

    fn rails(&self, count: u32) -> Result<Vec<u32>> {
        if let Some(gpu) = self.gpus.iter().find(|gpu| **gpu >= count) {
            bail!("there is no GPU {gpu} among the {count} of these nodes; they count from 0");
        }
        let is_wanted = |gpu: &u32| self.gpus.is_empty() || self.gpus.contains(gpu);
        Ok((0..count).filter(is_wanted).collect())
    }
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let config = global.config()?;
    let settings = args.over(config.get::<stragglers::Settings>());
    settings.require_sound()?;
    let (programs, reservation) = (jobs::programs(&config), args.scope.reservation.as_deref());
    let mut found = args.scope.find(&programs)?;
    let time = Span(settings.start_delay.0 + settings.timeout.0);
    let need = JobSize::new(found.len(), time, time);
    let srun_args = jobs::srun_args(&config, reservation);
    let mut placer = Placer::new(&programs, &srun_args, args.scope.partition.as_deref())?;
    placer.try_and_place(&mut found, need)?;
    let (mut nodes, mut left_out) = choose(&found, reservation.is_some())?;
    left_out.extend(keep_to_topology(&placer, &mut nodes, need)?);
    let need = JobSize {
        nodes: nodes.len(),
        ..need
    };
    let gpus = args.rails(nodes[0].gpus)?;
    settings.require_room_for(nodes.len() * gpus.len())?;
    let request = Request { settings, gpus };
    let names = hostlist::fold(nodes.iter().map(|node| &node.name));
    let plan = describe(&names, nodes.len(), &request);
    let mut report = Report::new(global.format);
    if args.plan {
        let fields =
            serde_json::json!({"nodes": names, "gpus": request.gpus, "settings": request.settings});
        report.remark("plan", &fields, Some(plan))?;
        left_out.into_iter().try_for_each(|f| report.add(f))?;
        return report.finish();
    }

    let mut result = Stragglers {
        id: archive::new_id::<Stragglers>(),
        started_at: node::now(),
        ..Stragglers::default()
    };
    let mut jobs = Jobs::new(&config, &result.id, reservation)?;
    jobs.wait = args.wait.unwrap_or(jobs.wait);
    // If one task cannot start, srun ends the others instead of letting them wait out the timeout.
    jobs.srun_args.push("--wait=20".into());
    eprintln!("gpuwarden: {plan}");
    eprintln!("gpuwarden: waiting up to {} for the nodes", jobs.wait);
    measure(&jobs, &nodes, need, &request, &mut result)?;
    result.findings.extend(left_out);
    let saved = args
        .archive
        .save(&result.id, &result, config.get::<sweep::Settings>().keep);
    result
        .findings
        .into_iter()
        .try_for_each(|f| report.add(f))?;
    match saved {
        Ok(path) => {
            let line = args.archive.receipt(&path);
            report.remark("saved", &path.to_string_lossy(), Some(line))?;
        }
        Err(error) => report.add(
            finding(Verdict::Warn, "not-saved", format!("{error:#}"))
                .advise("Give --results a folder that you can write."),
        )?,
    }
    report.remark("id", &result.id, None)?;
    report.remark("heatmaps", &result.heatmaps, None)?;
    report.finish()
}

/// The largest set of nodes with the same hardware and partition, and a finding for each reason why
/// others are left out.
fn choose(found: &[Node], is_reserved: bool) -> Result<(Vec<&Node>, Vec<Finding>)> {
    let mut kinds = BTreeMap::<_, Vec<&Node>>::new();
    let mut others = BTreeMap::<String, Vec<&str>>::new();
    for node in found {
        match node.obstacle(is_reserved) {
            Some(why) => others.entry(why).or_default().push(&node.name),
            None => (kinds
                .entry((node.partition().unwrap_or_default(), &node.build))
                .or_default())
            .push(node),
        }
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|(_, nodes)| nodes.len());
    let chosen = kinds.pop().map(|(_, nodes)| nodes).unwrap_or_default();
    for ((partition, build), nodes) in kinds {
        let why = format!(
            "it is of another kind ({build}; partition {partition}), for a test of its own"
        );
        others.insert(why, nodes.iter().map(|node| &*node.name).collect());
    }
    let left_out = others.into_iter().map(|(why, names)| {
        let found = finding(Verdict::Skip, "left-out", format!("left out: {why}"));
        found.about(hostlist::fold(names))
    });
    let left_out: Vec<Finding> = left_out.collect();
    let reasons = String::from_iter(left_out.iter().map(|found| format!("; {}", found.fact())));
    ensure!(
        chosen.len() >= 2,
        "a pipeline needs two nodes of one kind that can run a job, and there is {}{}",
        ["none", "one"][chosen.len()],
        one_line(&reasons, 400)
    );
    Ok((chosen, left_out))
}

/// Slurm allows a job across blocks only if it fills them well enough. Where it refuses this one,
/// the nodes of the largest block remain.
fn keep_to_topology(
    placer: &Placer,
    nodes: &mut Vec<&Node>,
    need: JobSize,
) -> Result<Option<Finding>> {
    let mut islands = BTreeMap::<_, Vec<&Node>>::new();
    for node in nodes.iter() {
        islands.entry(&node.position.island).or_default().push(node);
    }
    let mut islands = Vec::from_iter(islands.into_values());
    islands.sort_by_key(|nodes| std::cmp::Reverse(nodes.len()));
    let refusal = match islands.len() {
        1 => None,
        _ => placer.refusal(nodes, need, true)?,
    };
    let Some(words) = refusal else {
        return Ok(None);
    };
    let why = format!("Slurm's topology allows no job on all of these nodes ({words})");
    *nodes = islands.remove(0);
    ensure!(nodes.len() >= 2, "{why}");
    let others = hostlist::fold(islands.iter().flatten().map(|node| &node.name));
    let found = finding(Verdict::Skip, "left-out", format!("left out: {why}"));
    Ok(Some(found.about(others)))
}

fn describe(names: &str, nodes: usize, Request { settings, gpus }: &Request) -> String {
    let sizes = Vec::from_iter(settings.sizes.iter().map(Size::to_string)).join(", ");
    format!(
        "{} through {nodes} nodes ({}): {} x {} exchanges {} at {sizes}; slow from {}, for {} at most",
        counted(gpus.len(), "pipeline"),
        one_line(names, 300),
        settings.batches,
        settings.microbatches,
        ["one way", "both ways"][usize::from(settings.bidirectional)],
        settings.threshold,
        settings.timeout,
    )
}

fn measure(
    jobs: &Jobs,
    nodes: &[&Node],
    need: JobSize,
    request: &Request,
    result: &mut Stragglers,
) -> Result<()> {
    let order = serde_json::to_string(request)?;
    let outcome = jobs.watch("ring", nodes, [SERVICE, &order], need, |lines| {
        for word in child::parse_results(lines) {
            if let Word::Progress(text) = word {
                eprintln!("gpuwarden: {}", one_line(&text, 200));
            }
        }
    })?;
    ensure!(
        !jobs::is_interrupted(),
        "interrupted; the job is cancelled, and nothing is saved"
    );
    let output = match outcome {
        Outcome::Ended(output) => output,
        Outcome::NotSubmitted(why) => bail!("the job did not start: {why}"),
        Outcome::Preempted => {
            bail!("Slurm preempted the job; use a reservation, or name another partition")
        }
    };
    let last = child::parse_results::<Word>(&output.stdout).last();
    let complaint = output.complaint();
    match last.with_context(|| {
        format!("the job did not start: srun {complaint}. If the nodes are busy, raise --wait or use a reservation")
    })? {
        Word::Outcome(findings, heatmaps) => (result.findings, result.heatmaps) = (findings, heatmaps),
        Word::Progress(_) => bail!("the job gave no result: srun {complaint}. See slurmd's log on its nodes"),
    }
    Ok(())
}
