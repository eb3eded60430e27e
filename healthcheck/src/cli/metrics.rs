//! `gpuwarden metrics`.

use std::path::PathBuf;

use anyhow::Result;
use gpuwarden_checks::{gpu, leases};
use gpuwarden_host::record;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::metrics;

use super::report::{SCHEMA, print};
use super::{Format, Global};

#[derive(clap::Args)]
pub struct Args {
    /// Replace this file in one step, instead of printing
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Leave out what the health check exports to metrics.textfile
    #[arg(long)]
    gpus_only: bool,
}

/// Exits with 0 whatever the verdicts are, because Telegraf would otherwise discard the output.
pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let config = global.config()?;
    let mut points = Vec::new();
    if !args.gpus_only {
        let (mut state, errors) = record::read_with_errors();
        errors.into_iter().try_for_each(Err)?;
        state.watch.leases = leases::names().or(state.watch.leases);
        points = gpuwarden_checks::metrics::of_node(&config, &state);
    }
    match gpu::probe::readings(&config) {
        Ok(gpus) => points.extend(gpus.iter().map(gpu::metrics::of_gpu)),
        Err(error) => eprintln!("gpuwarden: {error:#}"),
    }
    let text = match global.format {
        Format::Text | Format::Prometheus => metrics::prometheus(&points),
        Format::Html | Format::Csv => anyhow::bail!(super::ONLY_FOR_REPORT),
        Format::Influx => metrics::influx(&points),
        Format::Json => format!(
            "{}\n",
            serde_json::json!({"schema": SCHEMA, "metrics": points})
        ),
    };
    match &args.output {
        Some(path) => gpuwarden_checks::metrics::write(path, &text)?,
        None => print(|out| out.write_all(text.as_bytes()))?,
    }
    Ok(Verdict::Pass)
}
