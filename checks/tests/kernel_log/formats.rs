//! The ways in which a log is saved.

use crate::gpu::THREE_LINES;
use crate::*;

#[test]
fn every_prefix_gives_its_host_and_time() {
    let json = r#"{"_TRANSPORT":"kernel","_HOSTNAME":"n1","__REALTIME_TIMESTAMP":"86400000000","MESSAGE":"@"}"#;
    #[rustfmt::skip]
    let forms = [
        ("@", None, ""),
        ("    @", None, ""),
        ("[   12.500000] @", None, "12.500000"),
        ("[   12.500000][ T4242] @", None, "12.500000"),
        ("[   12.500000 <    0.000100>] @", None, "12.500000"),
        ("\x1b[32m[   12.500000] \x1b[0m@", None, "12.500000"),
        ("<4>[   12.500000] @", None, "12.500000"),
        ("[Tue Mar  3 09:08:07 2026] @", None, "Tue Mar 3 09:08:07 2026"),
        ("[Di Mär  3 09:08:07 2026] @", None, "09:08:07"),
        ("[Mar 3 09:08] @", None, "Mar 3 09:08"),
        ("[  +0.000100] @", None, "+0.000100"),
        ("kern  :err   : [   12.500000] @", None, "12.500000"),
        ("2026-03-03T09:08:07,000001+01:00 @", None, "09:08:07,000001"),
        ("4,77,12500000,-;@", None, "12.500000"),
        ("n1: [   12.500000] @", Some("n1"), "12.500000"),
        ("Mar  3 09:08:07 n1 kernel: [   12.500000] @", Some("n1"), "Mar 3 09:08:07"),
        ("Mar 03 09:08:07.000001 n1.example kernel: @", Some("n1.example"), "09:08:07.000001"),
        ("Mar 03 09:08:07 kernel: @", None, "Mar 03 09:08:07"),
        ("2026-03-03T09:08:07+0100 n1 kernel: @", Some("n1"), "09:08:07+0100"),
        ("Tue 2026-03-03 09:08:07 CET n1 kernel: @", Some("n1"), "09:08:07 CET"),
        ("[   12.500000] n1 kernel: @", Some("n1"), "12.500000"),
        ("1772525287.000001 n1 kernel: @", Some("n1"), "1772525287"),
        ("<4>1 2026-03-03T09:08:07Z n1 kernel - - - @", Some("n1"), "09:08:07Z"),
        (json, Some("n1"), "1970-01-02T00:00:00Z"),
    ];
    for (form, host, time) in forms {
        let found = saved(&form.replace('@', &lost_gpu()));
        assert_eq!(brief(&found), ["hard xid-79"], "{form}");
        assert_eq!(found[0].node.as_deref(), host, "{form}");
        assert!(found[0].message.contains(time), "{form}: {found:?}");
    }
}

#[test]
fn what_a_program_logged_does_not_count() {
    for form in [
        "Mar  3 09:08:07 n1 eve: @",
        "Mar  3 09:08:07 n1 eve: kernel: @",
        "Mar  3 09:08:07 n1 kernel[812]: @",
        "Mar  3 09:08:07 n1 eve: hello\n@",
        "Mar  3 09:08:07 @",
        "2026-03-03T09:08:07+01:00 @",
        "[   12.500000] n1 eve[5]: @",
        "<12>[   12.500000] @",
        "user  :warn  : [   12.500000] @",
        "12,77,12500000,-;@",
        r#"{"_TRANSPORT":"syslog","SYSLOG_IDENTIFIER":"kernel","MESSAGE":"@"}"#,
        r#"{"_TRANSPORT":"kernel","SYSLOG_FACILITY":"1","MESSAGE":"@"}"#,
    ] {
        let log = format!("[ 1.000000] start\n{}", form.replace('@', &lost_gpu()));
        assert_eq!(brief(&saved(&log)), CLEAR, "{form}");
    }
}

#[test]
fn a_message_of_several_lines_keeps_its_host_and_address() {
    for newline in [
        "\n                           ",
        "\n",
        "#012",
        "\nMar  3 09:08:07 n1 kernel: ",
    ] {
        let found = saved(&format!(
            "Mar  3 09:08:07 n1 kernel: {}",
            THREE_LINES.join(newline)
        ));
        assert_eq!(brief(&found), ["hard fallen-off-bus"]);
        assert_eq!(
            (found[0].node.as_deref(), &*found[0].subject),
            (Some("n1"), "0000:4d:00.0")
        );
    }
}

#[test]
fn an_unevenly_indented_paste_is_read_in_full() {
    let log = format!("[ 1.000000] start\n    [ 2.000000] {}", lost_gpu());
    assert_eq!(brief(&saved(&log)), ["hard xid-79"]);
}

#[test]
fn hosts_are_kept_apart() {
    let both = |line: &str| {
        let other = line.replace("4d", "5e");
        format!("Mar  3 09:08:07 n1 kernel: {line}\nMar  3 09:08:07 n2 kernel: {other}\n")
    };
    let log = THREE_LINES.map(both).concat() + &both("NVRM: Xid (PCI:0000:01:00): 48, x");
    let place = |found: &Finding| format!("{} {}", found.node.as_ref().unwrap(), found.subject);
    let places: Vec<_> = saved(&log).iter().map(place).collect();
    assert_eq!(
        places,
        [
            "n1 0000:4d:00.0",
            "n2 0000:5e:00.0",
            "n1 0000:01:00",
            "n2 0000:01:00"
        ]
    );
}

#[test]
fn text_without_kernel_messages_is_an_error() {
    for text in [
        "",
        "\n",
        "Dear all,\n[1] see above",
        "1,2,3\n",
        "Mar  3 09:08:07 n1 cron[1]: ok",
    ] {
        assert_eq!(brief(&saved(text)), ["error no-kernel-messages"], "{text}");
    }
    assert_eq!(
        brief(&saved("Linux version 6.8.0\nCommand line: ro")),
        CLEAR
    );
}

#[test]
fn a_locale_grep_or_a_container_runtime_hides_no_fault_and_makes_none() {
    for start in [
        "3月 03 09:08:07 n1",
        "11월 03 09:08:07 n1",
        "Thg 11 03 09:08:07 n1",
        "412:Mar  3 09:08:07 n1",
        "/var/log/kern.log.1:Mar  3 09:08:07 n1",
        "messages-20260301:412:2026-03-03T09:08:07+00:00 n1",
        "2026-03-03T09:08:07.123456789Z stdout F Mar  3 09:08:07 n1",
    ] {
        let found = saved(&format!("{start} kernel: {}", lost_gpu()));
        assert_eq!(brief(&found), ["hard xid-79"], "{start}");
        assert_eq!(found[0].node.as_deref(), Some("n1"));
        let found = saved(&format!("{start} alice: kernel: {}", lost_gpu()));
        assert_eq!(brief(&found), ["error no-kernel-messages"], "{start}");
    }
    let found = saved(&format!("dmesg.txt:88:[ 7.000000] {}", lost_gpu()));
    assert_eq!(brief(&found), ["hard xid-79"]);
}
