//! The verdict on all of a node's ports: each alone, and then beside its siblings.

use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::pcie::{Basis, Path, Widths, narrowest};

use super::{Expected, Memory, Port, Reading, Settings, bond, gid, port};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    /// The index of the GID that jobs use, if they name one.
    pub gid_index: Option<u32>,
    pub pcie_past: &'a Widths,
    pub open_faults: &'a [Finding],
    /// Seconds since 1970.
    pub now: u64,
}

impl Context<'_> {
    fn has_failed(&self, port: &Expected, codes: &[&str]) -> bool {
        let is_its =
            |fault: &Finding| fault.subject == port.subject && codes.contains(&&*fault.code);
        self.open_faults.iter().any(is_its)
    }
}

/// A warning may last for good, so it is about a part of the port, and the port can still pass.
fn about(finding: Finding, part: &str, port: &Expected) -> Finding {
    match finding.verdict {
        Verdict::Fail => finding.about(&port.subject),
        _ => finding.about(format!("the {part} of {}", port.subject)),
    }
}

pub fn judge_all(
    ports: &[(Expected, Reading)],
    context: Context,
    memory: &mut Memory,
) -> Vec<Finding> {
    let up = ports
        .iter()
        .filter_map(|(expected, reading)| match reading {
            Reading::Port(port) if port.is_up() => Some((expected, &**port)),
            _ => None,
        });
    let up: Vec<(&Expected, &Port)> = up.collect();
    memory.pcie_widths = up.iter().flat_map(|(_, port)| port.pcie.widths()).collect();
    let mut findings = Vec::new();
    for (expected, reading) in ports {
        let mut own = port::judge(expected, reading, context.settings, memory, context.now);
        if let Some((_, port)) = up.iter().find(|(other, _)| *other == expected) {
            own.extend(width(expected, port, &up, context));
            own.extend(gids(expected, port, &up, context, memory));
            own.extend(members(expected, port, context, memory));
            if Verdict::of(&own) == Verdict::Fail {
                own.retain(|finding| finding.verdict != Verdict::Pass);
            }
        }
        findings.extend(own);
    }
    findings
}

fn width(
    expected: &Expected,
    port: &Port,
    up: &[(&Expected, &Port)],
    context: Context,
) -> Option<Finding> {
    let all: Vec<&Path> = up.iter().map(|(_, port)| &port.pcie).collect();
    let configured = context.settings.pcie_width.or(expected.pcie_width);
    // A node's other adapters, such as the one for storage, are often narrower by design.
    let configured = configured.filter(|enough| {
        expected.required
            || port
                .pcie
                .own
                .as_ref()
                .is_some_and(|link| link.width >= *enough)
    });
    let narrow = narrowest(&port.pcie, configured, &all, context.pcie_past)?;
    let verdict = match narrow.basis {
        Basis::Config | Basis::Past => expected.failure(),
        Basis::Siblings => Verdict::Warn,
    };
    Some(narrow.finding(Check::Network.name(), verdict, &expected.subject))
}

fn gids(
    expected: &Expected,
    port: &Port,
    up: &[(&Expected, &Port)],
    context: Context,
    memory: &mut Memory,
) -> Option<Finding> {
    let (gids, index) = (port.gids.as_ref()?, context.gid_index);
    let key = format!("{} {index:?}", expected.key());
    if gid::is_right(gids, index) {
        memory.right_gids.insert(key);
        return None;
    }
    let was_right = memory.right_gids.contains(&key)
        || context.has_failed(expected, &[gid::MISSING, gid::WRONG]);
    let mut siblings = up.iter().filter(|(other, _)| other.required);
    let is_proved = was_right
        || siblings.any(|(_, port)| {
            port.gids
                .as_ref()
                .is_some_and(|gids| gid::is_right(gids, index))
        });
    let found = gid::judge(gids, index, is_proved, expected.failure())?;
    (expected.required || was_right).then(|| about(found, "GID table", expected))
}

fn members(
    expected: &Expected,
    port: &Port,
    context: Context,
    memory: &mut Memory,
) -> Option<Finding> {
    let bond = port.bond.as_ref()?;
    let has_failed = context.has_failed(expected, &[bond::DEGRADED]);
    let degraded = bond::judge_members(bond, expected.failure(), has_failed, memory);
    let dropped = bond::judge_flaps(bond, &port.epoch, memory, context.now);
    Some(about(degraded.or(dropped)?, "bond", expected))
}
