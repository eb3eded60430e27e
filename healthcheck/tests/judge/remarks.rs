//! What NCCL's own log changes about the limit that a run is held to.

use gpuwarden_bench::nccl_tests::{Nvls, Remarks, Run};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::properties::repeatable;
use crate::support::{Launch, judge};
use crate::{H100, SLOW};

const WITHOUT_NVLS: [&str; 4] = [
    "NCCL version 2.16.5+cuda12.1",
    "NCCL version 2.21.5+cuda11.8",
    "24 coll channels, 32 p2p channels, 32 p2p channels per peer",
    "24 coll channels, 24 collnet channels, 0 nvls channels, 32 p2p channels, 32 p2p channels per peer",
];
const WITH_NVLS: [&str; 3] = [
    "NCCL version 2.17.1+cuda12.1",
    "NVLS multicast support is available on dev 0",
    "24 coll channels, 0 collnet channels, 10 nvls channels, 32 p2p channels, 32 p2p channels per peer",
];
const OTHERS: [&str; 4] = [
    "comm 0x1 rank 0 nRanks 8 nNodes 2 localRanks 4 localRank 0 MNNVL 0",
    "comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8 localRank 0 MNNVL 1",
    "NET/OFI Setting NCCL_PROTO to \"simple\"",
    "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1 'invalid argument'.",
];

fn logged(words: &str) -> String {
    format!("gpu001:1:1 [0] NCCL INFO {words}\n")
}

fn read(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Remarks {
    let mut remarks = Remarks::default();
    for line in lines {
        remarks.note(line.as_ref());
    }
    remarks
}

#[test]
fn an_h100_without_nvls_is_held_to_the_limit_for_that() {
    let run = |words, busbw| judge(logged(words) + &Launch::at(busbw).text(), H100);
    for words in WITHOUT_NVLS {
        run(words, 369.0).finds(&["warn nvls-unavailable"]);
        run(words, 200.0).finds(&[SLOW]);
    }
    for words in WITH_NVLS {
        run(words, 369.0).finds(&[SLOW]);
    }
}

#[test]
fn the_library_tells_its_callers_whether_a_run_had_nvls() {
    let unavailable = |words| {
        let log = logged(words) + &Launch::at(369.0).text();
        let mut told = Vec::new();
        let each = |run: Run| {
            told.push(run.nvls_unavailable);
            Ok(())
        };
        gpuwarden::nccl_log::read(log.as_bytes(), each).unwrap();
        told
    };
    let words = "NVLS multicast support is not available on dev 0";
    assert_eq!(unavailable(words), [true]);
    assert_eq!(unavailable(WITH_NVLS[1]), [false]);
}

fn lines() -> impl Strategy<Value = Vec<String>> {
    let all = [&WITHOUT_NVLS[..], &WITH_NVLS, &OTHERS].concat();
    vec(select(all).prop_map(logged), 0..8)
}

proptest! {
    #![proptest_config(repeatable(256))]

    #[test]
    fn the_order_in_which_ranks_log_does_not_matter(lines in lines()) {
        prop_assert_eq!(read(&lines), read(lines.iter().rev()));
    }

    #[test]
    fn a_saved_table_keeps_the_remarks(lines in lines()) {
        let remarks = read(&lines);
        prop_assert_eq!(read(remarks.lines()), remarks);
    }

    #[test]
    fn nvls_needs_both_a_release_and_a_cuda_that_have_it(
        nccl in 0..40u32, major in 10..15u32, minor in 0..12u32,
    ) {
        let remarks = read([format!("NCCL version 2.{nccl}.1+cuda{major}.{minor}")]);
        let has_nvls = nccl >= 17 && (major, minor) >= (12, 1);
        prop_assert_eq!(remarks.nvls == Nvls::Presumed, has_nvls);
    }

    #[test]
    fn a_line_that_is_cut_short_never_takes_nvls_away(
        words in select(&WITH_NVLS[1..]), length in 0..100usize,
    ) {
        let cut = &words[..length.min(words.len())];
        prop_assert_eq!(read([cut]), Remarks::default());
    }
}
