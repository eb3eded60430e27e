//! What a bundle reads from nvidia-smi, and what it leaves out.

use gpuwarden_checks::bundle::{gpus, scrub};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn a_gpu_has_what_it_reports_under_either_name() {
    let xml = r#"<?xml version="1.0" ?>
        <!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
        <nvidia_smi_log>
            <gpu id="00000008:01:00.0"><serial>17</serial><platformInfo><tray_index>4</tray_index><module_id>2</module_id></platformInfo></gpu>
            <gpu id="00000009:01:00.0"><serial>N/A</serial><gpu_module_id>7</gpu_module_id><slot_number></slot_number></gpu>
        </nvidia_smi_log>"#;
    let found = gpus::parse(xml).unwrap();
    let brief = Vec::from_iter(
        found
            .iter()
            .map(|it| [&it.serial, &it.module, &it.tray, &it.slot].map(Option::as_deref)),
    );
    assert_eq!(
        brief,
        [
            [Some("17"), Some("2"), Some("4"), None],
            [None, Some("7"), None, None]
        ]
    );
    assert!(gpus::parse("Unable to determine the device handle for GPU0").is_err());
}

#[test]
fn the_hardwares_messages_stay() {
    for line in [
        "[12.000001] NVRM: GPU Board Serial Number: 1650000000001",
        "2026-01-31T12:00:00+0000 n1 kernel: nvidia-nvswitch3: SXid (PCI:0000:c3:00.0): 24007, Fatal",
        "Jan 31 12:00:00 n1 kernel: [ 12.000001] mlx5_core 0000:18:00.0: poll_health:835: Fatal error 1 detected",
        "[   12.000001] pcieport 0000:00:01.1: AER: Uncorrected (Fatal) error received",
        "[12.000001] {1}[Hardware Error]: event severity: fatal",
        "    Product Name                          : NVIDIA H100 80GB HBM3",
    ] {
        assert_eq!(scrub::text(line), format!("{line}\n"));
    }
}

#[test]
fn secrets_and_users_names_go() {
    for line in [
        "BOOT_IMAGE=/vmlinuz rd.iscsi.password=SECRET ro",
        "HF_TOKEN: SECRET",
        "[1.0] NVRM: API mismatch: the client 'SECRET' (pid 77)",
        "root=https://user:SECRET@images/root",
        "            Name                          : /opt/SECRET/python",
        "<process_name>SECRET</process_name>",
        "cannot open /home/SECRET/data",
        "[12.000001] Out of memory: Killed process 41 (SECRET)",
        "Jan 31 12:00:00 n1 kernel: audit: type=1400 comm=\"SECRET\"",
        "[12.000001] nvidia-SECRET[41]: segfault at 0",
    ] {
        assert!(!scrub::text(line).contains("SECRET"), "{line}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_part_of_a_process_name_stays_in_an_xid(name in "[Z, =]{0,15}") {
        let line = format!("[1.0] NVRM: Xid (PCI:0000:48:00): 31, pid=41, name={name}, Ch 00000008, intr 0. MMU Fault");
        let kept = scrub::text(&line);
        prop_assert!(!kept.contains('Z') && kept.contains("): 31, pid=41") && kept.contains("MMU Fault"), "{kept}");
    }
}
