//! What a new user meets first: help, typos, wrong files and pipes.

mod support;

use std::fs::File;
use std::process::Stdio;

use support::Site;

/// The exit code and standard error.
fn complaint(site: &Site, args: &str) -> (i32, String) {
    let output = site.command(args).output().unwrap();
    assert!(output.stdout.is_empty(), "{args}");
    let said = String::from_utf8(output.stderr).unwrap();
    (output.status.code().unwrap(), said)
}

#[test]
fn every_command_has_help_and_answers_a_typo_with_3() {
    let site = Site::new("");
    let (mut left, mut seen) = (vec![String::new()], Vec::new());
    while let Some(command) = left.pop() {
        let (exit, help) = site.text(&format!("{command} --help"));
        let usage = format!("Usage: gpuwarden{command} ");
        assert!(exit == 0 && help.contains(&usage), "{command}: {help}");
        assert!(!help.starts_with("Usage"), "{command} has no summary");

        let (exit, said) = complaint(&site, &format!("{command} --no-such-flag"));
        assert!(exit == 3 && said.contains("--help"), "{command}: {said}");
        let answer = site.json(&format!("{command} --no-such-flag"));
        assert_eq!(answer.exit, 3, "{command}");
        assert_eq!(answer.list("findings")[0]["code"], "usage", "{command}");

        let listed = help.lines().skip_while(|line| *line != "Commands:");
        let names = listed
            .take_while(|line| !line.is_empty())
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name));
        left.extend(names.map(|name| format!("{command} {name}")));
        seen.push(command);
    }
    for command in [" sweep", " config show", " import nhc"] {
        assert!(seen.iter().any(|seen| seen == command), "{seen:?}");
    }
}

#[test]
fn a_closed_pipe_or_a_full_standard_error_keeps_the_exit_code() {
    let site = Site::new("");
    site.write("nhc.conf", support::sample("nhc.conf"));
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let full = || Stdio::from(File::create("/dev/full").unwrap());
    for (args, exit) in [
        ("--help", 0),
        ("machines", 0),
        ("import nhc nhc.conf", 0),
        ("swep", 3),
        ("machines nothing", 3),
        ("calibrate nothing", 3),
    ] {
        for stderr in [closed(), full()] {
            let status = site.command(args).stdout(closed()).stderr(stderr).status();
            assert_eq!(status.unwrap().code(), Some(exit), "{args}");
        }
    }
}

#[test]
fn a_mistake_is_answered_with_what_to_do() {
    let site = Site::new("");
    site.write("other.json", "{}");
    for (args, advice) in [
        ("calibrate other.json", "give files that a sweep saved"),
        ("calibrate --results x", "in x; run `gpuwarden sweep`"),
        ("calibrate --last 0", "1 or more"),
        ("sweep --plan --parallel 0", "1 or more"),
        ("sweep --plan --nodes=", "a value is required"),
        ("stragglers --plan --batches 0", "1 or more"),
        ("bench --plan --preset x", "[bench.presets.x]; add it"),
        ("bench --plan --library-dir x", "x is no folder"),
        ("status elsewhere", "`gpuwarden status --nodes elsewhere`"),
    ] {
        let (exit, said) = complaint(&site, args);
        assert!(exit == 3 && said.contains(advice), "{args}: {said}");
    }
}

#[test]
fn a_usage_error_is_json_however_the_format_was_typed() {
    let site = Site::new("");
    for args in ["--format JSON judge --typo", "judge --typo --format=Json"] {
        let output = site.command(args).output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).expect(args);
        assert_eq!(report["findings"][0]["code"], "usage");
    }
}
