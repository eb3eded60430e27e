use gpuwarden_bench::workload::narrow::{Diagnosis, Pair, pairs};
use gpuwarden_bench::workload::per_gpu::Reading;
use gpuwarden_bench::workload::training::{Outcome, Step};
use gpuwarden_bench::workload::{Device, LastCalls, per_gpu};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::units::Span;
use proptest::prelude::*;

fn device(index: usize) -> Device {
    Device {
        index: index as u32,
        pci_address: "bus".into(),
        ..Device::default()
    }
}

fn readings() -> Vec<Reading> {
    let sound = |index| Reading {
        device: device(index),
        memory: 2800.0,
        to_device: 55.0,
        to_host: 54.0,
        ..Reading::default()
    };
    (0..8).map(sound).collect()
}

fn narrow(code: &str, pair: impl Fn([usize; 2]) -> Pair) -> Finding {
    let diagnosis = Diagnosis {
        gpus: readings(),
        pairs: pairs(8).into_iter().map(pair).collect(),
    };
    let found = Finding {
        hard: code == "wrong-values",
        ..Finding::new("bandwidth", Verdict::Fail, code, "")
    };
    diagnosis.narrow(found, &Default::default())
}

fn named(finding: &Finding) -> Vec<usize> {
    (0..8)
        .filter(|gpu| finding.message.contains(&format!("GPU {gpu} ")))
        .collect()
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn narrowing_names_a_bad_gpu_and_never_a_sound_one(
        bad in prop::collection::btree_set(0..8usize, 1..=2),
        noise in prop::array::uniform8(0.97..1.03f64),
        share in 0.1..0.8f64,
    ) {
        let has_bad = |pair: [usize; 2]| pair.iter().any(|gpu| bad.contains(gpu));
        let slow = narrow("below-limit", |pair| Pair { busbw: 300.0 * noise[pair[0]] * if has_bad(pair) { share } else { 1.0 }, is_wrong: false });
        let wrong = narrow("wrong-values", |pair| Pair { busbw: 300.0, is_wrong: has_bad(pair) });
        for finding in [slow, wrong] {
            prop_assert_eq!(named(&finding), Vec::from_iter(bad.clone()));
        }
    }
}

#[test]
fn wrong_values_in_every_pair_may_be_the_library_and_keep_to_the_budget() {
    let finding = narrow("wrong-values", |_| Pair {
        busbw: 300.0,
        is_wrong: true,
    });
    assert_eq!((finding.hard, named(&finding)), (false, vec![]));
}

#[test]
fn slow_memory_fails_but_a_slower_slot_only_warns() {
    let mut gpus = readings();
    (gpus[1].memory, gpus[2].to_host, gpus[3].memory) = (1500.0, 25.0, 2600.0);
    let findings = per_gpu::judge(&gpus, &Default::default());
    let verdicts = Vec::from_iter(findings.iter().map(|finding| finding.verdict));
    assert_eq!(
        verdicts[..4],
        [Verdict::Pass, Verdict::Fail, Verdict::Warn, Verdict::Pass]
    );
}

#[test]
fn a_hang_is_laid_to_the_rank_that_is_not_waiting_with_the_rest() {
    let who = |calls: &[Option<&str>]| {
        let calls = calls.iter().map(|call| call.map(str::to_owned)).enumerate();
        let name = |rank| (format!("rank {rank}"), "n1".to_owned());
        LastCalls(calls.collect())
            .trouble(3, "timing", Span::secs(9), name)
            .who
    };
    let waits = Some("cuStreamQuery");
    assert_eq!(who(&[waits, Some("ncclAllReduce"), waits]), "rank 1");
    assert_eq!(who(&[waits, Some("ncclAllReduce"), None]), "rank 2");
    assert_eq!(who(&[waits; 3]), "all 3 ranks");
}

fn trained(gpus: usize, change: impl Fn(usize, usize, &mut Step)) -> Finding {
    let step = |number: usize, rank| {
        let mut step = Step {
            loss: Some(1.0 / (number + 1) as f64),
            seconds: 0.01,
            shared: [7; 2],
            weights: 9,
        };
        change(number, rank, &mut step);
        step
    };
    let steps = (0..10).map(|number| (0..gpus).map(|rank| step(number, rank)).collect());
    let outcome = Outcome {
        devices: (0..gpus).map(device).collect(),
        steps: steps.collect(),
        ..Outcome::default()
    };
    gpuwarden_checks::training::judge(&outcome, &Default::default(), Some(Span::secs(1)))
}

#[test]
fn training_tells_a_bad_gpu_from_a_hiccup_and_from_a_library() {
    type Change = fn(usize, usize, &mut Step);
    let cases: [(Change, &str, &[usize]); 8] = [
        (|_, _, _| {}, "trained", &[]),
        (
            |number, rank, step| step.seconds += f64::from(number % 5 == 0 && rank == 1),
            "trained",
            &[],
        ),
        (
            |_, rank, step| step.seconds *= if rank == 6 { 1.4 } else { 1.0 },
            "gpu-lags",
            &[6],
        ),
        (|_, _, step| step.seconds = 2.0, "slow-steps", &[7]),
        (
            |number, rank, step| step.shared[1] += u64::from((number, rank) == (4, 3)),
            "silent-corruption",
            &[3],
        ),
        (
            |_, rank, step| step.weights += u64::from(rank == 0),
            "silent-corruption",
            &[0],
        ),
        (
            |_, rank, step| step.shared = [rank as u64; 2],
            "not-reproducible",
            &[],
        ),
        (
            |number, _, step| step.loss = (number < 9).then_some(1.0),
            "loss-not-falling",
            &[],
        ),
    ];
    for (change, code, gpus) in cases {
        let finding = trained(8, change);
        assert_eq!(
            (&*finding.code, &named(&finding)[..]),
            (code, gpus),
            "{finding:?}"
        );
        assert_eq!(finding.hard, code == "silent-corruption");
    }
}

#[test]
fn two_gpus_that_disagree_are_both_named_and_keep_to_the_budget() {
    let finding = trained(2, |_, rank, step| step.shared = [rank as u64; 2]);
    assert_eq!(
        (finding.verdict, finding.hard, named(&finding)),
        (Verdict::Fail, false, vec![0, 1])
    );
}
