//! What the last reading of one source may say, given its age.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::text::{ago, counted};

use super::super::{Settings, finding};
use super::judge::{Judged, judge};
use super::reader::{Access, Cache, Reading};
use super::{Kind, Sensor, Source};

/// How long after its own timeout a reader is given up on, in seconds.
const GRACE: u64 = 30;

const NO_IPMITOOL: Advice = Advice::software(
    Remedy::None,
    "Install ipmitool, or set hardware.bmc = false. Until then a failed fan or power supply goes unnoticed.",
);
const NO_DRIVER: Advice = Advice::software(
    Remedy::None,
    "Load the modules ipmi_devintf and ipmi_si or ipmi_ssif, or set hardware.bmc = false.",
);
const BMC_UNREAD: Advice = Advice::unknown(
    Remedy::None,
    "Try ipmitool -v sdr list. Raise hardware.timeout if that is slow, and restart the BMC if it hangs.",
);
const HWMON_UNREAD: Advice = Advice::unknown(
    Remedy::None,
    "Look for the device in the kernel log, and run `gpuwarden check hardware`.",
);

pub struct State {
    pub source: Source,
    pub access: Access,
    pub cache: Cache,
    /// The last attempt was made for this run.
    pub is_fresh: bool,
    /// Since when a reader has been expected to answer.
    pub asked_at: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub current: Vec<Finding>,
    /// These rest on an earlier reading, so they neither confirm a fault nor close one.
    pub cached: Vec<Finding>,
}

impl State {
    /// `known` are the hardware check's faults.
    pub fn report(&self, settings: &Settings, known: &[Finding], now: u64) -> Report {
        let known = known
            .iter()
            .filter(|it| Source::of(it) == Some(self.source));
        let known = Vec::from_iter(known);
        let failure = self.failure(settings, now);
        let is_recent = |reading: &Reading| {
            let age = now.checked_sub(reading.taken_at);
            age.is_some_and(|age| age <= settings.max_age.0.as_secs())
        };
        // An old reading is no trouble by itself: health checks may be hours apart.
        let reading = self.cache.reading.as_ref();
        let reading = reading.filter(|it| failure.is_none() || is_recent(it));
        let (mut judged, sound) =
            reading.map_or_else(Default::default, |it| self.judge(it, settings, &known));
        let is_fresh = self.is_fresh && failure.is_none();

        let mut report = Report::default();
        let own = self.own_trouble(failure.as_deref(), reading.is_some(), now);
        report
            .current
            .extend(own.filter(|it| !settings.ignores(it)));
        for fault in known {
            let subject = &fault.subject;
            let say = |verdict, code, message| finding(verdict, code, message).about(subject);
            if self.access == Access::TurnedOff || settings.ignores(fault) {
                report
                    .current
                    .push(say(Verdict::Pass, "ignored", "is left out by the config"));
            } else if !is_fresh && failure.is_none() && self.access == Access::Open {
                judged.retain(|it| it.subject != *subject || it.is_same_fault(fault));
                if judged.iter().all(|it| it.subject != *subject) {
                    report.cached.push(say(
                        Verdict::Skip,
                        "not-read-yet",
                        "had a fault, and has yet to be read again",
                    ));
                }
            } else if is_fresh && sound.contains(subject) {
                report
                    .current
                    .push(say(Verdict::Pass, "recovered", "shows no fault now"));
            } else {
                judged.retain(|it| is_fresh || it.subject != *subject);
                if judged.iter().all(|it| it.subject != *subject) {
                    let unknown = say(
                        Verdict::Error,
                        "cannot-tell",
                        "had a fault, and has no reading now",
                    );
                    report.current.push(unknown.advise(
                        "If the part was taken out on purpose, add the sensor to hardware.ignore.",
                    ));
                }
            }
        }
        if is_fresh {
            report.current.extend(judged);
        } else if let Some(reading) = reading {
            for mut finding in judged {
                finding.message += &format!(" (read {})", ago(reading.taken_at, now));
                report.cached.push(finding);
            }
        }
        report
    }

    /// Why the latest attempt gave no reading.
    fn failure(&self, settings: &Settings, now: u64) -> Option<String> {
        let is_overdue = |at: &u64| now.saturating_sub(*at) > settings.timeout.0.as_secs() + GRACE;
        let overdue = self.asked_at.filter(is_overdue);
        let overdue =
            overdue.map(|at| format!("a reading was asked for {}, and has not come", ago(at, now)));
        self.cache.error.clone().or(overdue)
    }

