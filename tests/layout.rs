//! The rules of docs/architecture.md that the compiler does not keep by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// A module's path within its crate, or an item's.
type Name = Vec<String>;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Every crate's folder, with its modules' source.
fn crates() -> BTreeMap<String, BTreeMap<Name, String>> {
    fn add(folder: &Path, module: &[String], all: &mut BTreeMap<Name, String>) {
        for path in fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let is_own = ["lib", "main", "mod"].contains(&&*stem);
            let name = Vec::from_iter(module.iter().cloned().chain((!is_own).then_some(stem)));
            if path.is_dir() && name != ["bin"] {
                add(&path, &name, all);
            } else if path.extension().is_some_and(|end| end == "rs") {
                all.insert(name, fs::read_to_string(path).unwrap());
            }
        }
    }
    let manifest = fs::read_to_string(root().join("Cargo.toml")).unwrap();
    let members = manifest
        .lines()
        .find(|line| line.starts_with("members"))
        .unwrap();
    let modules = |folder: &str| {
        let (source, mut all): (PathBuf, _) = (root().join(folder).join("src"), BTreeMap::new());
        add(&source, &[], &mut all);
        (folder.to_owned(), all)
    };
    members.split('"').skip(1).step_by(2).map(modules).collect()
}

/// The paths that a file names, as they are written, each with the name that a `use` gives it.
#[derive(Default)]
struct Paths(Vec<(Name, Option<String>)>);

impl Paths {
    fn add_tree(&mut self, mut start: Name, tree: &UseTree) {
        match tree {
            UseTree::Path(path) => {
                self.add_tree([start, vec![path.ident.to_string()]].concat(), &path.tree)
            }
            UseTree::Group(group) => group
                .items
                .iter()
                .for_each(|tree| self.add_tree(start.clone(), tree)),
            UseTree::Glob(_) => self.0.push((start, None)),
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => {
                start.extend((ident != "self").then(|| ident.to_string()));
                self.0.push((start.clone(), start.pop()));
            }
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(item) => self.add_tree(Name::new(), &item.tree),
            // A module inside a file is a test, or a list of constants.
            Item::Mod(_) => {}
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let name = Name::from_iter(path.segments.iter().map(|part| part.ident.to_string()));
        self.0.extend((name.len() > 1).then_some((name, None)));
        visit::visit_path(self, path);
    }
}

/// For each module at the top of a crate, the others that it or a module within it imports.
fn imports(modules: &BTreeMap<Name, String>) -> BTreeMap<String, BTreeSet<String>> {
    let absolute = |module: &Name, path: &Name| match &*path[0] {
        "crate" => Some(path[1..].to_vec()),
        "super" => {
            let up = path.iter().take_while(|part| *part == "super").count();
            Some([&module[..module.len().checked_sub(up)?], &path[up..]].concat())
        }
        _ => Some(path.clone()).filter(|_| module.is_empty()),
    };
    let paths_of = |source: &String| {
        let mut paths = Paths::default();
        paths.visit_file(&syn::parse_file(source).unwrap());
        paths.0
    };
    // An item that the crate's root passes on belongs to the module that it comes from.
    let from_root = modules.get(&Name::new()).map(paths_of).unwrap_or_default();
    let passed_on = |(path, name): (Name, Option<String>)| {
        Some((name?, absolute(&Name::new(), &path)?.first()?.clone()))
    };
    let passed_on: BTreeMap<String, String> = from_root.into_iter().filter_map(passed_on).collect();
    let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, source) in modules.iter().filter(|(module, _)| !module.is_empty()) {
        let named = paths_of(source)
            .into_iter()
            .filter_map(|(path, _)| absolute(module, &path)?.first().cloned());
        let others = named.map(|name| passed_on.get(&name).cloned().unwrap_or(name));
        graph
            .entry(module[0].clone())
            .or_default()
            .extend(others.filter(|other| *other != module[0]));
    }
    graph
}

/// The modules that import themselves by way of others.
fn in_circles(modules: &BTreeMap<Name, String>) -> Vec<String> {
    let graph = imports(modules);
    let reaches_itself = |start: &&String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![*start]);
        while let Some(module) = next.pop() {
            next.extend(
                graph
                    .get(module)
                    .into_iter()
                    .flatten()
                    .filter(|other| seen.insert(*other)),
            );
        }
        seen.contains(start)
    };
    graph.keys().filter(reaches_itself).cloned().collect()
}

#[test]
fn no_modules_of_a_crate_import_each_other() {
    let crates = crates();
    assert!(crates["checks"].len() > 50, "the modules were not found");
    let circles = crates
        .iter()
        .map(|(name, modules)| (name, in_circles(modules)));
    assert_eq!(
        Vec::from_iter(circles.filter(|(_, modules)| !modules.is_empty())),
        []
    );
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    for (third, circle) in [
        ("use crate::{d, a::Thing};", &["a", "b", "c"][..]),
        ("fn f() { super::a::g(); }", &["a", "b", "c"]),
        ("use crate::Thing;", &["a", "b", "c"]),
        ("// use crate::a;\nuse crate::d::*;", &[]),
    ] {
        let files = [
            ("", "pub use a::Thing;"),
            ("a inner", "use super::super::b;"),
            ("b", "use crate::c::{self};"),
            ("c", third),
        ];
        let module = |(name, source): (&str, &str)| {
            (
                name.split_whitespace().map(String::from).collect(),
                source.to_owned(),
            )
        };
        assert_eq!(in_circles(&files.map(module).into()), circle, "{third}");
    }
}

#[test]
fn only_the_hosts_slurm_module_runs_slurms_commands() {
    let mut found = BTreeSet::new();
    for (folder, modules) in crates()
        .iter()
        .filter(|(folder, _)| !folder.starts_with("tests"))
    {
        for (module, source) in modules {
            let packed: String = source.split_whitespace().collect();
            let runs = |tool: &&str| {
                ["run", "ask", "command", "Command::new"]
                    .iter()
                    .any(|call| packed.contains(&format!("{call}(\"{tool}\"")))
            };
            if [
                "sinfo", "squeue", "scontrol", "scancel", "srun", "sbatch", "sacct", "sacctmgr",
            ]
            .iter()
            .any(runs)
            {
                found.insert(format!("{folder}/{}", module[0]));
            }
        }
    }
    assert_eq!(Vec::from_iter(found), ["host/slurm"]);
}
