//! The account, the QOS and the time limit that Slurm's database gives a user's jobs.

use std::collections::BTreeMap;

use super::partition::{Partition, PreemptMode, minutes};

/// For `sacctmgr --noheader --parsable2 show association`.
pub const ASSOCIATION_FORMAT: &str =
    "format=User,Account,ParentName,Partition,DefaultQOS,QOS,MaxWall";
/// The same for `show qos`.
pub const QOS_FORMAT: &str = "format=Name,MaxWall,Preempt,PreemptMode,Flags";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Qos {
    pub name: String,
    max_minutes: Option<u64>,
    /// The names of the QOS whose jobs this one preempts.
    preempts: Vec<String>,
    /// It has the mode `WITHIN`, so its jobs preempt each other.
    preempts_itself: bool,
    /// `None` means that the cluster's `PreemptMode` applies.
    pub preempt_mode: Option<PreemptMode>,
    overrides_partition_qos: bool,
    overrides_max_time: bool,
}

impl Qos {
    pub fn preempts_any(&self) -> bool {
        self.preempts_itself || !self.preempts.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Association {
    account: String,
    /// Empty if it is for every partition.
    partition: String,
    default_qos: String,
    max_minutes: Option<u64>,
}

/// Empty for a cluster with no database, or one that does not answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Accounting {
    /// The account that the user's jobs are charged to.
    account: Option<String>,
    /// The QOS that the jobs ask for.
    asked_qos: Option<String>,
    associations: Vec<Association>,
    parents: BTreeMap<String, String>,
    all_qos: Vec<Qos>,
}

fn rows<const N: usize>(text: &str) -> impl Iterator<Item = [&str; N]> {
    let columns = |line| Vec::from_iter(str::split(line, '|').map(str::trim));
    (text.lines()).filter_map(move |line| columns(line).try_into().ok())
}

fn words(list: &str) -> Vec<String> {
    let words = list.split(',').filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

impl Accounting {
    /// From sacctmgr's output with [`ASSOCIATION_FORMAT`] and [`QOS_FORMAT`], for jobs of `user`
    /// that go to `account` and may ask for a QOS.
    pub fn parse(
        [associations, qos]: [&str; 2],
        user: &str,
        account: Option<&str>,
        asked_qos: Option<&str>,
    ) -> Accounting {
        let mut found = Accounting {
            account: account.map(str::to_lowercase),
            asked_qos: asked_qos.map(str::to_lowercase),
            ..Accounting::default()
        };
        for [owner, account, parent, partition, default, allowed, wall] in rows(associations) {
            if owner.is_empty() && !parent.is_empty() {
                found.parents.insert(account.to_owned(), parent.to_owned());
            } else if owner.eq_ignore_ascii_case(user) {
                // Slurm takes the default QOS, or else the only one, or else normal.
                let default_qos = match (default, &words(allowed)[..]) {
                    ("", [only]) => only.clone(),
                    ("", _) => "normal".to_owned(),
                    _ => default.to_lowercase(),
                };
                found.associations.push(Association {
                    account: account.to_owned(),
                    partition: partition.to_owned(),
                    default_qos,
                    max_minutes: minutes(wall),
                });
            }
        }
        for [name, wall, preempts, mode, flags] in rows(qos) {
            let has = |list: &str, word: &str| words(list).iter().any(|own| own == word);
            found.all_qos.push(Qos {
                name: name.to_lowercase(),
                max_minutes: minutes(wall),
                preempts: words(preempts),
                preempts_itself: has(mode, "within"),
                preempt_mode: PreemptMode::parse(mode),
                overrides_partition_qos: has(flags, "overpartqos"),
                overrides_max_time: has(flags, "partitiontimelimit"),
            });
        }
        found
    }

    /// The jobs' account, and then those above it.
    pub fn lineage(&self) -> Vec<String> {
        let parent = |account: &String| self.parents.get(account).cloned();
        let accounts = std::iter::successors(self.account.clone(), parent);
        accounts.take(self.parents.len() + 1).collect()
    }

    fn association(&self, partition: &Partition) -> Option<&Association> {
        let find = |partition: &str| {
            self.associations.iter().find(|it| {
                Some(&it.account) == self.account.as_ref()
                    && it.partition.eq_ignore_ascii_case(partition)
            })
        };
        find(&partition.name).or_else(|| find(""))
    }

    fn named(&self, name: &str) -> Option<&Qos> {
        (self.all_qos.iter()).find(|qos| qos.name.eq_ignore_ascii_case(name))
    }

    /// The jobs' QOS in that partition.
    pub fn qos(&self, partition: &Partition) -> Option<&Qos> {
        let default = || Some(&self.association(partition)?.default_qos);
        self.named(self.asked_qos.as_ref().or_else(default)?)
    }

    pub fn can_be_preempted(&self, qos: &Qos) -> bool {
        let mut others = self.all_qos.iter();
        qos.preempts_itself || others.any(|other| other.preempts.contains(&qos.name))
    }

    /// The longest job that the partition runs, and the setting that says so.
    pub fn time_limit(&self, partition: &Partition) -> Option<(u64, String)> {
        let own = self.qos(partition);
        let mut both = [
            (partition.own_qos.as_ref()).and_then(|name| self.named(name)),
            own,
        ];
        if own.is_some_and(|qos| qos.overrides_partition_qos) {
            both.reverse();
        }
        // The first of these limits that is set applies, even if a later one is lower.
        let of_qos = both
            .into_iter()
            .flatten()
            .find_map(|qos| Some((qos.max_minutes?, format!("MaxWall of the QOS {}", qos.name))));
        let wall = of_qos.or_else(|| {
            let it = self.association(partition)?;
            let setting = format!("MaxWall of the association with {}", it.account);
            Some((it.max_minutes?, setting))
        });
        let is_lifted = own.is_some_and(|qos| qos.overrides_max_time);
        let max_time = partition.max_minutes.filter(|_| !is_lifted);
        let max_time = max_time.map(|minutes| (minutes, "MaxTime".to_owned()));
        wall.into_iter().chain(max_time).min()
    }
}
