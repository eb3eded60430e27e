//! From the bytes of an nccl-tests log to its runs, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use gpuwarden_policy::finding::{Finding, Verdict};

use super::{Run, TextParser, json};
use crate::finding;

/// The rest of a longer line is passed over.
const LONGEST_LINE: usize = 64 << 10;

/// `-` is standard input.
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path)?))
}

/// The finding for a log that could not be read, or that held no run.
pub fn trouble(read: Result<()>, has_runs: bool) -> Option<Finding> {
    match read {
        Err(error) => Some(finding(
            Verdict::Error,
            "unreadable",
            format!("cannot read the log: {error:#}"),
        )),
        Ok(()) if !has_runs => Some(
            finding(
                Verdict::Error,
                "no-output",
                "the log holds no output of nccl-tests",
            )
            .advise("Give what a *_perf program printed, uncompressed, or its -J file with nothing before the first brace."),
        ),
        Ok(()) => None,
    }
}

pub fn read(mut input: impl Read, mut each: impl FnMut(Run) -> Result<()>) -> Result<()> {
    read_runs(&mut input, &mut each)
}

/// It is not generic, so that it is compiled once, in this crate, which is fully optimised.
fn read_runs(input: &mut dyn Read, mut each: &mut dyn FnMut(Run) -> Result<()>) -> Result<()> {
    let mut input = DecodeReaderBytesBuilder::new().build(input);
    let mut start = Vec::new();
    input.by_ref().take(1024).read_to_end(&mut start)?;
    let is_json = json::is_document(&start);
    let mut input = BufReader::with_capacity(64 << 10, Cursor::new(start).chain(input));
    if is_json {
        return json::read(input, each);
    }
    let mut parser = TextParser::default();
    let mut line = Vec::new();
    while next_line(&mut input, &mut line)? {
        let runs = parser.push(&String::from_utf8_lossy(&line))?;
        runs.into_iter().try_for_each(&mut each)?;
    }
    parser.finish().into_iter().try_for_each(each)
}

/// A carriage return ends a line too, as it does on the terminal that a log was captured from.
fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            return Ok(!line.is_empty());
        }
        let end = memchr::memchr2(b'\n', b'\r', chunk);
        let length = end.unwrap_or(chunk.len());
        line.extend(&chunk[..length.min(LONGEST_LINE - line.len())]);
        input.consume(length + usize::from(end.is_some()));
        if end.is_some() {
            return Ok(true);
        }
    }
}
