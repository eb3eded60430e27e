//! The single-node measurement: what to run, and what its output means.

use gpuwarden_bench::finding;
use gpuwarden_bench::judge::{Against, Standard, judge};
use gpuwarden_bench::nccl_tests::{NodeFault, Run};
use gpuwarden_bench::workload::Series;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Cause, Finding, Verdict};
use gpuwarden_policy::machine::{Hardware, Limit, Machine, per_gpu};
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::nccl::{Collective, env};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::{Rate, Size};

use super::Settings;
use crate::bandwidth;

#[derive(Clone, Debug)]
pub struct Plan<'a> {
    machine: Option<&'a Machine>,
    limit: Option<&'a Limit>,
    pub collective: Collective,
    size: Size,
    gpus: u32,
    env: Env,
}

impl<'a> Plan<'a> {
    /// A node that has no bandwidth limit is still checked for wrong values.
    pub fn new(config: &'a Config, hardware: &Hardware) -> Plan<'a> {
        Plan::with(config, hardware, &Env::new())
    }

    /// The plan for a measurement that goes through the node's NICs.
    pub fn loopback(config: &'a Config, hardware: &Hardware) -> Plan<'a> {
        Plan::with(config, hardware, &env::loopback())
    }

    fn with(config: &'a Config, hardware: &Hardware, more: &Env) -> Plan<'a> {
        let machine = config.machine_for(hardware);
        let env = env::overlaid(&bandwidth::bench_env(config, machine), more);
        let limit = machine.and_then(|machine| machine.limits_for(1, &env).next());
        Plan {
            machine,
            limit,
            collective: limit.map_or(Collective::AllReduce, |limit| limit.collective),
            size: limit.map_or(config.get::<Settings>().size, |limit| limit.size),
            gpus: machine.map_or(hardware.gpu_models.len() as u32, |machine| machine.gpus),
            env,
        }
    }

    /// The built-in engine's counterpart of [`args`](Self::args).
    pub fn series(&self) -> Series {
        let mut series = Series::at(self.collective, self.size.0);
        series.gpus = Some(self.gpus);
        series
    }

    pub fn fail_below(&self) -> Option<Rate> {
        self.limit.map(|limit| limit.fail_below)
    }

    pub fn per_gpu(&self) -> per_gpu::Limits {
        self.machine.map(|m| m.per_gpu).unwrap_or_default()
    }

    /// The finding for a node that has nothing to measure.
    pub fn inapplicable(&self) -> Option<Finding> {
        let message = format!(
            "a node with {} has no bus bandwidth",
            counted(self.gpus, "GPU")
        );
        (self.gpus < 2).then(|| finding(Verdict::Skip, "one-rank", message))
    }

    pub fn program(&self) -> String {
        format!("{}_perf", self.collective)
    }

    /// nccl-tests' arguments for one size, in one process, with the data checked. Every release
    /// since 2019 has these flags.
    pub fn args(&self) -> Vec<String> {
        let (size, gpus) = (self.size.0, self.gpus);
        let args = format!("-b {size} -e {size} -f 2 -g {gpus} -w 5 -n 20 -c 1");
        args.split(' ').map(str::to_owned).collect()
    }

    /// The benchmark's environment. With `debug_file`, NCCL logs its settings there, which shows
    /// whether /etc/nccl.conf or a lack of NVLS calls for another limit, and why NCCL did not
    /// start.
    pub fn env(&self, debug_file: Option<&str>) -> Env {
        let mut env = self.env.clone();
        env.extend(debug_file.into_iter().flat_map(env::logging_to));
        env
    }

    /// `abnormal_end` says how the program ended, unless it exited with 0.
    pub fn judge(&self, runs: &[Run], abnormal_end: Option<&str>) -> Finding {
        let unknown = Against::UnknownMachine { gpus: self.gpus };
        let standard = Standard {
            against: self.machine.map_or(unknown, Against::Machine),
            collective: Some(self.collective),
            nodes: Some(1),
            env: self.env.clone(),
        };
        let judged = runs.iter().map(|run| (run, judge(run, &standard)));
        let worst = judged.max_by_key(|(_, finding)| finding.verdict);
        let mut finding = match (worst, abnormal_end) {
            (Some((_, found)), _) if found.hard || NodeFault::of(&found).is_some() => found,
            (Some((_, mut found)), Some(end)) if found.verdict == Verdict::Error => {
                found.message += &format!("; the program {end}");
                found.stops_jobs = found.cause == Cause::Unknown;
                found
            }
            (Some((run, found)), None) => self.for_this_node(run, found),
            (_, end) => {
                let message = format!(
                    "gave no usable result; the program {}",
                    end.unwrap_or("exited with 0")
                );
                let found = finding(Verdict::Error, "no-result", message)
                    .advise("Run the program by hand.");
                Finding {
                    stops_jobs: end.is_some(),
                    ..found
                }
            }
        };
        finding.subject = self.collective.to_string();
        finding
    }

    fn for_this_node(&self, run: &Run, found: Finding) -> Finding {
        let mismatch = self.machine.zip(run.ranks.gpu_model.as_ref());
        match (self.machine, mismatch.and_then(|(machine, model)| machine.mismatch(model))) {
            (_, Some(mismatch)) => mismatch,
            (Some(_), _) if found.code == "no-limit" => {
                found.advise("Set `machine` in the config to a profile with a single-node limit for this environment.")
            }
            _ => found,
        }
    }
}
