//! What one trial shows, before anybody is blamed for it.

use gpuwarden_bench::workload::median;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::units::Rate;

use super::{Purpose, Rail, Spread, Trial};

pub const NEVER_STARTED: &str = "never-started";
pub const DISTURBED: &str = "disturbed";
pub const MIXED: &str = "mixed-machines";

/// A rail under this share of its trial's median is slow. A GPU that shares another's NIC gets half.
const RAIL_SHARE: f64 = 0.7;
/// A pair under this share of its nodes' earlier results gets a warning.
const FALL_SHARE: f64 = 0.9;
/// A group under this share of the pairs' median fails. A larger ring is slower by nature.
pub const GROUP_SHARE: f64 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    Good,
    /// Worth a warning.
    Low,
    /// It failed, or gave no result.
    Bad,
}

/// What a trial's bandwidth is compared with, besides its limit.
#[derive(Default)]
pub(super) struct Baselines {
    /// The results of comparable trials, if there are enough.
    pub peers: Option<Spread>,
    /// What its nodes gave in earlier sweeps.
    pub usual: Option<f64>,
    pub median_of_pairs: Option<f64>,
}

pub(super) struct Graded<'a> {
    pub trial: &'a Trial,
    /// The indices of its nodes in `Selection::participants`.
    pub nodes: Vec<usize>,
    /// `None` if the trial says nothing about its nodes, as when the job never started.
    pub grade: Option<Grade>,
    /// The trial's own finding, made worse if it falls short of the baselines.
    pub finding: Finding,
    pub slow_rails: Vec<&'a Rail>,
}

impl Trial {
    pub fn busbw(&self) -> Option<f64> {
        self.finding.measured.map(|measured| measured.busbw)
    }

    pub(super) fn is_void(&self) -> bool {
        [NEVER_STARTED, DISTURBED, MIXED].contains(&&*self.finding.code)
    }

    pub(super) fn usual_rail(&self) -> f64 {
        median(self.rails.iter().map(|rail| rail.busbw)).unwrap_or(0.0)
    }

    pub fn slow_rails(&self) -> Vec<&Rail> {
        let floor = RAIL_SHARE * self.usual_rail();
        self.rails
            .iter()
            .filter(|rail| rail.busbw < floor)
            .collect()
    }
}

/// "GPU 3 (rdma3)".
pub fn rail_name(gpu: u32, network: Option<&str>) -> String {
    let network = network.map(|name| format!(" ({name})"));
    format!("GPU {gpu}{}", network.unwrap_or_default())
}

impl Rail {
    pub fn name(&self) -> String {
        rail_name(self.gpu, self.network.as_deref())
    }
}

impl<'a> Graded<'a> {
    pub fn new(trial: &'a Trial, nodes: Vec<usize>, baselines: &Baselines) -> Graded<'a> {
        let (finding, slow_rails) = (baselines.apply(trial), trial.slow_rails());
        let grade = match finding.verdict {
            _ if !slow_rails.is_empty() => Grade::Bad,
            Verdict::Fail | Verdict::Error => Grade::Bad,
            Verdict::Warn => Grade::Low,
            Verdict::Pass | Verdict::Skip => Grade::Good,
        };
        let grade = (!trial.is_void()).then_some(grade);
        Graded {
            trial,
            nodes,
            grade,
            finding,
            slow_rails,
        }
    }

    pub fn partner_of(&self, node: usize) -> usize {
        self.nodes[usize::from(self.nodes[0] == node)]
    }
}

impl Baselines {
    fn apply(&self, trial: &Trial) -> Finding {
        let mut finding = trial.finding.clone();
        let Some(busbw) = trial.busbw().filter(|_| finding.verdict < Verdict::Error) else {
            return finding;
        };
        let peers = self.peers.filter(|peers| busbw < peers.floor(4.0, 0.92));
        let peers = peers.map(|peers| ("outlier", "its peers give", peers.median));
        let usual = self.usual.filter(|usual| busbw < usual * FALL_SHARE);
        let usual = usual.map(|usual| ("fell", "it used to give", usual));
        let pairs = self
            .median_of_pairs
            .filter(|pairs| busbw < pairs * GROUP_SHARE);
        let (verdict, shortfalls) = match trial.purpose {
            Purpose::Group => (
                Verdict::Fail,
                [
                    pairs.map(|pairs| ("below-pairs", "pairs give", pairs)),
                    None,
                ],
            ),
            _ => (Verdict::Warn, [usual, peers]),
        };
        for (code, others, figure) in shortfalls.into_iter().flatten() {
            (finding.verdict, finding.code) = (verdict, code.into());
            finding.message += &format!("; {others} {}", Rate(figure));
            finding.advice = "Look at its NICs' error counters, cables and firmware, and at what was last changed.".into();
        }
        finding
    }
}
