//! The host check, on real mounts.

mod node;
mod processes;

use gpuwarden_tests::lab::health_check_every;

use crate::*;

const HOST: &str = "
[host]
timeout = '3s'
min_memory = '100MiB'
min_cpus = 1
units = ['nvidia-dcgm', 'nvidia-fabricmanager']
mounts.'/opt/my data' = { type = 'tmpfs', write_test = true }
space.'/opt/my data' = { min_free = '50%', min_free_inodes = 5 }
files.'/etc/passwd' = { contains = 'alice:', mode = '0644', uid = 0 }
files.'/etc/nologin' = { absent = true }
";

const MOUNT: &str =
    "mkdir -p '/opt/my data'; mount -t tmpfs -o size=1m,nr_inodes=20 tmpfs '/opt/my data'";

#[test]
fn each_fault_of_the_host_is_found_and_ends_with_its_repair() {
    let cluster = cluster(1, &(draining_for("'host'") + HOST));
    let node = cluster.node(1);
    node.ok(MOUNT);
    for (fault, found, repair) in [
        (
            "mount -o remount,ro \"$D\"",
            "read-only /opt/my data",
            "mount -o remount,rw \"$D\"",
        ),
        (
            "head -c 600k /dev/zero > \"$D/f\"",
            "low-space /opt/my data",
            "rm \"$D/f\"",
        ),
        (
            "touch \"$D\"/{1..16}",
            "low-inodes /opt/my data",
            "rm \"$D\"/*",
        ),
        (
            "touch /etc/nologin",
            "file-wrong /etc/nologin",
            "rm /etc/nologin",
        ),
        (
            "sed -i s/^alice/carol/ /etc/passwd",
            "file-wrong /etc/passwd",
            "sed -i s/^carol/alice/ /etc/passwd",
        ),
        (
            "systemctl stop nvidia-dcgm",
            "unit-down nvidia-dcgm.service",
            "systemctl start nvidia-dcgm",
        ),
        (
            "echo 'MemTotal: 9 kB' > /run/m; mount --bind /run/m /proc/meminfo",
            "low-memory memory",
            "umount /proc/meminfo",
        ),
    ] {
        node.ok(&format!("D='/opt/my data'; {fault}"));
        assert_eq!(troubles(node, "check"), [format!("fail {found}")]);
        node.ok(&format!("D='/opt/my data'; {repair}"));
        assert_eq!(node.health_check().code, 0, "{repair}");
    }
    assert_eq!(
        node.ok("ls -A '/opt/my data'"),
        "",
        "the write test leaves nothing"
    );
    node.configure("checks = ['host']\n[host]\nmin_cpus = 9999\nunits = ['nvidia-dgcm']");
    assert_eq!(
        troubles(node, "check"),
        [
            "error unit-unknown nvidia-dgcm.service",
            "fail few-cpus CPUs"
        ]
    );
}

#[test]
fn slurmd_drains_a_busy_node_for_a_lost_mount_after_a_second_look() {
    let cluster = Cluster::start(Setup {
        slurm_conf: health_check_every(2),
        config: "checks = []".into(),
        ..Setup::default()
    });
    let node = cluster.node(1);
    let job = cluster.sbatch("", "hold");
    job.wait_until_held();
    node.configure(&format!(
        "checks = ['host']\n{DRAINING}confirm_after = '3s'\n[host.mounts.'/opt/x']"
    ));
    assert_eq!(node.wait_for_drain(), "gpuwarden: /opt/x is not mounted");
    assert_eq!(node.ok("squeue -h -o %T"), "RUNNING");
}

#[test]
fn the_hook_leaves_the_second_look_to_a_detached_copy_which_spares_a_node_that_recovered() {
    let cluster = cluster(
        1,
        &format!("checks = ['host']\n{DRAINING}confirm_after = '4s'\n[host.files.'/run/x']"),
    );
    let node = cluster.node(1);
    let hook = "env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck";
    has(
        node.sh(&format!("{hook}; touch /run/x")).out,
        "fail   /run/x does not exist",
    );
    node.wait_for_syslog("host no longer finds (file-missing)");
    assert_eq!(node.drain_reason(), None);
    node.sh(&format!(
        "flock /run/gpuwarden/health.lock rm /run/x; {hook}"
    ));
    assert_eq!(node.wait_for_drain(), "gpuwarden: /run/x does not exist");
}

#[test]
fn a_hung_mount_fails_alone_and_leaves_no_process() {
    let cluster = cluster(
        1,
        &format!("{}{HOST}mounts.'/opt/hung' = {{}}", draining_for("'host'")),
    );
    let node = cluster.node(1);
    // A FUSE file system whose server never reads a request.
    node.ok(&format!(
        "{MOUNT}; mknod /dev/fuse c 10 229; mkdir /opt/hung; exec 3<> /dev/fuse
         mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung /opt/hung; setsid sleep infinity &"
    ));
    assert_eq!(troubles(node, "check"), ["fail not-answering /opt/hung"]);
    assert_eq!(node.health_check().code, 2);
    assert_eq!(
        node.drain_reason().unwrap(),
        "gpuwarden: /opt/hung did not answer in 3s"
    );
    assert_eq!(node.sh("pgrep -f 'gpuwarden --[c]hild'").out, "");
}

#[test]
fn a_full_disk_does_not_keep_its_own_failure_from_being_confirmed() {
    let cluster = cluster(
        1,
        &format!(
            "{}[host.space.'/var/lib/gpuwarden']\nmin_free = '1%'",
            draining_for("'host'")
        ),
    );
    let node = cluster.node(1);
    node.sh("mount -o remount,size=4k /var/lib/gpuwarden; cat /dev/zero > /var/lib/gpuwarden/full");
    node.health_check();
    has(
        node.drain_reason().unwrap(),
        "/var/lib/gpuwarden has 0 B free",
    );
}

#[test]
fn dcgm_that_an_nvperf_job_stopped_is_no_fault_to_a_unit_or_a_command() {
    let config = "[host]\nunits = ['nvidia-dcgm', 'nvidia-fabricmanager']
        [commands.dcgm]\nrun = ['systemctl', 'is-active', 'nvidia-dcgm']\nfail_codes = [3]";
    let cluster = cluster(1, &(draining_for("'host', 'command'") + config));
    let node = cluster.node(1);
    let job = cluster.sbatch("-C nvperf", "hold");
    job.wait_until_held();
    assert!(!node.is_active("nvidia-dcgm"));
    assert_eq!(
        troubles(node, "check"),
        ["skip leased nvidia-dcgm.service", "skip leased dcgm"]
    );
    assert_eq!(node.health_check().code, 0);
    has(
        node.sh_as("alice", "gpuwarden metrics").out,
        "gpuwarden_lease_jobs{name=\"nvperf\"} 1",
    );
    node.ok("systemctl stop nvidia-fabricmanager");
    has(
        troubles(node, "check").join("\n"),
        "fail unit-down nvidia-fabricmanager",
    );
}
