//! `gpuwarden machines`, from the outside.

mod support;

use serde_json::json;
use support::{Launch, Site};

#[test]
fn the_list_has_every_profile_and_marks_derived_limits() {
    let site = Site::new("[machines.lab]\ngpus = 2");
    let (exit, text) = site.text("machines");
    let line = |name: &str| {
        text.lines()
            .find(|line| line.starts_with(name))
            .expect(name)
    };
    let answer = site.json("machines");
    assert_eq!(
        (exit, answer.exit, answer.list("machines").len()),
        (0, 0, 16)
    );
    for machine in answer.list("machines") {
        assert!(
            line(machine["name"].as_str().unwrap())
                .contains(machine["description"].as_str().unwrap())
        );
    }
    assert!(line("hgx-h100-8").contains("430* all_reduce on 1 node"));
    assert!(line("a4-highgpu-8g").contains("250 all_gather on 2 nodes"));
}

#[test]
fn one_profile_is_shown_with_limits_sources_networks_and_environment() {
    let (exit, text) = Site::new("").text("machines a3-megagpu-8g");
    assert_eq!(exit, 0);
    for part in [
        "a3-megagpu-8g (built in)",
        "8 x NVIDIA H100 80GB HBM3",
        "all_gather on 2 nodes at 8 GiB: fails below 150 GB/s, warns below 170",
        "derived: 90% of",
        "source: GoogleCloudPlatform/cluster-health-scanner",
        "vpc8     data  enp142s0",
        "\n  NCCL_NVLS_ENABLE=0\n",
    ] {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
}

#[test]
fn a_limit_that_the_profiles_environment_rules_out_is_shown_apart() {
    let site = Site::new("[machines.hgx-h100-8.env]\nNCCL_NVLS_ENABLE = 0");
    let (_, text) = site.text("machines hgx-h100-8");
    let (own, other) = text
        .split_once("Limits for runs in another environment")
        .unwrap();
    assert!(
        own.contains("from the config") && own.contains("below 330") && !own.contains("below 430")
    );
    assert!(other.contains("below 430"));
}

#[test]
fn json_gives_sizes_in_bytes_and_rates_in_gigabytes() {
    let answer = Site::new("").json("machines hgx-a100-8");
    let limit = &answer.list("machines")[0]["limits"][0];
    let fields =
        ["collective", "nodes", "size_bytes", "fail_below", "derived"].map(|key| &limit[key]);
    assert_eq!(
        json!(fields),
        json!(["all_reduce", 1, 8u64 << 30, 210.0, true])
    );
    assert_eq!(answer.document["schema"], 1);
}

#[test]
fn an_unknown_name_is_an_error_that_offers_the_nearest() {
    let answer = Site::new("").json("machines a3-mega");
    answer
        .finds(&["error cannot-run"])
        .says("did you mean \"a3-megagpu-8g\"");
}

#[test]
fn judge_uses_a_sites_own_limits() {
    let limit = "limits = [{ collective = 'all_reduce', size = '8GiB', fail_below = '480GB/s' }]";
    let site = Site::new(&format!(
        "[machines.lab]\ngpus = 8\n{limit}\n[machines.hgx-h100-8]\n{limit}"
    ));
    for name in ["lab", "hgx-h100-8"] {
        let answer = site.judge(Launch::at(470.0).text(), &format!("--machine {name}"));
        answer.finds(&["fail below-limit"]).says("limit 480");
    }
}
