//! `gpuwarden status --all`.

use gpuwarden_tests::sim::Benchmark;

use super::*;

/// The number of calls that slurmctld has had, apart from those that count them.
fn controller_calls(login: &Machine, command: &str) -> u32 {
    let counts = login.ok(&format!(
        "sdiag -r > /dev/null; {command} > /dev/null || true; sdiag | grep -E '^\\s+REQUEST_' | grep -v STATS_INFO | grep -o 'count:[0-9]*'"
    ));
    counts
        .lines()
        .map(|line| line[6..].parse::<u32>().unwrap())
        .sum()
}

#[test]
fn a_user_on_the_login_host_gets_the_state_of_each_of_sixteen_nodes() {
    let usual = "checks = ['kernel-log', 'gpu', 'host', 'bandwidth']\nbandwidth.nccl_tests_dir = '/opt/nccl-tests/build'\n\
                 [drain]\ndry_run = false\nconfirm_after = '0s'\nmax_nodes = 8\n[nodes.n5]\ndrain.max_nodes = 0\n[nodes.n6]\ndrain.dry_run = true\n\
                 [nodes.n4]\nrepair.actions = ['reboot']\n[nodes.n7]\ndrain.confirm_after = '1h'\n\
                 [nodes.'n[7,15]']\nhost.mounts.'/scratch' = {}\n";
    let cluster = Cluster::start(Setup {
        gpu_nodes: 16,
        cpu_nodes: 1,
        slurm_conf: "RebootProgram=/usr/bin/true\nResumeTimeout=1800".into(),
        config: usual.into(),
        ..Setup::default()
    });
    let (login, node) = (&cluster.controller, |number| cluster.node(number));
    xid(node(2), 3, 79);
    xid(node(3), 5, 79);
    xid(node(4), 0, 79);
    node(5).sim(|state| state.benchmarks = vec![Benchmark::Busbw(212.4)]);
    xid(node(6), 1, 79);
    node(8).sim(|state| state.health[2].repair_pending = true);
    login.ok("scontrol update nodename=n9 state=drain reason='new fans | ask Kim'");
    login.ok("scontrol update nodename=n12 extra=rack=4");
    let job = cluster.sbatch("-w n13", "hold");
    job.wait_until_held();
    node(14).sim(|state| state.gpus[0].power_limit = 500.0);
    for number in (1..=16).filter(|number| ![7, 11].contains(number)) {
        node(number).health_check();
    }
    // Its failure would be confirmed in an hour.
    node(7).sh("env -i SLURMD_NODENAME=n7 /usr/bin/gpuwarden-healthcheck");
    wait_for("the summary of n7", || {
        field(&cluster, 7, "Extra").contains("suspect")
    });
    // Its last summary is two days old.
    node(10).ok("rm /run/gpuwarden-public/published.json");
    node(10).health_check_at("-2d");

    let ran = cluster.alice("gpuwarden status --all --format json");
    let report: Value = serde_json::from_str(&ran.out).expect(&ran.out);
    let brief = |node: &Value| {
        format!("{} {} {}", node["node"], node["verdict"], node["state"]).replace('"', "")
    };
    let expected = [
        "n1 pass healthy",
        "n2 fail needs-person",
        "n3 fail needs-person",
        "n4 fail repairing",
        "n5 fail withheld",
        "n6 fail would-drain",
        "n7 fail suspect",
        "n8 warn warning",
        "n9 skip out-of-service",
        "n10 error silent",
        "n11 error never-reported",
        "n12 error never-reported",
        "n13 warn never-measured",
        "n14 warn warning",
        "n15 fail needs-person",
        "n16 pass healthy",
    ];
    assert_eq!(
        Vec::from_iter(report["nodes"].as_array().unwrap().iter().map(brief)),
        expected
    );
    assert_eq!((ran.code, &report["verdict"]), (2, &"fail".into()));

    let text = cluster.alice("gpuwarden status --all").out;
    has(
        &text,
        "16 nodes: 2 healthy, 3 need a person, 1 in repair, 1 withheld, 1 would be drained, 1 suspect, 2 with warnings",
    );
    let mut rest = &*text;
    for part in [
        "\nNeeds a person:\nfail   n[2-3], for ",
        "Xid 79",
        "Then run `gpuwarden undrain --nodes n[2-3]`.",
        "\nBeing repaired:\nfail   n4",
        "It is being rebooted.",
        "withheld:\nfail   n5",
        "the budget of 0 nodes is spent",
        "dry run:\nfail   n6",
        "\nWarnings:",
        "n14 has power limit 500 W + 700 W",
        "is idle+drain: new fans | ask Kim",
        "\nSilent:\nerror  n10, for 2 days",
        "its Extra in Slurm holds something of the site's",
        "bandwidth has never been measured",
    ] {
        has(rest, part);
        rest = rest.split_once(part).unwrap().1;
    }

    let code = |options: &str| cluster.alice(&format!("gpuwarden status {options}")).code;
    let codes = [
        "-w n[1,16]",
        "-w n9",
        "-w n[1,8]",
        "-w n11",
        "-w n17",
        "-w n99",
        "-p none",
        "-p debug -w n1",
    ]
    .map(code);
    assert_eq!(codes, [0, 0, 1, 3, 3, 3, 3, 0]);
    let table = cluster.alice("gpuwarden status --all --format csv").out;
    assert_eq!(table.lines().count(), 17);
    has(&table, "\nn2,fail,needs-person,kernel-log:xid-79,");
    let calls = ["--all", "--nodes n1"]
        .map(|options| controller_calls(login, &format!("gpuwarden status {options}")));
    assert!(calls[0] == calls[1] && calls[0] <= 5, "{calls:?}");

    let said = login.sh("gpuwarden report --health -o health.html");
    assert_eq!(said.code, 2, "{}", said.out);
    has(login.ok("cat health.html"), "Of 16 nodes, 3 need a person");
}

