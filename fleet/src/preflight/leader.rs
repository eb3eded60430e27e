//! The first node's part in a pre-flight: it gathers the agents, and takes them through the tests.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gpuwarden_bench::finding;
use gpuwarden_bench::team::peers::{random_key, receive, send};
use gpuwarden_bench::workload::Task;
use gpuwarden_host::job::handover::Start;
use gpuwarden_host::slurm::Commands;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;

use super::agent::{Holding, Order, Reply};
use super::meeting;
use super::outcome::Outcome;
use super::plan::{self, BY_COMPARISON, Fabric};
use super::test::{Answer, Test};
use crate::scheduling::topology;
use crate::sweep::{DISTURBED, Planned, Purpose, Trial};

/// The job that a pre-flight is for.
pub trait Owner {
    fn progress(&mut self, text: &str);
    /// An error ends the pre-flight. It is called many times a second.
    fn require_wanted(&mut self) -> Result<()>;
    /// The nodes on which another job has been seen.
    fn shared_nodes(&self) -> &BTreeSet<String>;
}

pub struct Leader<'a, O> {
    pub owner: O,
    slurm: Commands<'a>,
    task: Task,
    nodes: Vec<String>,
    began: Instant,
    time: Span,
    addresses: BTreeMap<String, String>,
    agents: BTreeMap<String, TcpStream>,
    /// See [`Holding::Gpus`].
    adapters: BTreeMap<String, Vec<String>>,
    /// `None` says that the node's agent has gone.
    replies: mpsc::Receiver<(String, Option<Reply>)>,
}

impl<'a, O: Owner> Leader<'a, O> {
    /// `task` has the key and the ports of the meeting, and `time` is for the whole pre-flight.
    pub fn new(owner: O, slurm: Commands<'a>, task: Task, nodes: Vec<String>, time: Span) -> Self {
        Leader {
            owner,
            slurm,
            task,
            nodes,
            began: Instant::now(),
            time,
            addresses: BTreeMap::new(),
            agents: BTreeMap::new(),
            adapters: BTreeMap::new(),
            replies: mpsc::channel().1,
        }
    }

    /// `wait` is how long the agents may take to come.
    pub fn run(&mut self, wait: Span) -> Outcome {
        let mut outcome = Outcome {
            nodes: self.nodes.clone(),
            ..Outcome::default()
        };
        match self
            .gather(wait, &mut outcome)
            .and_then(|held| self.test_alone(held, &mut outcome))
        {
            Err(error) => outcome.together.push(plan::unfinished(&error)),
            Ok(sound) if sound.len() > 1 => {
                let findings;
                (outcome.trials, findings) = plan::test_fabric(&sound, self);
                let findings = self.conclude(findings, &sound, &outcome.trials);
                outcome.together.extend(findings);
            }
            Ok(_) => {}
        }
        outcome.seconds = self.began.elapsed().as_secs();
        outcome
    }

    pub fn has_agent(&self, node: &str) -> bool {
        self.agents.contains_key(node)
    }

    /// `start` gives what becomes of the job on each node.
    pub fn finish(&self, start: impl Fn(&str) -> Start) {
        for (node, agent) in &self.agents {
            _ = send(agent, &Order::Finish(start(node)));
        }
    }

    /// Returns the nodes whose GPUs can be tested, each with its kind.
    fn gather(&mut self, wait: Span, outcome: &mut Outcome) -> Result<Vec<(String, String)>> {
        let listed = self.slurm.nodes(
            "NodeList:|,NodeAddr:",
            &["-n", &hostlist::fold(&self.nodes)],
        )?;
        let pairs = listed
            .lines()
            .filter_map(|line| line.trim().split_once('|'));
        self.addresses = pairs
            .map(|(node, at)| (node.to_owned(), at.to_owned()))
            .collect();
        let (owner, patience) = (&mut self.owner, wait.0.min(self.time.0 / 2));
        let links = meeting::gather(&self.task, &self.addresses, patience, || {
            owner.require_wanted().is_err()
        })?;
        let sender;
        (sender, self.replies) = mpsc::channel();
        for (node, mut link) in links {
            self.agents
                .insert(node.clone(), link.get_ref().try_clone()?);
            let sender = sender.clone();
            std::thread::Builder::new().spawn(move || {
                while let Some(reply) = receive(&mut link) {
                    _ = sender.send((node.clone(), Some(reply)));
                }
                _ = sender.send((node, None));
            })?;
        }
        let mut replies = self.collect(self.agents.keys().cloned().collect())?;
        let mut held = Vec::new();
        for node in &self.nodes {
            let (verdict, code, why) = match replies.remove(node) {
                Some(Reply::Here(Holding::Gpus { kind, adapters })) => {
                    self.adapters.insert(node.clone(), adapters);
                    held.push((node.clone(), kind));
                    continue;
                }
                Some(Reply::Here(Holding::NoGpu)) => {
                    (Verdict::Skip, "no-gpu", "the job has no GPU there".into())
                }
                Some(Reply::Here(Holding::Untestable(why))) => (Verdict::Error, "not-tested", why),
                _ => (
                    Verdict::Error,
                    "not-tested",
                    format!("it did not join within {}", Span(patience)),
                ),
            };
            outcome.together.push(on(
                node,
                finding(verdict, code, format!("not tested: {why}")),
            ));
        }
        Ok(held)
    }

