use crate::*;

const HEAD: &str = "name = 't'\ntest_template_name = 'NcclTest'\n";

#[test]
fn a_test_becomes_a_preset_that_runs_the_product_of_its_lists() {
    let imported = import("cloudai", &sample("cloudai.toml"));
    imported
        .is("[bench.presets.gather_sizes]
            tests = ['all_gather_perf_mpi']
            flags = { ngpus = '8', minbytes = '1M', maxbytes = '4M', warmup_iters = ['1', '2'], stepfactor = '2' }
            env.NCCL_PROTO = ['Simple', 'LL']")
        .notes(&["not imported", "cmd_args.docker_image_url"])
        .notes(&["not imported", "NCCL_TOPO_FILE", "shell"])
        .notes(&["not imported", "description"]);
    let plan = Site::new(&imported.config).json("bench --preset gather_sizes --plan");
    assert_eq!((plan.exit, plan.list("plan").len()), (0, 4));
    assert_eq!(
        plan.list("plan")[3],
        "all_gather_perf_mpi -w 2 NCCL_PROTO=LL"
    );
}

#[test]
fn cloudais_defaults_are_written_where_ours_differ() {
    import("cloudai", HEAD).is("[bench.presets.t]
        tests = ['all_reduce_perf_mpi']
        flags = { ngpus = '1', minbytes = '32M', maxbytes = '32M' }");
}

#[test]
fn what_is_not_built_in_goes_to_nccl_tests() {
    for (keys, end) in [
        (
            "cmd_args.subtest_name = 'hypercube_perf'",
            "hypercube_perf -b 33554432 -e 33554432 -g 1 -w 5",
        ),
        ("extra_cmd_args = '-R 1 --iters=7'", "-n 7 -w 5 -R 1"),
    ] {
        let imported = import("cloudai", &format!("{HEAD}{keys}"));
        imported.notes(&["only nccl-tests"]);
        let (exit, plan) =
            Site::new(&imported.config).text("bench --preset t --plan --launcher srun");
        assert!(exit == 0 && plan.trim_end().ends_with(end), "{plan}");
    }
}

#[test]
fn a_scenario_gives_the_tests_that_it_defines() {
    let imported = import(
        "cloudai",
        "name = 's'
        [[Tests]]\nid = 'a.1'\nnum_nodes = 2\ntest_spec = { name = 'x', test_template_name = 'NcclTest' }
        [[Tests]]\nid = 'b'\ntest_template_name = 'NcclTest'\ncmd_args.iters = 3
        [[Tests]]\nid = 'c'\ntest_name = 'elsewhere'
        [[Tests]]\nid = 'd'\ntest_template_name = 'Sleep'",
    );
    imported
        .notes(&["Tests[0].num_nodes", "srun"])
        .notes(&["Tests[2].test_name"])
        .notes(&["Tests[3]", "Sleep"]);
    assert_eq!(
        Vec::from_iter(
            imported
                .on("n")
                .get::<gpuwarden_bench::workload::Settings>()
                .presets
                .clone()
                .into_keys()
        ),
        ["a.1", "b"]
    );
}

#[test]
fn a_wrong_value_or_another_file_is_refused_with_the_cause() {
    refusal("cloudai", &format!("{HEAD}cmd_args.maxbytes = 'huge'")).says("maxbytes");
    refusal(
        "cloudai",
        &format!("{HEAD}cmd_args.subtest_name = 'all_gahter'"),
    )
    .says("did you mean all_gather");
    refusal("cloudai", &format!("{HEAD}[cmd_args")).says("line 3");
    refusal("cloudai", &sample("site.toml")).says("test_template_name");
}
