//! Error counters only ever accumulate, so they are judged by how they grow.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The span of [`Growth::last_hour`], in seconds.
const HOUR: u64 = 3600;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters(BTreeMap<String, Counter>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Counter {
    epoch: String,
    value: u64,
    read_at: u64,
    /// Each increase: when it was seen, and its size.
    steps: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Growth {
    /// Since the previous reading. `None` if there is none to compare with.
    pub latest: Option<u64>,
    pub last_hour: u64,
    /// How many readings in the last hour showed an increase. A single one is a burst, not a trend.
    pub steps: usize,
}

impl Counters {
    /// Notes a reading. `epoch` names whatever resets the counter, such as a load of the driver.
    pub fn read(&mut self, key: &str, epoch: &str, value: u64, now: u64) -> Growth {
        let before = self.0.remove(key);
        let before = before.filter(|before| before.epoch == epoch && before.value <= value);
        let latest = before.as_ref().map(|before| value - before.value);
        let in_the_hour = |at: u64| now.checked_sub(at).is_some_and(|age| age < HOUR);
        let mut steps = Vec::new();
        // If the previous reading is over an hour old, the increase may predate the last hour.
        if let Some(before) = before.filter(|before| in_the_hour(before.read_at)) {
            steps = before.steps;
            steps.retain(|(at, _)| in_the_hour(*at));
            steps.extend(latest.filter(|by| *by > 0).map(|by| (now, by)));
        }
        let growth = Growth {
            latest,
            last_hour: steps.iter().fold(0, |sum, (_, by)| by.saturating_add(sum)),
            steps: steps.len(),
        };
        let counter = Counter {
            epoch: epoch.to_owned(),
            value,
            read_at: now,
            steps,
        };
        self.0.insert(key.to_owned(), counter);
        growth
    }

    /// Forgets past increases, so that they do not count against a node that is back in service.
    pub fn restart_counts(&mut self) {
        self.0
            .values_mut()
            .for_each(|counter| counter.steps.clear());
    }
}
