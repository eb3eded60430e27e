//! The health check under a real slurmd unit, reading a real kernel.

use gpuwarden_tests::sim::CudaEffect;

use crate::has;
use crate::node::on_node;

const WORKER: &str = "pgrep --oldest -f '^gpuwarden --child worker'";

/// slurm.conf keeps slurmd, and so its children, to one of the two cores and 200 MiB.
#[test]
fn the_detached_benchmark_has_the_whole_node_beside_a_monitor_and_gives_way_to_a_job() {
    on_node(|node| {
        node.ok("systemd-run --unit=nvtop -p Type=forking gpu-daemon nvml");
        node.sim(|state| _ = state.plant_in_cuda("ncclAllReduce", None, CudaEffect::Hang));
        node.forget_bandwidth();
        node.start_health_check();
        node.wait_until(&format!(
            "{WORKER} || ! pgrep -f '^/usr/bin/gpuwarden-healthcheck'"
        ));
        let mut limits_of = |pid: &str| {
            node.ok(&format!(
                "cd /proc/$({pid}); grep Cpus_allowed_list status; cat /sys/fs/cgroup$(cut -d: -f3 cgroup)/memory.max
                 awk '/locked memory/ {{ print $4 }}' limits"
            ))
        };
        assert_eq!(
            limits_of("pgrep -x slurmd"),
            "Cpus_allowed_list:\t0\n209715200\nunlimited"
        );
        assert_eq!(limits_of(WORKER), "Cpus_allowed_list:\t0-1\nmax\nunlimited");

        has(
            node.run_job("--gpus=2", &format!("! {}", WORKER.replace('\'', "\""))),
            "COMPLETED",
        );
        node.wait_for_log("a job arrived");
        node.sim(|state| state.cuda_faults.clear());
        node.health_check();
        has(node.ok("gpuwarden status"), "pass   bandwidth, measured");
        node.ok("systemctl stop nvtop");
    });
}

#[test]
fn an_xid_in_the_kernels_log_drains_and_the_drain_outlasts_a_reset() {
    const XID: &str = "Xid (PCI:0000:28:00): 79, pid=0, GPU has fallen off the bus.";
    on_node(|node| {
        node.ok(&format!("echo 'NVRM: {XID}' > /dev/kmsg"));
        node.health_check();
        assert_eq!(node.state(), "idle", "only the kernel's own lines count");

        node.ok(&format!("echo '{XID}' > /sys/module/nvidia/parameters/log"));
        node.start_health_check();
        let reason = node.wait_for_drain();
        has(&reason, "Xid 79");
        // slurmctld is on this machine too, and saves its state only now and then.
        node.ok("systemctl restart slurmctld");
        node.reboot();
        assert_eq!(node.wait_for_drain(), reason);
        has(node.sh("gpuwarden status").out, "Xid 79");
        node.ok("gpuwarden undrain");
        node.wait_until_idle();
    });
}

#[test]
fn a_soft_roce_port_and_a_bond_count_once_they_are_listed() {
    on_node(|node| {
        node.ok(
            "ip link add wire type veth peer name switch; ip link add bond7 type bond miimon 100
             ip link add wire2 type veth peer name switch2; ip address add 192.0.2.7/24 dev bond7
             for link in wire wire2; do ip link set $link master bond7; done
             for link in switch switch2 bond7; do ip link set $link up; done
             modprobe rdma_rxe; rdma link add rxe0 type rxe netdev bond7",
        );
        node.wait_until("grep -q ACTIVE /sys/class/infiniband/rxe0/ports/1/state");
        assert!(!node.sh("gpuwarden check network").out.contains("rxe0"));
        node.write(
            "/etc/gpuwarden/conf.d/roce.toml",
            "[machines.like-n1]\nnetworks = [{ name = 'rail0', device = 'rxe0' }, { name = 'data', device = 'bond7' }]",
        );
        let up = node.ok("gpuwarden check network");
        has(&up, "pass   rail0 (rxe0) is up");
        has(&up, "pass   data (bond7) is up");
        node.health_check();

        node.ok("ip address flush dev bond7 scope global");
        node.wait_until("! grep -q ffff:c000 /sys/class/infiniband/rxe0/ports/1/gids/[0-9]");
        has(
            node.sh("gpuwarden check network").out,
            "fail   rail0 (rxe0) has no routable RoCE v2 GID",
        );
        node.ok("ip address add 192.0.2.7/24 dev bond7; ip link set switch2 down");
        node.wait_until("grep -q down /sys/class/net/wire2/bonding_slave/mii_status");
        let degraded = node.sh("gpuwarden check network").out;
        has(
            &degraded,
            "fail   rail0 (rxe0) has the bond member wire2 down",
        );
        has(
            &degraded,
            "fail   data (bond7) has the bond member wire2 down",
        );
        assert!(!degraded.contains("GID"), "{degraded}");

        node.ok("ip link set switch down");
        node.wait_until("grep -q DOWN /sys/class/infiniband/rxe0/ports/1/state");
        let down = node.sh("gpuwarden check network").out;
        has(&down, "fail   rail0 (rxe0) is down");
        has(&down, "fail   data (bond7) is down");
        node.ok("rdma link delete rxe0; ip link delete bond7; ip link delete wire; ip link delete wire2");
        has(
            node.sh("gpuwarden check network").out,
            "fail   rail0 (rxe0) is missing",
        );
        node.ok("rm /etc/gpuwarden/conf.d/roce.toml");
        assert!(!node.sh("gpuwarden check network").out.contains("rxe0"));
    });
}

#[test]
fn a_mount_is_found_by_a_source_and_a_path_that_the_kernel_escapes() {
    on_node(|node| {
        node.ok("mkdir -p '/srv/a #1'; mount -t tmpfs 'pool#7 x' '/srv/a #1'");
        node.write(
            "/etc/gpuwarden/conf.d/mount.toml",
            "[host]\nmounts.'/srv/a #1' = { source = 'pool#7 x' }",
        );
        has(node.ok("gpuwarden check host"), "pass   /srv/a #1");
        node.ok("umount '/srv/a #1'; rm /etc/gpuwarden/conf.d/mount.toml");
    });
}
