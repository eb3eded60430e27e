//! Reading a site's hook scripts, without running them.

use std::path::Path;

use gpuwarden_policy::constraint::NVPERF;
use gpuwarden_policy::module::{DRIVER, RESTRICT_PROFILING};

use super::Script;

fn code(text: &str) -> impl Iterator<Item = &str> {
    let lines = text
        .lines()
        .map(|line| line.split(" #").next().unwrap_or_default());
    lines.filter(|line| !line.trim_start().starts_with('#'))
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || "\"'`;&|()<>=,".contains(c))
}

/// The paths and patterns in a script that may be further hooks: those in the script's folder, and
/// those with a name such as "prolog". Other paths are ignored, since they may be on a file system
/// that hangs.
pub fn references<'a>(path: &Path, text: &'a str) -> Vec<&'a str> {
    let is_hook = |word: &&str| {
        let name = word.to_lowercase();
        let is_beside = path
            .parent()
            .is_some_and(|own| Path::new(word).parent() == Some(own));
        let is_named = ["prolog", "epilog", "gpuwarden", "nvperf"]
            .iter()
            .any(|part| name.contains(part));
        word.starts_with('/') && (is_named || is_beside)
    };
    code(text).flat_map(words).filter(is_hook).collect()
}

impl Script {
    fn code(&self) -> impl Iterator<Item = &str> {
        code(self.text.as_deref().unwrap_or_default())
    }

    pub(super) fn is(&self, program: &str) -> bool {
        self.file.path.ends_with(program)
    }

    pub(super) fn runs(&self, program: &str) -> bool {
        let is_it = |word: &str| word.rsplit('/').next() == Some(program);
        self.is(program) || self.code().flat_map(words).any(is_it)
    }

    /// What the script does that gpuwarden now does itself, such as reloading the driver for profiling.
    pub(super) fn old_duty(&self) -> Option<&'static str> {
        let does = |verbs: &[&str], object: &str| {
            let is_verb = |word: &str| verbs.contains(&word.rsplit('/').next().unwrap_or_default());
            self.code()
                .any(|line| line.contains(object) && words(line).any(is_verb))
        };
        let is_for_nvperf = self.code().flat_map(words).any(|word| word == NVPERF);
        let object = if is_for_nvperf {
            DRIVER
        } else {
            RESTRICT_PROFILING
        };
        if does(&["modprobe", "insmod", "rmmod"], object) {
            return Some("reloads the driver for profiling");
        }
        does(&["touch", "rm"], "nvperfenabled").then_some("sets or removes Puppet's nvperf marker")
    }
}
