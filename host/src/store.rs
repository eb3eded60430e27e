//! State files: JSON with a format version, replaced atomically.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use gpuwarden_policy::paths::RUN_DIR;
use gpuwarden_policy::text::timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{log, node};

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    value: T,
}

#[derive(Deserialize)]
struct Anything {}

pub fn format_of(bytes: &[u8]) -> Result<u32> {
    Ok(serde_json::from_slice::<Stored<Anything>>(bytes)?.format)
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8], format: u32) -> Result<T> {
    let found = format_of(bytes)?;
    ensure!(found == format, "its format is {found}, not {format}");
    Ok(serde_json::from_slice::<Stored<T>>(bytes)?.value)
}

pub fn read<T: DeserializeOwned>(path: &Path, format: u32) -> Result<Option<T>> {
    read_with(path, |bytes| parse(bytes, format))
}

pub fn read_with<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
    let found = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(Error::from).and_then(|bytes| parse(&bytes)),
    };
    found
        .map(Some)
        .with_context(|| format!("cannot read {}", path.display()))
}

const SET_ASIDE: &str = ".unreadable-";

/// Renames a file that is damaged or of a newer format, and adds what became of it to `why`.
pub fn set_aside(path: &Path, why: Error) -> Error {
    let time = timestamp(node::now()).replace(['-', ':'], "");
    let aside = format!("{}{SET_ASIDE}{time}", path.display());
    match fs::rename(path, &aside) {
        Ok(()) => anyhow!("{why:#}; it is kept as {aside}"),
        Err(error) => anyhow!("{why:#}; nor can it be set aside: {error}"),
    }
}

pub fn is_set_aside(path: &Path) -> bool {
    node::last_name(path).contains(SET_ASIDE)
}

/// Like [`write`], but a file that cannot be read is set aside and not overwritten.
pub fn update<T: Serialize + DeserializeOwned>(path: &Path, format: u32, value: &T) -> Result<()> {
    if let Err(why) = read::<T>(path, format) {
        log::warning(set_aside(path, why));
    }
    write(path, format, value)
}

pub fn write<T: Serialize>(path: &Path, format: u32, value: &T) -> Result<()> {
    let json = serde_json::to_string_pretty(&Stored { format, value })?;
    replace(path, (json + "\n").as_bytes())
}

/// Replaces a file atomically: a reader finds the old contents or the new, even if the writer dies.
pub fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let attempt = || {
        let folder = path.parent().context("it is not in a folder")?;
        make_folder(folder)?;
        // A fixed temporary name keeps killed writers from piling up files. It is safe because each
        // writer either holds a lock or is the only one to write its file.
        let draft = folder.join(format!(".{}.new", node::last_name(path)));
        remove(&draft)?;
        let mut options = File::options();
        let mut file = options
            .write(true)
            .create_new(true)
            .mode(0o644)
            .open(&draft)?;
        let readable = fs::Permissions::from_mode(0o644);
        let written = file
            .write_all(contents)
            .and_then(|()| file.set_permissions(readable))
            .and_then(|()| file.sync_all());
        written
            .and_then(|()| fs::rename(&draft, path))
            .inspect_err(|_| _ = fs::remove_file(&draft))?;
        anyhow::Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// Whoever can open a lock can hold it, so the folder of the locks is closed to users.
pub(crate) fn make_folder(folder: &Path) -> std::io::Result<()> {
    let mode = if folder.starts_with(RUN_DIR) {
        0o700
    } else {
        0o755
    };
    if folder.is_dir() {
        return Ok(());
    }
    DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(folder)?;
    // Set the mode explicitly, since a strict umask would lock out a metrics collector.
    fs::set_permissions(folder, fs::Permissions::from_mode(mode))
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound && path.exists() => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}
