//! The faults that keep NCCL from running on a node, whatever program calls it.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeFault {
    /// NCCL could not bind its buffers to the NVSwitches' multicast memory.
    NvlsBroken,
    /// CUDA's error 802.
    FabricNotReady,
}

/// How CUDA words its error 802.
pub(super) const NOT_READY: &str = "system not yet initialized";
/// How NCCL reports the failure from release 2.27 on.
pub(super) const NOT_BOUND: &str = "Failed to bind NVLink SHARP";

impl NodeFault {
    /// The fault that a line from CUDA or NCCL reports.
    pub fn reported_in(line: &str) -> Option<NodeFault> {
        // Before 2.27 NCCL names only the source file. Its other calls there fail for other
        // reasons, such as a lack of memory, so the error must be one that a failed bind gives.
        const BIND_ERRORS: [&str; 2] = ["'invalid argument'", "in the present state'"];
        let is_unnamed_bind = line.contains("nvls.cc:")
            && line.contains("NCCL WARN Cuda failure")
            && BIND_ERRORS.iter().any(|error| line.contains(error));
        if is_unnamed_bind || line.contains(NOT_BOUND) {
            return Some(NodeFault::NvlsBroken);
        }
        line.contains(NOT_READY)
            .then_some(NodeFault::FabricNotReady)
    }

    pub fn of(finding: &Finding) -> Option<NodeFault> {
        let mut all = [NodeFault::NvlsBroken, NodeFault::FabricNotReady].into_iter();
        all.find(|fault| fault.code() == finding.code)
    }

    fn code(self) -> &'static str {
        match self {
            NodeFault::NvlsBroken => "nvls-broken",
            NodeFault::FabricNotReady => "fabric-not-ready",
        }
    }

    pub(super) const fn advice(self) -> &'static str {
        match self {
            NodeFault::NvlsBroken => {
                "Stop nvidia-fabricmanager, reset the GPUs and start it again, or reboot. \
                 Restarting it without a reset can cause this."
            }
            NodeFault::FabricNotReady => {
                "Start nvidia-fabricmanager, of the driver's version, and read \
                 /var/log/fabricmanager.log."
            }
        }
    }

    /// The failure is soft, so the drain budget applies: one bad upgrade of the fabric manager can
    /// cause it on every node.
    pub fn finding(self, evidence: &str) -> Finding {
        let what = match self {
            NodeFault::NvlsBroken => "cannot bind NVLS memory",
            NodeFault::FabricNotReady => "cannot start, as the NVLink fabric is not ready",
        };
        crate::finding(Verdict::Fail, self.code(), format!("{what}: {evidence}"))
            .diagnose(Advice::software(Remedy::Reboot, self.advice()))
    }
}
