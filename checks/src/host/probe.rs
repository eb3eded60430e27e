//! Mounts, space, files, memory, CPUs and units.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use gpuwarden_host::command::Programs;
use gpuwarden_host::steps::units::Units;
use gpuwarden_host::{child, lease, node};
use gpuwarden_policy::finding::{Finding, Verdict};
use rustix::fs::{Mode, OFlags, statvfs};

use super::{
    Answer, FileKind, PathQuery, Settings, finding, judge_cpus, judge_memory, judge_path,
    judge_unit, mounted_at,
};
use crate::passive::Inputs;

const MOUNTINFO: &str = "/proc/self/mountinfo";
const LARGEST_SEARCHED: u64 = 16 << 20;

pub fn check(inputs: &Inputs) -> Vec<Finding> {
    let settings = inputs.config.get::<Settings>();
    let or_error = |outcome: Result<Vec<Finding>>| {
        outcome.unwrap_or_else(|error| {
            let error = finding(Verdict::Error, "cannot-tell", format!("{error:#}"));
            vec![error.advise("Run `gpuwarden check host` by hand.")]
        })
    };
    let (paths, units) = std::thread::scope(|scope| {
        let units = scope.spawn(|| units(inputs));
        (paths(inputs), child::result_of(units))
    });
    let mut findings = [or_error(paths), or_error(units)].concat();
    let memory = |least| judge_memory(&node::attribute("/proc/meminfo"), least);
    findings.extend(settings.min_memory.map(memory));
    let online = || node::attribute("/sys/devices/system/cpu/online");
    findings.extend(
        settings
            .min_cpus
            .map(|least| judge_cpus(&online(), least, &inputs.leased())),
    );
    findings
}

fn paths(inputs: &Inputs) -> Result<Vec<Finding>> {
    let settings = inputs.config.get::<Settings>();
    let questions = settings.questions();
    let answers = child::ask_each("paths", &questions, settings.timeout)?;
    let judge =
        |(q, answer): (_, Option<Answer>)| judge_path(settings, q, &answer.unwrap_or(Answer::Hung));
    Ok(questions.iter().zip(answers).map(judge).collect())
}

fn units(inputs: &Inputs) -> Result<Vec<Finding>> {
    let settings = inputs.config.get::<Settings>();
    let names: Vec<&str> = settings.units.iter().map(|unit| &**unit).collect();
    let mut programs = Programs::new(&inputs.config.settings.paths, settings.timeout);
    programs.finish_by(std::time::Instant::now() + settings.timeout.0 * 11 / 10);
    ensure!(
        names.is_empty() || programs.find("systemctl").is_some(),
        "host.units cannot be checked: systemctl is not installed"
    );
    let (units, mut leased) = (Units(&programs), inputs.leased());
    let states = units.words(&names)?;
    if lease::is_changing() {
        leased.stop_units.extend(settings.units.clone());
    }
    let judge = |(unit, state): (_, String)| {
        let found = judge_unit(unit, &state, &leased);
        Ok(match state == "inactive" && !units.is_installed(unit)? {
            true => judge_unit(unit, "not-found", &leased),
            false => found,
        })
    };
    settings.units.iter().zip(states).map(judge).collect()
}

/// The child process that looks at the paths, so that a hung file system cannot hang the health check.
pub fn serve(args: &[String]) -> Result<()> {
    child::answer_each(args, |question: &PathQuery| {
        let answer = match question {
            PathQuery::Mount { path, write } => mount(path, *write),
            PathQuery::Space { path } => space(path),
            PathQuery::File { path, text } => file(path, text.as_deref()),
        };
        answer.unwrap_or_else(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Answer::Missing,
            ErrorKind::PermissionDenied | ErrorKind::FileTooLarge => {
                Answer::CannotTell(error.to_string())
            }
            _ => Answer::Broken(error.to_string()),
        })
    })
}

fn mount(path: &Path, write: bool) -> io::Result<Answer> {
    // Unlike stat, statvfs asks the server, and triggers an automount.
    statvfs(path)?;
    let real = path.canonicalize()?;
    let find = |table: &[u8]| mounted_at(&String::from_utf8_lossy(table), &real.to_string_lossy());
    // The mount table is slow to read, so it is read again only if the path is not in the first copy.
    static FIRST_TABLE: LazyLock<Vec<u8>> =
        LazyLock::new(|| fs::read(MOUNTINFO).unwrap_or_default());
    let mounted = match find(&FIRST_TABLE) {
        None => find(&fs::read(MOUNTINFO)?),
        known => known,
    };
    if write && mounted.as_ref().is_some_and(|mounted| !mounted.read_only) {
        let mut file = tempfile::tempfile_in(path)?;
        file.write_all(b"gpuwarden\n")?;
        file.sync_data()?;
    }
    Ok(Answer::Mount(mounted))
}

fn space(path: &Path) -> io::Result<Answer> {
    let found = statvfs(path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
    Ok(Answer::Space {
        bytes: (bytes(found.f_bavail), bytes(found.f_blocks)),
        inodes: (found.f_favail, found.f_files),
    })
}

fn file(path: &Path, text: Option<&str>) -> io::Result<Answer> {
    let metadata = path.metadata()?;
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Directory,
        kind if kind.is_socket() => FileKind::Socket,
        kind if kind.is_fifo() => FileKind::Pipe,
        _ => FileKind::Device,
    };
    let has_text = match text.filter(|_| kind == FileKind::File) {
        Some(text) => contains(path, text)?,
        None => false,
    };
    Ok(Answer::File {
        kind,
        mode: metadata.mode() & 0o7777,
        uid: metadata.uid(),
        has_text,
    })
}

fn contains(path: &Path, text: &str) -> io::Result<bool> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::open(path, flags, Mode::empty())?).take(LARGEST_SEARCHED);
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let found = memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    if !found && file.limit() == 0 {
        let why = format!("only its first {} MiB are searched", LARGEST_SEARCHED >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    Ok(found)
}
