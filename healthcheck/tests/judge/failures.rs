//! Runs that did not end well, whatever their speed.

use crate::support::Layout::*;
use crate::support::{GIB, Launch, Layout, MIB, judge};
use crate::{H100, PASS, TRUNCATED, WRONG};

const TRAIL: &str = " .. gpu001 pid 4242: Test failure common.cu:590\n";

/// The failure lands inside a row, glued to its root cell.
fn failing(library: &str, text: &str) -> String {
    let start = Launch::default().dying_after(1);
    format!("{start}gpu001: Test {library} failure common.cu:401 '{text}'\n{TRAIL}")
}

#[test]
fn wrong_values_fail_whatever_the_speed_and_the_limit() {
    for layout in Layout::ALL {
        let log = Launch::default()
            .layout(layout)
            .with(|l| l.wrong_at = Some(MIB))
            .text();
        for flags in ["", H100, "--min-busbw 1GB/s"] {
            let answer = judge(log.clone() + TRAIL, flags);
            answer.finds(&[WRONG]).says("first at 1 MiB");
            assert_eq!(answer.list("findings")[0]["hard"], true);
        }
    }
}

#[test]
fn one_sign_of_wrong_values_is_enough() {
    let good = Launch::default().with(|l| l.columns = &["#bitdiff"]).text();
    let bad = Launch::default().with(|l| l.wrong_at = Some(8 * GIB));
    for log in [
        good.replace("values : 0 OK", "values : 16 FAILED"),
        good.replace("mismatches   : 0 OK", "mismatches   : 2 FAILED"),
        bad.text().replace("1 FAILED", "0 OK"),
        bad.text()
            .replace("1 FAILED", "0 OK")
            .replace("      37", "  1.04858e+06"),
        bad.dying_after(2),
        bad.on(1, 1).text(),
    ] {
        judge(log, H100).finds(&[WRONG]);
    }
}

#[test]
fn rounding_in_16_bit_types_is_no_wrong_value() {
    for datatype in ["half", "bfloat16"] {
        let launch = Launch {
            datatype,
            ..Launch::default().layout(Y2019)
        };
        judge(launch.text().replace("5e-07", "5e-01"), H100).finds(&[PASS]);
    }
}

#[test]
fn a_truncated_run_says_where_it_stops() {
    let launch = Launch::default();
    let text = launch.text();
    for (log, place) in [
        (launch.preamble(), "before any result"),
        (launch.header(), "before the first row"),
        (launch.dying_after(1), "in the row for 8 GiB"),
        (launch.dying_after(2), "in the row for 8 GiB"),
        (launch.dying_after(3), "missing after 8 GiB"),
        (
            text[..text.find("# Avg").unwrap()].to_owned(),
            "missing after 8 GiB",
        ),
        (
            text.replace("# Out of bounds values : 0 OK\n", ""),
            "missing after 8 GiB",
        ),
    ] {
        judge(log, H100).finds(&[TRUNCATED]).says(place);
    }
}

#[test]
fn an_earlier_footer_does_not_cover_a_later_run() {
    let launch = Launch::default();
    judge(launch.text() + &launch.preamble(), H100).finds(&[PASS, TRUNCATED]);
}

#[test]
fn hardware_causes_fail_the_node() {
    for text in [
        "uncorrectable ECC error encountered",
        "uncorrectable NVLink error detected",
    ] {
        let answer = judge(failing("CUDA", text), H100);
        answer
            .finds(&["fail cuda-failure"])
            .says("hardware fault")
            .says(text);
        assert_eq!(answer.list("findings")[0]["hard"], true);
    }
}

#[test]
fn a_fabric_that_is_not_ready_fails_the_node_softly() {
    let answer = judge(failing("CUDA", "system not yet initialized"), H100);
    answer
        .finds(&["fail fabric-not-ready"])
        .says("nvidia-fabricmanager");
    assert_ne!(answer.list("findings")[0]["hard"], true);
}

#[test]
fn only_a_failed_bind_among_the_errors_of_nvls_fails_the_node() {
    for (error, expected) in [
        ("1 'invalid argument'", "fail nvls-broken"),
        ("2 'out of memory'", "error nccl-failure"),
    ] {
        let warning =
            format!("gpu001:1:1 [0] transport/nvls.cc:158 NCCL WARN Cuda failure {error}\n");
        judge(warning + &failing("NCCL", "unhandled cuda error / "), H100).finds(&[expected]);
    }
}

#[test]
fn set_up_causes_never_blame_the_node() {
    for (library, text, advice) in [
        ("CUDA", "out of memory", "Something else is using"),
        ("CUDA", "invalid device ordinal", "Fewer GPUs"),
        (
            "CUDA",
            "CUDA driver version is insufficient for CUDA runtime version",
            "Rebuild",
        ),
        (
            "NCCL",
            "invalid usage (run with NCCL_DEBUG=WARN for details) / ",
            "rejected the call",
        ),
    ] {
        let expected = format!("error {}-failure", library.to_lowercase());
        judge(failing(library, text), H100)
            .finds(&[&expected])
            .says("set-up fault")
            .says(advice);
    }
}

#[test]
fn a_network_error_does_not_blame_the_host_that_noticed() {
    let log = failing(
        "NCCL",
        "remote process exited or there was a network error / ",
    );
    judge(log, H100)
        .finds(&["error nccl-failure"])
        .says("a peer or the network");
}

