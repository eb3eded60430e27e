//! One record of /dev/kmsg, and which driver's fault it may report.

use std::time::Duration;

/// `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS[,...];TEXT`
pub struct Record<'a> {
    /// Programs can write to the log, but not under the kernel's facility.
    pub is_kernel: bool,
    pub sequence: u64,
    pub time: Duration,
    pub text: &'a [u8],
}

impl Record<'_> {
    /// The indented lines that give a record's device are not records.
    pub fn parse(line: &[u8]) -> Option<Record<'_>> {
        line.first().filter(|first| first.is_ascii_digit())?;
        let end = line.iter().position(|byte| *byte == b';')?;
        let mut fields = str::from_utf8(&line[..end]).ok()?.split(',');
        let mut number = || fields.next()?.parse::<u64>().ok();
        Some(Record {
            is_kernel: number()? < 8,
            // Reject u64::MAX, because the cursor stores the next sequence number.
            sequence: number().filter(|sequence| *sequence < u64::MAX)?,
            time: Duration::from_micros(number()?),
            text: line[end + 1..].trim_ascii_end(),
        })
    }

    /// The text as one line. What follows a newline may be a user's file name, so it must not be
    /// matched as the start of a message.
    pub fn message(&self) -> String {
        String::from_utf8_lossy(self.text).replace(r"\x0a", " ")
    }
}

/// The families of messages that the kernel-log check reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Xid,
    Driver,
    NvSwitch,
    Firmware,
    Pcie,
    Adapter,
    Host,
}

/// How the messages of [`Family::Host`] start, and words that come later in them.
const HOST: [(&str, &str); 17] = [
    ("mce: ", "Machine Check"),
    ("Memory failure: ", ""),
    ("EDAC ", " UE "),
    ("nvme ", " failure"),
    ("nvme ", "controller is down"),
    ("sd ", "Device offlined"),
    ("md/raid", ""),
    ("EXT4-fs ", "read-only"),
    ("XFS ", " down "),
    ("BTRFS ", "readonly"),
    ("watchdog: ", ""),
    ("NMI watchdog: ", ""),
    ("mlx5_core", "TX timeout"),
    ("", "NETDEV WATCHDOG"),
    ("nvidia", ": probe "),
    ("mlx5_core", ": probe "),
    ("efa", ": probe "),
];

impl Family {
    /// These are only substring tests, so that a healthy node compiles no regular expression, and
    /// the prolog needs none to tell that a record is of no interest.
    pub fn of(message: &str) -> Option<Family> {
        let has = |words: &[&str]| words.iter().any(|word| message.contains(word));
        let is_like = |(start, words): &(&str, &str)| message.starts_with(start) && has(&[words]);
        Some(match () {
            () if message.starts_with("NVRM: Xid ") => Family::Xid,
            () if message.starts_with("NVRM: ") => Family::Driver,
            () if has(&["SXid ("]) => Family::NvSwitch,
            () if HOST.iter().any(is_like) => Family::Host,
            () if has(&["[Hardware Error]:"]) => Family::Firmware,
            () if has(&["PCIe Bus Error", ": AER: ", ": DPC: "]) => Family::Pcie,
            () if message.starts_with("mlx5_") => Family::Adapter,
            () => return None,
        })
    }
}
