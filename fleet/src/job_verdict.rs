//! Whether a fault hit a job, from what Slurm keeps of the job. It asks no node.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::slurm::conf::Settings;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::job::comment::{self, Entry, Kind};
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::paths::HEALTHCHECK;
use gpuwarden_policy::text::one_line;
use serde::Serialize;

const SQUEUE_FORMAT: &str = "JobID:|,ArrayJobID:|,ArrayTaskID:|,HetJobID:|,HetJobOffset:|,State:|,NodeList:|,StartTime:|,EndTime:|,RestartCnt:|,admin_comment:";
const SACCT_FORMAT: &str = "JobIDRaw,JobID,State,NodeList,Start,End,AdminComment,SystemComment";

/// Seconds. A health check needs this long to find and confirm most faults.
const SOON_AFTER: u64 = 900;

/// One argument of a command may have 128 KiB.
const MOST_IDS: usize = 5000;

/// One job, one task of an array, or one component of a heterogeneous job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Known {
    pub job: String,
    pub state: String,
    /// Those of its latest run. Empty if it has none.
    pub nodes: String,
    pub runs: u32,
    /// The verdicts of all its runs.
    pub verdicts: Vec<Entry>,
    /// sacct answers, although it may not have heard of a new job yet.
    #[serde(skip)]
    pub has_accounting: bool,
    /// Its start and its end in seconds since 1970, where Slurm gives them.
    #[serde(skip)]
    pub times: [Option<u64>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Hardware,
    Node,
    Possible,
    Program,
    /// Its last run was refused a bad node.
    KeptOff,
    NoFaultFound,
    NotKnown,
}

impl Answer {
    pub fn verdict(self) -> Verdict {
        match self {
            Answer::Hardware | Answer::Node | Answer::KeptOff => Verdict::Fail,
            Answer::Possible => Verdict::Warn,
            Answer::Program | Answer::NoFaultFound => Verdict::Pass,
            Answer::NotKnown => Verdict::Error,
        }
    }
}