#[test]
fn the_weightiest_warning_explains_a_vague_failure() {
    let warnings = "\ngpu001:1:1 [2] net.cc:9 NCCL WARN Connection refused\n\
        gpu001:1:1 [5] init.cc:9 NCCL WARN Cuda failure 'uncorrectable ECC error encountered'\n";
    let log = failing("NCCL", "unhandled cuda error") + warnings;
    judge(log, H100)
        .finds(&["fail nccl-failure"])
        .says("hardware fault: Cuda failure 'uncorr");
}

#[test]
fn a_failure_without_a_cause_is_not_guessed_at() {
    let header = Launch::default().layout(Y2017).header();
    for (line, expected) in [
        (
            "gpu001: Test NCCL failure common.cu:401 'internal error'\n",
            "error nccl-failure",
        ),
        (
            "NCCL failure common.cu:401 'unhandled system error'\n",
            "error nccl-failure",
        ),
        (
            "Cuda failure common.cu:401 'unknown error'\n",
            "error cuda-failure",
        ),
        (
            "gpu001: Test timeout (30s) common.cu:401\n",
            "error timeout",
        ),
        (TRAIL, "error test-failure"),
    ] {
        judge(header.clone() + line + TRAIL, H100)
            .finds(&[expected])
            .says("does not tell");
    }
}

#[test]
fn a_failure_after_the_footer_still_counts() {
    let log = Launch::default().text() + "gpu001: Test NCCL failure common.cu:9 'internal error'\n";
    judge(log, H100).finds(&["error nccl-failure"]);
}

#[test]
fn a_failed_run_does_not_spoil_the_next() {
    let log = failing("NCCL", "internal error") + &Launch::default().text();
    judge(log, H100).finds(&["error nccl-failure", PASS]);
}

#[test]
fn a_program_that_never_started_is_a_set_up_fault() {
    for (log, advice) in [
        (
            "There are not enough slots available in the system to satisfy the 16\n",
            "-np",
        ),
        (
            "slurmstepd: error: execve(): all_reduce_perf: No such file or directory\n",
            "path",
        ),
        (
            "all_reduce_perf: error while loading shared libraries: libnccl.so.2\n",
            "LD_LIBRARY_PATH",
        ),
        (
            "USAGE: all_reduce_perf \n\t[-t,--nthreads <num threads>] \n",
            "printed its usage",
        ),
        (
            "invalid sizes for 'minbytes' and 'maxbytes': 16 > 8\n",
            "-b or -e",
        ),
        (
            "Invalid number of GPUs: 8 requested but only 7 were found.\n",
            "Fewer GPUs",
        ),
        ("bash: all_reduce_perf: command not found\n", "paths"),
    ] {
        judge(log, H100)
            .finds(&["error launch-failure"])
            .says("set-up fault")
            .says(advice);
    }
}

#[test]
fn a_run_that_missed_its_own_minimum_fails() {
    let log = Launch::at(470.0).text();
    judge(log.replace("470.000 ", "470 OK"), H100).finds(&[PASS]);
    judge(log.replace("470.000 ", "470 FAILED") + TRAIL, H100)
        .finds(&["fail below-own-minimum"])
        .says("NCCL_TESTS_MIN_BW");
}

#[test]
fn a_run_that_moved_nothing_never_passes() {
    for rows in [vec![], vec![(0, 0.0)]] {
        let log = Launch {
            rows,
            ..Launch::default().of("hypercube").on(1, 6)
        }
        .text();
        judge(log, "--min-busbw 1GB/s").finds(&["error size-not-run"]);
    }
}

#[test]
fn a_lost_row_of_the_largest_size_never_passes() {
    let repeated = Launch::default().with(|l| l.rows.push((8 * GIB, 470.0)));
    for launch in [Launch::default(), repeated] {
        let log = launch.dying_after(2) + "\n" + &launch.footer();
        judge(log, H100)
            .finds(&["error size-not-run"])
            .says("no readable row for 8 GiB");
    }
}

#[test]
fn a_figure_that_is_no_number_never_passes() {
    for figure in ["nan", "-nan", "inf"] {
        let log = Launch::default().text().replacen("478.25", figure, 1);
        judge(log, H100).finds(&["error unreadable"]);
    }
}

#[test]
fn a_networks_own_words_name_the_cause() {
    for (warning, cause) in [
        (
            "NET/OFI Request 0x1 completed with error. RC: 103. Error: 4126",
            "a peer or the network",
        ),
        (
            "Call to ibv_modify_qp failed with 110 Connection timed out",
            "a peer or the network",
        ),
        (
            "MNNVL (cliqueSize 16) is available but not working on this system.",
            "IMEX",
        ),
    ] {
        let start = Launch::default().preamble();
        let end = "gpu001: Test NCCL failure common.cu:401 'unhandled system error'";
        let log = format!("{start}gpu001:7:8 [0] net.cc:9 NCCL WARN {warning}\n{end}\n{TRAIL}");
        judge(log, H100)
            .finds(&["error nccl-failure"])
            .says(cause)
            .says(warning);
    }
}

#[test]
fn only_a_stall_before_the_first_row_points_to_acs() {
    let launch = Launch::default();
    judge(launch.header(), H100)
        .finds(&[TRUNCATED])
        .says("ACS or the IOMMU");
    for log in [launch.preamble(), launch.dying_after(3)] {
        assert!(!judge(log, H100).document.to_string().contains("ACS"));
    }
}
