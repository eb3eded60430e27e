//! Metrics, as Prometheus's own tool reads them.

use gpuwarden_tests::sim::NvmlEffect;

use crate::health::{SLOW, will_measure};
use crate::*;

const TEXTFILE: &str = "/var/lib/node_exporter/gpuwarden.prom";

/// A node with something to show in every metric.
fn troubled() -> Cluster {
    let config = format!(
        "{DRAINING}max_nodes = 0\n[metrics]\ntextfile = '{TEXTFILE}'\n[host.space.'/a \"b\",c=\\d']\nmin_free = '1%'"
    );
    let cluster = cluster(1, &config);
    let node = cluster.node(1);
    will_measure(node, &[SLOW]);
    node.ok("umask 077; gpuwarden snooze network 1h; gpuwarden note INC-1");
    node.health_check();
    cluster
}

#[test]
fn the_textfile_and_the_command_pass_promtool_and_say_what_happened() {
    let cluster = troubled();
    let node = cluster.node(1);
    // The hook alone must not take back what the benchmark reported.
    node.sh(
        "flock /run/gpuwarden/health.lock env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck",
    );
    for source in [&format!("cat {TEXTFILE}"), "gpuwarden metrics"] {
        let ran = node.sh_as("alice", &format!("set -e; {source} > /tmp/m$$; promtool check metrics < /tmp/m$$; cat /tmp/m$$; rm /tmp/m$$"));
        assert_eq!(ran.code, 0, "{}", ran.out);
        for sample in [
            "check_verdict{check=\"bandwidth\"} 2",
            "check_verdict{check=\"gpu\"} 0",
            "check_verdict{check=\"host\"} 3",
            "bandwidth_bus_bytes_per_second{collective=\"all_reduce\"} 212400000000",
            "bandwidth_fail_below_bytes_per_second{collective=\"all_reduce\"} 430000000000",
            "drain_withheld 1",
            "drain_held 0",
            "leases_open 0",
        ] {
            has(&ran.out, &format!("\ngpuwarden_{sample}\n"));
        }
    }
    let influx = node.ok("gpuwarden metrics --format influx");
    has(
        &influx,
        "gpuwarden_finding,check=host,code=cannot-tell,subject=/a\\ \"b\"\\,c\\=/d,verdict=error present=1\n",
    );
    assert_eq!(node.sh("gpuwarden status --format influx").code, 3);
    assert_eq!(node.sh("gpuwarden metrics -o /dev/null").code, 3);
}

#[test]
fn the_alert_rules_pass_promtool_and_use_only_metrics_that_exist() {
    let cluster = troubled();
    let node = cluster.node(1);
    node.write("/run/alerts_test.yml", include_str!("alerts_test.yml"));
    node.ok("promtool check rules /usr/share/gpuwarden/alerts.yml; promtool test rules /run/alerts_test.yml");
    let exported = node.ok(&format!("cat {TEXTFILE}"));
    let used = node.ok("grep -oE 'gpuwarden_[a-z_]+' /usr/share/gpuwarden/alerts.yml");
    used.lines()
        .for_each(|name| has(&exported, &format!("# TYPE {name} gauge")));
}

#[test]
fn any_user_gets_the_gpus_readings_and_one_that_is_unavailable_is_absent() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.sim(|state| {
        state.health[2].correctable.add(7);
        state.plant_in_nvml("nvmlDeviceGetPowerUsage", Some(2), NvmlEffect::Return(3));
    });
    let readings = || node.sh_as("alice", "gpuwarden metrics --gpus-only --format influx");
    let text = readings().out;
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(lines.len(), 8, "{text}");
    has(lines[2], "gpuwarden_gpu,gpu=2,uuid=GPU-");
    has(lines[2], ",ecc_correctable_volatile_errors=7,");
    has(lines[2], ",power_limit_watts=700,");
    has(lines[1], ",power_watts=");
    assert!(!lines[2].contains(",power_watts="), "{text}");

    node.sim(|state| state.plant_in_nvml("nvmlInit", None, NvmlEffect::Return(999)));
    let broken = readings();
    assert_eq!(broken.code, 0);
    has(&broken.out, "cannot read the GPUs");
    assert!(!broken.out.contains("gpuwarden_gpu"), "{}", broken.out);
}
