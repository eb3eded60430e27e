//! Where a value came from: a file's line, a built-in profile or a default.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use gpuwarden_policy::config::Source;
use gpuwarden_policy::config::layers::NodeSection;
use gpuwarden_policy::machine::{Catalog, Limit, Machine};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "origin", rename_all = "lowercase")]
pub enum Origin {
    Default,
    Detected,
    Profile {
        profile: String,
    },
    File {
        #[serde(flatten)]
        place: Place,
        /// The hostlist of the section that it stands in.
        section: Option<String>,
    },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Default => f.write_str("default"),
            Origin::Detected => f.write_str("detected"),
            Origin::Profile { profile } => write!(f, "built-in profile {profile}"),
            Origin::File { place, section } => {
                place.fmt(f)?;
                section
                    .iter()
                    .try_for_each(|hosts| write!(f, ", for {hosts}"))
            }
        }
    }
}

type Node<'a> = Spanned<DeValue<'a>>;

struct Document<'a> {
    name: &'a str,
    root: Node<'a>,
    newlines: Vec<usize>,
}

/// One `[machines.NAME]` table.
struct Amendment<'a> {
    source: usize,
    keys: Node<'a>,
}

/// A value as it stands in a file.
pub(super) struct Written {
    pub place: Place,
    /// Empty unless it is a string.
    pub text: String,
}

pub(super) struct Origins<'a> {
    documents: Vec<Document<'a>>,
    /// The tables that change each profile, each with its position among all such tables.
    amendments: BTreeMap<String, Vec<(usize, Amendment<'a>)>>,
    machines: &'a Catalog,
}

/// Follows a key into a document. The items of a list are named by their index.
fn descend<'n, 'a>(node: &'n Node<'a>, key: &[&str]) -> Option<&'n Node<'a>> {
    key.iter()
        .try_fold(node, |node, part| match node.get_ref() {
            DeValue::Array(items) => items.get(part.parse::<usize>().ok()?),
            other => other.get(*part),
        })
}

fn own_name(machines: &Catalog, name: &str) -> String {
    let found = machines.find(name);
    found.map_or(name, |machine| &machine.name).to_owned()
}

impl<'a> Origins<'a> {
    pub fn new(sources: &'a [Source], machines: &'a Catalog) -> Result<Origins<'a>> {
        let (mut documents, mut all) = (Vec::new(), Vec::new());
        for (source, Source { name, text }) in sources.iter().enumerate() {
            let table = DeTable::parse(text)?;
            let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
            let profiles = descend(&root, &["machines"]).and_then(|node| node.get_ref().as_table());
            let mut profiles: Vec<_> = profiles.into_iter().flatten().collect();
            profiles.sort_by_key(|(name, _)| name.span().start);
            all.extend(profiles.into_iter().map(|(name, keys)| {
                let keys = keys.clone();
                (
                    own_name(machines, name.get_ref()),
                    Amendment { source, keys },
                )
            }));
            let newlines = text.match_indices('\n').map(|(at, _)| at).collect();
            documents.push(Document {
                name,
                root,
                newlines,
            });
        }
        let mut amendments = BTreeMap::<_, Vec<_>>::new();
        for (rank, (name, amendment)) in all.into_iter().enumerate() {
            amendments.entry(name).or_default().push((rank, amendment));
        }
        Ok(Origins {
            documents,
            amendments,
            machines,
        })
    }

    fn written(&self, source: usize, node: &Node) -> Written {
        let Document { name, newlines, .. } = &self.documents[source];
        let line = newlines.partition_point(|at| *at < node.span().start) + 1;
        Written {
            place: Place {
                file: name.to_string(),
                line,
            },
            text: node.get_ref().as_str().unwrap_or_default().to_owned(),
        }
    }

    fn find(&self, source: usize, key: &[&str]) -> Option<Place> {
        let node = descend(&self.documents[source].root, key)?;
        Some(self.written(source, node).place)
    }

    /// Where a key of a node section is set. An empty key gives the place of the section itself.
    pub fn in_section(&self, section: &NodeSection, key: &[&str]) -> Option<Place> {
        self.find(section.source, &[&["nodes", &section.hosts], key].concat())
    }

    /// Where a setting comes from, for a node that has these sections.
    pub fn of_setting(&self, sections: &[&NodeSection], key: &[&str]) -> Origin {
        let own = sections.iter().rev().find_map(|section| {
            Some((self.in_section(section, key)?, Some(section.hosts.clone())))
        });
        let mut files = (0..self.documents.len()).rev();
        let found = own.or_else(|| Some((files.find_map(|source| self.find(source, key))?, None)));
        found.map_or(Origin::Default, |(place, section)| Origin::File {
            place,
            section,
        })
    }

    /// What `pick` finds in the last table that went into the profile, or else the name of the
    /// built-in profile that it grew from.
    fn trace<'n>(
        &'n self,
        machine: &Machine,
        pick: impl Fn(&'n Node<'a>) -> Option<&'n Node<'a>>,
    ) -> Result<(usize, &'n Node<'a>), String> {
        let (mut name, mut before) = (machine.name.clone(), usize::MAX);
        loop {
            let own = self.amendments.get(&name).into_iter().flatten();
            let Some((rank, amendment)) = own.rev().find(|(rank, _)| *rank < before) else {
                return Err(name);
            };
            if let Some(node) = pick(&amendment.keys) {
                return Ok((amendment.source, node));
            }
            let base = descend(&amendment.keys, &["base"]).and_then(|base| base.get_ref().as_str());
            name = base.map_or(name, |base| own_name(self.machines, base));
            before = *rank;
        }
    }

    /// The error is the name of the built-in profile that has the value.
    pub fn in_profile(&self, machine: &Machine, key: &[&str]) -> Result<Written, String> {
        let (source, node) = self.trace(machine, |keys| descend(keys, key))?;
        Ok(self.written(source, node))
    }

    /// Like [`in_profile`](Self::in_profile), for a key of one of its limits.
    pub fn in_limit(
        &self,
        machine: &Machine,
        limit: &Limit,
        key: &[&str],
    ) -> Result<Written, String> {
        // The limit's `env` now includes the profile's, so the written one need only be a subset.
        let is_it = |node: &&Node| {
            Limit::deserialize((*node).clone().into_deserializer()).is_ok_and(|written| {
                let is_kept = |(name, value)| limit.env.get(name) == Some(value);
                let env = limit.env.clone();
                written.env.iter().all(is_kept) && Limit { env, ..written } == *limit
            })
        };
        let (source, node) = self.trace(machine, |keys| {
            descend(keys, &["limits"])?
                .get_ref()
                .as_array()?
                .iter()
                .find(is_it)
        })?;
        Ok(self.written(source, descend(node, key).unwrap_or(node)))
    }
}

impl From<Result<Written, String>> for Origin {
    fn from(traced: Result<Written, String>) -> Origin {
        match traced {
            Ok(Written { place, .. }) => Origin::File {
                place,
                section: None,
            },
            Err(profile) => Origin::Profile { profile },
        }
    }
}
