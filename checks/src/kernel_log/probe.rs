//! The kernel's log, from where the last run left off.

use std::io::{self, BufRead, Read};
use std::time::Duration;

use gpuwarden_host::kmsg::{self, KMSG, open};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::kernel_record::Record;

use super::{Cursor, Reading, Settings};

pub fn check(config: &Config, cursor: &mut Cursor) -> Vec<Finding> {
    let uptime = Duration::from_secs(rustix::system::sysinfo().uptime.unsigned_abs());
    let mut reading = Reading::new(config.get::<Settings>(), cursor, uptime);
    let outcome = open().and_then(|log| read(log, &mut reading));
    reading.finish(
        outcome
            .err()
            .map(|error| format!("cannot read {KMSG}: {error}")),
    )
}

/// The kernel's own messages of this boot, as dmesg prints them, from up to `most_bytes` of its log.
pub fn messages(most_bytes: u64) -> io::Result<String> {
    let log = kmsg::lines(open()?).take(most_bytes);
    let mut text = String::new();
    for line in log.split(b'\n') {
        if let Some(record) = Record::parse(&line?).filter(|record| record.is_kernel) {
            text += &format!("[{:.6}] {}\n", record.time.as_secs_f64(), record.message());
        }
    }
    Ok(text)
}

fn read(log: impl Read, reading: &mut Reading) -> io::Result<()> {
    let mut log = kmsg::lines(log);
    let mut line = Vec::new();
    while reading.wants_more() && log.read_until(b'\n', &mut line)? > 0 {
        reading.push(&line);
        line.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use super::{Settings, *};

    const LOST_GPU: &str = "NVRM: Xid (PCI:0000:4d:00): 79, GPU has fallen off the bus.\n";

    /// Answers each read as scripted, then as the device does when it has no more.
    struct Device(std::vec::IntoIter<Result<String, ErrorKind>>);

    impl Read for Device {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let record = self.0.next().unwrap_or(Err(ErrorKind::WouldBlock))?;
            assert!(buffer.len() >= 8192);
            record.as_bytes().read(buffer)
        }
    }

    fn codes(log: impl Read) -> Vec<String> {
        let (settings, mut cursor) = (Settings::default(), Cursor::default());
        let mut reading = Reading::new(&settings, &mut cursor, Duration::ZERO);
        let failure = read(log, &mut reading).err().map(|error| error.to_string());
        let findings = reading.finish(failure);
        findings.into_iter().map(|found| found.code).collect()
    }

    #[test]
    fn reading_goes_on_after_an_overrun() {
        let reads = vec![
            Ok("6,0,1,-;start\n".to_owned()),
            Err(ErrorKind::BrokenPipe),
            Ok(format!("4,9,2,-;{LOST_GPU}")),
        ];
        assert_eq!(codes(Device(reads.into_iter())), ["xid-79", "records-lost"]);
    }

    #[test]
    fn a_record_cut_short_does_not_hide_the_next() {
        let reads = vec![
            Ok("6,0,1,-;cut sh".to_owned()),
            Ok(format!("4,1,2,-;{LOST_GPU}")),
        ];
        assert_eq!(codes(Device(reads.into_iter())), ["xid-79"]);
    }

    #[test]
    fn a_fault_read_before_an_error_still_counts() {
        let reads = vec![
            Ok(format!("4,0,2,-;{LOST_GPU}")),
            Err(ErrorKind::InvalidInput),
        ];
        assert_eq!(codes(Device(reads.into_iter())), ["xid-79", "unreadable"]);
    }

    #[test]
    fn a_file_of_records_reads_like_the_device() {
        let mut file: String = (0..9000).map(|n| format!("6,{n},1,-;filler\n")).collect();
        file += &format!("4,9000,2,-;{LOST_GPU}");
        assert!(file.len() > 2 * kmsg::BUFFER);
        assert_eq!(codes(file.as_bytes()), ["xid-79"]);
    }
}
