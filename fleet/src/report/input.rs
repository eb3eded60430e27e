//! Reading what a report is made of: saved results and logs, told apart by their contents.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use gpuwarden_bench::judge::{Standard, judge};
use gpuwarden_bench::nccl_tests::{Run, reader};
use gpuwarden_host::store;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Size;

use super::printable::Printable;
use crate::archive::{self, Archive, SWEEPS_RECALLED, SavedResult};
use crate::stragglers::Stragglers;
use crate::sweep::{Point, Sweep};

/// How far back from the newest sweep a report reads. By default the timer tests every node in a week.
const RECENT_SECONDS: u64 = 8 * 24 * 3600;

const LARGEST_SAVED: Size = Size(512 << 20);
const MOST_RUNS: usize = 20_000;
const MOST_ROWS: usize = 1_000_000;

#[derive(Default)]
pub struct Results {
    /// The oldest first.
    pub sweeps: Vec<Sweep>,
    /// The oldest first.
    pub stragglers: Vec<Stragglers>,
    /// In the order given.
    pub runs: Vec<Judged>,
    /// One for each file that could not be read.
    pub troubles: Vec<Finding>,
    rows: usize,
}

/// One run in a log.
pub struct Judged {
    /// Its file, without the folder that all the logs share, and its number if the file has several.
    pub name: String,
    pub run: Run,
    pub finding: Finding,
}

impl Judged {
    /// Where a size repeats, the slowest row counts, as it does for the verdict.
    pub fn curve(&self) -> Vec<Point> {
        let mut slowest = BTreeMap::<u64, f64>::new();
        for row in &self.run.rows {
            if row.size_bytes > 0 && row.busbw().is_finite() {
                let known = slowest.entry(row.size_bytes).or_insert(f64::MAX);
                *known = known.min(row.busbw());
            }
        }
        let point = |(size_bytes, busbw)| Point { size_bytes, busbw };
        slowest.into_iter().map(point).collect()
    }
}

impl Results {
    /// The newest straggler test, and the sweeps that have the nodes' newest results.
    pub fn latest(archive: &Archive) -> Result<Results> {
        let mut results = Results::default();
        let (mut covered, mut newest) = (BTreeSet::new(), None);
        for sweep in saved::<Sweep>(archive, &mut results.troubles).take(SWEEPS_RECALLED) {
            if newest
                .get_or_insert(sweep.started_at)
                .saturating_sub(sweep.started_at)
                > RECENT_SECONDS
            {
                break;
            }
            let (tested, before) = (
                sweep
                    .members
                    .iter()
                    .filter(|node| node.verdict != Verdict::Skip),
                covered.len(),
            );
            covered.extend(tested.map(|node| node.name.clone()));
            if results.sweeps.is_empty() || covered.len() > before {
                results.sweeps.push(sweep);
            }
        }
        let test = saved(archive, &mut results.troubles).next();
        results.stragglers.extend(test);
        ensure!(
            !results.is_empty() || !results.troubles.is_empty(),
            "{} holds no saved result that you may read; run `gpuwarden sweep` first, or name the files to report on",
            archive.folder.display()
        );
        results.finish()
    }

    /// A file that cannot be read is a finding, and the others are still reported.
    pub fn of_files(paths: &[impl AsRef<Path>], standard: &Standard) -> Result<Results> {
        let mut results = Results::default();
        for path in paths.iter().map(AsRef::as_ref) {
            let trouble = results.add(path, standard);
            let trouble = trouble.unwrap_or_else(|error| Some(unreadable(&error)));
            let trouble = trouble.map(|finding| in_file(path, finding));
            results.troubles.extend(trouble);
            ensure!(
                results.has_room(),
                "the logs hold more than {MOST_RUNS} runs or {MOST_ROWS} rows; report on fewer at a time"
            );
        }
        results.finish()
    }

    fn is_empty(&self) -> bool {
        self.sweeps.is_empty() && self.stragglers.is_empty() && self.runs.is_empty()
    }

    fn has_room(&self) -> bool {
        self.runs.len() <= MOST_RUNS && self.rows <= MOST_ROWS
    }

