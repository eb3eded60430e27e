//! What can be wrong with a port that is up: its GID, its PCIe link, its bond and its counters.

use crate::*;

const RAILS: &str = "[machines.hgx-h100-8]\nnetworks = [
    { name = 'rail0', device = 'mlx5_0' }, { name = 'rail1', device = 'mlx5_1' }]\n";
const NONE: [&str; 0] = [];

/// Two listed RoCE ports, and one that no profile lists. Gives their folders.
fn roce(node: &Node) -> [String; 3] {
    [0, 1, 2].map(|rail| {
        let port = node.add_rdma_device(&format!("mlx5_{rail}"), rail, "Ethernet");
        node.add_interface(&format!("eth{rail}"), rail);
        node.set_gids(&port, &format!("eth{rail}"), (rail < 2).then_some(2));
        port
    })
}

fn configure(node: &Node, more: &str) {
    node.configure(&(draining_for("'network'") + RAILS + more));
}

/// The fault drains the node, and neither `undrain` nor a reboot makes a warning of it.
fn stays_drained(node: &Node) {
    node.health_check();
    node.health_check();
    assert_ne!(node.sh("gpuwarden undrain").code, 0);
    node.reboot();
    assert_eq!(node.health_check().code, 2);
    assert_ne!(node.sh("gpuwarden undrain").code, 0);
    assert!(node.drain_reason().is_some());
}

#[test]
fn ports_that_all_lose_their_address_stay_drained() {
    let cluster = cluster(1, &(draining_for("'network'") + RAILS));
    let node = cluster.node(1);
    let ports = roce(node);
    assert_eq!(node.health_check().code, 0);
    for (rail, port) in ports.iter().enumerate() {
        node.set_gids(port, &format!("eth{rail}"), None);
    }
    stays_drained(node);
}

#[test]
fn a_gid_that_moves_drains_only_where_jobs_name_its_index() {
    let cluster = cluster(1, &(draining_for("'network'") + RAILS));
    let node = cluster.node(1);
    let ports = roce(node);
    assert_eq!(node.health_check().code, 0);
    node.set_gids(&ports[1], "eth1", None);
    assert_eq!(troubles(node, "check"), ["fail gid-missing rail1 (mlx5_1)"]);
    node.set_gids(&ports[1], "eth1", Some(4));
    assert_eq!(troubles(node, "check"), NONE);

    configure(node, "[bandwidth.env]\nNCCL_IB_GID_INDEX = '3'");
    node.health_check();
    node.health_check();
    assert_eq!(
        node.drain_reason().unwrap(),
        "gpuwarden: rail1 (mlx5_1) has its RoCE v2 GID at index 5, not 3"
    );
}

#[test]
fn ports_that_all_lack_an_address_only_warn_and_a_site_may_use_link_local_gids() {
    let cluster = cluster(1, &(draining_for("'network'") + RAILS));
    let node = cluster.node(1);
    for (rail, port) in roce(node).iter().enumerate() {
        node.set_gids(port, &format!("eth{rail}"), None);
    }
    let warnings = [
        "warn gid-missing the GID table of rail0 (mlx5_0)",
        "warn gid-missing the GID table of rail1 (mlx5_1)",
    ];
    assert_eq!(troubles(node, "check"), warnings);
    has(
        node.sh("gpuwarden check").out,
        "pass   rail0 (mlx5_0) is up",
    );
    configure(node, "[network]\ngid_index = 3");
    assert_eq!(troubles(node, "check"), warnings);
    configure(node, "[network]\ngid_index = 1");
    assert_eq!(troubles(node, "check"), NONE);
}

#[test]
fn an_adapters_pcie_width_is_judged_by_its_past_its_siblings_and_the_config() {
    let cluster = cluster(1, &(draining_for("'network'") + RAILS));
    let node = cluster.node(1);
    roce(node);
    let switches = [0, 1, 2]
        .map(|slot| node.add_pcie_switch(&format!("0000:{slot:02x}:01.0"), 0xa0 + 4 * slot));
    let lanes = |slot: u8, file: &str, width: u32| {
        node.write(
            &format!("/sys/bus/pci/devices/0000:{slot:02x}:01.0/{file}_link_width"),
            format!("{width}\n"),
        );
    };
    lanes(2, "current", 8);
    lanes(2, "max", 8);
    lanes(1, "current", 8);
    assert_eq!(
        troubles(node, "check"),
        ["warn pcie-width the slot of rail1 (mlx5_1)"]
    );
    configure(node, "[network]\npcie_width = 16");
    assert_eq!(troubles(node, "check"), ["fail pcie-width rail1 (mlx5_1)"]);

    configure(node, "");
    lanes(1, "current", 16);
    assert_eq!(node.health_check().code, 0);
    lanes(2, "current", 4);
    node.write(&format!("{}/current_link_width", switches[0][1]), "8\n");
    let found = [
        "fail pcie-width rail0 (mlx5_0)",
        "warn pcie-width the slot of mlx5_2",
    ];
    assert_eq!(troubles(node, "check"), found);
}

#[test]
fn a_bond_that_loses_a_member_fails_although_its_rdma_port_stays_active() {
    let cluster = cluster(1, &(draining_for("'network'") + RAILS));
    let node = cluster.node(1);
    let ports = roce(node);
    let second = node.add_interface("eth1b", 9);
    for (file, value) in [
        ("bond0/bonding/mode", "802.3ad 4"),
        ("bond0/bonding/slaves", "eth1 eth1b"),
        ("eth1/bonding_slave/mii_status", "up"),
        ("eth1b/bonding_slave/mii_status", "up"),
    ] {
        node.write(&format!("/sys/class/net/{file}"), format!("{value}\n"));
    }
    node.set_gids(&ports[1], "bond0", Some(2));
    assert_eq!(node.health_check().code, 0);
    node.write(&format!("{second}/bonding_slave/mii_status"), "down\n");
    assert_eq!(
        troubles(node, "check"),
        ["fail bond-degraded rail1 (mlx5_1)"]
    );
    stays_drained(node);
}

#[test]
fn full_counters_and_efas_own_are_read_from_sys() {
    let rated = RAILS.replace("'mlx5_1'", "'rdmap1s0', rate = '400Gb/s'");
    let cluster = cluster(1, &(draining_for("'network'") + &rated));
    let node = cluster.node(1);
    let infiniband = node.add_rdma_device("mlx5_0", 0, "InfiniBand");
    // Healthy adapters have this one at its maximum.
    node.write(
        &format!("{infiniband}/counters/excessive_buffer_overrun_errors"),
        "15\n",
    );
    let efa = node.add_rdma_device("rdmap1s0", 1, "Unknown");
    node.write(&format!("{efa}/rate"), "100 Gb/sec (4X EDR)\n");
    let counters = "/sys/class/infiniband/rdmap1s0/hw_counters";
    node.write(&format!("{counters}/keep_alive_rcvd"), "5000\n");
    node.write(&format!("{counters}/no_completion_cmds"), "0\n");
    assert_eq!(node.health_check().code, 0);

    node.write(&format!("{infiniband}/counters/symbol_error"), "65535\n");
    node.write(&format!("{counters}/no_completion_cmds"), "2\n");
    let found = [
        "warn counter-full a counter of rail0 (mlx5_0)",
        "warn efa-silent rail1 (rdmap1s0)",
    ];
    assert_eq!(troubles(node, "check"), found);
}
