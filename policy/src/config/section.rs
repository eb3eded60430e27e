//! The sections of the config that belong to a check or a command, and so to another crate.

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::de::DeValue;
use toml::{Spanned, Table};

pub trait Section: Default + DeserializeOwned + Any + Send + Sync {
    const KEY: &str;

    /// For what shows only once the files are merged. The error begins with the key that it is about.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

type Parsed = Arc<dyn Any + Send + Sync>;

/// How to read one [`Section`]. A program passes those that it needs to [`Config::resolve`](super::Config::resolve).
#[derive(Clone, Copy)]
pub struct SectionKind {
    pub(super) key: &'static str,
    /// Parses it as it stands in one file, so that an error has a line.
    pub(super) check: fn(Spanned<DeValue>) -> Result<(), toml::de::Error>,
    /// The flag asks for [`Section::validate`] too.
    parse: fn(&Table, bool) -> Result<Parsed>,
}

impl SectionKind {
    pub const fn of<T: Section>() -> SectionKind {
        SectionKind {
            key: T::KEY,
            check: |written| T::deserialize(written.into_deserializer()).map(drop),
            parse: |merged, is_whole| {
                let section: T = merged
                    .get(T::KEY)
                    .cloned()
                    .map_or(Ok(T::default()), toml::Value::try_into)?;
                if is_whole {
                    section.validate()?;
                }
                Ok(Arc::new(section))
            },
        }
    }

    /// Checks the keys that this section has in a config that is not complete yet.
    pub fn check_keys(&self, config: &Table) -> Result<()> {
        (self.parse)(config, false).map(drop)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Sections(Vec<Parsed>);

impl Sections {
    pub fn parse(kinds: &[SectionKind], merged: &Table) -> Result<Sections> {
        kinds
            .iter()
            .map(|kind| (kind.parse)(merged, true))
            .collect::<Result<_>>()
            .map(Sections)
    }

    pub fn get<T: Section>(&self) -> &T {
        let found = self.0.iter().find_map(|section| section.downcast_ref());
        found.unwrap_or_else(|| panic!("the config was read without its [{}] section", T::KEY))
    }
}
