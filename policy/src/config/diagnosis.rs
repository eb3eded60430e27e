//! Rewords the TOML parser's errors for an administrator.

use crate::text::{nearest, one_line};

pub fn explain(message: &str) -> String {
    // serde writes: unknown field `dryrun`, expected one of `dry_run`, `max_nodes`
    let mut quoted = message.split('`').skip(1).step_by(2);
    let kind = [("unknown field", "key"), ("unknown variant", "value")]
        .into_iter()
        .find_map(|(start, kind)| message.starts_with(start).then_some(kind));
    let text = match (kind, quoted.next()) {
        (Some(kind), Some(word)) => {
            let valid: Vec<&str> = quoted.collect();
            let closest = nearest(word, valid.iter().copied()).unwrap_or_default();
            let valid = valid.join(", ");
            format!("unknown {kind} `{word}`; did you mean `{closest}`? (valid here: {valid})")
        }
        _ => message.replace("missing field", "missing key"),
    };
    one_line(&text, 400)
}
