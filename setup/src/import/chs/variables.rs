//! A check's variables and parameters, which may have stray quotes and placeholder values.

use gpuwarden_policy::machine::Machine;
use gpuwarden_policy::nccl::env;

use crate::import::remainder::{Item, NO_EQUIVALENT, Remainder};
use crate::import::{Draft, Fate};

/// cluster-health-scanner's runner passes variables with this prefix on to the check.
const PASSED_ON: &str = "HC_ENV_";
const UNSET: &str = "no value is given";

pub struct Variables([Remainder; 4]);

pub struct Variable {
    pub key: String,
    pub text: String,
}

/// The value without stray quotes. `None` for a placeholder such as `nil`.
fn tidy(item: &Item, draft: &mut Draft) -> Option<String> {
    let mut text = item.texts().join(",");
    let bare = text.trim_matches(['"', '\'']).trim();
    if bare != text && !bare.contains(['"', '\'']) {
        draft.note(Fate::Changed, &item.key, "read without its stray quote");
        text = bare.to_owned();
    }
    let is_placeholder = ["", "nil", "null", "<nil>"].contains(&&*text.to_lowercase());
    (!is_placeholder).then_some(text)
}

impl Variables {
    pub fn new(tables: [Remainder; 4]) -> Variables {
        Variables(tables)
    }

    pub fn take(&mut self, draft: &mut Draft, name: &str) -> Option<Variable> {
        let names = [format!("{PASSED_ON}{name}"), name.to_owned()];
        let item = names
            .iter()
            .find_map(|name| self.0.iter_mut().find_map(|table| table.take(name)))?;
        let text = tidy(&item, draft);
        if text.is_none() {
            draft.note(Fate::NotImported, &item.key, UNSET);
        }
        Some(Variable {
            text: text?,
            key: item.key,
        })
    }

    /// NCCL's settings that differ from the profile's go into the table at `home`. They stay out of
    /// `bandwidth.env`, since the profile's limits were not measured with them.
    pub fn finish(self, draft: &mut Draft, machine: Option<&Machine>, home: Option<&[&str]>) {
        for table in self.0 {
            table.sort(draft, |draft, name, item| {
                let name = name.strip_prefix(PASSED_ON).unwrap_or(name);
                let Some(text) = tidy(item, draft) else {
                    return Some((Fate::NotImported, UNSET));
                };
                if machine.is_some_and(|machine| machine.env.get(name) == Some(&text)) {
                    return Some((Fate::BuiltIn, "the profile has the same value"));
                }
                let why = match (why_not(name, &text), home) {
                    (Some(why), _) => why,
                    (None, None) => "in bandwidth.env it would also change what the health check measures; add it there if you want that",
                    (None, Some(home)) => {
                        draft.set(&item.key, &[home, &[name]].concat(), text);
                        return None;
                    }
                };
                Some((Fate::NotImported, why))
            });
        }
    }
}

fn why_not(name: &str, text: &str) -> Option<&'static str> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let is_setting = env::is_name(name) && starts(&["NCCL_", "CUDA_", "LD_"]);
    let is_local = text.contains('/')
        || name.ends_with("_IFNAME")
        || name.ends_with("_DEV")
        || name.ends_with("_BINDINGS");
    Some(match name {
        "GOOD_THROUGHPUT" => {
            "it is neper's TCP rate for one NIC in bits per second, and no NCCL limit"
        }
        "HEALTH_VALIDITY_HOURS" => "this check runs only when you start it",
        "NHOSTS"
        | "nr"
        | "N_NODES"
        | "HOSTS_CSV"
        | "GPUS_PER_NODE"
        | "CUDA_VISIBLE_DEVICES"
        | "NODES_CHECKED_PER_TEST" => {
            "gpuwarden takes the nodes and their GPUs from Slurm and the driver"
        }
        "USE_TCPX" | "USE_FASTRAK" | "USE_GPUDIRECT" | "use_fastrak" | "use_tcpx" => {
            "the profile chooses the network plugin"
        }
        "ENABLE_TWO_PASS_STRATEGY" | "SECOND_PASS_ENABLED" | "TEST_ITERATIONS" => {
            "a failure is always measured again"
        }
        _ if starts(&["NCCL_DEBUG", "debug"]) => "gpuwarden turns on NCCL's log when it needs it",
        _ if starts(&["JAX_", "XLA_", "TF_", "NVTE_"]) => {
            "only for JAX; with a training.run of your own, put it in training.env"
        }
        _ if text.contains('$')
            || starts(&[
                "HELM_",
                "FILTER_LABEL_",
                "HC_IMAGE_",
                "GCS_",
                "ACCELERATOR_",
            ]) =>
        {
            "only for Kubernetes"
        }
        _ if is_setting && is_local => {
            "paths and interfaces in a container are not those on a Slurm node; the profile has its own"
        }
        _ if is_setting => return None,
        _ => NO_EQUIVALENT,
    })
}
