//! What differs between releases of NCCL and of AWS's network plugin, after their source.

use serde::{Deserialize, Serialize};

use super::Software;
use super::nccl_env::{Log, number};

/// aws-ofi-nccl on a machine whose adapters do not keep the order of bytes, such as a p4d.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OfiPlugin {
    /// Its release is 1.`minor`.
    pub minor: u32,
}

impl OfiPlugin {
    /// What it logs as it sets `NCCL_PROTO=simple`, which it does unless the variable is set.
    pub(super) fn announcement(self, is_set: bool) -> Option<&'static str> {
        match self.minor {
            16.. => Some("Need to force simple protocol: byte delivery ordering not supported"),
            _ if is_set => None,
            15 => Some(
                "Setting NCCL_PROTO='simple' to prevent data corruption \
                 (reason: byte delivery ordering not supported)",
            ),
            _ => Some("Setting NCCL_PROTO to \"simple\""),
        }
    }
}

const NOT_BOUND: &str = "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : \
                         CUDA error 1 'invalid argument'.";
const USUAL_CAUSE: &str = "This is usually caused by a system or configuration error in the \
                           Fabric Manager or NVSwitches.";

/// The source file of the warnings below.
pub const NVLS_SOURCE: &str = "transport/nvls.cc:158";

impl Software {
    /// NVLS came with 2.17. A build for a CUDA before 12.1 has empty functions in its place.
    pub fn has_nvls(&self) -> bool {
        self.nccl >= 21_700 && self.nccl_cuda >= 12_010
    }

    /// Multi-node NVLink came with 2.20, and the switch for it with 2.21.
    pub(super) fn uses_multi_node_nvlink(&self) -> bool {
        match self.nccl {
            ..22_000 => false,
            22_000..22_100 => true,
            _ => number("NCCL_MNNVL_ENABLE") != Some(0),
        }
    }

    /// Only 2.27 and 2.28 go on after a failed bind, and only unless NVLS was demanded.
    pub(super) fn survives_failed_bind(&self) -> bool {
        (22_700..22_900).contains(&self.nccl) && number("NCCL_NVLS_ENABLE") != Some(1)
    }

    /// The error is the warning with which NCCL gives up.
    pub(super) fn fail_to_bind(&self, log: Log) -> Result<(), String> {
        if self.survives_failed_bind() {
            let text = format!("{NOT_BOUND} Proceeding without NVLS support.");
            log.info(&["INIT", "NVLS"], &text);
            return Ok(());
        }
        let remedy = match self.nccl {
            ..21_900 => return Err("Cuda failure 'invalid argument'".into()),
            21_900..22_700 => return Err("Cuda failure 1 'invalid argument'".into()),
            22_700..22_900 => "Do not force-enable NVLS (NCCL_NVLS_ENABLE=1)",
            _ => "Disable NVLS (NCCL_NVLS_ENABLE=0)",
        };
        Err(format!(
            "{NOT_BOUND}\n{USUAL_CAUSE}\n{remedy} if you wish to avoid this error in the future."
        ))
    }

    /// NCCL says nothing where it does not look: with NVLS off, not built in, or too few GPUs.
    pub(super) fn log_nvls_support(&self, log: Log, is_supported: bool) {
        let (not, channels) = if is_supported { ("", 16) } else { ("not ", 0) };
        let mut text = format!("NVLS multicast support is {not}available on dev {}", log.0);
        if (22_700..23_000).contains(&self.nccl) {
            text += &format!(" (NVLS_NCHANNELS {channels})");
        }
        log.info(&["INIT"], &text);
    }

    pub(super) fn fewest_gpus_for_nvls(&self) -> usize {
        if self.nccl < 22_800 { 3 } else { 2 }
    }

    pub(super) fn log_channels(&self, log: Log, uses_nvls: bool) {
        let nvls = if uses_nvls { 16 } else { 0 };
        let others = match self.nccl {
            ..21_700 => String::new(),
            21_700..22_000 => format!("{nvls} nvls channels, "),
            _ => format!("24 collnet channels, {nvls} nvls channels, "),
        };
        let text = format!("24 coll channels, {others}32 p2p channels, 32 p2p channels per peer");
        log.info(&["INIT"], &text);
    }
}
