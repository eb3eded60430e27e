//! Killing the prolog and the epilog at every external step in turn.
//!
//! strace lists the system calls by which a hook starts a program or changes a file, and then
//! delivers SIGKILL on entry to each of them, one run at a time.

use std::collections::BTreeMap;

use crate::constraints::EVERY_STEP;
use crate::*;

pub const STRACE: &str = "/usr/bin/strace -qq -o /run/trace -e signal=none";
/// A `?` allows for a call that this architecture lacks.
const EXTERNAL: &str = "?fork,?vfork,clone,?clone3,write,?rename,?renameat,renameat2,?unlink,unlinkat,\
                        setxattr,mknodat,?chown,fchownat,?chmod,fchmodat";
const GONE_JOB: u32 = 900;

fn steps(node: &Node, hook: &str, constraints: &str) -> Vec<(String, usize)> {
    let ran = node.run_hook(
        &format!("{STRACE} -e 'trace={EXTERNAL}'"),
        hook,
        GONE_JOB,
        constraints,
    );
    assert_eq!(ran.code, 0, "{}", ran.out);
    steps_in(node)
}

/// Each step of the last trace, as a system call and its ordinal among those of its kind.
pub fn steps_in(node: &Node) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::<String, usize>::new();
    let step = |line: &str| {
        let call = line.split('(').next().unwrap().to_owned();
        let count = counts.entry(call.clone()).or_default();
        *count += 1;
        (call, *count)
    };
    node.ok("cat /run/trace").lines().map(step).collect()
}

/// The next job, the health check and `restore` take turns at the recovery.
fn survives(cluster: &Cluster, victim: &str, constraints: &str) {
    let node = cluster.node(1);
    let before = node.condition();
    // Each run must take the same steps, so a first run's folders and systemd's limit on starts are
    // kept out of it.
    for hook in ["prolog", "epilog"] {
        assert_eq!(node.run_hook("", hook, GONE_JOB, constraints).code, 0);
    }
    let reset = || {
        node.forget_calls();
        node.sim(|state| {
            state
                .services
                .iter_mut()
                .for_each(|service| service.starts.clear())
        });
    };
    reset();
    let in_prolog = steps(node, "prolog", constraints);
    assert_ne!(node.condition(), before, "{:?}", node.syslog());
    let in_epilog = steps(node, "epilog", constraints);
    let steps = if victim == "prolog" {
        in_prolog
    } else {
        in_epilog
    };
    let mut left_changed = 0;
    for (index, (call, ordinal)) in steps.iter().enumerate() {
        let at = format!("{victim} killed at {call} {ordinal}");
        reset();
        if victim == "epilog" {
            assert_eq!(
                node.run_hook("", "prolog", GONE_JOB, constraints).code,
                0,
                "{at}"
            );
        }
        let kill = format!("{STRACE} -e trace={call} -e inject={call}:signal=KILL:when={ordinal}");
        // A kernel's file keeps its value when it is opened for writing. The simulator's is emptied.
        node.ok("mkdir -p /run/kept; cp -r --parents /proc/sys /sys/kernel /run/kept");
        let code = node.run_hook(&kill, victim, GONE_JOB, constraints).code;
        node.ok(r"find /proc/sys /sys/kernel -type f -empty -exec cp /run/kept{} {} \;");
        assert!([-1, 137].contains(&code), "{at}: exit code {code}");
        left_changed += usize::from(node.condition() != before);
        match index % 3 {
            0 => {
                let look = "ncu 2>&1; cat /proc/sys/{kernel/perf*,vm/*}; echo /run/site-*";
                let seen = cluster
                    .controller
                    .sh_as("bob", &format!("srun -Q --gpus=1 bash -c '{look}'"))
                    .out;
                assert!(
                    seen.contains(CLOSED) && seen.ends_with("\n4\n60\n/run/site-*\n"),
                    "{at}: {seen}"
                );
            }
            1 => _ = node.health_check(),
            _ => _ = node.ok("gpuwarden restore"),
        }
        assert_eq!(
            (node.condition(), node.has(LEASE)),
            (before.clone(), false),
            "{at}"
        );
    }
    assert_eq!(node.drain_reason(), None);
    assert!(
        left_changed > steps.len() / 3,
        "only {left_changed} of {} crashes mattered",
        steps.len()
    );
    println!("{victim} with {constraints}: {} steps", steps.len());
}

fn with_reload(victim: &str) {
    let cluster = cluster(1, &format!("checks = []\n{}{EVERY_STEP}", sidecars::MEGA));
    let node = cluster.node(1);
    install_turbo(node);
    sidecars::install(node, 0);
    node.ok("modprobe site_nic");
    survives(&cluster, victim, "nvperf&perf&site1");
}

fn with_a_grant(victim: &str) {
    let cluster = cluster(1, "checks = []");
    rebuild(&cluster, 1, with_capability);
    survives(&cluster, victim, "nvperf");
}

#[test]
fn a_prolog_with_a_reload_every_kind_of_step_and_a_sidecar() {
    with_reload("prolog");
}

#[test]
fn an_epilog_with_a_reload_every_kind_of_step_and_a_sidecar() {
    with_reload("epilog");
}

#[test]
fn a_prolog_with_the_capability() {
    with_a_grant("prolog");
}

#[test]
fn an_epilog_with_the_capability() {
    with_a_grant("epilog");
}
