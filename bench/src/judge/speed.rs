//! Comparing a complete run's bandwidth with the limit that applies to it.

use gpuwarden_policy::finding::{Advice, Finding, Measured, Remedy, Verdict};
use gpuwarden_policy::machine::{Limit, Machine};
use gpuwarden_policy::nccl::env::{Env, NVLS, PROTO};
use gpuwarden_policy::nccl::{Collective, env};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::{Rate, Size};

use super::{Against, Standard};
use crate::finding;
use crate::nccl_tests::{Nvls, Row, Run};

/// A healthy H100 keeps 369 of its 476 GB/s without NVLS, which is a little more than this share.
const SHARE_WITHOUT_NVLS: f64 = 0.75;

/// `collectives` holds the one that the run is known to be, or else all that it could be.
pub(super) fn judge(run: &Run, collectives: &[Collective], standard: &Standard) -> Finding {
    if run.is_one_rank() {
        return finding(
            Verdict::Skip,
            "one-rank",
            "ran on one rank, which has no bus bandwidth",
        );
    }
    let rows: Vec<&Row> = run.rows.iter().filter(|row| row.size_bytes > 0).collect();
    let Some(top) = slowest_from(&rows, run.largest().map_or(0, |row| row.size_bytes)) else {
        return finding(
            Verdict::Error,
            "size-not-run",
            "moved no data: every size is 0",
        )
        .advise("Give nccl-tests a larger -e.");
    };
    if let Some(lost) = run
        .unfinished_size_bytes
        .filter(|size| *size >= top.size_bytes)
    {
        return finding(
            Verdict::Error,
            "size-not-run",
            format!("has no readable row for {}", Size(lost)),
        )
        .advise("Other output broke the row up. Send NCCL's log elsewhere with NCCL_DEBUG_FILE.");
    }
    match standard.against {
        Against::Nothing => unjudged(top, "no limit was given")
            .advise("Give --machine or --min-busbw to judge the speed."),
        Against::UnknownMachine { gpus } => {
            let model = run.ranks.gpu_model.as_deref().unwrap_or("this GPU");
            unjudged(top, format!("no profile fits {gpus} x {model}"))
                .advise("If no GPU is missing, set `machine` in the config or add a profile.")
        }
        Against::Busbw(limit) => compare(top, limit, None),
        Against::Machine(machine) => {
            let case = Case {
                run,
                rows,
                top,
                machine,
                standard,
            };
            let model = run.ranks.gpu_model.as_deref();
            let mismatch = model.and_then(|model| machine.mismatch(model));
            let found = mismatch.unwrap_or_else(|| case.judge(collectives));
            let is_alone = run.ranks.hosts.len() == 1 && run.ranks.count == Some(machine.gpus);
            match standard.nodes {
                // A node that is slow by itself still fails.
                Some(nodes @ 2..) if is_alone && found.verdict < Verdict::Error => alone(nodes),
                _ => found,
            }
        }
    }
}

/// A run on one node, where it was started on several.
fn alone(nodes: u32) -> Finding {
    let message =
        format!("ran on one host with its own rank 0, not on {nodes} nodes (set-up fault)");
    finding(Verdict::Error, "no-mpi", message).diagnose(Advice::config(
        "Build nccl-tests with MPI=1 and give srun the matching --mpi option. \
         If one node was meant, leave out --nodes.",
    ))
}

/// Degraded hardware can get slower as the size grows, so the worst row counts, never the peak.
fn slowest_from<'a>(rows: &[&'a Row], size_bytes: u64) -> Option<&'a Row> {
    let badness = |row: &Row| {
        if row.busbw().is_nan() {
            f64::MIN
        } else {
            row.busbw()
        }
    };
    let large = rows
        .iter()
        .copied()
        .filter(|row| row.size_bytes >= size_bytes);
    large.min_by(|a, b| badness(a).total_cmp(&badness(b)))
}

/// Collectives that share the data among the ranks round the size down a little.
fn nearly(size: Size) -> u64 {
    size.0 - size.0 / 100
}

struct Case<'a> {
    run: &'a Run,
    rows: Vec<&'a Row>,
    top: &'a Row,
    machine: &'a Machine,
    standard: &'a Standard<'a>,
}

