//! Reading the sensors, and keeping the last reading in /run.
//!
//! The health check only starts a reader, and finds its result at the next run. Whatever confirms
//! or closes a fault waits for a reading of its own instead.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuwarden_host::command::{End, Process, Programs, poll};
use gpuwarden_host::{child, lock, log, node, store};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Check, Finding};
use gpuwarden_policy::paths::RUN_DIR;
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::Paths;
use serde::{Deserialize, Serialize};

use super::super::Settings;
use super::{Sensor, Source, hwmon, ipmi};

pub const SERVICE: &str = "sensors";
const FORMAT: u32 = 1;

/// Where ipmitool looks for the driver.
const BMC_FILES: [&str; 3] = ["/dev/ipmi0", "/dev/ipmi/0", "/dev/ipmidev/0"];
/// The kernel makes these for a BMC that the firmware lists, or that a driver has found.
const BMC_DEVICES: [&str; 3] = ["dmi-ipmi-si.0", "dmi-ipmi-ssif.0", "ipmi_bmc.0"];
/// A real BMC has a few hundred.
const MOST_SENSORS: usize = 4096;
const HWMON_TIMEOUT: Span = Span::secs(20);

/// The readings that were taken for one run of the check.
pub type Fresh = BTreeMap<Source, Cache>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cache {
    /// When the last attempt ended, and why it failed.
    pub tried_at: Option<u64>,
    pub error: Option<String>,
    /// The last one that succeeded.
    pub reading: Option<Reading>,
    /// The fans that have turned in this boot, and the power supplies that have been present.
    pub seen: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub taken_at: u64,
    pub sensors: Vec<Sensor>,
    /// Why some sensors are not among them.
    pub gap: Option<String>,
}

impl Cache {
    pub fn is_due(&self, after: Span, now: u64) -> bool {
        let age = self.tried_at.and_then(|at| now.checked_sub(at));
        age.is_none_or(|age| age >= after.0.as_secs())
    }

