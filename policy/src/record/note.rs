//! An administrator's note on a node, such as a ticket's number.

use serde::{Deserialize, Serialize};

use super::Record;
use super::events::{Event, EventKind};
use crate::text::one_line;

pub const LONGEST_NOTE: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// An empty one removes the node's note.
    pub text: String,
    pub by: String,
    pub at: u64,
}

impl Note {
    pub fn new(text: &str, by: &str, at: u64) -> Note {
        Note {
            text: one_line(text, LONGEST_NOTE),
            by: one_line(by, 40),
            at,
        }
    }

    pub fn receipt(&self) -> &'static str {
        match &*self.text {
            "" => "the note is removed",
            _ => "the note is attached",
        }
    }
}

impl Record {
    /// Whether the history has this note or a later one.
    pub fn knows_note(&self, note: &Note) -> bool {
        let is_it = |event: &Event| event.kind == EventKind::Note && event.time >= note.at;
        self.note.as_ref() == Some(note) || self.events.iter().any(is_it)
    }

    pub(super) fn take_note(&mut self, note: Note) {
        let text = match &*note.text {
            "" => format!("{} removed the note", note.by),
            text => format!("{text} ({})", note.by),
        };
        Event::new(note.at, EventKind::Note, text).add_to(&mut self.events);
        self.note = Some(note).filter(|note| !note.text.is_empty());
    }
}
