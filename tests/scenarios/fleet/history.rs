//! `gpuwarden history --all`.

use super::*;

fn kinds(cluster: &Cluster, options: &str) -> String {
    let report = json_of(&cluster.controller, &format!("history {options}"));
    let events = report["events"]
        .as_array()
        .unwrap_or_else(|| panic!("{report}"));
    Vec::from_iter(events.iter().map(|event| event["kind"].as_str().unwrap())).join(" ")
}

/// slurmdbd keeps one event for each second.
fn pause() {
    std::thread::sleep(std::time::Duration::from_millis(1100));
}

#[test]
fn slurmdbd_gives_the_drains_repairs_returns_and_jobs() {
    let cluster = start(3, &config("[nodes.n1.repair]\nactions = ['reset']"));
    let (login, n1, n2) = (&cluster.controller, cluster.node(1), cluster.node(2));
    let job = cluster.sbatch("-w n1 --gpus=8", "hold");
    job.wait_until_held();
    xid(n1, 3, 48);
    n1.health_check();
    // slurmdbd hears of the drain only when the job has ended.
    assert_eq!(kinds(&cluster, "-w n1").split(' ').next(), Some("drained"));
    job.release().completes();
    pause();
    install_script(
        n1,
        "nvidia-smi",
        "[[ $* = *--gpu-reset* ]] && sleep 1.1; exec /usr/bin/nvidia-smi \"$@\"",
    );
    // Slurm may count the node as busy for a moment longer, and the repair then waits.
    wait_for("the repair", || {
        n1.health_check();
        n1.drain_reason().is_none()
    });
    xid(n2, 0, 79);
    n2.health_check();
    pause();
    login.ok(
        "scontrol update nodename=n3 state=down reason='new | psu'; gpuwarden note -w n2 RMA-17",
    );
    wait_for("slurmdbd", || {
        kinds(&cluster, "-w n1").contains("job") && kinds(&cluster, "-w n1").contains("returned")
    });

    let ran = cluster.alice("gpuwarden history --all");
    assert_eq!(ran.code, 0, "{}", ran.out);
    for part in [
        "n1  drained   gpuwarden: Xid 48",
        "[kernel-log:xid-48]",
        "n1  job       job 1 of alice (hardware): GPU 3",
        "n1  repair    a GPU reset began",
        "n1  returned  after ",
        "[kernel-log:xid-79]",
        "n2  note      RMA-17 (root)",
        "n3  out-of-service  new | psu",
        "gpuwarden had 2 drains on 2 nodes; 1 has not ended.",
    ] {
        has(&ran.out, part);
    }
    assert_eq!(kinds(&cluster, "-w n2"), "drained note");
    has(
        cluster.alice("gpuwarden history --all --format csv").out,
        ",n2,drained,kernel-log:xid-79,",
    );
    let tomorrow = login
        .sh(&format!(
            "env {} gpuwarden history --all --since 1h",
            login.clock_at("+1d")
        ))
        .out;
    assert_eq!(
        tomorrow,
        "In the last 60 min, gpuwarden had 1 drain on 1 node; 1 has not ended.\n"
    );
    let page = cluster
        .alice("gpuwarden report --health --since 1h -o -")
        .out;
    ["kernel-log:xid-48", "<td>alice</td>"]
        .into_iter()
        .for_each(|part| has(&page, part));
}

#[test]
fn without_slurmdbd_it_has_what_the_nodes_remember_and_says_what_is_missing() {
    let cluster = Cluster::start(Setup {
        config: config(""),
        accounting: false,
        partitions: "PartitionName=gpu Nodes=ALL Default=YES",
        ..Setup::default()
    });
    let node = cluster.node(1);
    xid(node, 0, 79);
    node.health_check();
    node.ok("gpuwarden note RMA-17; gpuwarden undrain --force");
    let ran = cluster.alice("gpuwarden history --all");
    assert_eq!(ran.code, 1);
    has(&ran.out, "n1  drained   kernel-log:xid-79");
    has(&ran.out, "; note: RMA-17 (root)");
    has(
        &ran.out,
        "the cluster has no slurmdbd, so this has only each node's last five drains",
    );
}
