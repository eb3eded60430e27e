//! `--nodes`: jobs on idle nodes, and requests for the others.

use super::*;

fn results(report: &Value) -> Vec<String> {
    let brief = |node: &Value| {
        format!("{} {} {}", node["node"], node["verdict"], node["how"]).replace('"', "")
    };
    report["nodes"]
        .as_array()
        .unwrap_or_else(|| panic!("{report}"))
        .iter()
        .map(brief)
        .collect()
}

#[test]
fn an_administrator_snoozes_notes_repairs_and_returns_without_leaving_the_login_host() {
    let cluster = Cluster::start(Setup {
        gpu_nodes: 4,
        slurm_conf: health_check_every(2),
        config: config(
            "[nodes.n2]\nhost.mounts.'/scratch' = {}\n[nodes.n3.repair]\nactions = ['reset']\nmax_nodes = 0",
        ),
        ..Setup::default()
    });
    let (login, node) = (&cluster.controller, |number| cluster.node(number));
    node(3).sim(|state| state.health[1].uncorrectable.add(1));
    wait_for("two drains", || {
        (2..=3).all(|number| {
            field(&cluster, number, "Extra").contains("\"listens\"")
                && node(number).drain_reason().is_some()
        })
    });

    let checked = json_of(login, "check --nodes n[1-2,4]");
    assert_eq!(
        results(&checked),
        ["n1 pass job", "n2 fail request", "n4 pass job"]
    );
    assert_eq!(checked["nodes"][0]["findings"][0]["check"], "gpu");
    has(
        checked["nodes"][1]["text"].to_string(),
        "/scratch is not mounted",
    );

    let reason = node(2).drain_reason();
    has(
        login.ok("gpuwarden note --nodes n[1-2] INC-4711 filer"),
        "n[1-2]: the note is attached",
    );
    has(
        cluster.alice("gpuwarden status --all").out,
        "Note on n2: INC-4711 filer (root)",
    );
    wait_for("the note", || {
        node(2)
            .sh("gpuwarden status")
            .out
            .contains("Note: INC-4711 filer")
    });
    has(
        node(1).ok("gpuwarden history"),
        "note      INC-4711 filer (root)",
    );
    assert_eq!(node(2).drain_reason(), reason);

    let refused = login.sh("gpuwarden undrain --nodes n2");
    assert_eq!(refused.code, 2);
    has(refused.out, "n2: not returned, because a check still fails");
    let snoozed = json_of(login, "snooze host:/scratch 4h --nodes n[1-2]");
    assert_eq!(results(&snoozed), ["n1 pass job", "n2 pass request"]);
    assert_eq!(
        results(&json_of(login, "undrain --nodes n[1-2]")),
        ["n1 pass not-asked", "n2 pass request"]
    );
    assert_eq!(node(2).drain_reason(), None);
    let status = cluster.alice("gpuwarden status --all").out;
    has(&status, "n[1-2]: host:/scratch until ");
    has(&status, "Notes:\n       n1: INC-4711 filer (root)\n");

    let bundled =
        login.ok("mkdir tickets; gpuwarden bundle --nodes n[3-4] --no-bug-report -o tickets");
    has(
        &bundled,
        "n3: wrote n3:/var/lib/gpuwarden/bundles/gpuwarden-n3-",
    );
    has(
        login.ok("tar xzOf tickets/gpuwarden-n4-*.tar.gz"),
        "serial 1650000000107",
    );
    assert_eq!(login.ok("stat -c %a tickets/*"), "600");

    assert!(
        node(3)
            .calls_of("nvidia-smi")
            .iter()
            .all(|call| !call.contains("--gpu-reset"))
    );
    node(3).configure(&config("[repair]\nactions = ['reset']"));
    assert_eq!(
        results(&json_of(login, "repair --apply --nodes n3"))[0][..7],
        *"n3 pass"
    );
    assert_eq!(
        (node(3).drain_reason(), state_of(&cluster, 2)),
        (None, "pass healthy".into())
    );
}

