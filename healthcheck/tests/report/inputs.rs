//! What the command reads, and where it writes.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::support::{Answer, Launch, Site};
use crate::{ALL_SAVED, troubled_site};

#[track_caller]
fn refuses(site: &Site, args: &str, words: &str) {
    let output = site.command(args).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(3), "{said}");
    assert!(said.contains(words), "{words:?} is not in {said:?}");
}

#[test]
fn with_no_file_the_latest_of_each_kind_is_reported() {
    let site = troubled_site(16);
    // The later sweep found one node busy.
    let named = site.json(&format!("report {ALL_SAVED}"));
    assert_eq!(named.list("findings").len(), 7);
    assert_eq!(site.json("report --results fleet").document, named.document);
    refuses(
        &site,
        "report --results none",
        "run `gpuwarden sweep` first",
    );
}

#[test]
fn a_sweep_of_some_nodes_does_not_hide_the_recent_faults_of_others() {
    use crate::made_up::{Fleet, save};
    let (site, whole) = (crate::support::Site::new(""), Fleet::troubled(16).sweep());
    save(&site.path("fleet/sweep-1.json"), &whole);
    for (days, verdict) in [(1, "fail"), (9, "pass")] {
        let mut part = Fleet::healthy(2).sweep();
        (part.id, part.started_at) = ("later".into(), whole.started_at + days * 24 * 3600);
        save(&site.path("fleet/sweep-2.json"), &part);
        assert_eq!(
            site.json("report --results fleet").document["verdict"],
            verdict
        );
    }
}

#[test]
fn a_saved_result_reads_the_same_however_it_travelled() {
    let site = troubled_site(16);
    for name in ALL_SAVED.split(' ') {
        let expected = site.json(&format!("report {name}")).document;
        let text = fs::read_to_string(site.path(name)).unwrap();
        let marked = format!("\u{feff}\n{}", text.replace('\n', "\r\n"));
        let wide = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let sorted = serde_json::from_str::<Value>(&text).unwrap().to_string();
        for bytes in [marked.into_bytes(), wide, sorted.into_bytes()] {
            let input = File::open(site.write("copy.txt", bytes)).unwrap();
            let piped = Answer::of(site.command("report -").stdin(input));
            assert_eq!(piped.document, expected);
            let twice = site.json(&format!("report copy.txt {name}"));
            assert_eq!(twice.document, expected);
        }
    }
}

#[test]
fn a_bad_file_is_named_with_its_cause_and_the_others_are_reported() {
    let site = troubled_site(16);
    let saved = fs::read_to_string(site.path("fleet/sweep-1.json")).unwrap();
    let newer = saved.replace("\"format\": 1", "\"format\": 9");
    site.write("page.html", "yesterday's");
    for (content, cause) in [
        (&saved[..500], "EOF while parsing"),
        (&newer, "its format is 9, not 1"),
        ("{\"schema\": 1}", "give the file that it saved"),
        ("", "holds no output of nccl-tests"),
    ] {
        site.write("bad", content);
        let answer = site.json("report bad fleet/sweep-1.json");
        assert_eq!((answer.exit, answer.list("nodes").len()), (3, 16));
        assert_eq!(answer.says(cause).first("file"), "bad");
        refuses(&site, "report bad -o page.html", cause);
        assert_eq!(fs::read(site.path("page.html")).unwrap(), b"yesterday's");
    }
}

#[test]
fn no_figure_in_a_saved_result_breaks_the_page() {
    fn scramble(value: &mut Value, random: &mut fastrand::Rng) {
        match value {
            Value::Number(number) if random.u8(..8) == 0 => {
                *value = match number.is_f64() {
                    true => json!(random.choice([0.0, -1.0, 1e-30, 1e30])),
                    false => json!(random.choice([0, 1, u32::MAX])),
                }
            }
            Value::Array(items) => {
                random.shuffle(items);
                items.retain(|_| random.u8(..8) > 0);
                items.iter_mut().for_each(|item| scramble(item, random));
            }
            Value::Object(fields) => (fields.iter_mut())
                .filter(|(key, _)| !["format", "checks_expire_at"].contains(&key.as_str()))
                .for_each(|(_, selection)| scramble(selection, random)),
            _ => {}
        }
    }
    let site = troubled_site(16);
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        for (name, copy) in ALL_SAVED.split(' ').zip(["a", "b", "c"]) {
            let mut saved = serde_json::from_slice(&fs::read(site.path(name)).unwrap()).unwrap();
            scramble(&mut saved, &mut random);
            site.write(copy, saved.to_string());
        }
        let (_, page) = site.text("report a b c");
        assert!(page.trim_end().ends_with("</html>"), "seed {seed}");
        for flaw in ["NaN", "inf%", "cannot read"] {
            assert!(!page.contains(flaw), "seed {seed}: {flaw}");
        }
    }
}

#[test]
fn too_many_runs_are_refused() {
    let site = Site::new("");
    let launch = Launch::at(478.0).on(1, 2);
    site.write("many.log", launch.text().repeat(20_001));
    refuses(&site, "report many.log", "more than 20000 runs");
}

#[test]
fn the_name_of_the_output_sets_the_format_unless_one_is_given() {
    let site = troubled_site(16);
    for (args, file, start) in [
        ("-o r.html", "r.html", "<!DOCTYPE html>"),
        ("-o r.CSV", "r.CSV", "record,source,"),
        ("-o r.json", "r.json", "{\"schema\":1,\"verdict\":\"fail\""),
        ("-o r.json --format CSV", "r.json", "record,source,"),
    ] {
        let said = format!("fail   1 switch and 3 nodes failed  [{file}]\n");
        assert_eq!(
            site.text(&format!("report --results fleet {args}")),
            (2, said)
        );
        let written = fs::read_to_string(site.path(file)).unwrap();
        assert!(written.starts_with(start), "{args}");
    }
    refuses(
        &site,
        "report --results fleet -o no/r.html",
        "cannot write no/r.html",
    );
    refuses(&site, "report --format influx", "for `metrics`");
    refuses(&site, "machines --format csv", "for `report`");
}

#[test]
fn results_are_never_overwritten() {
    let site = troubled_site(16);
    site.write("a.log", Launch::default().text());
    refuses(&site, "report a.log -o ./a.log", "would overwrite");
    let args = "report --results fleet -o fleet/sweep-1.json";
    refuses(&site, args, "would overwrite");
    assert_eq!(site.json("report a.log fleet/sweep-1.json").exit, 0);
}
