//! A run as the table that nccl-tests prints, for the scripts that read that.

use super::{Outcome, Sample};

pub fn head(outcome: &Outcome) -> String {
    let series = &outcome.series;
    let versions = outcome.versions.iter();
    let versions: String = versions
        .map(|(name, version)| format!(" {name}={version}"))
        .collect();
    let step = match series.step_factor {
        1 => format!("{}(bytes)", series.step_bytes),
        factor => format!("{factor}(factor)"),
    };
    let mut text = format!(
        "# gpuwarden {}{versions}\n# Collective test starting: {}_perf\n\
         # nThread 1 nGpus 1 minBytes {} maxBytes {} step: {step} warmup iters: {} iters: {} \
         agg iters: {} validation: {} graph: 0\n#\n# Using devices\n",
        env!("CARGO_PKG_VERSION"),
        series.collective,
        series.min_bytes,
        series.max_bytes,
        series.warm_ups,
        series.iterations,
        series.grouped,
        series.checks
    );
    for (rank, gpu) in outcome.devices.iter().enumerate() {
        text += &format!(
            "#  Rank {rank:2} Group  0 Pid {:6} on {:>10} device {:2} [{}] {}\n",
            gpu.pid, gpu.host, gpu.index, gpu.pci_address, gpu.model
        );
    }
    if outcome.was_reduced {
        let most = series.max_bytes;
        text += &format!("#\n# Reducing maxBytes to {most} due to memory limitation\n");
    }
    // In NCCL's words, so that `judge` picks the same limit for a saved table.
    for (name, value) in outcome
        .log
        .env
        .iter()
        .filter(|(name, _)| !name.starts_with("NCCL_DEBUG"))
    {
        text += &format!("# NCCL INFO {name} set by environment to {value}\n");
    }
    for remark in outcome.log.remarks.lines() {
        text += &format!("# {remark}\n");
    }
    let line = |lead: [&str; 5], half: [&str; 4]| cells(lead, [half, half]).replacen(' ', "#", 1);
    text += &format!("#\n#{:>76}{:>32}\n", "out-of-place", "in-place");
    text += &line(
        ["size", "count", "type", "redop", "root"],
        ["time", "algbw", "busbw", "#wrong"],
    );
    text + &line(
        ["(B)", "(elements)", "", "", ""],
        ["(us)", "(GB/s)", "(GB/s)", ""],
    )
}

fn cells<T: std::fmt::Display>(lead: [T; 5], halves: [[T; 4]; 2]) -> String {
    let [size, count, datatype, op, root] = lead;
    let half = |[time, algbw, busbw, wrong]: [T; 4]| {
        format!("  {time:>7}  {algbw:>6}  {busbw:>6}  {wrong:>6}")
    };
    let line = format!("{size:>12}  {count:>12}  {datatype:>8}  {op:>6}  {root:>6}")
        + &halves.map(half).concat();
    format!("{}\n", line.trim_end())
}

pub fn row(sample: &Sample, ranks: u32) -> String {
    let row = sample.row(ranks);
    let lead = [
        row.size_bytes.to_string(),
        row.count.to_string(),
        row.datatype.to_owned(),
        row.redop.unwrap_or_default().to_owned(),
        row.root.unwrap_or_default().to_string(),
    ];
    let halves = [row.out_of_place, row.in_place].map(|half| {
        let half = half.expect("a sample has both");
        let decimals = [10_000.0, 100.0]
            .iter()
            .filter(|most| half.time_us < **most)
            .count();
        [
            format!("{:.decimals$}", half.time_us),
            format!("{:.2}", half.algbw),
            format!("{:.2}", half.busbw),
            half.wrong.map_or("N/A".into(), |wrong| wrong.to_string()),
        ]
    });
    cells(lead, halves)
}

/// Scripts take the closing lines for success, so a run that broke off has none.
pub fn foot(outcome: &Outcome) -> String {
    if let Some(trouble) = &outcome.trouble {
        return format!(
            " .. gpuwarden pid {}: Test failure {}\n",
            outcome.devices.first().map_or(0, |d| d.pid),
            trouble.finding().message
        );
    }
    let run = outcome.run();
    let wrong = run.out_of_bounds.unwrap_or(0);
    format!(
        "# Out of bounds values : {wrong} {}\n# Avg bus bandwidth    : {:.4}\n#\n# Collective test concluded: {}_perf\n",
        if wrong == 0 { "OK" } else { "FAILED" },
        run.avg_busbw.unwrap_or(0.0),
        outcome.series.collective
    )
}

pub fn whole(outcome: &Outcome) -> String {
    let rows = outcome
        .samples
        .iter()
        .map(|sample| row(sample, outcome.ranks()));
    head(outcome) + &rows.collect::<String>() + &foot(outcome)
}
