//! The lines that Slurm needs, keeping what a site has in the same keys.

use std::fmt;

use gpuwarden_host::slurm::conf::Settings;
use gpuwarden_policy::config::PreflightSettings;
use gpuwarden_policy::constraint::{BUILT_IN, PREFLIGHT};
use gpuwarden_policy::paths::{EPILOG, HEALTHCHECK, PLUGIN, PROLOG};
use gpuwarden_policy::text::one_line;
use serde::Serialize;

use super::Facts;
use crate::doctor::RELOAD_SECONDS;

#[derive(Clone, Debug, Serialize)]
pub struct SlurmLines {
    pub plugstack_conf: Vec<String>,
    /// Each replaces any line with its key.
    pub slurm_conf: Vec<String>,
    /// The nodes whose lines need `features`.
    pub nodes: String,
    pub features: Vec<String>,
    /// The `HealthCheckProgram` that ours would replace.
    pub replaced_health_check: Option<String>,
}

impl SlurmLines {
    pub(super) fn of(facts: &Facts, hosts: &str) -> SlurmLines {
        let none = Settings::default();
        let settings = facts.slurm.as_ref().map_or(&none, |slurm| &slurm.settings);
        let at = |path: &str| facts.prefix.join(path).display().to_string();
        let batch = settings.seconds("BatchStartTimeout").unwrap_or(0);
        let needed = RELOAD_SECONDS + PreflightSettings::default().timeout.0.as_secs();
        let mut slurm_conf = vec![
            settings.line_with("PrologFlags", &["Alloc", "DeferBatch"]),
            format!("BatchStartTimeout={}", batch.max(needed)),
            format!("HealthCheckProgram={}", at(&format!("bin/{HEALTHCHECK}"))),
            "HealthCheckInterval=300".to_owned(),
            "HealthCheckNodeState=ANY,CYCLE".to_owned(),
        ];
        for key in ["PrologEpilogTimeout", "PrologTimeout", "EpilogTimeout"] {
            let needed = if key == "EpilogTimeout" {
                RELOAD_SECONDS
            } else {
                needed
            };
            if settings
                .seconds(key)
                .is_some_and(|seconds| seconds < needed)
            {
                slurm_conf.push(format!("{key}={needed}"));
            }
        }
        // With RunInJob, Slurm skips the plugin's prolog and epilog. Releases that have this flag
        // accept several Prolog and Epilog lines.
        if settings.has("PrologFlags", "RunInJob") {
            for (key, program) in [("Prolog", PROLOG), ("Epilog", EPILOG)] {
                let theirs = settings.all(key).iter().filter(|it| !it.ends_with(program));
                let paths = theirs.cloned().chain([at(&format!("bin/{program}"))]);
                slurm_conf.extend(paths.map(|path| format!("{key}={path}")));
            }
        }
        let other = settings
            .get("HealthCheckProgram")
            .filter(|program| !program.ends_with(HEALTHCHECK));
        SlurmLines {
            plugstack_conf: vec![format!(
                "required {}",
                at(PLUGIN.trim_start_matches("/usr/"))
            )],
            slurm_conf,
            nodes: hosts.to_owned(),
            features: BUILT_IN
                .iter()
                .chain(&[PREFLIGHT])
                .map(|name| name.to_string())
                .collect(),
            replaced_health_check: other.map(str::to_owned),
        }
    }
}

/// As a comment of the config.
impl fmt::Display for SlurmLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indented = |line: &String| format!("  {}", one_line(line, usize::MAX));
        let mut lines =
            vec!["Slurm needs these lines. Add them, and restart slurmctld and slurmd.".to_owned()];
        lines.push("In plugstack.conf, on compute and login nodes:".to_owned());
        lines.extend(self.plugstack_conf.iter().map(indented));
        lines.push("In slurm.conf, in place of any with the same keys:".to_owned());
        lines.extend(self.slurm_conf.iter().map(indented));
        lines.push("Beside the features that the nodes have:".to_owned());
        lines.push(indented(&format!(
            "NodeName={} ... Features={}",
            self.nodes,
            self.features.join(",")
        )));
        if let Some(program) = &self.replaced_health_check {
            lines.push(format!(
                "To keep {}, run it under [commands].",
                one_line(program, 200)
            ));
        }
        write!(f, "# {}", lines.join("\n# "))
    }
}
