//! Daemons, forbidden processes and strays.

use anyhow::{Context, Result, anyhow};
use gpuwarden_checks::host::processes::*;
use gpuwarden_checks::host::{first_user_id, id_in};
use proptest::prelude::*;

use crate::brief;

const ALICE: u32 = 4001;

fn uid_of(name: &str) -> Result<u32> {
    id_in("root:x:0:0\nmunge:x:105:9\nalice:x:4001:9", name).context("unknown")
}

/// A child of init, named after its program as the kernel would.
fn process(uid: u32, command: &str) -> Process {
    let program = Program {
        path: command
            .split(' ')
            .next()
            .unwrap()
            .trim_end_matches(':')
            .to_owned(),
        is_setuid: false,
    };
    let status = Status {
        parent: 1,
        real_uid: uid,
        is_zombie: false,
    };
    Process {
        pid: 0,
        uid: Some(uid).into(),
        name: String::from_iter(program.name().chars().take(15)).into(),
        command: command.to_owned().into(),
        status: Some(status).into(),
        later_status: Some(status).into(),
        program: program.into(),
        cgroups: String::new().into(),
    }
}

fn with(mut process: Process, change: impl FnOnce(&mut Status)) -> Process {
    change(process.status.get_mut().unwrap().as_mut().unwrap());
    process.later_status = process.status.clone();
    process
}

fn running(mut process: Process, path: &str, is_setuid: bool) -> Process {
    process.program = Program {
        path: path.into(),
        is_setuid,
    }
    .into();
    process
}

/// They get the pids 10, 11 and so on.
fn table(processes: impl IntoIterator<Item = Process>) -> Table {
    let numbered = processes.into_iter().zip(10..);
    Table {
        processes: numbered
            .map(|(process, pid)| Process { pid, ..process })
            .collect(),
        first_user: 1000,
    }
}

fn daemon(name: &str, keys: &str, process: Process) -> String {
    let rule: Rule = toml::from_str(keys).unwrap();
    let found = rule.find_daemon(name, &table([process]), uid_of).unwrap();
    brief(&judge_daemon(&rule, found.as_ref(), false))
}

#[test]
fn a_daemon_is_found_by_its_name_program_or_command() {
    for (name, keys, uid, command) in [
        ("munged", "", 105, "/usr/sbin/munged -f"),
        ("munged", "user = 'munge'", 105, "munged"),
        ("munged", "user = '!root'", 105, "munged"),
        ("exporter", "user = 'alice'", ALICE, "exporter"),
        ("nvidia-persistenced", "", 0, "/usr/bin/nvidia-persistenced"),
        (
            "x",
            "program = '*nvidia-persistenced'",
            0,
            "/usr/bin/nvidia-persistenced -v",
        ),
        ("x", "command = '*agent.py*'", 0, "python3 /opt/agent.py"),
        (
            "sshd",
            "program = '*sshd'",
            0,
            "sshd: /usr/sbin/sshd -D [listener] 0 of 10-100 startups",
        ),
    ] {
        assert_eq!(
            daemon(name, keys, process(uid, command)),
            "pass daemon-running",
            "{command}"
        );
    }
    let setuid = running(process(0, "exim4"), "/usr/sbin/exim4", true);
    assert_eq!(daemon("exim4", "", setuid), "pass daemon-running");
}

#[test]
fn nothing_that_a_user_can_start_passes_for_a_daemon() {
    let sshd = |uid| process(uid, "sshd");
    for keys in [
        "",
        "user = 'root'",
        "user = '!munge'",
        "program = '*sshd'",
        "command = '*sshd*'",
    ] {
        for impostor in [
            sshd(ALICE),
            with(sshd(0), |status| status.real_uid = ALICE),
            running(sshd(0), "/usr/bin/sudo", true),
            process(0, "sshd: alice [priv]"),
            with(sshd(0), |status| status.is_zombie = true),
            process(0, "gpuwarden --child paths {\"Daemon\":[\"sshd\"]}"),
            process(0, "ssh"),
        ] {
            let shown = format!("{keys} {impostor:?}");
            assert_eq!(
                daemon("sshd", keys, impostor),
                "fail daemon-down",
                "{shown}"
            );
        }
    }
    assert_eq!(
        daemon("sshd", "user = 'munge'", sshd(0)),
        "fail daemon-down"
    );
}

#[test]
fn a_lease_excuses_a_daemon_and_an_unknown_user_is_no_verdict() {
    let rule = |keys| toml::from_str::<Rule>(keys).unwrap();
    assert_eq!(brief(&judge_daemon(&rule(""), None, true)), "skip leased");
    assert_eq!(
        brief(&judge_daemon(&rule("during_leases = true"), None, true)),
        "fail daemon-down"
    );
    assert!(
        rule("user = 'rot'")
            .find_daemon("a", &table([]), uid_of)
            .is_err()
    );
}

