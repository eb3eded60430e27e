//! Fans, power supplies, temperatures and whatever else the BMC and the kernel's hwmon watch.
//!
//! Both can be slow or hang, so [`reader`] reads them apart from the check and keeps the result.

pub mod hwmon;
pub mod ipmi;
pub mod judge;
pub mod reader;
pub mod report;

use gpuwarden_policy::finding::Finding;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Bmc,
    Hwmon,
}

impl Source {
    pub const ALL: [Source; 2] = [Source::Bmc, Source::Hwmon];

    pub fn name(self) -> &'static str {
        match self {
            Source::Bmc => "BMC",
            Source::Hwmon => "hwmon",
        }
    }

    /// A selector takes either part, so `hardware:BMC` names all the BMC's sensors.
    pub fn subject(self, sensor: &str) -> String {
        format!("{sensor} ({})", self.name())
    }

    /// `None` for a finding that is about no sensor.
    pub fn of(finding: &Finding) -> Option<Source> {
        let is_its = |source: &Source| finding.subject.ends_with(&source.subject(""));
        Source::ALL.into_iter().find(is_its)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sensor {
    /// Unique within its source.
    pub name: String,
    pub kind: Kind,
    /// The part that it watches, if that is one that can be left out.
    pub part: Option<Part>,
    pub has_reading: bool,
    /// The figure and its unit.
    pub value: Option<(f64, String)>,
    /// Each with the source's own words for it.
    pub states: Vec<(State, String)>,
}

impl Sensor {
    pub fn is(&self, state: State) -> bool {
        self.states.iter().any(|(own, _)| *own == state)
    }

    /// Whether it shows that there is a fan or a power supply in its slot.
    pub fn shows_its_part(&self) -> bool {
        self.is_turning() || (self.kind == Kind::PowerSupply && self.is(State::Present))
    }

    pub fn is_turning(&self) -> bool {
        self.kind == Kind::Fan && self.value.as_ref().is_some_and(|(speed, _)| *speed > 0.0)
    }
}

/// What a sensor watches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Temperature,
    /// A voltage, a current or a power.
    Electrical,
    /// A pump is one too.
    Fan,
    PowerSupply,
    /// All the supplies together.
    PowerUnit,
    Processor,
    Memory,
    Drive,
    Bus,
    Battery,
    /// A board, a card, a slot or a cable.
    Board,
    #[default]
    Other,
}

/// Sensors that have the same one watch the same part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub kind: Kind,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Present,
    Absent,
    /// Under the limit that is not critical yet.
    Low,
    TooLow,
    TooHigh,
    Failed,
    /// Not failed, but expected to, misconfigured or running on less than it should.
    Impaired,
    InputLost,
    RedundancyLost,
    Overheated,
    Uncorrected,
    ManyCorrected,
    ArrayDegraded,
}
