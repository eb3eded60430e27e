//! The network check, and the memory of what a node is made of.

mod adapters;

use crate::*;

/// Google's A3 Ultra. Gives the folder of each port's interface.
fn make_ultra(cluster: &Cluster) -> Vec<String> {
    let node = rebuild(cluster, 1, |state| state.model = "NVIDIA H200".into());
    node.set_dmi("Google", "Google Compute Engine");
    let add = |rail: u8| {
        node.add_rdma_device(&format!("mlx5_{rail}"), rail, "Ethernet");
        node.add_interface(&format!("gpu{rail}rdma0"), rail)
    };
    (0..8).map(add).collect()
}

#[test]
fn a_roce_link_that_keeps_dropping_drains_under_its_networks_name() {
    let cluster = cluster(1, &draining_for("'network'"));
    let (interfaces, node) = (make_ultra(&cluster), cluster.node(1));
    let flaps = |count: u32| {
        node.ok(&format!(
            "echo {count} > {}/carrier_down_count",
            interfaces[3]
        ))
    };
    assert_eq!(node.health_check().code, 0);
    flaps(6);
    assert_eq!((node.health_check().code, node.drain_reason()), (1, None));
    flaps(9);
    node.health_check();
    assert_eq!(
        node.drain_reason().unwrap(),
        "gpuwarden: rdma3 (mlx5_3) lost its link 4 times in the last hour"
    );

    node.undrain();
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn a_node_that_lost_an_adapter_is_still_the_same_machine_until_told_to_forget() {
    let cluster = cluster(1, &draining_for("'network'"));
    make_ultra(&cluster);
    let node = cluster.node(1);
    node.health_check();
    node.remove_adapter(5);
    node.reboot();
    let shown = node.ok("gpuwarden machines --detect");
    has(&shown, "Detected    a3-ultragpu-8g");
    has(&shown, "RDMA device mlx5_5 at 0000:05:01.0  (missing)");
    assert_eq!(
        troubles(node, "check"),
        ["fail port-missing rdma5 (mlx5_5)"]
    );

    has(
        node.ok("gpuwarden machines --forget"),
        "Detected    hgx-h200-8",
    );
    assert_eq!(node.health_check().code, 0);
}

#[test]
fn a_memory_that_came_with_another_nodes_disk_image_is_ignored() {
    let cluster = cluster(2, &draining_for("'network'"));
    make_ultra(&cluster);
    cluster.node(1).health_check();
    let other = cluster.node(2);
    other.set_dmi("Google", "Google Compute Engine");
    other.sim(|state| state.model = "NVIDIA H200".into());
    other.reboot();
    other.write(
        "/var/lib/gpuwarden/machine.json",
        cluster.node(1).ok("cat /var/lib/gpuwarden/machine.json"),
    );
    assert_eq!(other.health_check().code, 0);
}

#[test]
fn infiniband_and_ethernet_ports_are_read_from_sys() {
    let profile = "[machines.hgx-h100-8]\nnetworks = [
        { name = 'ib0', device = 'mlx5_0', rate = '400Gb/s' },
        { name = 'vpc5', device = 'enp134s0', rate = '200Gb/s' },
        { name = 'mgmt', device = 'eno1', role = 'host' }]";
    let cluster = cluster(1, &(draining_for("'network'") + profile));
    let node = cluster.node(1);
    let ib = node.add_rdma_device("mlx5_0", 1, "InfiniBand");
    let ethernet = node.add_interface("enp134s0", 2);
    let uncabled = node.add_rdma_device("mlx5_1", 3, "InfiniBand");
    node.write(&format!("{uncabled}/state"), "1: DOWN\n");
    assert_eq!(node.health_check().code, 0);
    for (folder, file, value, found) in [
        (
            &ib,
            "state",
            "2: INIT",
            &["fail port-down ib0 (mlx5_0)"][..],
        ),
        (
            &ib,
            "rate",
            "100 Gb/sec (1X NDR)",
            &["fail port-slow ib0 (mlx5_0)"],
        ),
        (
            &ib,
            "counters/link_downed",
            "10",
            &["fail link-flapping ib0 (mlx5_0)"],
        ),
        (&ib, "counters/link_downed", "0", &[]),
        (&ib, "counters/port_xmit_wait", "99999999", &[]),
        (
            &ethernet,
            "operstate",
            "down",
            &["fail port-down vpc5 (enp134s0)"],
        ),
        (&ethernet, "operstate", "unknown", &[]),
        (
            &ethernet,
            "speed",
            "100000",
            &["fail port-slow vpc5 (enp134s0)"],
        ),
        (&ethernet, "speed", "-1", &[]),
    ] {
        let path = format!("{folder}/{file}");
        let before = node.ok(&format!("cat {path}; echo '{value}' > {path}"));
        assert_eq!(troubles(node, "check"), found, "{file} {value}");
        node.write(&path, before);
    }
    for (errors, code) in [(61_000, 0), (62_000, 1)] {
        node.write(&format!("{ib}/counters/symbol_error"), errors.to_string());
        assert_eq!(node.health_check().code, code);
    }
    node.wait_for_syslog("ib0 (mlx5_0) symbol_error grew by 2000 in the last hour");

    node.configure(&format!(
        "checks = ['network']\nnetwork.timeout = '2s'\n{profile}"
    ));
    node.ok(&format!("rm {ib}/state; mkfifo {ib}/state"));
    assert_eq!(troubles(node, "check"), ["fail port-hung ib0 (mlx5_0)"]);
}