    /// What keeps the source as a whole from being judged.
    fn own_trouble(&self, failure: Option<&str>, has_reading: bool, now: u64) -> Option<Finding> {
        let warning = |code, message| finding(Verdict::Warn, code, message);
        let found = match (self.access, failure) {
            (Access::TurnedOff | Access::Absent, _) => return None,
            (Access::NoIpmitool, _) => {
                warning("no-ipmitool", "is not read, as ipmitool is not installed")
                    .diagnose(NO_IPMITOOL)
            }
            (Access::NoDriver, _) => {
                warning("no-ipmi-driver", "is not read, as there is no /dev/ipmi0")
                    .diagnose(NO_DRIVER)
            }
            // A BMC that restarts is silent for some minutes.
            (Access::Open, Some(why)) if self.is_fresh || !has_reading => {
                let last = self.cache.reading.as_ref().map(|it| ago(it.taken_at, now));
                let last = last.map(|last| format!(", and was last read {last}"));
                let message = format!("cannot be read{}: {why}", last.unwrap_or_default());
                finding(Verdict::Error, "sensors-unread", message).diagnose(self.advice())
            }
            (Access::Open, _) if has_reading => return None,
            (Access::Open, _) => finding(Verdict::Skip, "not-read-yet", "has not been read yet"),
        };
        Some(found.about(self.source.name()))
    }

    fn advice(&self) -> Advice<'static> {
        match self.source {
            Source::Bmc => BMC_UNREAD,
            Source::Hwmon => HWMON_UNREAD,
        }
    }

    /// The findings, and the subjects of the sensors that are sound.
    fn judge(
        &self,
        reading: &Reading,
        settings: &Settings,
        known: &[&Finding],
    ) -> (Vec<Finding>, Vec<String>) {
        let (mut findings, mut sound) = (Vec::new(), Vec::new());
        for sensor in &reading.sensors {
            let subject = self.source.subject(&sensor.name);
            // A reboot clears what has been seen, but a part that has failed is known to be there.
            let faults = || known.iter().filter(|it| it.subject == subject);
            let is_known = faults().next().is_some();
            let was_seen = self.cache.seen.contains(&sensor.name)
                || (is_known && tells_presence(sensor, &reading.sensors));
            match judge(sensor, &reading.sensors, was_seen) {
                Judged::Sound => sound.push(subject),
                // A failed part that has lost its reading has not recovered, and a warning would close its fault.
                Judged::Missing(found) if faults().any(|it| it.code != found.code) => {}
                Judged::Missing(found) => findings.push(found.about(subject)),
                Judged::Unknown => {}
                Judged::NeverTurned => {
                    let message = "has not turned in this boot, and is taken for an empty slot";
                    findings.push(finding(Verdict::Skip, "empty-slot", message).about(subject));
                }
                Judged::Faulty(found) => {
                    findings.extend(found.into_iter().map(|it| it.about(&subject)))
                }
            }
        }
        let name = self.source.name();
        findings.extend(reading.gap.iter().map(|why| {
            let message = format!("was read only in part: {why}");
            let warning = finding(Verdict::Warn, "sensors-incomplete", message);
            warning.about(name).diagnose(self.advice())
        }));
        findings.retain(|it| !settings.ignores(it));
        if Verdict::of(&findings) < Verdict::Warn {
            let message = format!("shows no fault in {}", counted(sound.len(), "sensor"));
            findings.push(finding(Verdict::Pass, "sensors-ok", message).about(name));
        }
        (findings, sound)
    }
}

/// Whether the sensor would show it if its part were there. A BMC that calls one supply present does so for all.
fn tells_presence(sensor: &Sensor, all: &[Sensor]) -> bool {
    let mut supplies = all
        .iter()
        .filter(|it| it.kind == Kind::PowerSupply && it.shows_its_part());
    let is_its_part = |other: &Sensor| other.part.is_some() && other.part == sensor.part;
    match sensor.kind {
        Kind::PowerSupply => !supplies.clone().any(is_its_part) && supplies.next().is_some(),
        kind => kind == Kind::Fan,
    }
}
