//! Whether root's sweeps, which the timer starts, have a partition to run in.

use gpuwarden_fleet::scheduling::partition::Partition;
use gpuwarden_fleet::scheduling::placement::Rules;
use gpuwarden_fleet::sweep;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::hostlist::fold;
use gpuwarden_policy::text::one_line;

use super::{Case, warn};

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    let (Ok(nodes), Ok(partitions)) = (&case.slurm.nodes, &case.slurm.partitions) else {
        return Vec::new();
    };
    // A partition that is down for now is no fault of the set-up.
    let as_if_up = |partition: &Partition| Partition {
        state: "UP".to_owned(),
        ..partition.clone()
    };
    let rules = Rules {
        is_root: true,
        ..Rules::new(case.settings, partitions.iter().map(as_if_up).collect())
    };
    let need = case.config.get::<sweep::Settings>().need(2, false);
    let with_gpus = nodes.iter().filter(|(_, node)| node.gpus > 0);
    let barred = with_gpus.filter_map(|(name, _)| Some((name, rules.choose(name, need).err()?)));
    let (names, reasons): (Vec<_>, Vec<_>) = barred.unzip();
    let finding = |why: &String| {
        let names = one_line(&fold(&names), 200);
        let message = format!("root's sweeps cannot test {names}, as {why}");
        let fix = "Add a partition for them, such as one with Hidden=YES RootOnly=YES DisableRootJobs=NO and the lowest PriorityTier. `gpuwarden sweep --plan` also checks accounts and QOS.";
        warn("sweep-no-partition", message, fix)
    };
    Vec::from_iter(reasons.first().map(finding))
}