#[test]
fn slurms_state_counts_where_the_summary_is_older() {
    let cluster = start(2, &config(""));
    let (login, node) = (&cluster.controller, cluster.node(1));
    login.ok(
        "scontrol update nodename=n2 state=drain reason='gpuwarden: sweep: slow [below-limit]'",
    );
    assert_eq!(state_of(&cluster, 2), "fail needs-person");
    has(
        seen(&cluster, 2)["next"].to_string(),
        "gpuwarden sweep --retest --nodes n2",
    );

    xid(node, 1, 79);
    node.health_check();
    node.undrain();
    assert_eq!(state_of(&cluster, 1), "warn warning");
    node.health_check();
    assert_eq!(state_of(&cluster, 1), "pass healthy");
    // With ReturnToService=2 an answer to a ping brings it back, and slurmctld may count the last one late.
    node.ok("pkill -KILL -x slurmd");
    let mut state = String::new();
    wait_for("the node to stay down", || {
        login.ok("scontrol update nodename=n1 state=down reason=psu");
        state = state_of(&cluster, 1);
        node.state().starts_with("down")
    });
    assert_eq!(state, "warn out-of-service");
}

#[test]
fn what_a_node_publishes_stays_text() {
    let cluster = start(
        1,
        &config(
            "[host.mounts.'=HYPERLINK(1)']"
                .replace("'=", "'/<b>;=")
                .as_str(),
        ),
    );
    let login = &cluster.controller;
    let entry =
        field(&cluster, 1, "Extra").replace("is not mounted", "\\u001b[2J\\nNodeName=x\\u202e");
    login.write("/run/entry", entry);
    login.ok("scontrol update nodename=n1 \"extra=$(cat /run/entry)\"; gpuwarden note -w n1 '=1+1 <script>'");
    let text = login.sh("gpuwarden status --all").out;
    has(&text, "[2J NodeName=x");
    assert!(!text.contains(['\u{1b}', '\u{202e}']), "{text:?}");
    let table = login.sh("gpuwarden status --all --format csv").out;
    has(&table, "/<b>;'=HYPERLINK(1)");
    has(&table, ",'=1+1 <script>,");
    let page = login.sh("gpuwarden report --health -o -").out;
    has(&page, "HYPERLINK");
    ["<b>;", "<script>"]
        .into_iter()
        .for_each(|markup| lacks(&page, markup));
}

#[test]
fn each_part_that_differs_is_named_and_an_upgrade_is_two_groups() {
    let settings =
        "checks = ['gpu', 'bandwidth']\nbandwidth.nccl_tests_dir = '/opt/nccl-tests/build'\n";
    let cluster = cluster(5, &format!("{settings}{DRAINING}"));
    for (number, node) in (1..).zip(&cluster.nodes) {
        let driver = if number <= 2 {
            "590.44.01"
        } else {
            "580.95.05"
        };
        install_script(
            node,
            "nv-fabricmanager",
            &format!("echo 'Fabric Manager version is : {driver}'"),
        );
        node.sim(|state| state.installed_driver = driver.into());
        if number <= 2 {
            node.reboot();
        }
        node.add_rdma_device("mlx5_0", 0x19, "InfiniBand");
        node.write(
            "/sys/class/infiniband/mlx5_0/fw_ver",
            if number == 3 {
                "28.39.1002\n"
            } else {
                "28.43.2026\n"
            },
        );
    }
    cluster
        .node(4)
        .sim(|state| state.health[6].vbios = Some("96.00.99.00.01".into()));
    cluster.node(4).sim(|state| state.software.nccl = 22_703);
    cluster
        .node(5)
        .configure(&format!("{settings}{DRAINING}auto_undrain = true"));
    // The same config, as another editor saves it.
    cluster.node(1).configure(&format!(
        "# Ours\r\n{}\r\n[drain]\r\ndry_run=false\r\n",
        settings.replace('\n', "\r\n")
    ));
    for node in &cluster.nodes {
        wait_for("the node to register", || {
            !node.state().contains("not_responding")
        });
        node.health_check();
    }
    let ran = cluster.alice("gpuwarden status --all");
    for part in [
        "n[3-5] have driver 580.95.05, fabric manager 580.95.05\n       n[1-2] have driver 590.44.01, fabric manager 590.44.01\n",
        "n3 has NIC firmware 28.39.1002\n",
        "n4 has VBIOS 96.00.74.00.01 + 96.00.99.00.01, NCCL 2.27.3\n",
        "n[1-4] have config ",
    ] {
        has(&ran.out, part);
    }
    assert_eq!(
        (ran.code, ran.out.matches("fall into 2 groups").count()),
        (1, 4)
    );
    assert_eq!(cluster.controller.ok("sinfo -h -t drain -o %N"), "");
}