    pub fn after(mut self, attempt: Result<Reading>, now: u64) -> Cache {
        self.tried_at = Some(now);
        self.error = attempt
            .as_ref()
            .err()
            .map(|why| one_line(&format!("{why:#}"), 300));
        if let Ok(reading) = attempt {
            let there = reading.sensors.iter().filter(|it| it.shows_its_part());
            self.seen.extend(there.map(|it| it.name.clone()));
            self.reading = Some(reading);
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    TurnedOff,
    /// The node has no such sensors.
    Absent,
    NoDriver,
    NoIpmitool,
}

impl Source {
    pub fn access(self, config: &Config) -> Access {
        let settings = config.get::<Settings>();
        let is_listed = |name: &&str| Path::new("/sys/bus/platform/devices").join(name).exists();
        match self {
            Source::Hwmon if !settings.hwmon => Access::TurnedOff,
            Source::Hwmon if node::entries(hwmon::CHIPS).is_empty() => Access::Absent,
            Source::Hwmon => Access::Open,
            Source::Bmc if !settings.bmc => Access::TurnedOff,
            Source::Bmc if BMC_FILES.iter().any(|file| Path::new(file).exists()) => {
                let programs = Programs::new(&config.settings.paths, settings.timeout);
                programs
                    .find("ipmitool")
                    .map_or(Access::NoIpmitool, |_| Access::Open)
            }
            Source::Bmc if BMC_DEVICES.iter().any(is_listed) => Access::NoDriver,
            Source::Bmc => Access::Absent,
        }
    }

    fn file(self, ending: &str) -> String {
        format!("sensors-{}.{ending}", self.name().to_lowercase())
    }

    fn cache(self) -> PathBuf {
        Path::new(RUN_DIR).join(self.file("json"))
    }
}

/// A damaged file counts as none, and the next reading replaces it.
pub fn stored(source: Source) -> Cache {
    let found = store::read(&source.cache(), FORMAT);
    found.ok().flatten().unwrap_or_default()
}

/// The sources that the check reads on this node.
pub fn sources(config: &Config) -> impl Iterator<Item = Source> {
    let is_read = |it: &Source| config.runs(Check::Hardware) && it.access(config) == Access::Open;
    Source::ALL.into_iter().filter(is_read)
}

pub fn has_fault(source: Source, faults: &[Finding]) -> bool {
    faults.iter().any(|fault| Source::of(fault) == Some(source))
}

/// All that a reader needs, so that it need not load the config.
#[derive(Serialize, Deserialize)]
struct Request {
    sources: Vec<Source>,
    timeout: Span,
    paths: Paths,
}

impl Request {
    fn new(sources: &[Source], config: &Config) -> Request {
        Request {
            sources: sources.to_vec(),
            timeout: config.get::<Settings>().timeout,
            paths: config.settings.paths.clone(),
        }
    }

    /// Reads the sources side by side. `patience` is how long to wait for an earlier reader.
    fn carry_out(&self, patience: Duration) -> Fresh {
        let one = |source: Source| {
            let lock = poll(patience, || {
                lock::try_named(&source.file("lock")).transpose()
            });
            let lock =
                lock.unwrap_or_else(|| Err(anyhow::anyhow!("an earlier reading has not ended")));
            let cache = match lock {
                Ok(lock) => self.read_and_store(source, &lock.into_file()),
                Err(why) => stored(source).after(Err(why), node::now()),
            };
            (source, cache)
        };
        std::thread::scope(|scope| {
            let sources = self.sources.iter();
            let threads = Vec::from_iter(sources.map(|source| scope.spawn(move || one(*source))));
            threads.into_iter().map(child::result_of).collect()
        })
    }

    fn read_and_store(&self, source: Source, lock: &File) -> Cache {
        let attempt = match source {
            Source::Bmc => self.read_bmc(lock),
            Source::Hwmon => read_hwmon(self.timeout.min(HWMON_TIMEOUT)),
        };
        let cache = stored(source).after(attempt, node::now());
        store::write(&source.cache(), FORMAT, &cache).unwrap_or_else(log::error);
        cache
    }

    fn read_bmc(&self, lock: &File) -> Result<Reading> {
        let taken_at = node::now();
        let mut command = Programs::new(&self.paths, self.timeout).command("ipmitool")?;
        // ipmitool holds the lock too, so none starts while an unkillable one remains.
        command.args(ipmi::ARGS).stdin(lock.try_clone()?);
        let process = Process::start(command)?.abandon_after(Duration::from_secs(1));
        let output = process.finish(self.timeout, || false)?;
        // With -v, the reason comes after some lines of progress.
        let complaint = match output.stderr.lines().rfind(|line| !line.trim().is_empty()) {
            Some(line) if matches!(output.end, End::Exited(_)) => {
                format!("ipmitool {}: {}", output.end, one_line(line, 200))
            }
            _ => format!("ipmitool {}", output.end),
        };
        let has_exited = matches!(output.end, End::Exited(status) if status.code().is_some());
        ensure!(has_exited, complaint);
        ensure!(
            output.stdout.matches("Sensor ID").count() <= MOST_SENSORS,
            "ipmitool lists more than {MOST_SENSORS} sensors"
        );
        let sensors = ipmi::parse(&output.stdout);
        // ipmitool also fails if a single record is unreadable, as it is for good on some BMCs.
        ensure!(output.succeeded() || !sensors.is_empty(), complaint);
        ensure!(
            sensors.iter().any(|it| it.has_reading) || output.stdout.trim().is_empty(),
            "ipmitool gave no sensor's reading"
        );
        let gap = (!output.succeeded()).then_some(complaint);
        Ok(Reading {
            taken_at,
            sensors,
            gap,
        })
    }
}

fn read_hwmon(timeout: Span) -> Result<Reading> {
    let (taken_at, chips) = (node::now(), node::entries(hwmon::CHIPS));
    let answers = child::ask_each::<Vec<Sensor>>(hwmon::SERVICE, &chips, timeout)?;
    let hung = chips.iter().zip(&answers).filter(|(_, it)| it.is_none());
    let hung = Vec::from_iter(hung.map(|(chip, _)| hwmon::name(chip))).join(", ");
    Ok(Reading {
        taken_at,
        sensors: answers.into_iter().flatten().flatten().collect(),
        gap: (!hung.is_empty()).then(|| format!("{hung} did not answer in {timeout}")),
    })
}

/// Waits for readings that begin after this call.
pub fn read_now(sources: &[Source], config: &Config) -> Fresh {
    let request = Request::new(sources, config);
    request.carry_out(request.timeout.0 + Duration::from_secs(2))
}

/// If the reader cannot start, the check reports the reading once it is overdue.
pub fn start_in_background(sources: &[Source], config: &Config) {
    if sources.is_empty() {
        return;
    }
    let start = || {
        let request = serde_json::to_string(&Request::new(sources, config))?;
        // slurmd kills our process group when we exit, and waits for whoever keeps our output open.
        let mut reader = child::command(SERVICE, &[request]);
        reader.process_group(0).stdin(Stdio::null());
        reader.stdout(Stdio::null()).stderr(Stdio::null());
        reader
            .spawn()
            .context("cannot start the reader of the sensors")
    };
    start().map(drop).unwrap_or_else(log::error);
}

/// The process that reads in the background. It leaves a source to a reader that is still at work.
pub fn serve(args: &[String]) -> Result<()> {
    let request: Request = serde_json::from_str(args.first().context("nothing was asked for")?)?;
    request.carry_out(Duration::ZERO);
    Ok(())
}
