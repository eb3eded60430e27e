//! Reloading a real module, while udev and systemd act on what they see.

use crate::has;
use crate::node::{Node, on_node};

const NVPERF: &str = "--constraint=nvperf";
const SERVICES: &str = "nvidia-persistenced nvidia-fabricmanager";

/// Returns the job's output.
#[track_caller]
fn gets_counters(node: &mut Node, script: &str) -> String {
    let before = node.condition();
    let output = node.run_job(NVPERF, &format!("ncu && {script}"));
    has(&output, "COMPLETED");
    has(&output, "ncu: read the");
    assert_eq!((node.condition(), node.state()), (before, "idle".into()));
    output
}

#[track_caller]
fn is_refused(node: &mut Node, why: &str) {
    let output = node.run_job(NVPERF, "ncu");
    has(&output, "FAILED");
    has(&output, why);
}

#[test]
fn twenty_jobs_in_a_row_get_their_counters_and_then_a_slow_node_is_drained() {
    on_node(|node| {
        has(
            node.ok("ls -l /proc/$(systemctl show --value -p MainPID nvidia-dcgm)/fd"),
            "/dev/nvidia-uvm",
        );
        node.ok("nvidia-smi --power-limit=500");
        for _ in 0..20 {
            gets_counters(node, "true");
        }
        has(node.run_job("--gpus=1", "ncu"), "ERR_NVGPUCTRPERM");
        node.ok("nvidia-smi --power-limit=700");

        // The reloads have restarted the fabric manager, so the last result no longer stands.
        node.sim(|state| state.compute[1].nvlink = 0.00003);
        node.start_health_check();
        has(node.wait_for_drain(), "gpuwarden: all_reduce");
        node.sim(|state| state.compute[1] = Default::default());
        node.ok("gpuwarden undrain");
    });
}

#[test]
fn options_that_were_given_by_hand_outlast_udevs_own_loading() {
    on_node(|node| {
        node.ok("rmmod nvidia_drm; modprobe nvidia_drm modeset=1");
        for _ in 0..2 {
            has(gets_counters(node, "true"), "counters are open");
        }
        assert_eq!(
            node.ok("cat /sys/module/nvidia_drm/parameters/modeset"),
            "Y"
        );
        node.ok("rmmod nvidia_drm; modprobe nvidia_drm");
    });
}

#[test]
fn what_udev_loads_and_starts_beyond_the_earlier_state_is_taken_back() {
    on_node(|node| {
        node.ok("systemctl stop nvidia-persistenced; rmmod nvidia_drm");
        gets_counters(node, "true");
        node.ok("systemctl start nvidia-persistenced; modprobe nvidia_drm");
    });
}

#[test]
fn debians_names_for_the_modules_work_and_hide_no_upgrade() {
    on_node(|node| {
        node.ok("cp /usr/share/debian-names/nvidia.conf /etc/modprobe.d
             mount --bind /opt/debian-names/lib/modules /lib/modules");
        gets_counters(node, "true");
        node.ok("sed -i s/580.95.05/590.48.01/ /lib/modules/*/updates/nvidia-current.ko");
        is_refused(
            node,
            "driver 580.95.05 is loaded but 590.48.01 is installed",
        );
        node.ok(
            "umount --lazy /lib/modules; rm /etc/modprobe.d/nvidia.conf; udevadm control --reload",
        );
    });
}

#[test]
fn a_busy_driver_refuses_the_job_with_no_service_restarted() {
    on_node(|node| {
        node.write(
            "/etc/gpuwarden/conf.d/busy.toml",
            "[nvperf]\nbusy_timeout = '1s'",
        );
        let every_unit = format!("{SERVICES} nvidia-dcgm");
        let before = node.runs_of(&every_unit);
        node.ok("systemd-run --unit=nvtop -p Type=forking gpu-daemon nvml");
        is_refused(node, "the driver is in use by gpu-daemon (pid ");
        assert_eq!(node.runs_of(&every_unit), before);

        // Only the kernel's count shows that this one is in use.
        let before = node.runs_of(SERVICES);
        node.ok("systemctl stop nvtop; systemd-run --unit=xorg -p StandardInput=file:/dev/dri/card0 sleep infinity");
        is_refused(node, "the module nvidia_drm is in use");
        assert_eq!(node.runs_of(SERVICES), before);
        node.ok("systemctl stop xorg; rm /etc/gpuwarden/conf.d/busy.toml");
    });
}

/// As under Docker, the process that holds the driver is not in the cgroup of the unit that is listed.
#[test]
fn a_collector_in_a_container_is_no_obstacle() {
    on_node(|node| {
        node.write(
            "/run/systemd/system/dcgm-exporter.service",
            "[Service]\nType=oneshot\nRemainAfterExit=yes
             ExecStart=systemd-run --scope --unit=docker-4f1c gpu-daemon nvml
             ExecStop=systemctl stop docker-4f1c.scope",
        );
        node.ok("systemctl start dcgm-exporter");
        gets_counters(node, "true");
        node.ok("systemctl is-active docker-4f1c.scope; systemctl stop dcgm-exporter");
    });
}

#[test]
fn jobs_are_kept_to_their_own_gpus_during_and_after_a_reload() {
    const OPEN_EACH: &str =
        "for n in 0 1; do (: < /dev/nvidia$n) 2> /dev/null && echo -n +$n || echo -n -$n; done";
    on_node(|node| {
        node.write("/home/alice/open-each", OPEN_EACH);
        has(gets_counters(node, "bash open-each"), "+0+1");
        has(node.run_job("--gpus=1", "bash open-each"), "+0-1");
        has(node.alice("srun bash open-each").out, "-0-1");
        node.wait_until_idle();
    });
}

#[test]
fn a_reset_with_a_lease_open_leaves_nothing_behind() {
    on_node(|node| {
        let id = node.submit(&format!("{NVPERF} --no-requeue"), "ncu; sleep infinity");
        node.wait_until(&format!("grep -qs 'ncu: read' /home/alice/slurm-{id}.out"));
        has(node.condition(), "nvperfenabled");
        node.reboot();
        // slurmctld went down with the node, and would take minutes to miss the job.
        node.ok(&format!("scancel {id}"));
        node.wait_until_idle();
        has(node.run_job("--gpus=1", "ncu"), "ERR_NVGPUCTRPERM");
    });
}