    /// Waits for one reply from each node.
    fn collect(&mut self, mut waiting: BTreeSet<String>) -> Result<BTreeMap<String, Reply>> {
        let mut replies = BTreeMap::new();
        while let Some(first) = waiting.first() {
            self.owner.require_wanted()?;
            ensure!(
                self.began.elapsed() < self.time.0,
                "its {} ran out while it waited for {first}",
                self.time
            );
            match self.replies.recv_timeout(Duration::from_millis(100)) {
                Ok((node, Some(reply))) if waiting.remove(&node) => _ = replies.insert(node, reply),
                Ok((node, None)) => bail!("it lost touch with {node}"),
                _ => {}
            }
        }
        Ok(replies)
    }

    fn ask(&mut self, orders: Vec<(String, Order)>) -> Result<BTreeMap<String, Reply>> {
        for (node, order) in &orders {
            send(&self.agents[node], order)
                .with_context(|| format!("it lost touch with {node}"))?;
        }
        self.collect(orders.into_iter().map(|(node, _)| node).collect())
    }

    /// Returns the nodes that go on to the tests with others.
    fn test_alone(
        &mut self,
        mut held: Vec<(String, String)>,
        outcome: &mut Outcome,
    ) -> Result<Vec<(String, String)>> {
        if held.is_empty() {
            return Ok(held);
        }
        self.owner
            .progress(&format!("testing {} alone", counted(held.len(), "node")));
        let order = |(node, _): &(String, String)| {
            let is_shared = self.owner.shared_nodes().contains(node);
            (node.clone(), Order::Test(Test::Alone { is_shared }))
        };
        let mut replies = self.ask(held.iter().map(order).collect())?;
        held.retain(|(node, _)| {
            let mut found = match replies.remove(node) {
                Some(Reply::Tested(Answer::Alone { finding, is_reused })) => {
                    outcome.reused += usize::from(is_reused);
                    *finding
                }
                Some(Reply::Tested(Answer::Void(why))) => finding(Verdict::Error, "no-result", why),
                _ => finding(Verdict::Error, "no-result", "gave no result"),
            };
            // A snoozed failure is a skip too, but it has measured.
            let has_not_run =
                found.verdict == Verdict::Skip && !found.is_result() && found.measured.is_none();
            let is_divided = found.code == gpuwarden_policy::finding::MIG;
            if has_not_run || is_divided {
                found.verdict = Verdict::Error;
            }
            let goes_on = found.verdict < Verdict::Error;
            outcome.alone.push(on(node, found));
            goes_on
        });
        Ok(held)
    }

