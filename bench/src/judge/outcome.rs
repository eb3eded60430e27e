//! The findings for runs that did not end well, whatever their speed.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::units::Size;

use crate::finding;
use crate::nccl_tests::{Cause, Clue, NodeFault, Nvls, Outcome, Run};

pub(super) fn fault(run: &Run) -> Option<Finding> {
    let is_graver = run.outcome == Outcome::WrongValues
        || run.clue.as_ref().map(|clue| clue.cause) == Some(Cause::Hardware);
    // NCCL 2.27 and 2.28 go on without NVLS, so this can be a complete run.
    if let (Nvls::Broken(words), false) = (&run.remarks.nvls, is_graver) {
        return Some(NodeFault::NvlsBroken.finding(words));
    }
    let reported = run.failure.as_ref().map_or("", |failure| &failure.text);
    let (code, what) = match run.outcome {
        Outcome::Complete | Outcome::Fragment => return None,
        Outcome::WrongValues => return Some(wrong_values(run)),
        Outcome::NoMpi => return Some(no_mpi(run)),
        Outcome::BelowOwnMinimum => return Some(below_own_minimum(run)),
        Outcome::Truncated => ("truncated", format!("run is truncated: {}", progress(run))),
        Outcome::NoRows => (
            "size-not-run",
            "finished without running any size".to_owned(),
        ),
        Outcome::NcclFailure => ("nccl-failure", format!("failed in NCCL: {reported}")),
        Outcome::CudaFailure => ("cuda-failure", format!("failed in CUDA: {reported}")),
        Outcome::Timeout => ("timeout", format!("timed out: {reported}")),
        Outcome::TestFailure => ("test-failure", format!("failed: {reported}")),
        Outcome::LaunchFailure => ("launch-failure", format!("did not start: {reported}")),
    };
    let explains =
        |clue: &&Clue| clue.cause > Cause::Incidental || run.outcome == Outcome::LaunchFailure;
    let Some(clue) = run.clue.as_ref().filter(explains) else {
        return Some(finding(Verdict::Error, code, what).advise(without_clue(run)));
    };
    let (verdict, kind, advice) = match clue.cause {
        Cause::Hardware => (
            Verdict::Fail,
            "hardware fault",
            Advice::hardware(Remedy::Reboot, clue.advice),
        ),
        Cause::Fabric => return Some(NodeFault::FabricNotReady.finding(&clue.line)),
        Cause::Network => (
            Verdict::Error,
            "a peer or the network",
            Advice::peer(clue.advice),
        ),
        Cause::SetUp | Cause::Launch | Cause::Incidental => {
            (Verdict::Error, "set-up fault", Advice::config(clue.advice))
        }
    };
    let quoted_already = !reported.is_empty() && clue.line.contains(reported.trim_end_matches('.'));
    let evidence = if quoted_already {
        String::new()
    } else {
        format!(": {}", clue.line)
    };
    let mut finding = finding(verdict, code, format!("{what} ({kind}{evidence})")).diagnose(advice);
    finding.hard = verdict == Verdict::Fail;
    Some(finding)
}

fn without_clue(run: &Run) -> &'static str {
    let stalled = matches!(run.outcome, Outcome::Truncated | Outcome::Timeout);
    if stalled && run.has_table && run.rows.is_empty() {
        "The log does not tell why. If it hung in its first transfer, suspect PCIe ACS or the IOMMU: look for \
         SrcValid+ under ACSCtl in lspci -vvv, and try NCCL_P2P_DISABLE=1. Otherwise run again with NCCL_DEBUG=INFO."
    } else {
        "The log does not tell a set-up fault from a hardware one. \
         Run again with NCCL_DEBUG=INFO, and look for Xids in the kernel log."
    }
}

fn wrong_values(run: &Run) -> Finding {
    let message = match run.first_wrong_size_bytes {
        Some(size) => format!("returned wrong values, first at {}", Size(size)),
        None => "returned wrong values".to_owned(),
    };
    finding(Verdict::Fail, "wrong-values", message)
        .hard()
        .diagnose(Advice::hardware(
            Remedy::Replace,
            "Data is being corrupted, so run no jobs here. Look for Xids and ECC errors, \
         then repeat the run on subsets of the GPUs.",
        ))
}

fn no_mpi(run: &Run) -> Finding {
    let copies = run.copies.unwrap_or_default();
    let message =
        format!("ran as {copies} separate copies without MPI, each of them rank 0 (set-up fault)");
    finding(Verdict::Error, "no-mpi", message).diagnose(Advice::config(
        "Build nccl-tests with MPI=1 and give srun the matching --mpi option. \
         To test nodes one by one, give each its own log.",
    ))
}

fn below_own_minimum(run: &Run) -> Finding {
    let average = run.avg_busbw.unwrap_or_default();
    let message = format!("averaged {average} GB/s, under the run's own NCCL_TESTS_MIN_BW");
    finding(Verdict::Fail, "below-own-minimum", message).diagnose(Advice::config(
        "That average depends on the sizes run. Unset NCCL_TESTS_MIN_BW to be judged at one size.",
    ))
}

fn progress(run: &Run) -> String {
    match (run.unfinished_size_bytes, run.rows.last()) {
        (Some(size), _) => format!("it stops in the row for {}", Size(size)),
        (None, Some(row)) => format!(
            "the closing lines are missing after {}",
            Size(row.size_bytes)
        ),
        (None, None) if run.has_table => "it stops before the first row".to_owned(),
        (None, None) => "it stops before any result".to_owned(),
    }
}
