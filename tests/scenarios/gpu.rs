//! The GPU check, through the simulated NVML: what it finds, and what it lets be.

mod cold_start;
mod hangs;
mod processes;
mod recordings;
mod setup;

use gpuwarden_tests::sim::{Health, NvmlEffect, Presence};
use serde_json::Value;

use crate::*;

const CONFIG: &str = "checks = ['gpu']\n[drain]\ndry_run = false\nconfirm_after = '0s'\n[gpu]\n";
const CHECK: &str = "gpuwarden check --format json";
const PASS: &str = "pass healthy: 8 GPUs";

fn configure(node: &Node, gpu_keys: &str) {
    node.configure(&format!("{CONFIG}{gpu_keys}"));
}

/// A line for each finding.
fn findings_of(node: &Node, command: &str) -> String {
    let out = node.sh(command).out;
    let report: Value = serde_json::from_str(&out).expect(&out);
    let line = |finding: &Value| {
        let [verdict, code, subject, message] =
            ["verdict", "code", "subject", "message"].map(|key| finding[key].as_str().unwrap());
        let fact = format!("{subject} {message}");
        format!("{verdict} {code}: {}\n", fact.trim())
    };
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

fn findings(node: &Node) -> String {
    findings_of(node, CHECK)
}

fn mend(node: &Node) {
    node.sim(|state| {
        state.health.fill(Health::default());
        state.nvml_faults.clear();
    });
}

#[test]
fn each_planted_fault_is_found_on_its_gpu() {
    let cluster = cluster(1, &format!("{CONFIG}settle = '0s'\nslowdown = '0s'"));
    let node = cluster.node(1);
    let before = node.condition();
    assert_eq!(node.health_check().code, 0);
    assert_eq!(findings(node), "pass healthy: 8 GPUs, driver 580.95.05\n");
    assert_eq!(node.condition(), before);

    type Plant = fn(&mut Health);
    let faults: [(Plant, &str); 14] = [
        (|h| h.tpc_repair_pending = true, "warn repair-pending"),
        (|h| h.channel_repair_pending = true, "warn repair-pending"),
        (|h| h.unrepairable_memory = true, "fail memory-unrepairable"),
        (|h| h.fabric_health_mask = 0xa9, "fail fabric-degraded"),
        (|h| h.fabric_health_mask = 0x9a, "fail fabric-route"),
        (|h| h.presence = Presence::Lost, "fail lost"),
        (|h| h.uncorrectable.add(1), "fail ecc-uncorrectable"),
        (|h| h.remap_failed = true, "fail remap-failed"),
        (|h| h.repair_pending = true, "warn remap-pending"),
        (|h| h.sram_threshold_exceeded = true, "fail sram-threshold"),
        (|h| h.recovery_action = 7, "fail recovery-action"),
        (|h| h.links_down = vec![17], "fail nvlink-down"),
        (|h| h.fabric_status = 23, "fail fabric"),
        (|h| h.model = Some("NVIDIA H200".into()), "fail wrong-model"),
    ];
    for (plant, found) in faults {
        node.sim(|state| plant(&mut state.health[3]));
        let findings = findings(node);
        has(&findings, &format!("{found}: GPU 3 (0000:48:00) "));
        assert_eq!(findings.matches("GPU ").count(), 1, "{findings}");
        mend(node);
    }
    node.sim(|state| state.health[3].presence = Presence::Unlisted);
    has(findings(node), "fail lost: GPU 0000:48:00 ");
    mend(node);

    let degrade = |state: &mut State| {
        let health = &mut state.health[3];
        health.clock_reasons = 0x20;
        health.pcie_replays += 1000;
        health.correctable.add(600);
        health.link_replays += 20;
        health.link_recoveries += 10;
        health.link_crc_errors += 200_000;
    };
    node.sim(degrade);
    assert_eq!(node.health_check().code, 0);
    node.sim(degrade);
    let warned = findings(node);
    for code in [
        "slowdown",
        "ecc-corrected",
        "pcie-replays",
        "nvlink-retries",
        "nvlink-crc",
    ] {
        has(&warned, &format!("warn {code}: GPU 3"));
    }
    mend(node);

    configure(node, "settle = '0s'\ndriver = '>=580.105'");
    has(
        findings(node),
        "fail driver-version: NVIDIA driver is 580.95.05",
    );
    node.ok("systemctl stop nvidia-fabricmanager");
    has(findings(node), "fail fabric: GPU 0");
    configure(node, "");
    has(findings(node), "skip starting");
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn sound_hardware_of_every_kind_passes() {
    let cluster = Cluster::start(Setup {
        cpu_nodes: 1,
        config: format!("{CONFIG}settle = '0s'"),
        ..Setup::default()
    });
    has(findings(cluster.node(2)), "skip no-gpu");
    let node = cluster.node(1);
    node.sim(|state| {
        state.health[1].correctable.add(9000);
        state.health[2].uncorrectable.aggregate = 12;
        state.health[2].remapped_rows = 5;
        state.health[2].retired_pages = [60, 2];
        state.health[3].clock_reasons = 0x116;
        state.health[4].links_asleep = vec![0, 1];
    });
    for (model, unsupported) in [
        ("NVIDIA B200", ""),
        ("NVIDIA H100 PCIe", "fabric state"),
        ("NVIDIA A100-SXM4-80GB", "fabric state"),
        (
            "NVIDIA GeForce RTX 4090",
            "ECC, row remapping, SRAM threshold, NVLink, fabric state",
        ),
        ("Tesla V100-SXM2-32GB", "SRAM threshold, fabric state"),
    ] {
        node.sim(|state| state.model = model.into());
        node.reboot();
        let findings = findings(node);
        assert!(findings.starts_with(PASS), "{model}: {findings}");
        let named = findings.split("every GPU: ").nth(1).unwrap_or_default();
        assert_eq!(named.trim(), unsupported, "{model}");
    }
    node.sim(|state| state.health[2].retired_pages = [60, 3]);
    has(findings(node), "fail retired-pages: GPU 2");

    node.sim(|state| state.model = State::new(0).model);
    node.reboot();
    node.sim(|state| state.gpus[5].mig = true);
    assert!(findings(node).starts_with(PASS));
    node.sim(|state| state.health[0].presence = Presence::Denied);
    assert!(findings(node).starts_with("skip hidden"));
    // NVML may also leave out what its caller cannot open.
    node.sim(|state| state.health[0].presence = Presence::Unlisted);
    node.ok("chmod 0 /dev/nvidia0");
    let confined = format!("setpriv --bounding-set=-dac_override {CHECK}");
    assert!(findings_of(node, &confined).starts_with("skip hidden"));
    has(findings(node), "fail missing: GPU 0000:18:00");
}

#[test]
fn a_library_that_does_not_work_never_drains() {
    let cluster = cluster(1, CONFIG);
    let node = cluster.node(1);
    let is_error = |text: &str| {
        let ran = node.health_check();
        assert_eq!(ran.code, 3, "{}", ran.out);
        has(ran.out, text);
        mend(node);
    };
    let plant = |call, gpu, effect| node.sim(|state| state.plant_in_nvml(call, gpu, effect));
    plant("nvmlDeviceGetRemappedRows", Some(2), NvmlEffect::Crash);
    is_error("died of signal 6 at nvmlDeviceGetRemappedRows GPU 2 (0000:38:00)");
    plant("nvmlDeviceGetTotalEcc", Some(2), NvmlEffect::Return(27));
    is_error("nvmlDeviceGetTotalEccErrors returned 27");
    plant("nvmlDeviceGetSram", None, NvmlEffect::Return(13));
    assert!(findings(node).starts_with(PASS), "an old driver");
    node.sim(|state| state.installed_driver = "580.105.08".into());
    is_error("nvmlInit returned 18");
    node.ok("shopt -s nullglob; rm /usr/{lib/*,lib64}/libnvidia-ml.so.[1]");
    is_error("libnvidia-ml.so.1");
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn a_reload_is_no_fault_and_hides_no_ecc_error() {
    let cluster = cluster(1, CONFIG);
    let node = cluster.node(1);
    assert_eq!(node.health_check().code, 0);
    let job = cluster.sbatch("-C nvperf --gres=gpu:8", "hold");
    job.wait_until_held();
    assert_eq!(node.health_check().code, 0);
    node.sim(|state| state.health[6].uncorrectable.add(2));
    job.release().completes();
    assert_eq!(node.sim(|state| state.health[6].uncorrectable.volatile), 0);
    assert_eq!(node.health_check().code, 2);
    has(
        node.drain_reason().unwrap(),
        "GPU 6 (0000:78:00) had 2 uncorrectable ECC errors",
    );
    node.undrain();
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn a_node_that_boots_without_a_gpu_or_loses_its_driver_fails() {
    let cluster = cluster(1, CONFIG);
    let node = cluster.node(1);
    assert_eq!(node.health_check().code, 0);
    node.reboot();
    assert_eq!(node.health_check().code, 0);
    node.sim(|state| state.gpus.truncate(7));
    // slurmd does not start while a file in gres.conf is missing.
    node.ok("sed -i s/0-7/0-6/ /etc/slurm/gres.conf");
    node.reboot();
    has(findings(node), "fail missing: 7 of 8 GPUs found");

    for unit in node.sim(|state| state.active_units()) {
        node.ok(&format!("systemctl stop {unit}"));
    }
    node.ok("modprobe -r nvidia_uvm nvidia_drm nvidia_peermem");
    has(findings(node), "fail no-driver");
    assert!(!node.has("/sys/module/nvidia"), "the check loaded it");
}
