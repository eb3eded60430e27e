//! Putting a table's rows together.
//!
//! nccl-tests writes a row in three pieces (the leading cells, then each placement) and works in
//! between. Other text can land between the pieces, glued to the last cell, and a launcher can
//! tag each piece. Cells overflow their columns, so only whitespace separates them.

use std::sync::LazyLock;

use regex::Regex;

use super::run::{DATATYPES, Placement, REDOPS, Row, Run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Columns {
    has_root: bool,
    groups: usize,
    /// Cells per placement: time, algbw, busbw, the check, and whatever a flag adds.
    group_width: usize,
    /// The check column counts wrong elements. In older releases it holds the largest numeric error.
    counts_wrong: bool,
    /// The 2017 layout gives milliseconds.
    microseconds_per_unit: f64,
}

impl Columns {
    /// From the line of column names.
    pub fn parse(names: &str) -> Option<Columns> {
        let names: Vec<&str> = names.split_whitespace().collect();
        let is_time = |name: &&str| matches!(*name, "time" | "cputime");
        let first = names.iter().position(is_time)?;
        let in_group = |name: &&&str| !is_time(name) && !matches!(**name, "timestamp" | "#iters");
        let group_width = 1 + names[first + 1..].iter().take_while(in_group).count();
        (group_width >= 4).then(|| Columns {
            has_root: names[..first].contains(&"root"),
            groups: names.iter().filter(|name| is_time(name)).count().min(2),
            group_width,
            counts_wrong: names[first + 3].ends_with("wrong"),
            microseconds_per_unit: if names[0] == "bytes" { 1000.0 } else { 1.0 },
        })
    }

    /// For a row whose column names are lost, from the cells after its type and redop.
    fn guess(cells: &str) -> Columns {
        let is_cell = |word: &&str| *word == "N/A" || word.parse::<f64>().is_ok();
        let count = cells.split_whitespace().take_while(is_cell).count();
        let has_root = count % 2 == 1 || cells.trim_start().starts_with("-1");
        let numeric_errors = cells.contains("e-") || cells.contains("e+00");
        Columns {
            has_root,
            groups: 2,
            group_width: (count.saturating_sub(has_root.into()) / 2).max(4),
            counts_wrong: has_root && !numeric_errors,
            microseconds_per_unit: 1.0,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct RowReader {
    pub columns: Option<Columns>,
    pub in_place_only: bool,
    partial: Option<(Row, Columns)>,
}

/// The leading cells of a row, and the text after them.
pub(super) struct Lead<'a> {
    row: Row,
    rest: &'a str,
}

impl Lead<'_> {
    /// Two whole numbers and a type, after whatever a launcher put first.
    ///
    /// Text may be glued to the type only if `in_table`, so that a line such as "0 0 interrupts"
    /// elsewhere is not taken for a row.
    pub fn find(line: &str, in_table: bool) -> Option<Lead<'_>> {
        let (mut size, mut count) = (None, None);
        let mut rest = line;
        while let Some((word, after)) = next_word(rest) {
            if let (Some(size_bytes), Some(count)) = (size, count)
                && let Some((datatype, _)) = DATATYPES
                    .iter()
                    .find(|(name, _)| word == *name || (in_table && word.starts_with(name)))
            {
                let rest = &rest.trim_start()[datatype.len()..];
                // The cell is blank or absent for some collectives.
                let redop = REDOPS
                    .into_iter()
                    .find(|op| word == *datatype && rest.trim_start().starts_with(op));
                return Some(Lead {
                    rest: redop.map_or(rest, |op| &rest.trim_start()[op.len()..]),
                    row: Row {
                        size_bytes,
                        count,
                        datatype,
                        redop,
                        root: None,
                        out_of_place: None,
                        in_place: None,
                    },
                });
            }
            let previous = &line[..line.len() - rest.len()];
            (size, count) = match word.parse() {
                Ok(number) => (trailing_number(previous), Some(number)),
                Err(_) => (None, None),
            };
            rest = after;
        }
        None
    }
}

/// The number that `text` ends in, unless it is part of a word or a decimal.
fn trailing_number(text: &str) -> Option<u64> {
    let before = text.trim_end_matches(|c: char| c.is_ascii_digit());
    let stands_alone = !before.ends_with(|c: char| c.is_alphanumeric() || c == '.');
    text[before.len()..].parse().ok().filter(|_| stands_alone)
}

fn next_word(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let end = text.find(char::is_whitespace).unwrap_or(text.len());
    (end > 0).then(|| text.split_at(end))
}

/// The last cell of a piece, and what is glued to it. `None` stands for N/A.
fn last_cell(text: &str) -> Option<(Option<f64>, &str)> {
    // A host name may start with digits, but no cell continues after a lone 0 or -1.
    static CELL: LazyLock<Regex> = LazyLock::new(|| {
        let cell =
            r"^(?:N/A|-1|-?nan|inf|0e\+00|0\.[0-9]+|0|[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]{2})?)";
        Regex::new(cell).expect("the pattern is valid")
    });
    let text = text.trim_start();
    let cell = CELL.find(text)?;
    Some((cell.as_str().parse().ok(), &text[cell.end()..]))
}

impl RowReader {
    /// Begins a row. Returns the text after its leading cells.
    pub fn begin<'a>(&mut self, lead: Lead<'a>, run: &mut Run) -> &'a str {
        self.abandon(run);
        let Lead { mut row, mut rest } = lead;
        let columns = self.columns.unwrap_or_else(|| Columns::guess(rest));
        if columns.has_root
            && let Some((root, after)) = last_cell(rest)
        {
            (row.root, rest) = (root.map(|root| root as i32), after);
        }
        self.partial = Some((row, columns));
        rest
    }

    /// Takes the placements that the open row still lacks. Returns the text that is left.
    pub fn resume<'a>(&mut self, mut text: &'a str, run: &mut Run) -> &'a str {
        while let Some((row, columns)) = &mut self.partial
            && let Some((placement, rest)) = find_placement(text, columns)
        {
            text = rest;
            run.note_placement(row.size_bytes, row.datatype, &placement);
            let alone = columns.groups == 1;
            if row.out_of_place.is_some() || (alone && self.in_place_only) {
                row.in_place = Some(placement);
            } else {
                row.out_of_place = Some(placement);
            }
            if alone || row.in_place.is_some() {
                run.rows.extend(self.partial.take().map(|(row, _)| row));
            }
        }
        text
    }

    /// Gives up on the open row.
    pub fn abandon(&mut self, run: &mut Run) {
        run.note_unfinished(self.partial.take().map(|(row, _)| row.size_bytes));
    }
}

