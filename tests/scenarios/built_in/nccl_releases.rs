//! The same node under different releases of NCCL, with both engines.

use gpuwarden_tests::sim::OfiPlugin;

use super::*;

/// Any simulated node meets both limits, so the finding shows which of them was chosen.
const LIMITS: &str = "machine = 'three'\nchecks = ['bandwidth']\n[machines.three]\ngpus = 3\nlimits = [
    { collective = 'all_reduce', size = '16KiB', fail_below = '0.000002GB/s' },
    { collective = 'all_reduce', size = '16KiB', fail_below = '0.000001GB/s', env = { NCCL_NVLS_ENABLE = 0 } },
]";

/// The first node has the built-in engine, and the second nccl-tests.
fn both_engines() -> Cluster {
    let cluster = cluster(2, LIMITS);
    cluster.node(1).install_cuda();
    cluster
}

#[track_caller]
fn both_find(cluster: &Cluster, expected: &[&str], change: impl Fn(&mut State)) {
    for node in &cluster.nodes {
        node.sim(&change);
        let software = node.sim(|state| state.software.clone());
        assert_eq!(
            troubles(node, "check"),
            expected,
            "{} {software:?}",
            node.name
        );
    }
}

#[test]
fn a_build_without_nvls_is_held_to_the_limit_for_that() {
    let cluster = both_engines();
    both_find(&cluster, &[], |_| {});
    let without = ["warn nvls-unavailable all_reduce"];
    for (nccl, cuda) in [(21_605, 12_010), (22_105, 11_080)] {
        both_find(&cluster, &without, |state| {
            (state.software.nccl, state.software.nccl_cuda) = (nccl, cuda)
        });
    }
    let saved = "judge /var/lib/gpuwarden/bandwidth.log";
    assert_eq!(troubles(cluster.node(2), saved), without);
    // The built-in engine's figure depends on the test machine, and the log may round it down to 0.
    has(
        cluster.node(1).sh(&format!("gpuwarden {saved}")).out,
        " GB/s at 16 KiB, limit 0.000001",
    );
}

#[test]
fn a_failure_to_bind_nvls_memory_fails_however_the_release_takes_it() {
    let cluster = both_engines();
    for nccl in [22_105, 22_809, 22_907] {
        both_find(&cluster, &["fail nvls-broken all_reduce"], |state| {
            (state.software.nccl, state.nvls_is_broken) = (nccl, true)
        });
    }
}

#[test]
fn a_protocol_that_the_plugin_sets_keeps_the_limit_and_one_that_the_site_sets_does_not() {
    let cluster = both_engines();
    for minor in [9, 17] {
        both_find(&cluster, &[], |state| {
            state.software.ofi_plugin = Some(OfiPlugin { minor })
        });
    }
    for node in &cluster.nodes {
        node.write("/etc/nccl.conf", "NCCL_PROTO=LL\n");
    }
    both_find(&cluster, &["skip no-limit all_reduce"], |_| {});
}

#[test]
fn a_rail_is_measured_through_its_nic_where_nvlink_joins_the_nodes() {
    let config = "checks = []\nbandwidth.size = '4KiB'\nsweep.rail_size = '4KiB'\nmachine = 'any'\nmachines.any.gpus = 8";
    let cluster = cuda_cluster(2, config);
    cluster
        .controller
        .write("/etc/gpuwarden/gpuwarden.toml", config);
    for node in &cluster.nodes {
        node.sim(|state| state.network.nvlink_domain = Some("rack1".into()));
    }
    cluster
        .node(2)
        .sim(|state| state.compute[3].rail_dead = true);
    has(cluster.controller.sh("gpuwarden sweep").out, "GPU 3 moves ");
}
