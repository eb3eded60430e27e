//! What it means when NVML refuses a call, or does not answer at all.

use gpuwarden_policy::finding::{Advice, Finding, Remedy};

use super::nvml::*;
use super::{End, Gpu, NvmlFailure, Settings, error, fail};

pub(super) const LOST: Advice = Advice::hardware(
    Remedy::Reboot,
    "Look for Xid 79 in the kernel log and power-cycle the node. \
    If it happens again, have the GPU, its power and its riser looked at.",
);
const HUNG: Advice = Advice::unknown(
    Remedy::Reboot,
    "Look for Xids in the kernel log, run nvidia-bug-report.sh, and reboot.",
);
const COMPARE: Advice = Advice::unknown(
    Remedy::Reboot,
    "See whether `nvidia-smi -q` works, and look for Xids in the kernel log.",
);

pub(super) fn judge_end(end: &End, settings: &Settings) -> Option<Finding> {
    let limit = settings.timeout;
    Some(match end {
        End::Complete | End::NoDriver | End::Changing => return None,
        End::Refused(refusal) => judge_start(refusal),
        End::Broken(why) => error(
            "no-reading",
            format!("cannot read the GPUs: {why}"),
            "See whether nvidia-smi works. gpuwarden needs the driver's libnvidia-ml.so.1.",
        )
        .stops_jobs(),
        End::Stuck => fail(
            "hung",
            "NVIDIA driver is hung: an earlier query has not returned",
            HUNG,
        ),
        End::TimedOut {
            call, cold: true, ..
        } if call.wakes => error(
            "cold-start",
            format!("the GPUs did not start in {limit}, and nothing keeps them running"),
            Advice::config(
                "Enable nvidia-persistenced. Without it a healthy node can take this long.",
            ),
        ),
        // No single call hung: the time was spent on many calls, or on waiting for another reader.
        End::TimedOut { stalled, .. } if *stalled < limit.0 / 2 => error(
            "slow",
            format!("the driver answers, but the GPUs were not all read in {limit}"),
            Advice::config("Raise gpu.timeout, and see what else is querying the driver."),
        ),
        End::TimedOut { call, .. } => {
            let what = if call.gpu.is_empty() {
                "NVIDIA driver "
            } else {
                ""
            };
            let message = format!("{what}is hung: no answer to {} in {limit}", call.name);
            fail("hung", message, HUNG).about(&call.gpu)
        }
    })
}

fn judge_start(refusal: &NvmlFailure) -> Finding {
    let advice = match refusal.code {
        ERROR_GPU_IS_LOST => return fail("lost", format!("a GPU is lost: {refusal}"), LOST).hard(),
        ERROR_INSUFFICIENT_POWER | ERROR_IRQ_ISSUE | ERROR_GPU_NOT_FOUND => {
            return fail(
                "unreachable",
                format!("GPUs cannot be opened: {refusal}"),
                COMPARE,
            );
        }
        ERROR_LIB_RM_VERSION_MISMATCH => Advice::software(
            Remedy::Reboot,
            "The driver was upgraded but the old module is still loaded. Reboot the node.",
        ),
        ERROR_NO_PERMISSION => Advice::config("Run this as root, outside any job or container."),
        _ => COMPARE,
    };
    Finding {
        stops_jobs: refusal.code != ERROR_NO_PERMISSION,
        ..error(
            "no-reading",
            format!("cannot read the GPUs: {refusal}"),
            advice,
        )
    }
}

pub(super) fn judge_refusals(gpu: &Gpu) -> Option<Finding> {
    if gpu.was_refused_with(ERROR_GPU_IS_LOST) {
        return Some(fail("lost", "is lost: it no longer answers on the bus", LOST).hard());
    }
    if gpu.was_refused_with(ERROR_RESET_REQUIRED) {
        let advice = Advice::hardware(
            Remedy::ResetGpu,
            "Reset the GPU once it is idle, or reboot.",
        );
        return Some(fail("recovery-action", "needs a reset, says the driver", advice).hard());
    }
    let refusal = gpu.unopened.as_ref().or(gpu.refusals.first())?;
    match (refusal.code, gpu.unopened.is_some()) {
        (ERROR_NO_PERMISSION, _) => None,
        (ERROR_INSUFFICIENT_POWER | ERROR_IRQ_ISSUE, _) | (ERROR_UNKNOWN, true) => Some(fail(
            "unreachable",
            format!("cannot be used: {refusal}"),
            COMPARE,
        )),
        _ => Some(error(
            "unreadable",
            format!("was not read in full: {refusal}"),
            COMPARE,
        )),
    }
}
