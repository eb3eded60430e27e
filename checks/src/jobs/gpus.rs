//! Slurm's number for the GPU that a finding is about.
//!
//! With `AutoDetect`, Slurm numbers the GPUs by their PCI addresses. Without it, it goes by their
//! device files, which on many machines have another order.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_host::slurm::conf::gres::Gres;
use gpuwarden_host::slurm::conf::{Line, lines};
use gpuwarden_host::{child, node};
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::stay::Part;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::Paths;

const IN_DRIVER: &str = "/proc/driver/nvidia/gpus";

pub struct Gpus {
    node: String,
    paths: Paths,
    /// Each GPU's PCI address without its function, and its number.
    numbers: OnceCell<Vec<(String, Option<u32>)>>,
}

impl Gpus {
    pub fn new(node: &str, paths: &Paths) -> Gpus {
        Gpus {
            node: node.to_owned(),
            paths: paths.clone(),
            numbers: OnceCell::new(),
        }
    }

    pub fn part(&self, finding: &Finding) -> Part {
        let numbers = self.numbers.get_or_init(|| self.read());
        let named = numbers
            .iter()
            .find(|(address, _)| finding.subject.contains(address));
        // A GPU that the driver has dropped puts every job of the node at risk.
        named.map_or(Part::Node, |(_, number)| Part::Gpu(*number))
    }

    fn read(&self) -> Vec<(String, Option<u32>)> {
        let folders = node::entries(IN_DRIVER);
        let is_by_address = self.gres().is_some_and(|gres| gres.autodetect.is_some());
        // The file that gives a GPU's device number can hang together with the driver.
        let minors = child::ask_each::<Option<u32>>("minors", &folders, Span::secs(3));
        let minor = |at: usize| minors.as_ref().ok()?[at]?;
        let is_in_order = (0..folders.len()).all(|at| minor(at).is_none_or(|it| it as usize == at))
            && (0..folders.len()).filter(|at| minor(*at).is_none()).count() < 2;
        let number = |at: usize| match () {
            // Slurm then numbers the instances, and not the GPUs.
            () if has_mig_instances() => None,
            () if is_by_address || is_in_order => Some(at as u32),
            () => self.gres().and(minor(at)),
        };
        let address =
            |folder: &PathBuf| node::last_name(folder).split('.').next().map(str::to_owned);
        let all = folders.iter().enumerate();
        all.filter_map(|(at, folder)| Some((address(folder)?, number(at))))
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
