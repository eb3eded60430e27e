//! `gpuwarden init`.

use gpuwarden_tests::lab::{Cluster, Node, Setup, wait_for};

use crate::doctor::{STOP_SLURMD, doctor, reconfigure};
use crate::{cluster, has, lacks, rebuild, troubles};

const CONFIG: &str = "/etc/gpuwarden/gpuwarden.toml";

/// Installs the draft, which must raise no doubt, and returns it.
#[track_caller]
fn install(node: &Node) -> String {
    assert_eq!(node.ok(&format!("gpuwarden init > {CONFIG}")), "");
    node.ok(&format!("cat {CONFIG}"))
}

#[test]
fn the_config_and_the_slurm_lines_of_init_leave_doctor_only_the_dry_run() {
    let cluster = Cluster::start(Setup {
        gpu_nodes: 2,
        cpu_nodes: 1,
        plugstack: String::new(),
        prolog_flags: "PrologFlags=Serial\nPrologEpilogTimeout=30",
        config: "a broken config".into(),
        ..Setup::default()
    });
    let node = cluster.node(1);
    let report: serde_json::Value =
        serde_json::from_str(&node.ok("gpuwarden init --format json")).unwrap();
    let config = install(node);
    assert_eq!(report["config"].as_str().unwrap().trim_end(), config);
    for part in [
        "dry_run = true",
        "[nodes.\"n[1-2]\"]",
        "\nmachine = \"hgx-h100-8\"",
        "nvidia-fabricmanager",
    ] {
        has(&config, part);
    }
    assert_eq!(troubles(node, "check"), [""; 0]);
    // The same file suits a node of another kind.
    cluster.node(3).configure(&config);
    assert_eq!(cluster.node(3).sh("gpuwarden check").code, 0);

    let lines = Vec::from_iter(config.lines().filter_map(|line| line.strip_prefix("#   ")));
    has(lines[1], "PrologFlags=Serial,Alloc,DeferBatch");
    reconfigure(&cluster, &lines[1..lines.len() - 1].join("\n"));
    node.write("/etc/slurm/plugstack.conf", format!("{}\n", lines[0]));
    doctor(node).finds(&["warn dry-run", "fail slurmd-stale"]);
    node.ok(STOP_SLURMD);
    doctor(node).finds(&["warn dry-run", "fail slurmd-down"]);
    node.ok("slurmd");
    wait_for("slurmd", || node.has("/run/gpuwarden-public/watch.json"));
    doctor(node).finds(&["warn dry-run"]);
}

#[test]
fn a_machine_without_a_profile_gets_one_that_passes_and_then_notices_a_loss() {
    let cluster = cluster(1, "");
    let node = rebuild(&cluster, 1, |state| state.model = "NVIDIA L40S".into());
    let ports = Vec::from_iter(
        (0..6).map(|i| node.add_rdma_device(&format!("mlx5_{i}"), 0x60 + i, "InfiniBand")),
    );
    node.write(&format!("{}/rate", ports[4]), "100 Gb/sec (4X EDR)\n");
    node.write(&format!("{}/state", ports[5]), "1: DOWN\n");
    let config = install(node);
    has(&config, "gpu_models = [\"NVIDIA L40S\"]");
    has(
        &config,
        "    { name = \"rdma3\", device = \"mlx5_3\", rate = \"400Gb/s\" },\n    # Slower",
    );
    has(&config, "# Down now");
    has(node.ok("gpuwarden check"), "speed not judged");

    node.write(&format!("{}/state", ports[3]), "1: DOWN\n");
    assert_eq!(
        troubles(node, "check network"),
        ["fail port-down rdma3 (mlx5_3)"]
    );
    assert_eq!(troubles(node, "init"), ["warn odd-networks"]);
    node.write(&format!("{}/state", ports[3]), "4: ACTIVE\n");

    node.remove_nccl_tests();
    assert_eq!(node.sh(&format!("gpuwarden init > {CONFIG}")).code, 1);
    assert_eq!(troubles(node, "init"), ["warn no-benchmark"]);
    assert_eq!(node.sh("gpuwarden check").code, 0);
    node.install_cuda();
    lacks(install(node), "checks =");
}

#[test]
fn the_host_checks_that_the_node_passes_are_proposed_and_then_notice_a_loss() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.ok("cp /usr/bin/sleep /usr/sbin/sssd; chmod 755 /var/tmp");
    let pid = node.ok("sssd infinity & echo $!");
    wait_for("sssd", || node.sh("pgrep -x sssd").code == 0);
    let config = install(node);
    has(&config, "\nhost.cores = ");
    lacks(&config, "nslcd");
    lacks(&config, "/var/tmp");
    assert_eq!(troubles(node, "check host"), [""; 0]);
    node.ok(&format!(
        "kill -KILL {pid}; : > /run/plain; mount --bind /run/plain /dev/null"
    ));
    assert_eq!(
        troubles(node, "check host"),
        ["fail file-wrong /dev/null", "fail daemon-down sssd"]
    );
}

#[test]
fn a_poor_model_is_warned_of_in_the_file_and_beside_it() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.log(
        0,
        "NVRM: Xid (PCI:0000:18:00): 79, pid=0, name=swapper, GPU has fallen off the bus.",
    );
    node.ok("scontrol update nodename=n1 state=drain reason='new fan'");
    let ran = node.sh(&format!("gpuwarden init > {CONFIG}"));
    assert_eq!(ran.code, 1, "{}", ran.out);
    for text in [ran.out, node.ok(&format!("cat {CONFIG}"))] {
        has(&text, "does not seem healthy");
        has(&text, "new fan");
    }
    has(node.sh("gpuwarden check kernel-log").out, "Xid 79");

    has(
        cluster.controller.sh("gpuwarden init").out,
        "has no NVIDIA GPU",
    );
    let ran = node.sh_as("alice", "gpuwarden init");
    assert_eq!(ran.code, 3);
    has(ran.out, "needs root");
}

#[test]
fn a_slurm_outside_the_standard_folders_is_written_into_the_config() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.ok(
        "rm -f /etc/resolv.conf; echo nameserver 127.0.0.1 > /etc/resolv.conf
             mkdir -p /opt/slurm/bin; mv /usr/bin/{scontrol,sinfo,squeue} /opt/slurm/bin
             cp -a /etc/slurm /opt/slurm/etc; rm -r /etc/slurm",
    );
    assert_eq!(troubles(node, "init"), ["warn no-slurm"]);
    node.ok(&format!(
        "PATH=/opt/slurm/bin:$PATH SLURM_CONF=/opt/slurm/etc/slurm.conf gpuwarden init > {CONFIG}"
    ));
    assert_eq!(troubles(node, "check"), [""; 0]);
    has(node.sh("gpuwarden doctor").out, "n1 is one of its nodes");
}
