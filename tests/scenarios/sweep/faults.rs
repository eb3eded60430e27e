//! What a sweep finds.

use gpuwarden_tests::sim::{Benchmark, CudaEffect};

use super::*;

#[test]
fn among_sixteen_nodes_each_planted_fault_is_named_and_a_healthy_fleet_yields_nothing() {
    let cluster = fleet(16, Some(4), config("parallel = 4\ntimeout = '40s'"));
    let login = &cluster.controller;
    cluster.nodes.iter().for_each(Node::install_cuda);
    let healthy = json_of(login, "sweep --apply");
    assert_eq!(
        (&healthy["verdict"], briefs(&healthy), &healthy["rounds"]),
        (&"pass".into(), vec![], &2.into())
    );
    let learned = login.ok("gpuwarden calibrate | tee /run/learned.toml");
    has(
        learned,
        "# This would drain no node.\n[[machines.sim-h100.limits]]\ncollective = \"all_gather\"\nnodes = 2",
    );

    [2, 5, 6]
        .iter()
        .for_each(|number| set_rails(cluster.node(*number), 20.0));
    cluster
        .node(11)
        .sim(|state| state.compute[3].rail_dead = true);
    cluster
        .node(16)
        .sim(|state| state.benchmarks = vec![Benchmark::Stall]);
    (9..=12).for_each(|number| {
        cluster
            .node(number)
            .sim(|state| state.network.uplink = 100.0)
    });
    let out =
        login.ok("gpuwarden sweep --apply --format json > /run/faulty.json 2>/dev/null & echo $!");
    // Its three hangs take longer than one wait of the tests may.
    for round in ["2-0", "3-0"] {
        gpuwarden_tests::lab::wait_for(round, || {
            login
                .sh(&format!("ls /var/lib/gpuwarden/fleet/*/{round}.json"))
                .code
                == 0
        });
    }
    login.ok(&format!("tail --pid {out} -f /dev/null"));
    let faulty: Value = serde_json::from_str(&login.ok("cat /run/faulty.json")).unwrap();
    let expected = [
        "fail bad-uplink leaf3",
        "fail below-limit n2 all_gather",
        "fail below-limit n5 all_gather",
        "fail below-limit n6 all_gather",
        "fail slow-rail n11 GPU 3 (rdma3)",
        "fail hang n16 all_gather",
    ];
    assert_eq!(
        (briefs(&faulty), &faulty["rounds"]),
        (expected.map(String::from).into(), &3.into())
    );
    // The budget is three, and the slowest go first.
    assert_eq!(drained(&cluster), "n[2,5,16]");
    assert_eq!(faulty["decisions"][4]["decision"]["action"], "withheld");
    has(
        cluster.node(2).drain_reason().unwrap(),
        "gpuwarden: sweep: all_gather 160 GB/s at 8 GiB, limit 250, paired with n",
    );
}

#[test]
fn when_every_pair_fails_nobody_is_drained() {
    let cluster = fleet(4, None, config(""));
    cluster
        .nodes
        .iter()
        .for_each(|node| node.sim(|state| state.network.rdma = false));
    let report = json_of(&cluster.controller, "sweep --apply");
    assert_eq!(
        briefs(&report),
        [
            "error most-pairs-fail sim-h100",
            "skip rails-not-measured sim-h100"
        ]
    );
    assert_eq!(drained(&cluster), "");

    // A build without MPI would give one node's figure, which is above any limit for two.
    cluster
        .nodes
        .iter()
        .for_each(|node| _ = node.ok("rm /opt/nccl-tests/build/*_mpi"));
    has(
        cluster.controller.sh("gpuwarden sweep -w n[1-2]").out,
        "Build nccl-tests with MPI=1",
    );
}

#[test]
fn a_node_that_somebody_else_computes_on_is_not_judged() {
    let cluster = fleet(4, None, config("rails = false"));
    let pid = cluster
        .node(2)
        .compute(gpuwarden_tests::sim::Client::Direct, 0, "gpu-burn");
    set_rails(cluster.node(2), 20.0);
    cluster.node(3).monitor("nvtop");
    let report = json_of(&cluster.controller, "sweep --apply");
    assert_eq!(
        (briefs(&report), drained(&cluster)),
        (vec!["skip not-tested n2".into()], "".into())
    );
    has(
        report["findings"][0]["message"].as_str().unwrap(),
        &format!("on n2 the GPUs are in use by gpu-burn (pid {pid})"),
    );
}

#[test]
fn the_built_in_engine_names_a_crashing_node_of_an_odd_fleet_and_runs_the_sidecar() {
    let config = "machine = 'a3-megagpu-8g'\nbandwidth.size = '4KiB'\nsweep.rail_size = '4KiB'\nmachines.a3-megagpu-8g.limits = []";
    let cluster = fleet(3, None, config.into());
    for node in &cluster.nodes {
        node.install_cuda();
        node.remove_nccl_tests();
        sidecars::install(node, 0);
    }
    cluster
        .node(3)
        .sim(|state| _ = state.plant_in_cuda("ncclAllReduce", Some(5), CudaEffect::Crash));
    let report = json_of(&cluster.controller, "sweep");
    assert_eq!(report["rounds"], 3);
    assert_eq!(
        briefs(&report),
        ["fail crash n3 all_reduce", "skip no-limit a3-megagpu-8g"]
    );
    has(
        report["findings"][0]["message"].as_str().unwrap(),
        "GPU 5 (0000:68:00) of n3, died",
    );
    assert_eq!(report["decisions"][0]["decision"]["action"], "dry-run");
    cluster.wait_until_quiet();
    let node = cluster.node(1);
    assert_eq!(
        (
            node.calls_of("systemctl start gpuwarden-tcpxo").len(),
            node.is_active("gpuwarden-tcpxo")
        ),
        (3, false)
    );
}

#[test]
fn it_keeps_to_its_scope_and_passes_over_busy_drained_and_unlike_nodes() {
    let cluster = fleet(7, None, config("rails = false\nwait = '15s'"));
    let login = &cluster.controller;
    cluster.sbatch("-w n1", "hold").wait_until_held();
    login.ok("scontrol update nodename=n2 state=drain reason=fan");
    cluster
        .node(4)
        .configure("bandwidth.nccl_tests_dir = '/opt/nccl-tests/build'");
    let plan = login.ok("gpuwarden sweep --plan");
    has(&plan, "n3 + n4  scavenger (8 CPUs, gpu:8)\nn5 + n6");
    has(&plan, "left out: it is idle+drain (fan)  [n2]");
    assert!(!login.has("/var/lib/gpuwarden/fleet"));

    let report = json_of(login, "sweep --nodes n[1-6] --partition debug");
    assert_eq!(
        briefs(&report),
        [
            "skip not-tested n1",
            "skip not-tested n2",
            "skip not-tested n4"
        ]
    );
    assert_eq!(
        (&report["verdict"], cluster.node(7).calls().len()),
        (&"pass".into(), 0)
    );

    login.ok("scontrol create reservation reservationname=burn-in nodes=n[5-7] users=root starttime=now duration=60");
    let report = json_of(login, "sweep --reservation burn-in --group 3");
    assert_eq!(
        (
            briefs(&report),
            report["nodes"].as_array().unwrap().len(),
            &report["rounds"]
        ),
        (vec![], 3, &3.into())
    );
    for (args, said) in [
        ("-w n9", "does not list n9"),
        ("-p gpus", "no node in the partition gpus"),
        ("--reservation x", "no reservation x"),
    ] {
        has(login.sh(&format!("gpuwarden sweep {args}")).out, said);
    }
}
