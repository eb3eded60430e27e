//! docs/install.md, followed word for word on a cluster that has never seen gpuwarden.

use gpuwarden_tests::install_page::{PAGE, adding, blocks};
use gpuwarden_tests::lab::{Folder, Machine, Ran};

use crate::packages::{DEBS, NEWER_DEBS, bare, machines};
use crate::*;

const SLURM_CONF: &str = "/etc/slurm/slurm.conf";
const PLUGSTACK: &str = "/etc/slurm/plugstack.conf";

/// The simulated systemd does not run the real slurmd. A node sees only its own processes.
const SYSTEMCTL: &str = r#"[ "$*" = "restart slurmd" ] || exec /usr/bin/systemctl "$@"
    while pids=$(pgrep -x slurmd); do kill $pids 2> /dev/null; sleep 0.1; done
    exec slurmd"#;

/// Simulated GPUs move their data for real, so the profile's 8 GiB would not fit in the host.
const SMALL_LIMIT: &str = "[machines.hgx-h100-8]
    limits = [{ collective = 'all_reduce', size = '16KiB', fail_below = '0.0002GB/s' }]";

/// Does all that a section says, and returns what its commands printed.
fn follow(cluster: &Cluster, heading: &str) -> String {
    let (all, login) = (machines(cluster), &cluster.controller);
    let (nodes, first) = (&all[..all.len() - 1], &all[..1]);
    let mut printed = String::new();
    for (place, lines) in blocks(heading) {
        let run_on = |machines: &[&Machine]| machines.iter().map(|m| m.ok(lines) + "\n").collect();
        let output: String = match place {
            "On every compute and login node" => run_on(&all),
            "On every GPU node" | "On every compute node" => run_on(nodes),
            "On one healthy GPU node" => run_on(first),
            "On a login node" => run_on(&[login]),
            "As any user" => {
                let Ran { code, out } = cluster.alice(&format!("set -e\n{lines}"));
                assert_eq!(code, 0, "{lines}{out}");
                out
            }
            "In plugstack.conf" => all
                .iter()
                .map(|m| m.ok(&adding(PLUGSTACK, lines)))
                .collect(),
            "In slurm.conf" => all
                .iter()
                .map(|m| m.ok(&adding(SLURM_CONF, lines)))
                .collect(),
            _ => panic!("the page has a new kind of step: {place}"),
        };
        printed += &output;
    }
    printed
}

fn hand_out(cluster: &Cluster, packages: &Folder) {
    let from = packages.path.display();
    cluster
        .controller
        .ok(&format!("rm -f *.deb; cp {from}/*.deb ."));
}

fn site_without_gpuwarden() -> Cluster {
    let cluster = bare(Setup {
        gpu_nodes: 2,
        prolog_flags: "",
        ..Setup::default()
    });
    for machine in machines(&cluster) {
        machine.ok(&format!(
            "sed -i 's/ Features=.*//; /^BatchStartTimeout/d' {SLURM_CONF}"
        ));
    }
    cluster.controller.ok("scontrol reconfigure");
    for node in &cluster.nodes {
        node.remove_nccl_tests();
        node.install_cuda();
        install_script(node, "systemctl", SYSTEMCTL);
    }
    cluster.sbatch("-N2", "true").completes();
    cluster
}

#[test]
fn the_install_page_leads_from_nothing_to_a_protected_cluster_and_back() {
    // `DEBS` is what this makes.
    assert_eq!(blocks("1. "), [("On the build machine", "make deb\n")]);
    assert!(!PAGE.contains("\n## 7. "), "a step is not followed here");
    let cluster = site_without_gpuwarden();
    let (healthy, slow) = (cluster.node(1), cluster.node(2));
    let fresh = healthy.condition();

    hand_out(&cluster, &DEBS);
    follow(&cluster, "2. ");
    let traces = "find /etc /run /var/lib/gpuwarden -ipath '*gpuwarden*' ! -type d";
    assert_eq!(healthy.ok(traces), "", "installing enables nothing");
    assert!(healthy.calls_of("systemctl").is_empty());
    for node in &cluster.nodes {
        node.write("/etc/gpuwarden/conf.d/simulated.toml", SMALL_LIMIT);
    }
    follow(&cluster, "3. ");
    follow(&cluster, "4. ");
    // slurmd runs the health check as it starts, which saves waiting for the interval.
    healthy.wait_for_syslog("bandwidth pass");
    slow.wait_for_syslog("bandwidth pass");
    let tried = follow(&cluster, "5. ");
    has(&tried, "gpuwarden: GPU profiling counters are open");
    has(&tried, "pass   all_reduce");
    cluster.wait_until_quiet();

    slow.sim(|state| state.compute[5].nvlink = 0.00015);
    slow.reboot();
    slow.wait_for_syslog("would drain");
    assert_eq!(slow.drain_reason(), None);

    // `doctor` has succeeded on each node, so it has found nothing.
    assert_eq!(follow(&cluster, "6. ").matches("dry run is off").count(), 2);
    slow.reboot();
    has(slow.wait_for_drain(), "gpuwarden: all_reduce");
    assert_eq!(healthy.drain_reason(), None);

    let job = cluster.sbatch("--constraint=nvperf", "ncu; hold; ncu");
    job.wait_until_held();
    let kept = || {
        let config = healthy.ok(&format!("grep -r . /etc/gpuwarden; cat {LEASE}"));
        config + &slow.ok("cat /var/lib/gpuwarden/{machine,bandwidth}.json")
    };
    let inode = || healthy.ok("stat -c %i /usr/bin/gpuwarden-epilog");
    let (before, old_epilog) = (kept(), inode());
    hand_out(&cluster, &NEWER_DEBS);
    follow(&cluster, "Upgrading gpuwarden");
    assert_ne!(inode(), old_epilog);
    assert_eq!(kept(), before);
    assert_eq!(job.release().completes().matches(OPEN).count(), 2);
    assert_eq!(healthy.condition(), fresh);
    has(slow.sh("gpuwarden status").out, "all_reduce");

    for machine in machines(&cluster) {
        machine.ok(&format!("sed -i /gpuwarden/d {PLUGSTACK} {SLURM_CONF}"));
    }
    follow(&cluster, "Removing");
    assert!(!healthy.has("/usr/bin/gpuwarden") && healthy.has("/etc/gpuwarden/gpuwarden.toml"));
    cluster.sbatch("", "true").completes();
}
