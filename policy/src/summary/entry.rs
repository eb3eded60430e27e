//! gpuwarden's entry in a node's `Extra` or `Comment`.
//!
//! It is one JSON object, since Slurm refuses anything else in `Extra` where
//! `SchedulerParameters=extra_constraints` is set.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, MOST_REQUESTS, Request, Summary, is_default};
use crate::config::NodeField;
use crate::finding::Verdict;
use crate::record::Record;
use crate::text::one_line;

const FORMAT: u32 = 1;
const START: &str = r#"{"gpuwarden":"#;
/// In bytes. The largest that gpuwarden writes is about half of this.
const LARGEST: usize = 64 << 10;
const ANSWERS_ARE_KEPT: u64 = 24 * 3600;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    gpuwarden: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub summary: Option<Summary>,
    /// Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: Vec<Request>,
    /// Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub answers: Vec<Answer>,
}

/// What one field holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Content {
    #[default]
    Empty,
    Ours(Box<Entry>),
    /// It is gpuwarden's, but of a newer format.
    Newer,
    /// The site's own text, or an entry of ours that somebody has added to.
    Sites,
}

impl Content {
    pub fn parse(text: &str) -> Content {
        let text = text.trim();
        if ["", "(null)"].contains(&text) {
            return Content::Empty;
        } else if text.len() > LARGEST || !text.contains("\"gpuwarden\"") {
            return Content::Sites;
        }
        let Ok(mut value) = serde_json::from_str::<Value>(text) else {
            return Content::Sites;
        };
        make_printable(&mut value);
        match (value["gpuwarden"].as_u64(), Entry::deserialize(&value)) {
            (Some(format), Ok(entry)) if format == u64::from(FORMAT) => Content::Ours(entry.into()),
            (Some(format), _) if format > u64::from(FORMAT) && text.starts_with(START) => {
                Content::Newer
            }
            _ => Content::Sites,
        }
    }
}

/// Whatever a node has published is shown on terminals, so it is cleaned as it is read.
fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => *text = one_line(text, 600),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}

/// Both of a node's fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields {
    pub extra: Content,
    pub comment: Content,
}

impl Fields {
    pub fn both(&self) -> [(NodeField, &Content); 2] {
        [
            (NodeField::Extra, &self.extra),
            (NodeField::Comment, &self.comment),
        ]
    }

    /// gpuwarden's entry, whichever field it is in.
    pub fn entry(&self) -> Option<(NodeField, &Entry)> {
        let ours = self
            .both()
            .into_iter()
            .filter_map(|(field, content)| match content {
                Content::Ours(entry) => Some((field, &**entry)),
                _ => None,
            });
        ours.max_by_key(|(_, entry)| entry.summary.as_ref().map(|summary| summary.at))
    }

    pub fn is_sites(&self, field: NodeField) -> bool {
        self.both().contains(&(field, &Content::Sites))
    }

    /// The changes that leave `entry` in `field`, and nothing of gpuwarden's in the other. `None`
    /// if the site uses `field`.
    pub fn changes(&self, field: NodeField, entry: &Entry) -> Option<Vec<(NodeField, String)>> {
        let change = |(own, content): (NodeField, &Content)| match content {
            _ if own == field => Some((own, entry.text())),
            Content::Ours(_) | Content::Newer => Some((own, String::new())),
            Content::Empty | Content::Sites => None,
        };
        (!self.is_sites(field)).then(|| self.both().into_iter().filter_map(change).collect())
    }
}

impl Entry {
    pub fn text(&self) -> String {
        let entry = Entry {
            gpuwarden: FORMAT,
            ..self.clone()
        };
        serde_json::to_string(&entry).expect("it is plain data")
    }

    pub fn answer_to(&self, id: u32) -> Option<&Answer> {
        self.answers.iter().find(|answer| answer.id == id)
    }

    /// Whether the request waits here, or the node has taken it.
    pub fn knows(&self, id: u32) -> bool {
        self.answer_to(id).is_some() || self.requests.iter().any(|it| it.id == id)
    }

    pub fn add_request(&mut self, request: Request) -> Result<()> {
        self.requests
            .retain(|own| !request.action.replaces(&own.action));
        ensure!(
            self.requests.len() < MOST_REQUESTS,
            "{MOST_REQUESTS} requests are waiting for it already"
        );
        self.requests.push(request);
        Ok(())
    }

    /// The answer takes the place of its request, and of an earlier answer to it.
    pub fn add_answer(&mut self, answer: Answer) {
        self.requests.retain(|request| request.id != answer.id);
        self.answers.retain(|own| own.id != answer.id);
        self.answers.push(answer);
        self.answers
            .drain(..self.answers.len().saturating_sub(MOST_REQUESTS));
    }

    pub fn drop_old_answers(&mut self, now: u64) {
        self.answers
            .retain(|it| now.saturating_sub(it.at) < ANSWERS_ARE_KEPT);
    }

    /// The next request to carry out, for a caller that knows that no other is being worked on. It
    /// leaves the entry first, so no reboot can make it run twice.
    pub fn take_request(&mut self, record: &Record, now: u64) -> Option<Request> {
        for answer in self.answers.iter_mut().filter(|it| it.verdict.is_none()) {
            (answer.verdict, answer.at) = (Some(Verdict::Error), now);
            answer.text = "it was cut short, as by a reboot, and is not repeated".to_owned();
        }
        loop {
            let request = self.requests.first()?.clone();
            let Some(why) = request.objection(record, now) else {
                self.add_answer(request.answer(None, "the node is at work on it", now));
                return Some(request);
            };
            self.add_answer(request.answer(
                Some(Verdict::Error),
                &format!("not done, as {why}"),
                now,
            ));
        }
    }
}
