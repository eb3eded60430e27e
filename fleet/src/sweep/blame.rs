//! The finding on one node, once the trials are over.

use gpuwarden_bench::finding;
use gpuwarden_policy::finding::{Advice, Cause, Finding, Remedy, Verdict};
use gpuwarden_policy::units::Rate;

use super::evidence::{CONFIRMATIONS, Evidence};
use super::grade::{Grade, Graded};

/// A hang or crash may be a bug in how we call NCCL, so it counts against a node only if the same
/// run works on others.
const BREAKDOWNS: [&str; 4] = ["hang", "crash", "nccl-failure", "truncated"];

const RAIL_ADVICE: Advice = Advice::hardware(
    Remedy::None,
    "Check that GPU's NIC, cable and switch port (`gpuwarden check network`, mlxlink). \
    After the repair, run `gpuwarden sweep --retest`.",
);

const SPEED_ADVICE: Advice = Advice::unknown(
    Remedy::Reboot,
    "Run `gpuwarden check` on it. If that passes, look at its NICs, their firmware \
    and GPUDirect. After the repair, run `gpuwarden sweep --retest`.",
);

impl Graded<'_> {
    /// What went wrong, as a sentence.
    pub(super) fn fault(&self) -> String {
        match self.slow_rails.first() {
            Some(rail) if self.finding.verdict < Verdict::Error => {
                format!(
                    "{} moves {} GB/s, the other rails {}",
                    rail.name(),
                    Rate(rail.busbw),
                    Rate(self.trial.usual_rail())
                )
            }
            _ => self.finding.fact(),
        }
    }

    fn breaks_down(&self) -> bool {
        BREAKDOWNS.contains(&&*self.finding.code) && self.finding.cause != Cause::Config
    }
}

impl Evidence<'_> {
    fn partners(&self, node: usize, pairs: &[&Graded]) -> String {
        let names = pairs.iter().map(|pair| self.name(pair.partner_of(node)));
        format!(
            "paired with {}",
            names.collect::<Vec<_>>().join(" and with ")
        )
    }

    /// The finding for a node that did badly with at least two good partners, based on what all of
    /// those jobs showed.
    pub(super) fn confirmed_fault(&self, node: usize) -> Option<Finding> {
        let pairs = Some(self.case_against(node)).filter(|pairs| pairs.len() >= CONFIRMATIONS)?;
        let in_all = |holds: &dyn Fn(&Graded) -> bool| pairs.iter().all(|pair| holds(pair));
        let last = pairs[pairs.len() - 1];
        let mut rails = last.slow_rails.clone();
        rails.retain(|rail| in_all(&|pair| pair.slow_rails.iter().any(|own| own.gpu == rail.gpu)));
        let mut found = last.finding.clone();
        found.hard = in_all(&|pair| pair.finding.hard);
        if let Some(rail) = rails.first().filter(|_| !found.hard) {
            let message = format!(
                "moves {} GB/s between nodes, the other rails {}",
                Rate(rail.busbw),
                Rate(last.trial.usual_rail())
            );
            let names: Vec<String> = rails.iter().map(|rail| rail.name()).collect();
            found = Finding {
                measured: found.measured,
                ..finding(Verdict::Fail, "slow-rail", message)
            };
            found = found.about(names.join(" and ")).diagnose(RAIL_ADVICE);
        } else if in_all(&|pair| pair.finding.verdict == Verdict::Fail || pair.breaks_down()) {
            found.verdict = Verdict::Fail;
            if found.code == "below-limit" {
                found = found.diagnose(SPEED_ADVICE);
            }
        } else if pairs.iter().any(|pair| pair.finding.hard) {
            // A mild finding would hide the wrong value, so leave the node to `doubt`, which
            // reports it.
            return None;
        } else {
            let mildest = pairs.iter().min_by_key(|pair| pair.finding.verdict)?;
            found = Some(mildest.finding.clone()).filter(|found| found.verdict >= Verdict::Warn)?;
        }
        found.message += &format!(", {}", self.partners(node, &pairs));
        Some(found)
    }

    /// The node's bad pairs that neither the partner nor a switch explains.
    pub(super) fn unexplained(&self, node: usize) -> Vec<&Graded<'_>> {
        let is_unexplained = |pair: &&Graded| {
            let partner = pair.partner_of(node);
            let is_cut_off = self.switch(node) != self.switch(partner)
                && pair
                    .nodes
                    .iter()
                    .any(|end| self.uplink_level(*end) == Grade::Bad);
            let is_partners = self.nodes[partner].own_failure.is_some()
                || (self.level(partner) == Grade::Bad
                    && (self.level(node) < Grade::Bad || self.confirmed_fault(partner).is_some()));
            pair.grade == Some(Grade::Bad) && !is_cut_off && !is_partners
        };
        self.pairs_of(node).filter(is_unexplained).collect()
    }

    /// The finding for a node whose fault was not confirmed. `None` if the node passed.
    pub(super) fn doubt(&self, node: usize) -> Option<Finding> {
        let pairs = self.unexplained(node);
        let warn = |code: &str, what: &str, pair: &Graded| {
            let message = format!("{what}, {}: {}", self.partners(node, &pairs), pair.fault());
            finding(Verdict::Warn, code, message)
                .advise("Sweep it again, with at least three other nodes.")
        };
        let hard = pairs.iter().find(|pair| pair.finding.hard);
        match (self.level(node), pairs.last()) {
            (Grade::Bad, Some(pair)) => {
                let what = match self.was_outage(node, pair) {
                    true => "failed, but so did good nodes at that time",
                    false => "failed, but not in the same way with two good partners",
                };
                Some(warn("unconfirmed", what, hard.unwrap_or(pair)))
            }
            (Grade::Bad, None) => {
                let last = self
                    .pairs_of(node)
                    .last()
                    .filter(|pair| pair.grade.is_none());
                let why = self.selection.participants[node]
                    .obstacle
                    .clone()
                    .or(last.map(|pair| pair.finding.message.clone()));
                let why =
                    why.unwrap_or("no good node of its kind was there to pair it with".into());
                Some(finding(
                    Verdict::Skip,
                    "not-tested",
                    format!("not tested: {why}"),
                ))
            }
            // One slow pair in a thousand is noise, but a wrong value never is.
            (_, Some(pair)) if pairs.len() >= CONFIRMATIONS || hard.is_some() => Some(warn(
                "intermittent",
                "passed, but also failed",
                hard.unwrap_or(pair),
            )),
            _ => None,
        }
    }
}
