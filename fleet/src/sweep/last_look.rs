//! Measures a failed node once more, when its last result is too old to justify a drain.

use super::evidence::Evidence;
use super::grade::Grade;
use super::{Planned, Purpose};

impl Evidence<'_> {
    pub(super) fn place_of(&self, name: &str) -> Option<usize> {
        (0..self.nodes.len()).find(|node| self.name(*node) == name)
    }

    /// When the node's last job with a good partner ended, unless it did well in that.
    pub fn last_failed_at(&self, name: &str) -> Option<u64> {
        let last = self.retests_of(self.place_of(name)?).last()?;
        (last.grade > Some(Grade::Good)).then_some(last.trial.ended_at)
    }

    /// A job for each of these nodes that has a good partner, under its own switch if there is one.
    pub fn final_retests(&self, names: &[String]) -> Vec<Planned> {
        let mut taken = Vec::new();
        let plan = |name: &String| {
            let node = self
                .place_of(name)
                .filter(|node| self.is_available(*node))?;
            let others = self.kinds[self.nodes[node].kind].iter().copied();
            let good = others.filter(|other| {
                *other != node && self.is_available(*other) && self.level(*other) == Grade::Good
            });
            let partner = good.min_by_key(|other| {
                let is_busy = !self.selection.participants[*other].is_idle;
                (
                    self.switch(*other) != self.switch(node),
                    taken.contains(other),
                    is_busy,
                )
            })?;
            taken.push(partner);
            let nodes = vec![name.clone(), self.name(partner).to_owned()];
            Some(Planned {
                purpose: Purpose::Suspect,
                nodes,
            })
        };
        names.iter().filter_map(plan).collect()
    }
}
