//! Values in /proc/sys and /sys.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuwarden_policy::kernel_value;

pub fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    let shown = pattern.to_string_lossy();
    let found = glob::glob(&shown).with_context(|| format!("{shown} is not a valid pattern"))?;
    let paths: Vec<PathBuf> = found.collect::<Result<_, _>>()?;
    ensure!(!paths.is_empty(), "{shown} does not exist");
    Ok(paths)
}

pub fn read(path: &Path) -> Result<String> {
    let contents =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(kernel_value::current(&contents))
}

pub fn write(path: &Path, value: &str) -> Result<()> {
    let shown = path.display();
    let file = File::options().write(true).truncate(true).open(path);
    let written = file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()));
    written.with_context(|| format!("cannot write {value} to {shown}"))?;
    let now = read(path)?;
    ensure!(now == value, "{shown} is {now} after writing {value}");
    Ok(())
}

/// Writes the wanted values in two passes, because one file may accept its value only after another
/// has changed, as with a minimum and a maximum.
pub fn bring_to(wanted: &BTreeMap<PathBuf, String>) -> Result<()> {
    let pass = || {
        let wrong = wanted
            .iter()
            .filter(|(path, value)| read(path).ok().as_ref() != Some(value));
        let outcomes: Vec<_> = wrong.map(|(path, value)| write(path, value)).collect();
        outcomes.into_iter().collect::<Result<()>>()
    };
    _ = pass();
    pass()
}
