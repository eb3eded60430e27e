//! Resetting a GPU.

use gpuwarden_tests::sim::{Client, gpu_uuid};

use super::*;
use crate::health::measurements;

#[test]
fn slurmd_has_an_ecc_error_reset_proved_and_returned_once_the_job_has_ended() {
    let cluster = unattended(&config(RESET));
    let node = cluster.node(1);
    node.wait_for_syslog("bandwidth pass");
    node.ok("nvidia-smi --power-limit=500");
    let before = node.condition();
    let job = cluster.sbatch("--gpus=1", "hold");
    job.wait_until_held();
    add_ecc_error(node, 3);

    node.wait_for_syslog("it waits because a job is still running");
    has(reason(node), "gpuwarden: [waiting] GPU 3");
    let shown = node.sh("gpuwarden repair");
    has(&shown.out, &format!("next step: reset {}", gpu_uuid(3)));
    assert_eq!((shown.code, resets(node).len()), (1, 0));
    node.forget_calls();
    job.release().completes();

    assert_eq!(events_until(node, "return"), "drain repair return");
    assert_eq!(node.drain_reason(), None);
    assert_eq!(
        resets(node),
        [format!("nvidia-smi --id={} --gpu-reset", gpu_uuid(3))]
    );
    let calls = node.calls();
    let place = |part: &str| {
        calls
            .iter()
            .position(|call| call.contains(part))
            .expect(part)
    };
    assert!(
        place("nvidia-bug-report") < place("--gpu-reset")
            && place("--gpu-reset") < place("all_reduce_perf")
    );
    lacks(calls.join("\n"), "stop nvidia-fabricmanager");
    assert_eq!((node.condition(), measurements(node)), (before, 1));
    assert_eq!(history(node, ""), "fault drained repair cleared returned");
    assert!(
        events(node)
            .iter()
            .all(|event| event["code"] == "ecc-uncorrectable")
    );
    assert!(node.has(events(node)[1]["bundles"][0].as_str().unwrap()));
}

#[test]
fn slurmd_hands_over_an_error_that_outlasts_its_attempts_and_a_person_can_return_the_node() {
    let cluster = unattended(&config(RESET));
    let node = cluster.node(1);
    node.sim(|state| state.health[3].has_bad_memory = true);
    add_ecc_error(node, 3);
    is_handed_over(node, "it has had 3 repair attempts");
    assert_eq!(
        events_until(node, "handover"),
        "drain repair repair repair handover"
    );
    assert_eq!(
        (node.sh("gpuwarden repair").code, resets(node).len()),
        (2, 3)
    );

    let status = node.sh("gpuwarden status").out;
    assert_eq!(
        status.matches("/var/lib/gpuwarden/bundles/").count(),
        2,
        "{status}"
    );
    wait_for("undrain's refusal", || {
        node.sh("gpuwarden undrain")
            .out
            .contains("still there after 3 repair attempts")
    });

    node.sim(|state| state.health[3].has_bad_memory = false);
    node.reboot();
    node.health_check();
    has(reason(node), "[needs person]");
    wait_for("undrain", || node.sh("gpuwarden undrain").code == 0);
    events_until(node, "return");
}

#[test]
fn slurmd_never_resets_a_gpu_whose_remap_failed() {
    let cluster = start(
        1,
        &(REBOOT_PROGRAM.to_owned() + &health_check_every(2)),
        &config(BOTH),
    );
    let node = cluster.node(1);
    node.sim(|state| {
        state.health[3].remap_failed = true;
        state.health[3].uncorrectable.add(1);
    });
    is_handed_over(node, "a part must be replaced");
    assert_eq!(events(node).pop().unwrap()["code"], "remap-failed");
    wait_for("repair --apply", || {
        node.sh("gpuwarden repair --apply").code == 2
    });
    assert!(resets(node).is_empty() && !node.has("/run/reboot-asked"));
}

#[test]
fn an_administrators_drain_stops_slurmds_repair() {
    let cluster = unattended(&config(RESET));
    let node = cluster.node(1);
    node.wait_for_syslog("bandwidth pass");
    let before = node.condition();
    node.plant(
        &format!("nvidia-smi --id={} --gpu-reset", gpu_uuid(0)),
        gpuwarden_tests::sim::Effect::Hang,
    );
    add_ecc_error(node, 0);
    wait_for("the reset", || !resets(node).is_empty());
    assert_eq!(json_of(node, "status")["stage"], "repairing");
    has(node.sh("gpuwarden undrain").out, "a repair is at work");
    node.ok("scontrol update nodename=n1 state=drain reason='ticket 7'");
    node.forget_calls();
    node.clear_faults();

    assert_eq!(events_until(node, "handover"), "drain repair handover");
    wait_for("the units to start again", || !node.has(LEASE));
    node.health_check();
    assert_eq!(
        (node.drain_reason().unwrap(), node.condition()),
        ("ticket 7".into(), before)
    );
    assert_eq!(measurements(node), 0);
}

