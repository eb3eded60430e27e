//! nvidia-bug-report.sh, which appends one gzip member after another to a file in the current folder.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::Result;

use super::{call, nvidia_smi, with_state};

fn append(text: &str) -> Result<()> {
    let file = std::fs::File::options()
        .create(true)
        .append(true)
        .open("nvidia-bug-report.log.gz")?;
    let mut gzip = Command::new("gzip")
        .stdin(Stdio::piped())
        .stdout(file)
        .spawn()?;
    gzip.stdin.take().unwrap().write_all(text.as_bytes())?;
    gzip.wait()?;
    Ok(())
}

pub fn main(_: &[&str]) -> Result<u8> {
    let log = std::fs::read_to_string("/dev/kmsg")?;
    let dmesg = log
        .lines()
        .filter_map(|line| Some(format!("[ 1234.567890] {}\n", line.split_once(';')?.1)));
    append(&format!(
        "Start of NVIDIA bug report log file.\n\ndmesg:\n{}",
        String::from_iter(dmesg)
    ))?;
    // This is where the real one hangs on a broken GPU.
    call("nvidia-smi (from the bug report)", || Ok(0))?;
    append(&with_state(|state| nvidia_smi::describe(state)))?;
    append("End of NVIDIA bug report log file.\n").map(|()| 0)
}
