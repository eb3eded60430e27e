//! `gpuwarden init`: a first config, from what a healthy node is like.

mod host;
mod machine;
mod slurm_lines;

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuwarden_checks::host::{Mounted, Topology};
use gpuwarden_checks::network::Port;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Size;
use gpuwarden_policy::values::Paths;
pub use host::candidates;
pub use slurm_lines::SlurmLines;

use crate::doctor::{Gpus, Slurm, is_isolated};

/// The facts about the node that the config is drafted from.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub host: String,
    /// The `[paths]` settings that gpuwarden needs to reach Slurm here.
    pub paths: Paths,
    /// Where gpuwarden is installed, such as `/usr`.
    pub prefix: PathBuf,
    pub slurm: Option<Slurm>,
    pub gpus: Option<Gpus>,
    /// The first port of each RDMA device, in the order of their addresses.
    pub ports: Vec<(String, Port)>,
    pub memory: Option<Size>,
    pub cpus: Option<usize>,
    pub topology: Option<Topology>,
    /// The names of the [`candidates`] that pass.
    pub passing: Vec<String>,
    /// Those of [`DRIVER_UNITS`] that are active.
    pub units: Vec<String>,
    /// The network file systems of /etc/fstab that are mounted.
    pub mounts: BTreeMap<String, Mounted>,
}

/// The services that must keep running on a GPU node that uses them.
pub const DRIVER_UNITS: [&str; 2] = ["nvidia-persistenced", "nvidia-fabricmanager"];

pub struct Draft {
    /// The config, with Slurm's lines as a comment at its end.
    pub text: String,
    pub slurm: SlurmLines,
    /// What should be put right before this node serves as a model.
    pub doubts: Vec<Finding>,
}

pub fn doubt(code: &str, message: impl AsRef<str>, advice: &str) -> Finding {
    Finding::new("init", Verdict::Warn, code, message).advise(advice)
}

/// A TOML string that fits on a line, even in a comment.
fn quoted(text: &str) -> String {
    serde_json::json!(text)
        .to_string()
        .replace('\u{7f}', "\\u007f")
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items: Vec<String> = items
        .into_iter()
        .map(|item| quoted(item.as_ref()))
        .collect();
    format!("[{}]", items.join(", "))
}

pub fn draft(facts: &Facts) -> Draft {
    let hosts = alike(facts);
    let profile = machine::profile(facts);
    let slurm = SlurmLines::of(facts, &hosts);
    let mut doubts = profile.doubts;
    let mut own = vec![
        "# The nodes that Slurm describes as it does this one. For each other kind of node, run init\n\
         # there and copy this section, and any [machines] section, into this file."
            .to_owned(),
        format!("[nodes.{}]", quoted(&hosts)),
    ];
    own.extend(profile.choice);
    own.extend(
        facts
            .gpus
            .as_ref()
            .and_then(|gpus| engine(gpus, &mut doubts)),
    );
    own.extend(host::lines(facts));
    let parts = [
        Some(format!(
            "# gpuwarden's config, drafted by `gpuwarden init` on {}. It belongs in\n\
             # {} on every node. Then run `gpuwarden check` and `gpuwarden doctor`.",
            one_line(&facts.host, 100),
            gpuwarden_policy::paths::CONFIG
        )),
        Some(DRAIN.to_owned()),
        paths(&facts.paths),
        isolation(facts),
        Some(own.join("\n")),
        profile.section,
        Some(METRICS.to_owned()),
        Some(slurm.to_string()),
    ];
    let text = Vec::from_iter(parts.into_iter().flatten()).join("\n\n") + "\n";
    Draft {
        text,
        slurm,
        doubts,
    }
}

const DRAIN: &str = "\
[drain]
# Syslog says what would be drained. Turn this off once you agree: journalctl -t gpuwarden
dry_run = true
# The most nodes that gpuwarden may hold drained. The default is 5%, and at least 3.
# max_nodes = 20";

const METRICS: &str = "\
# For node_exporter's textfile collector.
# [metrics]
# textfile = \"/var/lib/prometheus/node-exporter/gpuwarden.prom\"";

fn alike(facts: &Facts) -> String {
    let nodes = facts
        .slurm
        .as_ref()
        .and_then(|slurm| slurm.nodes.as_ref().ok());
    let own = nodes.and_then(|nodes| nodes.get(&facts.host));
    // Without a GRES, Slurm cannot tell a GPU node from any other.
    let own = own.filter(|own| own.gpus > 0 || facts.gpus.is_none());
    match nodes.zip(own) {
        Some((nodes, own)) => hostlist::fold(
            nodes
                .iter()
                .filter(|(_, node)| node.is_like(own))
                .map(|(name, _)| name),
        ),
        None => facts.host.clone(),
    }
}

fn paths(paths: &Paths) -> Option<String> {
    let mut lines = vec![
        "[paths]\n# Slurm gives its hooks no PATH, and the health check no SLURM_CONF.".to_owned(),
    ];
    if !paths.programs.is_empty() {
        let folders = paths
            .programs
            .iter()
            .map(|folder| folder.0.to_string_lossy());
        lines.push(format!("programs = {}", list(folders)));
    }
    let slurm_conf = paths
        .slurm_conf
        .iter()
        .map(|path| quoted(&path.0.to_string_lossy()));
    lines.extend(slurm_conf.map(|path| format!("slurm_conf = {path}")));
    (lines.len() > 1).then(|| lines.join("\n"))
}

fn isolation(facts: &Facts) -> Option<String> {
    const SECTION: &str = "\
[constraints.nvperf]
# Slurm was not seen to keep jobs off each other's GPUs (ConstrainDevices=yes), so an nvperf
# job must have the node to itself.
whole_node = true";
    let isolated = facts
        .slurm
        .as_ref()
        .is_some_and(|slurm| is_isolated(slurm, &facts.host) == Ok(true));
    (!isolated).then(|| SECTION.to_owned())
}

/// A `checks` line without the bandwidth check, if the node has no benchmark to run. That check
/// would otherwise report an error every hour.
fn engine(gpus: &Gpus, doubts: &mut Vec<Finding>) -> Option<String> {
    if gpus.has_engine() || gpus.has_nccl_tests() {
        return None;
    }
    doubts.push(doubt(
        "no-benchmark",
        "the bandwidth check is left out: neither CUDA with NCCL nor nccl-tests was found",
        "Install NCCL (the package libnccl2 or libnccl), or name its folder in bench.library_dirs; then remove the line `checks`.",
    ));
    let passive = [
        Check::Gpu,
        Check::KernelLog,
        Check::Network,
        Check::Hardware,
        Check::Host,
        Check::Command,
    ];
    Some(format!(
        "# Remove this line once NCCL is installed: it leaves the bandwidth check out.\nchecks = {}",
        list(passive.map(Check::name))
    ))
}
