//! A cluster's partitions, as `scontrol --oneliner show partition` prints them.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::field;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    pub name: String,
    pub nodes: BTreeSet<String>,
    pub is_default: bool,
    /// Such as `UP`.
    pub state: String,
    pub tier: u32,
    /// What happens to its jobs when they are preempted.
    pub preempt_mode: PreemptMode,
    /// `OverSubscribe=FORCE` gives a node to several jobs, whatever they ask for.
    pub forces_sharing: bool,
    pub max_minutes: Option<u64>,
    pub min_nodes: usize,
    pub max_nodes: Option<usize>,
    pub max_cpus_per_node: Option<u32>,
    pub bars_root: bool,
    pub groups: Admission,
    pub accounts: Admission,
    pub qos: Admission,
    /// The QOS whose limits apply to all its jobs.
    pub own_qos: Option<String>,
    /// Its name in topology.yaml, from Slurm 25.05.
    pub topology: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptMode {
    #[default]
    Off,
    /// The job is cancelled or requeued.
    End,
    Suspend,
}

impl PreemptMode {
    /// From a list such as `GANG,REQUEUE`. `None` if it names no mode.
    pub fn parse(modes: &str) -> Option<PreemptMode> {
        let has = |mode: &str| modes.split(',').any(|own| own.eq_ignore_ascii_case(mode));
        match () {
            () if has("CANCEL") || has("REQUEUE") => Some(PreemptMode::End),
            () if has("SUSPEND") || has("GANG") => Some(PreemptMode::Suspend),
            () => has("OFF").then_some(PreemptMode::Off),
        }
    }
}

/// A pair of keys such as `AllowAccounts` and `DenyAccounts`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Admission {
    #[default]
    All,
    Only(Vec<String>),
    AllBut(Vec<String>),
}

impl Admission {
    fn of(line: &str, what: &str) -> Admission {
        let list = |verb: &str| {
            let names = field(line, &format!("{verb}{what}")).filter(|names| *names != "ALL")?;
            Some(names.split(',').map(str::to_lowercase).collect())
        };
        let denied = || list("Deny").map(Admission::AllBut);
        let allowed = list("Allow").map(Admission::Only);
        allowed.or_else(denied).unwrap_or_default()
    }

    /// Whether any of a job's names, such as its groups, is allowed. An empty list is always allowed.
    pub fn admits(&self, names: &[String]) -> bool {
        let is_on = |list: &[String]| names.iter().any(|n| list.contains(&n.to_lowercase()));
        match self {
            Admission::All => true,
            Admission::Only(list) => names.is_empty() || is_on(list),
            Admission::AllBut(list) => !is_on(list),
        }
    }
}

/// The whole minutes of a limit that Slurm prints as `[DAYS-]HH:MM:SS`. `None` for no limit.
pub fn minutes(limit: &str) -> Option<u64> {
    let (days, time) = limit.split_once('-').unwrap_or(("0", limit));
    let [hours, minutes, _] = time.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    Some((number(days)? * 24 + number(hours)?) * 60 + number(minutes)?)
}

pub fn parse(scontrol: &str) -> Result<Vec<Partition>> {
    let mut partitions = Vec::new();
    for line in scontrol.lines() {
        let Some(name) = field(line, "PartitionName") else {
            continue;
        };
        let text = |key: &str| field(line, key).unwrap_or_default();
        let named = |key: &str| field(line, key).filter(|name| *name != "N/A");
        let nodes = field(line, "Nodes").map(hostlist::expand).transpose()?;
        partitions.push(Partition {
            name: name.to_owned(),
            nodes: nodes.into_iter().flatten().collect(),
            is_default: text("Default") == "YES",
            state: text("State").to_owned(),
            tier: text("PriorityTier").parse().unwrap_or(1),
            preempt_mode: PreemptMode::parse(text("PreemptMode")).unwrap_or(PreemptMode::End),
            forces_sharing: (text("OverSubscribe").strip_prefix("FORCE:"))
                .is_some_and(|jobs| jobs != "1"),
            max_minutes: minutes(text("MaxTime")),
            min_nodes: text("MinNodes").parse().unwrap_or(0),
            max_nodes: text("MaxNodes").parse().ok(),
            max_cpus_per_node: text("MaxCPUsPerNode").parse().ok(),
            bars_root: text("DisableRootJobs") == "YES",
            groups: Admission::of(line, "Groups"),
            accounts: Admission::of(line, "Accounts"),
            qos: Admission::of(line, "Qos"),
            own_qos: named("QoS").map(str::to_owned),
            topology: named("Topology").map(str::to_owned),
        });
    }
    Ok(partitions)
}
