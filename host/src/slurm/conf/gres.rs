//! What gres.conf says about one node's GPUs.

use gpuwarden_policy::hostlist;

use super::Pairs;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gres {
    /// In lower case. `None` when it is off.
    pub autodetect: Option<String>,
    /// A line gives the GPUs' device files.
    pub has_files: bool,
}

impl Gres {
    pub fn of(lines: &[Pairs], node: &str) -> Gres {
        let (mut general, mut own, mut has_files) = (None, None, false);
        for line in lines {
            let autodetect = line.get("AutoDetect");
            match (line.get("NodeName"), line.get("Name")) {
                (Some(hosts), _) if !hostlist::contains(hosts, node).unwrap_or(false) => continue,
                (Some(_), _) => own = autodetect.or(own),
                (None, None) => general = autodetect.or(general),
                // Slurm ignores AutoDetect on a resource's line that names no node.
                (None, Some(_)) => {}
            }
            let is_gpu = line
                .get("Name")
                .is_some_and(|name| name.eq_ignore_ascii_case("gpu"));
            let file_keys = ["File", "Files", "MultipleFiles"];
            has_files |= is_gpu && file_keys.iter().any(|key| line.get(key).is_some());
        }
        let autodetect = own.or(general).map(str::to_lowercase);
        Gres {
            autodetect: autodetect.filter(|how| how != "off"),
            has_files,
        }
    }

    pub fn uses_nvml(&self) -> bool {
        self.autodetect
            .as_ref()
            .is_some_and(|how| how.contains("nvml"))
    }
}

/// `gpu:h100:8(S:0-1),nic:2` has the one entry `gpu:h100:8`.
pub fn gpu_entries(gres: &str) -> Vec<&str> {
    let outside_brackets = gres.split(['(', ')']).step_by(2);
    let entries = outside_brackets.flat_map(|part| part.split(','));
    entries.filter(|entry| entry.starts_with("gpu:")).collect()
}

pub fn gpu_count(entries: &[&str]) -> u32 {
    let count = |entry: &&str| entry.rsplit(':').next()?.parse::<u16>().ok().map(u32::from);
    entries.iter().filter_map(count).sum()
}
