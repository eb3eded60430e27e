mod limits;
mod patterns;
mod processes;

use gpuwarden_checks::host;
use gpuwarden_checks::host::*;
use gpuwarden_policy::lease::Changes;
use gpuwarden_policy::values::UnitName;
use proptest::prelude::*;

use crate::{brief, config, refused};

/// The verdict on the config's only path.
fn verdict(table: &str, keys: &str, answer: Answer) -> String {
    let config = config(&format!("[host.{table}.'/x']\n{keys}"));
    let settings = config.get::<gpuwarden_checks::host::Settings>();
    brief(&judge_path(settings, &settings.questions()[0], &answer))
}

#[test]
fn a_mount_must_be_there_be_the_right_one_and_be_writable() {
    let nfs = |own: &str, shared: &str| {
        format!("9 1 0:5 / /x {own} shared:1 - nfs4 srv:/vol/ {shared},errors=remount-ro")
    };
    let trigger = "8 1 0:4 / /x rw - autofs systemd-1 rw";
    for (keys, mountinfo, expected) in [
        (
            "type = 'nfs'\nsource = 'srv:/vol'",
            nfs("rw", "rw"),
            "pass mounted",
        ),
        (
            "",
            format!("{trigger}\n{}", nfs("rw", "rw")),
            "pass mounted",
        ),
        ("", trigger.to_owned(), "fail not-mounted"),
        (
            "",
            nfs("rw", "rw").replace("/x", "/x/y"),
            "fail not-mounted",
        ),
        ("", nfs("ro", "rw"), "fail read-only"),
        ("", nfs("rw", "ro"), "fail read-only"),
        ("read_only = true", nfs("ro", "ro"), "pass mounted"),
        ("type = 'lustre'", nfs("rw", "rw"), "fail wrong-mount"),
        ("source = 'srv:/vol2'", nfs("rw", "rw"), "fail wrong-mount"),
    ] {
        let answer = Answer::Mount(mounted_at(&mountinfo, "/x"));
        assert_eq!(
            verdict("mounts", keys, answer),
            expected,
            "{keys} {mountinfo}"
        );
    }
    assert_eq!(verdict("mounts", "", Answer::Hung), "fail not-answering");
    assert_eq!(
        verdict("mounts", "", Answer::Broken("stale".into())),
        "fail io-error"
    );
    assert_eq!(
        verdict("mounts", "", Answer::CannotTell("squashed".into())),
        "error cannot-tell"
    );
}

#[test]
fn space_and_inodes_have_floors_but_a_file_system_without_inodes_lacks_none() {
    for (keys, free, inodes, expected) in [
        ("min_free = '1KiB'", 1024, (0, 9), "pass enough-space"),
        ("min_free = '1KiB'", 1023, (0, 9), "fail low-space"),
        ("min_free = '5 %'", 500, (0, 9), "pass enough-space"),
        ("min_free = '5%'", 499, (0, 9), "fail low-space"),
        ("min_free_inodes = 10", 0, (9, 99), "fail low-inodes"),
        ("min_free_inodes = '10%'", 0, (10, 100), "pass enough-space"),
        ("min_free_inodes = 10", 0, (0, 0), "pass enough-space"),
        ("", 0, (0, 0), "error cannot-tell"),
    ] {
        let answer = Answer::Space {
            bytes: (free, 10_000),
            inodes,
        };
        assert_eq!(verdict("space", keys, answer), expected, "{keys}");
    }
    assert_eq!(
        verdict("space", "min_free = '1%'", Answer::Missing),
        "error cannot-tell"
    );
}

#[test]
fn a_file_is_held_to_each_thing_that_is_asked_of_it() {
    let file = |has_text| {
        Answer::File(FileFacts {
            mode: 0o644,
            has_text,
            ..FileFacts::default()
        })
    };
    for (keys, answer, expected) in [
        (
            "type = 'file'\nmode = '644'\nuid = 0\ncontains = 'a'",
            file(true),
            "pass file-ok",
        ),
        ("type = 'directory'", file(false), "fail file-wrong"),
        ("mode = '0600'", file(false), "fail file-wrong"),
        ("uid = 1", file(false), "fail file-wrong"),
        ("contains = 'a'", file(false), "fail file-wrong"),
        ("absent = true", file(false), "fail file-wrong"),
        ("absent = true", Answer::Missing, "pass file-ok"),
        ("", Answer::Missing, "fail file-missing"),
    ] {
        assert_eq!(verdict("files", keys, answer), expected, "{keys}");
    }
}

#[test]
fn cpus_have_a_floor_unless_a_job_switched_some_off() {
    let mut leased = Changes::default();
    assert_eq!(
        brief(&judge_cpus("0-3,8,10-12\n", 8, &leased)),
        "pass enough-cpus"
    );
    assert_eq!(brief(&judge_cpus("0-6", 8, &leased)), "fail few-cpus");
    assert_eq!(brief(&judge_cpus("", 8, &leased)), "error cannot-tell");
    leased
        .files
        .insert("/sys/devices/system/cpu/smt/control".into(), "off".into());
    assert_eq!(brief(&judge_cpus("0-3", 8, &leased)), "skip leased");
}

#[test]
fn a_unit_must_run_unless_a_lease_stopped_it() {
    let unit = UnitName::try_from("nvidia-dcgm".to_owned()).unwrap();
    let mut leased = Changes::default();
    let states = ["active", "failed", "activating", "not-found"];
    let verdicts = states.map(|state| brief(&judge_unit(&unit, state, &leased)));
    assert_eq!(
        verdicts,
        [
            "pass unit-active",
            "fail unit-down",
            "fail unit-down",
            "error unit-unknown"
        ]
    );
    leased.stop_units.push(unit.clone());
    assert_eq!(
        brief(&judge_unit(&unit, "inactive", &leased)),
        "skip leased"
    );
}

#[test]
fn a_section_for_some_nodes_can_skip_a_path() {
    let text = "[host.mounts]\n'/a' = {}\n'/b' = {}\n[nodes.n1.host.mounts]\n'/a'.skip = true";
    assert_eq!(config(text).get::<host::Settings>().questions().len(), 1);
}

#[test]
fn an_ambiguous_or_outsize_setting_is_refused() {
    refused("[host.space.'/x']\nmin_free = 10", "with its unit");
    refused(
        "[host.space.'/x']\nmin_free = '110%'",
        "between 0% and 100%",
    );
    refused("[host.files.'/x']\nmode = 644", "octal digits in quotes");
    refused("[host.mounts.scratch]", "must start with /");
    refused("host.timeout = '2m'", "at most");
    let many: String = (0..251).map(|n| format!("[host.files.'/{n}']\n")).collect();
    refused(&many, "250 paths at most");
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn any_mount_point_is_found_under_the_kernels_spelling_and_no_other_is(name in "[a0-4#é \t\n\\\\-]{1,12}") {
        let escape = |c: char| if " \t\n\\".contains(c) { format!("\\{:03o}", c as u32) } else { c.into() };
        let spelt: String = name.chars().map(escape).collect();
        let source = spelt.replace('#', "\\043");
        let line = format!("9 1 0:5 / /{spelt} rw - xfs {source} rw");
        prop_assert_eq!(mounted_at(&line, &format!("/{name}")).map(|m| m.source), Some(name.clone()));
        prop_assert_eq!(mounted_at(&line, &format!("/{name}a")), None);
    }
}
