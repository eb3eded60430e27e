//! The states in which the fleet's status can show a node.

use serde::Serialize;

/// In the order of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    NeedsPerson,
    /// It is drained, and is being repaired or will return by itself.
    Repairing,
    Withheld,
    WouldDrain,
    /// A check has failed, and must fail again before that counts.
    Suspect,
    Warning,
    /// An acceptance test or a retest holds it in a reservation.
    UnderTest,
    /// Somebody else has drained it, or it is down or in maintenance.
    OutOfService,
    Silent,
    NeverReported,
    NeverMeasured,
    PoweredOff,
    Healthy,
}

impl State {
    /// As in JSON and CSV, its heading, and its words after a count.
    fn words(self) -> [&'static str; 3] {
        match self {
            State::NeedsPerson => ["needs-person", "Needs a person", "need a person"],
            State::Repairing => ["repairing", "Being repaired", "in repair"],
            State::Withheld => ["withheld", "Failing, but the drain is withheld", "withheld"],
            State::WouldDrain => [
                "would-drain",
                "Would be drained, but for the dry run",
                "would be drained",
            ],
            State::Suspect => ["suspect", "Failing, not confirmed yet", "suspect"],
            State::Warning => ["warning", "Warnings", "with warnings"],
            State::UnderTest => ["under-test", "Reserved for a test", "under test"],
            State::OutOfService => [
                "out-of-service",
                "Out of service, not by gpuwarden",
                "out of service",
            ],
            State::Silent => ["silent", "Silent", "silent"],
            State::NeverReported => ["never-reported", "Never reported", "never reported"],
            State::NeverMeasured => ["never-measured", "Never measured", "never measured"],
            State::PoweredOff => ["powered-off", "Powered off", "powered off"],
            State::Healthy => ["healthy", "Healthy", "healthy"],
        }
    }

    pub fn name(self) -> &'static str {
        self.words()[0]
    }

    pub fn heading(self) -> &'static str {
        self.words()[1]
    }

    pub fn counted(self, count: usize) -> String {
        match (self, count) {
            (State::NeedsPerson, 1) => "1 needs a person".to_owned(),
            _ => format!("{count} {}", self.words()[2]),
        }
    }
}
