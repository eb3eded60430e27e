//! Slurm's configuration: the controller's, and this host's files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpuwarden_fleet::scheduling::partition::{self, Partition};
use gpuwarden_host::command::{Process, Programs};
use gpuwarden_host::slurm::conf::gres::Gres;
use gpuwarden_host::slurm::conf::{
    CONFIGLESS_FOLDER, Line, NODES_FORMAT, Node, Pairs, Settings, lines, parse_nodes,
};
use gpuwarden_host::slurm::{Commands, Slurm as Client};
use gpuwarden_host::{node, trust};
use gpuwarden_policy::values::Paths;

use super::files::Includes;
use super::plugstack::is_our_plugin;
use super::{plugstack, scripts};
use crate::doctor::{NoSlurm, Seen, Slurm, Slurmd, Unseen};

const USUAL: [&str; 2] = ["/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf"];

/// The host's name in Slurm, if it is a node.
pub fn alias(host: &str, paths: &Paths) -> Option<String> {
    let client = Client::new(host, paths);
    let name = client.own_name()?;
    // Slurm also goes by /etc/hosts and by `localhost`, which may fit a host that is no node.
    let is_named = || {
        Commands(&client.programs)
            .show(&["aliases", host])
            .is_ok_and(|names| names.trim() == name)
    };
    (name == host || is_named() || !slurmds().is_empty()).then_some(name)
}

/// The folders in /proc of the running slurmd processes.
fn slurmds() -> Vec<PathBuf> {
    let mut processes = node::entries("/proc");
    processes.retain(|process| node::attribute(process.join("comm")) == "slurmd");
    processes
}

fn slurmd() -> Slurmd {
    let has_plugin = |process: &PathBuf| {
        let maps = node::attribute(process.join("maps"));
        maps.lines().any(|line| is_our_plugin(Path::new(line)))
    };
    match slurmds() {
        _ if !trust::is_root() => Slurmd::Hidden,
        all if all.is_empty() => Slurmd::Down,
        all if all.iter().any(has_plugin) => Slurmd::WithPlugin,
        _ => Slurmd::WithoutPlugin,
    }
}

/// The folder of the caller's `PATH` that has Slurm's commands.
fn folder_in_path() -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .find(|folder| folder.is_absolute() && folder.join("scontrol").is_file())
}

pub fn examine(host: &str, is_aliased: bool, paths: &Paths) -> Result<Slurm, NoSlurm> {
    let programs = Client::new(host, paths).programs;
    if !Commands(&programs).are_installed() {
        return Err(NoSlurm::NoCommands(folder_in_path()));
    }
    let live = Commands(&programs)
        .settings()
        .map_err(|error| format!("{error:#}"));
    let files = Files::find(paths, live.as_ref().ok());
    let written = files
        .as_ref()
        .map_err(Unseen::clone)
        .and_then(|files| files.lines(&files.main));
    let written = written.map(|lines| Settings::written(&lines));
    let (settings, silence) = match (live, &written) {
        (Ok(live), _) => (live, None),
        (Err(why), Ok(written)) => (written.clone(), Some(why)),
        (Err(why), Err(_)) => return Err(NoSlurm::NoSettings(why)),
    };
    let listed = match &silence {
        None => nodes(&programs).map_err(|error| Unseen::Failed(format!("{error:#}"))),
        Some(why) => Err(Unseen::Failed(why.clone())),
    };
    let (nodes, partitions) = match listed {
        Ok((nodes, partitions)) => (Ok(nodes), Ok(partitions)),
        Err(unseen) => (Err(unseen.clone()), Err(unseen)),
    };
    let is_node = is_aliased || nodes.as_ref().is_ok_and(|nodes| nodes.contains_key(host));
    let files = || files.as_ref().map_err(Unseen::clone);
    // Slurm finds plugstack.conf through each host's own slurm.conf, not the controller's.
    let plugstack = written.and_then(|written| {
        let path = files()?.beside(written.get("PlugStackConfig").unwrap_or("plugstack.conf"));
        plugstack::examine(
            &path,
            written
                .get("PluginDir")
                .or(settings.get("PluginDir"))
                .unwrap_or_default(),
        )
    });
    let other = |name: &str| files().and_then(|files| files.lines(&files.beside(name)));
    let hooks = |key: &str| match is_node {
        true => scripts::examine(settings.all(key)),
        false => Vec::new(),
    };
    Ok(Slurm {
        release: Commands(&programs).release(),
        needed_variable: (is_node && silence.is_none())
            .then(|| needed_variable(&programs, paths))
            .flatten(),
        gres: other("gres.conf").map(|lines| Gres::of(&lines, host)),
        cgroup: other("cgroup.conf").map(|lines| Settings::written(&lines)),
        prologs: hooks("Prolog"),
        epilogs: hooks("Epilog"),
        health_checks: hooks("HealthCheckProgram"),
        plugstack,
        nodes,
        partitions,
        is_node,
        slurmd: slurmd(),
        silence,
        settings,
    })
}

