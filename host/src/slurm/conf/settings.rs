//! The cluster-wide settings of slurm.conf and cgroup.conf.

use std::collections::BTreeMap;

use super::{Pairs, Release};

/// Keys and words match in any letter case, as they do for Slurm.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(BTreeMap<String, Vec<String>>);

impl Settings {
    /// From the output of `scontrol show config`.
    pub fn shown(output: &str) -> Settings {
        let mut settings = Settings::default();
        for (key, value) in output.lines().filter_map(|line| line.split_once('=')) {
            // From 24.05 the scripts are numbered: `Prolog[0]`.
            let key = key.split('[').next().unwrap_or_default();
            settings.add(key.trim(), value.trim());
        }
        settings
    }

    /// From the lines of slurm.conf or cgroup.conf.
    pub fn written(lines: &[Pairs]) -> Settings {
        let mut settings = Settings::default();
        let is_general = |line: &&Pairs| {
            let owners = ["NodeName", "PartitionName", "NodeSet", "DownNodes"];
            owners.iter().all(|key| line.get(key).is_none())
        };
        for (key, value) in lines.iter().filter(is_general).flat_map(|line| &line.0) {
            settings.add(key, value);
        }
        settings
    }

    fn add(&mut self, key: &str, value: &str) {
        if !["", "(null)"].contains(&value) {
            let values = self.0.entry(key.to_lowercase()).or_default();
            values.push(value.to_owned());
        }
    }

    pub fn all(&self, key: &str) -> &[String] {
        self.0.get(&key.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).last().map(String::as_str)
    }

    /// The items of a comma-separated value.
    pub fn words(&self, key: &str) -> impl Iterator<Item = &str> {
        let words = self.get(key).unwrap_or_default().split(',');
        words.map(str::trim).filter(|word| !word.is_empty())
    }

    /// A plugin goes by its name with or without its type: `cgroup` is in `task/cgroup`.
    pub fn has(&self, key: &str, word: &str) -> bool {
        let is_it = |own: &str| own.eq_ignore_ascii_case(word);
        self.words(key)
            .any(|own| is_it(own) || own.rsplit('/').next().is_some_and(is_it))
    }

    pub fn is_on(&self, key: &str) -> bool {
        ["yes", "up", "true", "1"]
            .iter()
            .any(|on| self.has(key, on))
    }

    /// `300` or `300 sec`.
    pub fn seconds(&self, key: &str) -> Option<u64> {
        self.get(key)?.split_whitespace().next()?.parse().ok()
    }

    /// Whether every node's prolog runs when the job gets its nodes, and not at its first step there.
    pub fn runs_prologs_at_once(&self) -> bool {
        let implies_alloc = ["Alloc", "Contain", "X11", "RunInJob"];
        implies_alloc
            .iter()
            .any(|flag| self.has("PrologFlags", flag))
    }

    /// The seconds after which Slurm kills a prolog. It shows "no limit" as 65534.
    pub fn prolog_timeout(&self) -> Option<u64> {
        let limit = |key| {
            self.seconds(key)
                .filter(|seconds| (1..65534).contains(seconds))
        };
        limit("PrologTimeout").or_else(|| limit("PrologEpilogTimeout"))
    }

    /// Before 23.11 a reboot that outlasts `ResumeTimeout` drops the drain, and with
    /// `ReturnToService=2` the node then takes jobs as soon as it registers.
    pub fn slow_reboot_returns_node(&self, release: Option<Release>) -> bool {
        release.is_none_or(|release| release < Release(23, 11)) && self.has("ReturnToService", "2")
    }

    /// A `Key=value` line with the key's present items, plus those of `wanted` that are missing.
    pub fn line_with(&self, key: &str, wanted: &[&str]) -> String {
        let lacking = wanted.iter().copied().filter(|word| !self.has(key, word));
        let words: Vec<&str> = self.words(key).chain(lacking).collect();
        format!("{key}={}", words.join(","))
    }
}
