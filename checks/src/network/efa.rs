//! AWS's EFA adapters. Their driver calls every port active, so only its counters show a fault.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use serde::{Deserialize, Serialize};

use super::{Memory, finding};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Efa {
    /// How many keep-alive events the adapter has sent.
    pub keep_alives: u64,
    /// How many of the driver's commands it has left unanswered.
    pub unanswered: u64,
}

/// How many seconds may pass with no keep-alive event. A chosen value.
const LONGEST_SILENCE: u64 = 60;

pub(super) fn judge(
    efa: Efa,
    key: &str,
    epoch: &str,
    memory: &mut Memory,
    now: u64,
) -> Option<Finding> {
    let mut growth = |name, count| {
        memory
            .counters
            .read(&format!("{key}/{name}"), epoch, count, now)
    };
    let unanswered = growth("unanswered", efa.unanswered).last_hour;
    let is_still = growth("keep-alives", efa.keep_alives).latest == Some(0) && efa.keep_alives > 0;
    let heard = memory.efa_heard.entry(key.to_owned()).or_insert(now);
    if !is_still {
        *heard = now;
    }
    let message = match now.saturating_sub(*heard) {
        silence if silence >= LONGEST_SILENCE => {
            format!("has sent no keep-alive for {} min", silence / 60)
        }
        _ if unanswered > 0 => {
            format!("left {unanswered} of its driver's commands unanswered in the last hour")
        }
        _ => return None,
    };
    let advice = Advice::hardware(
        Remedy::Reboot,
        "Look for efa in the kernel log. Stop and start the instance, which moves it to another host.",
    );
    Some(finding(Verdict::Warn, "efa-silent", message).diagnose(advice))
}
