//! Waiting for the ranks' answers, and naming the one that failed or held the others up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpuwarden_host::lock;
use gpuwarden_policy::units::Span;
use serde::de::DeserializeOwned;

use super::workers::Command;
use super::{RankResult, Team};
use crate::protocol::{Message, Order};
use crate::worker::HEARTBEAT;
use crate::workload::{Cause, LastCalls, Trouble};

/// After one rank fails, how long to wait for the others to report a more likely root cause.
const AFTERMATH: Duration = Duration::from_millis(700);

/// How often to check whether a job is waiting for the node.
const GLANCE: Duration = Duration::from_millis(50);

impl Team {
    /// The answers come in the order of the ranks.
    pub(super) fn ask<T: DeserializeOwned>(
        &mut self,
        phase: &str,
        orders: Vec<(usize, Order)>,
    ) -> RankResult<Vec<T>> {
        let start = Instant::now();
        let mut end = self
            .deadline
            .into_iter()
            .fold(start + self.patience.0, Instant::min);
        let mut waiting: BTreeMap<usize, Option<(String, Instant)>> = BTreeMap::new();
        for (rank, order) in orders {
            let (task, slot) = self.seats[rank];
            self.tell(task, Command::Order { slot, order });
            waiting.insert(rank, None);
        }
        let (asked, mut answers, mut failures) = (waiting.len(), BTreeMap::new(), Vec::new());
        while !waiting.is_empty() && self.gone.is_none() {
            if self.yields && lock::is_node_wanted() {
                return Err(Trouble::general(phase, Cause::GaveWay).into());
            }
            let left = end.duration_since(Instant::now());
            let (task, news) = match self.inbox.recv_timeout(left.min(GLANCE)) {
                _ if left.is_zero() => break,
                Ok(news) => news,
                Err(_) => continue,
            };
            self.gone = news.is_none().then_some(task);
            let news = news.filter(|news| news.case == self.case);
            let Some((Ok(rank), news)) =
                news.map(|n| (self.seats.binary_search(&(task, n.slot)), n))
            else {
                continue;
            };
            let outcome = match news.message {
                Message::Logged(line) => {
                    self.log.note(&line);
                    continue;
                }
                Message::Heartbeat(call) => {
                    waiting
                        .entry(rank)
                        .and_modify(|at| *at = Some((call, Instant::now())));
                    continue;
                }
                Message::Done(value) => serde_json::from_value(value)
                    .map_err(|error| Cause::Crash(format!("gave no usable answer ({error})"))),
                Message::Failed(cause) => Err(cause),
            };
            match (outcome, waiting.remove(&rank)) {
                (Ok(answer), was_asked) => answers.extend(was_asked.map(|_| (rank, answer))),
                (Err(cause), _) => {
                    failures.push((rank, cause));
                    end = end.min(Instant::now() + AFTERMATH);
                }
            }
        }
        if let Some(task) = self.gone {
            let rank = self.seats.partition_point(|seat| seat.0 < task);
            return Err(self.blame(rank, phase, Cause::Crash("lost its task".into())));
        }
        if let Some((rank, cause)) = failures
            .into_iter()
            .rev()
            .max_by_key(|(_, cause)| cause.weight())
        {
            return Err(self.blame(rank, phase, cause));
        }
        if !waiting.is_empty() {
            let fresh = |beat: Option<(String, Instant)>| {
                beat.filter(|(_, at)| at.elapsed() < HEARTBEAT * 8)
                    .map(|(call, _)| call)
            };
            let calls = LastCalls(
                waiting
                    .into_iter()
                    .map(|(rank, beat)| (rank, fresh(beat)))
                    .collect(),
            );
            let after = Span::secs(start.elapsed().as_secs());
            return Err(calls
                .trouble(asked, phase, after, |rank| self.name(rank))
                .into());
        }
        Ok(answers.into_values().collect())
    }

    /// A rank's description, and its node.
    fn name(&self, rank: usize) -> (String, String) {
        let node = self.tasks[self.seats[rank].0].0.node.clone();
        match self.devices.get(rank) {
            Some(gpu) => (format!("rank {rank}, {gpu} of {node},"), node),
            None => (format!("process {} on {node}", self.seats[rank].1), node),
        }
    }

    pub(super) fn blame(&self, rank: usize, phase: &str, cause: Cause) -> Box<Trouble> {
        let (who, node) = self.name(rank);
        let (phase, node) = (phase.to_owned(), Some(node));
        Trouble {
            phase,
            who,
            node,
            cause,
        }
        .into()
    }
}