#[test]
fn a_process_on_a_gpu_is_waited_for_and_a_strange_monitor_fails_the_reset() {
    let cluster = start(1, "", &config(RESET));
    let node = cluster.node(1);
    let program = node.compute(Client::Direct, 5, "python3");
    add_ecc_error(node, 3);
    node.health_check();
    has(
        node.sh("gpuwarden status").out,
        "it waits because the GPUs are in use by python3",
    );
    node.ok(&format!("kill {program}"));
    let watcher = node.ok("setpriv --reuid alice sleep infinity < /dev/nvidiactl & until grep -qx sleep /proc/$!/comm; do sleep 0.01; done; echo $!");
    node.health_check();
    has(
        node.sh("gpuwarden status").out,
        "it waits because the driver is in use by sleep",
    );
    assert!(resets(node).is_empty());
    node.ok(&format!("kill {watcher}"));
    node.monitor("nvtop");
    let before = node.condition();
    node.health_check();
    is_handed_over(node, "In use by another client");
    assert_eq!(
        (node.condition(), node.sh("pgrep -x nvtop").code),
        (before, 0)
    );
}

#[test]
fn each_generation_is_reset_by_its_own_rules() {
    let cluster = start(1, "", &config(RESET).replace("'bandwidth'", ""));
    let (one, all) = (
        format!("nvidia-smi --id={} --gpu-reset", gpu_uuid(3)),
        "nvidia-smi --gpu-reset",
    );
    let switch = "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 24007, Fatal, Link 28 sourcetrack TCEN0 crubmstore ECC DBE Error";
    for (model, has_manager, line, reset) in [
        ("NVIDIA A100-SXM4-80GB", true, None, &*one),
        ("NVIDIA A100-SXM4-80GB", false, None, all),
        ("NVIDIA A100-SXM4-80GB", true, Some(switch), all),
        ("Tesla V100-SXM2-32GB", true, None, all),
    ] {
        let node = rebuild(&cluster, 1, |state| state.model = model.into());
        node.ok("rm -rf /var/lib/gpuwarden/* /var/events");
        node.ok(&format!(
            "systemctl {} nvidia-fabricmanager",
            if has_manager { "start" } else { "stop" }
        ));
        let before = node.condition();
        node.forget_calls();
        line.map_or_else(|| add_ecc_error(node, 3), |line| node.log(0, line));
        node.health_check();
        assert_eq!(
            (resets(node), node.drain_reason()),
            (vec![reset.to_owned()], None),
            "{model}"
        );
        assert_eq!(node.condition(), before, "{model}");
        events_until(node, "return");
    }
}

#[test]
fn nothing_is_repaired_until_it_is_allowed_and_apply_takes_the_step() {
    let cluster = start(1, "", &config(RESET).replace("dry_run = false", ""));
    let node = cluster.node(1);
    has(node.ok("gpuwarden repair"), "has no fault to repair");
    add_ecc_error(node, 3);
    node.health_check();
    node.wait_for_syslog(&format!(
        "dry run (drain.dry_run), the repair would reset {}",
        gpu_uuid(3)
    ));
    has(node.sh("gpuwarden repair").out, "This is a dry run");
    has(
        node.sh("gpuwarden repair --apply").out,
        "drain.dry_run is on",
    );

    node.configure(&config(""));
    node.health_check();
    assert!(reason(node).starts_with("gpuwarden: GPU 3"));
    assert_eq!(events_until(node, "drain"), "withheld drain");
    assert_eq!(events(node)[0]["decision"]["action"], "dry-run");
    assert_eq!(events(node)[1]["needs_person"], true);
    has(node.sh("gpuwarden repair").out, "Repair is off");
    assert_eq!(json_of(node, "repair")["next"]["step"], "reset");
    assert_eq!(
        (node.sh("gpuwarden repair --apply").code, resets(node).len()),
        (3, 0)
    );

    node.configure(&config(RESET));
    assert_eq!(node.sh_as("alice", "gpuwarden repair --apply").code, 3);
    has(
        node.ok("gpuwarden repair --apply"),
        "back in service, after a repair and a retest",
    );
}

#[test]
fn a_pending_remap_is_reset_when_the_node_is_next_idle_if_the_site_asks() {
    let cluster = start(1, "", &config(RESET));
    let node = cluster.node(1);
    node.sim(|state| state.health[2].repair_pending = true);
    assert_eq!(node.health_check().code, 1);
    node.configure(&(config(RESET) + "reset_pending = true"));
    let job = cluster.sbatch("--gpus=1", "hold");
    job.wait_until_held();
    node.health_check();
    assert_eq!((node.drain_reason(), resets(node).len()), (None, 0));
    job.release().completes();
    wait_for("the node to be idle", || {
        node.ok("sinfo -h -p gpu -o %T") == "idle"
    });
    node.health_check();
    assert_eq!(events_until(node, "return"), "drain repair return");
    assert_eq!(
        (
            node.health_check().code,
            node.drain_reason(),
            resets(node).len()
        ),
        (0, None, 1)
    );
}
