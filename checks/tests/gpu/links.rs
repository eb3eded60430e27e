use crate::*;

fn cards(links: [u32; 8]) -> Node {
    let mut node = Node::new();
    node.every_gpu(|gpu| {
        (gpu.model, gpu.fabric) = (Some("NVIDIA A100 80GB PCIe".into()), None);
        gpu.nvlinks = up(links[gpu.index as usize]);
    });
    node
}

fn fabric(state: u8, status: u32) -> Node {
    Node::with(|gpu| {
        gpu.fabric = Some(Fabric {
            state,
            status,
            ..Fabric::default()
        })
    })
}

fn with_a_link_gone() -> Node {
    let mut node = Node::new();
    node.check();
    node.gpu(3).nvlinks = up(17);
    node
}

#[test]
fn a_link_that_goes_down_fails_until_the_site_accepts_it() {
    let mut node = with_a_link_gone();
    assert_eq!(node.check(), ["fail nvlink-down"]);
    assert_eq!(node.clone().configure("nvlinks = 17").check(), PASS);
    node.memory.restart_counts();
    assert_eq!(node.check(), warning("nvlink-uneven"));
    assert_eq!(node.configure("nvlinks = 18").check(), ["fail nvlink-down"]);
}

#[test]
fn cards_without_a_bridge_have_no_links_to_miss() {
    assert_eq!(cards([0; 8]).check()[0], PASS[0]);
    assert_eq!(cards([12, 12, 12, 12, 0, 0, 0, 0]).check()[0], PASS[0]);
    assert_eq!(
        cards([12, 12, 12, 12, 12, 12, 12, 11]).check()[0],
        "warn nvlink-uneven"
    );
    assert_eq!(
        Node::with(|gpu| gpu.nvlinks = up(0)).check(),
        warning("nvlink-uneven")
    );
}

#[test]
fn mig_takes_links_from_a_gpu_and_from_its_peers() {
    let mut node = with_a_link_gone();
    (node.gpu(0).mig, node.gpu(0).nvlinks) = (Some(true), up(0));
    assert_eq!(node.configure("nvlinks = 18").check(), PASS);
}

#[test]
fn a_job_may_have_the_fabric_manager_stopped() {
    let mut node = with_a_link_gone();
    node.gpu(4).fabric = Some(Fabric {
        state: 2,
        status: 0,
        ..Fabric::default()
    });
    assert_eq!(node.check(), ["fail nvlink-down", "fail fabric"]);
    node.lease_stopping("nvidia-fabricmanager");
    assert_eq!(node.check(), PASS);
}

#[test]
fn links_and_fabric_get_time_to_come_up_but_no_pass_meanwhile() {
    for (mut node, fault) in [
        (with_a_link_gone(), "fail nvlink-down"),
        (fabric(1, 0), "fail fabric"),
        (fabric(2, 999), "fail fabric"),
    ] {
        node.reload();
        assert_eq!(node.check(), ["skip starting"]);
        // sysfs dates a folder anew after it has dropped out of the cache.
        node.facts.load.at = node.now;
        assert_eq!(node.check(), [fault]);
    }
}

#[test]
fn a_refusal_by_the_fabric_fails_at_once() {
    let mut node = fabric(3, 23);
    node.reload();
    assert_eq!(node.check(), ["fail fabric"]);
    assert_eq!(fabric(3, 3).check(), warning("fabric-unclear"));
    assert_eq!(fabric(9, 0).check(), warning("fabric-unclear"));
}

#[test]
fn a_gpu_that_the_check_itself_started_is_not_failed_for_still_joining() {
    let mut node = fabric(2, 0);
    node.facts.cold = (0..8).collect();
    assert_eq!(node.check(), ["error cold-start"]);
    let mut refused = fabric(3, 23);
    refused.facts.cold = (0..8).collect();
    assert_eq!(refused.check(), ["fail fabric"]);
}
