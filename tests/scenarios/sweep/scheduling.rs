//! Sweeps and straggler tests among partitions, accounts, preemption and blocks.

use gpuwarden_tests::lab::wait_for;
use gpuwarden_tests::sim::Benchmark;

use super::*;

const STRAGGLERS: &str =
    "stragglers --gpus 0 --sizes 4KiB --batches 1 --microbatches 20 --threshold 60s";

/// These fields of each of root's jobs, once all have ended.
fn jobs(cluster: &Cluster, fields: &str) -> String {
    cluster.wait_until_quiet();
    let line = format!("squeue -h -t all -u root -S i -o '{fields}'");
    cluster.controller.ok(&line)
}

#[test]
fn a_benchmarks_step_gets_every_cpu_of_its_nodes() {
    let cluster = fleet(2, None, config("rails = false"));
    let login = &cluster.controller;
    cluster.nodes.iter().for_each(Node::install_cuda);
    login.sh(&format!("gpuwarden sweep; gpuwarden {STRAGGLERS}"));
    let steps = || login.ok("sacct -nP -o JobID,AllocCPUS,State | sed -n 's/.*[.]0|//p'");
    wait_for("both steps' records", || {
        steps().matches("COMPLETED").count() >= 2
    });
    assert_eq!(steps(), "16|COMPLETED\n16|COMPLETED");
}

#[test]
fn nobody_is_preempted_even_in_a_partition_that_could() {
    let cluster = fleet(2, None, config("rails = false\nwait = '2s'"));
    let login = &cluster.controller;
    let user = cluster.sbatch("-p scavenger -N2", "hold");
    user.wait_until_held();
    let waited = "in the partition gpu it could preempt others";
    for (command, said) in [
        ("sweep", "the job never started"),
        ("sweep -p gpu", waited),
        (STRAGGLERS, "the job did not start"),
        ("stragglers -p gpu", waited),
    ] {
        let out = login.sh(&format!("gpuwarden {command}")).out;
        assert_eq!(user.field("State"), "RUNNING", "{command}");
        has(out, said);
    }
    let pid = login.ok("gpuwarden sweep -p gpu --wait 5m > /run/sweep.out 2>&1 & echo $!");
    wait_for("the round", || {
        login.ok("cat /run/sweep.out").contains("round 1")
    });
    user.release().completes();
    login.ok(&format!("tail --pid {pid} -f /dev/null"));
    has(login.ok("cat /run/sweep.out"), "2 nodes: 2 passed");
}

#[test]
fn a_job_that_is_preempted_counts_against_no_node() {
    let cluster = fleet(2, None, config("rails = false"));
    let (login, node) = (&cluster.controller, cluster.node(1));
    node.sim(|state| state.benchmarks = vec![Benchmark::Stall]);
    let pid = login.ok("gpuwarden sweep --apply > /run/sweep.out 2>&1 & echo $!");
    node.wait_for_call("all_gather_perf");
    assert_eq!(login.ok("squeue -h -o %P"), "scavenger");
    let user = cluster.sbatch("-w n1", "hold");
    user.wait_until_held();
    node.sim(|state| state.benchmarks = vec![Benchmark::Busbw(476.0)]);
    user.release();
    login.ok(&format!("tail --pid {pid} -f /dev/null"));
    let said = login.ok("cat /run/sweep.out");
    has(&said, "Slurm preempted the job");
    has(&said, "2 nodes: 2 passed, in 2 jobs");
}

