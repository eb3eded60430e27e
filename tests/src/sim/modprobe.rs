//! modprobe, and NVIDIA's setuid wrapper of it.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, bail};

use super::{State, kernel, profiling, with_state};

pub fn main(args: &[&str]) -> Result<u8> {
    with_state(|state| match args {
        ["-r", names @ ..] => names.iter().try_for_each(|name| unload(state, name)),
        ["-a", names @ ..] => names.iter().try_for_each(|name| load(state, name, &[])),
        // Every word after the first is an option, even if it is the name of a module.
        [name, options @ ..] if !name.starts_with('-') => load(state, name, options),
        _ => bail!("these flags are not simulated"),
    })?;
    Ok(0)
}

pub fn rmmod(args: &[&str]) -> Result<u8> {
    let [name] = args else {
        bail!("these flags are not simulated");
    };
    with_state(|state| kernel::find(name)?.remove(state))?;
    Ok(0)
}

pub fn modinfo(args: &[&str]) -> Result<u8> {
    anyhow::ensure!(
        args == ["--field=version", "nvidia"],
        "only the driver's version is simulated"
    );
    println!("{}", with_state(|state| state.installed_driver.clone()));
    Ok(0)
}

pub fn nvidia_modprobe(args: &[&str]) -> Result<u8> {
    with_state(|state| load(state, "nvidia", &[]))?;
    if let ["-f", control] = args {
        profiling::make_device(control)?;
    }
    Ok(0)
}

/// A module that is loaded already is a success, whatever options were asked for.
pub fn load(state: &State, name: &str, options: &[&str]) -> Result<()> {
    let module = kernel::find(name)?;
    if let Some(needed) = module.needs {
        load(state, needed, &[])?;
    }
    if !module.is_loaded() {
        let mut all = configured_options(module.name);
        all.extend(options.iter().map(|option| option.to_string()));
        module.insert(state, &all)?;
    }
    Ok(())
}

/// Files count in the order of their names, whichever folder they are in.
fn configured_options(module: &str) -> Vec<String> {
    let folders = ["/run/modprobe.d", "/etc/modprobe.d"].map(fs::read_dir);
    let entries = folders.into_iter().flatten().flatten().flatten();
    let files: BTreeMap<_, _> = entries
        .map(|entry| (entry.file_name(), entry.path()))
        .collect();
    let mut options = Vec::new();
    for path in files
        .values()
        .filter(|path| path.extension().is_some_and(|e| e == "conf"))
    {
        for line in fs::read_to_string(path).unwrap_or_default().lines() {
            if let ["options", name, rest] = line.splitn(3, ' ').collect::<Vec<_>>()[..]
                && name.replace('-', "_") == module
            {
                let mut quoted = false;
                let words = rest.split(|c| {
                    quoted ^= c == '"';
                    c == ' ' && !quoted
                });
                options.extend(words.map(|option| option.replace('"', "")));
            }
        }
    }
    options
}

/// What a module needed goes with it, unless something else uses that.
fn unload(state: &mut State, name: &str) -> Result<()> {
    let module = kernel::find(name)?;
    if !module.is_loaded() {
        return Ok(());
    }
    module.remove(state)?;
    match module.needs {
        Some(needed) if !kernel::find(needed)?.is_in_use() => unload(state, needed),
        None if name == "nvidia" && state.eager_client => load(state, "nvidia", &[]),
        _ => Ok(()),
    }
}
