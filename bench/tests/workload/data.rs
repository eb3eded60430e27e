use gpuwarden_bench::workload::pattern::Pattern;
use gpuwarden_bench::workload::{Datatype, Op, Step};
use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::nccl::Collective::*;
use proptest::prelude::*;
use proptest::sample::select;

fn pattern(collective: Collective, datatype: Datatype, op: Op, ranks: u32, round: u32) -> Pattern {
    let step = Step {
        collective,
        datatype,
        op,
        root: 0,
        bytes: 16 * datatype.width(),
    };
    Pattern { step, ranks, round }
}

/// As NCCL may: in any order, rounding to the type after each term.
fn reduce(pattern: &Pattern, order: &[u32]) -> Vec<u8> {
    let Step { datatype, op, .. } = pattern.step;
    let round = |value: f64| {
        let mut bytes = Vec::new();
        datatype.encode(value, &mut bytes);
        datatype.decode(&bytes)
    };
    let (inputs, mut output) = (
        Vec::from_iter(order.iter().map(|rank| pattern.input(*rank).tile)),
        Vec::new(),
    );
    let (width, ranks, is_floating) = (
        datatype.width() as usize,
        order.len() as f64,
        round(0.5) == 0.5,
    );
    for at in 0..16 {
        let terms = inputs
            .iter()
            .map(|input| datatype.decode(&input[at * width..][..width]));
        let terms = terms.map(|term| {
            if op == Op::Avg && is_floating {
                round(term * round(1.0 / ranks))
            } else {
                term
            }
        });
        let whole = terms
            .reduce(|a, b| round([a + b, a * b, a.max(b), a.min(b), a + b][op as usize]))
            .unwrap();
        datatype.encode(
            if op == Op::Avg && !is_floating {
                whole / ranks
            } else {
                whole
            },
            &mut output,
        );
    }
    output
}

proptest! {
    #![proptest_config(crate::repeatable(300))]

    #[test]
    fn a_right_reduction_passes_in_any_order_at_any_scale(
        datatype in select(&Datatype::ALL[..]),
        op in select(&Op::ALL[..]),
        order in select(&[1, 2, 3, 8, 16, 72, 300][..]).prop_flat_map(|ranks| Just(Vec::from_iter(0..ranks)).prop_shuffle()),
        round in 0..1_000_000u32,
    ) {
        let pattern = pattern(AllReduce, datatype, op, order.len() as u32, round);
        let right = pattern.output(0).next().unwrap().tile;
        prop_assert_eq!(pattern.count_wrong(&right, &reduce(&pattern, &order)), 0);
    }

    #[test]
    fn one_flipped_bit_is_one_wrong_value(datatype in select(&Datatype::ALL[..]), bit in 0..384usize) {
        let pattern = pattern(AllReduce, datatype, Op::Sum, 8, 1);
        let right = pattern.output(0).next().unwrap().tile;
        let mut found = right.repeat(3);
        found[bit / 8] ^= 1 << (bit % 8);
        prop_assert_eq!(pattern.count_wrong(&right, &found), 1);
    }
}

#[test]
fn stale_data_and_a_missing_rank_do_not_pass() {
    let [earlier, now] = [1, 2].map(|round| pattern(AllReduce, Datatype::Float, Op::Sum, 4, round));
    let right = now.output(0).next().unwrap().tile;
    assert_eq!(
        now.count_wrong(&right, &reduce(&earlier, &[0, 1, 2, 3])),
        16
    );
    assert_eq!(now.count_wrong(&right, &reduce(&now, &[0, 1, 2])), 16);
}

#[test]
fn the_bus_factors_are_those_of_nccl_tests() {
    let all = [
        AllReduce,
        AllGather,
        ReduceScatter,
        Alltoall,
        Gather,
        Scatter,
        Broadcast,
        Reduce,
        Sendrecv,
    ];
    assert_eq!(
        all.map(|c| c.bus_factor(8)),
        [1.75, 0.875, 0.875, 0.875, 0.875, 0.875, 1.0, 1.0, 1.0]
    );
}
