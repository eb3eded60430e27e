//! libcublas.so.12, with its scalars on the host.

mod constants;
mod matrix;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, mpsc};

use constants::*;
use gpuwarden_tests::c_functions;
use gpuwarden_tests::sim::{Architecture, Flips};
use matrix::{View, product, to_tf32};

use crate::driver::enter;
use crate::driver::{Clock, Context, Stream};
use crate::handles::{CUstream, Registry, cublasHandle_t};
use crate::node::{Answer, require, state};
use crate::pointers::{get, put};

const INVALID: u32 = STATUS_INVALID_VALUE;

struct Handle {
    stream: Mutex<CUstream>,
    allows_tf32: AtomicBool,
}

static HANDLES: Registry<Handle> = Registry::new();

pub fn claims() -> Vec<String> {
    let constants = include_str!("constants.rs");
    let constants = gpuwarden_tests::sim::abi::constant_claims(constants, "CUBLAS_");
    [constants, function_claims()].concat()
}

fn find(call: &str, handle: cublasHandle_t) -> Answer<Arc<Handle>> {
    enter(call)?;
    HANDLES.get(handle.0).ok_or(STATUS_NOT_INITIALIZED)
}

impl Handle {
    fn launch(
        &self,
        kernel: impl FnOnce(&Context, &mut Clock) -> Answer + Send + 'static,
    ) -> Answer<Arc<Stream>> {
        let stream = Context::current().and_then(|c| c.stream(*self.stream.lock().unwrap()));
        let stream = stream.or(Err(STATUS_EXECUTION_FAILED))?;
        let context = stream.context;
        stream.submit(move |clock| kernel(context, clock));
        Ok(stream)
    }
}

fn spend_on_memory(context: &Context, clock: &mut Clock, bytes: usize) {
    clock.spend_moving(bytes, state().compute[context.gpu].memory);
}

/// An operand as it is multiplied, with `rows` and `columns` after `op`.
fn operand(op: u32, at: *const f32, rows: i32, columns: i32, leading: i32) -> Answer<View> {
    let view = match op {
        OP_N => View::matrix(at, rows, columns, leading),
        OP_T | OP_C => View::matrix(at, columns, rows, leading).map(View::transposed),
        _ => None,
    };
    view.ok_or(INVALID)
}

struct Gemm {
    views: [View; 3],
    alpha: f32,
    beta: f32,
    allows_tf32: bool,
    /// Of this process's calls, from 1.
    number: u64,
}

impl Gemm {
    fn run(self, context: &Context, clock: &mut Clock) -> Answer {
        let (state, [a, b, c]) = (state(), self.views);
        let gpu = &state.compute[context.gpu];
        clock.spend(2.0 * (c.rows * c.columns * a.columns) as f64 / gpu.gemm_gflops / 1e9);
        let mut inputs = [a.load(context)?, b.load(context)?];
        if self.allows_tf32 && state.architecture(context.gpu) >= Architecture::Ampere {
            inputs.iter_mut().flatten().for_each(|x| *x = to_tf32(*x));
        }
        let mut result = product(&inputs[0], &inputs[1], c.rows, c.columns);
        for (new, old) in result.iter_mut().zip(c.load(context)?) {
            // With a beta of zero, even a NaN in the old matrix has no effect.
            *new = self.alpha * *new
                + if self.beta == 0.0 {
                    0.0
                } else {
                    self.beta * old
                };
        }
        let flips = [Flips::Always, Flips::OnCall(self.number)].contains(&gpu.gemm_flips);
        if flips && !result.is_empty() {
            let at = self.number as usize * 7919 % result.len();
            result[at] = f32::from_bits(result[at].to_bits() ^ 1);
        }
        c.store(context, result)
    }
}