#[test]
fn a_busy_healthy_node_takes_a_snooze_before_the_fault_can_drain_it() {
    let cluster = start(2, &config(""));
    let login = &cluster.controller;
    cluster.sbatch("-N2", "hold").wait_until_held();
    let said = login.sh(
        "gpuwarden snooze kernel-log:xid-119 2d --nodes n1; gpuwarden snooze host 2d --nodes n2",
    );
    assert_eq!(said.code, 1);
    has(
        said.out,
        "n1: the request waits in Slurm; Slurm runs no health check",
    );
    has(
        cluster.alice("gpuwarden status --all").out,
        "n1: `snooze kernel-log:xid-119` by root has waited since",
    );
    xid(cluster.node(1), 0, 119);
    cluster
        .node(2)
        .configure(&config("[host.mounts.'/scratch']"));
    for (number, node) in (1..).zip(&cluster.nodes) {
        node.health_check();
        assert_eq!(node.drain_reason(), None);
        assert_eq!(node.ok("gpuwarden history").matches("snoozed  ").count(), 1);
        assert_eq!(seen(&cluster, number)["requests"], serde_json::json!([]));
    }
}

#[test]
fn it_says_when_a_request_will_be_read() {
    let cluster = Cluster::start(Setup {
        gpu_nodes: 3,
        slurm_conf: health_check_every(3600),
        config: config(""),
        ..Setup::default()
    });
    let login = &cluster.controller;
    wait_for("the summaries", || {
        cluster.alice("gpuwarden status --all").code == 0
    });
    xid(cluster.node(1), 0, 79);
    cluster.node(1).health_check();
    cluster.sbatch("-w n2", "hold").wait_until_held();
    login.ok("scontrol update nodename=n3 state=drain reason=fan");
    let said = login.sh("gpuwarden check --passive --nodes n[1-3]").out;
    has(
        &said,
        "n1: the request waits in Slurm; its next health check reads it, within 60 min",
    );
    has(
        &said,
        "n2: the request waits in Slurm; the node has no fault, so it reads it only when it next reports: by 20",
    );
    has(&said, "3 nodes: 3 waiting.");
    has(
        login.sh("gpuwarden undrain --nodes n3").out,
        "somebody else drained it (fan)",
    );

    // Once it has seen that it is out of service, it listens too.
    let n3 = cluster.node(3);
    n3.health_check_at("+12h");
    has(
        seen(&cluster, 3)["answers"][0]["text"].to_string(),
        "8 GPUs",
    );
    has(
        login.sh("gpuwarden bundle --nodes n3").out,
        "its next health check reads it",
    );
    assert_eq!(n3.drain_reason().unwrap(), "fan");
}

