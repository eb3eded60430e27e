//! What a repair adds to a drain reason.
//!
//! `gpuwarden: [rebooting] FAULT {gpu:lost 1800000000 2 1799990000 5f2c01ab}` shows the stage to
//! `sinfo -R` and to the other nodes. The braces hold what a diskless node needs after its reboot.

use xxhash_rust::xxh3::xxh3_64;

/// A drain is ours when its reason starts with this.
pub const REASON_PREFIX: &str = "gpuwarden:";

/// What Slurm appends to a reason during a reboot. If the reason has the words already, releases
/// such as 22.05 put them in its place instead.
pub const SLURMS_WORDS: [&str; 3] = [
    " : reboot issued",
    " : reboot timed out",
    " : reboot complete",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub stage: MarkStage,
    /// The `CHECK:CODE` of the fault that drained the node.
    pub fault: String,
    pub drained_at: u64,
    /// The resets and reboots that count against `repair.max_attempts`.
    pub attempts: u32,
    /// 0 if there was none.
    pub first_attempt_at: u64,
    /// The [`short_boot_id`] of the boot that wrote it.
    pub boot: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkStage {
    Waiting,
    Repairing,
    Rebooting,
    Retesting,
    NeedsPerson,
}

const LABELS: [(MarkStage, &str); 5] = [
    (MarkStage::Waiting, "waiting"),
    (MarkStage::Repairing, "repairing"),
    (MarkStage::Rebooting, "rebooting"),
    (MarkStage::Retesting, "retesting"),
    (MarkStage::NeedsPerson, "needs person"),
];

impl MarkStage {
    /// Whether the node counts against `repair.max_nodes`.
    pub fn is_in_repair(self) -> bool {
        !matches!(self, MarkStage::Waiting | MarkStage::NeedsPerson)
    }
}

pub fn short_boot_id(boot_id: &str) -> u32 {
    xxh3_64(boot_id.as_bytes()) as u32
}

/// `CHECK:CODE` as one word that is safe in a mark.
pub fn fault_name(check: &str, code: &str) -> String {
    let is_safe = |c: &char| c.is_ascii_alphanumeric() || "-_:".contains(*c);
    format!("{check}:{code}")
        .chars()
        .filter(is_safe)
        .take(60)
        .collect()
}

impl Mark {
    /// `reason` is ours, and `appended` is what Slurm and administrators have added to it.
    /// Slurm's words are left out, so that the reason outlasts the next reboot.
    pub fn around(&self, reason: &str, appended: &str) -> String {
        let label = LABELS.iter().find(|(stage, _)| *stage == self.stage);
        let label = label.expect("every stage has a label").1;
        let appended = SLURMS_WORDS
            .iter()
            .fold(appended.to_owned(), |text, words| text.replace(words, ""));
        let fact = reason.strip_prefix(REASON_PREFIX).unwrap_or(reason);
        let Mark {
            fault,
            drained_at,
            attempts,
            first_attempt_at,
            boot,
            ..
        } = self;
        format!(
            "{REASON_PREFIX} [{label}]{fact} {{{fault} {drained_at} {attempts} {first_attempt_at} {boot:08x}}}{appended}"
        )
    }

    /// A reason's mark, and the reason without it.
    pub fn split(reason: &str) -> Option<(Mark, String)> {
        let labelled = reason.strip_prefix(REASON_PREFIX)?.strip_prefix(" [")?;
        let (label, rest) = labelled.split_once(']')?;
        let (stage, _) = LABELS.into_iter().find(|(_, own)| *own == label)?;
        rest.rmatch_indices(" {").find_map(|(at, opening)| {
            let (fields, appended) = rest[at + opening.len()..].split_once('}')?;
            let fields: Vec<&str> = fields.split(' ').collect();
            let [fault, drained_at, attempts, first_attempt_at, boot] = fields[..] else {
                return None;
            };
            let mark = Mark {
                stage,
                fault: fault.to_owned(),
                drained_at: drained_at.parse().ok()?,
                attempts: attempts.parse().ok()?,
                first_attempt_at: first_attempt_at.parse().ok()?,
                boot: u32::from_str_radix(boot, 16).ok()?,
            };
            Some((mark, format!("{REASON_PREFIX}{}{appended}", &rest[..at])))
        })
    }
}
