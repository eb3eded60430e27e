//! Dividing a log into launches, one line at a time and in bounded memory.

use anyhow::{Result, ensure};
use gpuwarden_policy::text::one_line;

use super::copies::Copies;
use super::line::{Library, Line, RankLine};
use super::row::{Lead, RowReader};
use super::{Cause, Clue, Failure, Outcome, Remarks, Run, line};

/// Rows in one table.
pub const MOST_ROWS: usize = 100_000;
/// Launches in one log.
pub const MOST_LAUNCHES: usize = 50_000;

/// The parts of a launch's output, in the order that they are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Nothing,
    Version,
    Starting,
    Settings,
    Devices,
    RankZero,
    Columns,
    Rows,
    OutOfBounds,
    Average,
    Concluded,
}

/// A run while it is being read.
#[derive(Debug, Default)]
pub(super) struct Launch {
    pub run: Run,
    pub opened_at: Stage,
    pub stage: Stage,
    pub settings: Option<String>,
    /// The launcher's tag on the header.
    pub label: Option<u32>,
    /// Rank 0's GPU, once its line is seen.
    pub first_device: Option<u32>,
    rows: RowReader,
}

impl Launch {
    /// Whether the log has the `Out of bounds values` line, and one of the closing lines after it.
    pub fn has_footer(&self) -> bool {
        self.run.out_of_bounds.is_some() && self.stage > Stage::OutOfBounds
    }

    fn is_blank(&self) -> bool {
        self.stage == Stage::Nothing && self.run.failure.is_none()
    }

    fn add_rank(&mut self, line: RankLine) {
        let ranks = &mut self.run.ranks;
        ranks.rank_lines += 1;
        ranks.count = ranks.count.max(line.rank.checked_add(1));
        ranks.split |= line.group > 0;
        ranks.add_host(line.host);
        if ranks.gpu_model.is_none() && !line.model.is_empty() {
            ranks.gpu_model = Some(one_line(line.model, 100));
        }
        if line.rank == 0 {
            self.first_device = Some(line.device);
        }
    }

    /// Keeps the first failure that says more than "Test failure".
    fn fail(&mut self, outcome: Outcome, text: &str) {
        let vague = |failure: &Failure| failure.outcome == Outcome::TestFailure;
        let known = self.run.failure.as_ref();
        if known.is_none_or(|known| vague(known) && outcome != Outcome::TestFailure) {
            let text = one_line(text, 200);
            self.run.failure = Some(Failure { outcome, text });
        }
    }
}

#[derive(Debug, Default)]
pub struct TextParser {
    current: Launch,
    launches: usize,
    copies: Copies,
    /// NCCL can log a variable before the next launch prints its header.
    next_env: gpuwarden_policy::nccl::env::Env,
    next_remarks: Remarks,
}

impl TextParser {
    /// Reads one line. Returns the runs that are now known to be over.
    pub fn push(&mut self, line: &str) -> Result<Vec<Run>> {
        let (own, library) = line::split_library(line).unzip();
        let own = own.unwrap_or(line);
        let rest = self.read_row(own);
        self.read_other(rest, own);
        if let Some(library) = library {
            self.read_library(library);
        }
        match self.current.stage >= Stage::OutOfBounds {
            true => self.next_remarks.note(line),
            false => self.current.run.remarks.note(line),
        };
        let rows = self.current.run.rows.len();
        ensure!(rows <= MOST_ROWS, "a table has more than {MOST_ROWS} rows");
        ensure!(
            self.launches < MOST_LAUNCHES,
            "the log has more than {MOST_LAUNCHES} launches"
        );
        Ok(self.copies.take_settled())
    }

    /// The remaining runs. A log with no trace of nccl-tests has none.
    pub fn finish(mut self) -> Vec<Run> {
        let never_started = self.launches == 0 && self.current.is_blank();
        if never_started && let Some(clue) = self.current.run.clue.clone() {
            self.current.fail(Outcome::LaunchFailure, &clue.line);
        }
        self.close();
        self.copies.finish()
    }

    fn close(&mut self) {
        let mut launch = std::mem::take(&mut self.current);
        self.current.run.env = std::mem::take(&mut self.next_env);
        self.current.run.remarks = std::mem::take(&mut self.next_remarks);
        if !launch.is_blank() {
            launch.rows.abandon(&mut launch.run);
            launch
                .run
                .conclude(launch.has_footer(), launch.rows.columns.is_some());
            self.copies.add(launch);
            self.launches += 1;
        }
    }