fn nodes(programs: &Programs) -> anyhow::Result<(BTreeMap<String, Node>, Vec<Partition>)> {
    let listed = Commands(programs).nodes(NODES_FORMAT, &[])?;
    let partitions = Commands(programs).show_all("partition")?;
    Ok((
        parse_nodes(&listed, &partitions),
        partition::parse(&partitions)?,
    ))
}

fn variable() -> Option<PathBuf> {
    std::path::absolute(std::env::var_os("SLURM_CONF")?).ok()
}

fn needed_variable(programs: &Programs, paths: &Paths) -> Option<PathBuf> {
    let path = variable().filter(|_| paths.slurm_conf.is_none())?;
    let mut ping = Commands(programs).ping().ok()?;
    ping.env_remove("SLURM_CONF")
        .env_remove("SLURM_CONF_SERVER");
    let output = Process::start(ping)
        .ok()?
        .finish(programs.timeout, || false)
        .ok()?;
    (!output.stdout.contains(" is UP")).then_some(path)
}

struct Files {
    main: PathBuf,
}

impl Files {
    fn find(paths: &Paths, live: Option<&Settings>) -> Seen<Files> {
        let named = paths
            .slurm_conf
            .clone()
            .map(|path| path.0)
            .or_else(variable);
        let controllers = live.and_then(|live| live.get("SLURM_CONF"));
        let configless = format!("{CONFIGLESS_FOLDER}slurm.conf");
        let usual = [&*configless].into_iter().chain(controllers).chain(USUAL);
        let mut places = named.into_iter().chain(usual.map(PathBuf::from));
        let main = places.find(|path| path.try_exists().unwrap_or(true));
        let why = "this host has no slurm.conf, as on a configless site";
        main.map(|main| Files { main })
            .ok_or_else(|| Unseen::Elsewhere(why.to_owned()))
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.main.parent().unwrap_or(Path::new("/")).join(name)
    }

    /// A file's lines, with those of the files that it includes. Empty if the file does not exist.
    fn lines(&self, path: &Path) -> Seen<Vec<Pairs>> {
        let mut all = Vec::new();
        self.gather(path, 0, &mut Includes::default(), &mut all)?;
        Ok(all)
    }

    fn gather(
        &self,
        path: &Path,
        depth: usize,
        includes: &mut Includes,
        all: &mut Vec<Pairs>,
    ) -> Seen<()> {
        for line in lines(&includes.text(path, depth)?.unwrap_or_default()) {
            match line {
                Line::Pairs(pairs) => all.push(pairs),
                Line::Include(name) => {
                    let cluster = all.iter().find_map(|pairs| pairs.get("ClusterName"));
                    let name = name.replace("%c", cluster.unwrap_or_default());
                    self.gather(&self.beside(&name), depth + 1, includes, all)?;
                }
            }
        }
        Ok(())
    }
}
