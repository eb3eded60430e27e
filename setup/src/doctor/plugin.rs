//! The plugin's lines in plugstack.conf, and the file that they name.

use gpuwarden_host::slurm::conf::CONFIGLESS_FOLDER;
use gpuwarden_host::slurm::conf::plugstack::{Flaw, Kind};
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::plugin_args::Args;

use super::{Plugin, Slurm, Slurmd, Unseen, fail, or_else, pass, warn};

pub(super) fn judge(plugins: &[Plugin], slurm: &Slurm) -> Vec<Finding> {
    let mut findings: Vec<Finding> = plugins
        .iter()
        .flat_map(|plugin| one(plugin, slurm))
        .collect();
    if let [first, second, ..] = plugins
        && first.place == second.place
    {
        let message = format!("two includes lead to the plugin's line at {}", first.place);
        let fix = edit(
            &first.place,
            "Keep the line, and remove one of the includes.",
        );
        findings.push(warn("plugin-twice", message, fix));
    } else if let [first, second, ..] = plugins {
        let message = format!(
            "the plugin is named at {} and again at {}",
            first.place, second.place
        );
        findings.push(warn(
            "plugin-twice",
            message,
            edit(&second.place, "Remove one of the lines."),
        ));
    }
    findings
}

/// The advice for a line at `place`. A configless slurmd overwrites its copy of the file.
fn edit(place: &str, fix: &str) -> String {
    match place.starts_with(CONFIGLESS_FOLDER) {
        true => format!(
            "{fix} Do that on the controller and run `scontrol reconfigure`, as this file is slurmd's copy."
        ),
        false => fix.to_owned(),
    }
}

fn one(plugin: &Plugin, slurm: &Slurm) -> Vec<Finding> {
    let file = &plugin.file;
    let mut problems = Vec::from_iter(plugin.flaw.as_ref().map(misread));
    problems.extend(unloadable(plugin, slurm));
    problems.extend(file.untrusted());
    problems.extend(file.closed());
    if plugin.entry.kind == Kind::Optional {
        let message = "has the plugin as optional, so Slurm runs a job that gpuwarden has refused";
        problems.push(
            fail(
                "plugin-optional",
                message,
                edit(&plugin.place, "Change `optional` to `required`."),
            )
            .about(&plugin.place),
        );
    }
    for word in Args::parse(plugin.entry.args.clone()).unknown {
        let message = format!("has {word:?}, which the plugin ignores");
        let fix = edit(
            &plugin.place,
            "The arguments are bindir=/FOLDER and whole_node=A,B.",
        );
        problems.push(warn("plugin-argument", message, fix).about(&plugin.place));
    }
    if slurm.is_node && !file.is_missing() {
        let fix = "Install the package gpuwarden, or add bindir=/FOLDER to the plugin's line.";
        problems.extend(
            plugin
                .programs
                .iter()
                .filter_map(|program| program.unrunnable(fix)),
        );
    }
    if slurm.is_node && problems.is_empty() && slurm.slurmd == Slurmd::WithoutPlugin {
        let message = "slurmd started without the plugin, and may skip its prolog and epilog";
        problems.push(fail("slurmd-stale", message, "Restart slurmd."));
    }
    let release = plugin.built_for.as_ref().map(|release| release.to_string());
    let message = format!(
        "is required, and built for Slurm {}",
        release.unwrap_or_default()
    );
    or_else(problems, pass("plugin", message).about(file.name()))
}

fn misread((flaw, place): &(Flaw, String)) -> Finding {
    let (message, fix) = match flaw {
        Flaw::Keyword => (
            "does not begin with a word that Slurm knows, so Slurm skips the line",
            "Begin it with `required` or `include`, in lower case.",
        ),
        Flaw::ByteOrderMark => (
            "begins with a byte order mark, so Slurm skips the line",
            "Save the file without one, as dos2unix does.",
        ),
        Flaw::CarriageReturn => (
            "ends in a carriage return, which Slurm takes for part of the last word",
            "Save the file with Unix line ends, as dos2unix does.",
        ),
        Flaw::Continuation => (
            "ends in a backslash, but Slurm does not continue lines in this file",
            "Put it all on one line.",
        ),
    };
    fail("plugstack-syntax", message, edit(place, fix)).about(place)
}

fn unloadable(plugin: &Plugin, slurm: &Slurm) -> Option<Finding> {
    let effect = match plugin.entry.kind {
        Kind::Optional => "Slurm goes on without it",
        _ => "sbatch, srun and slurmd cannot start on this host",
    };
    let install =
        "Install the package gpuwarden-spank on this host, or correct the path in plugstack.conf.";
    let problem = match (&plugin.file.found, &plugin.built_for, slurm.release) {
        (Err(_), ..) => return None,
        (Ok(None), ..) => fail(
            "plugin-missing",
            format!("does not exist, so {effect}"),
            install,
        ),
        (_, Err(why), _) => fail(
            "plugin-damaged",
            format!("is no Slurm plugin ({why}), so {effect}"),
            install,
        ),
        (_, Ok(_), None) => {
            let why = "`sinfo --version` does not give Slurm's release".to_owned();
            Unseen::Failed(why).finding("")
        }
        (_, Ok(built), Some(running)) if *built != running => fail(
            "plugin-release",
            format!("is built for Slurm {built}, not {running}, so {effect}"),
            format!(
                "Install the gpuwarden-spank that was built for Slurm {running}, or build it with that release's headers."
            ),
        ),
        _ => return None,
    };
    Some(problem.about(plugin.file.name()))
}
