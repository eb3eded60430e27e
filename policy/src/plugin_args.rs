//! The arguments on the plugin's line in plugstack.conf.

use std::path::{Path, PathBuf};

use crate::constraint::{BUILT_IN, PREFLIGHT};

pub struct Args {
    bindir: Option<PathBuf>,
    /// The features for which a submission is made exclusive.
    pub whole_node: Vec<String>,
    pub unknown: Vec<String>,
}

impl Args {
    pub fn parse(words: Vec<String>) -> Args {
        let mut args = Args {
            bindir: None,
            whole_node: BUILT_IN
                .iter()
                .chain(&[PREFLIGHT])
                .map(|name| name.to_string())
                .collect(),
            unknown: Vec::new(),
        };
        for word in words {
            match word.split_once('=') {
                Some(("bindir", folder)) if folder.starts_with('/') => {
                    args.bindir = Some(folder.into())
                }
                Some(("whole_node", names)) => {
                    args.whole_node = names.split(',').map(str::to_owned).collect()
                }
                _ => args.unknown.push(word),
            }
        }
        args
    }

    /// The folder of the programs. For a plugin in `PREFIX/lib/gpuwarden`, the default is `PREFIX/bin`.
    pub fn bindir(&self, plugin: Option<&Path>) -> PathBuf {
        let beside = || {
            let folder = plugin?.parent().filter(|f| f.ends_with("lib/gpuwarden"))?;
            Some(folder.parent()?.parent()?.join("bin"))
        };
        self.bindir
            .clone()
            .or_else(beside)
            .unwrap_or_else(|| "/usr/bin".into())
    }
}
