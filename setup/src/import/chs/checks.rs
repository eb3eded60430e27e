//! The settings of each of cluster-health-scanner's checks.

use gpuwarden_bench::workload;
use gpuwarden_policy::machine::{Limit, Machine};
use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::units::Rate;
use toml::Value;

use super::variables::Variables;
use crate::import::{Draft, Fate, nested, parsed};

const PRESET: &str = "chs-nccl";
const DIAG: &str = "dcgm-diag";

pub struct Check<'a> {
    pub variables: Variables,
    pub machine: Option<&'a Machine>,
    pub draft: &'a mut Draft,
}

/// What cannot be converted stays text, for the config's parser to refuse.
fn number(text: &str) -> Value {
    text.parse().map_or(text.into(), Value::Integer)
}

fn switch(text: &str) -> Value {
    text.to_lowercase()
        .parse()
        .map_or(text.into(), Value::Boolean)
}

fn in_unit(unit: &str) -> impl Fn(&str) -> Value {
    move |text| format!("{text}{unit}").into()
}

impl Check<'_> {
    pub fn import(mut self, kind: &str) {
        let dry_run = self.variables.take(self.draft, "DRY_RUN");
        if let Some(dry_run) = dry_run
            .as_ref()
            .filter(|dry_run| switch(&dry_run.text) != true.into())
        {
            self.draft.note(
                Fate::Changed,
                &dry_run.key,
                "an import starts in dry run all the same",
            );
        }
        let home: Option<&[&str]> = match kind {
            "tinymax" => {
                self.draft.set(kind, &["training", "steps"], 30);
                if let Some(dry_run) = &dry_run {
                    self.draft.set(
                        &dry_run.key,
                        &["training", "dry_run"],
                        switch(&dry_run.text),
                    );
                }
                self.carry(
                    "HEALTH_VALIDITY_HOURS",
                    &["training", "validity"],
                    in_unit("h"),
                );
                self.carry("TIMEOUT_MINUTES", &["training", "timeout"], in_unit("m"));
                self.draft.note(Fate::Changed, kind, "the built-in training check runs instead of MaxText; training.run takes a command of your own");
                Some(&["training", "env"])
            }
            "straggler" => {
                self.stragglers();
                None
            }
            "nccl" => {
                self.nccl();
                Some(&["bench", "presets", PRESET, "env"])
            }
            "gpu" => {
                self.diagnostic();
                None
            }
            _ => {
                let subject = dry_run.map_or(kind.to_owned(), |dry_run| {
                    format!("{kind}, {}", dry_run.key)
                });
                self.draft.note(
                    Fate::NotImported,
                    &subject,
                    "gpuwarden has no such check; `gpuwarden sweep` tests the network with NCCL",
                );
                None
            }
        };
        self.variables.finish(self.draft, self.machine, home);
    }

    /// Imports a variable as the config key `key`. Returns whether the variable had a value.
    fn carry(&mut self, name: &str, key: &[&str], convert: impl Fn(&str) -> Value) -> bool {
        let variable = self.variables.take(self.draft, name);
        variable
            .map(|found| self.draft.set(&found.key, key, convert(&found.text)))
            .is_some()
    }

    fn stragglers(&mut self) {
        let key = |name| ["stragglers", name];
        self.carry("n_batch", &key("batches"), number);
        self.carry("n_microbatch", &key("microbatches"), number);
        self.carry("message_sizes_mb", &key("sizes"), |list| {
            Value::Array(list.split(',').map(str::trim).map(in_unit("MiB")).collect())
        });
        self.carry("bidirectional", &key("bidirectional"), switch);
        self.carry("interesting_event_offset", &key("keep_events"), number);
        self.carry("bm_wait_time", &key("start_delay"), in_unit("s"));
        self.carry("max_run_time", &key("timeout"), in_unit("s"));
        const THRESHOLD: &str = "STRAGGLER_THRESHOLD_MS";
        if !self.carry(THRESHOLD, &key("threshold"), in_unit("ms")) {
            let usual = match self.machine.map(|machine| &*machine.name) {
                Some("a3-highgpu-8g") => "16ms",
                Some("a3-ultragpu-8g") => "4ms",
                _ => "8ms",
            };
            self.draft.set(THRESHOLD, &key("threshold"), usual);
            self.draft.note(
                Fate::Changed,
                THRESHOLD,
                &format!("set to {usual}, which cluster-health-scanner uses on this machine"),
            );
        }
    }

    fn diagnostic(&mut self) {
        let mut level = "1".to_owned();
        match self.variables.take(self.draft, "R_LEVEL") {
            Some(given) if ["1", "2", "3", "4"].contains(&&*given.text) => level = given.text,
            Some(given) => self.draft.note(
                Fate::Changed,
                &given.key,
                "it is not 1 to 4, so level 1 is run",
            ),
            None => {}
        }
        let timeout = match &*level {
            "3" => "1h",
            "4" => "4h",
            _ => "15m",
        };
        let mut run = Vec::from(["dcgmi", "diag", "-r", &level].map(str::to_owned));
        let parameters = self.variables.take(self.draft, "DCGM_PARAMS");
        run.extend(
            parameters
                .into_iter()
                .flat_map(|found| ["-p".to_owned(), found.text]),
        );
        let key = |name| ["commands", DIAG, name];
        self.draft.set(DIAG, &key("run"), run);
        self.draft.set(DIAG, &key("active"), true);
        self.draft.set(DIAG, &key("timeout"), timeout);
        // dcgmi exits with 205 for a fault that calls for isolating the GPU, and 226 for any other
        // failed test. Its other codes mean that the diagnostic could not run.
        self.draft.set(DIAG, &key("fail_codes"), vec![205, 226]);
        self.carry("HEALTH_VALIDITY_HOURS", &key("validity"), in_unit("h"));
    }

    fn nccl(&mut self) {
        self.carry(
            "HEALTH_VALIDITY_HOURS",
            &["sweep", "validity"],
            in_unit("h"),
        );
        self.carry("SLEEP_TIME_MINUTES", &["sweep", "timeout"], in_unit("m"));
        self.carry("BLAST_MODE_NUM_TESTS_LIMIT", &["sweep", "parallel"], number);
        let [test, first, last, nodes] = [
            ("BENCHMARK", "all_gather_perf"),
            ("START_MESSAGE_SIZE", "2G"),
            ("END_MESSAGE_SIZE", "8G"),
            ("NHOSTS", "2"),
        ]
        .map(|(name, usual)| {
            self.variables
                .take(self.draft, name)
                .map_or(usual.to_owned(), |found| found.text)
        });

        let mut preset = nested(&["tests"], vec![&*test]);
        preset.insert(
            "flags".into(),
            toml::toml! { minbytes = first maxbytes = last stepfactor = "2" }.into(),
        );
        let key = ["bench", "presets", PRESET];
        let checked = parsed::<workload::Settings>(&nested(&key, preset.clone()))
            .and_then(|settings| settings.presets[PRESET].beyond_built_in());
        let subject = "BENCHMARK, START_MESSAGE_SIZE, END_MESSAGE_SIZE";
        match checked {
            Ok(None) => self.draft.set(subject, &key, preset),
            Ok(Some(error)) | Err(error) => {
                self.draft
                    .note(Fate::NotImported, subject, &format!("{error:#}"))
            }
        }
        let how = format!(
            "`gpuwarden sweep` pairs the nodes, and `srun -N{nodes} gpuwarden bench --preset {PRESET}` repeats one run"
        );
        self.draft.note(Fate::Changed, "NHOSTS", &how);
        self.threshold(test.parse().ok().zip(nodes.parse().ok()));
    }

    /// Imports `BANDWIDTH_THRESHOLD`. That is a mean over sizes, measured with other software, so
    /// it may only lower the profile's limit.
    fn threshold(&mut self, run: Option<(Collective, u32)>) {
        let Some(given) = self.variables.take(self.draft, "BANDWIDTH_THRESHOLD") else {
            return;
        };
        let own = self
            .machine
            .zip(run)
            .and_then(|(machine, (collective, nodes))| {
                let mut limits = machine.limits_for(nodes, &machine.env);
                Some((
                    machine,
                    limits.find(|limit| limit.collective == collective)?,
                ))
            });
        let (fate, why) = match (own, format!("{}GB/s", given.text).parse::<Rate>()) {
            (_, Err(_)) => (Fate::NotImported, "it is not a number of GB/s".to_owned()),
            (None, _) => (Fate::NotImported, "no profile has a limit for such a run; measure healthy nodes, and add one under [machines]".to_owned()),
            (Some((_, own)), Ok(rate)) if rate == own.fail_below => (Fate::BuiltIn, "the profile has the same limit".to_owned()),
            (Some((_, own)), Ok(rate)) if rate > own.fail_below => {
                let why = format!("it is above the profile's {} GB/s, and could fail healthy nodes; measure them before you raise that", own.fail_below);
                (Fate::NotImported, why)
            }
            (Some((machine, own)), Ok(fail_below)) => {
                let mut limit = Limit { fail_below, ..own.clone() }.written();
                limit.insert("source".into(), "BANDWIDTH_THRESHOLD of cluster-health-scanner".into());
                self.draft.set(&given.key, &["machines", &machine.name, "limits"], vec![limit]);
                (Fate::Changed, format!("it is held against the row of {}, and not the mean of all sizes", own.size))
            }
        };
        self.draft.note(fate, &given.key, &why);
    }
}
