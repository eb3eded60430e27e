//! The reasons that we give Slurm.
//!
//! Three fixed tokens in a reason are read back, and the words between them never: the prefix makes
//! a drain ours, `sweep:` makes it a sweep's, and a sweep's ends with its finding's `[code]`.

use serde::{Deserialize, Serialize};

use super::fault::{Fault, Origin};
use crate::finding::Check;
use crate::node_state::REASON_PREFIX;
use crate::repair_mark::fault_name;
use crate::text::one_line;

const SWEEP_MARK: &str = "sweep:";
const LONGEST: usize = 200;

/// One line that leads with the fault. `others` is the number of further open faults.
pub fn of(fault: &Fault, others: usize) -> String {
    let (mark, mut end) = match fault.origin {
        Origin::Sweep => (
            SWEEP_MARK,
            format!(" [{}]", one_line(&fault.finding.code, 40)),
        ),
        _ => ("", String::new()),
    };
    if others > 0 {
        end += &format!(" (+{others} more)");
    }
    // `sinfo -R` shows 20 characters, and a PCI address would take all that the prefix leaves.
    let fact = match &fault.finding {
        found if found.check == Check::KernelLog.name() && !found.subject.is_empty() => {
            format!("{}, at {}", found.message, found.subject)
        }
        found => found.fact(),
    };
    let start = format!("{REASON_PREFIX} {mark} {fact}");
    // scontrol strips a closing double quote, and we must recognise our reason when we read it.
    // Braces belong to a repair's mark.
    (one_line(&start, LONGEST - end.chars().count()) + &end)
        .replace('"', "'")
        .replace('{', "(")
        .replace('}', ")")
}

/// No check on the node itself can show that a sweep's fault is gone.
pub fn is_from_sweep(reason: &str) -> bool {
    reason.starts_with(&format!("{REASON_PREFIX} {SWEEP_MARK}"))
}

/// The code of a sweep's reason for a node that failed its burn-in. Only another burn-in clears it.
pub const BURN_IN: &str = "burn-in";

/// The test that a drained node must pass to return, the least demanding first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Proof {
    #[default]
    OwnChecks,
    PairTest,
    BurnIn,
}

impl Proof {
    pub fn for_reason(reason: &str) -> Proof {
        match sweep_code(reason, &[BURN_IN]) {
            Some(_) => Proof::BurnIn,
            None if is_from_sweep(reason) => Proof::PairTest,
            None => Proof::OwnChecks,
        }
    }

    /// The command that runs it, and returns the node.
    pub fn command(self) -> &'static str {
        match self {
            Proof::OwnChecks => "undrain",
            Proof::PairTest => "sweep --retest",
            Proof::BurnIn => "accept --apply",
        }
    }
}

/// The first word in brackets that is one of `codes`, in a sweep's reason.
pub fn sweep_code<'a>(reason: &str, codes: &[&'a str]) -> Option<&'a str> {
    let is_named = |code: &&str| is_from_sweep(reason) && reason.contains(&format!(" [{code}]"));
    codes.iter().copied().find(is_named)
}

/// `sweep:CODE`, for a sweep's reason.
pub fn fault_of_sweep(reason: &str) -> Option<String> {
    let (_, end) = reason.rsplit_once(" [").filter(|_| is_from_sweep(reason))?;
    Some(fault_name("sweep", end.split_once(']')?.0))
}
