//! Whether a device's PCIe link, or one above it, has lost lanes.
//!
//! A healthy link may be narrower than its ends allow, so that alone is never a fault. The width is
//! compared with the config, with the link's own past and with the node's other links of its kind.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::finding::{Advice, Finding, Remedy, Verdict};

/// The most lanes that each link has had, by [`Link::key`].
pub type Widths = BTreeMap<String, u32>;

pub const CODE: &str = "pcie-width";

const LANES: [u32; 7] = [1, 2, 4, 8, 12, 16, 32];

/// Reads a `pcie_width` key.
pub fn lanes<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    match u32::deserialize(input)? {
        lanes if LANES.contains(&lanes) => Ok(Some(lanes)),
        lanes => Err(de::Error::custom(format!(
            "a PCIe link has 1, 2, 4, 8, 12, 16 or 32 lanes, not {lanes}"
        ))),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// The PCI address of its lower end.
    pub address: String,
    /// The model of that device. Only links of the same model are compared.
    pub model: String,
    pub width: u32,
    /// The most lanes that both ends allow.
    pub capable: u32,
}

impl Link {
    pub fn key(&self) -> String {
        format!("{} {}", self.address, self.model)
    }

    /// A device that does not answer reads as 0 or 63 lanes.
    pub fn is_valid(&self) -> bool {
        [self.width, self.capable]
            .iter()
            .all(|lanes| LANES.contains(lanes))
    }
}

/// The links between a device and the CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path {
    pub own: Option<Link>,
    /// The upstream link of each PCIe switch, from the nearest.
    pub bridges: Vec<Link>,
}

impl Path {
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.own.iter().chain(&self.bridges)
    }

    pub fn widths(&self) -> impl Iterator<Item = (String, u32)> {
        self.links().map(|link| (link.key(), link.width))
    }
}

/// What shows that a link should be wider, from the weakest evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    Siblings,
    Past,
    Config,
}

#[derive(Clone, Copy, Debug)]
pub struct Narrow<'a> {
    pub link: &'a Link,
    pub is_bridge: bool,
    pub wanted: u32,
    pub basis: Basis,
}

/// The link of `path` with the strongest evidence against it. `configured` is the width that the
/// device's own link must have, and no link of that width is called narrow. `all` are the paths of
/// the node's devices of this kind.
pub fn narrowest<'a>(
    path: &'a Path,
    configured: Option<u32>,
    all: &[&Path],
    past: &Widths,
) -> Option<Narrow<'a>> {
    let judge = |link: &'a Link, is_bridge: bool| {
        if configured.is_some_and(|enough| link.width >= enough) {
            return None;
        }
        let is_sibling = |other: &&Link| other.model == link.model && other.capable == link.capable;
        let siblings = all.iter().flat_map(|path| path.links()).filter(is_sibling);
        let before = past.get(&link.key()).map(|most| link.capable.min(*most));
        let standards = [
            (Basis::Config, configured.filter(|_| !is_bridge)),
            (Basis::Past, before),
            (Basis::Siblings, siblings.map(|other| other.width).max()),
        ];
        standards.into_iter().find_map(|(basis, wanted)| {
            Some(Narrow {
                link,
                is_bridge,
                wanted: wanted.filter(|wanted| link.width < *wanted)?,
                basis,
            })
        })
    };
    let bridges = path.bridges.iter().filter_map(|link| judge(link, true));
    let own = path.own.iter().filter_map(|link| judge(link, false));
    bridges.chain(own).max_by_key(|narrow| narrow.basis)
}

impl Narrow<'_> {
    /// `device` is the subject of a failure. A warning may last for good, so it gets a subject of its
    /// own, and does not keep the device's other faults from counting as passed.
    pub fn finding(&self, check: &str, verdict: Verdict, device: &str) -> Finding {
        let (width, wanted) = (self.link.width, self.wanted);
        let why = match self.basis {
            Basis::Config => format!("expected x{wanted}"),
            Basis::Past => format!("was x{wanted}"),
            Basis::Siblings => format!("others here are x{wanted}"),
        };
        let message = match self.is_bridge {
            true => format!("has PCIe x{width} at bridge {}, {why}", self.link.address),
            false => format!("has PCIe x{width}, {why}"),
        };
        let accept = match self.basis {
            Basis::Past => "run `gpuwarden machines --forget`".to_owned(),
            _ => format!("set {check}.pcie_width = {width} for this node"),
        };
        let advice = format!(
            "See LnkSta in `lspci -vv -s {}`, and power-cycle the node. If the link stays narrow, have \
             the card, its riser and its cables reseated. If x{width} is right, {accept}.",
            self.link.address
        );
        let subject = match verdict {
            Verdict::Fail => device.to_owned(),
            _ => format!("the slot of {device}"),
        };
        let advice = Advice::hardware(Remedy::Reboot, &advice);
        Finding::new(check, verdict, CODE, message)
            .diagnose(advice)
            .about(subject)
    }
}
