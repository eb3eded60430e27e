//! Which limit a run is held against, and at which row.

use serde_json::json;

use crate::support::Layout::*;
use crate::support::{GIB, Launch, MIB, Site, judge};
use crate::{H100, H100_MODEL, PASS, SLOW, UNJUDGED};

const NO_NVLS: &str = "gpu001:1:1 [0] NCCL INFO NVLS multicast support is not available on dev 0\n";
const ULTRA: &str = "--machine a3-ultragpu-8g";

fn sweep(rows: &[(u64, f64)]) -> String {
    Launch::default().with(|l| l.rows = rows.to_vec()).text()
}

#[test]
fn a_figure_at_the_limit_meets_it() {
    for (busbw, expected) in [
        (429.99, SLOW),
        (430.0, "warn near-limit"),
        (459.99, "warn near-limit"),
        (460.0, PASS),
    ] {
        judge(Launch::at(busbw).text(), H100).finds(&[expected]);
    }
}

#[test]
fn a_finding_gives_the_figure_the_size_and_the_limit() {
    let answer = judge(Launch::at(212.9).text(), H100);
    assert_eq!(answer.first("message"), "212 GB/s at 8 GiB, limit 430");
    let who = ["check", "subject", "node"].map(|field| answer.first(field));
    assert_eq!(who, ["bandwidth", "all_reduce", "gpu001"]);
    let measured =
        json!({"size_bytes": 8 * GIB, "busbw": 212.9, "fail_below": 430.0, "warn_below": 460.0});
    assert_eq!(answer.list("findings")[0]["measured"], measured);
    judge(Launch::at(18.29).text(), H100).says("18.29 GB/s");
}

#[test]
fn neither_the_average_nor_the_peak_is_judged() {
    for flags in [H100, "--min-busbw 430GB/s"] {
        judge(sweep(&[(8, 0.01), (1024, 0.1), (8 * GIB, 470.0)]), flags).finds(&[PASS]);
        judge(sweep(&[(2 * GIB, 900.0), (8 * GIB, 100.0)]), flags).finds(&[SLOW]);
    }
}

#[test]
fn the_slowest_repeat_and_the_slower_placement_count() {
    for flags in [H100, "--min-busbw 430GB/s"] {
        judge(
            sweep(&[(8 * GIB, 470.0), (8 * GIB, 99.0), (8 * GIB, 470.0)]),
            flags,
        )
        .finds(&[SLOW]);
        judge(
            Launch::at(470.0)
                .text()
                .replace("470.00       0\n", "99.00 0\n"),
            flags,
        )
        .finds(&[SLOW]);
    }
}

#[test]
fn a_profile_holds_from_its_size_up_and_an_ad_hoc_limit_at_the_largest() {
    let log = sweep(&[(8 * GIB, 300.0), (16 * GIB, 470.0)]);
    judge(&log, H100).finds(&[SLOW]).says("at 8 GiB");
    judge(&log, "--min-busbw 430GB/s --machine hgx-h100-8")
        .finds(&[PASS])
        .says("at 16 GiB");
}

#[test]
fn a_sweep_that_ends_before_the_limit_begins_never_passes() {
    judge(sweep(&[(2 * GIB, 470.0)]), H100)
        .finds(&[PASS])
        .says("at 2 GiB");
    let short = sweep(&[(128 * MIB, 470.0)]);
    judge(&short, H100)
        .finds(&["error size-not-run"])
        .says("never ran 2 GiB")
        .says("up to 8 GiB");
    let reduced = "HBM3\n# Reducing maxBytes to 134217728 due to memory limitation\n";
    judge(short.replacen("HBM3\n", reduced, 1), H100)
        .finds(&["error size-not-run"])
        .says("GPU memory");
}

#[test]
fn a_limit_made_for_other_work_gives_no_verdict() {
    let slow = || Launch::at(50.0);
    for (log, why) in [
        (slow().of("alltoall").text(), "no limit for it on 1 node"),
        (slow().on(2, 8).text(), "no limit for it on 2 nodes"),
        (slow().on(1, 4).text(), "4 ranks on 1 node"),
        (slow().on(2, 4).text(), "8 ranks on 2 nodes"),
        (
            slow().with(|l| l.op = "prod").text(),
            "sums of floating-point",
        ),
        (
            slow().with(|l| l.datatype = "int8").text(),
            "sums of floating-point",
        ),
        (
            slow()
                .text()
                .replace("Rank  7 Group  0", "Rank  7 Group  1"),
            "split into groups",
        ),
    ] {
        judge(log, H100).finds(&[UNJUDGED]).says(why);
    }
    judge(slow().text(), "")
        .finds(&[UNJUDGED])
        .says("--machine");
}

#[test]
fn the_environment_chooses_the_limit() {
    let log = Launch::at(369.0).text();
    let with_env = |env: &str| judge(&log, &format!("{H100} --env {env}"));
    with_env("NCCL_NVLS_ENABLE=1").finds(&[SLOW]);
    with_env("NCCL_DEBUG=INFO --env NCCL_P2P_DISABLE=0 --env NCCL_IB_DISABLE=1").finds(&[SLOW]);
    with_env("NCCL_NVLS_ENABLE=0")
        .finds(&[PASS])
        .says("limit 330");
    with_env("NCCL_P2P_DISABLE=1")
        .finds(&[UNJUDGED])
        .says("not NCCL_P2P_DISABLE=1");
}

