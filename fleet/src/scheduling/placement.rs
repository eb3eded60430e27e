//! Which partition a node's benchmark jobs run in, or why none will do.

use std::collections::BTreeMap;

use gpuwarden_host::slurm::conf::{Release, Settings};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;

use super::accounting::Accounting;
use super::partition::{Partition, PreemptMode};

/// Added to a job's time limit, for a prolog that starts a sidecar and for the job to report a hang.
const SLACK: Span = Span::secs(240);

/// What a job asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobSize {
    pub nodes: usize,
    /// With less, Slurm could end a job that hangs before we have seen it hang.
    pub least_minutes: u64,
    pub most_minutes: u64,
}

impl JobSize {
    /// For work that must have `least`, and can use `most`.
    pub fn new(nodes: usize, least: Span, most: Span) -> JobSize {
        let minutes = |work: Span| (work.0 + SLACK.0).as_secs().div_ceil(60);
        JobSize {
            nodes,
            least_minutes: minutes(least),
            most_minutes: minutes(most),
        }
    }
}

/// How a job runs in the partition that was chosen for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub partition: String,
    pub max_minutes: Option<u64>,
    pub max_nodes: Option<usize>,
    pub max_cpus_per_node: Option<u32>,
    /// The job would preempt others if it queued for a busy node, so it is submitted only to idle
    /// nodes.
    pub preempts: bool,
}

/// slurm.conf's `PreemptType`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preemption {
    #[default]
    None,
    ByTier,
    ByQos {
        /// For a QOS that has no mode of its own.
        mode: PreemptMode,
        /// Jobs of one QOS preempt each other.
        within: bool,
    },
}

/// All that decides where the caller's jobs may run.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub partitions: Vec<Partition>,
    pub preemption: Preemption,
    /// `PreemptMode` has `GANG`, so jobs that share a node take turns.
    pub is_gang: bool,
    pub is_root: bool,
    pub groups: Vec<String>,
    pub accounting: Accounting,
    /// From Slurm 23.02 `AllowAccounts` and `DenyAccounts` cover the accounts below those named.
    pub has_account_trees: bool,
    /// The only partitions to consider, if the caller has named any.
    pub named: Vec<String>,
    /// The partitions that refused `srun --test-only`, each with Slurm's message.
    pub refused: BTreeMap<String, String>,
}

impl Rules {
    /// The rules that apply to every user's jobs in these partitions.
    pub fn new(settings: &Settings, partitions: Vec<Partition>) -> Rules {
        let mode = PreemptMode::parse(settings.get("PreemptMode").unwrap_or_default());
        let release = settings.get("SLURM_VERSION").and_then(Release::parse);
        Rules {
            partitions,
            preemption: match () {
                () if settings.has("PreemptType", "partition_prio") => Preemption::ByTier,
                () if settings.has("PreemptType", "qos") => Preemption::ByQos {
                    mode: mode.unwrap_or_default(),
                    within: settings.has("PreemptMode", "WITHIN"),
                },
                () => Preemption::None,
            },
            is_gang: settings.has("PreemptMode", "GANG"),
            has_account_trees: release >= Some(Release(23, 2)),
            ..Rules::default()
        }
    }

    /// Chooses the node's partition. In order of importance: the job preempts nobody, `MaxNodes`
    /// allows it, nobody can preempt it, it gets all its time, and the partition is the default.
    pub fn choose(&self, node: &str, need: JobSize) -> Result<Terms, String> {
        let (mut open, mut reasons) = (Vec::new(), Vec::new());
        let is_wanted = |it: &&Partition| self.named.is_empty() || self.named.contains(&it.name);
        for partition in self.around(node).filter(is_wanted) {
            match self.bar(partition, node, need) {
                Some(why) => reasons.push(format!("{} {why}", partition.name)),
                None => open.push((partition, self.terms(partition, node))),
            }
        }
        let best = open.into_iter().min_by_key(|(partition, terms)| {
            (
                terms.preempts,
                terms.max_nodes.is_some_and(|most| most < need.nodes),
                self.risk(partition, node) != PreemptMode::Off,
                terms.max_minutes.is_some_and(|it| it < need.most_minutes),
                !partition.is_default,
            )
        });
        best.map(|(_, terms)| terms)
            .ok_or_else(|| match reasons.is_empty() {
                true => format!("it is not in the partition {}", self.named.join(" or ")),
                false => format!("no partition takes the job: {}", reasons.join("; ")),
            })
    }

