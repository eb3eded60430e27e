//! A sweep from its first round to its last.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::text::{counted, one_line};

use super::journal::{Journal, Request};
use super::own_checks::Checks;
use super::trial::JobSpec;
use super::{retest, rounds};
use crate::jobs::{Jobs, is_interrupted};
use crate::placer::Placer;
use crate::scheduling::nodes::Node;
use crate::scheduling::placement::JobSize;
use crate::scope::Scope;
use crate::sweep::{Evidence, Planned, Purpose, Settings, Trial};

pub struct Sweeper<'a> {
    pub config: &'a Config,
    pub settings: Settings,
    pub apply: bool,
}

impl Sweeper<'_> {
    pub fn jobs(&self, journal: &Journal) -> Result<Jobs> {
        let own = journal
            .head
            .is_holding
            .then(|| retest::reservation(journal));
        let reservation = own.or(journal.head.request.scope.reservation.clone());
        let mut jobs = Jobs::new(self.config, &journal.id, reservation.as_deref())?;
        jobs.wait = self.settings.wait;
        Ok(jobs)
    }

    /// What the partitions are chosen for: the sweep's largest and longest job.
    pub fn need(&self, request: &Request) -> JobSize {
        let with_checks = request.due || request.retest || request.burn_in.is_some();
        self.settings.need(request.group.unwrap_or(2), with_checks)
    }

    /// Runs every round, unless it is interrupted, and returns the trials.
    pub fn run(&self, journal: &mut Journal) -> Result<Vec<Trial>> {
        let mut trials = Vec::new();
        for round in (1..).take_while(|_| !is_interrupted()) {
            let nodes = self.look_again(journal)?;
            if journal.head.rounds.len() < round as usize {
                let next = Evidence::new(&journal.head.selection, &trials).next_round();
                if next.is_empty() {
                    break;
                }
                journal.head.rounds.push(next);
                journal.save()?;
            }
            let plan = (round, &journal.head.rounds[round as usize - 1][..]);
            trials.extend(self.round(journal, plan, &nodes, &trials, |_| Ok(()))?);
        }
        Ok(trials)
    }

    /// Reads the nodes' states from Slurm again, since nodes get jobs or are drained between rounds.
    pub fn look_again(&self, journal: &mut Journal) -> Result<BTreeMap<String, Node>> {
        let jobs = self.jobs(journal)?;
        let head = &mut journal.head;
        let scope = Scope {
            nodes: None,
            ..head.request.scope.clone()
        };
        let participants =
            BTreeSet::from_iter(head.selection.participants.iter().map(|node| &node.name));
        let mut nodes = scope.find(&jobs.programs)?;
        nodes.retain(|node| participants.contains(&node.name));
        let mut placer = Placer::new(&jobs.programs, &jobs.srun_args, scope.partition.as_deref())?;
        placer.rules.refused = head.refused.clone();
        placer.place(&mut nodes, self.need(&head.request))?;
        let nodes = BTreeMap::from_iter(nodes.into_iter().map(|node| (node.name.clone(), node)));
        for participant in &mut head.selection.participants {
            let is_lent = head.drained.contains_key(&participant.name);
            let Some(node) = nodes.get(&participant.name) else {
                participant
                    .obstacle
                    .get_or_insert("Slurm no longer lists it".into());
                continue;
            };
            let is_reserved = is_lent || head.accepted.contains(&participant.name);
            participant.obstacle = node.obstacle(is_reserved || scope.reservation.is_some());
            // Retested nodes count as busy, so that their partners are first paired with each other.
            participant.is_idle = node.state.is_free() && !is_lent;
        }
        Ok(nodes)
    }

    fn order(
        &self,
        journal: &Journal,
        job: &Planned,
        checked: &BTreeSet<&String>,
    ) -> (JobSpec, JobSize) {
        let checks = |node: &String| match journal.head.drained.contains_key(node) {
            true if journal.head.request.burn_in.is_some() => Some(Checks::ForAcceptance),
            true => Some(Checks::ForReturn),
            false => journal
                .head
                .request
                .due
                .then_some(Checks::Due { apply: self.apply }),
        };
        let retested = |node: &String| {
            let since = journal
                .head
                .drained_since
                .get(node)
                .unwrap_or(&journal.head.started_at);
            Some((
                node.clone(),
                journal.head.drained.get(node)?.clone(),
                *since,
            ))
        };
        let unchecked = job.nodes.iter().filter(|node| !checked.contains(node));
        let order = JobSpec {
            engine: journal.head.request.engine,
            timeout: self.settings.timeout,
            rail_bytes: self.settings.rails.then_some(self.settings.rail_size.0),
            checks: unchecked
                .filter_map(|node| Some((node.clone(), checks(node)?)))
                .collect(),
            // The drain may come well after this job, since later rounds may wait for their nodes too.
            suspect: (self.apply && job.purpose == Purpose::Suspect).then(|| {
                (
                    job.nodes[0].clone(),
                    3600 + 2 * self.settings.wait.0.as_secs(),
                )
            }),
            retested: job.nodes.iter().filter_map(retested).collect(),
        };
        let need = (self.settings).need(job.nodes.len(), !order.checks.is_empty());
        (order, need)
    }

    /// Runs those of a round's jobs that have no result yet. `arrived` gets each as it ends.
    pub fn round(
        &self,
        journal: &Journal,
        (round, plan): (u32, &[Planned]),
        nodes: &BTreeMap<String, Node>,
        earlier: &[Trial],
        mut arrived: impl FnMut(&Trial) -> Result<()>,
    ) -> Result<Vec<Trial>> {
        let jobs = self.jobs(journal)?;
        let mut results: BTreeMap<usize, Trial> = (0..plan.len())
            .filter_map(|number| Some((number, journal.trial(round, number)?)))
            .collect();
        let checked = earlier
            .iter()
            .flat_map(|trial| &trial.checks)
            .filter_map(|found| found.node.as_ref())
            .collect();
        let queue = plan
            .iter()
            .enumerate()
            .filter(|(number, _)| !results.contains_key(number));
        let queue: Vec<_> = queue.collect();
        if !queue.is_empty() {
            eprintln!("gpuwarden: round {round}: {}", counted(queue.len(), "job"));
        }
        let work = |number: usize, job: &Planned| {
            let (order, need) = self.order(journal, job, &checked);
            let nodes = job.nodes.iter().map(|name| nodes.get(name));
            // Record a skipped trial, or the same job would be planned again for ever.
            let Some(nodes) = nodes.collect::<Option<Vec<&Node>>>() else {
                return Ok(rounds::never_started(
                    round,
                    job,
                    "Slurm no longer lists a node of it",
                ));
            };
            let outcome = jobs.run(
                &format!("{round}-{number}"),
                &nodes,
                "trial",
                &serde_json::to_string(&order)?,
                need,
            )?;
            Ok(rounds::trial(round, job, &outcome))
        };
        rounds::run(
            queue,
            self.settings.parallel.get(),
            work,
            |number, trial| {
                // The final measurement of failed nodes is not in the plan and is never resumed, so
                // it is not saved.
                if round as usize <= journal.head.rounds.len() {
                    journal.keep(number, &trial)?;
                }
                arrived(&trial)?;
                show_progress(&trial, results.len() + 1, plan.len());
                results.insert(number, trial);
                Ok(())
            },
        )?;
        Ok(results.into_values().collect())
    }
}

/// Prints every trial that had a problem, and enough of the others to show progress.
fn show_progress(trial: &Trial, done: usize, total: usize) {
    let rails: String = trial
        .slow_rails()
        .iter()
        .map(|rail| format!("; {} is slow", rail.name()))
        .collect();
    let is_trouble =
        trial.finding.verdict > Verdict::Pass || trial.busbw().is_none() || !rails.is_empty();
    if is_trouble || done.is_multiple_of(total.div_ceil(50)) || done == total {
        let nodes = trial.finding.node.as_deref().unwrap_or_default();
        eprintln!(
            "  {done}/{total} {}",
            one_line(&format!("{nodes}: {}{rails}", trial.finding.fact()), 300)
        );
    }
}
