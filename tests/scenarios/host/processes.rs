//! The checks of processes, on real ones.

use gpuwarden_tests::lab::wait_for;

use crate::*;

/// Starts a command that ends in `sleep infinity` under some name, and returns its pid.
fn start(node: &Node, user: &str, command: &str) -> String {
    let pid = node.sh_as(user, &format!("({command}) & echo $!")).out;
    let has_begun = format!("grep -zx infinity /proc/{}/cmdline", pid.trim());
    wait_for(command, || node.sh(&has_begun).code == 0);
    pid.trim().to_owned()
}

fn end(node: &Node, pid: &str) {
    node.ok(&format!("kill -KILL {pid}"));
    wait_for("its end", || {
        node.sh(&format!("grep -q . /proc/{pid}/cmdline")).code != 0
    });
}

#[test]
fn a_lost_daemon_drains_the_node_whatever_a_user_runs_in_its_place() {
    let config = "[host.daemons]
        agent = {}
        by-command = { command = '*agent infinity*', user = 'root' }
        slurmd = { program = '*slurmd' }";
    let cluster = cluster(1, &(draining_for("'host'") + config));
    let node = cluster.node(1);
    node.ok(
        "cp /usr/bin/sleep /usr/sbin/agent; install -m 4755 /usr/bin/sleep /usr/bin/setuid-sleep",
    );
    let real = start(node, "root", "exec agent infinity");
    assert_eq!(troubles(node, "check"), [""; 0]);
    end(node, &real);
    start(node, "alice", "exec agent infinity");
    start(
        node,
        "alice",
        "ln -s /usr/bin/setuid-sleep agent; exec ./agent infinity",
    );
    // Some setuid programs make root their real user too.
    node.ok("ln -s /usr/bin/setuid-sleep /run/agent");
    start(node, "root", "exec /run/agent infinity");
    assert_eq!(
        troubles(node, "check"),
        ["fail daemon-down agent", "fail daemon-down by-command"]
    );
    node.health_check();
    has(node.wait_for_drain(), "is not running");

    node.configure("checks = ['host']\nhost.daemons.slurmd.user = 'rot'");
    assert_eq!(troubles(node, "check"), ["error cannot-tell slurmd"]);
}

#[test]
fn a_daemon_is_excused_while_a_job_has_units_stopped() {
    let cluster = cluster(1, &(draining_for("'host'") + "[host.daemons.absent]"));
    let node = cluster.node(1);
    let job = cluster.sbatch("-C nvperf", "hold");
    job.wait_until_held();
    assert_eq!(troubles(node, "check"), ["skip leased absent"]);
    job.release().completes();
    wait_for("the restore", || {
        troubles(node, "check") == ["fail daemon-down absent"]
    });
}

#[test]
fn users_processes_only_warn_and_a_jobs_own_need_no_call_to_the_controller() {
    let config = "[host]
        strays = { without_job = true, outside_job = true }
        forbidden.miner = { command = '*miner*', user = '!root' }";
    let cluster = cluster(1, &(draining_for("'host'") + config));
    let node = cluster.node(1);
    let job = cluster.sbatch("", "srun sleep infinity & hold");
    job.wait_until_held();
    node.health_check();
    node.log_controller_calls();
    assert_eq!(node.health_check().code, 0);
    assert!(!node.has("/run/asked"));

    start(node, "alice", "exec sleep infinity");
    start(node, "bob", "exec -a miner sleep infinity");
    assert_eq!(
        troubles(node, "check"),
        [
            "warn process-outside-job uid 4001",
            "warn stray-process uid 4002",
            "warn process-outside-job uid 4002",
            "warn forbidden-process miner"
        ]
    );
    assert_eq!(node.health_check().code, 1);
    assert_eq!(node.drain_reason(), None);

    node.configure(&(draining_for("'host'") + "fail_on = ['host:stray-process']\n" + config));
    node.health_check();
    has(node.wait_for_drain(), "uid 4002 has no job here");
}

/// slurmstepd takes the user's effective uid while it starts a step, and a process can end, with
/// its parents, between two of the reads that examine it.
#[test]
fn a_job_whose_steps_and_processes_come_and_go_has_no_strays() {
    // srun's helper outlives it by a moment. Only a cgroup, which the lab lacks, would tie it to the job.
    let config = "checks = ['host']
        host.strays = { without_job = true, outside_job = true, ignore_programs = 'srun' }";
    let cluster = cluster(1, config);
    let script = "while :; do srun true; done &
        while :; do ( ( (sleep 0.001; :); :); :); done &
        hold";
    let job = cluster.sbatch("", script);
    job.wait_until_held();
    let checks = "for i in {1..100}; do gpuwarden check host; done";
    cluster.node(1).ok(checks);
    assert_eq!(job.field("State"), "RUNNING");
}
