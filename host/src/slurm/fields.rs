//! Reading and writing a node's `Extra` and `Comment`.

use anyhow::{Context, Result};
use gpuwarden_policy::config::NodeField;
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::summary::{Content, Fields};

use super::{Commands, Slurm};

/// Three of these fields are free text, so ASCII's own separators end them.
const FORMAT: &str = "StateComplete:\u{1f},Reason:\u{1f},Extra:\u{1f},Comment:\u{1e}";

impl Slurm {
    /// Unlike scontrol, sinfo has slurmctld send only the one node.
    pub fn fields(&self) -> Result<(NodeState, Fields)> {
        let listed = Commands(&self.programs).nodes(FORMAT, &["-n", &self.node])?;
        let first = listed.split('\u{1e}').next().unwrap_or_default();
        let parts = <[&str; 4]>::try_from(Vec::from_iter(first.split('\u{1f}'))).ok();
        let [state, reason, extra, comment] =
            parts.with_context(|| format!("Slurm lists no node {} in any partition", self.node))?;
        let fields = Fields {
            extra: Content::parse(extra),
            comment: Content::parse(comment),
        };
        Ok((NodeState::new(state.trim(), reason.trim()), fields))
    }

    /// Slurm allows this to root, SlurmUser and users with `AdminLevel=Administrator`.
    pub fn set_fields(&self, changes: &[(NodeField, String)]) -> Result<()> {
        let node = format!("nodename={}", self.node);
        let changes = changes
            .iter()
            .map(|(field, text)| format!("{field}={text}"));
        let args = Vec::from_iter(["update".to_owned(), node].into_iter().chain(changes));
        let args = Vec::from_iter(args.iter().map(String::as_str));
        // An error of `run` would repeat the whole entry.
        let output = self.programs.ask("scontrol", &args);
        let output = output.map_err(|_| anyhow::anyhow!("scontrol did not run to its end"))?;
        anyhow::ensure!(output.succeeded(), "scontrol {}", output.complaint());
        Ok(())
    }
}
