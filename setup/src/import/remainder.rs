//! A table that is read by taking keys out of it, so that whatever is left can be listed.

use serde_json::{Map, Value};

use super::{Draft, Fate};

#[derive(Default)]
pub struct Remainder {
    /// Its own key, with a closing dot unless it is the whole file.
    prefix: String,
    keys: Map<String, Value>,
}

/// A value, under its full key.
pub struct Item {
    pub key: String,
    pub value: Value,
}

impl Item {
    /// Files quote numbers and booleans or not, as they please, so each is read as text.
    pub fn text(&self) -> String {
        text(&self.value)
    }

    /// A list's items, or the value by itself.
    pub fn texts(&self) -> Vec<String> {
        match &self.value {
            Value::Array(items) => items.iter().map(text).collect(),
            _ => vec![self.text()],
        }
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

impl Remainder {
    pub fn new(key: &str, keys: Map<String, Value>) -> Remainder {
        let prefix = if key.is_empty() {
            String::new()
        } else {
            format!("{key}.")
        };
        Remainder { prefix, keys }
    }

    pub fn names(&self) -> Vec<String> {
        self.keys.keys().cloned().collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.keys.contains_key(name)
    }

    pub fn take(&mut self, name: &str) -> Option<Item> {
        let value = self.keys.remove(name)?;
        Some(Item {
            key: format!("{}{name}", self.prefix),
            value,
        })
    }

    /// Empty if there is no such table. Any other kind of value stays, to be listed.
    pub fn table(&mut self, name: &str) -> Remainder {
        let is_table = self.keys.get(name).is_some_and(Value::is_object);
        match is_table.then(|| self.take(name)).flatten() {
            Some(Item {
                key,
                value: Value::Object(keys),
            }) => Remainder::new(&key, keys),
            _ => Remainder::default(),
        }
    }

    /// Takes every key that is left, and makes one note of those with the same fate and reason.
    pub fn sort(
        self,
        draft: &mut Draft,
        mut each: impl FnMut(&mut Draft, &str, &Item) -> Option<(Fate, &'static str)>,
    ) {
        // A note has a limited length, and no name may be cut from it.
        const LONGEST_LIST: usize = 300;
        let mut lists: Vec<(_, Vec<String>)> = Vec::new();
        for (name, value) in self.keys {
            let key = format!("{}{name}", self.prefix);
            let Some(reason) = each(draft, &name, &Item { key, value }) else {
                continue;
            };
            let has_room = |names: &[String]| names.join(", ").len() + name.len() < LONGEST_LIST;
            match lists
                .iter_mut()
                .rfind(|(own, _)| *own == reason)
                .filter(|(_, names)| has_room(names))
            {
                Some((_, names)) => names.push(name),
                None => lists.push((reason, vec![name])),
            }
        }
        for ((fate, why), names) in lists {
            let names = match &names[..] {
                [_, _, ..] if !self.prefix.is_empty() => format!("{{{}}}", names.join(", ")),
                _ => names.join(", "),
            };
            draft.note(fate, &format!("{}{names}", self.prefix), why);
        }
    }

    pub fn leave(self, draft: &mut Draft, why: impl Fn(&str) -> &'static str) {
        self.sort(draft, |_, name, _| Some((Fate::NotImported, why(name))));
    }
}

pub const NO_EQUIVALENT: &str = "no equivalent";
