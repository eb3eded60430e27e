//! cuBLAS, on square matrices of floats.

use std::path::PathBuf;
use std::ptr::null_mut;

use super::declarations::*;
use super::{CallResult, Gpu, Memory, load};

const ADVICE: &str = "Install cuBLAS 11 or later (the package libcublas-*), or name its folder in \
    bench.library_dirs. PyTorch has a copy, under site-packages/nvidia.";

pub struct Blas {
    cublas: Cublas,
    handle: cublasHandle_t,
}

#[derive(Clone, Copy)]
pub enum Factor {
    Plain(Memory),
    Transposed(Memory),
}

fn check(code: cublasStatus_t) -> CallResult {
    super::check(code, || "a cublasStatus_t".to_owned())
}

fn floats(memory: Memory) -> (*mut f32, i32) {
    let count = i32::try_from(memory.bytes / 4).expect("the model's width is limited");
    (memory.address as *mut f32, count)
}

impl Blas {
    pub(super) fn load(folders: &[PathBuf], driver_cuda: u32) -> CallResult<Cublas> {
        // Try releases that are too new for the driver last. Loading one only gives a clearer error.
        let mut releases = [13, 12, 11];
        releases.sort_by_key(|release| *release > driver_cuda);
        let names = releases.map(|release| format!("libcublas.so.{release}"));
        load(
            &names.each_ref().map(String::as_str),
            folders,
            ADVICE,
            Cublas::of,
        )
    }

    /// Starts cuBLAS on the GPU's stream, and also returns its version.
    pub fn start(folders: &[PathBuf], gpu: &Gpu, driver_cuda: u32) -> CallResult<(Blas, String)> {
        let cublas = Blas::load(folders, driver_cuda)?;
        let (mut handle, mut code) = (null_mut(), 0);
        // SAFETY: the first two write one value each, and the stream is live.
        unsafe {
            check(cublas.cublasCreate_v2(&mut handle))?;
            check(cublas.cublasGetVersion_v2(handle, &mut code))?;
            check(cublas.cublasSetStream_v2(handle, gpu.stream))?;
            // Training runs on the tensor cores, so those are what must be right.
            check(cublas.cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH))?;
        }
        let major = if code < 100_000 { 1000 } else { 10_000 };
        let version = format!("{}.{}.{}", code / major, code % major / 100, code % 100);
        Ok((Blas { cublas, handle }, version))
    }

    /// `product = scale * a * b`
    pub fn multiply(&self, product: Memory, scale: f32, a: Factor, b: Factor) -> CallResult {
        let (c, count) = floats(product);
        let n = count.isqrt();
        let [(op_a, a), (op_b, b)] = [a, b].map(|factor| match factor {
            Factor::Plain(memory) => (CUBLAS_OP_N, memory),
            Factor::Transposed(memory) => (CUBLAS_OP_T, memory),
        });
        assert!(a.bytes == product.bytes && b.bytes == product.bytes);
        let (a, b) = (floats(a).0, floats(b).0);
        // SAFETY: all three are live and hold n * n floats.
        check(unsafe {
            self.cublas.cublasSgemm_v2(
                self.handle,
                op_a,
                op_b,
                n,
                n,
                n,
                &scale,
                a,
                n,
                b,
                n,
                &0.0,
                c,
                n,
            )
        })
    }

    /// `sum += scale * term`
    pub fn add(&self, sum: Memory, scale: f32, term: Memory) -> CallResult {
        assert_eq!(sum.bytes, term.bytes);
        let ((y, count), (x, _)) = (floats(sum), floats(term));
        // SAFETY: both are live and hold that many.
        check(unsafe {
            self.cublas
                .cublasSaxpy_v2(self.handle, count, &scale, x, 1, y, 1)
        })
    }

    /// Waits for the result.
    pub fn mean_square(&self, of: Memory) -> CallResult<f64> {
        let ((x, count), mut sum) = (floats(of), 0.0);
        // SAFETY: it is live and holds that many, and the call returns after writing one float.
        check(unsafe {
            self.cublas
                .cublasSdot_v2(self.handle, count, x, 1, x, 1, &mut sum)
        })?;
        Ok(f64::from(sum) / f64::from(count))
    }
}
