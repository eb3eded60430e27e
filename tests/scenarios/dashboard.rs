//! The Grafana dashboard's queries, against a real Prometheus that scrapes real node_exporters.

use gpuwarden_tests::lab::wait_for;
use serde_json::Value;

use crate::health::{SLOW, will_measure};
use crate::*;

const PROMETHEUS: &str = "
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [/usr/share/gpuwarden/alerts.yml]
scrape_configs:
  - job_name: node
    static_configs:
      - {targets: ['127.0.0.1:9101'], labels: {instance: n1}}
      - {targets: ['127.0.0.1:9102'], labels: {instance: n2}}
";

fn query(login: &Machine, expression: &str) -> Vec<Value> {
    login.write("/run/query", expression);
    let out = login
        .sh("curl -s --data-urlencode query@/run/query http://127.0.0.1:9090/api/v1/query")
        .out;
    let answer: Value = serde_json::from_str(&out).unwrap_or_default();
    assert_ne!(answer["errorType"], "bad_data", "{expression}: {out}");
    answer["data"]["result"]
        .as_array()
        .cloned()
        .unwrap_or_default()
}

#[test]
fn every_query_of_the_dashboard_returns_data() {
    let cluster = cluster(
        2,
        &format!("metrics.textfile = '/var/lib/node_exporter/gpuwarden.prom'\n{DRAINING}"),
    );
    let (login, slow) = (&cluster.controller, cluster.node(2));
    will_measure(slow, &[SLOW]);
    slow.sim(|state| {
        state
            .gpus
            .iter_mut()
            .for_each(|gpu| gpu.power_limit = 500.0)
    });
    slow.ok("gpuwarden snooze network 1h; gpuwarden note 'INC-1 \"fans\" \\'");
    for (number, node) in (1..).zip(&cluster.nodes) {
        node.health_check();
        node.ok(&format!(
            "setsid prometheus-node-exporter --web.listen-address=127.0.0.1:910{number} --collector.disable-defaults \
             --collector.textfile --collector.textfile.directory=/var/lib/node_exporter &> /run/exporter.log &"
        ));
    }
    login.write("/run/prometheus.yml", PROMETHEUS);
    login.ok(
        "setsid prometheus --config.file=/run/prometheus.yml --storage.tsdb.path=/run/prometheus \
              --web.listen-address=127.0.0.1:9090 &> /run/prometheus.log &",
    );
    wait_for("both nodes' metrics", || {
        query(
            login,
            "node_textfile_scrape_error == 0 and on (instance) gpuwarden_drain_held",
        )
        .len()
            == 2
    });

    let dashboard: Value =
        serde_json::from_str(&login.ok("cat /usr/share/gpuwarden/grafana.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let of_panel = |panel: &Value, nodes: &str| {
        let targets = panel["targets"].as_array().unwrap().iter();
        Vec::from_iter(targets.map(|target| {
            query(
                login,
                &target["expr"].as_str().unwrap().replace("$node", nodes),
            )
        }))
    };
    let mut counts = Vec::new();
    for panel in panels {
        let results = of_panel(panel, ".*");
        assert!(
            !results.is_empty() && results.iter().all(|it| !it.is_empty()),
            "{panel}"
        );
        assert!(of_panel(panel, "n9").iter().all(Vec::is_empty), "{panel}");
        if panel["type"] == "stat" {
            counts
                .push(format!("{} {}", panel["title"], results[0][0]["value"][1]).replace('"', ""));
        } else if panel["title"] == "Drift" {
            let parts = Vec::from_iter(results[0].iter().map(|it| &it["metric"]["part"]));
            assert_eq!(parts, ["power_limit"; 2]);
        }
    }
    let expected = "In service 1, Need a person 1, In repair 0, Drain withheld 0, Would be drained 0, Not checked lately 0";
    assert_eq!(counts.join(", "), expected);
    let variable = dashboard["templating"]["list"][1]["query"]
        .as_str()
        .unwrap();
    let (metric, label) = variable["label_values(".len()..variable.len() - 1]
        .split_once(", ")
        .unwrap();
    assert_eq!(
        query(login, &format!("count by ({label}) ({metric})")).len(),
        2
    );
    for alert in ["GpuwardenNodeDrained", "GpuwardenDrift"] {
        wait_for(alert, || {
            query(login, &format!("ALERTS{{alertname='{alert}'}}")).len() == 1
        });
    }
}
