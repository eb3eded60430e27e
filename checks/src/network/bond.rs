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
    "See /proc/net/bonding. Reseat or replace that member's cable, and look at the switch's port. \
     If it was taken out on purpose, run `gpuwarden machines --forget`.",
);

pub(super) const DEGRADED: &str = "bond-degraded";

/// A member that has never been up only warns, unless the bond `has_failed` for it before a reboot.
pub(super) fn judge_members(
    bond: &Bond,
    fail: Verdict,
    has_failed: bool,
    memory: &mut Memory,
) -> Option<Finding> {
    let known = memory.bond_members.entry(bond.name.clone()).or_default();
    let up = || bond.members.iter().filter(|member| member.is_up);
    known.extend(up().map(|member| member.name.clone()));
    // A member that has left the bond, as when its adapter fails, is only among the known ones.
    let lost = known
        .iter()
        .find(|name| up().all(|member| member.name != **name));
    let never_up = bond.members.iter().find(|member| !member.is_up);
    let name = lost.or(never_up.map(|member| &member.name))?;
    let costs_bandwidth = (lost.is_some() || has_failed) && !bond.is_active_backup;
    let verdict = if costs_bandwidth { fail } else { Verdict::Warn };
    Some(
        finding(
            verdict,
            DEGRADED,
            format!("has the bond member {name} down"),
        )
        .diagnose(CABLE),
    )
}

pub(super) fn judge_flaps(
    bond: &Bond,
    epoch: &str,
    memory: &mut Memory,
    now: u64,
) -> Option<Finding> {
    let growth = bond.members.iter().map(|member| {
        let key = format!("{}/{}/flaps", bond.name, member.name);
        (
            memory
                .counters
                .read(&key, epoch, member.flaps, now)
                .last_hour,
            &member.name,
        )
    });
    let (flaps, name) = growth.max().filter(|(flaps, _)| *flaps > 0)?;
    let message = format!(
        "lost its member {name} {} in the last hour",
        counted(flaps, "time")
    );
    Some(finding(Verdict::Warn, "bond-member-dropped", message).diagnose(CABLE))
}
