//! Killing a repair just before each program that it starts and each file that it replaces.

use super::*;
use crate::crash::{STRACE, steps_in};

/// With the threads' `clone3` left out, every run takes the same steps.
const EXTERNAL: &str = "?fork,clone,?rename,?renameat,renameat2";
const HEALTH_CHECK: &str = "/usr/bin/gpuwarden-healthcheck --foreground";

fn survives(half: usize) {
    let cluster = start(
        1,
        "",
        &format!(
            "checks = ['gpu']\nbundle.bug_report = false\nrepair.actions = [{RESET}]\n{DRAINING}"
        ),
    );
    let node = cluster.node(1);
    node.ok("nvidia-smi --power-limit=500");
    let before = node.condition();
    let run = |options: &str| {
        node.ok("rm -rf /var/lib/gpuwarden/{health.json,bundles}");
        node.sim(|state| {
            state.calls.clear();
            state
                .services
                .iter_mut()
                .for_each(|service| service.starts.clear());
            state.health[3].uncorrectable.add(1);
        });
        node.sh(&format!(
            "env -i SLURMD_NODENAME=n1 {STRACE} {options} {HEALTH_CHECK}"
        ))
        .code
    };
    node.health_check();
    run(&format!("-e 'trace={EXTERNAL}'"));
    let (steps, mut left_changed) = (steps_in(node), 0);
    for (call, ordinal) in steps.iter().skip(half).step_by(2) {
        let at = format!("killed at {call} {ordinal}");
        let code = run(&format!(
            "-e trace={call} -e inject={call}:signal=KILL:when={ordinal}"
        ));
        assert!([-1, 137].contains(&code), "{at}: exit code {code}");
        left_changed += usize::from(node.has(LEASE));
        node.health_check();
        let errors = node.sim(|state| state.health[3].uncorrectable.volatile);
        assert_eq!(
            (errors, node.drain_reason(), node.has(LEASE)),
            (0, None, false),
            "{at}"
        );
        assert_eq!(node.condition(), before, "{at}");
    }
    assert!(
        left_changed >= 5,
        "only {left_changed} crashes left a lease"
    );
    println!("{} steps", steps.len());
}

#[test]
fn at_every_odd_step() {
    survives(0);
}

#[test]
fn at_every_even_step() {
    survives(1);
}