    fn finish(mut self) -> Result<Results> {
        if let Some(first) = self.troubles.first().filter(|_| self.is_empty()) {
            let file = first.file.as_deref().unwrap_or_default();
            let why = format!("{file}: {}. {}", first.message, first.advice);
            return Err(anyhow!("there is nothing to report: {why}"));
        }
        drop_shared_folder(&mut self.runs);
        self.sweeps.make_printable();
        self.stragglers.make_printable();
        self.sweeps.sort_by_key(|it| (it.started_at, it.id.clone()));
        self.sweeps.dedup();
        self.stragglers
            .sort_by_key(|it| (it.started_at, it.id.clone()));
        self.stragglers.dedup();
        Ok(self)
    }

    fn add(&mut self, path: &Path, standard: &Standard) -> Result<Option<Finding>> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let mut input = decoder.strip_bom(true).build(reader::open(path)?);
        let mut start = Vec::new();
        input.by_ref().take(1024).read_to_end(&mut start)?;
        let is_saved = is_saved(&start);
        let input = Cursor::new(start).chain(input);
        if is_saved {
            return self.add_saved(input).map(|()| None);
        }
        Ok(self.add_log(path, input, standard))
    }

    fn add_saved(&mut self, input: impl Read) -> Result<()> {
        let mut text = Vec::new();
        input.take(LARGEST_SAVED.0 + 1).read_to_end(&mut text)?;
        ensure!(
            text.len() as u64 <= LARGEST_SAVED.0,
            "it is larger than {LARGEST_SAVED}"
        );
        let is_sweep = memchr::memmem::find(&text, br#""members":"#).is_some();
        if is_sweep {
            self.sweeps.push(store::parse(&text, Sweep::FORMAT)?);
        } else {
            self.stragglers
                .push(store::parse(&text, Stragglers::FORMAT)?);
        }
        Ok(())
    }

    fn add_log(&mut self, path: &Path, input: impl Read, standard: &Standard) -> Option<Finding> {
        let first = self.runs.len();
        let read = reader::read(input, |run| {
            let finding = in_file(path, judge(&run, standard));
            let name = finding.file.clone().unwrap_or_default();
            self.rows += run.rows.len();
            self.runs.push(Judged { name, run, finding });
            ensure!(self.has_room(), "it is too long");
            Ok(())
        });
        let runs = &mut self.runs[first..];
        if runs.len() > 1 {
            for (judged, number) in runs.iter_mut().zip(1..) {
                judged.name += &format!(" #{number}");
            }
        }
        let trouble = reader::trouble(read, !runs.is_empty())?;
        let advice = format!(
            "{} For a sweep or a straggler test, give the file that it saved, unchanged.",
            trouble.advice
        );
        Some(trouble.advise(advice))
    }
}

fn drop_shared_folder(runs: &mut [Judged]) {
    let first = runs.first().map_or("", |first| &first.name);
    let mut folders = first.rmatch_indices('/').map(|(at, _)| &first[..=at]);
    let shared = folders.find(|folder| runs.iter().all(|run| run.name.starts_with(folder)));
    let length = shared.map_or(0, str::len);
    for run in runs {
        run.name.drain(..length);
    }
}

/// The newest first.
fn saved<T: SavedResult>(
    archive: &Archive,
    troubles: &mut Vec<Finding>,
) -> impl Iterator<Item = T> {
    archive.files::<T>().into_iter().filter_map(|path| {
        let note = |error| troubles.push(in_file(&path, unreadable(&error)));
        archive::read(&path).map_err(note).ok()
    })
}

/// Whether a file starts like a saved result. Any of these keys may come first, since a tool may
/// have reordered them. nccl-tests' JSON has none of them.
fn is_saved(start: &[u8]) -> bool {
    let keys = "format id started_at findings members trials heatmaps";
    let start = String::from_utf8_lossy(start);
    let mut pieces = start.split('"');
    pieces.next().is_some_and(|before| before.trim() == "{")
        && pieces
            .next()
            .is_some_and(|first| keys.split(' ').any(|key| key == first))
}

fn unreadable(error: &anyhow::Error) -> Finding {
    let message = format!("cannot read it: {}", error.root_cause());
    Finding::new("report", Verdict::Error, "unreadable", message)
        .advise("Give a whole log of nccl-tests, or a result that this version of gpuwarden saved.")
}

fn in_file(path: &Path, finding: Finding) -> Finding {
    let file = match path.to_string_lossy() {
        name if name == "-" => "standard input".to_owned(),
        name => one_line(&name, 300),
    };
    Finding {
        file: Some(file),
        ..finding
    }
}
