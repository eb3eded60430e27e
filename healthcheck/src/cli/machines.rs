//! `gpuwarden machines`.

use anyhow::Result;
use comfy_table::{Table, presets};
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::machine::{Limit, Machine, Role};
use gpuwarden_policy::text::counted;

use super::report::{SCHEMA, print};
use super::{Format, Global};

#[derive(clap::Args)]
pub struct Args {
    /// Show this profile in full
    name: Option<String>,
    /// Show what this node is made of, and the profile that it is taken for
    #[arg(long, conflicts_with = "name")]
    detect: bool,
    /// Forget what this node had, after removing a GPU or an adapter for good
    #[arg(long, conflicts_with = "name")]
    forget: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    if args.detect || args.forget {
        return super::detect::run(args.forget, global);
    }
    let config = global.config()?;
    let machines = match &args.name {
        Some(name) => std::slice::from_ref(config.machines.find(name)?),
        None => config.machines.all(),
    };
    let text = match (global.format, &args.name) {
        (Format::Json, _) => format!(
            "{:#}",
            serde_json::json!({"schema": SCHEMA, "machines": machines})
        ),
        (_, Some(_)) => details(&machines[0]).join("\n"),
        (_, None) => overview(machines),
    };
    print(|out| writeln!(out, "{text}"))?;
    Ok(Verdict::Pass)
}

fn overview(machines: &[Machine]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["MACHINE", "LIMITS IN GB/s (* derived)", "DESCRIPTION"]);
    for machine in machines {
        let in_use = machine
            .limits
            .iter()
            .filter(|l| l.env_conflict(&machine.env).is_none());
        let brief = |limit: &Limit| {
            let mark = if limit.derived { "*" } else { "" };
            format!(
                "{}{mark} {} on {}",
                limit.fail_below,
                limit.collective,
                counted(limit.nodes, "node")
            )
        };
        let limits = in_use.map(brief).collect::<Vec<_>>().join("\n");
        table.add_row([&machine.name, &limits, &machine.description]);
    }
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

fn details(machine: &Machine) -> Vec<String> {
    let origin = if machine.built_in {
        "built in"
    } else {
        "from the config"
    };
    let mut lines = vec![format!(
        "{} ({origin})  {}",
        machine.name, machine.description
    )];
    let mut section = |title: &str, items: Vec<String>| {
        if !items.is_empty() {
            lines.push(format!("\n{title}"));
            lines.extend(items.iter().map(|item| format!("  {item}")));
        }
    };
    let models = if machine.gpu_models.is_empty() {
        "any model".to_owned()
    } else {
        machine.gpu_models.join(" or ")
    };
    let lanes = machine.pcie_width.map(|lanes| format!("on PCIe x{lanes}"));
    let gpus = std::iter::once(format!("{} x {models}", machine.gpus));
    section("GPUs", gpus.chain(lanes).collect());
    section("Also called", machine.aliases.clone());
    let limits = |in_use: bool| {
        let chosen = |limit: &&Limit| limit.env_conflict(&machine.env).is_none() == in_use;
        machine
            .limits
            .iter()
            .filter(chosen)
            .flat_map(describe)
            .collect()
    };
    section("Limits", limits(true));
    section("Limits for runs in another environment", limits(false));
    let own = machine.per_gpu;
    let per_gpu = [
        own.min_memory
            .map(|rate| format!("memory copies: {rate} GB/s")),
        own.min_host_copy
            .map(|rate| format!("host copies: {rate} GB/s")),
        own.max_step_time
            .map(|time| format!("a training step: {time}")),
    ];
    section(
        "Limits for each GPU",
        per_gpu.into_iter().flatten().collect(),
    );
    let networks = machine.networks.iter().map(|network| {
        let role = if network.role == Role::Host {
            "host"
        } else {
            "data"
        };
        let line = format!(
            "{:8} {role}  {}{}",
            network.name,
            network.device.as_deref().unwrap_or_default(),
            network
                .rate
                .map(|rate| format!("  {} Gb/s", rate.0 * 8.0))
                .unwrap_or_default()
        );
        line.trim_end().to_owned()
    });
    section(
        "Sidecars of multi-node jobs",
        machine
            .sidecars
            .iter()
            .map(|s| s.unit.to_string())
            .collect(),
    );
    section("Networks", networks.collect());
    section(
        "Environment",
        machine
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect(),
    );
    lines
}

fn describe(limit: &Limit) -> Vec<String> {
    let mut line = format!(
        "{} on {} at {}",
        limit.collective,
        counted(limit.nodes, "node"),
        limit.size
    );
    for (name, value) in &limit.env {
        line += &format!(", {name}={value}");
    }
    line += &format!(": fails below {} GB/s", limit.fail_below);
    if let Some(warn_below) = limit.warn_below {
        line += &format!(", warns below {warn_below}");
    }
    let kind = if limit.derived { "derived" } else { "source" };
    let source =
        (limit.derived || !limit.source.is_empty()).then(|| format!("  {kind}: {}", limit.source));
    std::iter::once(line).chain(source).collect()
}
