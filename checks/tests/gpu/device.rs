use crate::*;

const ECC: [&str; 1] = ["fail ecc-uncorrectable hard event"];

fn set_ecc(node: &mut Node, volatile: u64, aggregate: u64) {
    node.gpu(3).ecc_uncorrectable_volatile = Some(volatile);
    node.gpu(3).ecc_uncorrectable_aggregate = Some(aggregate);
}

#[test]
fn an_uncorrectable_error_counts_once_even_at_first_sight() {
    let mut node = Node::new();
    set_ecc(&mut node, 2, 40);
    assert_eq!(node.check(), ECC);
    node.memory.restart_counts();
    assert_eq!(node.check(), PASS);
    set_ecc(&mut node, 3, 41);
    assert_eq!(
        node.fact(),
        "GPU 3 (0000:38:00) had 1 uncorrectable ECC error"
    );
}

#[test]
fn a_reload_neither_hides_an_uncorrectable_error_nor_invents_one() {
    let mut node = Node::new();
    set_ecc(&mut node, 0, 40);
    assert_eq!(node.check(), PASS);
    node.reload();
    assert_eq!(node.check(), PASS);
    node.reload();
    set_ecc(&mut node, 0, 41);
    assert_eq!(node.check(), ECC);
}

#[test]
fn a_gpu_keeps_its_own_history_when_the_indices_shift() {
    let mut node = Node::new();
    set_ecc(&mut node, 0, 40);
    node.check();
    (node.gpu(2).index, node.gpu(3).index) = (3, 2);
    assert_eq!(node.check(), PASS);
}

#[test]
fn worn_out_memory_fails_and_a_pending_repair_warns() {
    assert_eq!(
        Node::with(|gpu| gpu.remap_failed = Some(true)).check(),
        ["fail remap-failed hard"]
    );
    let mut node = Node::with(|gpu| gpu.sram_threshold_exceeded = Some(true));
    assert_eq!(node.check(), ["fail sram-threshold hard"]);
    assert_eq!(
        Node::with(|gpu| gpu.remap_pending = Some(true)).check(),
        warning("remap-pending")
    );
    let mut node = Node::with(|gpu| gpu.retirement_pending = Some(true));
    assert_eq!(node.check(), warning("retirement-pending"));
}

#[test]
fn a_lowered_limit_on_retired_pages_stays_within_the_budget() {
    let retired = |pages| Node::with(|gpu| gpu.retired_pages = Some(pages));
    assert_eq!(retired(63).check(), ["fail retired-pages hard"]);
    assert_eq!(retired(62).check(), PASS);
    assert_eq!(
        retired(62).configure("retired_pages = 6").check(),
        ["fail retired-pages"]
    );
    assert!(toml::from_str::<Settings>("retired_pages = 0").is_err());
}

#[test]
fn the_drivers_recovery_action_is_obeyed_where_it_means_a_reset() {
    let told = |action| Node::with(|gpu| gpu.recovery_action = Some(action)).check();
    for action in [1, 2, 4, 6, 7] {
        assert_eq!(told(action), ["fail recovery-action hard"]);
    }
    for action in [3, 5, 8, u64::MAX] {
        assert_eq!(told(action), warning("recovery-advised"));
    }
}

#[test]
fn only_a_slowdown_that_lasts_counts() {
    for (reasons, expected) in [
        (0x48, "fail overheated"),
        (0x88, "fail power-brake"),
        (0x8, "warn slowdown"),
        (0x20, "warn slowdown"),
        (0x1 | 0x2 | 0x4 | 0x10 | 0x100 | 0x200 | 0x400, PASS[0]),
    ] {
        let mut node = Node::new();
        for reasons in [reasons, reasons, 0, reasons, reasons] {
            node.gpu(3).clock_reasons = Some(reasons);
            assert_eq!(node.check(), PASS);
        }
        assert_eq!(node.clone().check()[0], expected);
        node.now += 3600;
        assert_eq!(node.check(), PASS, "nobody looked for an hour");
    }
    let mut node = Node::with(|gpu| gpu.clock_reasons = Some(0x40));
    assert_eq!(
        node.configure("slowdown = '0s'").check(),
        PASS,
        "one sample"
    );
}

#[test]
fn link_errors_warn_by_their_steady_growth_alone() {
    type Counter = fn(&mut Gpu) -> &mut Option<u64>;
    let counters: [(&str, Counter, u64); 3] = [
        ("pcie-replays", |gpu| &mut gpu.pcie_replays, 1860),
        ("nvlink-retries", |gpu| &mut gpu.nvlink_retries, 60),
        ("nvlink-crc", |gpu| &mut gpu.nvlink_crc_errors, 360_000),
    ];
    for (code, counter, limit) in counters {
        let after = |steps: &[u64]| {
            let mut node = Node::new();
            for step in steps {
                *counter(node.gpu(3)).get_or_insert(0) += step;
                node.check();
            }
            node
        };
        let mut noisy = after(&[0, limit - 1, 1]);
        assert_eq!(noisy.check(), warning(code));
        noisy.memory.restart_counts();
        assert_eq!(noisy.check(), PASS);
        assert_eq!(after(&[0, limit - 2, 1]).check(), PASS, "under the limit");
        assert_eq!(after(&[9 * limit, 1, 1]).check(), PASS, "an old count");
        assert_eq!(after(&[0, 9 * limit]).check(), PASS, "one burst");
    }
}

#[test]
fn what_a_gpu_does_not_support_is_named_in_one_skip() {
    let mut node = Node::with(|gpu| (gpu.fabric, gpu.remap_failed) = (None, None));
    node.gpu(5).fabric = None;
    assert_eq!(node.check(), [PASS[0], "skip not-supported"]);
    assert!(
        node.findings()[1]
            .message
            .ends_with(": row remapping, fabric state")
    );
}

#[test]
fn a_waiting_repair_warns_and_memory_beyond_repair_fails() {
    let with = |pending, hopeless| {
        Node::with(|gpu| {
            (gpu.repair_pending, gpu.unrepairable_memory) = (Some(pending), Some(hopeless))
        })
        .check()
    };
    assert_eq!(with(false, false), PASS);
    assert_eq!(with(true, false), warning("repair-pending"));
    assert_eq!(with(false, true), ["fail memory-unrepairable hard"]);
}

#[test]
fn corrected_errors_warn_as_a_storm_but_not_as_an_old_count_a_burst_or_a_trickle() {
    let after = |counts: [u64; 3]| {
        let mut node = Node::new();
        let [.., last] = counts.map(|count| {
            node.gpu(3).ecc_correctable_volatile = Some(count);
            node.check()
        });
        last
    };
    assert_eq!(after([0, 600, 1200]), warning("ecc-corrected"));
    for counts in [[90_000; 3], [0, 90_000, 90_000], [0, 40, 80]] {
        assert_eq!(after(counts), PASS, "{counts:?}");
    }
}
