use serde_json::json;

use crate::*;

fn ecc(now: bool, pending: bool, by_default: bool) -> Node {
    Node::with(|gpu| {
        gpu.ecc = Some(EccMode {
            now,
            pending,
            by_default,
        })
    })
}

#[test]
fn ecc_warns_when_it_is_off_or_about_to_be_but_not_on_a_gpu_that_comes_without() {
    assert_eq!(ecc(false, true, true).fact(), "ECC is off on GPU 3");
    assert_eq!(
        ecc(true, false, true).fact(),
        "ECC will be off on GPU 3 after the next reset or reboot"
    );
    assert_eq!(ecc(false, false, true).check(), warning("ecc-off"));
    assert_eq!(ecc(false, false, false).check(), PASS);
    assert_eq!(
        ecc(false, false, true)
            .configure("ignore = ['ecc-off']")
            .check(),
        PASS
    );
    assert_eq!(
        ecc(false, false, true)
            .configure("ignore = ['acs']")
            .check(),
        warning("ecc-off")
    );
}

#[test]
fn a_low_power_limit_warns_unless_a_lease_or_the_config_explains_it() {
    let capped = || Node::with(|gpu| gpu.power_limit_watts = Some(500.0));
    assert_eq!(capped().check(), warning("power-limit"));
    assert_eq!(
        capped().fact(),
        "the power limit is down to 500 W on GPU 3, and the default is 700 W"
    );
    assert_eq!(capped().configure("power_limit_watts = 500").check(), PASS);
    assert_eq!(
        capped().configure("power_limit_watts = 600").check(),
        warning("power-limit")
    );
    let mut leased = capped();
    leased.lease_stopping("nvidia-dcgm");
    assert_eq!(leased.check(), warning("power-limit"));
    leased.lease(json!({"power_limit_watts": 500}));
    assert_eq!(leased.check(), PASS);
}

#[test]
fn a_power_limit_is_compared_with_those_of_the_same_model() {
    let mut node = Node::new();
    node.every_gpu(|gpu| gpu.power_limit_watts = Some(if gpu.index < 2 { 700.0 } else { 800.0 }));
    assert_eq!(
        node.fact(),
        "the power limit is down to 700 W on GPUs 0, 1, and other GPUs have 800 W"
    );
    node.every_gpu(|gpu| gpu.model = Some(format!("H100 {:?}", gpu.power_limit_watts)));
    assert_eq!(node.check(), PASS);
}

#[test]
fn gpus_of_one_node_must_share_a_clique_only_where_nvlink_spans_nodes() {
    let with = |cluster: u8, odd_clique: u32| {
        let mut node = Node::new();
        node.every_gpu(|gpu| {
            let fabric = gpu.fabric.as_mut().unwrap();
            fabric.cluster = [cluster; 16];
            fabric.clique = if gpu.index == 3 { odd_clique } else { 32766 };
        });
        node.check()
    };
    assert_eq!(with(1, 2), warning("fabric-clique"));
    assert_eq!(with(1, 32766), PASS);
    assert_eq!(with(0, 2), PASS);
}

#[test]
fn services_and_modules_get_time_after_a_load_of_the_driver() {
    for (code, setup) in [
        (
            "imex",
            Setup {
                imex: Imex::Stopped,
                ..Setup::default()
            },
        ),
        (
            "peer-memory",
            Setup {
                lacks_peer_memory: true,
                ..Setup::default()
            },
        ),
    ] {
        let mut node = Node::new();
        node.facts.setup = setup;
        node.reload();
        assert_eq!(node.check(), PASS);
        assert_eq!(node.check(), warning(code));
        node.lease_stopping("nvidia-imex");
        assert_eq!(node.check(), PASS);
    }
}
