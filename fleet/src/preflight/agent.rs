//! One node's part in a pre-flight: it carries out the leader's orders.

use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpuwarden_bench::team::peers::{receive, send};
use gpuwarden_checks::checker::{Checker, report};
use gpuwarden_host::command::{End, Process, poll};
use gpuwarden_host::job::handover::Start;
use gpuwarden_host::{child, inventory, lock, nics, node, record};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::machine::Nic;
use gpuwarden_policy::record::{Input, Origin};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use super::meeting::Link;
use super::test::{self, Answer, Setup, Test};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Test(Test),
    /// The tests with other nodes have blamed this one. With the flag that may drain it.
    Blame(Box<Finding>, bool),
    /// It has passed those tests.
    Passed,
    Finish(Start),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The first, before any order.
    Here(Holding),
    Tested(Answer),
    /// The finding of a [`Order::Blame`], as the node's config and snoozes class it.
    Classed(Box<Finding>),
}

/// What the job holds of a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holding {
    Gpus {
        /// Nodes with the same words can be tested together.
        kind: String,
        /// The PCI ids of its RDMA adapters. Only nodes with the same should be equally fast.
        adapters: Vec<String>,
    },
    /// The node has none, or the job asked for none.
    NoGpu,
    /// Why its GPUs must not be loaded.
    Untestable(String),
}

pub struct Agent<'a> {
    pub checker: Checker<'a>,
    pub setup: Setup,
    pub holding: Holding,
    pub job_name: String,
}

impl Agent<'_> {
    /// `end` is for a leader that has gone silent. One that is alive keeps an earlier deadline.
    pub fn serve(&self, mut link: Link, end: Instant) -> Result<Start> {
        let output = link.get_ref().try_clone()?;
        let (sender, orders) = mpsc::channel();
        std::thread::spawn(move || {
            std::iter::from_fn(|| receive::<Order>(&mut link))
                .try_for_each(|it| sender.send(it).ok())
        });
        send(&output, &Reply::Here(self.holding.clone()))?;
        let mut next = None;
        loop {
            let wait = || orders.recv_timeout(end.duration_since(Instant::now())).ok();
            let reply = match next
                .take()
                .or_else(wait)
                .context("the job's first node has gone silent")?
            {
                Order::Finish(start) => return Ok(start),
                Order::Passed => {
                    self.note_pass();
                    continue;
                }
                Order::Blame(finding, may_drain) => {
                    Reply::Classed(self.take_blame(*finding, may_drain).into())
                }
                // Any further order ends the test.
                Order::Test(test) => {
                    let answer = self.run(&test, end, || match orders.try_recv() {
                        Ok(order) => next.replace(order).is_none(),
                        Err(why) => why == TryRecvError::Disconnected,
                    });
                    Reply::Tested(answer.unwrap_or_else(|error| Answer::Void(format!("{error:#}"))))
                }
            };
            _ = send(&output, &reply);
        }
    }

    fn run(
        &self,
        test: &Test,
        end: Instant,
        is_called_off: impl FnMut() -> bool,
    ) -> Result<Answer> {
        let Holding::Gpus { .. } = self.holding else {
            bail!("the job does not hold this node's GPUs");
        };
        let command = test::command(&self.setup, test, &self.checker.slurm.programs)?;
        let timeout = Span(end.duration_since(Instant::now()));
        let output = Process::start(command)?.finish(timeout, is_called_off)?;
        if self.setup.is_in_prolog && !matches!(output.end, End::Exited(_)) {
            // The workers die a moment after their parent, and the job needs the GPUs' memory.
            poll(Duration::from_secs(10), || {
                lock::try_named("benchmark.lock").transpose()
            });
        }
        let answer = child::parse_results(&output.stdout).last();
        answer.with_context(|| format!("the test {}", output.complaint()))
    }

    fn take_blame(&self, finding: Finding, may_drain: bool) -> Finding {
        let classed = self
            .checker
            .classify(&record::read().record, finding.clone());
        if self.setup.is_in_prolog {
            report(&classed);
            let (name, text) = (
                self.job_name.clone(),
                format!("found in its pre-flight: {}", finding.fact()),
            );
            match (classed.verdict, may_drain) {
                (Verdict::Fail, true) => self
                    .checker
                    .tell(Input::Confirmed(Origin::Sweep, vec![finding]), true),
                _ => self.checker.tell(
                    Input::Job {
                        name,
                        text,
                        finding,
                    },
                    false,
                ),
            };
        }
        classed
    }

    fn note_pass(&self) {
        if self.setup.is_in_prolog && record::read().record.has_failed_sweep() {
            self.checker.tell(Input::PassedWithOthers, false);
        }
    }
}

impl Holding {
    pub fn gpus(checker: &Checker, count: usize) -> Holding {
        let hardware = inventory::hardware(&checker.slurm.node)
            .ok()
            .flatten()
            .unwrap_or_default();
        let machine = checker.config.machine_for(&hardware).map(|it| &it.name);
        let name = machine
            .or(hardware.gpu_models.first())
            .cloned()
            .unwrap_or_default();
        let model = |nic: &Nic| node::attribute(nics::folder(nic).join("device/device"));
        Holding::Gpus {
            kind: format!("{name} with {}", counted(count, "GPU")),
            adapters: hardware
                .nics
                .iter()
                .filter(|nic| nic.rdma)
                .map(model)
                .collect(),
        }
    }
}
