//! `make demo`: what gpuwarden does, on a private Slurm cluster.

use gpuwarden_tests::lab::{Cluster, FLEET, Machine, Setup, health_check_every, wait_for};
use gpuwarden_tests::sim::Benchmark;

const JOB: &str = "#!/bin/bash
ncu ./train
grep RmProfilingAdminOnly /proc/driver/nvidia/params
echo \"DCGM is $(systemctl is-active nvidia-dcgm)\"
";

const REPAIRING: &str =
    "checks = ['gpu', 'kernel-log']\ndrain.dry_run = false\nrepair.actions = ['reset']";

fn show(machine: &Machine, user: &str, command: &str) {
    println!("{user}@{}$ {command}", machine.name);
    print!("{}", machine.sh_as(user, command).out);
}

/// Returns where the report is kept.
fn sweep(cluster: &Cluster) -> std::path::PathBuf {
    println!(
        "\n8. Three faults that no node can see by itself: slow NICs on n7, one dead rail on n4,"
    );
    println!(
        "   and a slow uplink at the switch of n9 to n12. A sweep tests the nodes in pairs.\n"
    );
    for (number, node) in (1..).zip(&cluster.nodes) {
        node.install_cuda();
        node.configure(FLEET);
        node.sim(|state| {
            let rate = if number == 7 {
                21.0
            } else {
                47.0 + f64::from(number * 7 % 10) / 6.0
            };
            state.compute.iter_mut().for_each(|gpu| gpu.rail = rate);
            state.compute[3].rail_dead = number == 4;
            state.network.uplink /= if number > 8 { 10.0 } else { 1.0 };
        });
    }
    let login = &cluster.controller;
    login.write("/etc/gpuwarden/gpuwarden.toml", FLEET);
    show(login, "root", "gpuwarden sweep --apply");
    assert_eq!(login.ok("sinfo -h -p gpu -t drain -o %N"), "n[2,4,7]");
    println!();
    show(
        login,
        "root",
        "gpuwarden report --title 'A SIMULATED fleet' -o report.html",
    );
    keep(cluster, "report.html")
}

/// A fault hits a job, and the node is repaired and returned with nobody at the keyboard.
fn fault(cluster: &Cluster) {
    let (login, node) = (&cluster.controller, cluster.node(3));
    println!(
        "\n4. A GPU of n3 gets a memory error in the middle of a job. The node is drained, and the job is told.\n"
    );
    let job = cluster.sbatch("-w n3 --gpus=8", "echo training; hold; exit 1");
    job.wait_until_held();
    node.log(0, "NVRM: Xid (PCI:0000:48:00): 48, pid=7, name=python3, An uncorrectable double bit error (DBE) has been detected");
    wait_for("the job to be told", || job.output().contains("gpuwarden:"));
    show(login, "alice", &format!("cat slurm-{}.out", job.id));
    wait_for("the summary", || {
        login
            .sh("gpuwarden status -w n3")
            .out
            .contains("waits because")
    });
    show(login, "alice", "gpuwarden status --nodes n3");

    println!("\n5. The job ends, and its owner can ask whose fault that was.\n");
    job.release().wait();
    show(login, "alice", &format!("gpuwarden job {}", job.id));

    println!("\n6. gpuwarden resets the GPU, tests the node, and returns it.\n");
    node.wait_for_syslog("undrained");
    show(node, "root", "gpuwarden history");
}

/// Returns where the health page is kept.
fn morning(cluster: &Cluster) -> std::path::PathBuf {
    let login = &cluster.controller;
    println!("\n9. Any user sees the whole fleet from the login host.\n");
    let is_settled = |text: &str| text.starts_with("12 nodes: 9 healthy, 3 need a person\n");
    wait_for("the summaries", || {
        is_settled(&login.sh("gpuwarden status --all").out)
    });
    show(login, "alice", "gpuwarden status --all");
    println!();
    show(login, "alice", "gpuwarden history --all");
    println!();
    show(
        login,
        "alice",
        "gpuwarden report --health --since 10m --title 'A SIMULATED fleet' -o health.html",
    );
    keep(cluster, "health.html")
}

fn keep(cluster: &Cluster, name: &str) -> std::path::PathBuf {
    let kept = std::env::current_exe()
        .expect("it is running")
        .with_file_name(format!("demo-{name}"));
    std::fs::copy(cluster.work().join(name), &kept).expect("there is a report");
    kept
}

fn main() {
    println!("Starting a private cluster of twelve nodes. Slurm and gpuwarden are real.");
    println!(
        "The GPUs, their driver and their services are SIMULATED, and so is every GB/s below."
    );
    let cluster = Cluster::start(Setup {
        gpu_nodes: 12,
        nodes_per_switch: Some(4),
        slurm_conf: health_check_every(5),
        config: REPAIRING.into(),
        ..Setup::default()
    });
    let (login, n1, n2) = (&cluster.controller, cluster.node(1), cluster.node(2));
    std::fs::write(cluster.work().join("job.sh"), JOB).expect("the work folder is writable");
    let before = n1.condition();

    println!("\n1. An ordinary job may not read the profiling counters.\n");
    show(login, "alice", "sbatch -w n1 --gpus=1 -o plain.out job.sh");
    cluster.wait_until_quiet();
    show(login, "alice", "cat plain.out");

    println!("\n2. An nvperf job may.\n");
    show(
        login,
        "alice",
        "sbatch -w n1 --constraint=nvperf -o nvperf.out job.sh",
    );
    cluster.wait_until_quiet();
    show(login, "alice", "cat nvperf.out");
    assert_eq!(
        login.sh("grep -q 'ncu: read' nvperf.out").code,
        0,
        "the job got no counters"
    );

    println!("\n3. Afterwards the node is restored.\n");
    show(
        n1,
        "root",
        "grep RmProfilingAdminOnly /proc/driver/nvidia/params",
    );
    show(n1, "root", "systemctl is-active nvidia-dcgm");
    assert_eq!(n1.condition(), before, "the node was left changed");

    fault(&cluster);

    println!(
        "\n7. Now n2 becomes slow. The health check measures it twice and drains it. No reset cures that.\n"
    );
    n2.sim(|state| state.benchmarks = vec![Benchmark::Busbw(212.4)]);
    n2.configure(FLEET);
    n2.wait_for_drain();
    show(login, "root", "sinfo -R -o '%N %E'");
    show(login, "root", "gpuwarden note --nodes n2 INC-4711");
    let report = sweep(&cluster);
    let health = morning(&cluster);
    drop(cluster);
    println!(
        "\nThe cluster is gone. Open {} and {} in a browser.",
        health.display(),
        report.display()
    );
}
