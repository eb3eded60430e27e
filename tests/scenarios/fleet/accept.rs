//! `gpuwarden accept`.

use gpuwarden_tests::lab::FLEET;
use gpuwarden_tests::sim::{Benchmark, CudaEffect};

use super::*;
use crate::health::{SLOW, measurements, will_measure};

const HEALTHY: Benchmark = Benchmark::Busbw(476.0);

/// Training takes its time from the simulated rate, and the other figures come from nccl-tests.
fn start(gpu_nodes: usize) -> Cluster {
    let config = FLEET.replace("[\"bandwidth\"]", "['bandwidth', 'gpu', 'kernel-log']")
        + "[training]\nwidth = 16\nsteps = 3\n";
    let cluster = with_config_on_login_host(Setup {
        gpu_nodes,
        config,
        ..Setup::default()
    });
    for node in &cluster.nodes {
        node.install_cuda();
        node.sim(|state| {
            state
                .compute
                .iter_mut()
                .for_each(|gpu| gpu.gemm_gflops *= 1e-7)
        });
    }
    cluster
}

fn begin(cluster: &Cluster, options: &str) -> String {
    cluster.controller.ok(&format!("setsid gpuwarden --format json accept {options} > /run/accept.json 2> /run/accept.err & echo $!"))
}

fn wait_for_end(cluster: &Cluster, pid: &str) {
    wait_for("accept to end", || {
        !cluster
            .controller
            .ok(&format!("ps -o stat= -p {pid} || true"))
            .starts_with(['R', 'S', 'D'])
    });
}

/// The node's first benchmark is one of its checks. The second follows a round of training, and
/// waits here for [`once_warm`].
fn pause_when_warm(node: &Node) {
    will_measure(node, &[HEALTHY, Benchmark::Stall]);
}

fn once_warm(node: &Node, change: impl FnOnce(&mut State)) {
    wait_for("a round of the burn-in", || measurements(node) == 2);
    node.sim(change);
    will_measure(node, &[HEALTHY]);
}

