use gpuwarden_policy::finding::{Advice, Remedy};
use gpuwarden_policy::record::EventKind::*;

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
