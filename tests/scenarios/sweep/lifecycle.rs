//! Retests, due nodes, interrupts and kills.

use gpuwarden_tests::lab::wait_for;
use gpuwarden_tests::sim::Benchmark;

use super::*;

fn will(node: &Node, benchmark: Benchmark) {
    node.sim(|state| state.benchmarks = vec![benchmark]);
}

/// Returns its pid once it has come to the node's stalled benchmark.
fn start_until_stalled(cluster: &Cluster, args: &str, node: &Node) -> String {
    will(node, Benchmark::Stall);
    node.forget_calls();
    let pid = cluster.controller.ok(&format!(
        "gpuwarden sweep {args} > /run/sweep.out 2>&1 & echo $!"
    ));
    node.wait_for_call("all_gather_perf");
    pid
}

fn end(cluster: &Cluster, signal: &str, pid: &str) {
    cluster.controller.ok(&format!(
        "kill -{signal} {pid}; tail --pid {pid} -f /dev/null"
    ));
}

fn reservations(cluster: &Cluster) -> usize {
    cluster
        .controller
        .ok("scontrol show reservation")
        .matches("ReservationName=")
        .count()
}

#[test]
fn only_a_retest_returns_a_node_that_a_sweep_drained() {
    let more = "rails = false\n[nodes.n1.drain]\nauto_undrain = true\nundrain_passes = 1";
    let cluster = fleet(6, None, config(more));
    let (login, [repaired, broken]) = (
        &cluster.controller,
        [1, 2].map(|number| cluster.node(number)),
    );
    [repaired, broken]
        .iter()
        .for_each(|node| set_rails(node, 20.0));
    has(
        login.sh("gpuwarden sweep").out,
        "n1: --apply would drain: gpuwarden: sweep: ",
    );
    assert_eq!(drained(&cluster), "");
    assert_eq!(login.sh("gpuwarden sweep --apply").code, 2);
    let reason = broken.drain_reason().unwrap();

    set_rails(repaired, 48.0);
    cluster.wait_until_quiet();
    assert_eq!(
        [repaired.health_check().code, repaired.health_check().code],
        [0, 0]
    );
    has(
        repaired.sh("gpuwarden undrain").out,
        "gpuwarden sweep --retest --nodes n1",
    );
    has(
        repaired.sh("gpuwarden status").out,
        "gpuwarden sweep --retest",
    );
    login.ok("scontrol update nodename=n6 state=drain reason=fan");
    assert_eq!(drained(&cluster), "n[1-2,6]");

    let user = cluster.sbatch("-w n2", "true");
    let said = login.sh("gpuwarden sweep --retest").out;
    has(&said, "n1: undrained; the reason was");
    has(&said, "n2: stays drained");
    assert_eq!(
        (
            drained(&cluster),
            broken.drain_reason(),
            reservations(&cluster)
        ),
        ("n[2,6]".into(), Some(reason), 0)
    );
    assert_eq!(user.field("State"), "PENDING");

    // Its network is sound again, but its own check is not.
    set_rails(broken, 48.0);
    will(broken, Benchmark::Busbw(400.0));
    assert_eq!(
        briefs(&json_of(login, "sweep --retest -w n2")),
        ["fail below-limit n2 all_reduce"]
    );
    assert_eq!(drained(&cluster), "n[2,6]");
}

#[test]
fn a_retest_that_is_interrupted_or_killed_lets_no_user_onto_the_node() {
    let cluster = fleet(4, None, config("rails = false"));
    let (login, node) = (&cluster.controller, cluster.node(1));
    login.ok("scontrol update nodename=n1 state=drain reason='gpuwarden: sweep: slow'");
    let user = cluster.sbatch("-w n1", "true");
    end(
        &cluster,
        "TERM",
        &start_until_stalled(&cluster, "--retest", node),
    );
    has(
        login.ok("cat /run/sweep.out"),
        "the same command resumes it",
    );
    assert_eq!(
        (node.drain_reason().unwrap(), reservations(&cluster)),
        ("gpuwarden: sweep: slow".into(), 0)
    );

    end(
        &cluster,
        "KILL",
        &start_until_stalled(&cluster, "--retest", node),
    );
    assert_eq!((node.drain_reason(), reservations(&cluster)), (None, 1));
    login.sh("gpuwarden sweep -w n[3-4]");
    assert_eq!(
        (node.drain_reason().unwrap(), reservations(&cluster)),
        ("gpuwarden: sweep: slow".into(), 0)
    );
    assert_eq!(user.field("State"), "PENDING");

    will(node, Benchmark::Busbw(476.0));
    has(login.ok("gpuwarden sweep --retest"), "n1: undrained");
    user.completes();
}

