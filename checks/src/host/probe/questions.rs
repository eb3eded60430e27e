//! Whatever can hang: paths, drivers' files and processes. One child answers it all, since starting
//! a process costs more than the answers do.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use gpuwarden_host::{child, lease};
use gpuwarden_policy::finding::{Advice, Finding, Remedy};
use serde::{Deserialize, Serialize};

use crate::host::accounts::id_of;
use crate::host::devices::{self, DeviceQuery, Link};
use crate::host::processes::{
    Rule, Sighting, Stray, Strays, Table, judge_daemon, judge_forbidden, judge_strays,
};
use crate::host::{Answer, PathQuery, Settings, cannot_tell, judge_path};

#[derive(Serialize, Deserialize)]
enum Question {
    Path(PathQuery),
    Device(DeviceQuery),
    Daemon(String, Rule),
    Forbidden(String, Rule),
    Strays(Strays),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Path(Answer),
    Links(Vec<Link>),
    Process(Option<Sighting>),
    Strays(Vec<Stray>),
    CannotTell(String),
}

fn questions(settings: &Settings) -> Vec<Question> {
    // The search for strays looks at every process, so it goes first and overlaps with the rest.
    let strays = &settings.strays;
    let mut all = Vec::from_iter(strays.is_wanted().then(|| Question::Strays(strays.clone())));
    all.extend(settings.questions().into_iter().map(Question::Path));
    for (table, query) in [
        (&settings.ethernet, DeviceQuery::Ethernet as fn(_) -> _),
        (&settings.infiniband, DeviceQuery::Infiniband),
    ] {
        let listed = table.iter().filter(|(_, device)| !device.skip);
        all.extend(listed.map(|(name, _)| Question::Device(query(name.clone()))));
    }
    for (table, question) in [
        (&settings.daemons, Question::Daemon as fn(_, _) -> _),
        (&settings.forbidden, Question::Forbidden),
    ] {
        let listed = table.iter().filter(|(_, rule)| !rule.skip);
        all.extend(listed.map(|(name, rule)| question(name.clone(), rule.clone())));
    }
    all
}

pub fn ask(
    settings: &Settings,
    is_leased: bool,
    job_owners: &dyn Fn() -> Result<BTreeSet<u32>>,
) -> Result<Vec<Finding>> {
    let questions = questions(settings);
    let was_changing = !settings.daemons.is_empty() && lease::is_changing();
    let replies = child::ask_each::<Reply>("paths", &questions, settings.timeout)?;
    let mut findings = Vec::new();
    for (question, reply) in questions.iter().zip(replies) {
        let found = match (question, reply) {
            (Question::Path(query), reply) => {
                let answer = match reply {
                    Some(Reply::Path(answer)) => answer,
                    _ => Answer::Hung,
                };
                judge_path(settings, query, &answer)
            }
            (Question::Device(query), Some(Reply::Links(links))) => match query {
                DeviceQuery::Ethernet(name) => devices::judge(&settings.ethernet[name], &links),
                DeviceQuery::Infiniband(name) => devices::judge(&settings.infiniband[name], &links),
            },
            (Question::Daemon(_, rule), Some(Reply::Process(found))) => {
                // A reload of the driver stops its daemons for a moment, whatever the rule says.
                let is_changing = found.is_none() && (was_changing || lease::is_changing());
                let rule = Rule {
                    during_leases: rule.during_leases && !is_changing,
                    ..rule.clone()
                };
                judge_daemon(&rule, found.as_ref(), is_leased || is_changing)
            }
            (Question::Forbidden(..), Some(Reply::Process(found))) => {
                judge_forbidden(found.as_ref())
            }
            (Question::Strays(wanted), Some(Reply::Strays(strays))) => {
                findings.extend(judge_strays(wanted, &strays, job_owners));
                continue;
            }
            (_, Some(Reply::CannotTell(why))) => {
                cannot_tell(why, Advice::config("Correct its entry in [host]."))
            }
            _ => cannot_tell(
                format!("there was no answer in {}", settings.timeout),
                Advice::unknown(
                    Remedy::None,
                    "Look for a hung driver or file system in the kernel log, and for processes in state D.",
                ),
            ),
        };
        findings.push(match question {
            Question::Path(_) => found,
            Question::Device(query) => found.about(query.subject()),
            Question::Daemon(name, _) | Question::Forbidden(name, _) => found.about(name),
            Question::Strays(_) => found.about("users' processes"),
        });
    }
    Ok(findings)
}

/// The child's side.
pub fn serve(args: &[String]) -> Result<()> {
    let table = LazyLock::new(Table::read);
    let table = || {
        table
            .as_ref()
            .map_err(|error| anyhow!("cannot list /proc: {error}"))
    };
    let uid_of = |name: &str| id_of("passwd", name);
    let reply = |question: &Question| {
        anyhow::Ok(match question {
            Question::Path(query) => Reply::Path(super::paths::answer(query)),
            Question::Device(query) => Reply::Links(query.read()),
            Question::Daemon(name, rule) => {
                Reply::Process(rule.find_daemon(name, table()?, uid_of)?)
            }
            Question::Forbidden(name, rule) => {
                Reply::Process(rule.find_forbidden(name, table()?, uid_of)?)
            }
            Question::Strays(strays) => Reply::Strays(strays.find(table()?, uid_of)),
        })
    };
    child::answer_each(args, |question| {
        reply(question).unwrap_or_else(|why| Reply::CannotTell(format!("{why:#}")))
    })
}
