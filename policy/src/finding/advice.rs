//! The cause of a finding, and its remedy.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Hardware,
    /// This node's driver, libraries, services or files.
    Software,
    /// The config, or how the test was set up.
    Config,
    /// Something beyond this node, such as a file server, a switch or the other node of a test.
    Peer,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Remedy {
    /// None of the others. The advice says what to do.
    #[default]
    None,
    ResetGpu,
    Reboot,
    Replace,
}

/// What to do about a finding: in words for a person, and as types for the program.
#[derive(Clone, Copy, Debug)]
pub struct Advice<'a> {
    pub cause: Cause,
    pub remedy: Remedy,
    pub text: &'a str,
}

impl<'a> Advice<'a> {
    pub const fn new(cause: Cause, remedy: Remedy, text: &'a str) -> Self {
        Advice {
            cause,
            remedy,
            text,
        }
    }

    pub const fn hardware(remedy: Remedy, text: &'a str) -> Self {
        Advice::new(Cause::Hardware, remedy, text)
    }

    pub const fn software(remedy: Remedy, text: &'a str) -> Self {
        Advice::new(Cause::Software, remedy, text)
    }

    pub const fn config(text: &'a str) -> Self {
        Advice::new(Cause::Config, Remedy::None, text)
    }

    pub const fn peer(text: &'a str) -> Self {
        Advice::new(Cause::Peer, Remedy::None, text)
    }

    pub const fn unknown(remedy: Remedy, text: &'a str) -> Self {
        Advice::new(Cause::Unknown, remedy, text)
    }
}

impl<'a> From<&'a str> for Advice<'a> {
    fn from(text: &'a str) -> Self {
        Advice::unknown(Remedy::None, text)
    }
}
