//! Finding and reading the config files.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use gpuwarden_policy::config::{Config, SectionKind, Settings, Source};
use gpuwarden_policy::paths;

use crate::trust;

pub const LARGEST_FILE: u64 = 4 << 20;

/// The settings for `node`. A file that was asked for must exist; the standard one need not.
pub fn load(asked_for: Option<&Path>, node: &str, sections: &[SectionKind]) -> Result<Config> {
    Config::resolve(&sources(asked_for)?, node, sections)
}

pub fn sources(asked_for: Option<&Path>) -> Result<Vec<Source>> {
    let trusted = |path: &PathBuf| trust::require(path).and_then(|()| read(path));
    files(asked_for)?.iter().map(trusted).collect()
}

/// The settings, or the defaults if the config is broken, since that must not prevent refusing a
/// job or draining the node.
pub fn settings_or_defaults(node: &str) -> Settings {
    load(None, node, &[])
        .map(|config| config.settings)
        .unwrap_or_default()
}

/// For the hooks that run with every job: see [`Settings::resolve_quickly`].
pub fn quick_settings(node: &str) -> Result<Settings> {
    Settings::resolve_quickly(&sources(None)?, node)
}

/// The standard config files, without the check that only root can write them. Use them only to
/// decide whether the config needs loading, never to act on.
pub fn unchecked_sources() -> Result<Vec<Source>> {
    files(None)?.iter().map(|path| read(path)).collect()
}

/// The config files, in the order in which they are read.
pub fn files(asked_for: Option<&Path>) -> Result<Vec<PathBuf>> {
    let standard = Path::new(paths::CONFIG);
    let main = asked_for.unwrap_or(standard);
    let mut files = Vec::new();
    if asked_for.is_some() || is_there(main) {
        files.push(main.to_owned());
    }
    let folder = main.with_file_name("conf.d");
    if main.file_name() == standard.file_name() && is_there(&folder) {
        let found = drop_ins(&folder);
        files.extend(found.with_context(|| format!("cannot read {}", folder.display()))?);
    }
    Ok(files)
}

/// A dangling link or a closed folder must be an error, not a silent return to the defaults.
fn is_there(path: &Path) -> bool {
    !matches!(path.symlink_metadata(), Err(e) if e.kind() == std::io::ErrorKind::NotFound)
}

fn drop_ins(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        // Editors keep their lock files under hidden names.
        if name.ends_with(".toml") && !name.starts_with('.') {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Reads a text file, without checking who can write it.
pub fn read(path: &Path) -> Result<Source> {
    let name = path.display().to_string();
    let cannot_read = || format!("cannot read {name}");
    let file = File::open(path).with_context(cannot_read)?;
    let mut text = String::new();
    let decoded = DecodeReaderBytesBuilder::new().build(BufReader::new(file));
    let mut limited = decoded.take(LARGEST_FILE + 1);
    limited
        .read_to_string(&mut text)
        .with_context(cannot_read)?;
    ensure!(
        limited.limit() > 0,
        "{name} is larger than {} MiB",
        LARGEST_FILE >> 20
    );
    Ok(Source { name, text })
}
