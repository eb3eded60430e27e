//! One item of `results`, which is one row of the table.

use anyhow::{Context, Result, ensure};
use gpuwarden_policy::text::one_line;
use serde::{Deserialize, Deserializer};

use super::stream::Scalar;
use crate::nccl_tests::run::{DATATYPES, REDOPS};
use crate::nccl_tests::{MOST_ROWS, Placement, Row, Run};

#[derive(Deserialize)]
pub(super) struct Entry {
    size: u64,
    count: u64,
    #[serde(rename = "type")]
    datatype: String,
    redop: Option<String>,
    #[serde(default)]
    root: Scalar,
    /// Null where the run does only the other placement, missing where it died first.
    #[serde(default, deserialize_with = "present")]
    out_of_place: Option<Option<Figures>>,
    in_place: Option<Figures>,
}

fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Option<Figures>>, D::Error> {
    Option::deserialize(input).map(Some)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Figures {
    #[serde(alias = "cpu_time")]
    time: Scalar,
    alg_bw: Scalar,
    bus_bw: Scalar,
    nwrong: Scalar,
}

impl Figures {
    fn into_placement(self) -> Placement {
        let figure = |value: Scalar| value.number().unwrap_or(f64::NAN);
        Placement {
            time_us: figure(self.time),
            algbw: figure(self.alg_bw),
            busbw: figure(self.bus_bw),
            wrong: self.nwrong.number(),
            max_error: None,
        }
    }
}

impl Entry {
    pub fn add_to(self, run: &mut Run) -> Result<()> {
        let known = DATATYPES.iter().find(|(name, _)| *name == self.datatype);
        let unknown = || format!("unknown type {:?}", one_line(&self.datatype, 40));
        let (datatype, _) = known.with_context(unknown)?;
        let finished = self.out_of_place.is_some() && self.in_place.is_some();
        let row = Row {
            size_bytes: self.size,
            count: self.count,
            datatype,
            redop: REDOPS
                .into_iter()
                .find(|op| Some(*op) == self.redop.as_deref()),
            root: self.root.number().map(|root| root as i32),
            out_of_place: self.out_of_place.flatten().map(Figures::into_placement),
            in_place: self.in_place.map(Figures::into_placement),
        };
        row.placements()
            .for_each(|p| run.note_placement(row.size_bytes, datatype, p));
        if finished {
            ensure!(
                run.rows.len() < MOST_ROWS,
                "a table has more than {MOST_ROWS} rows"
            );
            run.rows.push(row);
        } else {
            run.note_unfinished(Some(row.size_bytes));
        }
        Ok(())
    }
}
