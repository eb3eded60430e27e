//! A job's output file. The job's owner chose its path, so root never opens it: a child that runs as
//! the owner does.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gpuwarden_policy::units::Span;

use super::handover;
use crate::child;
use crate::command::{Process, Programs};

pub const SERVICE: &str = "job-output";

/// The file may be on a file system that hangs.
const TIMEOUT: Span = Span::secs(5);

/// How much of the file's end is searched for a line of ours.
const TAIL: u64 = 8 << 10;

pub struct Output<'a> {
    pub programs: &'a Programs,
    /// The job's uid and gid.
    pub owner: (u32, u32),
    pub path: String,
}

impl Output<'_> {
    /// Returns whether the file had to be made.
    pub fn append(&self, line: &str) -> Result<bool> {
        Ok(self.run("append", line)? == "made")
    }

    /// Removes a file that [`append`](Self::append) has made, so that Slurm makes it with the
    /// job's own umask. It stays if a line does not begin with `start`, as jobs may share a file.
    pub fn remove(&self, start: &str) -> Result<()> {
        self.run("remove", start).map(drop)
    }

    /// The last line that begins with `start`. For this the path is a glob pattern.
    pub fn find(&self, start: &str) -> Result<Option<String>> {
        Ok(Some(self.run("find", start)?).filter(|line| !line.is_empty()))
    }

    fn run(&self, action: &str, text: &str) -> Result<String> {
        let (uid, gid) = self.owner;
        // setpriv also gives it the owner's other groups, which a project's folder may need.
        let mut command = self.programs.command("setpriv")?;
        command.args([format!("--reuid={uid}"), format!("--regid={gid}")]);
        command.arg("--init-groups").arg(handover::program()?);
        command.args([child::FLAG, SERVICE, action, &self.path]);
        // Every user can read a process's arguments.
        command.env("LINE", text);
        let process = Process::start(command)?.abandon_after(Span::secs(1).0);
        let output = process.finish(TIMEOUT, || false)?;
        ensure!(
            output.succeeded(),
            "the use of its output file {}",
            output.complaint()
        );
        Ok(output.stdout)
    }
}

pub fn serve(args: &[String]) -> Result<()> {
    let text = std::env::var("LINE")?;
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["append", path] => append(Path::new(path), &text),
        ["remove", path] => remove(path, &text),
        ["find", pattern] => find(pattern, &text),
        _ => bail!("unknown action"),
    }
}

/// A FIFO must not block us, nor a terminal become ours.
fn options() -> fs::OpenOptions {
    let mut options = File::options();
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    options
}

fn append(path: &Path, line: &str) -> Result<()> {
    // The job's next run keeps the file's mode, and the job's umask is not known here. So a new file
    // is no more open than its folder, and is private in a folder that everybody can write.
    let folder = path
        .parent()
        .context("it is in no folder")?
        .metadata()?
        .mode();
    let mode = if folder & 0o002 == 0 {
        0o600 | folder & 0o044
    } else {
        0o600
    };
    let is_new = path.symlink_metadata().is_err();
    let mut file = options().append(true).create(true).mode(mode).open(path)?;
    file.write_all(format!("{line}\n").as_bytes())?;
    print!("{}", if is_new { "made" } else { "" });
    Ok(())
}

fn remove(path: &str, start: &str) -> Result<()> {
    let mut text = String::new();
    options()
        .read(true)
        .open(path)?
        .take(TAIL)
        .read_to_string(&mut text)?;
    if (text.len() as u64) < TAIL && text.lines().all(|line| line.starts_with(start)) {
        fs::remove_file(path)?;
    }
    Ok(())
}

fn find(pattern: &str, start: &str) -> Result<()> {
    let Some(path) = glob::glob(pattern)?.flatten().find(|path| path.is_file()) else {
        return Ok(());
    };
    let (mut file, mut tail) = (options().read(true).open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    file.take(TAIL).read_to_end(&mut tail)?;
    let tail = String::from_utf8_lossy(&tail);
    let found = tail.lines().rfind(|line| line.starts_with(start));
    print!("{}", found.unwrap_or_default());
    Ok(())
}
