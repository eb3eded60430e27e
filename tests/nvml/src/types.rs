//! The structs that cross the interface.

use gpuwarden_tests::c_structs;
use gpuwarden_tests::sim::abi::{CType, Char};

/// A GPU's place in the node, plus one, so that no handle is null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct nvmlDevice_t(pub usize);

/// A union of numbers, as its bytes.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct nvmlValue_t(pub [u8; 8]);

impl CType for nvmlDevice_t {
    fn c() -> String {
        "nvmlDevice_t".into()
    }
}

impl CType for nvmlValue_t {
    fn c() -> String {
        "nvmlValue_t".into()
    }
}

pub fn opaque_claims() -> Vec<String> {
    vec![
        format!("sizeof(nvmlDevice_t) == {}", size_of::<nvmlDevice_t>()),
        format!("sizeof(nvmlValue_t) == {}", size_of::<nvmlValue_t>()),
    ]
}

c_structs! {
    struct nvmlPciInfo_t {
        busIdLegacy: [Char; 16],
        domain: u32,
        bus: u32,
        device: u32,
        pciDeviceId: u32,
        pciSubSystemId: u32,
        busId: [Char; 32],
    }

    struct nvmlUtilization_t { gpu: u32, memory: u32 }

    struct nvmlMemory_v2_t { version: u32, total: u64, reserved: u64, free: u64, used: u64 }

    struct nvmlProcessInfo_t {
        pid: u32,
        usedGpuMemory: u64,
        gpuInstanceId: u32,
        computeInstanceId: u32,
    }

    struct nvmlFieldValue_t {
        fieldId: u32,
        scopeId: u32,
        timestamp: i64,
        latencyUsec: i64,
        valueType: u32,
        nvmlReturn: u32,
        value: nvmlValue_t,
    }

    struct nvmlEccSramErrorStatus_t {
        version: u32,
        aggregateUncParity: u64,
        aggregateUncSecDed: u64,
        aggregateCor: u64,
        volatileUncParity: u64,
        volatileUncSecDed: u64,
        volatileCor: u64,
        aggregateUncBucketL2: u64,
        aggregateUncBucketSm: u64,
        aggregateUncBucketPcie: u64,
        aggregateUncBucketMcu: u64,
        aggregateUncBucketOther: u64,
        bThresholdExceeded: u32,
    }

    struct nvmlRepairStatus_t { version: u32, bChannelRepairPending: u32, bTpcRepairPending: u32 }

    struct nvmlUnrepairableMemoryStatus_v1_t { bUnrepairableMemory: u32 }

    struct nvmlC2cModeInfo_v1_t { isC2cEnabled: u32 }

    struct nvmlGpuFabricInfo_v2_t {
        version: u32,
        clusterUuid: [u8; 16],
        status: u32,
        cliqueId: u32,
        state: u8,
        healthMask: u32,
    }

    struct nvmlGpuFabricInfoV_t {
        version: u32,
        clusterUuid: [u8; 16],
        status: u32,
        cliqueId: u32,
        state: u8,
        healthMask: u32,
        healthSummary: u8,
    }
}
