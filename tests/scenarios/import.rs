//! Imported configs, on nodes.

use crate::*;

/// Installs the import as the node's config, out of dry run.
fn adopt(node: &Node, tool: &str, theirs: &str) {
    node.write("/run/theirs", theirs);
    let config = node.ok(&format!("gpuwarden import {tool} /run/theirs 2>/dev/null"));
    has(&config, "\ndry_run = true");
    node.configure(
        &config
            .replace("dry_run = true", "dry_run = false")
            .replace("[drain]", "[drain]\nconfirm_after = '0s'"),
    );
    has(node.ok("gpuwarden config check"), "pass");
}

#[test]
fn an_imported_nhc_conf_passes_a_healthy_node_and_drains_a_broken_one() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.add_rdma_device("mlx5_0", 0x10, "InfiniBand");
    node.ok("mkdir /opt/data; mount -t tmpfs tmpfs /opt/data");
    let theirs = format!(
        "* || check_fs_mount_rw -t tmpfs -f /opt/data
        * || check_fs_used /opt/data 90%
        * || check_file_test -r -w -c /dev/null
        * || check_file_contents /etc/passwd '/^root:x:0:0:/'
        * || check_hw_physmem 100MB 9TB 5%
        * || check_hw_ib 400 mlx5_0:1
        * || check_ps_service -u root -S slurmd
        * || check_ps_blacklist yes '!root'
        * || check_ps_unauth_users log
        * || check_ps_loadavg $((9000*HW_CORES))
        * || check_cmd_output -m '/^uid=0.root. /' -m '!*alice*' id
        {} || check_cmd_status test -d /opt/data
        other1 || check_fs_mount_rw -f /only/there",
        node.name
    );
    adopt(node, "nhc", &theirs);
    assert_eq!(troubles(node, "check --passive --apply"), [""; 0]);
    assert_eq!(node.drain_reason(), None);
    node.sh_as("bob", "exec -a yes sleep infinity &");
    gpuwarden_tests::lab::wait_for("its start", || node.sh("pgrep -f ^yes").code == 0);
    assert_eq!(
        troubles(node, "check --passive"),
        ["warn stray-process uid 4002", "fail forbidden-process yes"]
    );
    node.ok("pkill -u bob; while pgrep -u bob -r S; do sleep 0.1; done");
    node.ok("mount -o remount,ro /opt/data");
    assert_eq!(
        troubles(node, "check --passive --apply"),
        ["fail read-only /opt/data"]
    );
    has(node.wait_for_drain(), "/opt/data");
}

#[test]
fn imported_checks_and_presets_run_on_the_gpus() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    adopt(
        node,
        "chs",
        include_str!("../../healthcheck/tests/samples/chs-tinymax.yaml"),
    );
    has(node.ok("gpuwarden check bandwidth"), "limit 330");
    node.install_cuda();
    // The simulator multiplies for real.
    node.ok("sed -i 's/^steps = 30/steps = 3\\nwidth = 16/' /etc/gpuwarden/gpuwarden.toml");
    has(node.ok("gpuwarden check training"), "3 steps on 8 GPUs");
    assert_eq!(troubles(node, "check --passive"), ["skip no-networks"]);

    node.write(
        "/run/theirs",
        include_str!("../../healthcheck/tests/samples/cloudai.toml"),
    );
    node.configure(&node.ok("gpuwarden import cloudai /run/theirs 2>/dev/null"));
    has(
        node.ok("gpuwarden bench --preset gather_sizes"),
        "NCCL_PROTO=LL",
    );
}

#[test]
fn config_shows_the_detected_profile_and_finds_a_file_that_others_can_write() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    let shown = node.ok("gpuwarden config show");
    has(&shown, "# detected");
    has(&shown, "machines.hgx-h100-8.gpus = 8");
    node.configure("[gpu]\ntimeout = 5");
    node.ok("chmod 666 /etc/gpuwarden/gpuwarden.toml");
    assert_eq!(
        troubles(node, "config check"),
        ["error untrusted", "error invalid"]
    );
}
