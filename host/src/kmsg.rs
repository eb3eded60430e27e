//! Reading /dev/kmsg, and telling quickly that it has nothing new of interest.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

use gpuwarden_policy::kernel_record::{Family, Record};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::store;

pub const KMSG: &str = "/dev/kmsg";

/// The kernel refuses a read that has no room for a whole record, which is 8 KiB at most.
pub const BUFFER: usize = 64 << 10;

/// Reading this many records takes about 2 ms.
const LONG_LOG: u64 = 1500;

const POSITION: &str = "/run/gpuwarden/kernel-log.json";

/// Every record before `next` has been read by the kernel-log check, or is of no interest to it.
/// Hooks write it without a lock, since an old or damaged one only makes for more reading.
#[derive(Serialize, Deserialize)]
struct Position {
    next: u64,
}

pub fn open() -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(KMSG, flags, Mode::empty())?.into())
}

pub fn lines(log: impl Read) -> impl BufRead {
    BufReader::with_capacity(BUFFER, Records(log))
}

pub fn note_read_up_to(next: u64) {
    _ = store::write(Path::new(POSITION), 1, &Position { next });
}

/// Whether the log has a record that the kernel-log check must see. `mark` is the text of the line
/// that may be written to it: see [`next_after_mark`].
pub fn has_news(mark: &str) -> io::Result<bool> {
    let stored = store::read::<Position>(Path::new(POSITION), 1);
    let start = stored.ok().flatten().map_or(0, |position| position.next);
    let (mut log, mut line, mut next) = (lines(open()?), Vec::new(), start);
    let mut is_first = true;
    while log.read_until(b'\n', &mut line)? > 0 {
        if let Some(record) = Record::parse(&line) {
            let is_far = std::mem::take(&mut is_first) && record.sequence + LONG_LOG < start;
            if is_far && next_after_mark(mark) == Some(start + 1) {
                next = start + 1;
                break;
            } else if record.sequence >= start {
                if record.is_kernel && Family::of(&record.message()).is_some() {
                    return Ok(true);
                }
                next = record.sequence + 1;
            }
        }
        line.clear();
    }
    if next > start {
        note_read_up_to(next);
    }
    Ok(false)
}

/// The device can be read only from its oldest record or from its end, and does not say which
/// number is at the end. So this writes a line at the debug level, and reads that line's number.
/// `None` where that cannot be done, as in a container that may only read the log.
fn next_after_mark(mark: &str) -> Option<u64> {
    let mut end = open().ok()?;
    end.seek(SeekFrom::End(0)).ok()?;
    let mut log = File::options().append(true).open(KMSG).ok()?;
    log.write_all(format!("<31>gpuwarden: {mark}\n").as_bytes())
        .ok()?;
    let mut line = Vec::new();
    lines(end).read_until(b'\n', &mut line).ok()?;
    // The kernel may have logged something just before the mark.
    let record = Record::parse(&line).filter(|record| !record.is_kernel)?;
    Some(record.sequence + 1)
}

/// Wraps /dev/kmsg, which gives one record for each read, as a stream of lines that ends at the last.
struct Records<R>(R);

impl<R: Read> Read for Records<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            // Records were overwritten, and the next one's sequence number will say how many.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                Err(ErrorKind::Interrupted.into())
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            // A record that the kernel cut short has no newline, and would swallow the next.
            Ok(length) if (1..buffer.len()).contains(&length) && buffer[length - 1] != b'\n' => {
                buffer[length] = b'\n';
                Ok(length + 1)
            }
            outcome => outcome,
        }
    }
}
