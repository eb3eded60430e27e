//! Topologies in which Slurm refuses some pairs.

use gpuwarden_fleet::scheduling::topology;
use gpuwarden_fleet::sweep::{NEVER_STARTED, Purpose};
use gpuwarden_policy::finding::Verdict;

use crate::briefs;
use crate::model::{Fault, Fleet, blamed};

#[test]
fn an_island_is_a_base_block_or_a_tree() {
    let islands = |shown: &str| {
        let positions = topology::parse(shown).unwrap().into_values();
        Vec::from_iter(positions.map(|at| at.switch.unwrap() + "/" + &at.island.unwrap())).join(" ")
    };
    let blocks = "BlockName=a BlockIndex=0 Nodes=n[1-2] BlockSize=2\nBlockName=b BlockIndex=1 Nodes=n3\n\
        AggregatedBlock=a,b BlockIndex=2 Nodes=n[1-3] BlockSize=4";
    assert_eq!(islands(blocks), "a/a a/a b/b");
    let trees = "SwitchName=a Level=0 Nodes=n1\nSwitchName=b Level=0 Nodes=n2\n\
        SwitchName=c Level=0 Nodes=n3\nSwitchName=top Level=1 Nodes=n[1-2] Switches=a,b";
    assert_eq!(islands(trees), "a/top b/top c/c");
}

#[test]
fn no_job_crosses_blocks_and_a_bad_node_is_still_found() {
    for seed in 0..50 {
        let mut fleet = Fleet::new(21, 7, seed);
        let bad = fleet.random.usize(..21);
        fleet.faults.insert(bad, Fault::Slow(0.5));
        fleet.selection.group = Some(4);
        (fleet.selection.participants.iter_mut())
            .for_each(|node| node.island = node.switch.clone());
        let sweep = fleet.sweep();
        for trial in &sweep.trials {
            let block = |name: &String| name[1..].parse::<usize>().unwrap() / 7;
            let first = block(&trial.nodes[0]);
            assert!(
                trial.nodes.iter().all(|node| block(node) == first),
                "{seed}"
            );
        }
        assert_eq!(blamed(&sweep), fleet.bad_names());
        assert_eq!(briefs(&sweep)[1..], ["skip links-not-tested leaf[0-2]"]);
    }
}

#[test]
fn pairs_across_switches_that_never_start_are_reported() {
    let sweep = Fleet::new(8, 4, 0).sweep_with(|trial| {
        if trial.purpose == Purpose::Uplink {
            trial.finding.verdict = Verdict::Skip;
            (trial.finding.code, trial.finding.measured) = (NEVER_STARTED.into(), None);
        }
    });
    assert_eq!(briefs(&sweep), ["skip links-not-tested leaf[0-1]"]);
}
