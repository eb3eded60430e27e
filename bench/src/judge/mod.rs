//! Judging a run of a collective, by either engine.

mod outcome;
mod speed;

use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::machine::Machine;
use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::units::Rate;

use crate::nccl_tests::Run;

/// What a run's speed is compared with.
#[derive(Clone, Copy, Debug, Default)]
pub enum Against<'a> {
    #[default]
    Nothing,
    /// Nothing, because no profile fits this node and its GPUs.
    UnknownMachine {
        gpus: u32,
    },
    /// One figure, at each table's largest size.
    Busbw(Rate),
    Machine(&'a Machine),
}

/// The standard to judge by, and what to assume where the log is silent.
#[derive(Clone, Debug, Default)]
pub struct Standard<'a> {
    pub against: Against<'a>,
    pub collective: Option<Collective>,
    pub nodes: Option<u32>,
    /// Variables that the run had beyond the machine's own.
    pub env: Env,
}

pub fn judge(run: &Run, standard: &Standard) -> Finding {
    let collectives = collectives(run, standard.collective);
    let mut finding =
        outcome::fault(run).unwrap_or_else(|| speed::judge(run, &collectives, standard));
    if finding.subject.is_empty() {
        finding.subject = match (&collectives[..], &run.program) {
            ([only], _) => only.to_string(),
            (_, Some(program)) => program.clone(),
            _ => "nccl-tests".to_owned(),
        };
    }
    finding.node = hosts(run);
    finding
}

/// The collective that the run is known to be, or else all that it could be.
fn collectives(run: &Run, given: Option<Collective>) -> Vec<Collective> {
    use Collective::{AllGather, AllReduce, Broadcast, Reduce, ReduceScatter};
    if let Some(named) = run.named_collective() {
        return vec![named];
    }
    let possible = run
        .largest()
        .map(|row| row.possible_collectives(run.ranks.count));
    let possible = possible.unwrap_or_default();
    // `--collective` covers every table of a log, so ignore it where the figures rule it out.
    let ruled_out = |given: &Collective| {
        let has_one_shape = matches!(
            given,
            AllReduce | AllGather | ReduceScatter | Broadcast | Reduce
        );
        has_one_shape && !possible.is_empty() && !possible.contains(given)
    };
    match given.filter(|given| !ruled_out(given)) {
        Some(given) => vec![given],
        None => possible,
    }
}

fn hosts(run: &Run) -> Option<String> {
    const SHOWN: usize = 4;
    let hosts = &run.ranks.hosts;
    let shown: Vec<&str> = hosts.iter().take(SHOWN).map(String::as_str).collect();
    match hosts.len() {
        0 => None,
        1..=SHOWN => Some(shown.join(",")).filter(|names| !names.is_empty()),
        all => Some(format!("{} and {} more", shown.join(","), all - SHOWN)),
    }
}
