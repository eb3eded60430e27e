//! Nothing that a user can choose raises a verdict.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::gpu::THREE_LINES;
use crate::*;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "NVRM: ", "NVRM: Xid ", "Xid", "SXid (", "79", ", ", "\n", "\\x0a", "#012", " Fatal", " XC0 i0 ",
    "Link 1", " to 0x1 (", "kernel: ", "[1.000] ", "4,9,1,-;", "mlx5_core ", "0000:4d:00.0: ", "a", " ",
    "fallen off", "é", ")",
];

fn process_name() -> impl Strategy<Value = String> {
    prop::collection::vec(select(PIECES), 0..6).prop_map(|pieces| {
        let mut name = pieces.concat();
        while name.len() > 15 {
            name.pop();
        }
        name
    })
}

/// A whole message that would drain if the kernel had said it, perhaps on a line of its own.
fn file_name() -> impl Strategy<Value = String> {
    let faults = vec![
        lost_gpu(),
        THREE_LINES.join("\n"),
        THREE_LINES[2].to_owned(),
        "nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 20034, Fatal, x".to_owned(),
        "nvidia 0000:4d:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), x".to_owned(),
        "mlx5_core 0000:a1:00.0: Fatal error 1 detected".to_owned(),
        "EXT4-fs (sda1): Remounting filesystem read-only".to_owned(),
        "Memory failure: 0x1: Sending SIGBUS to a:1 due to hardware memory corruption".to_owned(),
        "NVRM: nvAssertOkFailed: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED]"
            .to_owned(),
    ];
    let before = select(&["", "\n", "\n[ 1.000000] ", "\n4,1,1,-;", " kernel: "][..]);
    (before, select(faults)).prop_map(|(before, fault)| format!("{before}{fault}\n"))
}

/// The live check, and the same message as dmesg and rsyslog save it.
fn every_reading(message: &str) -> [Vec<Finding>; 4] {
    [
        live("", &[message]),
        saved(&record(0, 1, message)),
        saved(&format!(
            "[    1.000000] {}",
            message.replace('\n', "\n               ")
        )),
        saved(&format!(
            "Mar  3 09:08:07 n1 kernel: {}",
            message.replace('\n', "#012")
        )),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_process_name_never_makes_an_xid_drain(name in process_name()) {
        for (number, text) in [
            (13, "Graphics Exception"),
            (109, "Ch 00000008, errorString CTX SWITCH TIMEOUT"),
            (145, "RLW Nonfatal XC0 i0 Link 01 (0x00000004 0x0)"),
            (154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"),
        ] {
            for found in every_reading(&xid(number, &format!("pid=7, name={name}, {text}"))) {
                prop_assert!(found.len() == 1 && !found[0].event, "{found:?}");
            }
        }
    }

    #[test]
    fn a_process_name_never_hides_a_live_fault(name in process_name()) {
        let text = format!("pid=7, name={name}, RLW Fatal XC0 i0 Link 01 (0x00000004 0x0)");
        prop_assert_eq!(brief(&live("", &[xid(145, &text)])), ["hard xid-145"]);
    }

    #[test]
    fn names_in_other_messages_are_no_events(name in process_name(), file in file_name()) {
        for message in [
            format!("{name}[7]: segfault at 0 ip 1 sp 2 error 4 in {file}[1000+1000]"),
            format!("traps: {name}[7] general protection fault ip:1 sp:2 error:0 in {file}[1+1]"),
            format!("{name} invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0"),
            format!("audit: type=1400 audit(1.0:2): name=\"{file}\" comm=\"{name}\""),
        ] {
            for found in every_reading(&message) {
                prop_assert_eq!(brief(&found), CLEAR, "{:?}", message);
            }
        }
    }

    #[test]
    fn a_damaged_line_is_read_without_a_panic(cut in 0..90usize, noise in ".{0,8}") {
        for prefix in ["4,0,1,-;", "<4>Mar  3 09:08:07 n1 kernel: [ 1.000000] "] {
            let mut line = format!("{prefix}{}", lost_gpu());
            line.insert_str(cut.min(line.len()), &noise);
            prop_assert_eq!(saved(&line).len(), 1);
            prop_assert!(!run("", &mut Cursor::default(), 2, &line).is_empty());
        }
    }
}
