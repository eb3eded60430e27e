//! Kernel modules. A family is a module and all that depend on it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail, ensure};
use gpuwarden_policy::module::{DRIVER, Module, Options, renamed_driver};
use gpuwarden_policy::units::Span;

use super::udev;
use crate::command::{Programs, retry};
use crate::node::{DRIVER_PARAMS, attribute, entries, last_name};
use crate::{gpu_users, log, store};

/// Holds our options during a reload. Any CUDA program may load the missing driver before we do,
/// and then modprobe takes the options from its config files.
const DROP_IN: &str = "/run/modprobe.d/zz-gpuwarden.conf";
const MOST_RELOADS: usize = 4;

fn folder(name: &str) -> PathBuf {
    Path::new("/sys/module").join(name)
}

/// A module with the options that it has now, if it is loaded.
pub fn read(name: &str) -> Option<Module> {
    if name == DRIVER {
        return Some(Module::driver(&fs::read_to_string(DRIVER_PARAMS).ok()?));
    }
    let option = |path: &PathBuf| {
        let value = fs::read_to_string(path).ok()?;
        Some((last_name(path), value.trim().to_owned()))
    };
    let parameters = entries(folder(name).join("parameters"));
    folder(name).exists().then(|| Module {
        name: name.to_owned(),
        options: parameters.iter().filter_map(option).collect(),
    })
}

/// The module `root` and all that depend on it, in loading order.
pub fn family(root: &str) -> Vec<Module> {
    fn visit(name: &str, seen: &mut BTreeSet<String>, order: &mut Vec<Module>) {
        if seen.insert(name.to_owned()) {
            for holder in entries(folder(name).join("holders")) {
                visit(&last_name(&holder), seen, order);
            }
            order.extend(read(name));
        }
    }
    let mut order = Vec::new();
    visit(root, &mut BTreeSet::new(), &mut order);
    order.reverse();
    order
}

fn corrections(wanted: &Module) -> Options {
    read(&wanted.name).map_or(Options::new(), |now| wanted.corrections(&now))
}

/// The loaded modules that must be unloaded to get the options in `target`.
pub fn to_unload(target: &[Module]) -> Vec<String> {
    let wrong = target.iter().filter(|m| !corrections(m).is_empty());
    with_dependants(wrong.map(|module| &module.name))
}

fn with_dependants<'a>(roots: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let all = roots.into_iter().flat_map(|root| family(root));
    all.map(|module| module.name).collect()
}

/// Whether the kernel would refuse to unload it, though no module depends on it.
pub fn is_pinned(name: &str) -> bool {
    let users = attribute(folder(name).join("refcnt")).parse::<u32>();
    users.is_ok_and(|users| users > 0) && entries(folder(name).join("holders")).is_empty()
}

/// After a package upgrade, a reload would bring in a driver that no restore can replace.
pub fn require_same_driver_on_disk(programs: &Programs) -> Result<()> {
    match other_driver_on_disk(programs) {
        Some((loaded, on_disk)) => anyhow::bail!(
            "driver {loaded} is loaded but {on_disk} is installed, so the node needs a reboot; tell an administrator"
        ),
        None => Ok(()),
    }
}

/// The loaded driver's version and the installed one's, if they differ.
pub fn other_driver_on_disk(programs: &Programs) -> Option<(String, String)> {
    let loaded = attribute(folder(DRIVER).join("version"));
    let version_of = |name: &str| programs.run("modinfo", &["--field=version", name]).ok();
    let renamed = || {
        let steps = programs.run("modprobe", &["--show-depends", DRIVER]).ok()?;
        version_of(renamed_driver(&steps)?)
    };
    // modinfo may not know a module that modprobe can load, so its failure proves nothing.
    let on_disk = version_of(DRIVER).or_else(renamed)?;
    let on_disk = on_disk.trim().to_owned();
    (!loaded.is_empty() && !on_disk.is_empty() && loaded != on_disk).then_some((loaded, on_disk))
}

type MakeWay<'a> = dyn Fn(&[String]) -> Result<()> + 'a;

pub struct Modules<'a> {
    pub programs: &'a Programs,
    pub busy_timeout: Span,
    /// The options that a lease has changed. They must come out right; others get a best effort.
    pub essential: &'a BTreeMap<String, Options>,
}

