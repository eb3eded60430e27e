//! `gpuwarden preflight` in a job's script.

use super::*;

/// The first script of a section of the users' page.
fn example(heading: &str) -> &'static str {
    let page = include_str!("../../../docs/users.md");
    let (_, section) = page.split_once(heading).expect(heading);
    section
        .split("```")
        .nth(1)
        .unwrap()
        .trim_start_matches("sh\n#!/bin/bash\n")
}

#[test]
fn a_job_with_spares_leaves_out_the_bad_nodes_as_the_manual_shows() {
    let cluster = start(setup(10, ""));
    slow_down(cluster.node(1));
    slow_rail(cluster.node(5));
    for node in &cluster.nodes {
        install_script(node, "torchrun", "echo $SLURMD_NODENAME trains with \"$@\"");
    }
    let script =
        example("### Leaving out bad nodes").replace("--gpus-per-node=8", "--gpus-per-node=2");
    let output = cluster.sbatch("", &script).completes();
    has(
        &output,
        "pre-flight: n1: all_reduce 100 GB/s at 8 GiB, limit 300",
    );
    has(&output, "pre-flight: n5: GPU 1 moves");
    let trained = output
        .lines()
        .filter_map(|line| Some(line.split_once(" trains with --nnodes=8 ")?.0));
    assert_eq!(gpuwarden_policy::hostlist::fold(trained), "n[2-4,6-10]");
    has(output, "--rdzv-endpoint=n2:29500");
    assert_eq!(drained(&cluster), "");
    assert!(!cluster.node(5).has("/var/lib/gpuwarden/bandwidth.json"));
}

#[test]
fn it_gets_all_of_the_jobs_gpus_however_they_were_asked_for_and_no_others() {
    let cluster = start(setup(2, ""));
    let script = "gpuwarden preflight --format json 2> /dev/null; echo";
    for (options, rails) in [
        ("-N2 --exclusive", 2),
        ("-N2 --ntasks-per-node=2 --gpus-per-task=1 -c 2", 2),
        ("-N2 --gpus=4", 2),
        ("-N2 --gres=gpu:1", 1),
    ] {
        let output = cluster.sbatch(options, script).completes();
        let report: serde_json::Value = serde_json::from_str(&output).expect(&output);
        assert_eq!(
            [&report["verdict"], &report["good_nodes"]],
            ["pass", "n[1-2]"],
            "{options}: {output}"
        );
        assert_eq!(
            report["trials"][0]["rails"].as_array().unwrap().len(),
            rails
        );
    }
    has(
        cluster.node(2).calls_of("all_reduce_perf").pop().unwrap(),
        "-g 1",
    );
}

#[test]
fn its_exit_codes_are_the_usual_ones_and_a_recent_result_is_reused() {
    let cluster = start(setup(2, ""));
    let run = |options, command: &str| {
        cluster
            .sbatch(options, &format!("{command}; echo code $?"))
            .completes()
    };
    cluster.node(1).health_check();
    slow_down(cluster.node(1));
    let reused = run("--exclusive", "gpuwarden preflight");
    has(
        &reused,
        "476 GB/s at 8 GiB, limit 300 (1 recent result reused)",
    );
    has(reused, "code 0");
    let fresh = run("--exclusive", "gpuwarden preflight --fresh");
    has(
        &fresh,
        "fail   all_reduce 100 GB/s at 8 GiB, limit 300  [n1]",
    );
    has(fresh, "code 2");
    has(
        run(
            "-w n2 --exclusive",
            "echo \"<$(gpuwarden preflight --good-nodes=2)>\"",
        ),
        "<>",
    );
    has(
        run("", "gpuwarden preflight"),
        "the job has no GPU; ask for some, as with --gpus-per-node\ncode 3",
    );
    has(
        run("-N2 --gpus=4", "srun gpuwarden preflight"),
        "run it once in the script, without srun",
    );
    has(
        cluster.alice("gpuwarden preflight").out,
        "this is no Slurm job",
    );
    has(
        cluster
            .alice("salloc -w n2 --gpus=2 gpuwarden preflight")
            .out,
        "pre-flight: pass, after",
    );
}

#[test]
fn a_node_on_which_the_test_cannot_run_is_left_out_unless_it_runs_nowhere() {
    let cluster = start(setup(3, ""));
    let good = || {
        cluster
            .sbatch(
                "-N3 --exclusive",
                "echo \"<$(gpuwarden preflight --good-nodes=2)>\"",
            )
            .completes()
    };
    cluster.node(1).remove_nccl_tests();
    has(good(), "<n[2-3]>");
    cluster.nodes[1..].iter().for_each(Node::remove_nccl_tests);
    has(good(), "<n[1-2]>");
}