#[test]
fn a_sweep_fits_the_limits_of_a_partition_or_says_why_it_cannot() {
    let cluster = fleet(2, None, config("rails = false\nwait = '20s'"));
    let login = &cluster.controller;
    let update = |keys: &str| login.ok(&format!("scontrol update partitionname={keys}"));
    update("gpu maxtime=30");
    has(login.sh("gpuwarden sweep --due").out, "2 nodes: 2 passed");
    update("scavenger disablerootjobs=yes");
    update("gpu allowaccounts=research");
    has(login.sh("gpuwarden sweep").out, "2 nodes: 2 passed");
    assert_eq!(jobs(&cluster, "%P %l"), "scavenger 1:00:00\ndebug 10:00");

    login.ok("sacctmgr -i modify user root where account=ops set maxwall=5");
    for command in ["sweep", "sweep --due --results /run/none", "stragglers"] {
        let ran = login.sh(&format!("gpuwarden {command}"));
        assert_eq!(ran.code, 3, "{}", ran.out);
        has(&ran.out, "gpu does not allow the account ops");
        has(
            &ran.out,
            "debug allows 5 minutes (MaxWall of the association with ops)",
        );
        has(&ran.out, "scavenger has DisableRootJobs=YES");
    }
    // A retest leaves a node alone if it cannot run a job on it.
    login.ok("scontrol update nodename=n1 state=drain reason='gpuwarden: sweep: slow'");
    has(
        login.sh("gpuwarden sweep --retest").out,
        "no partition takes the job",
    );
    assert_eq!(drained(&cluster), "n1");
    cluster.node(1).undrain();

    let with_account = config("rails = false\nsrun_args = ['-A', 'research']");
    login.write("/etc/gpuwarden/gpuwarden.toml", with_account);
    let plan = || login.sh("gpuwarden sweep --plan").out;
    has(plan(), "Invalid account");
    login.ok("sacctmgr -i add user root account=research");
    wait_for("the new association", || plan().contains("n1 + n2  gpu ("));
    assert_eq!(jobs(&cluster, "%P").lines().count(), 2);
}

#[test]
fn a_qos_that_preempts_waits_for_idle_nodes() {
    let config = config("rails = false\nwait = '2s'\nsrun_args = ['--qos=urgent']");
    let cluster = Cluster::start(Setup {
        gpu_nodes: 2,
        partitions: "PreemptType=preempt/qos\nPreemptMode=REQUEUE\nPartitionName=gpu Nodes=ALL Default=YES",
        config: config.clone(),
        ..Setup::default()
    });
    let login = &cluster.controller;
    login.write("/etc/gpuwarden/gpuwarden.toml", config);
    login.ok(
        "sacctmgr -i add qos urgent preempt=normal; sacctmgr -i modify user root set qos+=urgent",
    );
    wait_for("the QOS", || {
        login.sh("srun --test-only --qos=urgent true").code == 0
    });
    let user = cluster.sbatch("-N2", "hold");
    user.wait_until_held();
    let said = login.sh("gpuwarden sweep").out;
    assert_eq!(user.field("State"), "RUNNING");
    has(said, "it could preempt others");
}

/// n1 to n3 are in the island a, and n4 and n5 in b. `ring` is what a straggler test takes of n[2-4].
fn keeps_to_islands(plugin: &str, topology: &str, ring: &str) {
    let config = config("rails = false\nwait = '20s'");
    let cluster = Cluster::start(Setup {
        gpu_nodes: 5,
        slurm_conf: format!("TopologyPlugin=topology/{plugin}"),
        slurm_files: vec![("topology.conf", topology.into())],
        config: config.clone(),
        ..Setup::default()
    });
    let login = &cluster.controller;
    login.write("/etc/gpuwarden/gpuwarden.toml", config);
    has(
        login.ok("gpuwarden sweep --plan"),
        "allows no pair across them",
    );
    let report = json_of(login, "sweep");
    assert_eq!(briefs(&report), ["skip links-not-tested a,b"]);
    assert_eq!(jobs(&cluster, "%T"), ["COMPLETED"; 3].join("\n"));
    let report = json_of(login, "stragglers --plan -w n[2-4]");
    assert_eq!(report["plan"]["nodes"], ring, "{report}");
    assert_eq!(briefs(&report) == ["skip left-out n4"], ring == "n[2-3]");
    has(
        login.sh("gpuwarden stragglers -w n[3-4]").out,
        "topology allows no job",
    );
}

#[test]
fn no_pair_is_planned_across_blocks() {
    if slurm_has("topology/block", "23.11") {
        let blocks = "BlockName=a Nodes=n[1-3]\nBlockName=b Nodes=n[4-5]\nBlockSizes=2";
        keeps_to_islands("block", blocks, "n[2-4]");
    }
}

#[test]
fn no_pair_is_planned_across_trees_that_share_no_switch() {
    keeps_to_islands(
        "tree",
        "SwitchName=a Nodes=n[1-3]\nSwitchName=b Nodes=n[4-5]",
        "n[2-3]",
    );
}
