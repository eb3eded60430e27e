//! Each PCIe and mlx5 message, beside what looks like it.

use crate::*;

fn bus_error(driver: &str, severity: &str) -> String {
    format!("{driver} 0000:4d:00.0: PCIe Bus Error: severity={severity}, type=Transaction Layer")
}

#[test]
fn a_pcie_error_drains_if_fatal_and_on_a_gpu_nic_or_port() {
    for word in ["Uncorrected", "Uncorrectable"] {
        let (fatal, mild) = (format!("{word} (Fatal)"), format!("{word} (Non-Fatal)"));
        reads(&[bus_error("nvidia", &fatal)], "fail pcie-fatal");
        reads(&[bus_error("mlx5_core", &fatal)], "fail pcie-fatal");
        reads(&[bus_error("pcieport", &fatal)], "fail pcie-port-fatal");
        reads(&[bus_error("xhci_hcd", &fatal)], "warn pcie-other-fatal");
        reads(&[bus_error("nvidia", &mild)], "warn pcie-non-fatal");
    }
    for word in ["Corrected", "Correctable"] {
        reads(&[bus_error("nvidia", word)], "pass pcie-corrected");
    }
    reads(&["pcieport 0000:40:01.0: AER: enabled with IRQ 30"], "");
    reads(&["pcieport 0000:40:01.0: DPC: enabled with IRQ 30"], "");
    reads(
        &["pcieport 0000:40:01.0: DPC: containment event, status:0x1"],
        "warn pcie-containment",
    );
}

#[test]
fn a_root_port_is_not_blamed_for_what_it_relays() {
    for words in [
        "Uncorrected (Fatal) error received:",
        "Multiple Uncorrectable (Fatal) error message received from",
    ] {
        let relayed = format!("pcieport 0000:40:01.0: AER: {words} 0000:4d:00.0");
        let own = |driver| bus_error(driver, "Uncorrected (Fatal)");
        reads(&[&relayed, &own("nvidia")], "fail pcie-fatal");
        let found = reads(&[&relayed, &own("igb")], "warn pcie-other-fatal");
        assert!(!found[0].message.contains("times"));
        assert_eq!(
            reads(&[&relayed], "warn pcie-other-fatal")[0].subject,
            "0000:4d:00.0"
        );
        reads(&[relayed.replace("4d:00", "40:01")], "fail pcie-port-fatal");
    }
}

#[test]
fn the_firmware_s_report_counts_only_if_fatal() {
    for (severity, expected) in [("fatal", "warn pcie-other-fatal"), ("corrected", "")] {
        let lines = [
            &format!(" Error 0, type: {severity}"),
            "  device_id: 0000:4d:00.0",
        ];
        reads(
            &lines.map(|line| format!("{{2}}[Hardware Error]: {line}")),
            expected,
        );
    }
}

fn mlx5(text: &str) -> String {
    format!("mlx5_core 0000:a1:00.1: some_function:12:(pid 0): {text}")
}

#[test]
fn a_nic_drains_only_if_it_stopped_working() {
    #[rustfmt::skip]
    let cases = [
        ("device's health compromised - reached miss count", "fail mlx5-health"),
        ("Fatal error 1 detected", "fail mlx5-health"),
        ("health recovery succeeded", ""),
        ("Health issue observed, firmware internal error, severity(3) ERROR:", "warn mlx5-health-report"),
        ("Port module event[error]: module 1, Cable error, High Temperature", "fail mlx5-module-overheated"),
        ("Port module event[error]: module 1, Cable error, Unknown identifier", "warn mlx5-module-error"),
        ("Port module event: module 1, Cable plugged", ""),
        ("High temperature on sensors with bit set 0 1", "warn mlx5-temperature"),
        ("Detected insufficient power on the PCIe slot (25W).", "warn mlx5-power"),
        ("PCIe slot advertised sufficient power (75W).", ""),
        ("DESTROY_QP(0x501) timeout. Will cause a leak of a command resource", "warn mlx5-command-timeout"),
        ("ACCESS_REG(0x805) op_mod(0x0) failed, status bad operation(0x2)", "warn mlx5-command-error"),
        ("CREATE_QP(0x500) op_mod(0x0) failed, status bad parameter(0x3)", ""),
        ("126.016 Gb/s available PCIe bandwidth, limited by 8.0 GT/s PCIe x16 link", "warn pcie-link-limited"),
        ("504.112 Gb/s available PCIe bandwidth (32.0 GT/s PCIe x16 link)", ""),
    ];
    for (text, expected) in cases {
        reads(&[mlx5(text)], expected);
    }
}

#[test]
fn a_nic_that_recovered_only_warns_until_it_fails_again() {
    let (failed, recovered) = (
        mlx5("Fatal error 3 detected"),
        mlx5("health recovery succeeded"),
    );
    reads(&[&failed, &recovered], "warn mlx5-health");
    reads(&[&failed, &recovered, &failed], "fail mlx5-health");
    reads(
        &[&failed, &recovered.replace("a1", "b1")],
        "fail mlx5-health",
    );
}
