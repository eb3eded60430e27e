//! A site's own verdicts.

use gpuwarden_checks::registry::SECTIONS;
use gpuwarden_policy::config::{Config, Source};

use crate::*;

#[test]
fn a_site_changes_a_verdict_but_makes_no_fault_hard() {
    let config =
        "codes = { xid-94 = 'fail', xid-119 = 'warn', xid-120 = 'ignore', xid-79 = 'fail' }";
    let found = live(config, &[94, 119, 120, 79].map(|number| xid(number, "x")));
    assert_eq!(
        brief(&found),
        ["fail xid-94", "warn xid-119", "hard xid-79"]
    );
}

#[test]
fn the_end_of_a_fault_never_fails() {
    let text = "GPU recovery action changed from 0x3 (Drain P2P) to 0x0 (None)";
    assert_eq!(
        brief(&live("codes.xid-154 = 'fail'", &[xid(154, text)])),
        CLEAR
    );
}

fn complaint(code: &str) -> Option<String> {
    let source = Source {
        name: "site.toml".to_owned(),
        text: format!("[kernel_log.codes]\n'{code}' = 'warn'"),
    };
    Config::resolve(&[source], "n1", SECTIONS)
        .err()
        .map(|error| error.to_string())
}

#[test]
fn a_code_that_cannot_exist_is_refused_with_the_nearest() {
    for (wrong, right) in [
        ("xid79", "xid-79"),
        ("79", "xid-79"),
        ("XID-079", "xid-79"),
        ("xid-790", "xid-79"),
        ("xid-20034", "sxid-20034"),
        ("mlx5-helth", "mlx5-health"),
        ("fallen-off-the-bus", "fallen-off-bus"),
        ("pcie_fatal", "pcie-fatal"),
    ] {
        let complaint = complaint(wrong).unwrap();
        assert!(complaint.starts_with("site.toml:2: "), "{complaint}");
        assert!(
            complaint.ends_with(&format!("did you mean {right:?}?")),
            "{complaint}"
        );
        assert_eq!(self::complaint(right), None);
    }
}
