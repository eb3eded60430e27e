//! What a job is told, and what Slurm keeps of that.

use std::collections::BTreeSet;

use gpuwarden_policy::config::{Settings, Source};
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::job::comment::{self, Entry, Kind};
use gpuwarden_policy::job::{Details, Job, JobRun, Shown, output_pattern};
use gpuwarden_policy::record::{Fault, Origin};
use gpuwarden_policy::stay::{GpuError, Part, Stay};
use proptest::prelude::*;

use crate::{lookup, repeatable, resolve};

fn any_entry() -> impl Strategy<Value = Entry> {
    let parts = (
        0..Kind::ALL.len(),
        "gpu[0-9]{1,3}",
        0..4u32,
        "(\\PC|[\\[\\]'\"\\\\|\n]|\\[gpuwarden hardware n9 run 1: x\\]){0,200}",
    );
    parts.prop_map(|(kind, node, restarts, text)| {
        Entry::new(Kind::ALL[kind], &node, restarts, &text)
    })
}

proptest! {
    #![proptest_config(repeatable())]

    #[test]
    fn a_comment_keeps_the_administrators_text_and_the_most_telling_verdict(
        theirs in "[ -~]{0,500}",
        entries in prop::collection::vec(any_entry(), 1..15),
    ) {
        let mut text = theirs.clone();
        for entry in &entries {
            text = comment::with(&text, entry).unwrap_or(text);
            prop_assert!(text.len() <= 1024 && text.starts_with(&theirs));
        }
        let kept = comment::entries(&text);
        prop_assert!(kept.iter().all(|entry| entries.contains(entry)));
        let worst = |all: &[Entry]| all.iter().map(|entry| entry.kind).max();
        prop_assert_eq!(worst(&kept), worst(&entries));
        prop_assert_eq!(comment::survives_sacctmgr(&text), comment::survives_sacctmgr(&theirs));
        // The sacctmgr of Slurm 22.05.
        prop_assert!(kept.iter().all(|entry| comment::has(&text.to_lowercase(), entry)));
    }

    #[test]
    fn a_verdict_has_nothing_that_a_database_or_a_terminal_would_obey(entry in any_entry()) {
        let text = entry.to_string();
        prop_assert!(!text.contains(|c: char| !c.is_ascii() || c.is_control() || "'\"\\|`=".contains(c)));
        prop_assert_eq!(comment::entries(&text), [entry]);
    }

    #[test]
    fn no_text_from_slurm_breaks_a_parser(text in "(\\PC|[|\n(),:-]|Nodes=n1 |GRES=gpu|\\(IDX:|\\[gpuwarden | run |[0-9]{1,12}){0,80}") {
        prop_assert!(Details::all(&text).len() <= text.lines().count());
        prop_assert!(Shown(&text).gpus_on("n1").len() <= 256);
        prop_assert!(comment::entries(&text).iter().all(|entry| entry.run > 0));
    }

    #[test]
    fn the_quick_reading_of_a_config_agrees_with_the_full_one(
        files in prop::collection::vec(prop::collection::vec((0..3usize, 0..4usize, any::<bool>()), 0..5), 1..4),
    ) {
        let line = |&(place, key, value): &(usize, usize, bool)| {
            let place = ["", "nodes.'gpu[001-009]'.", "nodes.other."][place];
            let key = ["drain.dry_run", "jobs.check", "jobs.tell", "constraints.nvperf.enabled"][key];
            format!("{place}{key} = {value}\n")
        };
        let texts = Vec::from_iter(files.iter().map(|lines| String::from_iter(lines.iter().map(line))));
        if let Ok(full) = resolve(&Vec::from_iter(texts.iter().map(String::as_str)), "gpu001") {
            let sources = Vec::from_iter(texts.into_iter().map(|text| Source { name: String::new(), text }));
            let quick = Settings::resolve_quickly(&sources, "gpu001").unwrap();
            prop_assert_eq!(format!("{:?}", (&quick.drain, &quick.jobs, quick.offered_constraints())), format!("{:?}", (&full.settings.drain, &full.settings.jobs, full.settings.offered_constraints())));
            prop_assert!(!full.settings.checks_at_jobs() || sources.iter().any(Source::may_check_at_jobs));
        }
    }
}

