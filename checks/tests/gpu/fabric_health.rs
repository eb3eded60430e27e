use crate::*;

fn with_mask(mask: u32) -> Node {
    Node::with(|gpu| gpu.fabric.as_mut().unwrap().health_mask = mask)
}

#[test]
fn the_masks_of_healthy_machines_pass() {
    // H100, B200, GB200 and GB300.
    for mask in [0, 0x80, 0xaa, 0x1aa] {
        assert_eq!(with_mask(mask).check(), PASS, "{mask:#x}");
    }
}

#[test]
fn each_field_of_the_mask_has_its_verdict() {
    for (mask, expected) in [
        (0x1a9, "fail fabric-degraded"),
        (0x19a, "fail fabric-route"),
        (0x1a6, "warn fabric-recovering"),
        (0x16a, "warn fabric-recovering"),
        (0x5aa, "fail fabric-config"),
        (0x4aa, "warn fabric-config"),
        (0xfaa, "warn fabric-config"),
    ] {
        assert_eq!(with_mask(mask).check()[0], expected, "{mask:#x}");
    }
}

#[test]
fn the_mask_means_nothing_before_the_gpu_has_joined_or_while_a_job_has_changed_the_node() {
    let mut joining = with_mask(0x199);
    joining.gpu(3).fabric.as_mut().unwrap().state = 2;
    joining.reload();
    assert_eq!(joining.check(), ["skip starting"]);
    let mut leased = with_mask(0x199);
    leased.lease_stopping("nvidia-fabricmanager");
    assert_eq!(leased.check(), PASS);
}
