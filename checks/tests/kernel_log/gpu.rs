//! Each message of the GPU and NVSwitch drivers, beside what looks like it.

use crate::*;

#[test]
fn xids_follow_the_catalog() {
    let classes: [(&str, &[u32]); 4] = [
        (
            "hard",
            &[
                46, 48, 62, 64, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158,
            ],
        ),
        ("fail", &[54, 74, 151]),
        ("warn", &[1, 61, 63, 92, 94, 109, 171, 176, 790]),
        ("pass", &[8, 13, 31, 32, 43, 45, 68, 69, 121, 137]),
    ];
    for (class, numbers) in classes {
        for number in numbers {
            let line = xid(*number, "pid=5, name=train, function 79");
            let found = reads(&[line], &format!("{class} xid-{number}"));
            assert_eq!(found[0].subject, GPU);
            assert!(!found[0].advice.is_empty());
        }
    }
}

#[test]
fn no_other_xid_drains() {
    let drains = |number: &u32| live("", &[xid(*number, "text")])[0].event;
    assert_eq!((0..1000).filter(drains).count(), 18);
}

#[test]
fn a_drain_reason_leads_with_the_fact() {
    let found = live("", &[lost_gpu(), lost_gpu()]);
    assert_eq!(
        found[0].fact(),
        "0000:4d:00 Xid 79: GPU has fallen off the bus (2 times)"
    );
}

#[test]
fn an_address_may_be_old_or_name_a_mig_instance() {
    for place in ["0000:4D:00", "PCI:0000:4d:00 GPU-I:03 GPU-CI:01"] {
        let found = reads(&[format!("NVRM: Xid ({place}): 95, x")], "hard xid-95");
        assert_eq!(found[0].subject, GPU);
    }
}

#[test]
fn a_recovery_action_is_the_one_after_to() {
    let reset = "0x1 (GPU Reset Required)";
    for (from, to, class) in [
        ("0x0 (None)", reset, "hard"),
        ("0x0 (None)", "0x2 (Node Reboot Required)", "hard"),
        ("0x0 (None)", "0x4 (Drain and Reset)", "hard"),
        ("0x0 (None)", "0x3 (Drain P2P)", "warn"),
        (reset, "0x12 (Unknown)", "warn"),
        (reset, "0x0 (None)", "pass"),
    ] {
        let text = format!("GPU recovery action changed from {from} to {to}");
        reads(&[xid(154, &text)], &format!("{class} xid-154"));
    }
}

#[test]
fn an_nvlink5_error_drains_only_if_fatal() {
    let line = |word, info| {
        xid(
            149,
            &format!("NETIR_LINK_EVT {word} XC1 i0 Link 04 ({info} 0x0)"),
        )
    };
    let (fatal, mild) = (
        line("Fatal  ", "0x021001c6"),
        line("Nonfatal", "0x021001c6"),
    );
    reads(&[&fatal], "hard xid-149");
    reads(&[&mild], "warn xid-149");
    reads(&[line("Fatal", "0x026001c6")], "warn xid-149");
    reads(&[line("Fatal", "0x02800011")], "warn xid-149");
    let found = reads(&[&mild, &mild, &fatal, &mild], "hard xid-149");
    assert!(found[0].message.ends_with("(line 3, 7.000000)"));
}

fn sxid(number: u32, text: &str) -> String {
    format!("nvidia-nvswitch1: SXid (PCI:0000:c4:00.0): {number}, {text}")
}

#[test]
fn an_sxid_drains_if_guide_and_driver_agree() {
    for (number, text, class) in [
        (20034, "Fatal, Link 07 LTSSM Fault Up", "hard"),
        (23009, "ingress packet parity error", "hard"),
        (10003, "Fatal, unhandled interrupt in f(1)", "fail"),
        (24007, "Non-fatal, Link 07 timeout", "warn"),
        (22013, "Non-fatal, Link 07 DLREQ", "warn"),
        (29999, "Fatal, Link 07 something new", "warn"),
        (11012, "Non-fatal, Link 07 ECC", "pass"),
    ] {
        reads(&[sxid(number, text)], &format!("{class} sxid-{number}"));
    }
}

