//! Printing findings, as text or as one JSON document.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, ErrorKind, Seek, Write};

use anyhow::{Context, Result};
use gpuwarden_bench::nccl_tests::Run;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::text::one_line;
use serde::Serialize;
use tempfile::SpooledTempFile;

use super::Format;

pub const SCHEMA: u32 = 1;

/// Lists up to this size stay in memory, so that an ordinary report works on a node with a full disk.
const LARGEST_LIST_IN_MEMORY: usize = 1 << 20;

/// Takes findings and runs as they come, so that memory does not grow with their number.
pub struct Report {
    format: Format,
    verdict: Verdict,
    /// The document's arrays, each as the text between its brackets.
    lists: BTreeMap<&'static str, BufWriter<SpooledTempFile>>,
    /// The arrays that appear even when empty.
    declared: Vec<&'static str>,
    fields: serde_json::Map<String, serde_json::Value>,
    last_advice: String,
    /// What each line of a finding begins with.
    margin: &'static str,
}

/// Prints to standard output. A closed pipe, as with `head`, is not an error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::stdout().lock();
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

impl Report {
    pub fn new(format: Format) -> Report {
        Report {
            format,
            verdict: Verdict::Skip,
            lists: BTreeMap::new(),
            declared: vec!["findings", "runs"],
            fields: serde_json::Map::new(),
            last_advice: String::new(),
            margin: "",
        }
    }

    /// Starts each line of a finding with `#`, for output that scripts read as a table or a config.
    pub fn commented(self) -> Report {
        Report {
            margin: "# ",
            ..self
        }
    }

    pub fn add(&mut self, finding: Finding) -> Result<()> {
        self.verdict = self.verdict.max(finding.verdict);
        if self.format == Format::Json {
            return self.append("findings", &finding);
        }
        let origin: Vec<&str> = [&finding.node, &finding.file]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect();
        let origin = if origin.is_empty() {
            String::new()
        } else {
            format!("  [{}]", one_line(&origin.join(", "), 1000))
        };
        let margin = self.margin;
        let mut text = format!(
            "{margin}{:5}  {}{origin}\n",
            finding.verdict,
            finding.fact()
        );
        if !finding.advice.is_empty() && finding.advice != self.last_advice {
            text += &format!("{margin}       {}\n", finding.advice);
        }
        self.last_advice = finding.advice;
        print(|out| out.write_all(text.as_bytes()))
    }

    /// A finding about the nodes of a hostlist, which comes first in text and is never cut short.
    pub fn add_for_nodes(&mut self, hostlist: &str, mut finding: Finding) -> Result<()> {
        match self.format {
            Format::Json => finding.node = Some(hostlist.to_owned()),
            _ => {
                (finding.subject, finding.node) = (
                    format!("{hostlist}: {}", finding.subject).trim().to_owned(),
                    None,
                )
            }
        }
        self.add(finding)
    }

    pub fn add_run(&mut self, run: &Run, file: Option<&str>) -> Result<()> {
        #[derive(Serialize)]
        struct Entry<'a> {
            #[serde(skip_serializing_if = "Option::is_none")]
            file: Option<&'a str>,
            #[serde(flatten)]
            run: &'a Run,
        }
        if run.has_table {
            self.append("runs", &Entry { file, run })?;
        }
        Ok(())
    }

    pub fn declare(&mut self, list: &'static str) {
        self.declared.push(list);
    }

    /// Adds an item to one of the JSON document's arrays. It does nothing for text output.
    pub fn append(&mut self, list: &'static str, item: &impl Serialize) -> Result<()> {
        if self.format == Format::Text {
            return Ok(());
        }
        let separator = if self.lists.contains_key(list) {
            ",\n"
        } else {
            "\n"
        };
        let new_spool = || BufWriter::new(SpooledTempFile::new(LARGEST_LIST_IN_MEMORY));
        let spool = self.lists.entry(list).or_insert_with(new_spool);
        spool.write_all(separator.as_bytes())?;
        serde_json::to_writer(spool, item).context("cannot write a temporary file")
    }

    /// Sets a field of the JSON document. Text output gets `line` instead.
    pub fn remark(
        &mut self,
        field: &str,
        value: &impl Serialize,
        line: Option<String>,
    ) -> Result<()> {
        self.fields
            .insert(field.to_owned(), serde_json::to_value(value)?);
        match line.filter(|_| self.format == Format::Text) {
            Some(line) => print(|out| writeln!(out, "{line}")),
            None => Ok(()),
        }
    }

    /// What came of the command, in a few words. JSON has it as `outcome`.
    pub fn conclude(&mut self, outcome: String) -> Result<()> {
        self.remark("outcome", &outcome.clone(), Some(outcome))
    }

    /// Prints a line, unless the output is JSON.
    pub fn line(&mut self, line: impl AsRef<str>) -> Result<()> {
        match self.format {
            Format::Json => Ok(()),
            _ => print(|out| writeln!(out, "{}", line.as_ref().trim_end())),
        }
    }

    pub fn heading(&mut self, title: &str) -> Result<()> {
        self.last_advice.clear();
        self.line(format!("\n{title}:"))
    }

    /// For a command whose outcome is not simply the worst of its findings.
    pub fn finish_as(self, verdict: Verdict) -> Result<Verdict> {
        Report { verdict, ..self }.finish()
    }

    pub fn finish(mut self) -> Result<Verdict> {
        if self.format == Format::Json {
            print(|out| self.write_document(out))?;
        }
        Ok(self.verdict)
    }

    fn write_document(&mut self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, r#"{{"schema":{SCHEMA},"verdict":"{}""#, self.verdict)?;
        for (name, value) in &self.fields {
            write!(out, ",\n\"{name}\":{value}")?;
        }
        let always = self.declared.clone();
        let others: Vec<_> = self
            .lists
            .keys()
            .copied()
            .filter(|name| !always.contains(name))
            .collect();
        for name in always.into_iter().chain(others) {
            write!(out, ",\n\"{name}\":[")?;
            if let Some(spool) = self.lists.get_mut(name) {
                spool.rewind()?;
                io::copy(spool.get_mut(), out)?;
            }
            write!(out, "]")?;
        }
        writeln!(out, "}}")
    }
}
