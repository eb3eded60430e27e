//! The members of a bonded port, which stays up while any one of them is.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::text::counted;
use serde::{Deserialize, Serialize};

use super::{Memory, finding};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bond {
    pub name: String,
    /// Only one member carries traffic, so the loss of another costs no bandwidth.
    pub is_active_backup: bool,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub is_up: bool,
    pub flaps: u64,
}

/// A switch that restarts looks the same as a bad cable.
const CABLE: Advice = Advice::unknown(
    Remedy::None,
    "See /proc/net/bonding. Reseat or replace that member's cable, and look at the switch's port.",
);

pub(super) fn judge(
    bond: &Bond,
    epoch: &str,
    fail: Verdict,
    memory: &mut Memory,
    now: u64,
) -> Option<Finding> {
    let mut worst: Option<Finding> = None;
    let known = memory.bond_members.entry(bond.name.clone()).or_default();
    let up = bond.members.iter().filter(|member| member.is_up);
    known.extend(up.clone().map(|member| member.name.clone()));
    // A member that has left the bond, as when its adapter fails, is only among the known ones.
    let lost = known
        .iter()
        .find(|name| up.clone().all(|member| member.name != **name));
    let never_up = bond.members.iter().find(|member| !member.is_up);
    if let Some(name) = lost.or(never_up.map(|member| &member.name)) {
        let costs_bandwidth = lost.is_some() && !bond.is_active_backup;
        let verdict = if costs_bandwidth { fail } else { Verdict::Warn };
        let message = format!("has its bond member {name} down");
        worst = Some(finding(verdict, "bond-degraded", message).diagnose(CABLE));
    }
    for member in &bond.members {
        let key = format!("{}/{}/flaps", bond.name, member.name);
        let flaps = memory
            .counters
            .read(&key, epoch, member.flaps, now)
            .last_hour;
        if flaps > 0 && worst.is_none() {
            let message = format!(
                "lost its bond member {} {} in the last hour",
                member.name,
                counted(flaps, "time")
            );
            worst = Some(finding(Verdict::Warn, "bond-member-dropped", message).diagnose(CABLE));
        }
    }
    worst
}
