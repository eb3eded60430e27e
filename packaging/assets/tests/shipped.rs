//! The files that are shipped, and what `cargo install` needs.

use std::process::Command;

use gpuwarden_fleet::SECTIONS;
use gpuwarden_policy::config::{Config, Source};

const EXAMPLE: &str = include_str!("../../share/gpuwarden.example.toml");

fn resolve(text: &str, node: &str) -> Config {
    let (name, text) = ("the example".into(), text.into());
    Config::resolve(&[Source { name, text }], node, &SECTIONS).unwrap()
}

#[test]
fn the_example_config_changes_no_default() {
    let settings = |text| format!("{:?}", resolve(text, "gpu001").settings);
    assert_eq!(settings(EXAMPLE), settings(""));
}

#[test]
fn the_example_config_parses_with_its_settings_switched_on() {
    let switched_on: Vec<&str> = EXAMPLE
        .lines()
        .filter(|line| !line.starts_with("# "))
        .map(|line| line.trim_start_matches('#'))
        .collect();
    let is_dry_run = |node| {
        resolve(&switched_on.join("\n"), node)
            .settings
            .drain
            .dry_run
    };
    assert!(!is_dry_run("gpu001"));
    assert!(is_dry_run("gpu129"));
}

#[test]
fn the_command_builds_without_slurms_headers_or_a_c_library() {
    let arguments = "tree --locked -p gpuwarden --edges normal,build --prefix none";
    let tree = Command::new(env!("CARGO"))
        .args(arguments.split(' '))
        .output();
    let tree = String::from_utf8(tree.unwrap().stdout).unwrap();
    let crates: Vec<&str> = tree.lines().flat_map(|l| l.split(' ').next()).collect();
    assert!(crates.contains(&"gpuwarden-policy"), "{tree}");
    for unwanted in ["gpuwarden-spank", "bindgen", "cc", "cmake", "pkg-config"] {
        assert!(!crates.contains(&unwanted), "it depends on {unwanted}");
    }
}

#[test]
fn the_timer_runs_a_command_line_that_gpuwarden_takes() {
    let unit = include_str!("../../systemd/gpuwarden-sweep.service");
    let line = unit.lines().find_map(|l| l.strip_prefix("ExecStart="));
    let parsed = gpuwarden::cli::command().try_get_matches_from(line.unwrap().split(' '));
    assert_eq!(parsed.unwrap().subcommand_name(), Some("sweep"));
}