    /// Moves on to `stage`, in a new launch if the current one has already been there.
    fn enter(&mut self, stage: Stage, line: &str) -> &mut Launch {
        let at = self.current.stage;
        let never_started = at == Stage::Nothing && !self.current.is_blank();
        if never_started || stage < at || (stage == at && stage != Stage::Rows) {
            self.close();
        }
        if self.current.stage == Stage::Nothing {
            self.current.opened_at = stage;
            self.current.label = line::label(line);
            // What went wrong before the program started evidently did not stop it.
            self.current.run.clue = None;
        }
        self.current.stage = stage;
        &mut self.current
    }

    fn read_row<'a>(&mut self, line: &'a str) -> &'a str {
        let mut rest = line;
        let in_table = matches!(self.current.stage, Stage::Columns | Stage::Rows);
        if let Some(lead) = Lead::find(line, in_table) {
            let launch = self.enter(Stage::Rows, line);
            launch.run.has_table = true;
            rest = launch.rows.begin(lead, &mut launch.run);
        }
        self.current.rows.resume(rest, &mut self.current.run)
    }

    fn read_library(&mut self, library: Library) {
        let over = self.current.stage >= Stage::OutOfBounds;
        let run = &mut self.current.run;
        match library {
            Library::Variable(name, value) => {
                let env = if over {
                    &mut self.next_env
                } else {
                    &mut run.env
                };
                gpuwarden_policy::nccl::env::note(env, name, value);
            }
            Library::Warning(text) => Clue::find(text).into_iter().for_each(|c| run.note_clue(c)),
            Library::Chatter => {}
        }
    }

    fn read_other(&mut self, text: &str, line: &str) {
        if let Some(kind) = Line::read(text) {
            self.read_known(kind, line);
        }
        let Some(clue) = Clue::find(text) else {
            return;
        };
        if clue.cause == Cause::Launch {
            if self.current.stage != Stage::Nothing {
                self.close();
            }
            self.current.fail(Outcome::LaunchFailure, &clue.line);
        }
        self.current.run.note_clue(clue);
    }

    fn read_known(&mut self, kind: Line, line: &str) {
        match kind {
            Line::Version => _ = self.enter(Stage::Version, line),
            Line::Starting(program) => {
                self.enter(Stage::Starting, line).run.program = Some(one_line(program, 100));
            }
            Line::Settings(settings) => {
                self.enter(Stage::Settings, line).settings = Some(one_line(settings, 400));
            }
            Line::Devices => _ = self.enter(Stage::Devices, line),
            Line::Rank(rank) => {
                // Some forks let every process print its own line, in any order.
                let again = rank.rank == 0 && self.current.first_device.is_some();
                if again || !(Stage::RankZero..=Stage::Columns).contains(&self.current.stage) {
                    self.enter(Stage::RankZero, line);
                }
                self.current.add_rank(rank);
            }
            Line::Reduced(bytes) => self.current.run.reduced_max_bytes = Some(bytes),
            Line::InPlaceOnly => self.current.rows.in_place_only = true,
            Line::Columns(columns) => {
                let launch = self.enter(Stage::Columns, line);
                launch.run.has_table = true;
                launch.rows.columns = Some(columns);
            }
            Line::OutOfBounds { count } => {
                let launch = self.enter(Stage::OutOfBounds, line);
                launch.rows.abandon(&mut launch.run);
                launch.run.out_of_bounds = launch.run.out_of_bounds.max(Some(count));
            }
            Line::BitwiseFailed => {
                self.current.run.out_of_bounds = self.current.run.out_of_bounds.max(Some(1));
            }
            Line::Average { busbw, failed } => {
                let launch = self.enter(Stage::Average, line);
                launch.run.avg_busbw = Some(busbw).filter(|busbw| busbw.is_finite());
                if failed {
                    launch.fail(Outcome::BelowOwnMinimum, line);
                }
            }
            Line::Concluded => _ = self.enter(Stage::Concluded, line),
            Line::Failure(outcome, text) => self.current.fail(outcome, text),
        }
    }
}
