//! The environment of a benchmark, and the part of it that decides which limit applies.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};

use crate::text::one_line;

pub type Env = BTreeMap<String, String>;

pub const NVLS: &str = "NCCL_NVLS_ENABLE";
pub const PROTO: &str = "NCCL_PROTO";

/// The variables that decide which limit applies. They disable a transport or an algorithm, or
/// limit NCCL's channels, so even a healthy node is slower with them.
pub const DECISIVE: [&str; 9] = [
    NVLS,
    "NCCL_ALGO",
    PROTO,
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",
    "NCCL_SHM_DISABLE",
    "NCCL_IB_DISABLE",
    "NCCL_MAX_NCHANNELS",
    "NCCL_MAX_CTAS",
];

/// Those of [`DECISIVE`] that matter only in a run on several nodes.
pub const NETWORK_ONLY: [&str; 1] = ["NCCL_IB_DISABLE"];

/// A variable's value as NCCL takes it, or `None` where it is as good as unset.
pub fn effective(env: &Env, name: &str) -> Option<String> {
    let value = env.get(name)?.trim().to_lowercase();
    let is_default = match name {
        NVLS => value != "0",
        // NVLink is all that the built-in limits rely on, and every level but LOC allows it.
        "NCCL_P2P_LEVEL" => value != "loc" && value != "0",
        _ => value.is_empty() || (name.ends_with("_DISABLE") && value == "0"),
    };
    // A plain list of algorithms or protocols is a set.
    if matches!(name, "NCCL_ALGO" | PROTO) && !value.contains(['^', ':']) {
        let mut parts: Vec<&str> = value.split(',').map(str::trim).collect();
        parts.sort_unstable();
        return (!is_default).then(|| parts.join(","));
    }
    (!is_default).then_some(value)
}

/// Forces traffic between the GPUs of one node through the NICs.
pub fn loopback() -> Env {
    let pairs = [
        ("NCCL_P2P_DISABLE", "1"),
        ("NCCL_SHM_DISABLE", "1"),
        (NVLS, "0"),
    ];
    let mut env = rails();
    env.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
    env
}

/// Forces traffic between nodes through the NICs. In a rack such as a GB200's, NCCL would otherwise
/// use NVLink.
pub fn rails() -> Env {
    [("NCCL_MNNVL_ENABLE".to_owned(), "0".to_owned())].into()
}

/// Has NCCL write its settings, and how it started, to this file.
pub fn logging_to(path: &str) -> Env {
    let pairs = [
        ("NCCL_DEBUG", "INFO"),
        ("NCCL_DEBUG_SUBSYS", "INIT,ENV"),
        ("NCCL_DEBUG_FILE", path),
    ];
    pairs
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
}

/// The name and value in NCCL's log message "NAME set by environment to VALUE".
pub fn announced(message: &str) -> Option<(&str, &str)> {
    let (name, value) = message.split_once(" set by environment to ")?;
    Some((name, value.trim_end().trim_end_matches('.')))
}

/// Records a variable from a log. Their number is capped, but those in [`DECISIVE`] are always kept.
pub fn note(env: &mut Env, name: &str, value: &str) {
    const MOST_VARIABLES: usize = 256;
    if env.len() < MOST_VARIABLES || DECISIVE.contains(&name) {
        env.insert(one_line(name, 100), one_line(value, 200));
    }
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// `base` with `over` applied on top. An empty value removes the variable.
pub fn overlaid(base: &Env, over: &Env) -> Env {
    let mut env = base.clone();
    env.extend(over.clone());
    env.retain(|_, value| !value.is_empty());
    env
}

/// Takes `NCCL_NVLS_ENABLE = 0` as well as `"0"`.
pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Env, D::Error> {
    let entry = |(name, value): (String, toml::Value)| match value {
        _ if !is_name(&name) => Err(de::Error::custom(format!(
            "{name:?} is not a variable's name"
        ))),
        toml::Value::String(text) => Ok((name, text)),
        toml::Value::Integer(number) => Ok((name, number.to_string())),
        _ => Err(de::Error::custom(format!(
            "{name} must be a string or a whole number"
        ))),
    };
    toml::Table::deserialize(input)?
        .into_iter()
        .map(entry)
        .collect()
}
