//! The functions that we call, under the names and types of NVIDIA's headers.
//!
//! A test has the C compiler check every `type`, `const` and `fn` here against those headers. Enums
//! are plain integers, since a newer library may return a value that we do not know.
#![allow(
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    clippy::too_many_arguments
)]

use std::ffi::{c_char, c_void};

pub type CUresult = u32;
pub type CUdevice = i32;
pub type CUdevice_attribute = u32;
pub type CUdeviceptr = u64;
pub type CUcontext = *mut c_void;
pub type CUstream = *mut c_void;
pub type CUevent = *mut c_void;

pub const CUDA_ERROR_NOT_READY: u32 = 600;
pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
pub const CU_STREAM_NON_BLOCKING: u32 = 1;

super::library! {
    Cuda;
    fn cuInit(flags: u32) -> CUresult;
    fn cuDriverGetVersion(version: *mut i32) -> CUresult;
    fn cuGetErrorString(error: CUresult, text: *mut *const c_char) -> CUresult;
    fn cuDeviceGetCount(count: *mut i32) -> CUresult;
    fn cuDeviceGet(device: *mut CUdevice, ordinal: i32) -> CUresult;
    fn cuDeviceGetName(name: *mut c_char, length: i32, device: CUdevice) -> CUresult;
    fn cuDeviceGetPCIBusId(id: *mut c_char, length: i32, device: CUdevice) -> CUresult;
    fn cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice) -> CUresult;
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) -> CUresult;
    fn cuCtxSetCurrent(context: CUcontext) -> CUresult;
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) -> CUresult;
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize) -> CUresult;
    fn cuMemAllocHost_v2(address: *mut *mut c_void, bytes: usize) -> CUresult;
    fn cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream) -> CUresult;
    fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream) -> CUresult;
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream) -> CUresult;
    fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream) -> CUresult;
    fn cuStreamCreate(stream: *mut CUstream, flags: u32) -> CUresult;
    fn cuStreamQuery(stream: CUstream) -> CUresult;
    fn cuStreamSynchronize(stream: CUstream) -> CUresult;
    fn cuEventCreate(event: *mut CUevent, flags: u32) -> CUresult;
    fn cuEventRecord(event: CUevent, stream: CUstream) -> CUresult;
    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent) -> CUresult;
}

pub type ncclResult_t = u32;
pub type ncclDataType_t = u32;
pub type ncclRedOp_t = u32;
pub type ncclComm_t = *mut c_void;
pub type cudaStream_t = *mut c_void;

pub const NCCL_UNIQUE_ID_BYTES: usize = 128;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ncclUniqueId(pub [u8; NCCL_UNIQUE_ID_BYTES]);

super::library! {
    Nccl;
    fn ncclGetVersion(version: *mut i32) -> ncclResult_t;
    fn ncclGetErrorString(result: ncclResult_t) -> *const c_char;
    fn ncclGetUniqueId(id: *mut ncclUniqueId) -> ncclResult_t;
    fn ncclCommInitRank(comm: *mut ncclComm_t, ranks: i32, id: ncclUniqueId, rank: i32) -> ncclResult_t;
    fn ncclCommDestroy(comm: ncclComm_t) -> ncclResult_t;
    fn ncclCommGetAsyncError(comm: ncclComm_t, error: *mut ncclResult_t) -> ncclResult_t;
    fn ncclGroupStart() -> ncclResult_t;
    fn ncclGroupEnd() -> ncclResult_t;
    fn ncclAllReduce(from: *const c_void, to: *mut c_void, count: usize, datatype: ncclDataType_t, op: ncclRedOp_t, comm: ncclComm_t, stream: cudaStream_t) -> ncclResult_t;
    fn ncclReduceScatter(from: *const c_void, to: *mut c_void, count: usize, datatype: ncclDataType_t, op: ncclRedOp_t, comm: ncclComm_t, stream: cudaStream_t) -> ncclResult_t;
    fn ncclReduce(from: *const c_void, to: *mut c_void, count: usize, datatype: ncclDataType_t, op: ncclRedOp_t, root: i32, comm: ncclComm_t, stream: cudaStream_t) -> ncclResult_t;
    fn ncclAllGather(from: *const c_void, to: *mut c_void, count: usize, datatype: ncclDataType_t, comm: ncclComm_t, stream: cudaStream_t) -> ncclResult_t;
    fn ncclBroadcast(from: *const c_void, to: *mut c_void, count: usize, datatype: ncclDataType_t, root: i32, comm: ncclComm_t, stream: cudaStream_t) -> ncclResult_t;
    fn ncclSend(from: *const c_void, count: usize, datatype: ncclDataType_t, peer: i32, comm: ncclComm_t, stream: cudaStream_t) -> ncclResult_t;
    fn ncclRecv(to: *mut c_void, count: usize, datatype: ncclDataType_t, peer: i32, comm: ncclComm_t, stream: cudaStream_t) -> ncclResult_t;
}

// Since NCCL 2.19.
super::library! {
    NcclAllocator;
    fn ncclMemAlloc(address: *mut *mut c_void, bytes: usize) -> ncclResult_t;
}

pub type cublasStatus_t = u32;
pub type cublasOperation_t = u32;
pub type cublasMath_t = u32;
pub type cublasHandle_t = *mut c_void;

pub const CUBLAS_OP_N: u32 = 0;
pub const CUBLAS_OP_T: u32 = 1;
pub const CUBLAS_TF32_TENSOR_OP_MATH: u32 = 3;

super::library! {
    Cublas;
    fn cublasCreate_v2(handle: *mut cublasHandle_t) -> cublasStatus_t;
    fn cublasGetVersion_v2(handle: cublasHandle_t, version: *mut i32) -> cublasStatus_t;
    fn cublasSetStream_v2(handle: cublasHandle_t, stream: cudaStream_t) -> cublasStatus_t;
    fn cublasSetMathMode(handle: cublasHandle_t, mode: cublasMath_t) -> cublasStatus_t;
    fn cublasSgemm_v2(handle: cublasHandle_t, op_a: cublasOperation_t, op_b: cublasOperation_t, m: i32, n: i32, k: i32, alpha: *const f32, a: *const f32, lda: i32, b: *const f32, ldb: i32, beta: *const f32, c: *mut f32, ldc: i32) -> cublasStatus_t;
    fn cublasSaxpy_v2(handle: cublasHandle_t, count: i32, alpha: *const f32, x: *const f32, step_x: i32, y: *mut f32, step_y: i32) -> cublasStatus_t;
    fn cublasSdot_v2(handle: cublasHandle_t, count: i32, x: *const f32, step_x: i32, y: *const f32, step_y: i32, result: *mut f32) -> cublasStatus_t;
}
