//! What a node publishes through Slurm, when, and in which field.

use super::*;

#[test]
fn a_healthy_node_makes_at_most_ten_calls_in_a_day_and_is_never_silent() {
    let cluster = start(1, "bandwidth.nccl_tests_dir = '/opt/nccl-tests/build'");
    let calls = cluster.node(1).calls_in_a_day(1200);
    assert!(calls.len() <= 10, "{calls:#?}");
    assert_eq!(
        calls
            .iter()
            .filter(|call| call.starts_with("scontrol update"))
            .count(),
        2,
        "{calls:#?}"
    );
    let login = &cluster.controller;
    let later = |seconds| {
        login
            .sh(&format!(
                "env {} gpuwarden status --all",
                login.clock_at(seconds)
            ))
            .out
    };
    has(later("+86400"), "1 node: 1 healthy");
    has(later("+135000"), "1 node: 1 silent");
}

#[test]
fn both_fields_outlast_a_reconfigure_a_restart_and_a_reboot() {
    let cluster = Cluster::start(Setup {
        gpu_nodes: 2,
        config: config("[nodes.n2]\nstatus.field = 'comment'"),
        // Slurm then refuses an Extra that is not JSON.
        slurm_conf: match gpuwarden_tests::lab::slurm_is_at_least("23.11") {
            true => "SchedulerParameters=extra_constraints".into(),
            false => String::new(),
        },
        ..Setup::default()
    });
    cluster
        .nodes
        .iter()
        .for_each(|node| _ = node.health_check());
    let both = || [field(&cluster, 1, "Extra"), field(&cluster, 2, "Comment")];
    let before = both();
    before
        .iter()
        .for_each(|entry| has(entry, "{\"gpuwarden\":1,"));
    assert!(before[0].len() < 400, "{}", before[0]);
    cluster.controller.ok("scontrol reconfigure");
    cluster.stop_controller();
    cluster.start_controller();
    cluster.node(1).reboot();
    cluster.sbatch("-w n1", "true").completes();
    assert_eq!(both(), before);
    has(
        cluster.alice("gpuwarden status --all").out,
        "2 nodes: 2 healthy",
    );
}

#[test]
fn a_field_that_the_site_uses_is_left_alone_and_another_can_be_chosen() {
    let cluster = cluster(1, &config(""));
    let (login, node) = (&cluster.controller, cluster.node(1));
    let theirs = r#"{"rack":4,"gpuwarden":1}"#;
    login.ok(&format!("scontrol update nodename=n1 'extra={theirs}'"));
    assert_eq!(node.health_check().code, 0);
    node.wait_for_syslog("its Extra in Slurm holds something of the site's");
    assert_eq!(troubles(node, "status"), ["warn field-in-use"]);
    has(node.sh("gpuwarden doctor").out, "publishes no summary");
    has(node.ok("gpuwarden metrics"), "gpuwarden_status_blocked 1");
    xid(node, 0, 13);
    node.log_controller_calls();
    node.health_check();
    assert!(!node.has("/run/asked"));
    login.ok("scontrol update nodename=n1 state=drain reason=fan");
    has(
        login.sh("gpuwarden note -w n1 T-1").out,
        "its Extra holds something of the site's",
    );
    node.undrain();
    login.ok("scontrol update nodename=n1 extra=");
    node.sh("gpuwarden check --passive");
    has(field(&cluster, 1, "Extra"), "\"summary\"");
    login.ok(&format!("scontrol update nodename=n1 'extra={theirs}'"));

    node.configure(&config("[status]\nfield = 'comment'"));
    node.health_check();
    assert_eq!(
        (state_of(&cluster, 1), field(&cluster, 1, "Extra")),
        ("pass healthy".into(), theirs.into())
    );
    // An administrator's own comment takes the field back.
    login.ok("scontrol update nodename=n1 'comment=ask Kim'");
    xid(node, 0, 79);
    node.health_check();
    assert_eq!(field(&cluster, 1, "Comment"), "ask Kim");
    assert_eq!(state_of(&cluster, 1), "fail needs-person");
}

#[test]
fn a_summary_moves_with_the_config_and_none_removes_it() {
    let cluster = start(1, &config(""));
    let node = cluster.node(1);
    let has_summary =
        || ["Extra", "Comment"].map(|name| field(&cluster, 1, name).contains("gpuwarden"));
    assert_eq!(has_summary(), [true, false]);
    for (name, expected) in [("comment", [false, true]), ("none", [false, false])] {
        node.configure(&config(&format!("[status]\nfield = '{name}'")));
        node.health_check();
        assert_eq!(has_summary(), expected);
    }
    // A new record asks once whether the node is drained.
    assert_eq!(node.calls_in_a_day(7200), ["sinfo --all -h"]);
    assert_eq!(state_of(&cluster, 1), "error never-reported");
}

#[test]
fn news_that_the_controller_missed_is_published_later_and_so_is_a_broken_config() {
    let cluster = start(1, &config(""));
    let node = cluster.node(1);
    install_script(
        node,
        "scontrol",
        "echo 'Unable to contact slurm controller' >&2; exit 1",
    );
    node.sim(|state| state.health[0].repair_pending = true);
    node.health_check();
    has(
        node.sh("gpuwarden status").out,
        "could not publish its summary",
    );
    assert_eq!(state_of(&cluster, 1), "pass healthy");
    node.ok("rm /usr/sbin/scontrol");
    node.health_check();
    assert_eq!(
        seen(&cluster, 1)["problems"][0]["fault"],
        "gpu:remap-pending"
    );

    node.configure("[drain");
    node.sh("env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck");
    wait_for("the error", || state_of(&cluster, 1) == "error warning");
    has(
        cluster.alice("gpuwarden status --all").out,
        "No check runs until this is put right",
    );
}

#[test]
fn publishing_does_not_cost_a_pending_reboot_its_reason() {
    let cluster = Cluster::start(Setup {
        slurm_conf: "RebootProgram=/usr/bin/true".into(),
        config: config(""),
        ..Setup::default()
    });
    let (login, node) = (&cluster.controller, cluster.node(1));
    node.health_check();
    cluster.sbatch("", "hold").wait_until_held();
    login.ok("scontrol reboot reason='new kernel' n1");
    node.sim(|state| state.health[0].repair_pending = true);
    node.health_check();
    has(login.sh("gpuwarden note -w n1 T-1").out, "pending reboot");
    has(field(&cluster, 1, "Reason"), "new kernel");
}

#[test]
fn a_node_that_was_drained_from_elsewhere_learns_of_it_with_its_next_summary() {
    let cluster = start(1, &config(""));
    let node = cluster.node(1);
    node.calls_in_a_day(43_200);
    node.ok("scontrol update nodename=n1 state=drain reason='gpuwarden: sweep: slow [burn-in]'");
    node.health_check_at("+36h");
    has(node.ok("gpuwarden metrics"), "gpuwarden_drain_held 1");
    has(field(&cluster, 1, "Extra"), "\"listens\":true");
}
