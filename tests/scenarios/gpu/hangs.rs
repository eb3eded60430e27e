//! A driver that does not answer.

use gpuwarden_tests::lab::wait_for;

use super::*;

const CALL: &str = "nvmlDeviceGetTemperature";

fn readers(node: &Node) -> usize {
    node.sh("pgrep -f '^gpuwarden --child nvml'")
        .out
        .lines()
        .count()
}

#[test]
fn a_hung_call_is_named_and_drains_but_a_cold_start_does_not() {
    let cluster = cluster(1, &format!("{CONFIG}timeout = '8s'"));
    let node = cluster.node(1);
    for unit in node.sim(|state| state.active_units()) {
        node.ok(&format!("systemctl stop {unit}"));
    }
    node.sim(|state| state.plant_in_nvml("nvmlInit", None, NvmlEffect::Hang));
    has(findings(node), "error cold-start");
    mend(node);

    node.sim(|state| state.plant_in_nvml(CALL, Some(1), NvmlEffect::Hang));
    assert_eq!(node.health_check().code, 2);
    has(
        node.drain_reason().unwrap(),
        &format!("GPU 1 (0000:28:00) is hung: no answer to {CALL}"),
    );
    assert_eq!(readers(node), 0);
}

#[test]
fn a_reader_that_cannot_be_killed_gets_no_successor() {
    let cluster = cluster(1, &format!("{CONFIG}timeout = '6s'"));
    let node = cluster.node(1);
    let server = node.ok(
        "mknod /dev/fuse c 10 229; mkdir /run/abyss; exec 3<> /dev/fuse
         mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 abyss /run/abyss
         setsid /usr/libexec/abyss <&3 & echo $!",
    );
    let stuck = NvmlEffect::Touch("/run/abyss/driver".into());
    node.sim(|state| state.plant_in_nvml(CALL, Some(0), stuck));
    has(findings(node), "fail hung: GPU 0");
    has(
        findings(node),
        "fail hung: NVIDIA driver is hung: an earlier query",
    );
    assert_eq!(readers(node), 1);

    mend(node);
    node.ok(&format!("kill {server}"));
    wait_for("the reader to die", || readers(node) == 0);
    configure(node, "");
    has(findings(node), PASS);
}

#[test]
fn a_hung_reader_makes_way_for_a_reload() {
    // Unless the reader goes first, the prolog gives up on the driver.
    let config = format!("{CONFIG}timeout = '30s'\n[nvperf]\nbusy_timeout = '5s'");
    let cluster = cluster(1, &config);
    let node = cluster.node(1);
    node.sim(|state| state.plant_in_nvml(CALL, None, NvmlEffect::Hang));
    std::thread::scope(|scope| {
        let check = scope.spawn(|| findings(node));
        let metrics = scope.spawn(|| node.sh_as("bob", "gpuwarden metrics --gpus-only"));
        wait_for("both readers", || readers(node) == 2);
        let files = "ls -l /proc/$(pgrep -u root -f '^gpuwarden --child nvml')/fd";
        wait_for("NVML to hold its files", || {
            let open = node.ok(files);
            let is_open = |name: &&str| open.contains(&format!("/dev/nvidia{name}"));
            ["ctl", "0", "7", "-uvm"].iter().all(is_open)
        });
        has(
            cluster
                .sbatch("-C nvperf --gres=gpu:8", PROFILE)
                .completes(),
            OPEN,
        );
        has(check.join().unwrap(), "skip changing");
        assert_eq!(metrics.join().unwrap().code, 0);
    });
}
