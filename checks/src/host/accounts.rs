//! The ids of users and groups.

use anyhow::{Context, Result};
use gpuwarden_host::command::Programs;
use gpuwarden_host::node;
use gpuwarden_policy::values::{LONGEST_PASSIVE, Paths};

/// The id of `name` in the text of /etc/passwd or /etc/group.
pub fn id_in(table: &str, name: &str) -> Option<u32> {
    table.lines().find_map(|line| {
        let mut fields = line.split(':');
        fields.next().filter(|own| *own == name)?;
        fields.nth(1)?.parse().ok()
    })
}

/// The lowest uid that a person can have, from the text of /etc/login.defs. Those below it belong
/// to the system.
pub fn first_user_id(login_defs: &str) -> u32 {
    let setting = |line: &str| line.trim().strip_prefix("UID_MIN")?.trim().parse().ok();
    let first = login_defs.lines().rev().find_map(setting);
    first.filter(|first| *first > 0).unwrap_or(1000)
}

/// `database` is `passwd` or `group`. This may wait for a directory server, so only a child calls it.
pub fn id_of(database: &str, name: &str) -> Result<u32> {
    let is_local = || id_in(&node::attribute(format!("/etc/{database}")), name);
    let from_directory = || {
        let programs = Programs::new(&Paths::default(), LONGEST_PASSIVE);
        id_in(&programs.run("getent", &[database, "--", name]).ok()?, name)
    };
    (name.parse().ok().or_else(is_local).or_else(from_directory))
        .with_context(|| format!("`getent {database}` does not know {name:?}"))
}
