//! A sweep's drains keep to the same rules as the health check's, and reach the node's record.

use gpuwarden_tests::lab::wait_for;
use gpuwarden_tests::sim::Benchmark;

use super::*;
use crate::record::{history, shows_drain};

#[test]
fn a_sweep_obeys_a_snooze_and_its_drain_shows_on_the_node_with_its_time_after_a_failed_retest() {
    let cluster = fleet(4, None, config("rails = false"));
    let (login, node) = (&cluster.controller, cluster.node(1));
    node.health_check();
    set_rails(node, 20.0);
    node.ok("gpuwarden snooze bandwidth:below-limit 1h");
    has(login.ok("gpuwarden sweep --apply"), "(snoozed until ");
    assert_eq!(drained(&cluster), "");

    node.ok("gpuwarden snooze bandwidth:below-limit --cancel");
    assert_eq!(login.sh("gpuwarden sweep --apply").code, 2);
    has(node.drain_reason().unwrap(), " [below-limit]");
    let since = json_of(node, "status")["drain"]["since"].clone();
    node.ok("sleep 1");
    has(
        login.sh("gpuwarden sweep --retest").out,
        "n1: stays drained",
    );
    node.health_check();
    shows_drain(node);
    assert_eq!(json_of(node, "status")["drain"]["since"], since);
    assert_eq!(history(node, ""), "snoozed snoozed drained");
}

#[test]
fn a_sweeps_warning_drains_if_the_site_makes_it_a_failure() {
    let warning = config("rails = false").replace(
        "fail_below = \"250GB/s\"",
        "fail_below = \"100GB/s\"\nwarn_below = \"250GB/s\"",
    );
    let cluster = fleet(4, None, warning);
    let (login, node) = (&cluster.controller, cluster.node(1));
    node.health_check();
    set_rails(node, 20.0);
    assert_eq!(
        (login.sh("gpuwarden sweep --apply").code, drained(&cluster)),
        (1, "".into())
    );
    login.write(
        "/etc/gpuwarden/conf.d/strict.toml",
        "drain.fail_on = ['bandwidth:near-limit']",
    );
    assert_eq!(
        (login.sh("gpuwarden sweep --apply").code, drained(&cluster)),
        (2, "n1".into())
    );
    node.health_check();
    shows_drain(node);
}

/// Kills a sweep of which n1 has failed every job, while the last round's other job is running.
#[test]
fn a_killed_sweep_measures_its_slow_node_again_when_it_is_resumed() {
    let cluster = fleet(6, None, config("rails = false\nparallel = 1"));
    let (login, node) = (&cluster.controller, cluster.node(1));
    set_rails(node, 20.0);
    // The last round's second job is the control, which has two good nodes.
    login.ok(r#"printf '#!/bin/bash\n[[ $* = *-3-1.* ]] && { touch /run/last-job; exec sleep 600; }\nexec /usr/bin/srun "$@"\n' > /usr/sbin/srun; chmod +x /usr/sbin/srun"#);
    let pid = login.ok("gpuwarden sweep --apply > /run/sweep.out 2>&1 & echo $!");
    wait_for("the last job", || login.has("/run/last-job"));
    login.ok(&format!(
        "kill -KILL {pid}; tail --pid {pid} -f /dev/null; rm /usr/sbin/srun"
    ));
    assert_eq!(
        login.ok("cat /run/sweep.out").matches("160 GB/s").count(),
        3
    );

    set_rails(node, 48.0);
    cluster
        .node(6)
        .sim(|state| state.benchmarks = vec![Benchmark::Crash]);
    let said = login.ok("gpuwarden sweep --apply");
    has(&said, "resuming the sweep of ");
    has(&said, "6 nodes: 6 passed");
    assert_eq!(drained(&cluster), "");
}

#[test]
fn saved_results_go_when_they_are_old_and_not_among_the_newest() {
    let cluster = fleet(2, None, config("rails = false"));
    let login = &cluster.controller;
    login.ok("gpuwarden sweep; cd /var/lib/gpuwarden/fleet; first=$(ls)
         for day in {10..49}; do cp $first sweep-200101${day}T000000Z-7.json; done
         cp $first sweep-20010101-acceptance.json; gpuwarden sweep");
    let left = login.ok("ls /var/lib/gpuwarden/fleet");
    assert_eq!(left.lines().count(), 32);
    has(left, "sweep-20010101-acceptance.json\nsweep-20010121T");
}
