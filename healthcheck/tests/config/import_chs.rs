use gpuwarden_bench::workload;
use gpuwarden_checks::command;
use gpuwarden_fleet::sweep;

use crate::*;

#[test]
fn tinymax_becomes_the_training_check_without_the_containers_paths() {
    import("chs", &sample("chs-tinymax.yaml"))
        .is("machine = 'a3-megagpu-8g'
            training = { steps = 30, dry_run = true, validity = '12h', env.NCCL_MIN_NCHANNELS = '8' }")
        .notes(&["built in", "NCCL_PROTO", "the profile has"])
        .notes(&["not imported", "LD_LIBRARY_PATH", "NCCL_SOCKET_IFNAME", "container"])
        .notes(&["not imported", "JAX_COORDINATOR_ADDRESS"])
        .notes(&["not imported", "NHOSTS"])
        .notes(&["not imported", "health_check.image"])
        .notes(&["not imported", "job, volumes", "Kubernetes"]);
}

#[test]
fn the_straggler_check_is_read_through_quotes_and_placeholders() {
    import("chs", &sample("chs-straggler.yaml"))
        .is("machine = 'a3-ultragpu-8g'
            [stragglers]
            batches = 20
            microbatches = 40
            sizes = ['8MiB', '64MiB']
            bidirectional = true
            keep_events = 2
            start_delay = '5s'
            timeout = '600s'
            threshold = '4ms'")
        .notes(&["GOOD_THROUGHPUT", "bits per second"])
        .notes(&["NCCL_TUNER_PLUGIN", "no value"])
        .notes(&["GUEST_CONFIG", "stray quote"])
        .notes(&["GUEST_CONFIG", "the profile has"])
        .notes(&["not imported", "NCCL_PROTO"]);
}

#[test]
fn the_runners_checks_are_imported_where_they_are_turned_on() {
    let imported = import("chs", &sample("chs-runner.yaml"));
    imported
        .notes(&["DRY_RUN", "starts in dry run"])
        .notes(&["neper_healthcheck", "run_check"]);
    let config = imported.on("gpu1");
    assert!(config.settings.drain.dry_run);
    assert_eq!(config.get::<sweep::Settings>().parallel.get(), 10);
    let (_, diag) = config.get::<command::Settings>().enabled().next().unwrap();
    assert_eq!(
        diag.run.as_ref().unwrap().args(),
        ["diag", "-r", "3", "-p", "pcie.test_pinned=false"]
    );
    assert!(diag.active && diag.fail_codes == [205, 226]);
    assert_eq!(
        config.get::<workload::Settings>().presets["chs-nccl"].env["NCCL_BUFFSIZE"],
        ["4194304"]
    );
    let plan = Site::new(&imported.config).text("bench --preset chs-nccl --plan");
    assert_eq!(plan, (0, "all_gather\n".into()));
}

#[test]
fn a_threshold_may_ease_the_profiles_limit_and_never_raises_it() {
    for (threshold, limit, note) in [
        ("140", 140.0, "changed"),
        ("150", 150.0, "built in"),
        ("200", 150.0, "not imported"),
        ("70000000000", 150.0, "not imported"),
        ("fast", 150.0, "not imported"),
    ] {
        let imported = import("chs", &sample("chs-runner.yaml").replace("140", threshold));
        let config = imported.notes(&[note, "BANDWIDTH_THRESHOLD"]).on("gpu1");
        let machine = config.machine().unwrap();
        let limits = machine
            .limits_for(2, &machine.env)
            .map(|limit| limit.fail_below.0);
        assert_eq!(Vec::from_iter(limits), [limit]);
    }
}

#[test]
fn nodes_keeps_the_machine_from_the_rest_of_a_fleet() {
    let imported = import("chs --nodes mega[1-4]", &sample("chs-tinymax.yaml"));
    let has = |node| {
        (
            imported.on(node).settings.machine.is_some(),
            imported
                .on(node)
                .runs(gpuwarden_policy::finding::Check::Training),
        )
    };
    assert_eq!([has("mega2"), has("cpu1")], [(true, true), (false, false)]);
}

#[test]
fn an_unknown_machine_key_or_value_is_listed() {
    let text = sample("chs-straggler.yaml")
        .replace("a3-ultragpu", "a9")
        .replace("20", "many")
        + "novel: 1\n";
    import("chs", &text)
        .notes(&["not imported", "INSTANCE_TYPE", "a9-8g"])
        .notes(&["not imported", "n_batch", "many"])
        .notes(&["not imported", "novel"]);
}

#[test]
fn a_straggler_value_that_is_out_of_range_is_listed() {
    let text = sample("chs-straggler.yaml").replace("offset: 2", "offset: 99");
    import("chs", &text).notes(&["not imported", "interesting_event_offset", "at most 50"]);
}

#[test]
fn every_one_of_very_many_unknown_keys_is_listed() {
    let names: Vec<String> = (1000..1200)
        .map(|number| format!("UNKNOWN_{number}"))
        .collect();
    let more: String = names
        .iter()
        .map(|name| format!("    {name}: 1\n"))
        .collect();
    let imported = import("chs", &(sample("chs-straggler.yaml") + &more));
    names.iter().for_each(|name| _ = imported.notes(&[name]));
}

#[test]
fn other_files_are_refused_with_the_cause() {
    refusal("chs", "a: [1").says("not YAML").says("line 1");
    refusal("chs", &sample("nhc.conf")).says("cannot import theirs");
    refusal("chs", "replicas: 3").says("health_check");
    let neper = refusal(
        "chs",
        "health_check: {name: neper, env: {GOOD_THROUGHPUT: 5}}",
    );
    neper.finds(&[
        "skip not-imported",
        "skip not-imported",
        "error nothing-imported",
    ]);
}

#[test]
fn deep_nesting_and_aliases_that_multiply_are_refused() {
    refusal("chs", &format!("health_check: {}", "[".repeat(100_000))).says("not YAML");
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
    refusal(
        "chs",
        &format!("a0: &a0 x\n{}", (0..12).map(level).collect::<String>()),
    )
    .says("not YAML");
}

#[test]
fn a_second_check_of_one_kind_does_not_silently_replace_the_first() {
    let check =
        |name, batches| format!("  {name}: {{run_check: true, params: {{n_batch: {batches}}}}}\n");
    let text = format!(
        "health_checks:\n{}{}",
        check("straggler_a", 5),
        check("straggler_b", 6)
    );
    let imported = import("chs", &text);
    imported.notes(&["not imported", "straggler_b.params.n_batch"]);
    assert_eq!(
        imported
            .on("n")
            .get::<gpuwarden_fleet::stragglers::Settings>()
            .batches
            .get(),
        5
    );
}
