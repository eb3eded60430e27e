//! Keeps a job off a bad node, gives it the node settings that it asks for, or refuses it.

mod admission;
pub mod asked;
mod delivery;
mod protection;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use gpuwarden_host::hook::{self, Caller};
use gpuwarden_host::job::handover::Start;
use gpuwarden_host::{config, node};
use gpuwarden_policy::job::Job;
use gpuwarden_policy::notice::Notice;
use protection::Protection;

fn main() -> ExitCode {
    hook::main("gpuwarden-prolog", env!("CARGO_PKG_DESCRIPTION"), prepare)
}

fn prepare(job: &Job, caller: Caller) -> Result<()> {
    let began = Instant::now();
    if delivery::is_already_refused(job, caller) {
        return Ok(());
    }
    let sources = config::unchecked_sources();
    let protection = Protection::new(job, caller, &sources);
    let refuse = |why: &str| delivery::deliver(job, caller, &Notice::refusal(&node::name(), why));
    let mut lines = match protection.check_node() {
        Start::Run(lines) => lines,
        Start::Gone => return Ok(()),
        Start::Refuse(why) => return refuse(&why),
    };
    match admission::admit(job, &sources, protection.settings.as_ref())? {
        Some(notice) if notice.refused => return delivery::deliver(job, caller, &notice),
        notice => lines.extend(notice.map(|notice| notice.fact().to_owned())),
    }
    // The pre-flight comes last, as it needs the job's sidecars and must not meet a driver reload.
    match protection.preflight(began) {
        Start::Run(more) => lines.extend(more),
        Start::Gone => return Ok(()),
        Start::Refuse(why) => return refuse(&why),
    }
    match lines.is_empty() {
        true => Ok(()),
        false => delivery::deliver(job, caller, &Notice::information(&lines)),
    }
}
