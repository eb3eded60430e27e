//! The numbers of NVML's interface that gpuwarden relies on.
//!
//! A test compares each with nvml.h, where its name is the alias, or else has the prefix `NVML_`.

pub const ERROR_INVALID_ARGUMENT: u32 = 2;
pub const ERROR_NOT_SUPPORTED: u32 = 3;
pub const ERROR_NO_PERMISSION: u32 = 4;
pub const ERROR_INSUFFICIENT_POWER: u32 = 8;
pub const ERROR_IRQ_ISSUE: u32 = 11;
pub const ERROR_FUNCTION_NOT_FOUND: u32 = 13;
pub const ERROR_GPU_IS_LOST: u32 = 15;
pub const ERROR_RESET_REQUIRED: u32 = 16;
pub const ERROR_LIB_RM_VERSION_MISMATCH: u32 = 18;
pub const ERROR_NO_DATA: u32 = 21;
pub const ERROR_ARGUMENT_VERSION_MISMATCH: u32 = 25;
pub const ERROR_DEPRECATED: u32 = 26;
pub const ERROR_GPU_NOT_FOUND: u32 = 28;
pub const ERROR_UNKNOWN: u32 = 999;

pub const FI_DEV_MEMORY_TEMP: u32 = 82;
pub const FI_DEV_NVLINK_ERROR_DL_REPLAY: u32 = 161;
pub const FI_DEV_NVLINK_ERROR_DL_RECOVERY: u32 = 162;
pub const FI_DEV_NVLINK_ERROR_DL_CRC: u32 = 163;
pub const FI_DEV_NVLINK_GET_STATE: u32 = 165;
pub const FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS: u32 = 215;
pub const FI_DEV_GET_GPU_RECOVERY_ACTION: u32 = 230;

pub const VALUE_TYPE_DOUBLE: u32 = 0;
pub const VALUE_TYPE_UNSIGNED_INT: u32 = 1;
pub const VALUE_TYPE_UNSIGNED_LONG: u32 = 2;
pub const VALUE_TYPE_UNSIGNED_LONG_LONG: u32 = 3;
pub const VALUE_TYPE_SIGNED_LONG_LONG: u32 = 4;
pub const VALUE_TYPE_SIGNED_INT: u32 = 5;
pub const VALUE_TYPE_UNSIGNED_SHORT: u32 = 6;

pub const DEVICE_MIG_ENABLE: u32 = 1;
pub const NVLINK_MAX_LINKS: u32 = 36;
pub const NVLINK_STATE_SLEEP: u64 = 2;
pub const GPU_FABRIC_STATE_NOT_SUPPORTED: u8 = 0;
pub const GPU_FABRIC_STATE_NOT_STARTED: u8 = 1;
pub const GPU_FABRIC_STATE_IN_PROGRESS: u8 = 2;
pub const GPU_FABRIC_STATE_COMPLETED: u8 = 3;

/// Each yes-or-no field of the mask is this wide, and has this value for yes.
pub const GPU_FABRIC_HEALTH_MASK_WIDTH_DEGRADED_BW: u32 = 0x3;
pub const GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_TRUE: u32 = 1;
pub const GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW: u32 = 0;
pub const GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY: u32 = 2;
pub const GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY: u32 = 4;
pub const GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY: u32 = 6;
pub const GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION: u32 = 8;
pub const GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION: u32 = 0xf;
pub const GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE: u32 = 1;
pub const GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INCORRECT_SYSGUID: u32 = 2;
pub const GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INCORRECT_CHASSIS_SN: u32 = 3;
pub const GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NO_PARTITION: u32 = 4;
pub const GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INSUFFICIENT_NVLINKS: u32 = 5;
pub const GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INCOMPATIBLE_GPU_FW: u32 = 6;
pub const GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INVALID_LOCATION: u32 = 7;

pub const GPU_RECOVERY_ACTION_NONE: u64 = 0;
pub const GPU_RECOVERY_ACTION_GPU_RESET: u64 = 1;
pub const GPU_RECOVERY_ACTION_NODE_REBOOT: u64 = 2;
pub const GPU_RECOVERY_ACTION_DRAIN_P2P: u64 = 3;
pub const GPU_RECOVERY_ACTION_DRAIN_AND_RESET: u64 = 4;
pub const GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN: u64 = 5;
pub const GPU_RECOVERY_ACTION_BUS_RESET: u64 = 6;
pub const GPU_RECOVERY_ACTION_SYSTEM_REBOOT: u64 = 7;

#[doc(alias = "nvmlClocksThrottleReasonHwSlowdown")]
pub const HW_SLOWDOWN: u64 = 0x8;
#[doc(alias = "nvmlClocksEventReasonSwThermalSlowdown")]
pub const SW_THERMAL_SLOWDOWN: u64 = 0x20;
#[doc(alias = "nvmlClocksThrottleReasonHwThermalSlowdown")]
pub const HW_THERMAL_SLOWDOWN: u64 = 0x40;
#[doc(alias = "nvmlClocksThrottleReasonHwPowerBrakeSlowdown")]
pub const HW_POWER_BRAKE_SLOWDOWN: u64 = 0x80;

#[doc(alias = "nvmlEccSramErrorStatus_v1")]
pub const SRAM_STATUS_V1: u32 = 0x0100_0068;
#[doc(alias = "nvmlGpuFabricInfo_v2")]
pub const FABRIC_INFO_V2: u32 = 0x0200_0024;
#[doc(alias = "nvmlRepairStatus_v1")]
pub const REPAIR_STATUS_V1: u32 = 0x0100_000c;

/// Whether a return code only means that the query is not available to this GPU, driver or user.
pub fn is_unsupported(code: u32) -> bool {
    matches!(
        code,
        // A driver returns this for a field that is newer than the driver.
        ERROR_INVALID_ARGUMENT
            | ERROR_NOT_SUPPORTED
            | ERROR_NO_PERMISSION
            | ERROR_FUNCTION_NOT_FOUND
            | ERROR_NO_DATA
            | ERROR_ARGUMENT_VERSION_MISMATCH
            | ERROR_DEPRECATED
    )
}
