//! nvml.h's numbers. There each has its alias for a name, or else the prefix `NVML_`.

pub const ERROR_UNINITIALIZED: u32 = 1;
pub const ERROR_INVALID_ARGUMENT: u32 = 2;
pub const ERROR_NOT_SUPPORTED: u32 = 3;
pub const ERROR_NO_PERMISSION: u32 = 4;
pub const ERROR_NOT_FOUND: u32 = 6;
pub const ERROR_INSUFFICIENT_SIZE: u32 = 7;
pub const ERROR_DRIVER_NOT_LOADED: u32 = 9;
pub const ERROR_GPU_IS_LOST: u32 = 15;
pub const ERROR_LIB_RM_VERSION_MISMATCH: u32 = 18;
pub const ERROR_ARGUMENT_VERSION_MISMATCH: u32 = 25;

pub const CLOCK_GRAPHICS: u32 = 0;
pub const CLOCK_SM: u32 = 1;
pub const CLOCK_MEM: u32 = 2;
pub const CLOCK_VIDEO: u32 = 3;
pub const TEMPERATURE_GPU: u32 = 0;
pub const MEMORY_ERROR_TYPE_CORRECTED: u32 = 0;
pub const MEMORY_ERROR_TYPE_UNCORRECTED: u32 = 1;
pub const VOLATILE_ECC: u32 = 0;
pub const AGGREGATE_ECC: u32 = 1;
pub const PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS: u32 = 0;
pub const PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR: u32 = 1;
pub const FEATURE_DISABLED: u32 = 0;
pub const FEATURE_ENABLED: u32 = 1;
pub const GPU_VIRTUALIZATION_MODE_NONE: u32 = 0;
pub const GPU_VIRTUALIZATION_MODE_PASSTHROUGH: u32 = 1;
pub const DEVICE_MIG_DISABLE: u32 = 0;
pub const DEVICE_MIG_ENABLE: u32 = 1;
pub const NVLINK_MAX_LINKS: u32 = 36;
pub const VALUE_TYPE_UNSIGNED_INT: u32 = 1;
pub const VALUE_TYPE_UNSIGNED_LONG_LONG: u32 = 3;
pub const NVLINK_STATE_INACTIVE: u32 = 0;
pub const NVLINK_STATE_ACTIVE: u32 = 1;
pub const NVLINK_STATE_SLEEP: u32 = 2;

pub const FI_DEV_MEMORY_TEMP: u32 = 82;
pub const FI_DEV_NVLINK_ERROR_DL_REPLAY: u32 = 161;
pub const FI_DEV_NVLINK_ERROR_DL_RECOVERY: u32 = 162;
pub const FI_DEV_NVLINK_ERROR_DL_CRC: u32 = 163;
pub const FI_DEV_NVLINK_GET_STATE: u32 = 165;
pub const FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS: u32 = 215;
pub const FI_DEV_GET_GPU_RECOVERY_ACTION: u32 = 230;

pub const GPU_FABRIC_STATE_NOT_SUPPORTED: u8 = 0;
pub const GPU_FABRIC_STATE_IN_PROGRESS: u8 = 2;
pub const GPU_FABRIC_STATE_COMPLETED: u8 = 3;

#[doc(alias = "nvmlClocksEventReasonGpuIdle")]
pub const REASON_IDLE: u64 = 0x1;
#[doc(alias = "nvmlMemory_v2")]
pub const MEMORY_V2: u32 = 0x0200_0028;
#[doc(alias = "nvmlEccSramErrorStatus_v1")]
pub const SRAM_STATUS_V1: u32 = 0x0100_0068;
#[doc(alias = "nvmlGpuFabricInfo_v2")]
pub const FABRIC_INFO_V2: u32 = 0x0200_0024;
#[doc(alias = "nvmlGpuFabricInfo_v3")]
pub const FABRIC_INFO_V3: u32 = 0x0300_0028;
#[doc(alias = "nvmlRepairStatus_v1")]
pub const REPAIR_STATUS_V1: u32 = 0x0100_000c;
