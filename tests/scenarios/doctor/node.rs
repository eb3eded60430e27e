//! The node itself: its driver, its libraries and gpuwarden's own files.

use gpuwarden_tests::sim::Service;

use super::*;
use crate::with_capability;

#[test]
fn missing_libraries_count_only_for_the_checks_that_need_them() {
    let cluster = sound(1, 0);
    let node = cluster.node(1);
    doctor(node)
        .finds(&[])
        .says("runs /opt/nccl-tests/build/all_reduce_perf");
    node.remove_nccl_tests();
    node.install_cuda();
    node.remove_library("libcublas.so.12");
    doctor(node).finds(&[]);
    node.configure(&format!(
        "{SOUND}training = {{}}\nbandwidth.nccl_tests_dir = '/opt/gone'"
    ));
    doctor(node).finds(&[
        "fail library-missing cuBLAS",
        "fail program-missing /opt/gone/all_reduce_perf",
    ]);

    node.configure(SOUND);
    node.remove_library("libnccl.so.2");
    node.ok("mkdir /opt/nccl; ln -s /usr/libexec/libsim_cuda.so /opt/nccl/libnccl.so.2");
    // The health check does not have the administrator's environment.
    visit(node, "root", "LD_LIBRARY_PATH=/opt/nccl")
        .finds(&["fail library-missing NCCL"])
        .says("bench.library_dirs");
    for line in [
        "bench.library_dirs = ['/opt/nccl']",
        "bandwidth.env.LD_LIBRARY_PATH = '/opt/nccl'",
    ] {
        node.configure(&format!("{SOUND}{line}"));
        doctor(node).finds(&[]);
    }
    node.ok("chown alice /opt/nccl");
    visit(node, "alice", "").finds(&["fail file-writable /opt/nccl"]);

    node.remove_library("libnvidia-ml.so.1");
    node.configure(&format!("checks = ['gpu']\n{SOUND}"));
    doctor(node).finds(&["fail library-missing NVML"]);
    node.configure(&format!("checks = ['host']\n{SOUND}"));
    doctor(node).finds(&[]);
}

#[test]
fn the_config_and_the_files_that_root_relies_on_are_examined() {
    let cluster = sound(1, 0);
    let node = cluster.node(1);
    let with = |more: &str| {
        node.configure(&format!("{SOUND}{more}"));
        doctor(node)
    };
    with("drain.max_nodes = 0").finds(&["warn no-budget"]);
    with("drain.max_nodes = '1%'\nmachine = 'hgx-h100-8'").finds(&[]);
    with("machine = 'hgx-a100-8'").finds(&["fail wrong-machine"]);
    with("machines.hgx-h100-8.limits = []").finds(&["warn no-limit"]);
    with("drain.dryrun = true")
        .finds(&["fail config-invalid"])
        .says("gpuwarden.toml:3");
    with("commands.a.run = ['true']\ncommands.b = { run = ['absent'], skip = true }\nhost.units = ['telegraf']").finds(&[]);
    with("commands.a.run = ['absent']\nconstraints.perf.stop_units = ['gone']").finds(&[
        "fail program-missing absent",
        "fail program-missing gone.service",
    ]);
    node.configure("constraints.nvperf.whole_node = true");
    doctor(node).finds(&["warn dry-run"]);

    node.configure(&format!("checks = ['host']\n{SOUND}"));
    assert_eq!(node.health_check().code, 0);
    doctor(node).finds(&[]).says("slurmd runs the health check");
    node.ok("touch -d '4 hours ago' /run/gpuwarden-public/watch.json");
    doctor(node).finds(&["warn healthcheck-silent"]);
    node.ok("rm /run/gpuwarden-public/watch.json; chmod g+w /etc/gpuwarden; chmod 755 /run/gpuwarden; chown bob /var/lib/gpuwarden");
    for user in ["root", "alice"] {
        visit(node, user, "")
            .finds(&[
                "fail file-writable /etc/gpuwarden/gpuwarden.toml",
                "fail file-writable /var/lib/gpuwarden",
                "fail state-open /run/gpuwarden",
            ])
            .says("chmod go-w /etc/gpuwarden`");
    }
}

#[test]
fn what_would_keep_the_driver_from_being_reloaded_is_named_unless_no_reload_is_needed() {
    let cluster = sound(1, 0);
    let node = cluster.node(1);
    // The private cluster has no systemd to put a process in a unit.
    let hold_as = |name: &str, cgroup: &str| {
        let pid = node.hold("/dev/nvidiactl", name);
        node.ok(&format!("echo 0::{cgroup} > /run/{name}.cgroup; mount --bind /run/{name}.cgroup /proc/{pid}/cgroup"));
    };
    hold_as("python3", "/system.slice/slurmstepd.scope/job_7/step_0");
    hold_as(
        "nvtop",
        "/user.slice/user-4001.slice/user@4001.service/app.slice/top.service",
    );
    hold_as("exporter", "/system.slice/dcgm-exporter.service");
    doctor(node).finds(&[]);
    hold_as("agent", "/system.slice/gpu-agent.service");
    doctor(node).finds(&["warn driver-held gpu-agent.service"]);
    node.configure(&format!(
        "{SOUND}nvperf.units = ['gpu-agent']\nnvperf.method = 'capability'"
    ));
    doctor(node).finds(&["fail no-capability"]);
    node.configure(&format!("{SOUND}nvperf.units = ['gpu-agent']"));
    hold_as("slurmd", "/system.slice/slurmd.service");
    node.sim(|state| state.installed_driver = "590.10.01".into());
    doctor(node).finds(&["warn driver-held slurmd", "warn driver-differs"]);
    node.write(
        "/proc/driver/nvidia/gpus/0000:18:00.0/numa_status",
        "Node: 1",
    );
    doctor(node).finds(&["fail no-reload"]);

    node.sim(|state| {
        with_capability(state);
        state.services.push(Service::new("gpu-agent"));
    });
    node.ok("for file in /proc/[0-9]*/cgroup; do umount $file 2>/dev/null || true; done; sed -i /^HealthCheckProgram/d /etc/slurm/slurm.conf");
    node.reboot();
    reconfigure(&cluster, &health_check_every(3600));
    node.hold("/dev/nvidiactl", "slurmd");
    doctor(node).finds(&[]).says("with no reload");

    node.ok("rm -r /proc/driver/nvidia");
    doctor(node)
        .finds(&["error cannot-tell driver, libraries and limits"])
        .says("driver is not loaded");
}
