//! Slurm's number for the GPU that a finding is about.
//!
//! With `AutoDetect`, Slurm numbers the GPUs by their PCI addresses. Without it, it goes by their
//! device files, which on many machines have another order.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_host::slurm::conf::gres::Gres;
use gpuwarden_host::slurm::conf::{Line, lines};
use gpuwarden_host::{child, log, node, store};
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::stay::Part;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::Paths;
use serde::{Deserialize, Serialize};

const IN_DRIVER: &str = "/proc/driver/nvidia/gpus";
const REMEMBERED: &str = "/run/gpuwarden/gpus.json";

/// Each GPU's PCI address without its function, in order, and the number of its device file.
#[derive(Serialize, Deserialize)]
struct Devices {
    gpus: Vec<(String, Option<u32>)>,
}

impl Devices {
    fn remembered() -> Option<Devices> {
        store::read(Path::new(REMEMBERED), 1).ok()?
    }

    /// The file that gives a GPU's device number can hang together with the driver.
    fn from_driver() -> Devices {
        let folders = node::entries(IN_DRIVER);
        let minors = child::ask_each::<Option<u32>>("minors", &folders, Span::secs(2));
        let device = |(at, folder): (usize, &PathBuf)| {
            let address = node::last_name(folder).split('.').next()?.to_owned();
            Some((address, minors.as_ref().ok().and_then(|all| all[at]?)))
        };
        Devices {
            gpus: folders.iter().enumerate().filter_map(device).collect(),
        }
    }
}

pub struct Gpus {
    node: String,
    paths: Paths,
    /// By PCI address without its function.
    parts: OnceCell<Vec<(String, Part)>>,
}

impl Gpus {
    pub fn new(node: &str, paths: &Paths) -> Gpus {
        Gpus {
            node: node.to_owned(),
            paths: paths.clone(),
            parts: OnceCell::new(),
        }
    }

    /// Asks the driver once in a boot, since after a fault it may no longer answer or list the GPU.
    pub fn remember(&self) {
        let known = Devices::remembered().map_or(0, |it| it.gpus.len());
        if node::gpus_in_driver() > known {
            store::write(Path::new(REMEMBERED), 1, &Devices::from_driver())
                .unwrap_or_else(log::warning);
        }
    }

    pub fn part(&self, finding: &Finding) -> Part {
        let mut parts = self.parts.get_or_init(|| self.read()).iter();
        let named = parts.find(|(address, _)| finding.subject.contains(address));
        named.map_or(Part::Node, |(_, part)| part.clone())
    }

    fn read(&self) -> Vec<(String, Part)> {
        let (gpus, gres) = (
            Devices::remembered()
                .unwrap_or_else(Devices::from_driver)
                .gpus,
            self.gres(),
        );
        let is_by_address = gres.as_ref().is_some_and(|gres| gres.autodetect.is_some())
            || (0..).zip(&gpus).all(|(at, (_, minor))| *minor == Some(at));
        let has_instances = has_mig_instances();
        let part = |at, minor: Option<u32>| match minor.filter(|_| gres.is_some()) {
            // Slurm then numbers the instances, and not the GPUs.
            _ if has_instances => Part::OneOf(None),
            _ if is_by_address => Part::Gpu(at),
            minor => minor.map_or(Part::OneOf(Some(gpus.len())), Part::Gpu),
        };
        let all = (0..).zip(&gpus);
        all.map(|(at, (address, minor))| (address.clone(), part(at, *minor)))
            .collect()
    }

    fn gres(&self) -> Option<Gres> {
        let given = self.paths.slurm_conf.clone().map(|path| path.0);
        let given = given.or_else(|| std::env::var_os("SLURM_CONF").map(PathBuf::from));
        let usual = ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"].map(PathBuf::from);
        let read = |conf: PathBuf| std::fs::read_to_string(conf.with_file_name("gres.conf")).ok();
        let pairs = |line| match line {
            Line::Pairs(pairs) => Some(pairs),
            // What it includes is not known here.
            Line::Include(_) => None,
        };
        let text = given.into_iter().chain(usual).find_map(read)?;
        let all: Vec<_> = lines(&text).into_iter().map(pairs).collect::<Option<_>>()?;
        Some(Gres::of(&all, &self.node))
    }
}

fn has_mig_instances() -> bool {
    let mut gpus = node::entries("/proc/driver/nvidia/capabilities").into_iter();
    gpus.any(|gpu| {
        node::entries(gpu.join("mig"))
            .iter()
            .any(|it| node::last_name(it).starts_with("gi"))
    })
}

pub fn serve_minors(args: &[String]) -> Result<()> {
    child::answer_each(args, |folder: &PathBuf| {
        let information = node::attribute(Path::new(folder).join("information"));
        let minor = information
            .lines()
            .find_map(|line| line.strip_prefix("Device Minor:"));
        minor.and_then(|minor| minor.trim().parse::<u32>().ok())
    })
}