    fn around(&self, node: &str) -> impl Iterator<Item = &Partition> {
        (self.partitions.iter()).filter(move |partition| partition.nodes.contains(node))
    }

    fn terms(&self, partition: &Partition, node: &str) -> Terms {
        let limit = self.accounting.time_limit(partition);
        Terms {
            partition: partition.name.clone(),
            max_minutes: limit.map(|(minutes, _)| minutes),
            max_nodes: partition.max_nodes,
            max_cpus_per_node: partition.max_cpus_per_node,
            preempts: self.preempts(partition, node),
        }
    }

    fn preempts(&self, partition: &Partition, node: &str) -> bool {
        let is_below = |other: &Partition| {
            other.tier < partition.tier && other.preempt_mode != PreemptMode::Off
        };
        match self.preemption {
            Preemption::None => false,
            Preemption::ByTier => self.around(node).any(is_below),
            Preemption::ByQos { within, .. } => {
                within || (self.accounting.qos(partition)).is_none_or(|qos| qos.preempts_any())
            }
        }
    }

    /// How another job could preempt ours in this partition.
    fn risk(&self, partition: &Partition, node: &str) -> PreemptMode {
        let mode = match self.preemption {
            _ if self.is_gang && partition.forces_sharing => Some(PreemptMode::Suspend),
            Preemption::None => None,
            Preemption::ByTier => Some(partition.preempt_mode)
                .filter(|_| self.around(node).any(|other| other.tier > partition.tier)),
            Preemption::ByQos { mode, within } => (self.accounting.qos(partition))
                .filter(|qos| within || self.accounting.can_be_preempted(qos))
                .map(|qos| qos.preempt_mode.unwrap_or(mode)),
        };
        mode.unwrap_or_default()
    }

    /// Why the job cannot run there, in words that follow the partition's name. Slurm accepts most
    /// such jobs, and leaves them in the queue for good.
    fn bar(&self, partition: &Partition, node: &str, need: JobSize) -> Option<String> {
        let mut accounts = self.accounting.lineage();
        if !self.has_account_trees {
            accounts.truncate(1);
        }
        let qos = Vec::from_iter(self.accounting.qos(partition).map(|qos| qos.name.clone()));
        let limit = self.accounting.time_limit(partition);
        let least = need.least_minutes;
        Some(if partition.state != "UP" {
            format!("is {}", partition.state)
        } else if self.is_root && partition.bars_root {
            "has DisableRootJobs=YES".to_owned()
        } else if !self.is_root && !partition.groups.admits(&self.groups) {
            "allows none of your groups".to_owned()
        } else if !partition.accounts.admits(&accounts) {
            format!("does not allow the account {}", accounts[0])
        } else if !partition.qos.admits(&qos) {
            format!("does not allow the QOS {}", qos[0])
        } else if let Some((most, setting)) = limit.filter(|(most, _)| *most < least) {
            let most = counted(most, "minute");
            format!("allows {most} ({setting}), and the job needs {least}")
        } else if partition.min_nodes > need.nodes {
            format!("has MinNodes={}", partition.min_nodes)
        } else if let Some(most) = partition.max_nodes.filter(|most| *most < 2) {
            format!("has MaxNodes={most}")
        } else if self.risk(partition, node) == PreemptMode::Suspend {
            "may suspend the job, which would spoil its measurements".to_owned()
        } else {
            format!("refuses it ({})", self.refused.get(&partition.name)?)
        })
    }
}
