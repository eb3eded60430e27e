//! One config file.

use anyhow::{Error, Result, anyhow};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::diagnosis;

#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub(super) fn parse(&self) -> Result<Spanned<DeValue<'_>>> {
        let table = DeTable::parse(&self.text).map_err(|error| self.explain(error))?;
        Ok(Spanned::new(
            table.span(),
            DeValue::Table(table.into_inner()),
        ))
    }

    pub(super) fn explain(&self, error: toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        self.fault(offset, diagnosis::explain(error.message()))
    }

    pub(super) fn fault(&self, offset: usize, what: impl std::fmt::Display) -> Error {
        let before = self.text.bytes().take(offset);
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("{}:{line}: {what:#}", self.name)
    }
}