#[test]
fn the_order_of_algorithms_does_not_matter() {
    let flags = "--machine a3-megagpu-8g --env NCCL_ALGO=tree,ring";
    judge(Launch::at(212.0).text(), flags).finds(&[SLOW]);
}

#[test]
fn what_the_log_shows_beats_the_flags() {
    let on = "gpu001:1:1 [0] NCCL INFO NCCL_NVLS_ENABLE set by environment to 1.\n";
    let flags = format!("{H100} --env NCCL_NVLS_ENABLE=0 --collective broadcast --nodes 2");
    judge(on.to_owned() + &Launch::at(369.0).text(), &flags)
        .finds(&[SLOW])
        .says("limit 430");
}

#[test]
fn a_node_that_lost_nvls_warns_and_is_held_to_the_lower_limit() {
    judge(Launch::at(369.0).interrupted(NO_NVLS), H100).finds(&["warn nvls-unavailable"]);
    judge(Launch::at(212.0).interrupted(NO_NVLS), H100)
        .finds(&[SLOW])
        .says("limit 330");
}

#[test]
fn a_machine_that_never_had_nvls_keeps_its_limits() {
    let site = Site::new(
        "machine = 'pcie'\n[machines.pcie]\ngpus = 8\n\
         limits = [{ collective = 'all_reduce', size = '8GiB', fail_below = '15GB/s' }]",
    );
    site.judge(Launch::at(9.0).interrupted(NO_NVLS), "")
        .finds(&[SLOW]);
    site.judge(Launch::at(19.0).interrupted(NO_NVLS), "")
        .finds(&[PASS]);
    judge(
        Launch::at(30.0)
            .on(2, 8)
            .interrupted(NO_NVLS)
            .replace(H100_MODEL, "A100-SXM4-40GB"),
        "--machine aws-p4d",
    )
    .finds(&[SLOW]);
}

#[test]
fn the_figures_tell_the_collective_and_the_nodes_of_a_bare_table() {
    let log = Launch::at(188.0)
        .layout(Y2022)
        .of("all_gather")
        .on(2, 8)
        .without_devices();
    assert_eq!(
        judge(&log, ULTRA).finds(&[SLOW]).first("subject"),
        "all_gather"
    );
    judge(Launch::at(212.0).layout(Y2019).without_devices(), H100).finds(&[SLOW]);
}

#[test]
fn an_all_reduce_is_recognised_on_any_number_of_nodes() {
    let launches = (20..40).map(|nodes| Launch::at(181.37).layout(Y2022).on(nodes, 8).text());
    let answer = judge(launches.collect::<String>(), H100);
    answer.finds(&[UNJUDGED; 20]);
    assert!(
        answer
            .list("findings")
            .iter()
            .all(|f| f["subject"] == "all_reduce")
    );
}

#[test]
fn a_guessed_collective_may_clear_a_run_but_never_condemn_it() {
    let unchecked = |busbw| {
        let launch = Launch::at(busbw).layout(Y2022).of("all_gather").on(2, 8);
        launch
            .with(|l| l.validation = false)
            .text()
            .replace(H100_MODEL, "H200")
    };
    judge(unchecked(333.0), ULTRA)
        .finds(&[PASS])
        .says("Taken for all_gather");
    judge(unchecked(100.0), ULTRA).finds(&["error unknown-collective"]);
    judge(unchecked(100.0), &format!("{ULTRA} --collective AllGather")).finds(&[SLOW]);
}

#[test]
fn the_collective_flag_leaves_tables_of_another_shape_alone() {
    let old = |busbw, collective| Launch::at(busbw).layout(Y2022).of(collective).text();
    let log = old(470.0, "all_reduce") + &old(360.0, "broadcast") + &old(360.0, "all_gather");
    judge(log, &format!("{H100} --collective all_reduce")).finds(&[PASS, UNJUDGED, UNJUDGED]);
}

#[test]
fn nodes_must_be_given_where_the_digits_do_not_pin_them_down() {
    let log = Launch::at(0.28).without_devices();
    judge(&log, H100)
        .finds(&["error unknown-nodes"])
        .says("--nodes");
    judge(&log, &format!("{H100} --nodes 1")).finds(&[SLOW]);
}

#[test]
fn nodes_can_be_given_for_containers_that_share_a_host_name() {
    let log = Launch::at(100.0)
        .of("all_gather")
        .on(2, 8)
        .text()
        .replace(H100_MODEL, "H200")
        .replace("gpu002", "gpu001");
    judge(&log, ULTRA).finds(&[UNJUDGED]);
    judge(&log, &format!("{ULTRA} --nodes 2")).finds(&[SLOW]);
}

#[test]
fn another_gpu_is_not_held_to_the_profiles_limit() {
    let log = Launch::at(100.0).text().replace(H100_MODEL, "L40S");
    judge(log, H100)
        .finds(&["error wrong-machine"])
        .says("L40S");
}

#[test]
fn a_trimmed_list_of_ranks_still_gives_the_nodes() {
    let whole = Launch::at(19.0).on(2, 8).text();
    let is_kept = |line: &&str| !line.contains(" Rank ") || line.contains(" Rank 15 ");
    let trimmed: Vec<&str> = whole.lines().filter(is_kept).collect();
    judge(trimmed.join("\n") + "\n", "--machine aws-p5").finds(&[SLOW]);
}

#[test]
fn runs_on_one_host_each_are_no_run_on_two_nodes() {
    let log = Launch::default().text().repeat(2);
    judge(&log, H100).finds(&[PASS, PASS]);
    judge(&log, &format!("{H100} --nodes 2")).finds(&["error no-mpi"; 2]);
}
