//! Asking Slurm where, and with how many CPUs, the caller's jobs can run on each node.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpuwarden_host::command::Programs;
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::slurm::conf::Settings;
use gpuwarden_host::trust;
use gpuwarden_policy::text::one_line;

use crate::scheduling::accounting::{ASSOCIATION_FORMAT, Accounting, QOS_FORMAT};
use crate::scheduling::nodes::Node;
use crate::scheduling::placement::{JobSize, Rules, Terms};
use crate::scheduling::{nodes, partition, srun, topology};

pub struct Placer<'a> {
    programs: &'a Programs,
    srun_args: &'a [String],
    pub rules: Rules,
}

impl<'a> Placer<'a> {
    /// `partition` is the one of the command line, if any.
    pub fn new(
        programs: &'a Programs,
        srun_args: &'a [String],
        partition: Option<&str>,
    ) -> Result<Placer<'a>> {
        let settings = Commands(programs).settings()?;
        let partitions = Commands(programs).show_all("partition")?;
        let named = srun::value(srun_args, "partition", Some('p')).or(partition);
        let named = named.iter().flat_map(|list| list.split(','));
        // `id` fails for a group that has no name, and still prints the others.
        let groups = programs.ask("id", &["--groups", "--name"])?.stdout;
        // Without the database Slurm still runs jobs, so a sweep goes on with what it knows.
        let accounting = accounting(programs, &settings, srun_args).unwrap_or_else(|error| {
            eprintln!("gpuwarden: the limits of accounts and QOS are not known: {error:#}");
            Accounting::default()
        });
        let rules = Rules {
            is_root: trust::is_root(),
            groups: groups.split_whitespace().map(str::to_owned).collect(),
            accounting,
            named: named.map(str::to_owned).collect(),
            ..Rules::new(&settings, partition::parse(&partitions)?)
        };
        Ok(Placer {
            programs,
            srun_args,
            rules,
        })
    }

    /// Gives each node its CPUs, its partition and its position in that partition's topology.
    pub fn place(&self, nodes: &mut [Node], need: JobSize) -> Result<()> {
        let shown = Commands(self.programs).show_all("node")?;
        let (cpus, mut topologies) = (nodes::cpus(&shown), BTreeMap::new());
        for node in nodes {
            node.cpus = cpus.get(&node.name).copied();
            node.terms = self.rules.choose(&node.name, need);
            let mut partitions = self.rules.partitions.iter();
            let partition = partitions.find(|it| Some(&*it.name) == node.partition());
            let name = partition.and_then(|it| it.topology.as_deref());
            if let Entry::Vacant(entry) = topologies.entry(name) {
                let shown = Commands(self.programs).topology(name)?;
                entry.insert(topology::parse(&shown)?);
            }
            node.position = (topologies[&name].get(&node.name).cloned()).unwrap_or_default();
        }
        Ok(())
    }

    /// As [`Placer::place`], but first tries `srun --test-only` in each partition that it would
    /// use. Only Slurm knows whether its associations and job_submit plugins accept a job.
    pub fn try_and_place(&mut self, nodes: &mut [Node], need: JobSize) -> Result<()> {
        let is_reserved = srun::value(self.srun_args, "reservation", None).is_some();
        let mut tried = BTreeSet::new();
        loop {
            self.place(nodes, need)?;
            let known = self.rules.refused.len();
            for partition in &self.rules.partitions {
                let is_usable = |node: &&Node| {
                    node.partition() == Some(&partition.name)
                        && node.obstacle(is_reserved).is_none()
                };
                // Use only nodes in service, or Slurm would refuse the job for a lack of nodes.
                let count = partition.min_nodes.max(1);
                let usable = Vec::from_iter(nodes.iter().filter(is_usable).take(count));
                if usable.len() == count && tried.insert(partition.name.clone()) {
                    let refusal = self.refusal(&usable, need, false)?;
                    (self.rules.refused).extend(refusal.map(|why| (partition.name.clone(), why)));
                }
            }
            if self.rules.refused.len() == known {
                return Ok(());
            }
        }
    }

    /// Slurm's reason for refusing a job on this many nodes, or with `exactly` on these very nodes.
    /// `None` if it would accept the job. Nothing is queued.
    pub fn refusal(&self, nodes: &[&Node], need: JobSize, exactly: bool) -> Result<Option<String>> {
        let terms: &Terms = match &nodes[0].terms {
            Ok(terms) => terms,
            Err(why) => return Ok(Some(why.clone())),
        };
        let need = JobSize {
            nodes: nodes.len(),
            ..need
        };
        let mut args = vec!["--test-only".to_owned()];
        args.extend(exactly.then(|| crate::jobs::nodelist(nodes)));
        args.extend(srun::options(nodes, terms, need, self.srun_args));
        args.push("true".to_owned());
        let args = Vec::from_iter(args.iter().map(String::as_str));
        let output = Commands(self.programs).try_srun(&args)?;
        Ok((!output.succeeded()).then(|| one_line(&output.stderr, 200)))
    }
}

fn accounting(programs: &Programs, settings: &Settings, args: &[String]) -> Result<Accounting> {
    if !settings.has("AccountingStorageType", "slurmdbd") {
        return Ok(Accounting::default());
    }
    let show = |what: &[&str]| Commands(programs).accounting(what);
    let user = programs.run("id", &["--user", "--name"])?;
    let user = user.trim();
    let default = show(&["user", &format!("name={user}"), "format=DefaultAccount"])?;
    let default = default.split_whitespace().next();
    let name = settings.get("ClusterName").unwrap_or_default();
    let cluster = format!("cluster={name}");
    Ok(Accounting::parse(
        [
            &show(&["association", &cluster, ASSOCIATION_FORMAT])?,
            &show(&["qos", QOS_FORMAT])?,
        ],
        user,
        srun::value(args, "account", Some('A')).or(default),
        srun::value(args, "qos", Some('q')),
    ))
}
