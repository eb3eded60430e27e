//! The `[drain]` section.

use std::num::NonZeroU32;
use std::str::FromStr;

use anyhow::{Error, Result, bail};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::selector::Selector;
use crate::finding::{Cause, Check, Finding, Verdict};
use crate::units::{Span, deserialize_from_str};

const CONFIRM_AFTER: Span = Span::secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DrainSettings {
    pub dry_run: bool,
    pub max_nodes: Budget,
    /// How long a soft failure of a passive check must last before the node is drained.
    pub confirm_after: Span,
    /// The same for a failure whose cause is not known, such as a driver that does not answer.
    pub confirm_unknown_after: Option<Span>,
    /// The same for a failure that may be a server's, such as a mount that hangs.
    pub confirm_peer_after: Option<Span>,
    /// Failures that only warn.
    pub warn_only: Vec<Selector>,
    /// Warnings that count as soft failures.
    #[serde(deserialize_with = "promotions")]
    pub fail_on: Vec<Selector>,
    pub auto_undrain: bool,
    /// How many times in a row the check that failed must pass.
    pub undrain_passes: NonZeroU32,
    /// A node with this many drains in `repeat_window` stays drained.
    pub repeat_limit: NonZeroU32,
    pub repeat_window: Span,
}

impl Default for DrainSettings {
    fn default() -> Self {
        const THREE: NonZeroU32 = NonZeroU32::new(3).unwrap();
        DrainSettings {
            dry_run: true,
            max_nodes: Budget::Standard,
            confirm_after: CONFIRM_AFTER,
            confirm_unknown_after: None,
            confirm_peer_after: None,
            warn_only: Vec::new(),
            fail_on: Vec::new(),
            auto_undrain: false,
            undrain_passes: THREE,
            repeat_limit: THREE,
            repeat_window: Span::secs(7 * 24 * 3600),
        }
    }
}

impl DrainSettings {
    /// How long a failure must last before a drain. Failures with an unknown or remote cause often
    /// end by themselves, so they get longer. If the site has changed `confirm_after`, that applies
    /// to them too, unless it also sets their own keys.
    pub fn confirmation_time(&self, cause: Cause) -> Span {
        let (own, usual) = match cause {
            Cause::Unknown => (self.confirm_unknown_after, Span::secs(5 * 60)),
            Cause::Peer => (self.confirm_peer_after, Span::secs(30 * 60)),
            Cause::Hardware | Cause::Software | Cause::Config => return self.confirm_after,
        };
        let is_chosen = self.confirm_after != CONFIRM_AFTER;
        own.unwrap_or(if is_chosen { self.confirm_after } else { usual })
    }

    /// The finding with the verdict that the site gives it.
    pub fn reclassify(&self, mut finding: Finding) -> Finding {
        let among = |list: &[Selector]| list.iter().any(|selector| selector.matches(&finding));
        match (
            finding.verdict,
            among(&self.warn_only),
            among(&self.fail_on),
        ) {
            (Verdict::Fail, true, _) => {
                finding.message += " (drain.warn_only)";
                (finding.verdict, finding.hard) = (Verdict::Warn, false);
            }
            (Verdict::Warn, false, true) => {
                (finding.verdict, finding.hard) = (Verdict::Fail, false)
            }
            _ => {}
        }
        finding
    }
}

/// Parses `fail_on`, and rejects the kernel log there. Any user can cause some of its warnings, so
/// they must be made failures one code at a time, in `kernel_log.codes`.
fn promotions<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Selector>, D::Error> {
    let selectors = Vec::<Selector>::deserialize(input)?;
    match selectors.iter().any(|s| s.check == Check::KernelLog) {
        true => Err(de::Error::custom(
            "the kernel log's codes are reclassified in kernel_log.codes, like \"xid-94\" = \"fail\"",
        )),
        false => Ok(selectors),
    }
}

/// How many nodes gpuwarden may hold drained at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum Budget {
    Nodes(usize),
    Percent(f64),
    /// 5% of the cluster, but at least three nodes. See also [`Budget::after`].
    #[default]
    Standard,
}

impl Budget {
    /// The budget for a fault that has lasted this many seconds. Nodes that wait for parts can fill
    /// the standard budget for weeks, so it doubles once people have had time to stop a false alarm.
    pub fn after(self, seconds: u64, cluster_size: usize) -> usize {
        match self {
            Budget::Standard if seconds >= 6 * 3600 => {
                Budget::Percent(10.0).of(cluster_size).max(3)
            }
            _ => self.of(cluster_size),
        }
    }

    pub fn of(self, cluster_size: usize) -> usize {
        match self {
            Budget::Nodes(nodes) => nodes,
            Budget::Percent(percent) => (cluster_size as f64 * percent / 100.0).ceil() as usize,
            Budget::Standard => Budget::Percent(5.0).of(cluster_size).max(3),
        }
    }
}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let percent = text.trim().strip_suffix('%').map(|n| n.trim().parse());
        match (text.trim().parse(), percent) {
            (Ok(nodes), _) => Ok(Budget::Nodes(nodes)),
            (_, Some(Ok(percent @ 0.0..=100.0))) => Ok(Budget::Percent(percent)),
            _ => bail!("{text:?} is neither a number of nodes nor a share like \"5%\""),
        }
    }
}

deserialize_from_str!(Budget);
