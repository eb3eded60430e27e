use gpuwarden_bench::workload::matrix::Matrix;
use gpuwarden_bench::workload::{FLAGS, Series};
use gpuwarden_policy::nccl::Collective;
use proptest::prelude::*;

fn series(flags: &[(char, &str)]) -> anyhow::Result<Series> {
    let flags = flags.iter().map(|(flag, value)| (*flag, value.to_string()));
    Series::new(Collective::Reduce, &flags.collect())
}

fn sizes(flags: &[(char, &str)]) -> Vec<u64> {
    series(flags).unwrap().sizes().collect()
}

#[test]
fn sizes_are_binary_and_grow_by_a_step_or_a_factor() {
    assert_eq!(sizes(&[]), [32 << 20]);
    assert_eq!(sizes(&[('b', "8"), ('e', "1k"), ('f', "8")]), [8, 64, 512]);
    assert_eq!(
        sizes(&[('b', "1M"), ('e', "2MiB"), ('i', "0.5M")]),
        [1 << 20, 3 << 19, 2 << 20]
    );
    assert_eq!(sizes(&[('b', "8G")]), [8 << 30]);
    let no_step = [('b', "8"), ('e', "16"), ('i', "0"), ('f', "2")];
    assert_eq!(sizes(&no_step), [8, 16]);
    assert!(series(&no_step[..3]).is_err());
}

#[test]
fn all_means_every_type_reduction_and_root() {
    let series = series(&[('d', "all"), ('o', "all"), ('r', "-1")]).unwrap();
    assert_eq!(series.steps(4).count(), 10 * 5 * 4);
}

proptest! {
    #![proptest_config(crate::repeatable(256))]

    #[test]
    fn any_value_gives_a_bounded_series_or_names_its_flag(at in 0..FLAGS.len(), value in "-?[0-9.]{0,12}[a-zA-Zé]{0,3}") {
        match series(&[(FLAGS[at].short, &value)]) {
            Ok(series) => prop_assert!((1..=20_000).contains(&series.sizes().count())),
            Err(error) => prop_assert!(error.to_string().contains(FLAGS[at].long) || error.to_string().contains("give -f"), "{}", error),
        }
    }

    #[test]
    fn lists_make_each_combination_once_or_are_refused(iterations in 1..8usize, values in 1..8usize) {
        let list = |length: usize| Vec::from_iter((1..=length).map(|n| n.to_string()));
        let matrix = Matrix {
            tests: vec!["all_reduce".parse().unwrap(), "gather_perf_mpi".parse().unwrap()],
            flags: [('n', list(iterations))].into(),
            env: [("NCCL_X".into(), list(values))].into(),
        };
        let titles = matrix.cases(50).map(|cases| std::collections::BTreeSet::from_iter(cases.iter().map(|case| case.title())));
        prop_assert_eq!(titles.ok().map(|titles| titles.len()), Some(2 * iterations * values).filter(|count| *count <= 50));
    }
}
