//! Files, standard input, the config, exit codes and bad usage.

use std::fs::File;
use std::process::Stdio;

use crate::support::{Answer, Launch, Site, judge};
use crate::{H100, H100_MODEL, PASS, SLOW, TRUNCATED};

fn site_with_logs() -> Site {
    let site = Site::new("");
    site.write("good.log", Launch::at(470.0).text());
    site.write("near.log", Launch::at(440.0).text());
    site.write("slow.log", Launch::at(212.0).text());
    site.write("cut.log", Launch::default().header());
    site
}

#[test]
fn fail_outranks_error_which_outranks_warn() {
    let site = site_with_logs();
    for (files, exit) in [
        ("good.log", 0),
        ("near.log good.log", 1),
        ("near.log cut.log good.log", 3),
        ("cut.log slow.log near.log", 2),
    ] {
        assert_eq!(
            site.text(&format!("judge {H100} {files}")).0,
            exit,
            "{files}"
        );
    }
}

#[test]
fn text_gives_a_line_per_table_and_advice_only_once() {
    let (_, text) = site_with_logs().text(&format!("judge {H100} good.log slow.log slow.log"));
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(
        lines[0],
        "pass   all_reduce 470 GB/s at 8 GiB, limit 430  [gpu001, good.log]"
    );
    assert_eq!(
        lines[1],
        "fail   all_reduce 212 GB/s at 8 GiB, limit 430  [gpu001, slow.log]"
    );
    assert!(lines[2].starts_with("       Check the NVLinks"), "{text}");
    assert_eq!(lines[3..], [lines[1]]);
}

#[test]
fn a_dash_reads_standard_input_among_the_files() {
    let answer = site_with_logs().judge(
        Launch::at(212.0).text(),
        &format!("{H100} good.log - cut.log"),
    );
    answer.finds(&[PASS, SLOW, TRUNCATED]);
    let files: Vec<_> = answer
        .list("findings")
        .iter()
        .map(|f| f["file"].as_str())
        .collect();
    assert_eq!(files, [Some("good.log"), None, Some("cut.log")]);
    assert_eq!(answer.document["schema"], 1);
}

#[test]
fn an_unreadable_file_does_not_stop_the_others() {
    let answer = site_with_logs().json(&format!("judge {H100} absent.log . good.log"));
    answer.finds(&["error unreadable", "error unreadable", PASS]);
    assert_eq!(answer.first("file"), "absent.log");
}

#[test]
fn input_without_a_run_never_passes() {
    for input in [&b""[..], b"\n\n", b"hello\n", b"\x1f\x8b\x08\x00\xff\xfe"] {
        judge(input, H100).finds(&["error no-output"]);
    }
}

#[test]
fn the_config_gives_the_machine_and_its_environment_unless_a_flag_does() {
    let site = Site::new("machine = 'hgx-h100-8'\n[bandwidth.env]\nNCCL_NVLS_ENABLE = 0");
    let log = Launch::at(369.0).text();
    site.judge(&log, "").finds(&[PASS]).says("limit 330");
    site.judge(&log, "--env NCCL_NVLS_ENABLE=")
        .finds(&[SLOW])
        .says("limit 430");
    site.judge(log.replace(H100_MODEL, "H200"), "--machine hgx-h200-8")
        .finds(&[SLOW])
        .says("limit 430");
    site.judge(&log, "--min-busbw 3200Gb/s")
        .finds(&[SLOW])
        .says("limit 400");
}

#[test]
fn bad_usage_exits_3_and_says_what_to_write() {
    let site = site_with_logs();
    for (flags, hint) in [
        ("--min-busbw 150", "150GB/s"),
        ("--min-busbw 150gb/s", "bytes or bits"),
        ("--min-busbw 0GB/s", "above zero"),
        ("--collective all_redcue", "did you mean all_reduce"),
        ("--machine hgx-h100", "hgx-h100-8"),
        ("--nodes 0", "--nodes"),
        ("--env NCCL_ALGO", "write it like"),
        ("--env =0", "write it like"),
        ("--fast", "--fast"),
    ] {
        let args = format!("judge good.log {flags}");
        let output = site.command(&args).output().unwrap();
        assert_eq!(
            (output.status.code(), output.stdout.len()),
            (Some(3), 0),
            "{flags}"
        );
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(hint),
            "{output:?}"
        );
        assert_eq!(site.json(&args).says(hint).exit, 3);
    }
}

#[test]
fn a_reader_that_hangs_up_does_not_change_the_exit_code() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let site = site_with_logs();
    let status = site
        .command(&format!("judge {H100} good.log slow.log"))
        .stdout(writer)
        .status();
    assert_eq!(status.unwrap().code(), Some(2));
}

#[test]
fn a_report_that_cannot_be_written_is_an_error() {
    let site = site_with_logs();
    let mut command = site.command(&format!("judge {H100} good.log"));
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(
        command
            .stdout(full)
            .stderr(Stdio::null())
            .status()
            .unwrap()
            .code(),
        Some(3)
    );
}

#[test]
fn an_ordinary_json_report_needs_no_temporary_folder() {
    let site = site_with_logs();
    let mut command = site.command(&format!("judge {H100} slow.log"));
    Answer::of(command.env("TMPDIR", site.path("absent"))).finds(&[SLOW]);
}
