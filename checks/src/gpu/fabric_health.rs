//! The health mask of a GPU that has joined its NVLink fabric.

use gpuwarden_policy::finding::{Advice, Finding, Remedy};

use super::nvml::*;
use super::{Fabric, fail, warn};

/// The cause may lie in this node, or in a switch that a whole rack shares.
const ROUTES: Advice = Advice::unknown(
    Remedy::Reboot,
    "See Fabric Health in `nvidia-smi -q`, and `nvidia-smi nvlink -s`. If other nodes of the rack \
     show it too, look at the NVLink switches. Otherwise reboot, then have the node reseated.",
);
const SET_UP: Advice = Advice::config(
    "See Fabric Health in `nvidia-smi -q`, and the log of the fabric manager or of the rack's NMX controller.",
);

pub(super) fn judge(fabric: Fabric) -> Option<Finding> {
    if fabric.state != GPU_FABRIC_STATE_COMPLETED {
        return None;
    }
    let is_set = |shift: u32| {
        fabric.health_mask >> shift & GPU_FABRIC_HEALTH_MASK_WIDTH_DEGRADED_BW
            == GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_TRUE
    };
    let set_up = fabric.health_mask >> GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION
        & GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION;
    let is_recovering = is_set(GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY)
        || is_set(GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY);
    if is_set(GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY) {
        Some(fail(
            "fabric-route",
            "has an unhealthy NVLink route",
            ROUTES,
        ))
    } else if is_set(GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW) {
        Some(fail(
            "fabric-degraded",
            "has degraded NVLink bandwidth",
            ROUTES,
        ))
    } else if set_up > GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE {
        Some(wrong_set_up(set_up))
    } else {
        let message = "is recovering from an error in the NVLink fabric";
        let advice = Advice::unknown(
            Remedy::None,
            "If this lasts, read the fabric manager's log.",
        );
        is_recovering.then(|| warn("fabric-recovering", message, advice))
    }
}

fn wrong_set_up(reason: u32) -> Finding {
    let why = match reason {
        GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INCORRECT_SYSGUID => "a wrong system GUID",
        GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INCORRECT_CHASSIS_SN => {
            "a wrong chassis serial"
        }
        GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INSUFFICIENT_NVLINKS => "too few NVLinks",
        GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INCOMPATIBLE_GPU_FW => {
            "incompatible firmware"
        }
        GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INVALID_LOCATION => "an invalid location",
        // A site may make a partition for each job.
        GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NO_PARTITION => {
            return warn("fabric-config", "is in no NVLink partition", SET_UP);
        }
        _ => {
            let message = format!("has a wrong fabric configuration: reason {reason}");
            return warn("fabric-config", message, SET_UP);
        }
    };
    fail(
        "fabric-config",
        format!("has a wrong fabric configuration: {why}"),
        SET_UP,
    )
}
