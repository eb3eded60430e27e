//! What an administrator is told about a node's state in Slurm, and what to do next.

use super::reason::Proof;
use super::undrain::AutoUndrain;
use super::{Origin, Record, Stage};
use crate::config::DrainSettings;
use crate::finding::{Finding, Remedy, Verdict};
use crate::node_state::NodeState;
use crate::text::counted;

impl Record {
    pub fn describe(
        &self,
        state: &NodeState,
        since: Option<String>,
        settings: &DrainSettings,
    ) -> Finding {
        let since = since
            .map(|time| format!(" since {time}"))
            .unwrap_or_default();
        let finding =
            |verdict, code, message: String| Finding::new("drain", verdict, code, message);
        if let Some(word) = state.unknown_word() {
            let message = format!("is {}, and gpuwarden does not know {word:?}", state.state);
            let advice =
                "It changes nothing while that lasts. A newer gpuwarden may know the state.";
            return finding(Verdict::Error, "unknown-state", message).advise(advice);
        }
        match (state.own_drain(), state.obstacle_to_drain()) {
            (Some(reason), _) => finding(
                Verdict::Fail,
                "drained",
                format!("is drained{since}: {reason}"),
            )
            .advise(self.next_step(settings)),
            (None, None) => finding(
                Verdict::Pass,
                "in-service",
                format!("is in service ({})", state.state),
            ),
            (None, Some(_)) => {
                let reason = state.reason().map(|reason| format!(": {reason}"));
                let message = format!("is {}{since}{}", state.state, reason.unwrap_or_default());
                finding(Verdict::Skip, "hands-off", message)
                    .advise("That is not gpuwarden's doing, and it leaves the node alone.")
            }
        }
    }

    /// A hard fault may have replaced a sweep's reason, which the sweep's fault still has as its message.
    pub fn proof(&self) -> Proof {
        let of_sweeps = self
            .open_faults()
            .filter(|fault| fault.origin == Origin::Sweep);
        let named = of_sweeps.map(|fault| Proof::for_reason(&fault.finding.message));
        match self.has_failed_sweep() {
            true => named.fold(Proof::PairTest, Proof::max),
            false => Proof::OwnChecks,
        }
    }

    fn step_for_person(&self) -> String {
        let bundles = self.bundles().join(" and ");
        let bundle = (!bundles.is_empty()).then(|| format!(" For a ticket, send {bundles}."));
        let command = self.proof().command();
        format!(
            "Put the fault right, then run `gpuwarden {command}`.{}",
            bundle.unwrap_or_default()
        )
    }

    fn next_step(&self, settings: &DrainSettings) -> String {
        if let Some(status) = self.repair_status() {
            return match self.stage() {
                Stage::NeedsPerson => format!("{status}. {}", self.step_for_person()),
                _ => format!(
                    "{status}. It returns by itself if it passes, and `gpuwarden repair` shows the next step."
                ),
            };
        } else if self.has_failed_sweep() {
            let command = self.proof().command();
            return format!(
                "It failed a sweep. Put the fault right, then run `gpuwarden {command}`."
            );
        }
        // Any other fault is gone when its check passes, whatever has put it right.
        let remedy = match self
            .faults_without_remedy()
            .map(|fault| fault.finding.remedy)
            .max()
        {
            Some(Remedy::ResetGpu) => "Reset the GPU or reboot",
            Some(Remedy::Reboot) => "Reboot the node",
            Some(Remedy::Replace) => "Have the part replaced",
            Some(Remedy::None) | None => "Put the fault right",
        };
        match self.auto_undrain(settings) {
            AutoUndrain::Never { because } if self.open_faults().next().is_none() => format!(
                "Its faults are gone, but it stays drained, as {because}. Run `gpuwarden undrain`, which checks it first."
            ),
            AutoUndrain::Never { because } => format!(
                "It stays drained, as {because}. {remedy}, then run `gpuwarden undrain`, which checks it first."
            ),
            AutoUndrain::After { passes } => format!(
                "It returns by itself after {} of what failed, or sooner with `gpuwarden undrain`.",
                counted(passes.max(1), "more good result")
            ),
        }
    }
}
