//! What the tasks of a sweep's job print.
//!
//! srun passes output on in pieces of up to 1,024 bytes, and another task's may come between two
//! pieces of one line. So each task prints short lines that begin with its node's name.

use std::collections::BTreeMap;

use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::record::Snooze;
use serde::{Deserialize, Serialize};

use crate::measure::Measurement;

/// A character takes up to four bytes, so a line stays under srun's 1,024.
const CHARACTERS_IN_A_LINE: usize = 200;
const SEPARATOR: &str = " says ";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskReport {
    Arrived {
        machine: Option<String>,
        #[serde(default)]
        snoozes: Vec<Snooze>,
    },
    /// Another process was on its GPUs, before the measurement or after it.
    Disturbed { why: String, was_before: bool },
    /// From task 0.
    Measured(Box<Measurement>),
    Checked {
        findings: Vec<Finding>,
        expire_at: Option<u64>,
    },
}

impl TaskReport {
    fn lines(&self, node: &str) -> Vec<String> {
        let text: Vec<char> = serde_json::json!(self).to_string().chars().collect();
        let line = |piece: &[char]| format!("{node}{SEPARATOR}{}", String::from_iter(piece));
        text.chunks(CHARACTERS_IN_A_LINE).map(line).collect()
    }

    pub fn tell(&self, node: &str) {
        self.lines(node).iter().for_each(|line| println!("{line}"));
    }
}

/// The reports in a job's output, each with its node. Other lines, as from a task prolog, are ignored.
pub fn read(stdout: &str) -> Vec<(String, TaskReport)> {
    let mut texts = BTreeMap::<&str, String>::new();
    for (node, piece) in stdout.lines().filter_map(|line| line.split_once(SEPARATOR)) {
        *texts.entry(node).or_default() += piece;
    }
    let each = texts.iter().flat_map(|(node, text)| {
        let accounts = serde_json::Deserializer::from_str(text)
            .into_iter()
            .map_while(Result::ok);
        accounts.map(|account| (node.to_string(), account))
    });
    each.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_accounts_of_two_tasks_survive_being_interleaved() {
        let account = |letter: &str| TaskReport::Arrived {
            machine: Some(format!("{letter} says ").repeat(500)),
            snoozes: Vec::new(),
        };
        let (first, second) = (account("𝄞").lines("n1"), account("b").lines("n2"));
        assert!(first.iter().all(|line| line.len() < 1024));
        let mixed = first
            .iter()
            .zip(&second)
            .map(|(a, b)| format!("{a}\nWelcome\n{b}\n"));
        assert_eq!(
            read(&mixed.collect::<String>()),
            [("n1".into(), account("𝄞")), ("n2".into(), account("b"))]
        );
    }
}
