use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::record::EventKind::*;
use gpuwarden_policy::record::Input;

use crate::node::*;

#[test]
fn the_history_tells_a_faults_whole_story_once() {
    let mut node = node("");
    node.slurm.set("n1", "idle+maintenance", "none");
    node.runs(&[xid, xid, quiet]);
    node.resume();
    node.runs(&[quiet, quiet]);
    node.boot += 1;
    node.runs(&[quiet]);
    node.resume();
    node.runs(&[quiet, quiet]);
    let kinds = Vec::from_iter(node.record.events.iter().map(|event| event.kind));
    assert_eq!(
        kinds,
        [Fault, Withheld, Drained, Rebooted, Cleared, Returned]
    );
    assert_eq!(node.record.events[0].gpu.as_deref(), Some("GPU-a"));
}

#[test]
fn a_full_history_keeps_a_gpus_events_however_often_something_else_fails() {
    let mut node = node("");
    node.settings.dry_run = true;
    node.run(&[xid()]);
    for _ in 0..400 {
        node.runs(&[|| bad().hard(), good]);
    }
    let events = &node.record.events;
    assert_eq!(
        (events.len(), events[0].kind, events[0].gpu.as_deref()),
        (500, Fault, Some("GPU-a"))
    );
    assert_eq!(events[499].time, node.now);
}

#[test]
fn a_replaced_gpu_takes_its_faults_with_it_but_one_that_moves_does_not() {
    let mut node = node("");
    node.settings.dry_run = true;
    node.run(&[xid().diagnose(Advice::hardware(Remedy::Replace, "Replace it."))]);
    node.boot += 1;
    for (first, second, open) in [("GPU-b", "GPU-a", 1), ("GPU-b", "GPU-c", 0)] {
        let gpus = [("0000:18:00", first), ("0000:28:00", second)];
        node.run_with(&[], |run| {
            run.gpus = gpus.map(|(at, uuid)| (at.into(), uuid.into())).into()
        });
        assert_eq!(node.record.open_faults().count(), open);
    }
    let last = node.record.events.last().unwrap();
    assert_eq!((last.kind, last.gpu.as_deref()), (Replaced, Some("GPU-a")));
}

#[test]
fn jobs_cannot_push_the_fault_that_hit_them_out_of_the_history() {
    let mut node = node("");
    node.run(&[xid()]);
    for number in 0..600 {
        let (name, text) = (number.to_string(), "was hit".to_owned());
        node.tell(Input::Job {
            name,
            text,
            finding: xid(),
        });
    }
    let events = &node.record.events;
    assert_eq!((events.len(), events[0].kind), (102, Fault));
    assert_eq!(events[2].job.as_deref(), Some("500"));
}

#[test]
fn a_fault_that_a_user_can_cause_keeps_no_other_job_off() {
    let mut node = node("");
    node.run(&[Finding::new("host", Verdict::Fail, "low-space", "is full").hard()]);
    node.tell(Input::RestoreFailed(bad().hard()));
    assert!(node.record.own_drain().is_some() && node.record.fault_that_keeps_jobs_off().is_none());
    node.run(&[xid()]);
    assert!(node.record.fault_that_keeps_jobs_off().is_some());
}