#[test]
fn only_root_and_slurms_administrators_can_ask_and_only_for_what_is_on_the_list() {
    let cluster = start(2, &config(""));
    let (login, node) = (&cluster.controller, cluster.node(1));
    xid(node, 0, 79);
    node.health_check();
    for command in [
        "undrain --force -w n1",
        "snooze gpu 1h -w n[1-2]",
        "note hello -w n2",
    ] {
        let ran = cluster.alice(&format!("gpuwarden {command}"));
        assert_eq!(ran.code, 3, "{}", ran.out);
        has(ran.out, "only root and Slurm's administrators");
    }
    let order = r#"{"request":{"id":1,"at":1,"by":"root","action":"note","text":"x"},"is_in_own_job":true}"#;
    has(
        cluster
            .alice(&format!("srun -w n2 gpuwarden --child request '{order}'"))
            .out,
        "needs root",
    );

    login.ok("sacctmgr --immediate modify user bob set adminlevel=administrator");
    wait_for("bob's new level", || {
        login.sh_as("bob", "gpuwarden note -w n1 T-1").code == 0
    });
    assert_eq!(seen(&cluster, 1)["note"]["by"], "bob");

    let forged =
        r#""requests":[{"id":7,"at":1,"by":"x","action":"run","command":"touch /run/forged"},"#;
    login.write(
        "/run/entry",
        field(&cluster, 1, "Extra").replace(r#""requests":["#, forged),
    );
    login.ok("scontrol update nodename=n1 \"extra=$(cat /run/entry)\"");
    node.health_check();
    has(
        seen(&cluster, 1)["answers"].to_string(),
        "too old to know it",
    );
    assert!(!node.has("/run/forged"));
}

#[test]
fn a_forced_undrain_that_has_waited_does_not_cover_a_later_fault() {
    let cluster = start(1, &config(""));
    let (login, node) = (&cluster.controller, cluster.node(1));
    xid(node, 0, 79);
    node.health_check();
    login.sh("gpuwarden undrain --force --nodes n1");
    xid(node, 5, 48);
    node.health_check_at("+60");
    has(
        cluster.alice("gpuwarden status --all").out,
        "not done, as a fault was found after the request was made",
    );
    assert!(node.drain_reason().is_some());
}

#[test]
fn a_request_is_not_repeated_after_a_reboot_and_a_diskless_node_keeps_its_note() {
    let cluster = start(1, &config(""));
    let (login, node) = (&cluster.controller, cluster.node(1));
    xid(node, 0, 79);
    node.health_check();
    login.sh("gpuwarden note -w n1 RMA-17; gpuwarden bundle -w n1");
    node.plant("nvidia-bug-report.sh", gpuwarden_tests::sim::Effect::Hang);
    node.sh("env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck");
    node.wait_for_call("nvidia-bug-report.sh");
    has(
        cluster.alice("gpuwarden status --all").out,
        "n1: `bundle` began",
    );
    node.ok("rm /var/lib/gpuwarden/*.json");
    node.reboot();
    node.health_check();
    let status = cluster.alice("gpuwarden status --all").out;
    has(
        &status,
        "it was cut short, as by a reboot, and is not repeated",
    );
    has(&status, "Needs a person:\nfail   n1");
    has(&status, "Note on n1: RMA-17");
    assert_eq!(node.calls_of("nvidia-bug-report.sh"), [""; 0]);
}

#[test]
fn a_request_that_the_node_writes_over_is_left_again() {
    let cluster = start(1, &config(""));
    let (login, node) = (&cluster.controller, cluster.node(1));
    xid(node, 0, 79);
    node.health_check();
    // The node's write, which it had prepared before the request came, arrives just after it.
    login.write("/run/entry", field(&cluster, 1, "Extra"));
    let race = "/usr/bin/scontrol \"$@\" || exit; if [ $1 = update ] && [ -e /run/entry ]; then \
                /usr/bin/scontrol update nodename=n1 \"extra=$(cat /run/entry)\"; rm /run/entry; fi";
    install_script(login, "scontrol", race);
    login.sh("gpuwarden snooze gpu 1h --nodes n1");
    assert!(!login.has("/run/entry"));
    assert_eq!(seen(&cluster, 1)["requests"][0]["request"], "snooze gpu");
}

#[test]
fn a_snooze_that_still_waits_does_not_undo_its_later_cancellation() {
    let cluster = start(1, &config(""));
    let (login, node) = (&cluster.controller, cluster.node(1));
    let job = cluster.sbatch("", "hold");
    job.wait_until_held();
    login.sh("gpuwarden snooze kernel-log 2d --nodes n1");
    job.release().completes();
    wait_for("an idle node", || {
        login.ok("scontrol show node n1").contains("State=IDLE ")
    });
    assert_eq!(
        results(&json_of(login, "snooze kernel-log --cancel -w n1")),
        ["n1 pass job"]
    );
    cluster.wait_until_quiet();
    xid(node, 0, 79);
    node.health_check();
    assert!(node.drain_reason().is_some());
}
