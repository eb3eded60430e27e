//! Quick text searches of a config file, which let the prolog skip parsing it for most jobs.

use super::Source;
use crate::machine::Catalog;

/// The start of `constraints`. Searching for only this much also finds most misspellings.
const STEM: &str = "constr";

impl Source {
    /// False only if no setting in the file can concern a job with this feature. That spares an
    /// ordinary job's prolog the parsing, which takes longer than all the rest of it.
    pub fn may_define_constraint(&self, name: &str) -> bool {
        self.text.to_ascii_lowercase().contains(STEM) && self.text.contains(name)
    }

    /// False only if the file can give no node a sidecar.
    pub fn may_bring_sidecars(&self) -> bool {
        let text = self.text.to_ascii_lowercase();
        text.contains("sidecars")
            || Catalog::BUILT_IN_WITH_SIDECARS
                .iter()
                .any(|name| text.contains(name))
    }

    /// False only if the file cannot turn on the check at a job's start and end, which takes
    /// `drain.dry_run` or `jobs.check`.
    pub fn may_check_at_jobs(&self) -> bool {
        self.text.contains("dry_run") || self.text.contains("jobs")
    }

    /// Whether the file seems to define this constraint, even if it cannot be parsed.
    pub fn mentions_constraint(&self, name: &str) -> bool {
        let mut table = "";
        self.text.lines().any(|line| {
            let key = line.split(['#', '=']).next().unwrap_or_default().trim();
            if key.starts_with('[') {
                table = key;
            }
            let words = [table, key]
                .into_iter()
                .flat_map(|part| part.split(['[', ']', '.', '"', '\'', ' ']));
            let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
            words
                .windows(2)
                .any(|pair| pair[0].to_ascii_lowercase().starts_with(STEM) && pair[1] == name)
        })
    }
}