#[test]
fn a_node_that_goes_down_during_its_retest_does_not_come_back_by_itself() {
    let cluster = fleet(4, None, config("rails = false"));
    let (login, node) = (&cluster.controller, cluster.node(1));
    login.ok("scontrol update nodename=n1 state=drain reason='gpuwarden: sweep: slow'");
    let pid = start_until_stalled(&cluster, "--retest", node);
    node.ok("kill -KILL $(cat /run/slurmd.pid)");
    login.ok("scontrol update nodename=n1 state=down reason='Not responding'");
    end(&cluster, "TERM", &pid);
    let state = || login.ok("sinfo -h -p gpu -n n1 -O 'StateComplete:|,Reason:'");
    // Later releases than 22.05 may show it as idle by now, and then there is no reason to keep.
    has(state(), "+drain");
    let kept = if state().starts_with("down") {
        "; "
    } else {
        ""
    };
    node.reboot();
    wait_for("ReturnToService", || state().starts_with("idle"));
    has(state(), "+drain");
    has(state(), &format!("{kept}gpuwarden: sweep: slow"));
}

#[test]
fn a_node_that_fails_its_retest_with_others_is_no_longer_for_a_local_pass_to_return() {
    let cluster = fleet(4, None, config("rails = false"));
    let (login, node) = (&cluster.controller, cluster.node(1));
    login.ok("scontrol update nodename=n1 state=drain reason='gpuwarden: /scratch is not mounted'");
    set_rails(node, 20.0);
    has(
        login.sh("gpuwarden sweep --retest").out,
        "n1: stays drained, as it did not pass with any partner",
    );
    has(
        node.drain_reason().unwrap(),
        "gpuwarden: sweep: all_gather 160 GB/s",
    );
    has(node.sh("gpuwarden undrain").out, "a sweep drained it");
}

#[test]
fn an_interrupt_cancels_its_jobs_and_a_killed_sweep_resumes() {
    let cluster = fleet(4, None, config("rails = false\nparallel = 1"));
    let (login, node) = (&cluster.controller, cluster.node(3));
    end(&cluster, "TERM", &start_until_stalled(&cluster, "", node));
    cluster.wait_until_quiet();
    end(&cluster, "KILL", &start_until_stalled(&cluster, "", node));
    will(node, Benchmark::Busbw(476.0));
    let said = login.ok("gpuwarden sweep");
    has(&said, "resuming the sweep of ");
    has(&said, "4 nodes: 4 passed, in 2 jobs and 1 round.");
    assert_eq!(cluster.node(1).calls_of("all_gather").len(), 1);
    assert_eq!(login.ok("ls /var/lib/gpuwarden/fleet | wc -l"), "1");
}

#[test]
fn due_covers_the_single_node_checks_of_nodes_that_are_never_idle() {
    let cluster = fleet(4, None, config("rails = false"));
    let login = &cluster.controller;
    will(cluster.node(2), Benchmark::Busbw(400.0));
    let user = cluster.sbatch("-N4", "hold");
    user.wait_until_held();
    let pid = login.ok("gpuwarden sweep --due --apply > /run/sweep.out 2>&1 & echo $!");
    wait_for("its jobs", || {
        login.ok("squeue -h -t pending").lines().count() == 2
    });
    user.release();
    login.ok(&format!("tail --pid {pid} -f /dev/null"));
    assert_eq!(
        cluster.node(2).drain_reason().unwrap(),
        "gpuwarden: all_reduce 400 GB/s at 8 GiB, limit 430"
    );
    has(
        login.ok("cat /run/sweep.out"),
        "4 nodes: 3 passed, 1 failed",
    );
    assert_eq!(health::measurements(cluster.node(1)), 1);
    has(login.ok("gpuwarden sweep --due"), "no node is due");
}

#[test]
fn a_sweep_ends_although_a_node_of_a_failing_group_leaves_the_partition() {
    let cluster = fleet(4, None, config("rails = false\ntimeout = '15s'"));
    let (login, node) = (&cluster.controller, cluster.node(1));
    node.sim(|state| state.benchmarks = vec![Benchmark::Busbw(476.0), Benchmark::Stall]);
    let pid = login.ok("gpuwarden sweep -p gpu --group 4 > /run/sweep.out 2>&1 & echo $!");
    wait_for("the group", || node.calls_of("all_gather_perf").len() == 2);
    login.ok("scontrol update partitionname=gpu nodes=n[2-4]");
    login.ok(&format!("tail --pid {pid} -f /dev/null"));
    has(
        login.ok("cat /run/sweep.out"),
        "not tested as a group: the job never started (Slurm no longer lists",
    );
}
