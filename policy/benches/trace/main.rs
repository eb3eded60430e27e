//! Replays a fault trace through the real `step`, with repair off and on.
//!
//! `cargo bench -p gpuwarden-policy --bench trace -- FILE [NODES]`. docs/repair.md has the assumptions.

mod faults;
mod fleet;

use anyhow::{Context, Result};
use fleet::Fleet;
use gpuwarden_policy::config::{Budget, DrainSettings, RepairSettings, RepairStep};

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1).filter(|arg| arg != "--bench");
    let Some(path) = args.next() else {
        println!("Not run: the replay of a fault trace, which needs the trace's path");
        return Ok(());
    };
    let nodes = args
        .next()
        .map_or(Ok(400), |count| count.parse())
        .context("the number of nodes")?;
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let read = |cured| {
        faults::read(&text, nodes, cured).with_context(|| format!("{path} is no fault trace"))
    };
    let faults = read(0.5)?;
    let curable = faults
        .iter()
        .flatten()
        .filter(|fault| fault.has_step())
        .count();
    println!(
        "{} faults on {nodes} nodes; a reset or a reboot is tried for {curable}",
        faults.iter().flatten().count()
    );
    println!(
        "{:34}{:>12}{:>8}{:>10}{:>14}{:>10}{:>16}{:>14}",
        "",
        "hours out",
        "pages",
        "returns",
        "failed again",
        "withheld",
        "hours known bad",
        "longest wait"
    );
    let on = vec![RepairStep::Reset, RepairStep::Reboot];
    for (title, actions, cured, max_nodes) in [
        (
            "repair off, budget fixed at 5%",
            vec![],
            0.5,
            Budget::Percent(5.0),
        ),
        ("repair off", vec![], 0.5, Budget::Standard),
        ("repair on, 25% cured", on.clone(), 0.25, Budget::Standard),
        ("repair on, 50% cured", on.clone(), 0.5, Budget::Standard),
        ("repair on, 75% cured", on, 0.75, Budget::Standard),
    ] {
        let drain = DrainSettings {
            dry_run: false,
            max_nodes,
            ..DrainSettings::default()
        };
        let repair = RepairSettings {
            actions,
            ..RepairSettings::default()
        };
        let it = Fleet::new(read(cured)?, drain, repair).replay();
        println!(
            "{title:34}{:>12}{:>8}{:>10}{:>14}{:>10}{:>16}{:>12} h",
            it.seconds_out / 3600,
            it.pages,
            format!("{}+{}", it.returns[0], it.returns[1]),
            format!("{}+{}", it.failed_again[0], it.failed_again[1]),
            it.withheld,
            it.seconds_withheld / 3600,
            it.longest_wait / 3600
        );
    }
    println!(
        "Returns are those by a person + those by a repair. A return has failed again if a drain follows within 7 days."
    );
    Ok(())
}
