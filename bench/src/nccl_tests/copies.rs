//! Recognising a binary that was built without MPI and started several times.
//!
//! Every copy believes that it is rank 0 and prints a whole table. Their lines usually interleave,
//! so that the log seems to be many broken launches; a launcher may also keep them apart.

use super::text::{Launch, Stage};
use super::{Outcome, Row, Run};

/// Past this, launches that are not known to be copies are reported one by one.
const MOST_BYTES_HELD: usize = 16 << 20;

/// Holds launches back until it is clear whether they are copies of each other.
#[derive(Debug, Default)]
pub(super) struct Copies {
    held: Vec<Launch>,
    tally: Tally,
    settled: Vec<Run>,
}

/// What the held launches add up to.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    rank_zeros: usize,
    footers: usize,
    /// One of them overlaps or repeats another.
    related: bool,
    last_has_footer: bool,
    bytes: usize,
}

impl Tally {
    fn with(self, held: &[Launch], launch: &Launch) -> Tally {
        // A launch that seems to start in mid-output is another copy's line arriving late.
        let interleaved = |first: &Launch| launch.opened_at > first.opened_at.max(Stage::Settings);
        Tally {
            rank_zeros: self.rank_zeros + usize::from(launch.first_device.is_some()),
            footers: self.footers + usize::from(launch.run.out_of_bounds.is_some()),
            related: self.related || held.first().is_some_and(interleaved) || repeats(held, launch),
            last_has_footer: launch.has_footer(),
            bytes: self.bytes.saturating_add(rough_bytes(&launch.run)),
        }
    }

    fn are_copies(self) -> bool {
        self.related && self.rank_zeros > 1
    }
}

fn rough_bytes(run: &Run) -> usize {
    let texts = 2 + run.ranks.hosts.len() + run.env.len();
    size_of::<Launch>() + run.rows.capacity() * size_of::<Row>() + texts * 400
}

impl Copies {
    pub fn add(&mut self, launch: Launch) {
        let joined = self.tally.with(&self.held, &launch);
        let fits = joined.are_copies() || joined.bytes <= MOST_BYTES_HELD;
        if !(fits && self.may_include(&launch)) {
            self.settle();
        }
        self.tally = self.tally.with(&self.held, &launch);
        self.held.push(launch);
        if self.tally.are_copies() {
            for other in self.held.split_off(1) {
                let first = &mut self.held[0];
                first.settings = first.settings.take().or(other.settings);
                first.first_device = first.first_device.or(other.first_device);
                merge(&mut first.run, other.run);
            }
        }
    }

    fn may_include(&self, launch: &Launch) -> bool {
        let Some(first) = self.held.first() else {
            return true;
        };
        let tally = self.tally;
        let all_ended = tally.rank_zeros > 0 && tally.footers >= tally.rank_zeros;
        let overlaps = launch.opened_at > first.opened_at || !(tally.last_has_footer || all_ended);
        repeats(&self.held, launch) || (!first.has_footer() && overlaps)
    }

    pub fn take_settled(&mut self) -> Vec<Run> {
        std::mem::take(&mut self.settled)
    }

    pub fn finish(mut self) -> Vec<Run> {
        self.settle();
        self.settled
    }

    fn settle(&mut self) {
        let tally = std::mem::take(&mut self.tally);
        for Launch { run, .. } in self.held.drain(..) {
            self.settled.push(if tally.are_copies() {
                conclude(run, tally.rank_zeros)
            } else {
                run
            });
        }
    }
}

/// Whether `launch` is a copy of the first or the last held launch. The first alone is not enough,
/// as it may be one stray line that shows no command.
fn repeats(held: &[Launch], launch: &Launch) -> bool {
    let mut ends = held.first().into_iter().chain(held.last());
    ends.any(|earlier| is_copy(earlier, launch))
}

/// The same command line, from another rank of the launcher or alone on the same GPU.
fn is_copy(a: &Launch, b: &Launch) -> bool {
    // Interleaving can part a launch from the line that names its program.
    let programs = a.run.program.as_ref().zip(b.run.program.as_ref());
    let same_command =
        a.settings.is_some() && a.settings == b.settings && programs.is_none_or(|(a, b)| a == b);
    let other_rank = a.label.zip(b.label).is_some_and(|(a, b)| a != b);
    let work = |run: &Run| {
        run.rows
            .last()
            .map(|row| (row.datatype, row.redop, row.root))
    };
    let both_alone = [a, b]
        .iter()
        .all(|launch| launch.run.ranks.count == Some(1))
        && a.first_device == b.first_device
        && work(&a.run) == work(&b.run);
    same_command && (other_rank || both_alone)
}

fn merge(run: &mut Run, other: Run) {
    run.program = run.program.take().or(other.program);
    run.ranks.rank_lines += other.ranks.rank_lines;
    run.ranks.count = run.ranks.count.max(other.ranks.count);
    for host in &other.ranks.hosts {
        run.ranks.add_host(host);
    }
    run.ranks.gpu_model = run.ranks.gpu_model.take().or(other.ranks.gpu_model);
    run.out_of_bounds = run.out_of_bounds.max(other.out_of_bounds);
    run.failure = run.failure.take().or(other.failure);
    run.has_table |= other.has_table;
}

/// Interleaved rows cannot be told apart, so none is kept, and only a footer shows wrong values.
fn conclude(run: Run, copies: usize) -> Run {
    Run {
        outcome: if run.out_of_bounds > Some(0) {
            Outcome::WrongValues
        } else {
            Outcome::NoMpi
        },
        copies: Some(copies),
        avg_busbw: None,
        unfinished_size_bytes: None,
        first_wrong_size_bytes: None,
        rows: Vec::new(),
        ..run
    }
}
