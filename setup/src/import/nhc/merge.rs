//! Two lines of an nhc.conf that set the same key, both of which must hold.

use gpuwarden_checks::host::Floor;
use gpuwarden_policy::units::Size;
use toml::{Table, Value};

use super::Demand;
use crate::import::{Draft, Fate};

/// Merges one line's keys into `table`. `general` has the keys for all nodes, which `table` overrides.
pub fn add(table: &mut Table, demand: &Demand, general: Option<&Table>, draft: &mut Draft) {
    merge(table, &demand.keys, general, &mut |key| {
        let why = format!("another line for the same nodes sets {key}, which takes one value");
        draft.note(Fate::NotImported, &demand.subject, &why);
    });
}

fn merge(table: &mut Table, more: &Table, general: Option<&Table>, clash: &mut impl FnMut(&str)) {
    for (key, new) in more {
        let inherited = general.and_then(|general| general.get(key));
        if let Value::Table(more) = new {
            if let Value::Table(inner) = table.entry(key).or_insert(Table::new().into()) {
                merge(inner, more, inherited.and_then(Value::as_table), clash);
            }
            continue;
        }
        match table
            .get(key)
            .or(inherited)
            .map_or(Some(new.clone()), |old| both(key, old, new))
        {
            Some(value) => drop(table.insert(key.clone(), value)),
            None => clash(key),
        }
    }
}

fn both(key: &str, old: &Value, new: &Value) -> Option<Value> {
    Some(match (old, new) {
        _ if old == new => old.clone(),
        (Value::Array(old), Value::Array(new)) if key == "units" => {
            let added = new.iter().filter(|unit| !old.contains(unit));
            Value::Array(old.iter().chain(added).cloned().collect())
        }
        _ if key == "read_only" => false.into(),
        _ if key.starts_with("min_") => {
            let ((is_share, first), (is_also_share, second)) = (height(old)?, height(new)?);
            (is_share == is_also_share)
                .then_some(if second > first { new } else { old })?
                .clone()
        }
        _ => return None,
    })
}

/// Whether a minimum is a percentage, and its number.
fn height(value: &Value) -> Option<(bool, f64)> {
    match value {
        Value::Integer(count) => Some((false, *count as f64)),
        _ => match value.as_str()?.parse::<Floor<Size>>().ok()? {
            Floor::Amount(size) => Some((false, size.0 as f64)),
            Floor::Percent(percent) => Some((true, percent)),
        },
    }
}
