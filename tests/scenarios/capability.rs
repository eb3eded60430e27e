//! Counters by the driver's `profiler-device` capability, with no reload.

use gpuwarden_tests::sim::Effect;

use crate::*;

const DEVICE: &str = "/dev/nvidia-caps/nvidia-cap4324";
const TRACE_DEVICE: &str = "/dev/nvidia-caps/nvidia-cap4326";
const REMAKE: &str = "nvidia-modprobe -f /proc/driver/nvidia/capabilities/profiler-device";
const SHARING: &str = "#SBATCH -C nvperf\nhold; ncu";

#[test]
fn the_owner_alone_gets_counters_and_nothing_is_stopped() {
    let cluster = cluster(1, "");
    let node = rebuild(&cluster, 1, with_capability);
    let before = node.condition();
    let neighbour = cluster.sbatch_as("bob", "--gpus=4", "hold; ncu || true");
    neighbour.wait_until_held();
    let job = cluster.sbatch("--gpus=1", SHARING);
    job.wait_until_held();

    assert!(node.has(MARKER) && node.sim(|state| state.dcgm_paused));
    for device in [DEVICE, TRACE_DEVICE] {
        has(
            node.ok(&format!("getfacl {device}")),
            "user::r--\nuser:alice:r--\ngroup::---\nmask::r--\nother::---",
        );
    }
    // Any CUDA program may run this setuid helper, which would reset the permissions.
    node.ok(REMAKE);
    has(neighbour.release().completes(), CLOSED);
    has(job.release().completes(), OPEN);

    assert_eq!(node.condition(), before);
    assert_eq!(
        [node.calls_of("modprobe"), node.calls_of("systemctl stop")].concat(),
        [""; 0]
    );
    has(cluster.sbatch("--gpus=1", PROFILE).completes(), CLOSED);
}

#[test]
fn a_driver_that_lacks_the_trace_capability_still_gives_the_counters() {
    let cluster = cluster(1, "");
    let node = rebuild(&cluster, 1, with_capability);
    node.ok("rm /proc/driver/nvidia/capabilities/trace-device");
    has(cluster.sbatch("-C nvperf", PROFILE).completes(), OPEN);
}

#[test]
fn overlapping_jobs_are_counted_and_the_last_revokes() {
    let cluster = cluster(1, "");
    let node = rebuild(&cluster, 1, with_capability);
    let before = node.condition();
    let jobs = ["alice", "alice", "bob"].map(|user| cluster.sbatch_as(user, "--gpus=1", SHARING));
    jobs.iter().for_each(|job| _ = job.wait_until_held());
    let can_profile = || ["alice", "bob"].map(|user| node.sh_as(user, "ncu").code == 0);
    assert_eq!(can_profile(), [true, true]);
    for (job, afterwards) in jobs
        .iter()
        .zip([[true, true], [false, true], [false, false]])
    {
        assert!(node.has(MARKER));
        job.release().completes();
        assert_eq!(can_profile(), afterwards);
    }
    assert_eq!((node.condition(), node.has(LEASE)), (before, false));
}

#[test]
fn a_grant_that_the_site_made_itself_is_kept() {
    let cluster = cluster(1, "");
    let node = rebuild(&cluster, 1, with_capability);
    node.ok(&format!(
        "{REMAKE}; echo 'DeviceFileModify: 0' > /proc/driver/nvidia/capabilities/profiler-device
         setfacl -m u:bob:r,g:profilers:- {DEVICE}"
    ));
    let before = node.condition();
    has(cluster.sbatch("-C nvperf", PROFILE).completes(), OPEN);
    assert_eq!(node.condition(), before);
}

#[test]
fn a_device_file_that_existed_gets_its_mode_back() {
    let cluster = cluster(1, "");
    let node = rebuild(&cluster, 1, with_capability);
    node.ok(REMAKE);
    cluster.sbatch("-C nvperf", "ncu").completes();
    assert_eq!(
        node.ok(&format!("ls -l {DEVICE} | cut -d' ' -f1")),
        "cr--------"
    );
}

#[test]
fn a_dcgm_that_cannot_pause_or_has_stopped_is_no_obstacle() {
    let cluster = cluster(1, "");
    let node = rebuild(&cluster, 1, |state| state.has_capability = true);
    cluster.sbatch("-C nvperf", "ncu").completes();
    rebuild(&cluster, 1, with_capability);
    let job = cluster.sbatch("-C nvperf", "hold");
    job.wait_until_held();
    node.ok("systemctl stop nvidia-dcgm");
    job.release().completes();
    assert_eq!((node.has(LEASE), node.drain_reason()), (false, None));
}

#[test]
fn a_step_that_only_claims_success_refuses_the_job() {
    let cluster = cluster(1, "");
    let node = rebuild(&cluster, 1, with_capability);
    let before = node.condition();
    node.plant("nvidia-modprobe", Effect::DoNothing);
    has(
        cluster.sbatch("-C nvperf", PROFILE).fails(),
        "nvidia-modprobe did not make it",
    );
    assert_eq!((node.condition(), node.drain_reason()), (before, None));
}

#[test]
fn the_config_can_insist_on_a_method_or_on_the_whole_node() {
    let cluster = cluster(1, "[nvperf]\nmethod = 'capability'");
    has(
        cluster.sbatch("-C nvperf", PROFILE).fails(),
        "which this driver lacks",
    );
    let node = rebuild(&cluster, 1, with_capability);
    node.configure("[nvperf]\nmethod = 'reload'");
    cluster
        .sbatch(
            "-C nvperf",
            "grep 'AdminOnly: 0' /proc/driver/nvidia/params",
        )
        .completes();
    node.configure("[constraints.nvperf]\nwhole_node = true");
    has(
        cluster.sbatch("--gpus=1", SHARING).fails(),
        "add --exclusive",
    );
}
