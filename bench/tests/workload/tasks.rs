use gpuwarden_bench::workload::Task;
use gpuwarden_policy::hostlist;
use proptest::prelude::*;

fn task(variables: &str) -> anyhow::Result<Task> {
    Task::of(|name| {
        let mut pairs = variables
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='));
        Some(
            pairs
                .find(|(own, _)| name.strip_prefix("SLURM_") == Some(own))?
                .1
                .to_owned(),
        )
    })
}

#[test]
fn a_batch_script_is_one_task_however_many_its_job_has() {
    assert_eq!(
        task("NTASKS=16 PROCID=0 JOB_ID=7").unwrap(),
        Task::default()
    );
}

#[test]
fn the_tasks_of_a_node_share_its_gpus() {
    let step =
        "STEP_NUM_TASKS=10 STEP_NUM_NODES=3 STEP_TASKS_PER_NODE=4(x2),2 STEP_NODELIST=gpu[08-10]";
    let last = task(&format!("{step} PROCID=9 NODEID=2 LOCALID=1")).unwrap();
    assert_eq!(
        (last.gpus(8, None).unwrap(), &*last.first_node),
        (4..8, "gpu08")
    );
    assert_eq!(last.gpus(8, Some(1)).unwrap(), 1..2);
    assert!(last.gpus(1, None).is_err());
    let bound = task(&format!(
        "{step} PROCID=9 NODEID=2 LOCALID=1 GPUS_PER_TASK=1"
    ))
    .unwrap();
    assert_eq!(bound.gpus(1, None).unwrap(), 0..1);
}

proptest! {
    #![proptest_config(crate::repeatable(256))]

    #[test]
    fn a_folded_hostlist_expands_to_its_names(names in prop::collection::btree_set("(gpu|r1n|x-)[019]{0,3}(-ib)?", 1..30)) {
        let mut expanded = hostlist::expand(&hostlist::fold(&names)).unwrap();
        expanded.sort();
        prop_assert_eq!(expanded, Vec::from_iter(names));
    }
}
