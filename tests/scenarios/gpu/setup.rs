//! The GPUs' PCIe links, and the settings around them.

use gpuwarden_tests::sim::Identity;

use super::*;

const SOUND: &str = "pass healthy: 8 GPUs, driver 580.95.05\n";

fn settled() -> Cluster {
    cluster(1, &format!("{CONFIG}settle = '0s'"))
}

fn install(node: &Node, name: &str, script: &str) {
    node.write(
        &format!("/usr/bin/{name}"),
        format!("#!/bin/sh\n{script}\n"),
    );
    node.ok(&format!("chmod +x /usr/bin/{name}"));
}

#[test]
fn a_gpu_that_boots_with_fewer_lanes_drains_and_so_does_its_switch() {
    let cluster = cluster(
        1,
        &format!("machine = 'own'\n{CONFIG}[machines.own]\ngpus = 8"),
    );
    let node = cluster.node(1);
    assert_eq!(node.health_check().code, 0);
    node.sim(|state| state.compute[3].pcie.width = 8);
    node.reboot();
    node.health_check();
    node.health_check();
    assert_eq!(
        node.drain_reason().unwrap(),
        "gpuwarden: GPU 3 (0000:48:00) has PCIe x8, was x16"
    );
    node.sim(|state| state.compute[3].pcie.width = 16);
    node.undrain();

    let [root, upstream, _] = node.add_pcie_switch("0000:28:00.0", 0x25);
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
    node.write(&format!("{upstream}/current_link_width"), "4\n");
    has(
        findings(node),
        "fail pcie-width: GPU 1 (0000:28:00) has PCIe x4 at bridge 0000:26:00.0, was x16",
    );
    node.write(&format!("{root}/max_link_width"), "4\n");
    assert_eq!(findings(node), SOUND);
}

#[test]
fn acs_and_the_iommu_warn_only_on_bare_metal_without_grace() {
    let cluster = settled();
    let node = cluster.node(1);
    let [root, _, downstream] = node.add_pcie_switch("0000:28:00.0", 0x25);
    node.add_rdma_device("mlx5_0", 1, "InfiniBand");
    let [.., above_adapter] = node.add_pcie_switch("0000:01:01.0", 0x35);
    let iommu = |kind| node.write("/sys/bus/pci/devices/0000:28:00.0/iommu_group/type", kind);
    node.set_acs(&root, 0x1d);
    node.set_acs(&downstream, 0x1);
    iommu("identity\n");
    assert_eq!(findings(node), SOUND);

    node.set_acs(&downstream, 0x1d);
    node.set_acs(&above_adapter, 0x1d);
    iommu("DMA-FQ\n");
    has(
        findings(node),
        "warn acs: PCIe ACS sends GPUDirect traffic through the CPU, at bridge 0000:27:00.0 and 1 more",
    );
    has(findings(node), "warn iommu");
    node.health_check();
    assert_eq!((node.health_check().code, node.drain_reason()), (1, None));

    for (is_passed_through, has_c2c) in [(true, false), (false, true)] {
        node.sim(|state| {
            let one = |index| Identity {
                is_passed_through,
                has_c2c,
                ..state.identity(index)
            };
            state.recorded = (0..8).map(one).collect();
        });
        assert_eq!(findings(node), SOUND);
    }
}

#[test]
fn peer_memory_is_missed_only_with_an_rdma_adapter_and_the_closed_driver() {
    let cluster = settled();
    let node = cluster.node(1);
    node.ok("rmmod nvidia_peermem");
    assert_eq!(findings(node), SOUND);
    node.add_rdma_device("mlx5_0", 1, "InfiniBand");
    has(
        findings(node),
        "warn peer-memory: nvidia_peermem is not loaded",
    );
    node.ok("modprobe nvidia_peermem");
    assert_eq!(findings(node), SOUND);
    node.ok("rmmod nvidia_peermem");
    node.write(
        "/proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.95.05\n",
    );
    assert_eq!(findings(node), SOUND);
}

#[test]
fn the_fabric_manager_is_asked_its_version_again_only_after_an_upgrade() {
    let cluster = settled();
    let node = cluster.node(1);
    let upgrade = |version| {
        let script = format!("echo >> /run/asked; echo 'Fabric Manager version is : {version}'");
        install(node, "nv-fabricmanager", &script);
    };
    upgrade("580.95.05");
    assert_eq!(node.health_check().code, 0);
    node.ok("rm /run/asked");
    assert_eq!(findings(node), SOUND);
    assert!(!node.has("/run/asked"));
    upgrade("580.105.08");
    has(
        findings(node),
        "warn fabric-manager-version: the fabric manager is version 580.105.08",
    );
    // In a rack it runs on the switches, so a package that is left on the node does no harm.
    node.sim(|state| {
        state
            .health
            .iter_mut()
            .for_each(|gpu| gpu.fabric_cluster = [1; 16])
    });
    assert_eq!(findings(node), SOUND);
}

#[test]
fn imex_must_be_ready_where_its_unit_is_enabled_and_nvlink_spans_nodes() {
    let cluster = settled();
    let node = cluster.node(1);
    let wants = "/etc/systemd/system/multi-user.target.wants";
    let enable = format!("mkdir -p {wants}; ln -s /lib/systemd/system/nvidia-imex.service {wants}");
    node.ok(&enable);
    assert_eq!(findings(node), SOUND);
    node.sim(|state| {
        state
            .health
            .iter_mut()
            .for_each(|gpu| gpu.fabric_cluster = [1; 16]);
        state
            .services
            .push(gpuwarden_tests::sim::Service::new("nvidia-imex"));
    });
    has(
        findings(node),
        "warn imex: IMEX is enabled, and not running",
    );
    node.ok(&format!("rm {wants}/nvidia-imex.service"));
    assert_eq!(findings(node), SOUND);

    node.ok(&format!("{enable}; systemctl start nvidia-imex"));
    install(node, "nvidia-imex-ctl", "echo WAITING_FOR_PEERS");
    has(
        findings(node),
        "warn imex: IMEX is not ready: WAITING_FOR_PEERS",
    );
    install(node, "nvidia-imex-ctl", "exit 1");
    has(findings(node), "warn imex: IMEX does not tell its state");
    install(node, "nvidia-imex-ctl", "echo READY");
    assert_eq!(findings(node), SOUND);
    node.sim(|state| state.health[2].fabric_clique = 7);
    has(
        findings(node),
        "warn fabric-clique: the NVLink clique is not the same for all GPUs (0 + 7)",
    );
}

#[test]
fn ecc_and_the_power_limit_are_read_from_the_driver() {
    let cluster = settled();
    let node = cluster.node(1);
    node.sim(|state| {
        state.health[1].ecc_pending_off = true;
        state.gpus[6].power_limit = 350.0;
    });
    has(findings(node), "warn ecc-off: ECC will be off on GPU 1");
    has(
        findings(node),
        "warn power-limit: the power limit is down to 350 W on GPU 6",
    );
    node.sim(|state| state.health[4].ecc_off = true);
    has(findings(node), "warn ecc-off: ECC is off on GPU 4");
}
