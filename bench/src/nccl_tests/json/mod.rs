//! The file that nccl-tests writes with `-J`.

mod entry;
mod stream;

use std::fmt;
use std::io::{BufReader, Read};

use anyhow::{Result, bail, ensure};
use entry::Entry;
use gpuwarden_policy::nccl::env;
use gpuwarden_policy::text::one_line;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use stream::{Bounded, Scalar, Text, each};

use super::{Clue, Failure, MOST_LAUNCHES, Outcome, Run};

/// Whether a file that starts with these bytes is such a document.
pub fn is_document(start: &[u8]) -> bool {
    // A tool may have reordered the keys. A text log may start with another program's JSON.
    const KEYS: [&str; 11] = [
        "version\"",
        "start_time\"",
        "args\"",
        "env\"",
        "nccl_version\"",
        "config\"",
        "results\"",
        "out_of_bounds\"",
        "average_bus_bandwid",
        "errors\"",
        "end_time\"",
    ];
    let inside = start.trim_ascii_start().strip_prefix(b"{");
    let first_key = inside.and_then(|inside| inside.trim_ascii_start().strip_prefix(b"\""));
    first_key.is_some_and(|first| KEYS.iter().any(|key| first.starts_with(key.as_bytes())))
}

/// Calls `take` with a run for each JSON document in `input`.
pub fn read(input: impl Read, mut take: impl FnMut(Run) -> Result<()>) -> Result<()> {
    let mut input = serde_json::Deserializer::from_reader(BufReader::new(Bounded::new(input)));
    let mut documents = 0;
    loop {
        match input.end() {
            Ok(()) => return Ok(()),
            Err(error) if error.is_io() => bail!("{error}"),
            Err(_) => documents += 1,
        }
        ensure!(
            documents <= MOST_LAUNCHES,
            "the file has more than {MOST_LAUNCHES} documents"
        );
        let mut document = Document::default();
        match Object(&mut document, Part::Top).deserialize(&mut input) {
            Ok(()) => {
                let is_ours = document.run.program.is_some() || document.run.has_table;
                ensure!(
                    is_ours,
                    "not nccl-tests' JSON: it has neither args nor results"
                );
                take(document.into_run(true))?;
            }
            // A killed run never closes its brackets.
            Err(error) if error.is_eof() => return take(document.into_run(false)),
            Err(error) => {
                // Report wrong values even if the rest of the file is damaged.
                let run = document.into_run(false);
                if run.outcome == Outcome::WrongValues {
                    take(run)?;
                }
                bail!("bad nccl-tests JSON: {error}");
            }
        }
    }
}

/// What has been read so far. After an early error any key can be missing.
#[derive(Default)]
struct Document {
    run: Run,
    threads: u32,
    gpus_per_thread: u32,
    average: Option<Average>,
    error: Option<String>,
}

/// An entry of `config.devices`. There is one per process, not per GPU.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Device {
    group: u32,
    hostname: Text,
    device_info: Text,
}

#[derive(Deserialize)]
struct OutOfBounds {
    count: u64,
    #[serde(default)]
    okay: Scalar,
}

#[derive(Deserialize)]
struct Average {
    #[serde(alias = "bandwidith")]
    bandwidth: Scalar,
    #[serde(default)]
    okay: Scalar,
}

const FAILED: Scalar = Scalar::Flag(false);

#[derive(Clone, Copy)]
enum Part {
    Top,
    Config,
}

/// Reads one of the document's objects into it.
struct Object<'a>(&'a mut Document, Part);

impl<'de> DeserializeSeed<'de> for Object<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Object<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            self.0.read_value(self.1, &key, &mut map)?;
        }
        Ok(())
    }
}

impl Document {
    fn read_value<'de, A: MapAccess<'de>>(
        &mut self,
        part: Part,
        key: &str,
        map: &mut A,
    ) -> Result<(), A::Error> {
        let run = &mut self.run;
        match (part, key) {
            (Part::Top, "args") => map.next_value_seed(each(|Text(path)| {
                let name = || one_line(path.rsplit('/').next().unwrap_or_default(), 100);
                run.program.get_or_insert_with(name);
                Ok(())
            }))?,
            (Part::Top, "env") => map.next_value_seed(each(|Text(entry)| {
                if let Some((name, value)) = entry.split_once('=')
                    && name.starts_with("NCCL_")
                {
                    env::note(&mut run.env, name, value);
                }
                Ok(())
            }))?,
            (Part::Top, "config") => map.next_value_seed(Object(self, Part::Config))?,
            (Part::Config, "nthreads") => self.threads = map.next_value()?,
            (Part::Config, "ngpus") => self.gpus_per_thread = map.next_value()?,
            (Part::Config, "devices") => map.next_value_seed(each(|device: Device| {
                let ranks = &mut run.ranks;
                ranks.rank_lines += 1;
                ranks.split |= device.group > 0;
                ranks.add_host(&device.hostname.0);
                ranks
                    .gpu_model
                    .get_or_insert_with(|| one_line(&device.device_info.0, 100));
                Ok(())
            }))?,
            (Part::Top, "results") => {
                run.has_table = true;
                map.next_value_seed(each(|entry: Entry| entry.add_to(run)))?;
            }
            (Part::Top, "out_of_bounds") => {
                let footer: Option<OutOfBounds> = map.next_value()?;
                let count = footer.map(|f| f.count.max((f.okay == FAILED).into()));
                run.out_of_bounds = run.out_of_bounds.max(count);
            }
            (Part::Top, "average_bus_bandwidth" | "average_bus_bandwidith") => {
                self.average = map.next_value()?;
            }
            (Part::Top, "errors") => map.next_value_seed(each(|Text(text)| {
                if self.error.is_none() && !text.trim().is_empty() {
                    self.error = Some(text);
                }
                Ok(())
            }))?,
            _ => _ = map.next_value::<IgnoredAny>()?,
        }
        Ok(())
    }

    fn into_run(self, closed: bool) -> Run {
        let mut run = self.run;
        let processes = u32::try_from(run.ranks.rank_lines).unwrap_or(u32::MAX);
        let per_process = self
            .threads
            .max(1)
            .saturating_mul(self.gpus_per_thread.max(1));
        run.ranks.count = Some(per_process.saturating_mul(processes)).filter(|count| *count > 0);

        let ended = self.average.is_some() && run.out_of_bounds.is_some();
        let average = self.average.as_ref().and_then(|a| a.bandwidth.number());
        run.avg_busbw = average.filter(|busbw| busbw.is_finite());
        // After a good run this is NCCL's last warning, which is no failure.
        let error = self.error.filter(|_| !ended);
        run.clue = error.as_deref().and_then(Clue::find);
        run.failure = match (error, self.average.is_some_and(|a| a.okay == FAILED)) {
            (Some(text), _) => Some((Outcome::NcclFailure, one_line(&text, 200))),
            (None, true) => Some((Outcome::BelowOwnMinimum, String::new())),
            (None, false) => None,
        }
        .map(|(outcome, text)| Failure { outcome, text });
        run.conclude(ended && closed, true);
        run
    }
}
