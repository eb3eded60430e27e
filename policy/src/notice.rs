//! The message that the prolog leaves in a file, for the plugin to show to a job's owner.

use serde::{Deserialize, Serialize};

use crate::text::one_line;

/// The argument by which the plugin tells the prolog that it will deliver the notice.
pub const FROM_PLUGIN: &str = "--from-plugin";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    format: u32,
    /// The job must not run.
    pub refused: bool,
    pub message: String,
}

impl Notice {
    pub fn refusal(node: &str, why: &str) -> Notice {
        Notice::new(true, &[format!("job refused on {node}: {why}")])
    }

    pub fn information(lines: &[String]) -> Notice {
        Notice::new(false, lines)
    }

    fn new(refused: bool, lines: &[String]) -> Notice {
        let line = |text: &String| one_line(&format!("gpuwarden: {text}"), 600);
        Notice {
            format: 1,
            refused,
            message: Vec::from_iter(lines.iter().map(line)).join("\n"),
        }
    }

    /// The message without its `gpuwarden: ` prefix, which syslog adds by itself.
    pub fn fact(&self) -> &str {
        self.message.trim_start_matches("gpuwarden: ")
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a notice is plain data")
    }

    pub fn decode(bytes: &[u8]) -> Option<Notice> {
        serde_json::from_slice(bytes).ok()
    }
}
