//! The page, given text that looks like markup and more nodes than it draws.

use gpuwarden_policy::finding::{Finding, Verdict};
use serde_json::Value;

use crate::made_up::{Fault, Fleet, save};
use crate::page::{PHONE, open};
use crate::support::{Launch, Site};
use crate::{ALL_SAVED, troubled_site};

/// Changes every string that is free text.
pub fn taint(value: &mut Value, change: &impl Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| taint(item, change)),
        Value::Object(fields) => (fields.iter_mut())
            .filter(|(key, _)| {
                !["verdict", "cause", "remedy", "purpose", "collective"].contains(&key.as_str())
            })
            .for_each(|(_, selection)| taint(selection, change)),
        _ => {}
    }
}

#[test]
fn markup_in_any_text_stays_text() {
    const MARKUP: &str = r#""'></title><u>x</u><img/src=x>&lt;"#;
    // Small and large fleets are drawn differently.
    for nodes in [16, 130] {
        let site = troubled_site(nodes);
        for name in ALL_SAVED.split(' ') {
            let saved = std::fs::read(site.path(name)).unwrap();
            let mut saved: Value = serde_json::from_slice(&saved).unwrap();
            taint(&mut saved, &|text| format!("{MARKUP}\u{202e}{text}"));
            site.write(name, saved.to_string());
        }
        site.write("<u>.log", Launch::default().text());
        let mut browser = open(&site, &format!("{ALL_SAVED} <u>.log --title {MARKUP}"), 2);
        let page = browser.view(PHONE, "screen", "light");
        assert!(
            !page
                .nodes
                .iter()
                .any(|it| it.name == "u" || it.name == "img")
        );
        assert_eq!(page.texts("h1"), [MARKUP]);
        assert_eq!(page.texts("#actions b")[0], format!("{MARKUP} leaf4"));
        assert_eq!(page.flaws(PHONE), [""; 0]);
    }
}

#[test]
fn the_page_stops_growing_and_says_what_it_left_out() {
    let sizes = [9_000, 18_000].map(|nodes| {
        let mut sweep = Fleet::healthy(nodes).sweep();
        let slow = Fleet {
            faults: vec![(1, Fault::Slow)],
            ..Fleet::healthy(1)
        };
        let finding = &slow.sweep().findings[0];
        sweep.trials.truncate(100);
        for member in sweep.members.iter_mut().step_by(2) {
            member.verdict = Verdict::Fail;
            sweep.findings.push(Finding {
                node: Some(member.name.clone()),
                ..finding.clone()
            });
        }
        let site = Site::new("");
        save(&site.path("sweep.json"), &sweep);
        let (_, page) = site.text("report sweep.json");
        assert!(page.contains(&format!("Findings left out: {}.", nodes / 2 - 104)));
        assert!(page.contains("32 nodes not drawn"));
        page.len()
    });
    assert!(
        sizes[1] < sizes[0] * 5 / 4 && sizes[1] < 1_000_000,
        "{sizes:?}"
    );
}
