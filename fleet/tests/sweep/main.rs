//! The sweep's planner and verdicts, on modelled fleets.

mod blame;
mod learning;
mod model;
mod placement;
mod preflight;
mod retest;
mod topology;

use gpuwarden_fleet::sweep::Sweep;

/// Each as "verdict code node-or-subject".
fn briefs(sweep: &Sweep) -> Vec<String> {
    let each = sweep.findings.iter().map(|found| {
        format!(
            "{} {} {}",
            found.verdict,
            found.code,
            found.node.as_ref().unwrap_or(&found.subject)
        )
    });
    each.collect()
}