impl Known {
    fn add(&mut self, comments: &str) {
        for entry in comment::entries(comments) {
            if !self.verdicts.iter().any(|own| own.is_same(&entry)) {
                self.verdicts.push(entry);
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        ![
            "PENDING",
            "REQUEUED",
            "CONFIGURING",
            "RUNNING",
            "SUSPENDED",
            "COMPLETING",
        ]
        .contains(&&*self.state)
    }

    /// The answer, and for "not known" the reason. `drains` is from [`drains`].
    pub fn answer(&self, watch: &Watch, drains: &BTreeMap<String, u64>) -> (Answer, String) {
        let [start, end] = self.times;
        let is_near =
            |time: u64| start <= Some(time) && end.is_none_or(|end| time < end + SOON_AFTER);
        let is_its = |(node, time): &(&String, &u64)| {
            is_near(**time) && hostlist::contains(&self.nodes, node).unwrap_or(false)
        };
        let drained = hostlist::fold(drains.iter().filter(is_its).map(|(node, _)| node));
        let not_known = |why: &str| (Answer::NotKnown, why.to_owned());
        let answer = match self.verdicts.iter().map(|entry| entry.kind).max() {
            Some(Kind::Hardware) => Answer::Hardware,
            Some(Kind::Node) => Answer::Node,
            Some(Kind::Possible | Kind::Preflight) => Answer::Possible,
            _ if self
                .verdicts
                .iter()
                .any(|it| it.kind == Kind::KeptOff && it.run == self.runs)
                && self.has_ended() =>
            {
                Answer::KeptOff
            }
            _ if self.nodes.is_empty() => return not_known("it has not run"),
            _ if ["NODE_FAIL", "BOOT_FAIL"].contains(&&*self.state) => {
                return not_known("Slurm lost one of its nodes, which could then report nothing");
            }
            _ if self
                .verdicts
                .iter()
                .any(|entry| entry.kind == Kind::Program) =>
            {
                Answer::Program
            }
            _ if self.state == "COMPLETING" => {
                return not_known("its nodes are still being checked");
            }
            _ if self.has_ended() && !self.has_accounting => {
                return not_known(
                    "without slurmdbd, Slurm keeps no verdict from a job's end; see the end of its output",
                );
            }
            _ if !drained.is_empty() && self.state != "COMPLETED" && self.has_ended() => {
                return not_known(&format!(
                    "no verdict is on record, but {drained} was drained for a fault during the job or soon after it"
                ));
            }
            _ => match watch {
                Watch::None(why) => {
                    return not_known(&format!("no verdict is on record, but {why}"));
                }
                Watch::WhileRunning if self.has_ended() && self.state != "COMPLETED" => {
                    return not_known(
                        "no verdict is on record, but nodes are not checked at a job's end here (jobs.check)",
                    );
                }
                _ => Answer::NoFaultFound,
            },
        };
        (answer, String::new())
    }
}

/// The jobs in the output of sacct and of squeue. The controller's word is the newer. A line that
/// names no job belongs to a comment with a newline in it.
pub fn parse(sacct: &str, squeue: &str) -> Vec<Known> {
    let mut jobs = BTreeMap::<u32, Known>::new();
    let nodes = |text: &str| {
        if text == "None assigned" {
            String::new()
        } else {
            one_line(text, usize::MAX)
        }
    };
    let mut last = None;
    for line in sacct.lines() {
        let fields = Vec::from_iter(line.splitn(7, '|'));
        if let [id, name, state, list, start, end, _] = fields[..]
            && let Ok(id) = id.parse()
        {
            let job = jobs.entry(*last.insert(id)).or_default();
            (job.job, job.nodes) = (one_line(name, 100), nodes(list));
            job.times = [start, end].map(|time| time.parse().ok());
            job.runs += 1;
            // "CANCELLED by 4001"
            job.state = one_line(state.split(' ').next().unwrap_or_default(), 30);
        }
        last.and_then(|id| jobs.get_mut(&id))
            .into_iter()
            .for_each(|job| job.add(line));
    }
    last = None;
    for line in squeue.lines() {
        let fields = Vec::from_iter(line.splitn(11, '|').map(str::trim));
        if let [
            id,
            array,
            task,
            het_job,
            offset,
            state,
            list,
            start,
            end,
            restarts,
            _,
        ] = fields[..]
            && let Ok(id) = id.parse()
        {
            let job = jobs.entry(*last.insert(id)).or_default();
            job.runs = restarts
                .parse::<u32>()
                .map_or(job.runs, |it| it.saturating_add(1));
            job.times = [start, end].map(|time| time.parse().ok());
            let name = match (task, het_job) {
                ("N/A", "N/A") => id.to_string(),
                ("N/A", _) => format!("{het_job}+{offset}"),
                _ if task.parse::<u32>().is_ok() => format!("{array}_{task}"),
                _ => format!("{array}_[{task}]"),
            };
            (job.job, job.state, job.nodes) =
                (one_line(&name, 100), one_line(state, 30), nodes(list));
        }
        last.and_then(|id| jobs.get_mut(&id))
            .into_iter()
            .for_each(|job| job.add(line));
    }
    let mut jobs = Vec::from_iter(jobs.into_values());
    // When one node fails, the programs on the others break too.
    for Known { verdicts, .. } in &mut jobs {
        let hit = Vec::from_iter(
            verdicts
                .iter()
                .filter(|it| it.kind >= Kind::Node)
                .map(|it| it.run),
        );
        verdicts.retain(|it| it.kind != Kind::Program || !hit.contains(&it.run));
    }
    jobs.sort_by_key(|job| (job.job.len(), job.job.clone()));
    jobs
}

/// `12`, `12_3` or `12+1`.
pub fn require_id(name: &str) -> Result<()> {
    let parts = Vec::from_iter(name.split(['_', '+']));
    let is_number = |part: &&str| part.parse::<u32>().is_ok();
    ensure!(
        parts.len() <= 2 && parts.iter().all(is_number),
        "{:?} is not a job id like 1234, 1234_7 or 1234+1",
        one_line(name, 40)
    );
    Ok(())
}

/// What Slurm has of the job, and the errors of the commands that gave nothing.
pub fn look_up(slurm: Commands, name: &str) -> (Vec<Known>, Vec<anyhow::Error>) {
    let mut errors = Vec::new();
    let mut or_none = |outcome: Result<String>| {
        outcome
            .map_err(|error| errors.push(error))
            .unwrap_or_default()
    };
    let squeue = or_none(slurm.jobs(&["--states=all", "-j", name, "-O", SQUEUE_FORMAT]));
    // For some seconds, accounting knows a new task or component only by its own id.
    let whole = name.split(['_', '+']).next().unwrap_or(name);
    let own_ids = squeue
        .lines()
        .filter_map(|line| Some(line.split_once('|')?.0.trim()));
    let own_ids = own_ids
        .filter(|id| id.parse::<u32>().is_ok())
        .take(MOST_IDS);
    let ids = Vec::from_iter([whole].into_iter().chain(own_ids)).join(",");
    let sacct = slurm.accounted_jobs(&ids, SACCT_FORMAT, true);
    let has_accounting = sacct.is_ok();
    let mut jobs = parse(&or_none(sacct), &squeue);
    jobs.iter_mut()
        .for_each(|job| job.has_accounting = has_accounting);
    if name != whole {
        let is_known = jobs.iter().any(|job| job.job == name);
        jobs.retain(|job| job.job == if is_known { name } else { whole });
    }
    (jobs, errors)
}

/// When a fault that the nodes find reaches a job's verdict.
#[derive(Clone, Copy, Debug)]
pub enum Watch {
    Always,
    /// Only the health check looks, so it misses a job that a fault has ended.
    WhileRunning,
    /// With the reason.
    None(&'static str),
}

impl Watch {
    /// `own` is this host's config.
    pub fn of(slurm: Commands, own: Option<&gpuwarden_policy::config::Settings>) -> Watch {
        let runs_health_check = |it: Settings| {
            it.get("HealthCheckProgram")
                .is_some_and(|path| path.ends_with(HEALTHCHECK))
        };
        Watch::None(match own {
            None => {
                "this host has no gpuwarden config that says whether the nodes report faults to jobs"
            }
            Some(own) if !own.tells_jobs() => {
                "gpuwarden does not report faults to jobs here (drain.dry_run or jobs.tell)"
            }
            Some(own) if own.checks_at_jobs() => return Watch::Always,
            _ if slurm.settings().is_ok_and(runs_health_check) => return Watch::WhileRunning,
            _ => "gpuwarden runs neither at a job's end nor as Slurm's health check",
        })
    }
}

/// The nodes that gpuwarden holds drained, each with the time of its reason.
pub fn drains(slurm: Commands) -> BTreeMap<String, u64> {
    let listed = slurm.nodes(
        "NodeList:|,TimeStamp:|,StateComplete:|,Reason:",
        &["--states=drain"],
    );
    let drain = |line: &str| {
        let [node, time, state, reason] = Vec::from_iter(line.splitn(4, '|').map(str::trim))[..]
        else {
            return None;
        };
        NodeState::new(state, reason).own_drain()?;
        Some((node.to_owned(), time.parse().ok()?))
    };
    listed
        .unwrap_or_default()
        .lines()
        .filter_map(drain)
        .collect()
}
