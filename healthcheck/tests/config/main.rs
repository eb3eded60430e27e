//! `gpuwarden config` and `gpuwarden import`, from the outside.

mod check;
mod examples;
mod import_chs;
mod import_cloudai;
mod import_nhc;
mod saved_otherwise;
mod show;
#[path = "../support/mod.rs"]
mod support;

use gpuwarden_fleet::SECTIONS;
use gpuwarden_policy::config::{Config, Source};
use support::{Answer, Site, sample};

/// An import whose config has passed `config check`.
struct Import {
    config: String,
    notes: String,
}

/// `command` is the tool's name and any options.
fn import(command: &str, text: &str) -> Import {
    let site = Site::new("");
    site.write("theirs", text);
    let output = site
        .command(&format!("import {command} theirs"))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    let [config, notes] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Site::new(&config)
        .json("config check")
        .finds(&["pass valid"]);
    Import { config, notes }
}

fn refusal(command: &str, text: &str) -> Answer {
    let site = Site::new("");
    site.write("theirs", text);
    let answer = site.json(&format!("import {command} theirs"));
    assert_eq!(answer.exit, 3, "{}", answer.document);
    answer
}

impl Import {
    /// Apart from the dry run, which all but a preset begin in.
    #[track_caller]
    fn is(&self, expected: &str) -> &Import {
        let mut own: toml::Table = self.config.parse().unwrap();
        if own.keys().any(|key| key != "bench") {
            assert_eq!(
                own.remove("drain").unwrap().to_string(),
                "{ dry_run = true }"
            );
        }
        assert_eq!(own, expected.parse().unwrap(), "{}", self.config);
        self
    }

    /// One line of the notes has all these parts.
    #[track_caller]
    fn notes(&self, parts: &[&str]) -> &Import {
        let is_it = |line: &str| parts.iter().all(|part| line.contains(part));
        assert!(
            self.notes.lines().any(is_it),
            "{parts:?} is not in:\n{}",
            self.notes
        );
        self
    }

    fn on(&self, node: &str) -> Config {
        let source = Source {
            name: "imported".into(),
            text: self.config.clone(),
        };
        Config::resolve(&[source], node, &SECTIONS).unwrap()
    }
}
