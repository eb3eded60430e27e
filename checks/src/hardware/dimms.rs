//! Errors in the host's memory, as the kernel's EDAC drivers count them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpuwarden_host::node::{attribute, entries, last_name};
use gpuwarden_policy::finding::{Advice, Remedy, Verdict};
use gpuwarden_policy::text::counted;
use serde::{Deserialize, Serialize};

use super::{Examined, Settings, finding};
use crate::counters::Counters;

pub const UNCORRECTED_CODE: &str = "memory-uncorrected";

const UNCORRECTED: Advice = Advice::hardware(
    Remedy::None,
    "It may be in memory that nothing used. Read the BMC's event log, and have the DIMM replaced if it recurs.",
);
const RECURRING: Advice = Advice::hardware(
    Remedy::Replace,
    "Have the DIMM replaced; the BMC's event log names its slot. Only a reboot clears the count.",
);
pub(super) const CORRECTED: Advice = Advice::hardware(
    Remedy::None,
    "No data is lost, but each correction takes CPU time. Have the DIMM replaced if it goes on.",
);

/// A DIMM, or the errors that a controller could not assign to one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dimm {
    pub subject: String,
    pub uncorrected: u64,
    pub corrected: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    corrected: Counters,
    /// When the last run found no error at all, and so did not read the DIMMs.
    clean_at: Option<u64>,
    /// The uncorrected errors that the first run found. They may be from before this boot.
    inherited: Option<BTreeMap<String, u64>>,
}

impl Memory {
    pub fn restart_counts(&mut self) {
        self.corrected.restart_counts();
    }
}

/// Each controller's DIMMs. To save time they are left out while no controller counts an error.
pub fn read(sys: &Path, always_list: bool) -> Vec<Vec<Dimm>> {
    let numbered = |folder: &Path, stems: &[&str]| {
        let is_numbered = |path: &PathBuf| {
            let name = last_name(path);
            let mut numbers = stems.iter().filter_map(|stem| name.strip_prefix(stem));
            numbers.any(|number| number.parse::<u32>().is_ok())
        };
        Vec::from_iter(entries(folder).into_iter().filter(is_numbered))
    };
    let count = |folder: &Path, file| attribute(folder.join(file)).parse().unwrap_or(0u64);
    let controllers = numbered(&sys.join("bus/edac/devices/mc"), &["mc"]);
    let has_errors = |mc: &PathBuf| count(mc, "ce_count") > 0 || count(mc, "ue_count") > 0;
    let has_unassigned =
        |mc: &PathBuf| count(mc, "ce_noinfo_count") > 0 || count(mc, "ue_noinfo_count") > 0;
    if !always_list
        && !controllers
            .iter()
            .any(|mc| has_errors(mc) || has_unassigned(mc))
    {
        return vec![Vec::new(); controllers.len()];
    }
    let dimms_of = |mc: &PathBuf| {
        let dimm = |folder: PathBuf| {
            // Labels need not be unique, so the kernel's name stays beside them.
            let place = format!("{}/{}", last_name(mc), last_name(&folder));
            Dimm {
                subject: match &*attribute(folder.join("dimm_label")) {
                    "" => place,
                    label => format!("{label} ({place})"),
                },
                uncorrected: count(&folder, "dimm_ue_count"),
                corrected: count(&folder, "dimm_ce_count"),
            }
        };
        let unassigned = Dimm {
            subject: format!("an unknown DIMM ({})", last_name(mc)),
            uncorrected: count(mc, "ue_noinfo_count"),
            corrected: count(mc, "ce_noinfo_count"),
        };
        let dimms = numbered(mc, &["dimm", "rank"]).into_iter().map(dimm);
        dimms.chain([unassigned]).collect()
    };
    controllers.iter().map(dimms_of).collect()
}

pub fn judge(
    controllers: &[Vec<Dimm>],
    settings: &Settings,
    memory: &mut Memory,
    now: u64,
) -> Examined {
    let mut examined = Examined::default();
    // The driver may load after the first run, and then brings the old errors with it.
    if controllers.is_empty() {
        return examined;
    }
    let dimms = || controllers.iter().flatten();
    let inherited = memory.inherited.get_or_insert_with(|| {
        let faulty = dimms().filter(|dimm| dimm.uncorrected > 0);
        faulty
            .map(|it| (it.subject.clone(), it.uncorrected))
            .collect()
    });
    for dimm in dimms() {
        let subject = &dimm.subject;
        if let Some(then) = memory.clean_at {
            memory.corrected.read(subject, "", 0, then);
        }
        let growth = memory.corrected.read(subject, "", dimm.corrected, now);
        let old = inherited.get(subject).copied().unwrap_or(0);
        let mut troubles = Vec::new();
        if dimm.uncorrected > 0 {
            let (verdict, advice) = match dimm.uncorrected.saturating_sub(old) {
                0 | 1 => (Verdict::Warn, UNCORRECTED),
                _ => (Verdict::Fail, RECURRING),
            };
            let message = format!("has {}", counted(dimm.uncorrected, "uncorrected error"));
            troubles.push(finding(verdict, UNCORRECTED_CODE, message).diagnose(advice));
        }
        if growth.last_hour > settings.max_corrected_per_hour {
            let errors = counted(growth.last_hour, "corrected error");
            let message = format!("had {errors} in the last hour");
            troubles.push(finding(Verdict::Warn, "memory-errors", message).diagnose(CORRECTED));
        }
        let named = troubles.into_iter().map(|it| it.about(subject));
        examined.troubles.extend(named);
        examined.parts.push(subject.clone());
    }
    memory.clean_at = examined.parts.is_empty().then_some(now);
    examined
}