fn find_placement<'a>(mut text: &'a str, columns: &Columns) -> Option<(Placement, &'a str)> {
    const LONGEST_PREFIX_WORDS: usize = 8;
    for _ in 0..=LONGEST_PREFIX_WORDS {
        if let Some(found) = placement(text, columns) {
            return Some(found);
        }
        text = next_word(text)?.1;
    }
    None
}

fn placement<'a>(mut text: &'a str, columns: &Columns) -> Option<(Placement, &'a str)> {
    const CHECK: usize = 3;
    let mut cells = [None; CHECK + 1];
    for index in 0..columns.group_width {
        let before = text;
        let cell;
        if index + 1 == columns.group_width {
            (cell, text) = last_cell(text)?;
        } else {
            let (word, rest) = next_word(text)?;
            // rccl-tests marks an error above its threshold with an asterisk.
            let number = word.trim_end_matches('*').parse::<f64>();
            (cell, text) = (
                if word == "N/A" {
                    None
                } else {
                    Some(number.ok()?)
                },
                rest,
            );
        }
        // The check column never looks like 481.00. If it does, a number in a launcher's prefix has
        // shifted the cells.
        let printed = &before[..before.len() - text.len()];
        if index == CHECK && printed.contains('.') && !printed.contains('e') {
            return None;
        }
        if let Some(slot) = cells.get_mut(index) {
            *slot = cell;
        }
    }
    let [time, algbw, busbw, check] = cells;
    let placement = Placement {
        time_us: time? * columns.microseconds_per_unit,
        algbw: algbw?,
        busbw: busbw?,
        wrong: check.filter(|_| columns.counts_wrong),
        max_error: check.filter(|_| !columns.counts_wrong),
    };
    Some((placement, text.trim_start_matches('*')))
}
