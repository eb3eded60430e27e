//! `make bench`: what gpuwarden costs a job that asks for nothing.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Instant;

use gpuwarden_tests::lab::{Cluster, PLUGIN, Setup, wait_for};
use gpuwarden_tests::sim::CudaEffect;
use gpuwarden_tests::timing::{self, medians};

const SCRIPT: &str = "/usr/sbin/touch-prolog";
const PROLOG: &str = "/usr/bin/gpuwarden-prolog";

const CONFIG: &str = "machine = 'hgx-h100-8'\n[drain]\ndry_run = false\n";

const JOB: &str = "SLURMD_NODENAME=n1 SLURM_JOB_ID=7 SLURM_JOB_USER=alice SLURM_JOB_UID=4001 \
                   SLURM_JOB_GID=4001 SLURM_JOB_PARTITION=gpu SLURM_JOB_GPUS=0";

fn start(plugstack: &str) -> Cluster {
    let cluster = Cluster::start(Setup {
        plugstack: plugstack.into(),
        config: CONFIG.into(),
        ..Setup::default()
    });
    timing::install(&cluster);
    cluster
}

const UNCHECKED: &str = "machine = 'hgx-h100-8'\n[drain]\ndry_run = false\n[jobs]\ncheck = false\n";
const WITH_CONSTRAINTS: &str =
    "[constraints.quiet]\nstop_units = ['telegraf']\n[nodes.'n[1-64]'.host]\nunits = ['munge']\n";

/// Times the hooks beside a bash script, under one config.
fn hooks(cluster: &Cluster, title: &str, config: &str, variables: &[(&str, &str)]) {
    let node = cluster.node(1);
    node.configure(config);
    // After a health check there is a lock to take, as on any node in service.
    node.health_check();
    let mut cases = vec![(
        "a bash script that touches one file".to_owned(),
        format!("{JOB} {SCRIPT}"),
    )];
    for (name, variable) in variables {
        cases.push((
            format!("gpuwarden-prolog{name}"),
            format!("{JOB} {variable} {PROLOG} --from-plugin"),
        ));
    }
    cases.push((
        "gpuwarden-epilog".into(),
        format!("{JOB} /usr/bin/gpuwarden-epilog --from-plugin"),
    ));
    let times = medians(
        node,
        2000,
        &Vec::from_iter(cases.iter().map(|(_, line)| line.clone())),
    );
    println!("{title}, median of 2000");
    for ((name, _), time) in cases.iter().zip(&times) {
        println!("  {name:40} {time:6.2} ms  {:4.2} x", time / times[0]);
    }
}

fn prolog(cluster: &Cluster) {
    let node = cluster.node(1);
    node.write(SCRIPT, "#!/bin/bash\n/usr/bin/touch /run/flag\n");
    node.ok(&format!("chmod +x {SCRIPT}"));
    let (plain, feature) = (
        ("", ""),
        (", --constraint=h100", "SLURM_JOB_CONSTRAINTS=h100"),
    );
    let all = [plain, feature, (", two nodes", "SLURM_JOB_NUM_NODES=2")];
    hooks(
        cluster,
        "An ordinary job's hooks with jobs.check off",
        UNCHECKED,
        &all,
    );
    let parsed = format!("{UNCHECKED}{WITH_CONSTRAINTS}");
    hooks(
        cluster,
        "The same with constraints in the config",
        &parsed,
        &[feature],
    );
    hooks(cluster, "With jobs.check on", CONFIG, &[plain]);
    let records =
        (0..10_000).map(|n| format!("6,{n},{n},-;eth0: renamed from veth{n:07x}, and so on\n"));
    node.write("/dev/kmsg", String::from_iter(records));
    hooks(
        cluster,
        "The same after 10,000 kernel log records, in a plain file",
        CONFIG,
        &[plain],
    );
    node.write("/dev/kmsg", "");
    node.ok("rm /run/gpuwarden/kernel-log.json");
    real_kernel_log();
}

/// The private cluster's log is a file, which is quicker to read than the kernel's. This only reads
/// the host's.
fn real_kernel_log() {
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32);
    let read_all = || {
        let (start, mut log, mut buffer) =
            (Instant::now(), options.open("/dev/kmsg").ok()?, [0; 8192]);
        let records =
            std::iter::from_fn(|| log.read(&mut buffer).ok().filter(|length| *length > 0)).count();
        (records > 0).then(|| start.elapsed().as_secs_f64() * 1e6 / records as f64)
    };
    match (0..20).filter_map(|_| read_all()).reduce(f64::min) {
        Some(time) => {
            println!("This host's /dev/kmsg takes {time:.2} microseconds for each record")
        }
        None => println!("Not measured: this host's /dev/kmsg, which cannot be read"),
    }
}

fn plugin(with: &Cluster, without: &Cluster) {
    println!("The plugin, median of ten medians            without     with     cost");
    for (name, rounds, line) in [
        (
            "sbatch --hold, 300 runs",
            30,
            "/usr/bin/sbatch --hold --wrap true",
        ),
        ("srun true, 100 runs", 10, "/usr/bin/srun -Q /usr/bin/true"),
    ] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..10 {
            for (cluster, times) in [without, with].iter().zip(&mut times) {
                times.extend(medians(&cluster.controller, rounds, &[line.to_owned()]));
                cluster.controller.ok("scancel --partition=gpu");
                cluster.wait_until_quiet();
            }
        }
        let [without, with] =
            times.map(|mut times| *times.select_nth_unstable_by(5, f64::total_cmp).1);
        println!(
            "  {name:40} {without:6.1} ms {with:6.1} ms {:+5.1} ms",
            with - without
        );
    }
}

/// The built-in benchmark is held in the middle of a collective, on all eight GPUs.
fn arrival(cluster: &Cluster) {
    const ROUNDS: usize = 15;
    let node = cluster.node(1);
    node.install_cuda();
    node.configure("checks = ['bandwidth']\n[machines.hgx-h100-8]\nlimits = []\n[bandwidth]\nsize = '1MiB'\nvalidity = '0s'");
    node.sim(|state| _ = state.plant_in_cuda("ncclAllReduce", None, CudaEffect::Stall));
    let job = ["/usr/bin/srun -Q --gpus=8 /usr/bin/true".to_owned()];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        times[0].extend(medians(&cluster.controller, 1, &job));
        cluster.wait_until_quiet();
        node.forget_calls();
        node.ok("env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck");
        wait_for("all eight ranks", || node.calls_of("struck").len() == 8);
        times[1].extend(medians(&cluster.controller, 1, &job));
        cluster.wait_until_quiet();
    }
    println!("`srun true` on simulated GPUs, {ROUNDS} runs       median  longest");
    for (name, mut times) in ["on an idle node", "during the built-in benchmark"]
        .into_iter()
        .zip(times)
    {
        times.sort_by(f64::total_cmp);
        println!(
            "  {name:40} {:6.0} ms {:5.0} ms",
            times[ROUNDS / 2],
            times[ROUNDS - 1]
        );
    }
}

fn main() {
    if timing::serve() {
        return;
    }
    let with_plugin = start(PLUGIN);
    prolog(&with_plugin);
    plugin(&with_plugin, &start(""));
    arrival(&with_plugin);
}
