//! gpuwarden's lines in plugstack.conf and its includes, and the plugin that they name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::endian::{AnyEndian, EndianParse};
use gpuwarden_host::node::last_name;
use gpuwarden_host::slurm::conf::Release;
use gpuwarden_host::slurm::conf::plugstack::{Entry, Flaw, Kind, entries};
use gpuwarden_policy::paths::{EPILOG, PROLOG};
use gpuwarden_policy::plugin_args::Args;

use super::files::{self, Includes};
use crate::doctor::{Plugin, Plugstack, Seen, Unseen};

const LARGEST_PLUGIN: u64 = 256 << 20;

pub fn is_our_plugin(path: &Path) -> bool {
    last_name(path).contains("gpuwarden")
}

/// `plugin_dir` is Slurm's `PluginDir`.
pub fn examine(path: &Path, plugin_dir: &str) -> Seen<Plugstack> {
    let mut walk = Walk {
        plugin_dir,
        includes: Includes::default(),
        found: Plugstack {
            path: path.to_owned(),
            plugins: Vec::new(),
            closed: Vec::new(),
        },
    };
    walk.read(path, 0, None)?;
    Ok(walk.found)
}

struct Walk<'a> {
    plugin_dir: &'a str,
    includes: Includes,
    found: Plugstack,
}

impl Walk<'_> {
    fn read(&mut self, path: &Path, depth: usize, inherited: Option<&(Flaw, String)>) -> Seen<()> {
        let file = files::examine(path);
        if matches!(&file.found, Ok(Some(access)) if access.closed_at.is_some()) {
            self.found.closed.push(file);
        }
        for entry in entries(&self.includes.text(path, depth)?.unwrap_or_default()) {
            let place = format!("{}:{}", path.display(), entry.line);
            let flaw = inherited
                .cloned()
                .or(entry.flaw.map(|flaw| (flaw, place.clone())));
            if entry.kind == Kind::Include {
                let pattern = path.parent().unwrap_or(path).join(&entry.path);
                for included in files::matches(&pattern.to_string_lossy())? {
                    self.read(&included, depth + 1, flaw.as_ref())?;
                }
            } else if is_our_plugin(Path::new(&entry.path)) {
                let plugin = self.plugin(entry, place, flaw);
                self.found.plugins.push(plugin);
            }
        }
        Ok(())
    }

    fn plugin(&self, entry: Entry, place: String, flaw: Option<(Flaw, String)>) -> Plugin {
        let places = self
            .plugin_dir
            .split(':')
            .map(|folder| Path::new(folder).join(&entry.path));
        let places: Vec<PathBuf> = places.collect();
        let path = places
            .iter()
            .find(|path| path.exists())
            .unwrap_or(&places[0]);
        let mut file = files::examine(path);
        let built_for = match files::bytes(path, LARGEST_PLUGIN) {
            Ok(bytes) => release(&bytes.unwrap_or_default()).map_err(|error| error.to_string()),
            Err(Unseen::Failed(why)) => Err(why),
            Err(unseen) => {
                file.found = Err(unseen);
                Err(String::new())
            }
        };
        let bindir = Args::parse(entry.args.clone()).bindir(Some(path));
        Plugin {
            programs: [PROLOG, EPILOG]
                .map(|name| files::examine(&bindir.join(name)))
                .into(),
            place,
            entry,
            flaw,
            file,
            built_for,
        }
    }
}

/// Reads the symbol that Slurm compares with its own release. Loading the file would run its code.
fn release(bytes: &[u8]) -> Result<Release> {
    let file = ElfBytes::<AnyEndian>::minimal_parse(bytes).context("it is not a shared library")?;
    let number = || {
        let (symbols, names) = file.dynamic_symbol_table().ok()??;
        let is_it = |name: u32| {
            names
                .get(name as usize)
                .is_ok_and(|name| name == "plugin_version")
        };
        let symbol = symbols.iter().find(|symbol| is_it(symbol.st_name))?;
        let section = file.section_headers()?.get(symbol.st_shndx.into()).ok()?;
        let (data, _) = file.section_data(&section).ok()?;
        let mut offset = symbol
            .st_value
            .checked_sub(section.sh_addr)?
            .try_into()
            .ok()?;
        file.ehdr.endianness.parse_u32_at(&mut offset, data).ok()
    };
    number()
        .map(Release::of_number)
        .context("it has no plugin_version")
}
