//! What a run of the built-in engine found.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::nccl::env;
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::text::one_line;
use serde::{Deserialize, Serialize};

use super::{Series, Step, Trouble};
use crate::nccl_tests::{self, Placement, Ranks, Remarks, Row, Run};

/// One rank's GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub host: String,
    pub pid: u32,
    pub index: u32,
    /// The PCI address without its function number, as Xid messages print it.
    pub pci_address: String,
    pub model: String,
    pub multiprocessors: u32,
    pub free_bytes: u64,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.index, self.pci_address)
    }
}

/// By library: `cuda`, `nccl`, `cublas`.
pub type Versions = BTreeMap<String, String>;

/// What NCCL's own log gives away.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Log {
    /// The variables that NCCL reported, including those from /etc/nccl.conf.
    pub env: Env,
    pub remarks: Remarks,
    /// Such as `P2P`, `SHM`, `NET/IB` and `NET/Socket`.
    pub transports: BTreeSet<String>,
}

impl Log {
    /// Reads one line of the log. Returns whether it told anything new.
    pub fn note(&mut self, line: &str) -> bool {
        if self.remarks.note(line) {
            // A connection's line may also be the first to show a transport.
            self.note(line);
            return true;
        }
        let Some((_, said)) = line.split_once("NCCL INFO ") else {
            return false;
        };
        if let Some((name, value)) = env::announced(said) {
            let is_new = !self.env.contains_key(name);
            env::note(&mut self.env, name, value);
            return is_new;
        }
        let path = said
            .split_once(" via ")
            .filter(|_| said.starts_with("Channel"));
        let parts: Vec<&str> = path
            .iter()
            .flat_map(|(_, path)| path.split(['/', ' ']))
            .collect();
        let transport = match parts[..] {
            ["NET", network, ..] => format!("NET/{network}"),
            [kind, ..] => kind.to_owned(),
            [] => return false,
        };
        self.transports.len() < 16 && self.transports.insert(one_line(&transport, 40))
    }
}

/// The in-place or the out-of-place half of a row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Half {
    pub seconds: f64,
    pub wrong: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub step: Step,
    /// Out of place, then in place.
    pub halves: [Half; 2],
}

impl Sample {
    pub fn is_wrong(&self) -> bool {
        self.halves.iter().any(|half| half.wrong > Some(0))
    }

    pub fn row(&self, ranks: u32) -> Row {
        let (step, size_bytes) = (self.step, self.step.size(ranks));
        let [out_of_place, in_place] = self.halves.map(|half| {
            let algbw = size_bytes as f64 / half.seconds / 1e9;
            Some(Placement {
                time_us: half.seconds * 1e6,
                algbw,
                busbw: algbw * step.collective.bus_factor(ranks),
                wrong: half.wrong.map(|wrong| wrong as f64),
                max_error: None,
            })
        });
        let shows_op = step.collective.reduces()
            || step.collective == gpuwarden_policy::nccl::Collective::Sendrecv;
        Row {
            size_bytes,
            count: step.shape(ranks).count,
            datatype: step.datatype.name(),
            redop: Some(if shows_op { step.op.name() } else { "none" }),
            root: Some(if step.collective.has_root() {
                step.root as i32
            } else {
                -1
            }),
            out_of_place,
            in_place,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// Its sizes are those that fitted the GPUs' memory.
    pub series: Series,
    pub was_reduced: bool,
    pub devices: Vec<Device>,
    pub versions: Versions,
    pub log: Log,
    pub samples: Vec<Sample>,
    /// What ended it early.
    pub trouble: Option<Trouble>,
}

impl Outcome {
    pub fn new(series: &Series) -> Outcome {
        Outcome {
            series: series.clone(),
            was_reduced: false,
            devices: Vec::new(),
            versions: Versions::new(),
            log: Log::default(),
            samples: Vec::new(),
            trouble: None,
        }
    }

    pub fn ranks(&self) -> u32 {
        self.devices.len() as u32
    }

    pub fn is_wrong(&self) -> bool {
        self.samples.iter().any(Sample::is_wrong)
    }

    /// As nccl-tests would have reported it, so that the same limits apply.
    pub fn run(&self) -> Run {
        let ranks = self.ranks();
        let rows: Vec<Row> = self.samples.iter().map(|s| s.row(ranks)).collect();
        let cells = || rows.iter().flat_map(Row::placements);
        let first_wrong = self.samples.iter().find(|sample| sample.is_wrong());
        Run {
            outcome: match (first_wrong, &self.trouble) {
                (Some(_), _) => nccl_tests::Outcome::WrongValues,
                (None, Some(_)) => nccl_tests::Outcome::Truncated,
                (None, None) => nccl_tests::Outcome::Complete,
            },
            program: Some(format!("{}_perf", self.series.collective)),
            ranks: Ranks {
                rank_lines: self.devices.len(),
                count: Some(ranks),
                hosts: self.devices.iter().map(|d| d.host.clone()).collect(),
                gpu_model: self.devices.first().map(|device| device.model.clone()),
                split: false,
            },
            env: self.log.env.clone(),
            remarks: self.log.remarks.clone(),
            nvls_unavailable: self.log.remarks.lacks_nvls(),
            reduced_max_bytes: self.was_reduced.then_some(self.series.max_bytes),
            out_of_bounds: Some(cells().filter(|cell| cell.wrong > Some(0.0)).count() as u64),
            avg_busbw: (!rows.is_empty())
                .then(|| cells().map(|cell| cell.busbw).sum::<f64>() / cells().count() as f64),
            first_wrong_size_bytes: first_wrong.map(|sample| sample.step.size(ranks)),
            has_table: !rows.is_empty(),
            rows,
            ..Run::default()
        }
    }

    /// `by_figures` judges a run that got to its end, or found wrong values before it broke off.
    pub fn judge(&self, through_nics: bool, by_figures: impl FnOnce(&Run) -> Finding) -> Finding {
        let finding = match &self.trouble {
            _ if self.is_wrong() => by_figures(&self.run()),
            Some(trouble) => trouble.finding(),
            None => {
                (self.bypass().filter(|_| through_nics)).unwrap_or_else(|| by_figures(&self.run()))
            }
        };
        let mut finding = finding.under(&self.versions, &self.log.env);
        if !self.log.transports.is_empty() {
            let names = Vec::from_iter(self.log.transports.iter().cloned());
            finding
                .conditions
                .insert("transports".into(), names.join(","));
        }
        finding.about(self.series.collective.to_string())
    }

    /// An error finding if the traffic did not go through the NICs. NCCL silently falls back to
    /// sockets, and such a run says nothing about the NICs.
    fn bypass(&self) -> Option<Finding> {
        let used = &self.log.transports;
        let other = used
            .iter()
            .find(|path| !path.starts_with("NET/") || *path == "NET/Socket");
        let why = match other {
            Some(path) => format!("NCCL used {path}"),
            None if used.is_empty() => "NCCL's log shows no connection".to_owned(),
            None => return None,
        };
        let message = format!("did not go through the NICs: {why}");
        Some(crate::finding(Verdict::Error, "not-through-nics", message).advise(
            "See `gpuwarden check network`, and that libibverbs or the cloud's NCCL plugin is installed.",
        ))
    }
}
