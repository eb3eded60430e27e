//! When a node will read a request that was left for it.

use gpuwarden_policy::summary::{Action, delay};
use gpuwarden_policy::text::{lasting, timestamp};

use crate::status::{Cluster, Listed};

pub struct Expectation {
    /// In how many seconds at the latest. `None` if nobody can say.
    pub within: Option<u64>,
    pub words: String,
}

pub fn of(node: &Listed, action: &Action, cluster: &Cluster) -> Expectation {
    let unknown = |words: &str| Expectation {
        within: None,
        words: words.to_owned(),
    };
    let (clock, state) = (cluster.clock, &node.state);
    let states = Vec::from_iter(
        cluster
            .settings
            .words("HealthCheckNodeState")
            .map(str::to_uppercase),
    );
    let is_checked_when = |word: &str| states.iter().any(|own| own == word || own == "ANY");
    let names_no_state = states.iter().all(|own| own == "CYCLE");
    let Some(summary) = node.summary().filter(|_| !clock.is_silent(node)) else {
        return unknown("the node does not report, so nobody can say when it will read it");
    };
    if clock.check_interval == 0 {
        return unknown(
            "Slurm runs no health check (HealthCheckInterval is 0), so it waits until one is run by hand",
        );
    } else if state.is_powered_off()
        || state.is_rebooting_now()
        || state.settled().contains("not_responding")
    {
        return unknown("it is read at the first health check after the node is back");
    } else if state.is_drained() && !state.is_busy() && !names_no_state && !is_checked_when("IDLE")
    {
        return unknown(
            "HealthCheckNodeState leaves drained nodes out, so it waits until a health check is run by hand",
        );
    }
    let next_check = clock.check_interval + delay(&node.name).as_secs() + 5;
    // A node that gpuwarden has drained from elsewhere has been told to expect that.
    if summary.listens || state.own_drain().is_some() {
        return Expectation {
            within: Some(next_check),
            words: format!(
                "its next health check reads it, within {}",
                lasting(clock.check_interval)
            ),
        };
    }
    let within = summary.next.saturating_sub(clock.now) + next_check;
    let sooner = match action {
        Action::Snooze { .. } => "before any fault drains it",
        _ => "sooner if a check fails",
    };
    Expectation {
        within: Some(within),
        words: format!(
            "the node has no fault, so it reads it only when it next reports: by {}, or {sooner}",
            timestamp(clock.now + within)
        ),
    }
}
