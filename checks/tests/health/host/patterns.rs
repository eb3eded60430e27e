//! Patterns, and the files, mounts and DMI data that they are tried on.

use gpuwarden_checks::host::*;
use proptest::collection::vec;
use proptest::prelude::*;

use super::verdict;
use crate::{brief, config, refused};

fn pattern(text: &str) -> Pattern {
    Pattern::try_from(text.to_owned()).unwrap()
}

#[test]
fn wildcards_cover_the_whole_line_and_an_expression_any_part() {
    for (written, hit, miss) in [
        ("sshd:*", "sshd:x:74:/var/empty", "nosshd:x"),
        ("a**b", "a/x/b", "a/x/bc"),
        ("[^a]?", "bc", "ac"),
        ("[]a]", "]", "b"),
        ("a\\*", "a*", "ab"),
        ("/root/", "a root b", "roo t"),
        ("/^root:$/", "root:", "root:x"),
        ("/^[[:space:]]*UP\\b/", "\t UP x", " UPPER"),
        ("/dev/sda", "/dev/sda", "/dev/sda1"),
    ] {
        assert!(pattern(written).finds(hit), "{written}");
        assert!(!pattern(written).finds(miss), "{written}");
    }
}

#[test]
fn a_pattern_that_cannot_work_is_refused() {
    let file = |keys: &str| format!("[host.files.'/x']\n{keys}");
    refused(&file("matches = '/(/'"), "not a regular expression");
    refused(&file("matches = ['[a']"), "not a pattern");
    refused(&file("matches = '[[:digit:]]'"), "not a pattern");
    refused(&file("matches = 7"), "a list of patterns");
    refused(
        &file(&format!("matches = '{}'", "a".repeat(501))),
        "500 bytes",
    );
    refused(&file(&format!("matches = {:?}", ["a"; 51])), "50 patterns");
    refused(&file("access = 'rs'"), "any of r, w and x");
    refused("host.daemons.a.command = '!b'", "cannot be negated");
}

#[test]
fn a_mounts_type_source_and_options_can_be_patterns() {
    let line = "9 1 0:5 / /x rw,nosuid - nfs srv2:/vol rw,vers=3,errors=remount-ro";
    for (key, good, bad) in [
        ("type_matches", "'/^(nfs|lustre)$/'", "'!nfs*'"),
        ("source_matches", "'srv?:*'", "['srv*', '*:/home']"),
        ("options", "['nosuid', 'vers=3', '!ro']", "'vers=4*'"),
        ("options", "'/^rw,nosuid,vers=3(,|$)/'", "'!nosuid'"),
    ] {
        let judged = |value| {
            verdict(
                "mounts",
                &format!("{key} = {value}"),
                Answer::Mount(mounted_at(line, "/x")),
            )
        };
        assert_eq!(
            [judged(good), judged(bad)],
            ["pass mounted", "fail wrong-mount"],
            "{good}"
        );
    }
}

#[test]
fn each_fact_of_a_file_can_be_asked_for() {
    let facts = FileFacts {
        kind: FileKind::CharDevice,
        mode: 0o1666,
        gid: 5,
        device: (1, 3),
        age: 60,
        ..FileFacts::default()
    };
    for (good, bad) in [
        ("type = 'device'", "type = 'block-device'"),
        ("type = 'char-device'", "link = true"),
        ("mode_includes = '1006'", "mode_includes = '1007'"),
        ("gid = 5", "gid = 0"),
        ("major = 1", "major = 3"),
        ("minor = 3", "minor = 1"),
        ("not_empty = false", "not_empty = true"),
        ("max_age = '1m'", "max_age = '59s'"),
        ("min_age = '1m'", "min_age = '61s'"),
    ] {
        let judged = |keys| verdict("files", keys, Answer::File(facts.clone()));
        assert_eq!(
            [judged(good), judged(bad)],
            ["pass file-ok", "fail file-wrong"],
            "{bad}"
        );
    }
}

const DMIDECODE: &str = "# dmidecode 3.4
Table at 0x000E0000.