#[test]
fn the_lines_of_an_sxid_count_once() {
    let lines = [
        "Fatal, Link 07 x",
        "Severity 1 Engine instance 07",
        "Data {0x1, 0x0}",
    ];
    let found = live("", &lines.map(|text| sxid(20034, text)));
    assert_eq!(
        found[0].fact(),
        "0000:c4:00.0 SXid 20034: NVLink went down at the NVSwitch"
    );
}

pub const THREE_LINES: [&str; 3] = [
    "NVRM: The NVIDIA GPU 0000:4d:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
];
const ONE_LINE: &str = "NVRM: GPU 0000:4d:00.0: GPU has fallen off the bus.";

#[test]
fn a_lost_gpu_is_found_in_every_form() {
    let old = "NVRM: GPU at 0000:4d:00.0 has fallen off the bus.";
    for messages in [
        &[ONE_LINE][..],
        &[old],
        &THREE_LINES,
        &[&THREE_LINES.join("\n")],
    ] {
        let found = live("", messages);
        assert_eq!(brief(&found), ["hard fallen-off-bus"]);
        assert_eq!(found[0].subject, "0000:4d:00.0");
    }
    let unsupported = "NVRM: (PCI ID: 10de:2330) installed in this system is not supported";
    reads(&[THREE_LINES[0], unsupported], "");
}

#[test]
fn a_lost_gpu_is_reported_once() {
    reads(&[&lost_gpu(), ONE_LINE], "hard xid-79");
    let other = ONE_LINE.replace("4d", "5e");
    reads(&[lost_gpu(), other], "hard xid-79, hard fallen-off-bus");
}

#[test]
fn the_gpu_driver_reports_some_faults_without_an_xid() {
    #[rustfmt::skip]
    let cases = [
        ("GPU3 nvCheckOkFailedNoLog: Check failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)", "fail reset-required"),
        ("nvAssertFailedNoLog: Assertion failed: GPU marked for reset @ a.c:1", "fail reset-required"),
        ("nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)", ""),
        ("Rate limiting GSP RPC error prints for GPU at PCI:0000:4d:00 (printing 1 of every 9).", "warn gsp-errors-suppressed"),
        ("GPU at PCI:0000:4d:00: GPU-1234", ""),
        ("knvlinkDiscoverPostRxDetLinks_GH100: Getting peer3's postRxDetLinkMask failed!", "warn nvlink-detection"),
        ("GPU 0000:4d:00.0: RmInitAdapter failed! (0x1:0x2:3)", "warn gpu-init-failed"),
        ("GPU 0000:4d:00.0: RmInitAdapter succeeded!", ""),
    ];
    for (text, expected) in cases {
        reads(&[format!("NVRM: {text}")], expected);
    }
}

#[test]
fn a_flood_of_harmless_events_cannot_hide_a_fault() {
    let mut messages: Vec<_> = (0..10_005)
        .map(|n| format!("NVRM: Xid (PCI:{n:04x}:00:00): 13, x"))
        .collect();
    messages.push(lost_gpu());
    let found = live("", &messages);
    assert_eq!(brief(&found), ["hard xid-79", "warn too-many-events"]);
    assert!(found[1].message.contains(" 5 events"));
}

#[test]
fn a_demand_for_a_reboot_drains() {
    for function in ["", "nvGpuOpsReportFatalError: "] {
        let demand = "uvm encountered global fatal error 0x60, requiring os reboot to recover.";
        reads(
            &[format!("NVRM: {function}{demand}")],
            "fail reboot-required",
        );
    }
}

#[test]
fn a_clean_up_stands_in_for_the_xid_that_it_names() {
    let after = |number| {
        xid(
            45,
            &format!("pid=7, name=a.out, Ch 00000004 caused by previous Xid {number}"),
        )
    };
    reads(&[after(149), after(149)], "warn xid-149");
    reads(&[xid(48, "x"), after(48)], "hard xid-48");
    reads(&[after(48), xid(48, "x")], "hard xid-48");
    reads(&[lost_gpu(), after(79)], "hard xid-79");
    reads(&[after(79)], "warn xid-79");
    reads(&[after(31)], "pass xid-45");
}
