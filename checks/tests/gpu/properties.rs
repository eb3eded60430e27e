use proptest::collection::vec;
use proptest::prelude::*;

use crate::*;

/// What happens to a sound node between two checks.
#[derive(Clone, Debug)]
enum Happening {
    Reload,
    Forgiven,
    Unwatched(u64),
    ClockSetBack(u64),
    Throttled(u64),
    Noise(u64),
    /// The queries of these bits get no answer.
    Unsupported(u8),
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        Just(Happening::Reload),
        Just(Happening::Forgiven),
        (0..100_000u64).prop_map(Happening::Unwatched),
        (0..2000u64).prop_map(Happening::ClockSetBack),
        any::<u64>().prop_map(|bits| Happening::Throttled(bits & !0xc0)),
        (0..1u64 << 40).prop_map(Happening::Noise),
        any::<u8>().prop_map(Happening::Unsupported),
    ]
}

/// The findings of the check that follows.
fn live_through(node: &mut Node, happening: &Happening) -> Vec<Finding> {
    let gpu = node.gpu(3);
    match *happening {
        Happening::Reload => {
            (gpu.ecc_uncorrectable_volatile, gpu.pcie_replays) = (Some(0), Some(0));
            node.reload();
        }
        Happening::Forgiven => node.memory.restart_counts(),
        Happening::Unwatched(seconds) => node.now += seconds,
        Happening::ClockSetBack(seconds) => node.now -= seconds,
        Happening::Throttled(bits) => gpu.clock_reasons = Some(bits),
        Happening::Noise(errors) => {
            for count in [
                &mut gpu.pcie_replays,
                &mut gpu.nvlink_retries,
                &mut gpu.ecc_correctable_volatile,
            ] {
                *count.get_or_insert(0) += errors;
            }
        }
        Happening::Unsupported(bits) => {
            let whole = gpu.clone();
            gpu.nvlinks.take_if(|_| bits & 1 != 0);
            gpu.fabric.take_if(|_| bits & 2 != 0);
            gpu.model.take_if(|_| bits & 4 != 0);
            gpu.pci_address.take_if(|_| bits & 8 != 0);
            gpu.remap_failed.take_if(|_| bits & 16 != 0);
            let findings = node.findings();
            *node.gpu(3) = whole;
            return findings;
        }
    }
    node.findings()
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn a_sound_node_always_passes(old_errors in 0..99u64, life in vec(happening(), 1..30)) {
        let mut node = Node::with(|gpu| gpu.ecc_uncorrectable_aggregate = Some(old_errors));
        node.remembered = vec![H100.into(); 8];
        for happening in &life {
            let findings = live_through(&mut node, happening);
            prop_assert!(Verdict::of(&findings) <= Verdict::Warn, "{findings:?}");
            prop_assert!(summary(&findings).contains(&PASS[0].into()));
        }
    }

    #[test]
    fn each_uncorrectable_error_is_reported_once(life in vec((0..3u64, happening()), 1..30)) {
        let mut node = Node::new();
        node.check();
        for (errors, happening) in &life {
            *node.gpu(3).ecc_uncorrectable_volatile.get_or_insert(0) += errors;
            *node.gpu(3).ecc_uncorrectable_aggregate.get_or_insert(0) += errors;
            let findings = live_through(&mut node, happening);
            let events = findings.iter().filter(|finding| finding.event);
            let counts: Vec<&str> = events.flat_map(|f| f.message.split(' ').nth(1)).collect();
            prop_assert_eq!(counts, Vec::from_iter((*errors > 0).then(|| errors.to_string())));
        }
    }
}
