//! Whether Slurm runs gpuwarden's prolog and epilog, and nothing that fights with them.

use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::paths::{EPILOG, PLUGIN, PROLOG};

use super::{Case, Script, Unseen, fail, pass, plugin, skip, warn};

pub(super) const INSTALL: &str = "Install gpuwarden on this host, or correct the path.";

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    let slurm = case.slurm;
    let mut findings = match &slurm.plugstack {
        Err(unseen) => vec![unseen.finding("plugin")],
        Ok(plugstack) => {
            let mut findings = match plugstack.plugins.is_empty() {
                true => vec![without_plugin(case, &plugstack.path.display().to_string())],
                false => plugin::judge(&plugstack.plugins, slurm),
            };
            findings.extend(plugstack.closed.iter().filter_map(|file| file.closed()));
            findings
        }
    };
    findings.extend(switched_off(case));
    let scripts = || slurm.prologs.iter().chain(&slurm.epilogs);
    findings.extend(scripts().filter_map(script));
    let has_scripts = ["Prolog", "Epilog"]
        .iter()
        .any(|key| case.settings.get(key).is_some());
    if has_scripts && !slurm.is_node {
        let why = "they are on the compute nodes".to_owned();
        findings.push(Unseen::Elsewhere(why).finding("Prolog and Epilog"));
    }
    findings.dedup();
    findings
}

/// Whether `Prolog` runs gpuwarden's prolog, and whether `Epilog` runs its epilog.
fn plain_hooks(case: &Case) -> (bool, bool) {
    let runs = |key: &str, scripts: &[Script], program: &str| {
        case.settings
            .all(key)
            .iter()
            .any(|path| path.ends_with(program))
            || scripts.iter().any(|script| script.runs(program))
    };
    (
        runs("Prolog", &case.slurm.prologs, PROLOG),
        runs("Epilog", &case.slurm.epilogs, EPILOG),
    )
}

/// The settings under which Slurm loads the plugin and still does not run its prolog or epilog.
fn switched_off(case: &Case) -> Option<Finding> {
    const PREP: &str = "PrEpPlugins";
    let (settings, slurm) = (case.settings, case.slurm);
    if !case.offers_any() && !case.uses_preflight() {
        return None;
    } else if settings.get(PREP).is_some() && !settings.has(PREP, "script") {
        let message =
            "lacks prep/script, so Slurm runs no prolog or epilog, and no job gets its settings";
        let line = settings.line_with(PREP, &["prep/script"]);
        let fix = format!("Set {line} in slurm.conf.");
        return Some(fail("hooks-not-run", message, fix).about(PREP));
    } else if !settings.has("PrologFlags", "RunInJob") {
        return None;
    }
    let (key, effect) = match plain_hooks(case) {
        (true, true) => return None,
        (false, _) => ("Prolog", "no job gets its settings"),
        (true, false) => ("Epilog", "a job's settings outlast it"),
    };
    // A site's script may run ours, which can be seen only on a node. `judge` reports it as unchecked.
    if !slurm.is_node && settings.get(key).is_some() {
        return None;
    }
    let message = format!(
        "has RunInJob, with which Slurm runs no plugin's prolog or epilog; {key} does not run gpuwarden either, so {effect}"
    );
    let fix = format!(
        "Add Prolog=/usr/bin/{PROLOG} and Epilog=/usr/bin/{EPILOG} to slurm.conf, beside any that you have, or take RunInJob out."
    );
    Some(fail("hooks-not-run", message, fix).about("PrologFlags"))
}

fn without_plugin(case: &Case, plugstack: &str) -> Finding {
    let fix = format!("Add `required {PLUGIN}` to {plugstack}, and restart slurmd.");
    let message = format!("{plugstack} does not load gpuwarden's plugin");
    match plain_hooks(case) {
        (true, true) => pass(
            "plain-hooks",
            "Prolog and Epilog run gpuwarden, without the plugin",
        ),
        (true, false) => fail(
            "hooks-unpaired",
            "Prolog runs gpuwarden but Epilog does not, so a job's settings outlast it",
            format!("Set Epilog=/usr/bin/{EPILOG}."),
        ),
        (false, true) => fail(
            "hooks-unpaired",
            "Epilog runs gpuwarden but Prolog does not, so no job gets its settings",
            format!("Set Prolog=/usr/bin/{PROLOG}."),
        ),
        _ if !case.offers_any() && !case.uses_preflight() => skip(
            "no-constraints",
            "no constraint is enabled, so none needs the plugin; without it no node is checked at a job's start or end",
        ),
        _ if case.slurm.is_node => fail(
            "plugin-not-loaded",
            format!("{message}, so no job gets its settings"),
            fix,
        ),
        _ => warn(
            "plugin-not-loaded",
            format!("{message}, so jobs submitted here are not made exclusive"),
            fix,
        ),
    }
}

fn script(script: &Script) -> Option<Finding> {
    let name = script.file.name();
    if script.is(PROLOG) || script.is(EPILOG) {
        return script.file.unrunnable(INSTALL);
    }
    if script.file.is_missing() {
        let message = "does not exist, so Slurm drains the node at its next job";
        let fix = "Take it out of Prolog or Epilog in slurm.conf, or put the file back.";
        return Some(fail("program-missing", message, fix).about(name));
    }
    if let Err(unseen) = &script.text {
        return Some(unseen.finding(&name));
    }
    let message = format!("{}, behind gpuwarden's back", script.old_duty()?);
    let fix = "Remove the nvperf lines from it, or remove it together with its line in slurm.conf.";
    Some(fail("old-script", message, fix).about(name))
}
