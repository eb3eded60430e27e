//! What the controller knows of a job that is to be told, requeued or tested.

use std::collections::BTreeSet;

use super::is_part_of_gpu;
use crate::hostlist;

/// For `squeue --Format`. Only the last field is free text. The job's owner chooses its name,
/// so that is cut to the length of [`OWN_JOBS`], which is too short to forge a line.
pub const DETAILS_FORMAT: &str = "JobID:|,ArrayJobID:|,ArrayTaskID:|,HetJobID:|,HetJobOffset:|,\
    State:|,BatchFlag:|,Requeue:|,RestartCnt:|,UserID:|,GroupID:|,NodeList:|,\
    tres-per-job:|,tres-per-node:|,tres-per-socket:|,tres-per-task:|,Name:10";

/// How the names of the jobs of sweeps and retests begin.
pub const OWN_JOBS: &str = "gpuwarden-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Details {
    pub id: u32,
    /// How to name it alone to scontrol: `12`, `12_3` for a task of an array, or `12+1` for a
    /// component of a heterogeneous job.
    pub name: String,
    /// The id of the heterogeneous job that it is a component of.
    pub het_job: Option<u32>,
    /// It has its nodes, and has been neither ended nor requeued.
    pub is_running: bool,
    pub has_succeeded: bool,
    pub is_batch: bool,
    /// False after `--no-requeue`.
    pub may_requeue: bool,
    pub restarts: u32,
    pub uid: u32,
    pub gid: u32,
    /// A hostlist.
    pub nodes: String,
    /// It has shards or MPS, so other jobs may use its GPUs too.
    pub shares_gpus: bool,
    /// Root's sweep or retest, which is meant to run on a suspect node.
    pub is_ours: bool,
}

impl Details {
    /// From squeue's output with [`DETAILS_FORMAT`].
    pub fn all(squeue: &str) -> Vec<Details> {
        squeue.lines().filter_map(Details::parse).collect()
    }

    fn parse(line: &str) -> Option<Details> {
        let fields: [&str; 17] = Vec::from_iter(line.splitn(17, '|').map(str::trim))
            .try_into()
            .ok()?;
        let [
            id,
            array,
            task,
            het_job,
            offset,
            state,
            batch,
            requeue,
            restarts,
            uid,
            gid,
            nodes,
            requests @ ..,
            name,
        ] = fields;
        let number = |text: &str| text.parse::<u32>().ok();
        let het_job = number(het_job).filter(|id| *id > 0);
        Some(Details {
            id: number(id)?,
            name: match (number(array).zip(number(task)), het_job) {
                (Some((array, task)), _) => format!("{array}_{task}"),
                (None, Some(leader)) => format!("{leader}+{}", number(offset)?),
                (None, None) => id.to_owned(),
            },
            het_job,
            is_running: ["RUNNING", "CONFIGURING", "SUSPENDED"].contains(&state),
            has_succeeded: state == "COMPLETED",
            is_batch: batch != "0",
            may_requeue: requeue != "0",
            restarts: number(restarts)?,
            uid: number(uid)?,
            gid: number(gid)?,
            nodes: nodes.to_owned(),
            shares_gpus: (requests.iter().flat_map(|list| list.split(','))).any(is_part_of_gpu),
            is_ours: uid == "0" && name.starts_with(OWN_JOBS),
        })
    }

    /// Whether other nodes may act on it too. A job that has just been requeued lists none.
    pub fn spans_nodes(&self) -> bool {
        self.nodes.is_empty() || self.nodes.contains(['[', ','])
    }

    /// The name under which it is requeued, which for a heterogeneous job is that of the whole.
    pub fn whole_name(&self) -> String {
        self.het_job.map_or(self.name.clone(), |id| id.to_string())
    }
}

/// The output of `scontrol --details show job` for one job. Its owner can forge these values by the
/// job's name, so they may decide only what becomes of that job.
pub struct Shown<'a>(pub &'a str);

impl<'a> Shown<'a> {
    /// The rest of the line after a key.
    pub fn after(&self, key: &str) -> Option<&'a str> {
        let (_, rest) = self.0.split_once(&format!(" {key}="))?;
        Some(rest.lines().next()?.trim())
    }

    pub fn word(&self, key: &str) -> Option<&'a str> {
        let word = self.after(key)?.split(' ').next();
        word.filter(|word| !["", "(null)"].contains(word))
    }

    /// Its script has failed. A job that was cancelled or ran out of time has another reason, and
    /// during the epilog every job's state is COMPLETING.
    pub fn has_failed(&self) -> bool {
        let reason = self.word("Reason").unwrap_or_default();
        // Slurm 22.05 calls a death by signal a failure to launch.
        ["NonZeroExitCode", "JobLaunchFailure"].contains(&reason)
            || reason.starts_with("RaisedSignal")
    }

    /// The file that a batch job's script writes to. scontrol has filled in most of its pattern.
    pub fn output(&self) -> Option<String> {
        let host = self.word("BatchHost").unwrap_or("%N");
        let path = self.after("StdOut")?.replace("%N", host);
        (path.starts_with('/') && !path.contains('%')).then_some(path)
    }

    /// Slurm's numbers for the job's GPUs on `node`, from a line such as
    /// `Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:h100:3(IDX:0-1,4)`. A job that has ended lists none.
    pub fn gpus_on(&self, node: &str) -> BTreeSet<u32> {
        let gres = self.0.lines().find_map(|line| {
            let (nodes, rest) = line.trim().strip_prefix("Nodes=")?.split_once(' ')?;
            hostlist::contains(nodes, node).ok()?.then_some(())?;
            Some(rest.split_once("GRES=")?.1)
        });
        let lists = gres.unwrap_or_default().split(')').filter_map(|entry| {
            let (name, numbers) = entry.split_once("(IDX:")?;
            name.rsplit(',')
                .next()?
                .starts_with("gpu")
                .then_some(numbers)
        });
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(u32::from(first.parse::<u8>().ok()?)..=u32::from(last.parse::<u8>().ok()?))
        };
        let ranges = lists.flat_map(|list| list.split(',')).filter_map(range);
        ranges.flatten().collect()
    }
}
