//! What NCCL's log tells about the work that a run really did.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use gpuwarden_policy::text::one_line;
use serde::{Deserialize, Serialize};

use super::NodeFault;
use super::node_fault::NOT_BOUND;

/// Whether the run used NVLS (NVLink SHARP). If lines disagree, the variant listed last here wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Nvls {
    /// Nothing in the log says that NVLS was off.
    #[default]
    Presumed,
    /// NCCL found it unavailable, or set up no channel for it.
    Unused,
    /// This build of NCCL has no NVLS support.
    NotBuilt,
    /// NCCL could not bind its NVLS memory. The text is its error message.
    Broken(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remarks {
    pub nvls: Nvls,
    /// AWS's network plugin set `NCCL_PROTO=simple`. NCCL logs that as if the site had set it.
    pub plugin_forces_simple: bool,
    /// NCCL joined the nodes by NVLink.
    pub multi_node_nvlink: bool,
}

const UNAVAILABLE: &str = "NVLS multicast support is not available";
/// Marks NCCL's summary of channels. Before release 2.17, no count of NVLS channels follows it.
const SUMMARY: &str = " coll channels, ";
const FORCED_SIMPLE: &str = "NET/OFI Need to force simple protocol";

type Reader = fn(&mut Remarks, &str, &str);

/// Each reader gets the whole line, and what follows the phrase.
const PHRASES: &[(&str, Reader)] = &[
    (UNAVAILABLE, |to, _, _| to.raise(Nvls::Unused)),
    (SUMMARY, read_summary),
    ("NCCL version ", read_version),
    (NOT_BOUND, read_failure),
    ("nvls.cc:", read_failure),
    // The AWS plugin logs the first phrase up to release 1.15, and the second from 1.16 on.
    ("NET/OFI Setting NCCL_PROTO", |to, _, _| {
        to.plugin_forces_simple = true
    }),
    (FORCED_SIMPLE, |to, _, _| to.plugin_forces_simple = true),
    (" MNNVL 1", |to, _, _| to.multi_node_nvlink = true),
    (" via P2P/MNNVL", |to, _, _| to.multi_node_nvlink = true),
];

static SEARCH: LazyLock<AhoCorasick> = LazyLock::new(|| {
    // Only with a leftmost kind of match does the crate use its vector search.
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(PHRASES.iter().map(|(phrase, _)| phrase))
        .expect("the phrases are few and short")
});

/// "24 coll channels, 0 collnet channels, 16 nvls channels, 32 p2p channels, ...".
fn read_summary(to: &mut Remarks, _: &str, rest: &str) {
    let mut counts = rest.split(", ").filter_map(|part| part.split_once(' '));
    match counts.next() {
        Some((_, "p2p channels")) => to.raise(Nvls::NotBuilt),
        first => {
            if first
                .into_iter()
                .chain(counts)
                .any(|count| count == ("0", "nvls channels"))
            {
                to.raise(Nvls::Unused);
            }
        }
    }
}

/// "2.21.5+cuda11.8". NVLS came with NCCL 2.17, and is compiled in only from CUDA 12.1 on.
fn read_version(to: &mut Remarks, _: &str, rest: &str) {
    let release = |text: &str| -> Option<(u32, u32)> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit());
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    };
    let is_before = |text, first| release(text).is_some_and(|release| release < first);
    if let Some((nccl, cuda)) = rest.split_once("+cuda")
        && (is_before(nccl, (2, 17)) || is_before(cuda, (12, 1)))
    {
        to.raise(Nvls::NotBuilt);
    }
}

fn read_failure(to: &mut Remarks, line: &str, _: &str) {
    if NodeFault::reported_in(line) == Some(NodeFault::NvlsBroken) {
        to.raise(Nvls::Broken(Remarks::failure_in(line)));
    }
}

impl Remarks {
    /// Reads one line of the log. Returns whether it told anything new.
    pub fn note(&mut self, line: &str) -> bool {
        let Some(found) = SEARCH.find(line) else {
            return false;
        };
        let before = self.clone();
        let (_, read) = PHRASES[found.pattern().as_usize()];
        read(self, line, &line[found.end()..]);
        *self != before
    }

    /// Whether the log shows that the run had no NVLS, for whatever reason.
    pub fn lacks_nvls(&self) -> bool {
        self.nvls != Nvls::Presumed
    }

    /// The part of a log line that reports a failed NVLS bind.
    pub fn failure_in(line: &str) -> String {
        let start = line.find(NOT_BOUND).or(line.find("nvls.cc:"));
        one_line(&line[start.unwrap_or(0)..], 200)
    }

    fn raise(&mut self, nvls: Nvls) {
        if !matches!(self.nvls, Nvls::Broken(_)) && nvls > self.nvls {
            self.nvls = nvls;
        }
    }

    /// These remarks as lines of NCCL's log, so that a saved table gets the same verdict as its run.
    pub fn lines(&self) -> Vec<String> {
        let nvls = match &self.nvls {
            Nvls::Presumed => None,
            Nvls::Unused => Some(UNAVAILABLE.to_owned()),
            Nvls::NotBuilt => Some(format!("N{SUMMARY}N p2p channels")),
            Nvls::Broken(words) => Some(words.clone()),
        };
        let plugin = self.plugin_forces_simple.then(|| FORCED_SIMPLE.to_owned());
        let links = self.multi_node_nvlink.then(|| "MNNVL 1".to_owned());
        let all = [nvls, plugin, links].into_iter().flatten();
        all.map(|words| format!("NCCL INFO {words}")).collect()
    }
}
