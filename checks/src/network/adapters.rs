//! The verdict on all of a node's ports: each alone, and then beside its siblings.

use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::pcie::{Basis, Path, Widths, narrowest};

use super::{Expected, Memory, Port, Reading, Settings, gid, port};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    /// The index of the GID that jobs use, if they name one.
    pub gid_index: Option<u32>,
    pub pcie_past: &'a Widths,
    /// Seconds since 1970.
    pub now: u64,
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
            let more = [
                width(expected, port, &up, context),
                gids(expected, port, &up, context, memory),
            ];
            for finding in more.into_iter().flatten() {
                own.retain(|finding| finding.verdict != Verdict::Pass);
                own.push(finding.about(&expected.subject));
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
    Some(narrow.finding(Check::Network.name(), verdict, "network.pcie_width"))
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
    let was_right = memory.right_gids.contains(&key);
    let mut siblings = up.iter().filter(|(other, _)| other.required);
    let is_proved = was_right
        || siblings.any(|(_, port)| {
            port.gids
                .as_ref()
                .is_some_and(|gids| gid::is_right(gids, index))
        });
    gid::judge(gids, index, is_proved, expected.failure())
        .filter(|_| expected.required || was_right)
}