fn briefs(report: &Value) -> Vec<String> {
    let brief = |node: &Value| {
        let codes = node["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|found| format!(" {}", found["code"]));
        format!(
            "{} {} {}{}",
            node["node"],
            node["verdict"],
            node["fate"]["action"],
            String::from_iter(codes)
        )
        .replace('"', "")
    };
    report["nodes"]
        .as_array()
        .unwrap_or_else(|| panic!("{report}"))
        .iter()
        .map(brief)
        .collect()
}

fn reservations(cluster: &Cluster) -> usize {
    cluster
        .controller
        .ok("scontrol show reservation")
        .matches("ReservationName")
        .count()
}

#[test]
fn it_finds_what_only_load_shows_and_names_the_serial() {
    let cluster = start(4);
    let (login, node) = (&cluster.controller, |number| cluster.node(number));
    node(2).set_dmi("Supermicro", "SYS-821GE");
    node(2).write("/sys/class/dmi/id/product_serial", "S4711\n");
    (1..=3).map(node).for_each(pause_when_warm);
    let pid = begin(&cluster, "--nodes n[1-3] --time 1s --apply -o accept.html");
    once_warm(node(1), |state| state.health[4].link_crc_errors += 9);
    once_warm(node(2), |state| state.health[6].clock_reasons = 0x40);
    once_warm(node(3), |_| xid(node(3), 2, 79));
    let user = cluster.sbatch("-w n2", "true");
    wait_for_end(&cluster, &pid);
    let report: Value = serde_json::from_str(&login.ok("cat /run/accept.json")).unwrap();
    assert_eq!(
        briefs(&report),
        [
            "n1 warn unchanged errors-grew",
            "n2 fail drained throttled",
            "n3 fail drained xid-79"
        ]
    );
    assert_eq!(
        (
            report["nodes"][0]["rails"].as_array().unwrap().len(),
            reservations(&cluster)
        ),
        (8, 0)
    );
    let reason = node(2).drain_reason().unwrap();
    has(
        &reason,
        "gpuwarden: sweep: GPU 6 (0000:78:00) was slowed by overheating in ",
    );
    assert_eq!(user.field("State"), "PENDING");
    let page = login.ok("cat accept.html");
    for part in [
        "1 of 3 nodes accepted",
        "<td>S4711</td>",
        "► 00000000:78:00.0",
        "1650000000106",
        "NVLink CRC errors +9",
    ] {
        has(&page, part);
    }

    // The fault does not show at idle, so only another burn-in returns the node.
    node(2).sim(|state| state.health[6].clock_reasons = 0);
    node(2).health_check();
    has(
        seen(&cluster, 2)["next"].to_string(),
        "gpuwarden accept --apply --nodes n2",
    );
    has(
        node(2).sh("gpuwarden undrain").out,
        "gpuwarden accept --apply --nodes n2",
    );
    has(
        login.sh("gpuwarden sweep --retest -w n2").out,
        "n2: stays drained, as it failed a burn-in",
    );
    assert_eq!(
        briefs(&json_of(login, "accept -w n2 --time 1s --apply")),
        ["n2 pass returned"]
    );
    user.completes();
}

#[test]
fn it_names_a_gpu_that_falls_behind_as_it_warms() {
    let cluster = start(1);
    let (login, node) = (&cluster.controller, cluster.node(1));
    pause_when_warm(node);
    let pid = begin(&cluster, "--nodes n1 --time 1s");
    once_warm(node, |state| state.compute[5].gemm_gflops /= 1.2);
    wait_for_end(&cluster, &pid);
    let report: Value = serde_json::from_str(&login.ok("cat /run/accept.json")).unwrap();
    assert_eq!(briefs(&report), ["n1 fail unchanged falls-behind"]);
    assert_eq!(report["findings"][0]["subject"], "GPU 5 (0000:68:00)");
    assert_eq!((node.drain_reason(), reservations(&cluster)), (None, 0));
}

#[test]
fn after_a_kill_no_user_gets_the_nodes_and_it_goes_on_where_it_was() {
    let cluster = start(3);
    let (login, node) = (&cluster.controller, |number| cluster.node(number));
    login.ok("scontrol update nodename=n1 state=drain reason='gpuwarden: sweep: slow'");
    will_measure(node(3), &[SLOW]);
    node(2).sim(|state| _ = state.plant_in_cuda("cublasSgemm", Some(1), CudaEffect::Hang));
    let options = "--nodes n[1-3] --time 1s --apply";
    let pid = begin(&cluster, options);
    wait_for("two results", || {
        login
            .ok("cat /run/accept.err")
            .matches("under load")
            .count()
            == 2
    });
    let user = cluster.sbatch("-w n[1-2]", "true");
    login.ok(&format!("kill -KILL {pid}"));
    wait_for_end(&cluster, &pid);
    assert_eq!(reservations(&cluster), 1);
    assert_eq!(state_of(&cluster, 2), "warn under-test");
    cluster.nodes.iter().for_each(Node::forget_calls);
    node(2).clear_faults();
    assert_eq!(user.field("State"), "PENDING");

    let report = json_of(login, &format!("accept {options}"));
    assert_eq!(
        briefs(&report),
        [
            "n1 pass returned",
            "n2 pass unchanged",
            "n3 fail drained below-limit"
        ]
    );
    // n1 has only the check before its return, and no second burn-in.
    assert_eq!(measurements(node(1)), 1);
    assert!(measurements(node(2)) >= 4);
    assert_eq!(
        (crate::sweep::drained(&cluster), reservations(&cluster)),
        ("n3".into(), 0)
    );
    user.completes();
}

#[test]
fn a_node_that_could_not_be_tested_is_never_accepted() {
    let cluster = start(3);
    let login = &cluster.controller;
    login.ok("scontrol create reservation ReservationName=new nodes=n[1-3] starttime=now duration=60 users=root flags=maint");
    login.ok("scontrol update nodename=n1 state=drain reason='new hardware'");
    cluster.node(2).remove_library("libcublas.so.12");
    let report = json_of(login, "accept --reservation new --time 1s --apply");
    let briefs = briefs(&report);
    assert_eq!(
        [&briefs[0], &briefs[2]],
        ["n1 error unchanged not-tested", "n3 pass unchanged"]
    );
    has(&briefs[1], "n2 error unchanged");
    has(&briefs[1], "not-loaded");
    assert_eq!(
        (
            cluster.node(1).drain_reason().unwrap(),
            reservations(&cluster)
        ),
        ("new hardware".into(), 1)
    );
    has(login.sh("gpuwarden accept").out, "name them with --nodes");
    has(cluster.alice("gpuwarden accept -w n3").out, "needs root");
}

#[test]
fn what_goes_wrong_after_a_nodes_own_burn_in_still_counts_and_no_snooze_hides_it() {
    let cluster = start(5);
    let (login, node) = (&cluster.controller, |number| cluster.node(number));
    node(2).ok("gpuwarden snooze kernel-log 1h");
    node(4).ok("gpuwarden snooze network 1h");
    pause_when_warm(node(5));
    let pid = begin(&cluster, "--nodes n[1-5] --time 1s --apply");
    wait_for("four results", || {
        login
            .ok("cat /run/accept.err")
            .matches("under load")
            .count()
            == 4
    });
    xid(node(1), 0, 79);
    node(1).health_check();
    xid(node(2), 0, 48);
    login.ok("scontrol update nodename=n3 state=drain reason='swap PSU'");
    once_warm(node(5), |_| {});
    wait_for_end(&cluster, &pid);
    let report: Value = serde_json::from_str(&login.ok("cat /run/accept.json")).unwrap();
    let verdicts = Vec::from_iter(briefs(&report).iter().map(|brief| brief[..7].to_owned()));
    assert_eq!(
        verdicts,
        ["n1 fail", "n2 fail", "n3 erro", "n4 warn", "n5 pass"],
        "{:?}",
        briefs(&report)
    );
    has(report["nodes"][0]["findings"][0].to_string(), "Xid 79");
    assert_eq!(briefs(&report)[1], "n2 fail drained xid-48 snoozed");
    assert_eq!(node(3).drain_reason().unwrap(), "swap PSU");
}

#[test]
fn a_later_fault_that_replaces_the_reason_does_not_waive_the_burn_in() {
    let cluster = start(3);
    let (login, node) = (&cluster.controller, cluster.node(1));
    login.ok(
        "scontrol update nodename=n1 state=drain reason='gpuwarden: sweep: GPU 5 lags [burn-in]'",
    );
    node.health_check();
    xid(node, 0, 48);
    node.health_check();
    lacks(node.drain_reason().unwrap(), "[burn-in]");
    has(
        seen(&cluster, 1)["next"].to_string(),
        "gpuwarden accept --apply --nodes n1",
    );
    node.ok("sed -i '1i repair.actions = [\"reset\"]' /etc/gpuwarden/gpuwarden.toml");
    node.sh("gpuwarden repair --apply");
    assert!(node.calls().iter().any(|call| call.contains("--gpu-reset")));
    has(
        login.sh("gpuwarden sweep --retest -w n1").out,
        "it failed a burn-in",
    );
    assert!(node.drain_reason().is_some());
    assert_eq!(
        briefs(&json_of(login, "accept -w n1 --time 1s --apply")),
        ["n1 pass returned"]
    );
}
