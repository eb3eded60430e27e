//! The entries of `host.daemons` and `host.forbidden`.

use anyhow::Result;
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Process, Sighting, Table};
use crate::host::{Pattern, changed_by_a_job, finding};

/// Without `program` or `command`, the entry's own name is that of the process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// For the process's name, or the first word of its command line.
    #[serde(deserialize_with = "not_negated")]
    pub program: Option<Pattern>,
    /// For the whole command line.
    #[serde(deserialize_with = "not_negated")]
    pub command: Option<Pattern>,
    /// A name or a uid. With a leading `!` it stands for everybody else.
    pub user: Option<String>,
    /// A missing daemon counts even while a job has units stopped.
    pub during_leases: bool,
    pub skip: bool,
}

fn not_negated<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Pattern>, D::Error> {
    match Option::<Pattern>::deserialize(input)? {
        Some(pattern) if pattern.is_negated() => Err(de::Error::custom(
            "a process's pattern cannot be negated; host.forbidden lists what must not run",
        )),
        pattern => Ok(pattern),
    }
}

/// The uid that a rule names, and whether the process must have it or must not.
type Owner = Option<(u32, bool)>;

impl Rule {
    fn owner(&self, uid_of: impl Fn(&str) -> Result<u32>) -> Result<Owner> {
        let owner = |user: &String| match user.strip_prefix('!') {
            Some(other) => Ok((uid_of(other)?, false)),
            None => Ok((uid_of(user)?, true)),
        };
        self.user.as_ref().map(owner).transpose()
    }

    /// Whether the name alone is a match, which is quick to read and cannot hang.
    fn fits_name(&self, key: &str, name: &str) -> bool {
        match (&self.program, &self.command) {
            (None, None) => name == key || (name.len() == 15 && key.starts_with(name)),
            (Some(program), None) => program.finds(name),
            (_, Some(_)) => false,
        }
    }

    fn fits_command(&self, process: &Process) -> bool {
        let is_program = |p: &Pattern| p.finds(process.name()) || p.finds(process.first_word());
        (self.program.is_some() || self.command.is_some())
            && self.program.as_ref().is_none_or(is_program)
            && (self.command.as_ref()).is_none_or(|p| p.finds(process.command()))
            && !process.is_our_child()
    }

    /// Any user can start a setuid program under any name, so then only its file says what it is.
    fn is_disguised(&self, key: &str, process: &Process) -> bool {
        let program = process.program();
        let fits = |p: &Pattern| p.finds(&program.path) || p.finds(program.name());
        let is_itself = match self.program.as_ref().or(self.command.as_ref()) {
            Some(pattern) => fits(pattern),
            None => program.name() == key,
        };
        program.is_setuid && !is_itself
    }

    /// The daemon's process. Unless the rule names its user, it must belong to the system.
    pub fn find_daemon(
        &self,
        key: &str,
        table: &Table,
        uid_of: impl Fn(&str) -> Result<u32>,
    ) -> Result<Option<Sighting>> {
        let owner = self.owner(uid_of)?;
        let is_trusted = |uid: u32| match owner {
            Some((own, true)) => uid == own,
            Some((other, false)) => uid != other && uid < table.first_user,
            None => uid < table.first_user,
        };
        let has_owner = |process: &&Process| process.uid().is_some_and(is_trusted);
        let is_genuine = |process: &&Process| {
            let may_start_it = |uid| uid < table.first_user || is_trusted(uid);
            process.is_alive()
                && process.status().is_some_and(|s| may_start_it(s.real_uid))
                && !self.is_disguised(key, process)
                && !is_ssh_session(process)
        };
        let all = || table.processes.iter();
        let by_name = all().filter(|process| self.fits_name(key, process.name()));
        let by_command = all().filter(has_owner).filter(|p| self.fits_command(p));
        let mut found = by_name.filter(has_owner).chain(by_command);
        Ok(found.find(is_genuine).and_then(Sighting::of))
    }

    pub fn find_forbidden(
        &self,
        key: &str,
        table: &Table,
        uid_of: impl Fn(&str) -> Result<u32>,
    ) -> Result<Option<Sighting>> {
        let owner = self.owner(uid_of)?;
        let has_owner = |process: &&Process| {
            owner.is_none_or(|(uid, is_it)| process.uid().is_some_and(|own| (own == uid) == is_it))
        };
        let all = || table.processes.iter().filter(has_owner);
        let by_name = all().filter(|process| self.fits_name(key, process.name()));
        let mut found = by_name.chain(all().filter(|process| self.fits_command(process)));
        Ok(found.find(|p| p.is_alive()).and_then(Sighting::of))
    }
}

/// Each login has a root process of sshd's name, which outlives the daemon.
fn is_ssh_session(process: &Process) -> bool {
    process.name().starts_with("sshd")
        && process.first_word().ends_with(':')
        && !process.command().contains(" [listener]")
}

/// `is_leased` says that a job has had units stopped or commands run, which may have ended it.
pub fn judge_daemon(rule: &Rule, found: Option<&Sighting>, is_leased: bool) -> Finding {
    const ADVICE: Advice = Advice::software(
        Remedy::None,
        "Start it; `systemctl --failed` may say why it ended. If it runs, give its `user` or `command` in host.daemons.",
    );
    let message = match &rule.user {
        Some(user) => format!("is not running as {user}"),
        None => "is not running under a system account".to_owned(),
    };
    match found {
        Some(Sighting { pid, .. }) => finding(
            Verdict::Pass,
            "daemon-running",
            format!("runs as pid {pid}"),
        ),
        None if is_leased && !rule.during_leases => changed_by_a_job(&message),
        None => finding(Verdict::Fail, "daemon-down", message).diagnose(ADVICE),
    }
}

pub fn judge_forbidden(found: Option<&Sighting>) -> Finding {
    const ADVICE: Advice = Advice::software(
        Remedy::None,
        "End the process, or narrow its entry in host.forbidden.",
    );
    let Some(Sighting { pid, uid, name }) = found else {
        return finding(Verdict::Pass, "not-running", "is not running");
    };
    // A user chooses the name, so it comes last, where it cannot imitate a part of the message.
    let message = format!("is forbidden, and runs as pid {pid} of uid {uid}: {name:?}");
    finding(Verdict::Warn, "forbidden-process", message).diagnose(ADVICE)
}
