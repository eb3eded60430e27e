use gpuwarden_policy::machine::Catalog;
use gpuwarden_policy::pcie::Link;
use proptest::prelude::*;

use crate::*;

const FAIL: [&str; 1] = ["fail pcie-width"];

fn link(gpu: &mut Gpu) -> &mut Pcie {
    gpu.pcie.as_mut().unwrap()
}

fn hgx() -> Node {
    Node {
        machine: Catalog::built_in().find("hgx-h100-8").ok().cloned(),
        ..Node::new()
    }
}

/// Eight L40S, which are all wired with half their lanes.
fn cards() -> Node {
    let mut node = Node::new();
    node.every_gpu(|gpu| {
        (gpu.model, gpu.fabric) = (Some("NVIDIA L40S".into()), None);
        link(gpu).width = 8;
    });
    node
}

fn with_bridges() -> Node {
    let mut node = hgx();
    node.every_gpu(|gpu| {
        let (address, model) = (format!("0000:{}6:00.0", gpu.index), "switch".into());
        gpu.bridges = vec![Link {
            address,
            model,
            width: 16,
            capable: 16,
        }];
    });
    node
}

#[test]
fn a_gpu_that_is_narrower_than_its_profile_fails_unless_all_have_always_been() {
    let mut node = hgx();
    link(node.gpu(3)).width = 8;
    assert_eq!(node.check(), FAIL);
    assert_eq!(node.fact(), "GPU 3 (0000:38:00) has PCIe x8, expected x16");
    assert_eq!(node.configure("pcie_width = 8").check(), PASS);

    let all_narrow = |mut node: Node| {
        node.every_gpu(|gpu| link(gpu).width = 8);
        node.check()[0].clone()
    };
    assert_eq!(all_narrow(hgx()), "warn pcie-width");
    assert_eq!(
        all_narrow(hgx().configure("pcie_width = 16").clone()),
        FAIL[0]
    );
    let mut once_wide = hgx();
    assert_eq!(once_wide.check(), PASS);
    assert_eq!(all_narrow(once_wide), FAIL[0]);
}

#[test]
fn with_no_profile_its_own_past_fails_it_even_after_a_boot_and_its_siblings_only_warn() {
    let mut node = Node::new();
    node.check();
    link(node.gpu(3)).width = 4;
    node.memory = Memory::default();
    assert_eq!(node.check(), FAIL);
    assert_eq!(node.fact(), "GPU 3 (0000:38:00) has PCIe x4, was x16");
    node.inventory = Hardware::default();
    assert_eq!(node.check(), warning("pcie-width"));
}

#[test]
fn cards_pass_at_half_width_in_a_narrow_slot_and_while_they_doze() {
    let mut node = cards();
    assert_eq!(node.check()[0], PASS[0]);
    (link(node.gpu(0)).width, link(node.gpu(0)).max_width) = (4, 4);
    (link(node.gpu(1)).width, link(node.gpu(1)).generation) = (1, 1);
    assert_eq!(node.check()[0], PASS[0]);
    let on_wrong_profile = Node {
        machine: hgx().machine,
        ..cards()
    }
    .check();
    assert_eq!(on_wrong_profile, ["error wrong-machine"]);
}

#[test]
fn a_card_that_lost_lanes_at_full_speed_is_not_cleared_by_dozing_off() {
    let mut node = cards();
    node.check();
    link(node.gpu(2)).width = 4;
    assert_eq!(node.check()[0], "warn pcie-width");
    assert_eq!(node.configure("pcie_width = 8").check(), FAIL);
    link(node.gpu(2)).generation = 1;
    assert_eq!(node.check(), FAIL);
    (node.open_faults, node.memory) = (node.findings(), Memory::default());
    assert_eq!(node.check(), FAIL, "after a reboot");
    link(node.gpu(2)).width = 8;
    assert_eq!(node.check()[0], PASS[0]);
}

#[test]
fn a_bridge_fails_by_its_past_warns_by_its_siblings_and_may_sit_in_a_narrower_port() {
    let mut node = with_bridges();
    assert_eq!(node.check(), PASS);
    node.gpu(5).bridges[0].width = 8;
    assert_eq!(node.check(), FAIL);
    assert_eq!(
        node.fact(),
        "GPU 5 (0000:58:00) has PCIe x8 at bridge 0000:56:00.0, was x16"
    );
    node.inventory = Hardware::default();
    assert_eq!(node.check(), warning("pcie-width"));
    node.gpu(5).bridges[0].capable = 8;
    assert_eq!(node.check(), PASS);
}

#[test]
fn a_width_that_no_link_has_is_refused() {
    for lanes in [0, 3, 160] {
        let refusal = toml::from_str::<Settings>(&format!("pcie_width = {lanes}")).unwrap_err();
        assert!(refusal.to_string().contains("16 or 32 lanes"), "{refusal}");
    }
}

#[test]
fn a_link_that_does_not_answer_is_not_judged_or_remembered() {
    let mut node = hgx();
    for width in [0, 63, 16] {
        link(node.gpu(3)).width = width;
        assert_eq!(node.check(), PASS);
    }
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn with_no_stated_width_a_gpu_fails_exactly_when_it_is_narrower_than_it_has_been(
        readings in prop::collection::vec((0..8usize, 0..5u32), 1..12),
    ) {
        let (mut node, mut widest) = (Node::new(), [0; 8]);
        for (index, power) in readings {
            link(node.gpu(index)).width = 1 << power;
            let widths = [0, 1, 2, 3, 4, 5, 6, 7].map(|at| link(node.gpu(at)).width);
            let narrowed = widths.iter().zip(&widest).filter(|(now, most)| now < most).count();
            let failures = node.check().iter().filter(|found| *found == FAIL[0]).count();
            prop_assert_eq!(failures, narrowed);
            widest = std::array::from_fn(|at| widths[at].max(widest[at]));
        }
    }
}
