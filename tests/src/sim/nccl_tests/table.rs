//! What rank 0 prints.

use super::Process;
use super::figures::Test;
use super::flags::Flags;
use crate::sim::routes::Endpoint;

pub fn print_devices(program: &str, flags: &Flags, processes: &[Process]) {
    let nccl = processes[0].gpus[0].endpoint.nccl;
    println!("# nccl-tests version 2.17.8 nccl-headers={nccl} nccl-library={nccl}");
    println!("# Collective test starting: {program}");
    let step = match flags.number('f', 1) {
        factor @ 2.. => format!("{factor}(factor)"),
        _ => format!("{}(bytes)", flags.step),
    };
    let (min, max) = (flags.min, flags.max);
    let [threads, gpus, warmup, aggregated, check] =
        ['t', 'g', 'w', 'm', 'c'].map(|flag| flags.number(flag, 1));
    let (iters, graph) = (flags.number('n', 20), flags.number('G', 0));
    println!(
        "# nThread {threads} nGpus {gpus} minBytes {min} maxBytes {max} step: {step} warmup iters: \
         {warmup} iters: {iters} agg iters: {aggregated} validation: {check} graph: {graph}"
    );
    if flags.number('z', 0) != 0 {
        println!("# Blocking Enabled: wait for completion and barrier after each collective ");
    }
    if flags.number('p', 0) != 0 {
        println!("# Parallel Init Enabled: threads call into NcclInitRank concurrently ");
    }
    println!("#\n# Using devices");
    let ranks = processes
        .iter()
        .flat_map(|p| p.gpus.iter().map(move |gpu| (p, gpu)));
    for (rank, (Process { pid, host, .. }, gpu)) in ranks.enumerate() {
        let (device, address, model) = (gpu.device, gpu.address, &gpu.model);
        println!(
            "#  Rank {rank:2} Group  0 Pid {pid:6} on {host:>10} device {device:2} [{address}] {model}"
        );
    }
}

pub fn print_columns() {
    let group = "time   algbw   busbw  #wrong";
    println!("#\n#{:>74}{:>32}", "out-of-place", "in-place");
    println!("#       size         count      type   redop    root     {group}     {group}");
    let units = "(us)  (GB/s)  (GB/s)        ";
    println!("#        (B)    (elements){:31}{units}     {units}", "");
}

/// Decimals give way to digits.
fn fitted(value: f64, width: usize) -> String {
    let mut tries = [2, 1, 0]
        .into_iter()
        .map(|decimals| format!("{value:width$.decimals$}"));
    let fitting = tries.find(|text| text.len() <= width);
    fitting.unwrap_or_else(|| format!("{value:.1e}").replace('e', "e+0"))
}

/// Returns each row's bus bandwidth.
pub fn print_rows(test: Test, flags: &Flags, all: &[Endpoint], corrupt: bool) -> Vec<f64> {
    let ops = match test.0 {
        _ if test.reduces() => flags.ops.clone(),
        "sendrecv" | "bisection" => vec!["sum"],
        "hypercube" => vec![""],
        _ => vec!["none"],
    };
    let roots = match flags.number('r', 0) {
        _ if !test.has_root() => -1..0,
        -1 => 0..all.len() as i64,
        root => root..root + 1,
    };
    let cases = flags
        .types
        .iter()
        .flat_map(|kind| ops.iter().map(move |op| (kind, op)));
    let cases = cases.flat_map(|case| roots.clone().map(move |root| (case, root)));
    let mut busbws = Vec::new();
    for (((kind, element), op), root) in cases {
        for size in flags.sizes() {
            let row = test.figures(all, size, *element, root.max(0) as usize);
            let group = |checked: bool| {
                let wrong = match () {
                    () if !checked || !flags.checks() => "N/A".into(),
                    () if corrupt => row.count.min(4096).to_string(),
                    () => "0".to_owned(),
                };
                let (algbw, busbw) = (fitted(row.algbw, 6), fitted(row.busbw, 6));
                format!(
                    "{}  {algbw}  {busbw}  {wrong:>6}",
                    fitted(row.microseconds, 7)
                )
            };
            let (first, second) = (group(true), group(test.checks_in_place()));
            let (bytes, count) = (row.bytes, row.count);
            println!("{bytes:12}  {count:12}  {kind:>8}  {op:>6}  {root:6}  {first}  {second}");
            busbws.push(row.busbw);
        }
    }
    busbws
}

pub fn print_footer(program: &str, test: Test, busbws: &[f64], failed: bool) {
    let checks = busbws.len() * (1 + usize::from(test.checks_in_place()));
    let verdict = if failed {
        format!("{checks} FAILED")
    } else {
        "0 OK".into()
    };
    println!("# Out of bounds values : {verdict}");
    let mean = busbws.iter().sum::<f64>() / busbws.len() as f64;
    // Six significant digits, as C's general format has.
    let mean: f64 = format!("{mean:.5e}").parse().unwrap_or(mean);
    let mean = mean.to_string().replace("NaN", "-nan");
    println!("# Avg bus bandwidth    : {mean} \n#\n# Collective test concluded: {program}");
}
