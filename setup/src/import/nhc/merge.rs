//! Two lines of an nhc.conf that set the same key, both of which must hold.

use gpuwarden_checks::host::{Floor, Load, Patterns};
use gpuwarden_policy::units::{Rate, Size, Span};
use toml::{Table, Value};

use super::Demand;
use crate::import::{Draft, Fate};

/// Merges one line's keys into `table`. `general` has the keys for all nodes, which `table` overrides.
pub fn add(table: &mut Table, demand: &Demand, general: Option<&Table>, draft: &mut Draft) {
    let clash = |earlier| contradiction(earlier, &demand.keys);
    if let Some(key) = clash(table).or(general.and_then(clash)) {
        let why =
            format!("another line for the same nodes sets {key}, and no node could pass both");
        return draft.note(Fate::NotImported, &demand.subject, &why);
    }
    merge(table, &demand.keys, general, &mut |key| {
        let why = format!("another line for the same nodes sets {key}, which takes one value");
        draft.note(Fate::NotImported, &demand.subject, &why);
    });
}

/// A limit of `earlier` that lies on the wrong side of its counterpart in `more`.
fn contradiction<'t>(earlier: &'t Table, more: &Table) -> Option<&'t String> {
    let (earlier, more) = (earlier.get("host")?.as_table()?, more.get("host")?);
    let is_crossed = |(key, own): &(&String, &Value)| {
        let (least, most) = match key.split_once('_')? {
            ("min", what) => (*own, more.get(format!("max_{what}"))?),
            ("max", what) => (more.get(format!("min_{what}"))?, *own),
            _ => return None,
        };
        Some(height(least)?.1 > height(most)?.1)
    };
    let found = earlier.iter().find(|limit| is_crossed(limit) == Some(true));
    found.map(|(key, _)| key)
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
        (Value::Array(old), Value::Array(new)) if key != "run" => {
            let added = new.iter().filter(|item| !old.contains(item));
            let all = Vec::from_iter(old.iter().chain(added).cloned());
            (all.len() <= Patterns::MOST || key == "fail_on")
                .then_some(all)?
                .into()
        }
        _ if key == "read_only" => false.into(),
        (Value::String(old), Value::String(new)) if key == "access" => {
            let letters = "rwx"
                .chars()
                .filter(|c| old.contains(*c) || new.contains(*c));
            String::from_iter(letters).into()
        }
        (Value::String(old), Value::String(new)) if key == "mode_includes" => {
            let bits = |mode| u32::from_str_radix(mode, 8).ok();
            format!("{:04o}", bits(old)? | bits(new)?).into()
        }
        _ if key.starts_with("min_") || key.starts_with("max_") || key == "timeout" => {
            let ((unit, first), (other_unit, second)) = (height(old)?, height(new)?);
            let stricter = if (second > first) != key.starts_with("max_") {
                new
            } else {
                old
            };
            (unit == other_unit).then_some(stricter)?.clone()
        }
        _ => return None,
    })
}

/// A limit's unit and its number. Only limits with the same unit can be compared.
fn height(value: &Value) -> Option<(&'static str, f64)> {
    let text = match value {
        Value::Integer(count) => return Some(("", *count as f64)),
        _ => value.as_str()?,
    };
    let size = text.parse::<Floor<Size>>().map(|floor| match floor {
        Floor::Amount(size) => ("B", size.0 as f64),
        Floor::Percent(percent) => ("%", percent),
    });
    let load = text.parse().map(|load| match load {
        Load::Fixed(load) => ("", load),
        Load::PerCore(load) => ("per core", load),
        Load::PerCpu(load) => ("per cpu", load),
    });
    let rate = text.parse().map(|rate: Rate| ("GB/s", rate.0));
    let span = text.parse().map(|span: Span| ("s", span.0.as_secs_f64()));
    let zero = (text == "0B").then_some(("B", 0.0));
    size.or(load).or(rate).or(span).ok().or(zero)
}