#[test]
fn squeue_and_scontrol_give_each_kind_of_job_its_name_and_its_gpus() {
    let squeue = "12|12|N/A|N/A|N/A|RUNNING|1|1|0|4001|4001|n1|N/A|gres:gpu:2|N/A|N/A|gpuwarden-
        12|12|3|N/A|N/A|COMPLETING|1|0|2|4001|4001|n[1-2]|N/A|gres/shard=2|N/A|N/A|a|b|c
        14|14|N/A|13|1|RUNNING|0|1|0|0|0|n3|N/A|N/A|N/A|N/A|gpuwarden-";
    let brief = |job: Details| (job.whole_name(), job.name, job.shares_gpus, job.is_ours);
    let expected = [
        ("12", "12", false, false),
        ("12_3", "12_3", true, false),
        ("13", "13+1", false, true),
    ];
    let expected = expected
        .map(|(whole, name, shares, ours)| (whole.to_owned(), name.to_owned(), shares, ours));
    assert_eq!(
        Vec::from_iter(Details::all(squeue).into_iter().map(brief)),
        expected
    );

    let shown = Shown(
        "   NodeList=n[1-3]\n     Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=nic:1(IDX:7),gpu:h100:3(IDX:0-1,4),gpu:l4:1(IDX:5)\n     Nodes=n3 CPU_IDs=0 Mem=0 GRES=",
    );
    assert_eq!(shown.gpus_on("n2"), BTreeSet::from([0, 1, 4, 5]));
    assert_eq!(shown.gpus_on("n3"), BTreeSet::new());
}

#[test]
fn an_output_pattern_matches_only_this_jobs_file() {
    let pattern = |node, output: Option<&'static str>| {
        let mut env = vec![
            ("SLURM_JOB_ID", "7"),
            ("SLURM_JOB_WORK_DIR", "/a[1]"),
            ("SLURM_NODELIST", "n[1-2]"),
            ("SLURMD_NODENAME", node),
        ];
        env.extend(output.map(|it| ("SLURM_JOB_STDOUT", it)));
        output_pattern(&Job::from_env(lookup(&env)).unwrap(), lookup(&env))
    };
    assert_eq!(pattern("n1", None).unwrap(), "/a[[]1[]]/slurm-7.out");
    assert_eq!(pattern("n1", Some("/logs/%x-%j*")).unwrap(), "/logs/*-7[*]");
    assert_eq!(
        [
            pattern("n2", None),
            pattern("n1", Some("%x.log")),
            pattern("n1", Some("%A_%a"))
        ],
        [None, None, None]
    );
}

#[test]
fn a_job_is_hit_only_by_a_fault_of_what_it_held_while_it_held_it() {
    let found = Finding::new("gpu", Verdict::Fail, "lost", "is lost")
        .diagnose(Advice::hardware(Remedy::Reboot, ""));
    let fault = Fault::new(found.clone(), Origin::Passive, 100);
    let stay = |gpus: &[u32], ended_at| Stay {
        ended_at,
        ..Stay::new(
            JobRun { id: 1, restarts: 0 },
            gpus.iter().copied().collect(),
        )
    };
    let (own, unknown) = (Part::Gpu(1), Part::OneOf(Some(2)));
    for (stay, part, kind) in [
        (stay(&[1], None), &own, Some(Kind::Hardware)),
        (stay(&[0], None), &own, None),
        (stay(&[], None), &Part::Node, Some(Kind::Hardware)),
        (stay(&[], None), &unknown, None),
        (stay(&[0], None), &unknown, Some(Kind::Possible)),
        (stay(&[0, 1], None), &unknown, Some(Kind::Hardware)),
        (stay(&[1], Some(100)), &own, Some(Kind::Hardware)),
        (stay(&[1], Some(99)), &own, Some(Kind::Possible)),
    ] {
        assert_eq!(stay.hit_by(&fault, part, false), kind, "{stay:?} {part:?}");
    }
    let mut running = stay(&[1], None);
    assert_eq!(
        running.hit_by(
            &Fault::new(found.clone(), Origin::Restore, 100),
            &own,
            false
        ),
        None
    );
    let event = Fault::new(found.clone().event(), Origin::Passive, 100);
    let checked = Stay {
        was_checked: true,
        ..stay(&[1], Some(100))
    };
    assert_eq!(checked.hit_by(&event, &own, false), None);
    assert_eq!(running.hit_by(&fault, &own, true), Some(Kind::Possible));
    let slow = Fault::new(found.clone(), Origin::Sweep, 100);
    assert_eq!(stay(&[], None).hit_by(&slow, &Part::Node, false), None);
    let error = GpuError {
        finding: Finding::new("kernel-log", Verdict::Pass, "xid-31", ""),
        is_programs: true,
    };
    assert_eq!(
        [&own, &unknown].map(|part| running.met(&error, part)),
        [Some(Kind::Program), None]
    );
    running.note(&found, Kind::Hardware);
    assert!(running.hit_by(&fault, &own, false).is_none() && running.met(&error, &own).is_none());
}
