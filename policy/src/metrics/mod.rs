//! What gpuwarden exports to a monitoring system.

mod formats;
mod health;

pub use formats::{influx, prometheus};
pub use health::{of_leases, of_record, of_summary};
use serde::Serialize;

use crate::text::one_line;

/// The readings of one thing, such as a GPU or a check.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Point {
    subject: &'static str,
    labels: Vec<(&'static str, String)>,
    fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Field {
    name: &'static str,
    #[serde(skip)]
    help: &'static str,
    value: f64,
}

impl Point {
    pub fn new(subject: &'static str) -> Point {
        Point {
            subject,
            labels: Vec::new(),
            fields: Vec::new(),
        }
    }

    /// An empty label is left out, as InfluxDB demands.
    pub fn label(mut self, name: &'static str, value: impl ToString) -> Point {
        let value = one_line(&value.to_string(), 200);
        self.labels
            .extend((!value.is_empty()).then_some((name, value)));
        self
    }

    /// A reading that is unavailable is left out, never shown as 0.
    pub fn field(
        mut self,
        name: &'static str,
        help: &'static str,
        value: impl Into<Option<f64>>,
    ) -> Point {
        let value = value.into().filter(|value| value.is_finite());
        self.fields
            .extend(value.map(|value| Field { name, help, value }));
        self
    }
}
