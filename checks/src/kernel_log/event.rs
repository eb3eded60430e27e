//! What one kernel message means, and the means to match it.

use gpuwarden_policy::finding::{Advice, Verdict};
use regex::{Captures, Regex};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// The message says that a fault has ended. The config cannot make it a warning or a failure.
    Relief,
    Harmless,
    /// A user's program caused it, and the node needs nothing.
    Program,
    Notable,
    /// Drains the node if the drain budget allows.
    Fault,
    /// Drains the node even if the drain budget is used up.
    Fatal,
}

impl Class {
    pub fn verdict(self) -> Verdict {
        match self {
            Class::Relief | Class::Harmless | Class::Program => Verdict::Pass,
            Class::Notable => Verdict::Warn,
            Class::Fault | Class::Fatal => Verdict::Fail,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub code: String,
    /// A PCI address or the name of a drive or an interface, or empty where the message has none.
    pub device: String,
    pub class: Class,
    /// Our own description. It never quotes the log, since a user can choose parts of a message.
    pub meaning: String,
    pub advice: Advice<'static>,
    /// The codes that report the same incident better. If one of them is logged too, this is left out.
    pub echo_of: &'static [&'static str],
    /// The device has recovered from its earlier faults with this code.
    pub recovered: bool,
}

/// A sort of event that has a name instead of a number.
pub struct Kind {
    pub code: &'static str,
    pub class: Class,
    pub meaning: &'static str,
    pub advice: Advice<'static>,
}

impl Event {
    pub fn new(
        code: String,
        device: &str,
        class: Class,
        meaning: String,
        advice: Advice<'static>,
    ) -> Event {
        Event {
            code,
            device: device.to_ascii_lowercase(),
            class,
            meaning,
            advice,
            echo_of: &[],
            recovered: false,
        }
    }
}

impl Kind {
    pub fn on(&self, device: &str) -> Event {
        let (code, meaning) = (self.code.to_owned(), self.meaning.to_owned());
        Event::new(code, device, self.class, meaning, self.advice)
    }
}

/// A regular expression in which `<pci>` is an address, with or without its function.
///
/// `\d` and `\w` are limited to ASCII: compiling their Unicode forms takes longer than reading a log.
pub fn pattern(text: &str) -> Regex {
    let address = "[[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2}(?:[.][0-7])?";
    let text = text.replace("<pci>", address);
    let text = text.replace(r"\d", "[0-9]").replace(r"\w", "[[:word:]]");
    Regex::new(&text).expect("patterns are constants")
}

/// The text of a named group, empty if it took no part in the match.
pub fn group<'a>(captures: &Captures<'a>, name: &str) -> &'a str {
    captures.name(name).map_or("", |found| found.as_str())
}

/// The named groups of a match at the start of `text`, and what follows the match.
pub fn split<'a>(start: &Regex, text: &'a str) -> Option<(Captures<'a>, &'a str)> {
    let captures = start.captures(text)?;
    let rest = &text[captures.get(0)?.end()..];
    Some((captures, rest))
}
