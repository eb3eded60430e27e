//! cluster-health-scanner's Helm values: those of one check, or those of its runner.

mod checks;
mod variables;

use anyhow::{Result, anyhow, bail, ensure};
use checks::Check;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::machine::Catalog;
use serde_json::Value;
use variables::Variables;

use super::remainder::{NO_EQUIVALENT, Remainder};
use super::{Draft, Fate, Imported, put};

/// With `nodes`, what describes or tests a node goes into a section for them.
pub fn import(text: &str, nodes: Option<&[String]>) -> Result<Imported> {
    // An unquoted N or ON in a variable's value is not a boolean.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let parsed = serde_saphyr::from_str_with_options(text, options);
    let Value::Object(keys) = parsed.map_err(|error| anyhow!("it is not YAML: {error}"))? else {
        bail!("it has no keys, so it is no values file of cluster-health-scanner");
    };
    let (mut file, mut draft) = (Remainder::new("", keys), Draft::default());
    ensure!(
        file.has("health_check") || file.has("health_checks"),
        "it has neither health_check nor health_checks, so it is no values file of cluster-health-scanner"
    );
    let machines = Catalog::built_in();
    let mut single = file.table("health_check");
    let name = single.take("name").map(|name| name.text());
    ensure!(
        name.is_some() || single.names().is_empty(),
        "health_check has no name, such as nccl or tinymax"
    );
    if let Some(name) = name {
        check(&name, single, &machines, &mut draft);
    }
    let mut all = file.table("health_checks");
    for name in all.names() {
        let mut entry = all.table(&name);
        match entry.take("run_check") {
            Some(run) if run.text().eq_ignore_ascii_case("true") => {
                check(&name, entry, &machines, &mut draft)
            }
            _ => draft.note(
                Fate::NotImported,
                &format!("health_checks.{name}"),
                "its run_check is not true",
            ),
        }
    }
    file.leave(&mut draft, why_not);
    if let Some(hosts) = nodes.map(hostlist::fold) {
        for key in ["machine", "training", "commands"] {
            if let Some(value) = draft.table.remove(key) {
                put(&mut draft.table, &["nodes", &hosts, key], value);
            }
        }
    }
    draft.finish("cluster-health-scanner")
}

fn why_not(key: &str) -> &'static str {
    match key {
        "tcpd_daemon" => {
            "on Slurm, the profile's sidecar or the image's own prolog starts that daemon"
        }
        "job" | "image" | "tag" | "test_label" | "cluster" | "volumes" | "volumeMounts"
        | "initContainers" | "tolerations" | "health_runner" | "blast_mode_enabled" => {
            "only for Kubernetes"
        }
        _ => NO_EQUIVALENT,
    }
}

fn check(name: &str, mut keys: Remainder, machines: &Catalog, draft: &mut Draft) {
    let (mut plugin, mut blast) = (keys.table("ncclPlugin"), keys.table("blast_mode"));
    let tables = [
        keys.table("env"),
        keys.table("params"),
        plugin.table("envs"),
        blast.table("env"),
    ];
    let mut variables = Variables::new(tables);
    let named = variables
        .take(draft, "INSTANCE_TYPE")
        .or_else(|| variables.take(draft, "MACHINE_TYPE"));
    let machine = named.and_then(|named| {
        let earlier = draft.table.get("machine").and_then(toml::Value::as_str);
        let why = match machines.find(&named.text) {
            Ok(machine) if earlier.is_none_or(|earlier| earlier == machine.name) => {
                draft.set(&named.key, &["machine"], &*machine.name);
                return Some(machine);
            }
            Ok(_) => "another check in the file names another machine".to_owned(),
            Err(_) => format!(
                "there is no profile for {}; describe it under [machines]",
                named.text
            ),
        };
        draft.note(Fate::NotImported, &named.key, &why);
        None
    });
    let kind = name.to_lowercase();
    let check = Check {
        variables,
        machine,
        draft,
    };
    check.import(kind.split(['_', '-']).next().unwrap_or_default());
    for rest in [keys, plugin, blast] {
        rest.leave(draft, why_not);
    }
}
