use crate::*;

fn profile(gpus: u32, model: &str) -> Option<Machine> {
    Some(Machine {
        name: "box".into(),
        gpus,
        gpu_models: vec![model.into()],
        ..Machine::default()
    })
}

fn take_out(node: &mut Node, index: usize) {
    node.facts.reading.gpus.remove(index);
    node.facts.bus.remove(index);
}

fn unopened(code: u32) -> Node {
    Node::with(|gpu| {
        *gpu = Gpu {
            index: 3,
            unopened: Some(refusal(code)),
            ..Gpu::default()
        }
    })
}

fn without_driver(node: &mut Node) {
    node.facts.reading = Reading {
        end: End::NoDriver,
        ..Reading::default()
    };
}

#[test]
fn a_sound_node_yields_one_pass_about_nothing_in_particular() {
    let mut node = Node::new();
    node.machine = profile(8, H100);
    assert_eq!(node.check(), PASS);
    assert_eq!(node.fact(), "8 GPUs, driver 580.95.05");
}

#[test]
fn fewer_gpus_than_a_profile_or_the_past_says_is_a_soft_failure() {
    let mut node = Node::new();
    take_out(&mut node, 3);
    assert_eq!(node.check(), PASS);
    node.remembered = vec!["Unknown".into(); 8];
    assert_eq!(node.check(), ["fail missing"]);
    node.machine = profile(8, H100);
    assert_eq!(node.fact(), "7 of 8 GPUs found (profile box)");
    node.machine = profile(7, H100);
    assert_eq!(node.check(), PASS);
}

#[test]
fn what_is_remembered_of_other_hardware_is_not_held_against_the_node() {
    let mut node = Node::new();
    node.remembered = vec!["Tesla V100-SXM2-32GB".into(); 16];
    assert_eq!(node.check(), PASS);
}

#[test]
fn a_gpu_that_goes_within_a_boot_is_a_hard_failure_until_forgiven() {
    let mut node = Node::new();
    node.check();
    take_out(&mut node, 3);
    assert_eq!(node.check(), ["fail lost hard"]);
    assert!(node.fact().starts_with("GPU 0000:38:00 is lost"));

    let mut blind = node.clone();
    blind.facts.reading = Reading {
        end: End::Broken("crash".into()),
        ..Reading::default()
    };
    assert_eq!(blind.check(), ["fail lost hard", "error no-reading"]);
    let mut leased = node.clone();
    leased.lease_stopping("site");
    assert_eq!(leased.check(), ["fail lost"]);
    node.memory.restart_counts();
    assert_eq!(node.check(), PASS);
}

#[test]
fn a_gpu_that_nvml_calls_lost_is_reported_once_and_by_its_address() {
    let mut node = Node::new();
    node.check();
    node.facts = unopened(nvml::ERROR_GPU_IS_LOST).facts;
    assert_eq!(node.check(), ["fail lost hard"]);
    assert!(node.fact().starts_with("GPU 3 (0000:38:00) is lost"));
    assert_eq!(unopened(nvml::ERROR_UNKNOWN).check(), ["fail unreachable"]);
}

#[test]
fn a_gpu_on_the_bus_that_the_driver_does_not_offer_is_missing() {
    let mut node = Node::new();
    node.facts.reading.gpus.remove(3);
    assert_eq!(node.check(), ["fail missing"]);
    node.facts.bus[3].driver.clear();
    assert_eq!(node.check(), ["fail missing"]);
    // An old display card.
    node.facts.bus[3].device_id = "0x128b".into();
    assert_eq!(node.check(), PASS);
}

#[test]
fn a_gpu_that_was_set_aside_or_is_hidden_by_a_job_is_not_missing() {
    let mut node = Node::new();
    node.machine = profile(8, H100);
    node.check();
    node.facts.reading.gpus.remove(3);
    let [mut vfio, mut excluded, mut confined] = [(); 3].map(|()| node.clone());
    vfio.facts.bus[3].driver = "vfio-pci".into();
    excluded.facts.excluded = 1;
    confined.facts.confined = true;
    assert_eq!(vfio.check(), PASS);
    assert_eq!(excluded.check(), PASS);
    assert_eq!(confined.check(), ["skip hidden"]);
    node.facts = unopened(nvml::ERROR_NO_PERMISSION).facts;
    assert_eq!(node.check(), ["skip hidden"]);
}

#[test]
fn a_wrong_machine_line_is_an_error_but_one_odd_gpu_is_a_failure() {
    let mut node = Node::new();
    for machine in [profile(4, H100), profile(16, "NVIDIA H200")] {
        node.machine = machine;
        assert_eq!(node.check(), ["error wrong-machine"]);
    }
    node.machine = profile(8, H100);
    node.gpu(3).model = Some("NVIDIA H200".into());
    assert_eq!(node.check(), ["fail wrong-model"]);
    (node.machine, node.remembered) = (None, vec![H100.into(); 8]);
    assert_eq!(node.check(), warning("changed-model"));
}

#[test]
fn a_missing_driver_fails_only_a_node_that_should_have_one() {
    let mut node = Node::new();
    without_driver(&mut node);
    assert_eq!(node.check(), ["fail no-driver"]);
    node.facts
        .bus
        .iter_mut()
        .for_each(|slot| slot.driver = "vfio-pci".into());
    assert_eq!(node.check(), ["skip no-gpu"]);
    node.facts.bus = vec![Slot::default()];
    assert_eq!(node.check(), ["skip no-gpu"], "a display card");
    node.facts.bus.clear();
    assert_eq!(node.check(), ["skip no-gpu"]);
    node.machine = profile(8, H100);
    assert_eq!(node.check(), ["skip no-gpu"]);
    node.remembered = vec![H100.into(); 8];
    assert_eq!(node.check(), ["fail no-driver"]);
}