    /// Tells each node its result, and returns the findings as the nodes themselves class them.
    fn conclude(
        &mut self,
        mut findings: Vec<Finding>,
        sound: &[(String, String)],
        trials: &[Trial],
    ) -> Vec<Finding> {
        // Another job on any node of the tests that blame it could have slowed it down.
        let is_undisturbed = |node: &String| {
            let mut own = trials
                .iter()
                .filter(|it| it.nodes.len() <= 3 && it.nodes.contains(node));
            own.all(|trial| {
                !trial
                    .nodes
                    .iter()
                    .any(|it| self.owner.shared_nodes().contains(it))
            })
        };
        let blame = |found: &Finding| {
            let node = found
                .node
                .clone()
                .filter(|_| matches!(found.verdict, Verdict::Warn | Verdict::Fail))?;
            // A node with older adapters than the others' is slower without being faulty.
            let is_like_others = self
                .adapters
                .values()
                .all(|own| *own == self.adapters[&node]);
            let may_drain =
                is_undisturbed(&node) && (is_like_others || !BY_COMPARISON.contains(&&*found.code));
            Some((node, Order::Blame(found.clone().into(), may_drain)))
        };
        let orders = Vec::from_iter(findings.iter().filter_map(blame));
        // The tests are over, so a node that is to blame gets the time to drain itself.
        self.time = Span(self.began.elapsed() + Duration::from_secs(15));
        let mut replies = self.ask(orders).unwrap_or_default();
        for found in &mut findings {
            if let Some(Reply::Classed(classed)) =
                found.node.as_ref().and_then(|it| replies.remove(it))
            {
                *found = *classed;
            }
        }
        let has_passed = |node: &String| {
            let is_good = |trial: &Trial| {
                let is_whole =
                    trial.finding.has_measured() && !trial.finding.conditions.contains_key("rails");
                trial.nodes.contains(node) && is_whole && !trial.shows_trouble()
            };
            trials.iter().any(is_good) && !findings.iter().any(|it| it.node.as_ref() == Some(node))
        };
        for (node, _) in sound.iter().filter(|(node, _)| has_passed(node)) {
            _ = send(&self.agents[node], &Order::Passed);
        }
        findings
    }
}

fn on(node: &str, finding: Finding) -> Finding {
    Finding {
        node: Some(node.to_owned()),
        ..finding
    }
}

impl<O: Owner> Fabric for Leader<'_, O> {
    fn run(&mut self, round: u32, tests: &[Planned]) -> Result<Vec<Trial>> {
        self.owner.progress(&match tests {
            [test] if test.purpose == Purpose::Group => {
                format!("testing {} nodes together", test.nodes.len())
            }
            [test, ..] if test.purpose == Purpose::Group => {
                format!("testing {} groups of nodes", tests.len())
            }
            _ if round == 1 => format!(
                "testing {}, and each of their rails",
                counted(tests.len(), "pair")
            ),
            _ => format!(
                "testing {} with other partners",
                counted(tests.len(), "node")
            ),
        });
        let mut orders = Vec::new();
        for test in tests {
            let count = test.nodes.len() as u32;
            let task = Task {
                count,
                nodes: count,
                first_node: self.addresses[&test.nodes[0]].clone(),
                key: random_key()?,
                ..self.task.clone()
            };
            let order = |(node, id): (&String, u32)| {
                (
                    node.clone(),
                    Order::Test(Test::Together(Task { id, ..task.clone() })),
                )
            };
            orders.extend(test.nodes.iter().zip(0..).map(order));
        }
        let mut replies = self.ask(orders)?;
        Ok(tests
            .iter()
            .map(|test| trial(round, test, &mut replies))
            .collect())
    }

    fn switches(&mut self) -> BTreeMap<String, String> {
        let positions = self
            .slurm
            .topology(None)
            .and_then(|text| topology::parse(&text));
        let positions = positions.unwrap_or_default().into_iter();
        positions
            .filter_map(|(node, at)| Some((node, at.switch?)))
            .collect()
    }
}

fn trial(round: u32, test: &Planned, replies: &mut BTreeMap<String, Reply>) -> Trial {
    let (mut measured, mut void) = (None, None);
    for node in &test.nodes {
        match replies.remove(node) {
            Some(Reply::Tested(Answer::Together(own))) => measured = measured.or(own),
            Some(Reply::Tested(Answer::Void(why))) => {
                _ = void.get_or_insert(format!("on {node}, {why}"))
            }
            _ => {}
        }
    }
    let mut trial = Trial {
        round,
        purpose: test.purpose,
        nodes: test.nodes.clone(),
        machines: Vec::new(),
        collective: None,
        finding: finding(
            Verdict::Skip,
            DISTURBED,
            void.as_deref().unwrap_or("the test gave no result"),
        ),
        curve: Vec::new(),
        rails: Vec::new(),
        checks: Vec::new(),
        checks_expire_at: Vec::new(),
        snoozes: Vec::new(),
        ended_at: 0,
    };
    if let Some(measured) = measured.filter(|_| void.is_none()) {
        trial.collective = Some(measured.collective);
        (trial.finding, trial.curve, trial.rails) =
            (measured.finding, measured.curve, measured.rails);
    }
    trial
}
