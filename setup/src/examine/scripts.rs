//! The programs that Slurm runs as hooks, and the hooks that those run in turn.

use std::collections::{BTreeSet, VecDeque};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuwarden_host::node::entries;
use gpuwarden_policy::paths::{EPILOG, HEALTHCHECK, PROLOG};

use super::files;
use crate::doctor::{File, Script, Seen, script};

const MOST_SCRIPTS: usize = 500;

/// `patterns` are the values of a key such as `Prolog`.
pub fn examine(patterns: &[String]) -> Vec<Script> {
    let (mut scripts, mut waiting, mut met) = (Vec::new(), VecDeque::new(), BTreeSet::new());
    for pattern in patterns {
        match files::matches(pattern) {
            Ok(paths) if paths.is_empty() => waiting.push_back(PathBuf::from(pattern)),
            Ok(paths) => waiting.extend(paths),
            Err(unseen) => scripts.push(Script {
                file: File {
                    path: pattern.into(),
                    found: Err(unseen.clone()),
                },
                text: Err(unseen),
            }),
        }
    }
    while let Some(path) = waiting.pop_front().filter(|_| scripts.len() < MOST_SCRIPTS) {
        if met.insert(path.clone()) {
            let text = source(&path);
            let named = script::references(&path, text.as_deref().unwrap_or_default());
            waiting.extend(named.into_iter().flat_map(programs));
            let file = files::examine(&ours(&path).unwrap_or(path));
            scripts.push(Script { file, text });
        }
    }
    scripts
}

/// One of gpuwarden's programs, if that is where a link leads.
fn ours(path: &Path) -> Option<PathBuf> {
    let real = path.canonicalize().ok()?;
    [PROLOG, EPILOG, HEALTHCHECK]
        .iter()
        .any(|name| real.ends_with(name))
        .then_some(real)
}

/// What a script may run by naming this file, folder or pattern.
fn programs(named: &str) -> Vec<PathBuf> {
    let paths = files::matches(named).unwrap_or_default().into_iter();
    let paths = paths.flat_map(|path| {
        if path.is_dir() {
            entries(path)
        } else {
            vec![path]
        }
    });
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
    };
    // Of the files that are not executable, only shell files are read: a log could quote old commands.
    let is_sourced = |path: &PathBuf| {
        path == Path::new(named)
            && path.is_file()
            && path
                .extension()
                .is_some_and(|kind| kind == "sh" || kind == "bash")
    };
    paths
        .filter(|path| is_program(path) || is_sourced(path))
        .collect()
}

fn source(path: &Path) -> Seen<String> {
    let mut start = [0; 4];
    let is_compiled = path.is_file()
        && std::fs::File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && start == elf::abi::ELFMAGIC;
    if is_compiled || !path.is_file() {
        return Ok(String::new());
    }
    files::text(path).map(Option::unwrap_or_default)
}
