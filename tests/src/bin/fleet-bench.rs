//! `make bench-fleet`: what the fleet's status costs, against a real slurmctld.

use std::time::Instant;

use gpuwarden_tests::lab::{Cluster, Setup};
use gpuwarden_tests::timing;

const CONFIG: &str = "bandwidth.nccl_tests_dir = '/opt/nccl-tests/build'\ndrain.dry_run = false";
const ROUNDS: usize = 15;

/// Two simulated nodes publish a healthy summary and a drained one. All the others exist only in
/// slurmctld, and get copies: one in 50 is drained, and one in 10 has another driver.
fn status(nodes: usize) -> (f64, f64) {
    let last = nodes - 2;
    let cluster = Cluster::start(Setup {
        gpu_nodes: 2,
        config: CONFIG.into(),
        // They would otherwise be waited for, and then set down.
        slurm_conf: format!(
            "SlurmdTimeout=0\nNodeName=g[0001-{last:04}] NodeAddr={} Port=1 CPUs=8 Gres=gpu:8 State=FUTURE",
            vec!["127.0.0.1"; last].join(",")
        ),
        ..Setup::default()
    });
    let login = &cluster.controller;
    cluster
        .node(2)
        .sim(|state| state.health[3].uncorrectable.add(1));
    cluster
        .nodes
        .iter()
        .for_each(|node| _ = node.health_check());
    let some = |step: usize| {
        Vec::from_iter((1..=last).step_by(step).map(|at| format!("g{at:04}"))).join(",")
    };
    login.ok(&format!(
        "of() {{ sinfo -h -N -p gpu -n $1 -O $2:; }}
         scontrol update nodename=g[0001-{last:04}] state=resume \"extra=$(of n1 Extra)\"
         scontrol update nodename={} \"extra=$(of n1 Extra | sed 's/\"driver\":\"5/\"driver\":\"6/')\"
         scontrol update nodename={} state=drain \"reason=$(of n2 Reason)\" \"extra=$(of n2 Extra)\"",
        some(10),
        some(50)
    ));
    let said = cluster.alice("gpuwarden status --all").out;
    let headline = said.lines().next().unwrap_or_default();
    assert!(
        headline.starts_with(&format!("{nodes} nodes: ")) && headline.contains(" healthy, "),
        "{said}"
    );
    println!("  {headline}");
    timing::install(&cluster);
    login.write("/run/status", "gpuwarden status --all; [ $? = 2 ]");
    let milliseconds =
        timing::medians(login, ROUNDS, &["PATH=/usr/bin /bin/sh /run/status".into()])[0];
    // The peak of the larger process, be it gpuwarden or scontrol.
    let peak = |format: &str| {
        login.ok(&format!("/usr/bin/time -q -o /run/peak -f %M gpuwarden status --all --format {format} > /dev/null || true; cat /run/peak"))
    };
    let kibibytes = ["text", "json", "csv"].map(|format| peak(format).parse::<f64>().unwrap());
    (
        milliseconds,
        kibibytes.into_iter().fold(0.0, f64::max) / 1024.0,
    )
}

fn day() {
    let cluster = Cluster::start(Setup {
        config: CONFIG.into(),
        ..Setup::default()
    });
    let (login, node, start) = (&cluster.controller, cluster.node(1), Instant::now());
    node.health_check();
    login.ok("sdiag -r");
    let calls = node.calls_in_a_day(300);
    let requests = login.ok("sdiag | grep -E '^\\s+REQUEST_' | grep -v STATS_INFO | sed -E 's/\\s+([A-Z_]+).*count:([0-9]+).*/\\2 \\1/'");
    let updates = calls
        .iter()
        .filter(|call| call.starts_with("scontrol"))
        .count();
    println!(
        "\nA healthy, idle node's day: 288 health checks and a benchmark, with the clock moved on ({:.0?} in all)",
        start.elapsed()
    );
    println!(
        "  {} calls to slurmctld: {} of sinfo, and {updates} of scontrol update",
        calls.len(),
        calls.len() - updates
    );
    println!(
        "  slurmctld counted these requests: {}",
        requests.replace('\n', ", ")
    );
}

fn main() {
    if timing::serve() {
        return;
    }
    println!(
        "`gpuwarden status --all` on a real slurmctld with three partitions; the median of {ROUNDS} runs. The nodes are SIMULATED."
    );
    let [small, large] = [400, 4096].map(|nodes| {
        let (milliseconds, mebibytes) = status(nodes);
        println!("  {nodes} nodes: {milliseconds:.0} ms, {mebibytes:.0} MiB at most");
        (milliseconds, mebibytes)
    });
    println!(
        "  For 10.2 times the nodes: {:.1} times the time, {:.1} times the memory",
        large.0 / small.0,
        large.1 / small.1
    );
    day();
}