impl Modules<'_> {
    /// Reloads modules until they match `target`, and returns whether any was loaded. `make_way` is
    /// called first with the modules that are about to be unloaded.
    pub fn bring_to(&self, target: &[Module], stop_holders: &MakeWay) -> Result<bool> {
        let was_interrupted = Path::new(DROP_IN).exists();
        if was_interrupted {
            udev::settle(self.programs);
        }
        let reloaded = self.reload_until_right(target, stop_holders);
        let reloaded = reloaded.map(|now| now || was_interrupted);
        if let Ok(true) = reloaded {
            self.remove_extras(target);
        }
        let tidied = store::remove(Path::new(DROP_IN));
        let reloaded = reloaded?;
        tidied?;
        for module in target {
            let name = &module.name;
            for (option, value) in corrections(module) {
                let complaint = format!("{name} does not have {option}={value} after reloading it");
                ensure!(!self.is_essential(name, &option), complaint);
                log::warning(complaint);
            }
        }
        Ok(reloaded)
    }

    /// Unloads the modules that udev has added and the node did not have before. It uses rmmod,
    /// because `modprobe -r` would also remove their dependencies.
    fn remove_extras(&self, target: &[Module]) {
        let loaded = with_dependants(target.first().map(|root| &root.name));
        for name in loaded.iter().rev() {
            if target.iter().all(|module| module.name != *name)
                && let Err(error) = self.programs.run("rmmod", &[name])
            {
                log::warning(error);
            }
        }
    }

    fn is_essential(&self, module: &str, option: &str) -> bool {
        self.essential
            .get(module)
            .is_some_and(|options| options.contains_key(option))
    }

    /// Options that were given by hand are in no file, and show only once a reload has lost them.
    /// So each round adds the options that came out wrong in the one before.
    fn reload_until_right(&self, target: &[Module], stop_holders: &MakeWay) -> Result<bool> {
        let mut to_load = target.to_vec();
        for Module { name, options } in &mut to_load {
            options.retain(|option, _| self.is_essential(name, option));
        }
        for round in 0..MOST_RELOADS {
            let mut wrong = Vec::new();
            for (module, given) in target.iter().zip(&mut to_load) {
                let needed = corrections(module);
                let worth_a_try = |o: &String| {
                    self.is_essential(&module.name, o) || !given.options.contains_key(o)
                };
                wrong.extend(needed.keys().any(worth_a_try).then_some(&module.name));
                given.options.extend(needed);
            }
            if wrong.is_empty() && target.iter().all(|m| read(&m.name).is_some()) {
                return Ok(round > 0);
            }
            write_drop_in(&to_load);
            let unloaded = self.unload_all(&wrong, stop_holders);
            udev::settle(self.programs);
            // After a failed unload, what did go is loaded again with the right options.
            unloaded.and(to_load.iter().try_for_each(|module| self.load(module)))?;
        }
        Ok(true)
    }

    fn unload_all(&self, roots: &[&String], stop_holders: &MakeWay) -> Result<()> {
        let leaving = with_dependants(roots.iter().copied());
        if !leaving.is_empty() {
            stop_holders(&leaving)?;
        }
        // After an earlier round, systemd may only now be starting a unit that udev asked for.
        let try_again = || _ = stop_holders(&leaving);
        roots
            .iter()
            .try_for_each(|root| self.unload(root, try_again))
    }

    /// Unloads a module and its dependants. It never forces an unload, which can crash the node.
    fn unload(&self, root: &str, after_failure: impl Fn()) -> Result<()> {
        let attempt = || {
            // Skip a module that has gone or changed: `modprobe -r` also removes unused
            // dependencies, and a CUDA program may have loaded one of them again since.
            for module in family(root).iter().rev() {
                if read(&module.name).as_ref() == Some(module) {
                    self.programs.run("modprobe", &["-r", &module.name])?;
                }
            }
            Ok(())
        };
        let unloaded = retry(self.busy_timeout, || {
            attempt().inspect_err(|_: &Error| after_failure())
        });
        unloaded.or_else(|error| match &gpu_users::all()[..] {
            users @ [_, ..] if root.starts_with(DRIVER) => {
                bail!(gpu_users::complaint(&Vec::from_iter(users)))
            }
            _ => Err(error),
        })
    }

    /// One module per call: modprobe takes any further name for an option.
    fn load(&self, Module { name, options }: &Module) -> Result<()> {
        if read(name).is_none() {
            let options: Vec<String> = options
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect();
            let args: Vec<&str> = std::iter::once(name)
                .chain(&options)
                .map(String::as_str)
                .collect();
            self.programs.run("modprobe", &args)?;
            udev::settle(self.programs);
            ensure!(
                read(name).is_some(),
                "{name} is not loaded after `modprobe {name}`"
            );
        }
        Ok(())
    }
}

/// A failed write is only logged: a full /run must not stop a restore, which verifies its result
/// anyway.
fn write_drop_in(modules: &[Module]) {
    let mut text = String::new();
    for Module { name, options } in modules {
        for (key, value) in options {
            let quote = if value.contains(' ') { "\"" } else { "" };
            text += &format!("options {name} {key}={quote}{value}{quote}\n");
        }
    }
    if let Err(error) = store::replace(Path::new(DROP_IN), text.as_bytes()) {
        log::warning(error);
    }
}