c_functions! {
    call;

    fn cublasCreate_v2(handle: *mut cublasHandle_t) {
        let is_supported = enter(call)?.driver_supports(VERSION / 10);
        require(is_supported && Context::current().is_ok(), STATUS_NOT_INITIALIZED)?;
        let new = Handle { stream: Mutex::new(CUstream(0)), allows_tf32: false.into() };
        put(handle, cublasHandle_t(HANDLES.add(new.into())), INVALID)
    }

    fn cublasGetVersion_v2(_handle: cublasHandle_t, version: *mut i32) {
        enter(call)?;
        put(version, VERSION, INVALID)
    }

    fn cublasSetStream_v2(handle: cublasHandle_t, stream: CUstream) {
        *find(call, handle)?.stream.lock().unwrap() = stream;
        Ok(())
    }

    fn cublasSetMathMode(handle: cublasHandle_t, mode: u32) {
        let (handle, mode) = (find(call, handle)?, mode & !MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
        require(mode <= TF32_TENSOR_OP_MATH, INVALID)?;
        handle.allows_tf32.store(mode == TF32_TENSOR_OP_MATH, Relaxed);
        Ok(())
    }

    fn cublasSgemm_v2(
        handle: cublasHandle_t, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
        alpha: *const f32, a: *const f32, lda: i32, b: *const f32, ldb: i32,
        beta: *const f32, c: *mut f32, ldc: i32,
    ) {
        static CALLS: AtomicU64 = AtomicU64::new(1);
        let handle = find(call, handle)?;
        let gemm = Gemm {
            views: [operand(op_a, a, m, k, lda)?, operand(op_b, b, k, n, ldb)?, operand(OP_N, c, m, n, ldc)?],
            alpha: get(alpha, INVALID)?,
            beta: get(beta, INVALID)?,
            allows_tf32: handle.allows_tf32.load(Relaxed),
            number: CALLS.fetch_add(1, Relaxed),
        };
        handle.launch(|context, clock| gemm.run(context, clock)).map(drop)
    }

    fn cublasSaxpy_v2(
        handle: cublasHandle_t, n: i32, alpha: *const f32, x: *const f32, incx: i32, y: *mut f32, incy: i32,
    ) {
        let (handle, alpha) = (find(call, handle)?, get(alpha, INVALID)?);
        let (x, y) = (View::vector(x, n, incx), View::vector(y, n, incy));
        handle.launch(move |context, clock| {
            spend_on_memory(context, clock, 3 * x.bytes());
            let pairs = x.load(context)?.into_iter().zip(y.load(context)?);
            y.store(context, pairs.map(|(x, y)| alpha.mul_add(x, y)))
        }).map(drop)
    }

    fn cublasSdot_v2(
        handle: cublasHandle_t, n: i32, x: *const f32, incx: i32, y: *const f32, incy: i32, result: *mut f32,
    ) {
        let (x, y) = (View::vector(x, n, incx), View::vector(y, n, incy));
        let (sender, sum) = mpsc::channel();
        let stream = find(call, handle)?.launch(move |context, clock| {
            spend_on_memory(context, clock, 2 * x.bytes());
            let pairs = x.load(context)?.into_iter().zip(y.load(context)?);
            // A GPU sums in a tree, which loses far less than one long run of floats would.
            _ = sender.send(pairs.fold(0.0, |sum, (x, y)| sum + f64::from(x * y)) as f32);
            Ok(())
        })?;
        let sum = stream.synchronize().ok().and_then(|()| sum.recv().ok());
        put(result, sum.ok_or(STATUS_EXECUTION_FAILED)?, INVALID)
    }

    fn cublasSdgmm(
        handle: cublasHandle_t, side: u32, m: i32, n: i32, a: *const f32, lda: i32,
        x: *const f32, incx: i32, c: *mut f32, ldc: i32,
    ) {
        let handle = find(call, handle)?;
        require(side <= SIDE_RIGHT, INVALID)?;
        let (a, c) = (operand(OP_N, a, m, n, lda)?, operand(OP_N, c, m, n, ldc)?);
        let x = View::vector(x, if side == SIDE_LEFT { m } else { n }, incx);
        handle.launch(move |context, clock| {
            spend_on_memory(context, clock, 2 * a.bytes());
            let diagonal = x.load(context)?;
            let factor = |at: usize| diagonal[if side == SIDE_LEFT { at % a.rows } else { at / a.rows }];
            c.store(context, a.load(context)?.iter().enumerate().map(|(at, a)| a * factor(at)))
        }).map(drop)
    }
}
