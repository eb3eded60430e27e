//! The straggler test: its settings, what it stores, and which rank holds the others up.

mod blame;
mod investigation;
mod picture;
mod results;
mod verdict;

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, ensure};
use gpuwarden_policy::config::Section;
use gpuwarden_policy::units::{Size, Span};
use gpuwarden_policy::values::deadline;
pub use investigation::{Investigation, Round};
pub use results::{Heatmap, Lane, Stragglers};
use serde::{Deserialize, Serialize, Serializer};
pub use verdict::{CHECK, finding, of_trouble};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The batches for each size. Each ends in a barrier.
    pub batches: NonZeroU32,
    /// The exchanges in a batch.
    pub microbatches: NonZeroU32,
    /// The message sizes. The test runs once for each.
    #[serde(serialize_with = "with_units")]
    pub sizes: Vec<Size>,
    pub bidirectional: bool,
    /// An exchange that takes this long is slow.
    pub threshold: Span,
    /// How many exchanges are kept on each side of a slow one.
    pub keep_events: u32,
    pub start_delay: Span,
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            batches: NonZeroU32::new(50).expect("it is not 0"),
            microbatches: NonZeroU32::new(100).expect("it is not 0"),
            sizes: vec![Size(16 << 20), Size(32 << 20)],
            bidirectional: false,
            threshold: Span(Duration::from_millis(8)),
            keep_events: 4,
            start_delay: Span::secs(0),
            timeout: Span::secs(900),
        }
    }
}

/// Writes sizes with their units, because a bare number would not be read back.
fn with_units<S: Serializer>(sizes: &[Size], output: S) -> Result<S::Ok, S::Error> {
    output.collect_seq(sizes.iter().map(|size| size.written()))
}

impl Settings {
    pub fn require_sound(&self) -> Result<()> {
        let (batches, microbatches) = (self.batches.get(), self.microbatches.get());
        ensure!(
            batches.max(microbatches) <= 10_000,
            "the straggler test takes at most 10000 batches, of at most 10000 microbatches"
        );
        ensure!(
            batches * microbatches >= 20,
            "the straggler test needs 20 exchanges to tell a fault from chance; give it more batches or microbatches"
        );
        ensure!(
            (1..=8).contains(&self.sizes.len()) && self.sizes.iter().all(|s| s.0 <= 4 << 30),
            "the straggler test takes 1 to 8 sizes, of at most 4GiB each"
        );
        ensure!(
            (Duration::from_micros(100)..=Duration::from_secs(60)).contains(&self.threshold.0),
            "the straggler test's threshold must be from 100us to 60s, not {}",
            self.threshold
        );
        ensure!(
            self.keep_events <= 50,
            "the straggler test keeps at most 50 events on each side of a slow one"
        );
        ensure!(
            self.timeout >= Span::secs(1),
            "the straggler test's timeout must be at least 1s"
        );
        Ok(())
    }

    /// Limits the size of a batch, because one node holds all the ranks' timings for it in memory.
    pub fn require_room_for(&self, ranks: usize) -> Result<()> {
        let most = (1 << 23) / ranks.max(1);
        ensure!(
            self.microbatches.get() as usize <= most,
            "a batch on {ranks} GPUs can have {most} microbatches at most; use more batches instead"
        );
        Ok(())
    }
}

impl Section for Settings {
    const KEY: &str = "stragglers";

    fn validate(&self) -> Result<()> {
        self.require_sound()
            .map_err(|error| anyhow::anyhow!("stragglers: {error}"))
    }
}