impl Case<'_> {
    fn judge(&self, collectives: &[Collective]) -> Finding {
        let unnamed = || {
            finding(
                Verdict::Error,
                "unknown-collective",
                "log does not name its collective",
            )
            .advise("Give --collective.")
        };
        let limited = |c: &&Collective| self.machine.limits.iter().any(|l| l.collective == **c);
        match (
            collectives,
            &collectives.iter().filter(limited).collect::<Vec<_>>()[..],
        ) {
            ([known], _) => self.judge_as(*known),
            ([], _) if self.run.program.is_none() => unnamed(),
            (_, []) => unjudged(
                self.top,
                format!("{} has no limit for it", self.machine.name),
            ),
            // A guessed collective may pass a run, but never fail it.
            (_, [likely]) => match self.judge_as(**likely) {
                mut guess if guess.verdict <= Verdict::Pass => {
                    guess.subject = likely.to_string();
                    guess.advise(format!(
                        "Taken for {likely}; give --collective if it is not."
                    ))
                }
                _ => unnamed(),
            },
            _ => unnamed(),
        }
    }

    fn judge_as(&self, collective: Collective) -> Finding {
        let nodes = match self.nodes(collective) {
            Ok(nodes) => nodes,
            Err(finding) => return *finding,
        };
        let name = &self.machine.name;
        let of_kind = |limit: &&Limit| (limit.collective, limit.nodes) == (collective, nodes);
        let limits: Vec<&Limit> = self.machine.limits.iter().filter(of_kind).collect();
        let Some(first) = limits.first() else {
            let why = format!("{name} has no limit for it on {}", counted(nodes, "node"));
            return unjudged(self.top, why).advise(format!("See `gpuwarden machines {name}`."));
        };
        let matching = |env: &Env| {
            limits
                .iter()
                .find(|limit| limit.env_conflict(env).is_none())
        };
        let assumed = env::overlaid(&self.machine.env, &self.standard.env);
        let mut env = env::overlaid(&assumed, &self.run.env);
        let mut intended = env.clone();
        // NCCL also reports no NVLS on every GPU before Hopper, so that matters only if a limit of
        // this machine depends on NVLS.
        let depends_on_nvls = |limit: &Limit| limit.env.contains_key(NVLS);
        let lacks_nvls = self.run.remarks.lacks_nvls();
        if lacks_nvls && self.machine.limits.iter().any(depends_on_nvls) {
            env.insert(NVLS.to_owned(), "0".to_owned());
        }
        // AWS's plugin forces NCCL_PROTO=simple in every run on its machines, including the runs
        // that the limit came from, so it is no reason to reject the limit.
        let is_simple = env::effective(&env, PROTO).is_some_and(|value| value == "simple");
        if self.run.remarks.plugin_forces_simple
            && is_simple
            && !assumed.contains_key(PROTO)
            && matching(&env).is_none()
        {
            env.remove(PROTO);
            intended.remove(PROTO);
        }
        let Some(limit) = matching(&env) else {
            return self.other_environment(first, &env);
        };
        let finding = self.against(limit);
        let is_owed_to_nvls = match finding.verdict {
            Verdict::Pass => matching(&intended) != Some(limit),
            Verdict::Fail => lacks_nvls && self.may_count_on_nvls(limit, &finding),
            _ => false,
        };
        match is_owed_to_nvls {
            true => self.without_nvls(finding),
            false => finding,
        }
    }

    /// A site's limit may not say whether it was measured with NVLS. On a machine that has NVLS it
    /// probably was, so a shortfall that the lack of NVLS explains is not the node's.
    fn may_count_on_nvls(&self, limit: &Limit, finding: &Finding) -> bool {
        // Boards of four GPUs and PCIe cards have no NVSwitch, and so no NVLS.
        let model = self.run.ranks.gpu_model.as_deref().unwrap_or_default();
        let has = |words: &[&str]| words.iter().any(|word| model.contains(word));
        let has_nvls = self.machine.gpus > 4
            && has(&["H100", "H20", "H800", "B200", "B300"])
            && !has(&["PCIe", "NVL"]);
        let is_silent = !limit.env.contains_key(NVLS) && !limit.ignore_env.contains(&NVLS.into());
        let floor = limit.fail_below.0 * SHARE_WITHOUT_NVLS;
        has_nvls && is_silent && finding.measured.is_some_and(|found| found.busbw >= floor)
    }

    fn without_nvls(&self, mut finding: Finding) -> Finding {
        let (why, remedy) = match self.run.remarks.nvls {
            Nvls::NotBuilt => (
                "this build of NCCL lacks",
                "Install NCCL 2.17 or later, built for CUDA 12.1 or later.",
            ),
            _ => (
                "NCCL found unavailable",
                "Check the driver and the fabric manager.",
            ),
        };
        let otherwise = match finding.verdict {
            Verdict::Pass => format!("set {NVLS} = \"0\" in [bandwidth.env]"),
            _ => format!("give the profile a limit with env.{NVLS} = \"0\""),
        };
        finding.verdict = Verdict::Warn;
        finding.code = "nvls-unavailable".to_owned();
        finding.message += &format!(" without NVLS, which {why}");
        finding.advise(format!("{remedy} If NVLS cannot work here, {otherwise}."))
    }

    /// The number of nodes, if the run used them as the limits assume.
    fn nodes(&self, collective: Collective) -> Result<u32, Box<Finding>> {
        let (listed, gpus) = (&self.run.ranks, self.machine.gpus);
        if listed.split {
            return Err(unjudged(self.top, "no limit is for ranks split into groups").into());
        }
        let (nodes, ranks) = match (listed.count, self.standard.nodes) {
            // A list that was trimmed need not show every host.
            (Some(ranks), _) if listed.rank_lines < ranks as usize => {
                (ranks.div_ceil(gpus).max(listed.hosts.len() as u32), ranks)
            }
            (Some(ranks), _) => (listed.hosts.len() as u32, ranks),
            (None, Some(nodes)) => return Ok(nodes),
            (None, None) => match self.top.implied_ranks(collective) {
                Some(ranks) => (ranks.div_ceil(gpus), ranks),
                None => {
                    let unknown = finding(
                        Verdict::Error,
                        "unknown-nodes",
                        "log does not say how many nodes ran",
                    );
                    return Err(unknown.advise("Give --nodes.").into());
                }
            },
        };
        // Containers on several nodes can share one host name.
        let fitting = [Some(nodes), self.standard.nodes].into_iter().flatten();
        fitting
            .into_iter()
            .find(|nodes| nodes.checked_mul(gpus) == Some(ranks))
            .ok_or_else(|| {
                let layout = format!("{} on {}", counted(ranks, "rank"), counted(nodes, "node"));
                unjudged(self.top, format!("no limit is for {layout} of {gpus} GPUs")).into()
            })
    }

    fn other_environment(&self, limit: &Limit, env: &Env) -> Finding {
        let name = limit.env_conflict(env).unwrap_or_default();
        let show = |env: &Env| {
            env.get(&name)
                .map_or(format!("{name} unset"), |v| format!("{name}={v}"))
        };
        let why = format!("the limit is for {}, not {}", show(&limit.env), show(env));
        unjudged(self.top, why)
            .advise("If the run had variables that its log does not show, give them with --env.")
    }

    fn against(&self, limit: &Limit) -> Finding {
        let rows: Vec<&Row> = self
            .rows
            .iter()
            .copied()
            .filter(|row| row.is_standard_work())
            .collect();
        let Some(largest) = rows.iter().map(|row| row.size_bytes).max() else {
            return unjudged(self.top, "the limit is for sums of floating-point numbers");
        };
        let needed = limit.smallest_size();
        match slowest_from(&rows, nearly(limit.size).min(largest)) {
            Some(row) if largest >= nearly(needed) => {
                compare(row, limit.fail_below, limit.warn_below)
            }
            _ => {
                let message = format!(
                    "never ran {needed}, where its limit begins; it ends at {}",
                    Size(largest)
                );
                finding(Verdict::Error, "size-not-run", message).advise(
                    match self.run.reduced_max_bytes {
                        Some(_) => {
                            "nccl-tests lowered its largest size for lack of GPU memory.".to_owned()
                        }
                        None => format!("Run nccl-tests up to {}.", limit.size),
                    },
                )
            }
        }
    }
}

