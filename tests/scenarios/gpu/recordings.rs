//! Nodes that are loaded from the output of `nvidia-smi -q -x`.

use std::path::Path;

use gpuwarden_tests::sim::Recording;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MADE_UP: &str = include_str!("recording.xml");

/// With no time to settle, nothing passes as still starting.
const EVERY_DEFAULT_CHECK: &str = "gpu.settle = '0s'";

/// A node whose GPUs have been exchanged for the recorded ones, behind Slurm's back.
fn loaded(xml: &str) -> Cluster {
    let recording: Recording = xml.parse().unwrap();
    let cluster = cluster(1, EVERY_DEFAULT_CHECK);
    let node = cluster.node(1);
    for unit in node.sim(|state| state.active_units()) {
        node.ok(&format!("systemctl stop {unit}"));
    }
    node.keep_gpus(0);
    // Only the built-in engine tests a GPU alone, and the simulated CUDA needs small buffers.
    if recording.gpus.len() == 1 {
        node.install_cuda();
        node.configure(&format!("{EVERY_DEFAULT_CHECK}\nbandwidth.size = '16KiB'"));
    }
    node.sim(|state| recording.install(state));
    node.ok("test -L /etc/gpu-sim; rm -r /sys/module/nvidia* /proc/driver/nvidia /dev/nvidia*; /usr/libexec/gpu-sim");
    node.sim(|state| recording.restore_readings(state));
    cluster
}

#[track_caller]
fn passes(node: &Node, summary: &str) -> String {
    let found = findings(node);
    has(&found, &format!("pass healthy: {summary}\n"));
    let is_fine = |line: &str| line.starts_with("pass ") || line.starts_with("skip ");
    assert!(found.lines().all(is_fine), "{found}");
    found
}

#[test]
fn a_loaded_node_passes_and_reads_as_it_was_recorded() {
    let cluster = loaded(MADE_UP);
    let node = cluster.node(1);
    has(passes(node, "2 GPUs, driver 575.57.08"), "SRAM threshold");
    let metrics = node.ok("gpuwarden metrics --gpus-only --format influx");
    let second = metrics.lines().nth(1).unwrap();
    for part in [
        "uuid=GPU-f1c71005-0000-4000-8000-000000000001",
        "pci_address=000a:1b:00",
        "temperature_celsius=52",
        "power_watts=150.25",
        "power_limit_watts=1100",
        "ecc_correctable_aggregate_errors=8",
    ] {
        has(second, part);
    }
    lacks(second, "memory_temperature");
}

#[test]
fn a_fault_in_the_recording_fails_and_so_does_one_that_is_planted_later() {
    let worn = MADE_UP.replacen("<remapped_row_failure>No", "<remapped_row_failure>Yes", 1);
    let cluster = loaded(&worn);
    let node = cluster.node(1);
    has(findings(node), "fail remap-failed: GPU 0 (0009:1b:00)");
    node.sim(|state| state.health[1].recovery_action = 1);
    has(findings(node), "fail recovery-action: GPU 1 (000a:1b:00)");
}

#[test]
fn what_cannot_be_simulated_is_refused_rather_than_read_as_healthy() {
    for (from, to, because) in [
        (">Completed<", ">In Progress<", "fabric/state"),
        (">None<", ">Exorcism<", "Exorcism"),
        (">Blackwell<", ">Kepler<", "Kepler"),
        (">13<", ">many<", "GPU 1: pci/replay_counter"),
        ("gpus>2<", "gpus>3<", "2 of 3 GPUs"),
    ] {
        let refusal = MADE_UP.replace(from, to).parse::<Recording>().unwrap_err();
        has(format!("{refusal:#}"), because);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_recording_that_is_cut_short_is_refused(length in 0..MADE_UP.trim_end().len()) {
        prop_assert!(MADE_UP[..length].parse::<Recording>().is_err());
    }

    #[test]
    fn a_count_is_loaded_for_its_own_gpu(count: u32) {
        let recording: Recording = MADE_UP.replace(">13<", &format!(">{count}<")).parse().unwrap();
        let replays = recording.gpus.iter().map(|(_, _, health, _)| health.pcie_replays);
        prop_assert_eq!(Vec::from_iter(replays), [12, count]);
    }
}

/// A recording of a healthy machine passes, and fails once a fault is planted in it.
fn real_machine(name: &str, summary: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/corpus/gpus");
    let path = folder.join(name).with_extension("xml");
    let xml = std::fs::read_to_string(&path);
    let cluster = loaded(&xml.unwrap_or_else(|_| panic!("this test needs {}", path.display())));
    let node = cluster.node(1);
    passes(node, summary);
    assert_eq!(node.health_check().code, 0);
    node.sim(|state| state.compute[0].pcie.width /= 2);
    has(findings(node), " pcie-width: ");
    node.sim(|state| state.health[0].uncorrectable.add(1));
    has(findings(node), "fail ecc-uncorrectable: GPU 0");
}

macro_rules! real_machines {
    ($($name:ident: $summary:literal,)*) => {$(
        #[test]
        #[ignore = "needs ../shared/corpus"]
        fn $name() {
            real_machine(stringify!($name), $summary);
        }
    )*};
}

real_machines! {
    a100: "1 GPU, driver 570.148.08",
    b200: "8 GPUs, driver 580.105.08",
    gb200: "4 GPUs, driver 580.173.02",
    gb300: "4 GPUs, driver 580.173.02",
    h100: "8 GPUs, driver 580.105.08",
    l40s: "1 GPU, driver 595.91.07",
    t4: "1 GPU, driver 595.91.07",
}
