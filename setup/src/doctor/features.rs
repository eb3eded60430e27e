//! What Slurm has been told about the nodes: their features and their GPUs.

use std::collections::BTreeMap;

use gpuwarden_host::slurm::conf::Node;
use gpuwarden_policy::constraint::{NVPERF, PERF, PREFLIGHT};
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::hostlist::fold;
use gpuwarden_policy::text::counted;

use super::{Case, fail, or_else, pass, skip, warn};

type Nodes = BTreeMap<String, Node>;

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    let nodes = match &case.slurm.nodes {
        Ok(nodes) => nodes,
        Err(_) if case.slurm.silence.is_some() => return Vec::new(),
        Err(unseen) => return vec![unseen.finding("features and GRES")],
    };
    let offered = case.config.settings.offered_constraints();
    let mut findings: Vec<Finding> = offered
        .keys()
        .map(String::as_str)
        .chain(case.config.settings.offers_preflight().then_some(PREFLIGHT))
        .map(|name| feature(case, nodes, name))
        .collect();
    findings.extend(gres(case, nodes));
    findings
}

fn feature(case: &Case, nodes: &Nodes, name: &str) -> Finding {
    let count = nodes.values().filter(|node| node.has_feature(name)).count();
    // On a node, check only that node, since another node's config may turn nvperf off.
    let needs_it = |(host, node): &(&String, &Node)| match case.slurm.is_node {
        true => **host == case.facts.host && case.facts.gpus.is_some(),
        false => node.gpus > 0,
    };
    let lacking = nodes
        .iter()
        .filter(needs_it)
        .filter(|(_, node)| [NVPERF, PREFLIGHT].contains(&name) && !node.has_feature(name));
    let lacking = fold(lacking.map(|(host, _)| host));
    let table = if case.offers(name) {
        "constraints."
    } else {
        ""
    };
    let fix = format!(
        "Add {name} to Features= on the nodes' lines in slurm.conf, or set {table}{name}.enabled = false."
    );
    let rejected = format!("is no node's feature, so Slurm rejects --constraint={name}");
    match (count, name) {
        (0, PERF | PREFLIGHT) => skip("feature-unused", rejected),
        (0, _) => fail("feature-missing", rejected, fix),
        _ if !lacking.is_empty() => warn(
            "feature-missing",
            format!("is not a feature of {lacking}"),
            fix,
        ),
        _ => pass(
            "feature",
            format!("is a feature of {}", counted(count, "node")),
        ),
    }
    .about(name)
}

fn gres(case: &Case, nodes: &Nodes) -> Vec<Finding> {
    const EFFECT: &str = "so only an --exclusive job counts as holding them all";
    let host = &case.facts.host;
    let (Some(Ok(gpus)), Some(node)) = (&case.facts.gpus, nodes.get(host)) else {
        let fix = "Set GresTypes=gpu, give each GPU node Gres=gpu:COUNT, and list their device files in gres.conf.";
        return vec![match nodes.values().filter(|node| node.gpus > 0).count() {
            0 => warn(
                "gres-missing",
                format!("no node has GPUs as a GRES, {EFFECT}"),
                fix,
            ),
            count => pass(
                "gres",
                format!("GPUs are a GRES on {}", counted(count, "node")),
            ),
        }];
    };
    let count = gpus.hardware.gpu_models.len();
    let last = count.saturating_sub(1);
    let line = format!("`NodeName={host} Name=gpu File=/dev/nvidia[0-{last}]` to gres.conf");
    let problem = match &case.slurm.gres {
        // Only too few GPUs are a problem: with MIG, Slurm counts more than there are.
        _ if node.gpus < count => Some(warn(
            "gres-missing",
            format!(
                "Slurm knows {} of this node's {}, {EFFECT}",
                node.gpus,
                counted(count, "GPU")
            ),
            format!(
                "In slurm.conf set {}, and Gres=gpu:{count} on the node's line. Add {line}.",
                case.settings.line_with("GresTypes", &["gpu"])
            ),
        )),
        Ok(gres) if !gres.has_files && gres.autodetect.is_none() => Some(warn(
            "gres-files",
            "gres.conf gives no device files for this node's GPUs, so Slurm cannot hand them out",
            format!("Add {line}."),
        )),
        Ok(_) => None,
        Err(unseen) => Some(unseen.finding("gres.conf")),
    };
    or_else(
        problem,
        pass(
            "gres",
            format!("Slurm knows this node's {}", counted(count, "GPU")),
        ),
    )
}
