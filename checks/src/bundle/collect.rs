//! Gathering a bundle's files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use gpuwarden_host::command::{Process, Programs};
use gpuwarden_host::{lease, node};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::record::{Event, EventKind, Record};
use gpuwarden_policy::text::{one_line, timestamp};
use gpuwarden_policy::units::Span;
use serde_json::json;

use super::gpus::{self, Identity};
use super::scrub;
use crate::kernel_log;

/// Each log is cut off here, before it is compressed.
const LARGEST_LOG: u64 = 64 << 20;
const QUERY_TIMEOUT: Span = Span::secs(30);

/// How many seconds of the journal are taken before and after the first fault.
const AROUND: u64 = 900;

#[derive(Default)]
pub struct Parts {
    pub files: Vec<(&'static str, String)>,
    pub gaps: Vec<String>,
    pub gpus: Vec<Identity>,
    pub machine: BTreeMap<&'static str, String>,
    pub history: Vec<Event>,
}

impl Parts {
    fn add_log(&mut self, name: &'static str, text: Result<String>) {
        match text {
            Ok(text) => self.files.push((name, scrub::text(&text))),
            Err(error) => self.gaps.push(format!("{name}: {error:#}")),
        }
    }
}

pub fn parts(config: &Config, record: &Record, with_bug_report: bool) -> Parts {
    let programs = Programs::new(&config.settings.paths, QUERY_TIMEOUT);
    let history = record
        .events
        .iter()
        .cloned()
        .map(without_private_words)
        .collect();
    let mut parts = Parts {
        machine: machine(),
        history,
        ..Parts::default()
    };
    // The logs come first, since the tools below add to them.
    parts.add_log(
        "kernel.log",
        kernel_log::probe::messages(LARGEST_LOG).map_err(Into::into),
    );
    if let Some(time) = record.evidence().map(|fault| fault.first_seen).min() {
        let (since, until) = (
            format!("--since=@{}", time.saturating_sub(AROUND)),
            format!("--until=@{}", time + AROUND),
        );
        let args = [
            "_TRANSPORT=kernel",
            "--output=short-iso",
            "--no-pager",
            "--quiet",
            &since,
            &until,
        ];
        parts.add_log("kernel-around-fault.log", programs.run("journalctl", &args));
    }
    let driver_is_free = || {
        ensure!(
            !lease::is_changing(),
            "the driver is being reloaded, or a GPU reset"
        );
        Ok(())
    };
    // With a lost GPU, nvidia-smi fails and still describes the others.
    let xml = driver_is_free().and_then(|()| programs.ask("nvidia-smi", &["-q", "-x"]));
    let xml = xml.and_then(|output| {
        parts.gpus = gpus::parse(&output.stdout)
            .with_context(|| format!("nvidia-smi {}", output.complaint()))?;
        Ok(output.stdout)
    });
    parts.add_log("nvidia-smi.xml", xml.map(|xml| without_processes(&xml)));
    if config.settings.bundle.bug_report && with_bug_report {
        let report = driver_is_free()
            .and_then(|()| bug_report(&programs, config.settings.bundle.timeout, &mut parts.gaps));
        parts.add_log("nvidia-bug-report.log", report);
    }
    let fault = |fault: &gpuwarden_policy::record::Fault| json!({"first_seen": timestamp(fault.first_seen), "open": fault.is_open, "finding": scrub::finding(fault.finding.clone())});
    let results = record
        .results()
        .flat_map(|(_, latest)| latest.findings.clone());
    let document = json!({
        "schema": 1,
        "stage": record.stage(),
        "machine": parts.machine,
        "gpus": parts.gpus,
        "faults": Vec::from_iter(record.evidence().map(fault)),
        "findings": Vec::from_iter(results.map(scrub::finding)),
        "attempts": record.repairs.attempts,
        "history": parts.history,
    });
    parts.files.push(("node.json", format!("{document:#}\n")));
    parts
}

/// The machine and its GPUs, with their serials. There is no GPU if nvidia-smi cannot list them.
pub fn identify(config: &Config) -> (BTreeMap<String, String>, Vec<Identity>) {
    let listed =
        Programs::new(&config.settings.paths, QUERY_TIMEOUT).ask("nvidia-smi", &["-q", "-x"]);
    let gpus = listed.and_then(|output| gpus::parse(&output.stdout));
    let machine = machine()
        .into_iter()
        .map(|(name, value)| (name.to_owned(), one_line(&value, 200)));
    (machine.collect(), gpus.unwrap_or_default())
}

/// Only an event about one finding of the hardware's keeps its text. The others may quote an
/// administrator's note or reason, or name a user's process.
fn without_private_words(mut event: Event) -> Event {
    let is_own = matches!(
        event.kind,
        EventKind::Fault | EventKind::Cleared | EventKind::Drained | EventKind::Repair
    );
    let is_public = event
        .fault
        .as_ref()
        .is_some_and(|it| is_own && !scrub::may_be_private(&it.check, &it.code));
    if !is_public
        && !matches!(
            event.kind,
            EventKind::Rebooted | EventKind::Replaced | EventKind::Returned
        )
    {
        event.text = event
            .fault
            .as_ref()
            .map(|it| format!("{}:{}", it.check, it.code))
            .unwrap_or_default();
    }
    event.text = scrub::text(&event.text).trim_end().to_owned();
    if let Some(fault) = event
        .fault
        .as_mut()
        .filter(|it| scrub::has_private_subject(&it.check, &it.code))
    {
        fault.subject.clear();
    }
    event
}

fn without_processes(xml: &str) -> String {
    let lines = xml.lines().filter(|line| !line.contains("<process_name>"));
    Vec::from_iter(lines).join("\n")
}

fn machine() -> BTreeMap<&'static str, String> {
    let dmi = |name: &str| node::attribute(format!("/sys/class/dmi/id/{name}"));
    let release = node::attribute("/etc/os-release");
    let system = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let facts = [
        ("vendor", dmi("sys_vendor")),
        ("product", dmi("product_name")),
        ("serial", dmi("product_serial")),
        ("bios", dmi("bios_version")),
        (
            "system",
            system.unwrap_or_default().trim_matches('"').to_owned(),
        ),
        ("kernel", node::kernel_release()),
        ("driver", node::attribute("/sys/module/nvidia/version")),
        ("gpuwarden", env!("CARGO_PKG_VERSION").to_owned()),
    ];
    facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

/// The script can hang on a broken GPU. What it has written by then is what NVIDIA asks for.
fn bug_report(programs: &Programs, timeout: Span, gaps: &mut Vec<String>) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let mut command = programs.command("nvidia-bug-report.sh")?;
    command.current_dir(&folder);
    let output = Process::start(command)?.finish(timeout, || false)?;
    let mut bytes = Vec::new();
    let read = match File::open(folder.path().join("nvidia-bug-report.log.gz")) {
        Ok(file) => MultiGzDecoder::new(file)
            .take(LARGEST_LOG)
            .read_to_end(&mut bytes),
        // Without gzip, the script writes a plain file.
        Err(_) => File::open(folder.path().join("nvidia-bug-report.log"))
            .and_then(|file| file.take(LARGEST_LOG).read_to_end(&mut bytes)),
    };
    ensure!(
        !bytes.is_empty(),
        "nvidia-bug-report.sh wrote nothing, and {}",
        output.complaint()
    );
    if !output.succeeded() || read.is_err() || bytes.len() as u64 == LARGEST_LOG {
        gaps.push(format!(
            "the end of nvidia-bug-report.log: the script {}",
            output.end
        ));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