#[test]
fn a_forbidden_process_only_warns() {
    let judged = |keys, process| {
        let rule: Rule = toml::from_str(keys).unwrap();
        let found = judge_forbidden(
            rule.find_forbidden("sshd", &table([process]), uid_of)
                .unwrap()
                .as_ref(),
        );
        assert_eq!(
            found.may_be_a_users_doing(),
            found.code == "forbidden-process"
        );
        brief(&found)
    };
    let (warn, pass) = ("warn forbidden-process", "pass not-running");
    assert_eq!(
        judged("user = '!root'", process(ALICE, "sshd: alice@pts/0")),
        warn
    );
    assert_eq!(judged("user = '!root'", process(0, "sshd")), pass);
    assert_eq!(judged("", process(ALICE, "vim sshd.c")), pass);
    assert_eq!(
        judged("command = '*sshd*'", process(ALICE, "vim sshd.c")),
        warn
    );
    assert_eq!(
        judged(
            "command = '*sshd*'",
            process(0, "gpuwarden --child paths sshd")
        ),
        pass
    );
    assert_eq!(
        judged(
            "command = '*sshd*'",
            process(ALICE, "gpuwarden --child paths sshd")
        ),
        warn
    );
    assert_eq!(
        judged(
            "",
            with(process(0, "sshd"), |status| status.is_zombie = true)
        ),
        pass
    );
}

/// The findings, and whether Slurm was asked. `owners` is `None` if it does not answer.
fn strays(keys: &str, processes: Vec<Process>, owners: Option<&[u32]>) -> (String, bool) {
    let (settings, mut asked): (Strays, _) = (toml::from_str(keys).unwrap(), false);
    let findings = judge_strays(&settings, &settings.find(&table(processes), uid_of), || {
        asked = true;
        owners
            .map(|uids| uids.iter().copied().collect())
            .ok_or(anyhow!("timed out"))
    });
    assert!(
        findings
            .iter()
            .all(|f| f.may_be_a_users_doing() == brief(f).starts_with("warn"))
    );
    (Vec::from_iter(findings.iter().map(brief)).join(", "), asked)
}

#[test]
fn a_process_outside_every_job_is_a_stray_and_only_a_suspicion_reaches_slurm() {
    const WITHOUT: &str = "without_job = true";
    const OUTSIDE: &str = "outside_job = true";
    let step = || process(0, "slurmstepd: [7.batch]");
    let own = || process(ALICE, "train");
    let child = || with(own(), |status| status.parent = 10);
    let adopted = |cgroup: &str| Process {
        cgroups: format!("0::{cgroup}/step_extern/user\n").into(),
        ..own()
    };
    let fake = || running(step(), "/usr/bin/sudo", true);
    let as_alice = |process| Process {
        uid: Some(ALICE).into(),
        ..process
    };
    let ended = || Process {
        later_status: None.into(),
        ..child()
    };
    let (none, pass, stray) = (Some(&[][..]), "pass no-strays", "warn stray-process");
    for (keys, processes, owners, expected, asked) in [
        (
            WITHOUT,
            vec![
                step(),
                child(),
                process(105, "munged"),
                process(65534, "dnsmasq"),
            ],
            none,
            pass,
            false,
        ),
        (WITHOUT, vec![step(), own(), own()], none, stray, true),
        (WITHOUT, vec![own()], Some(&[ALICE]), pass, true),
        (WITHOUT, vec![own()], None, "error cannot-tell", true),
        (WITHOUT, vec![step(), own(), child()], none, pass, false),
        (
            OUTSIDE,
            vec![step(), child(), own()],
            none,
            "warn process-outside-job",
            false,
        ),
        (
            OUTSIDE,
            vec![step(), adopted("/system.slice/slurmstepd.scope/job_7")],
            none,
            pass,
            false,
        ),
        (
            WITHOUT,
            vec![step(), adopted("/system.slice/slurmstepd.scope/job_6")],
            none,
            stray,
            true,
        ),
        (
            WITHOUT,
            vec![step(), adopted("/user.slice/user-4001.slice/job_7")],
            none,
            stray,
            true,
        ),
        (WITHOUT, vec![fake(), child()], none, stray, true),
        (
            WITHOUT,
            vec![process(ALICE, "slurmstepd: [7.batch]"), child()],
            none,
            stray,
            true,
        ),
        (WITHOUT, vec![child()], none, stray, true),
        (OUTSIDE, vec![as_alice(step()), child()], none, pass, false),
        (
            OUTSIDE,
            vec![as_alice(process(0, "sshd"))],
            none,
            pass,
            false,
        ),
        (
            OUTSIDE,
            vec![process(0, "slurmd"), child()],
            none,
            pass,
            false,
        ),
        (
            OUTSIDE,
            vec![process(0, "init"), ended()],
            none,
            pass,
            false,
        ),
        (WITHOUT, vec![ended(), own()], none, stray, true),
        (
            "without_job = true\nignore_users = ['gone', 'alice']",
            vec![own()],
            none,
            pass,
            false,
        ),
        (
            "outside_job = true\nignore_programs = 'tr*'",
            vec![own()],
            none,
            pass,
            false,
        ),
    ] {
        let shown = format!("{keys} {processes:?}");
        assert_eq!(
            strays(keys, processes, owners),
            (expected.to_owned(), asked),
            "{shown}"
        );
    }
}

#[test]
fn the_first_users_uid_comes_from_login_defs() {
    assert_eq!(
        first_user_id("#UID_MIN 7\nSYS_UID_MIN 100\nUID_MIN\t\t 500\r\nSUB_UID_MIN 9"),
        500
    );
    assert_eq!(first_user_id("UID_MIN 0"), 1000);
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn no_name_changes_what_a_status_file_says(name in "(Uid:|PPid:|State:|Z|0|\t|\r| |\\\\n){0,8}", uid: u32, threads in 1..3) {
        let text = format!("Name:\t{name}\nState:\tZ (zombie)\nPPid:\t7\nUid:\t{uid}\t0\t0\t0\nThreads:\t{threads}\n");
        prop_assert_eq!(Status::parse(&text), Some(Status { parent: 7, real_uid: uid, is_zombie: threads == 1 }));
    }
}
