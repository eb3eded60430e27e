//! Config sections that are defined in another crate, beside the check or command that uses them.

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::de::DeValue;
use toml::{Spanned, Table};

pub trait Section: Default + DeserializeOwned + Any + Send + Sync {
    const KEY: &str;

    /// Checks what can be checked only after the files are merged. An error must begin with its key.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

type Parsed = Arc<dyn Any + Send + Sync>;

/// How to read one [`Section`]. A program passes those that it needs to
/// [`Config::resolve`](super::Config::resolve).
#[derive(Clone, Copy)]
pub struct SectionKind {
    pub(super) key: &'static str,
    /// Parses the section from a single file, so that an error can give a line number.
    pub(super) check: fn(Spanned<DeValue>) -> Result<(), toml::de::Error>,
    /// Parses the merged section. If the flag is true, it also calls [`Section::validate`].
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
