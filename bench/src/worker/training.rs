//! A two-layer linear autoencoder, trained by data-parallel gradient descent.
//!
//! With the batch X, the hidden layer is H = W1 X, the error E = W2 H - X, and the loss E's mean square.

use gpuwarden_policy::nccl::Collective;
use xxhash_rust::xxh3::Xxh3;

use crate::ffi::Factor::{Plain, Transposed};
use crate::ffi::{Blas, CallResult, Comm, Gpu, Memory, Route};
use crate::workload::pattern::scramble;
use crate::workload::training::Step;
use crate::workload::{self, Datatype, Op};

/// The loss's curvature stays under 5 at any width, so descent is stable up to twice this.
const LEARNING_RATE: f32 = 0.2;

pub struct Model {
    blas: Blas,
    width: u32,
    /// The weights of both layers in one buffer. The gradients match, so one all-reduce covers both.
    weights: Memory,
    gradients: Memory,
    own_batch: Memory,
    shared_batch: Memory,
    hidden: Memory,
    error: Memory,
    hidden_error: Memory,
}

/// Uniform within plus and minus `bound`.
fn randomise(gpu: &mut Gpu, memory: Memory, seed: u64, bound: f32) -> CallResult {
    for (index, float) in (1..).zip(gpu.staging(memory.bytes())?.chunks_exact_mut(4)) {
        let unit = scramble(seed << 32 | index) as i32 as f32 / i32::MAX as f32;
        float.copy_from_slice(&(unit * bound).to_le_bytes());
    }
    gpu.copy(Route::ToDevice(memory))
}

fn layers(both: Memory) -> [Memory; 2] {
    let half = both.bytes() / 2;
    [both.part(0, half), both.part(half, half)]
}

fn digest(gpu: &mut Gpu, memory: Memory) -> CallResult<u64> {
    let mut hash = Xxh3::new();
    gpu.read(memory, 1, |piece| hash.update(piece))?;
    Ok(hash.digest())
}

impl Model {
    pub fn new(gpu: &mut Gpu, blas: Blas, width: u32, rank: u32) -> CallResult<Model> {
        let matrices = |count: u64| gpu.allocate(count * 4 * u64::from(width).pow(2));
        let model = Model {
            blas,
            width,
            weights: matrices(2)?,
            gradients: matrices(2)?,
            own_batch: matrices(1)?,
            shared_batch: matrices(1)?,
            hidden: matrices(1)?,
            error: matrices(1)?,
            hidden_error: matrices(1)?,
        };
        // This bound gives each layer a spectral norm of about 1.
        randomise(gpu, model.weights, 0, (0.75 / width as f32).sqrt())?;
        randomise(gpu, model.shared_batch, 1, 1.0)?;
        randomise(gpu, model.own_batch, 2 + u64::from(rank), 1.0)?;
        gpu.finish().map(|()| model)
    }

    /// Forward and backward.
    fn pass(&self, batch: Memory) -> CallResult {
        let ([w1, w2], [g1, g2]) = (layers(self.weights), layers(self.gradients));
        let (blas, per_sample) = (&self.blas, 1.0 / self.width as f32);
        blas.multiply(self.hidden, 1.0, Plain(w1), Plain(batch))?;
        blas.multiply(self.error, 1.0, Plain(w2), Plain(self.hidden))?;
        blas.add(self.error, -1.0, batch)?;
        blas.multiply(g2, per_sample, Plain(self.error), Transposed(self.hidden))?;
        blas.multiply(self.hidden_error, 1.0, Transposed(w2), Plain(self.error))?;
        blas.multiply(g1, per_sample, Plain(self.hidden_error), Transposed(batch))
    }

    pub fn step(&self, gpu: &mut Gpu, comm: &Comm) -> CallResult<Step> {
        let mut shared = [0; 2];
        for digest_of_pass in &mut shared {
            self.pass(self.shared_batch)?;
            *digest_of_pass = digest(gpu, self.gradients)?;
        }
        // The GPU idled during the digest, and is given a pass to wake before the timed one.
        self.pass(self.own_batch)?;
        let seconds = gpu.time(|| self.pass(self.own_batch), || {})?;
        let loss = self.blas.mean_square(self.error)?;
        let sum = workload::Step {
            collective: Collective::AllReduce,
            datatype: Datatype::Float,
            op: Op::Sum,
            root: 0,
            bytes: self.gradients.bytes(),
        };
        comm.queue(&sum, self.gradients, self.gradients)?;
        comm.finish(gpu)?;
        let scale = -LEARNING_RATE / comm.ranks as f32;
        self.blas.add(self.weights, scale, self.gradients)?;
        Ok(Step {
            loss: loss.is_finite().then_some(loss),
            seconds,
            shared,
            weights: digest(gpu, self.weights)?,
        })
    }
}