Handle 0x0000, DMI type 0, 26 bytes
BIOS Information
\tVersion: 1.8.2
\tCharacteristics:
\t\tUEFI is supported
\tBIOS Revision: 1.8

Handle 0x1100, DMI type 17, 92 bytes
Memory Device
\tSpeed: 4800 MT/s

Handle 0x1101, DMI type 17, 92 bytes
Memory Device
\tSpeed: Unknown
";

#[test]
fn dmi_lines_are_matched_behind_their_headings_in_the_chosen_records() {
    let judged = |keys: &str, text: &str| {
        let config = config(&format!("[host.dmi]\n{keys}"));
        brief(&dmi::judge(&config.get::<Settings>().dmi, &dmi::parse(text))[0])
    };
    for (good, bad) in [
        (
            "any = 'BIOS Information: Version: 1.8.2'",
            "any = 'Version: 1.8.2'",
        ),
        (
            "any = '*: Characteristics: UEFI*'",
            "any = '*Characteristics: BIOS Revision*'",
        ),
        (
            "'memory device' = '*4800 MT/s'",
            "'BIOS Information' = '*4800 MT/s'",
        ),
        ("17 = '!*4400 MT/s'", "17 = '!*4800 MT/s'"),
        ("0x1101 = '*Unknown'", "0x1100 = '*Unknown'"),
    ] {
        assert_eq!(
            judged(good, &DMIDECODE.replace('\n', "\r\n")),
            "pass dmi-ok",
            "{good}"
        );
        assert_eq!(judged(bad, DMIDECODE), "fail dmi-wrong", "{bad}");
    }
    let none = "# No SMBIOS nor DMI entry point found, sorry.";
    assert_eq!(judged("any = '!x'", none), "error cannot-tell");
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn an_expression_finds_what_the_regex_crate_finds(regex in "\\^?[ab!/ .-]{0,4}\\$?", line in "[ab!/ -]{0,6}") {
        let expected = regex::Regex::new(&regex).unwrap().is_match(&line);
        prop_assert_eq!(pattern(&format!("/{regex}/")).finds(&line), expected);
    }

    #[test]
    fn wildcards_find_what_the_same_expression_finds(parts in vec(prop::sample::select(&["a", "b", "*", "?", "[ab]", "[^a]"][..]), 0..6), line in "[abc]{0,6}") {
        let written = parts.concat();
        let regex = format!("^{}$", written.replace('?', ".").replace('*', ".*"));
        prop_assert_eq!(pattern(&written).finds(&line), regex::Regex::new(&regex).unwrap().is_match(&line));
    }

    #[test]
    fn escaped_text_matches_itself_alone(text in "[a*?!^/é\\[\\]\\\\-]{1,8}") {
        let escaped = pattern(&String::from_iter(text.chars().flat_map(|c| ['\\', c])));
        prop_assert!(escaped.finds(&text) && !escaped.finds(&(text + "a")));
    }

    #[test]
    fn of_a_pattern_and_its_negation_exactly_one_holds(text in "[ab*?/.\\[\\]\\\\]{0,6}", lines in vec("[ab]{0,3}", 0..4)) {
        let holds = |text: String| {
            let one = Patterns(vec![Pattern::try_from(text).ok()?]);
            Some(one.unmet(lines.iter().map(String::as_str)).is_none())
        };
        prop_assert_eq!(holds(format!("!{text}")), holds(text).map(|holds| !holds));
    }

    #[test]
    fn every_indented_dmi_line_is_kept_behind_its_title(lines in vec((1..4usize, "[a-z][a-z: ]{0,6}"), 0..8)) {
        let body = String::from_iter(lines.iter().map(|(depth, text)| "\t".repeat(*depth) + text + "\n"));
        let records = dmi::parse(&format!("\tnoise\nHandle 0x1, DMI type 9, 4 bytes\nSlot\n{body}"));
        prop_assert_eq!((records.len(), records[0].lines.len()), (1, lines.len()));
        for (line, (_, text)) in records[0].lines.iter().zip(&lines) {
            prop_assert!(line.starts_with("Slot: ") && line.ends_with(text));
        }
    }
}