/// "212 GB/s at 8 GiB". Rounded down, so that a figure under its limit never reads as equal to it.
fn figure(row: &Row, limit: Option<Rate>) -> String {
    let busbw = row.busbw();
    let whole = busbw >= 100.0 && limit.is_none_or(|limit| limit.0.fract() == 0.0);
    // 18.29 times 100 is a hair under 1829.
    let hundredths = (busbw * 100.0 + 1e-9).floor() / 100.0;
    format!(
        "{} GB/s at {}",
        Rate(if whole { busbw.floor() } else { hundredths }),
        Size(row.size_bytes)
    )
}

fn measured(row: &Row, fail_below: Option<Rate>, warn_below: Option<Rate>) -> Option<Measured> {
    row.busbw().is_finite().then(|| Measured {
        size_bytes: row.size_bytes,
        busbw: row.busbw(),
        fail_below: fail_below.map(|rate| rate.0),
        warn_below: warn_below.map(|rate| rate.0),
    })
}

fn unjudged(row: &Row, why: impl AsRef<str>) -> Finding {
    let message = format!("{}, speed not judged: {}", figure(row, None), why.as_ref());
    Finding {
        measured: measured(row, None, None),
        ..finding(Verdict::Skip, "no-limit", message)
    }
}

fn compare(row: &Row, fail_below: Rate, warn_below: Option<Rate>) -> Finding {
    let busbw = Rate(row.busbw());
    let message = format!("{}, limit {fail_below}", figure(row, Some(fail_below)));
    let judged = match warn_below {
        _ if busbw.0.is_nan() => finding(
            Verdict::Error,
            "unreadable",
            format!("has no figure at {}", Size(row.size_bytes)),
        ),
        _ if busbw < fail_below => finding(Verdict::Fail, "below-limit", message).diagnose(Advice::unknown(Remedy::Reboot, "Check the NVLinks (nvidia-smi nvlink -s), the clocks (nvidia-smi -q -d PERFORMANCE), \
             the fabric manager and the kernel log; between nodes, the NICs too."),
        ),
        Some(healthy) if busbw < healthy => finding(
            Verdict::Warn,
            "near-limit",
            format!("{message}, healthy from {healthy}"),
        )
        .advise("Compare it with others of its kind."),
        _ => finding(Verdict::Pass, "within-limit", message),
    };
    Finding {
        measured: measured(row, Some(fail_below), warn_below),
        ..judged
    }
}
