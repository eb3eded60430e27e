//! One rank's part in timing a collective as nccl-tests does, and in checking its data.

use std::time::Instant;

use gpuwarden_policy::nccl::Collective;

use crate::ffi::{CallResult, Comm, Gpu, Memory};
use crate::protocol::Pace;
use crate::workload::pattern::Pattern;
use crate::workload::{Datatype, Op, Step};

pub struct Rank<'a> {
    pub gpu: &'a mut Gpu,
    pub comm: &'a Comm,
    pub buffers: [Memory; 3],
}

impl Rank<'_> {
    /// A small size moves through the buffers from one iteration to the next, to miss the caches.
    fn ranges(&self, step: &Step, in_place: bool, iteration: u64) -> (Memory, Memory) {
        let (shape, width) = (step.shape(self.comm.ranks), step.datatype.width());
        let ([input, output, _], size) = (self.buffers, step.size(self.comm.ranks));
        let shift = size * (iteration % (input.bytes() / size.max(1)));
        let (input, (from, to)) = match in_place {
            true => (output, shape.in_place_starts(self.comm.rank)),
            false => (input, (0, 0)),
        };
        (
            input.part(shift + from * width, shape.send * width),
            output.part(shift + to * width, shape.receive * width),
        )
    }

    fn queue(&self, step: &Step, in_place: bool, iteration: u64) -> CallResult {
        let (from, to) = self.ranges(step, in_place, iteration);
        self.comm.queue(step, from, to)
    }

    pub fn warm_up(&self, step: &Step, times: u32) -> CallResult {
        (0..times).try_for_each(|iteration| self.queue(step, false, iteration.into()))?;
        self.comm.finish(self.gpu)
    }

    /// One collective on fresh data.
    fn run_once(&mut self, step: &Step, in_place: bool, round: u32) -> CallResult<Pattern> {
        let (step, ranks) = (*step, self.comm.ranks);
        let pattern = Pattern { step, ranks, round };
        let (from, to) = self.ranges(&step, in_place, 0);
        if to.bytes() > 0 {
            self.gpu.set(to, 0xa5)?;
        }
        self.gpu.fill(from, &pattern.input(self.comm.rank).tile)?;
        self.comm.queue(&step, from, to)?;
        self.comm.finish(self.gpu).map(|()| pattern)
    }

    pub fn barrier(&self) -> CallResult {
        let step = Step {
            collective: Collective::AllReduce,
            datatype: Datatype::Int32,
            op: Op::Sum,
            root: 0,
            bytes: self.buffers[2].bytes(),
        };
        self.comm.queue(&step, self.buffers[2], self.buffers[2])?;
        self.comm.finish(self.gpu)
    }

    pub fn time(&mut self, step: &Step, in_place: bool, pace: Pace) -> CallResult<f64> {
        self.run_once(step, in_place, 0)?;
        self.barrier()?;
        let (iterations, grouped) = (u64::from(pace.iterations), u64::from(pace.grouped));
        let start = Instant::now();
        for first in (0..iterations).map(|iteration| iteration * grouped) {
            let queue =
                || (first..first + grouped).try_for_each(|at| self.queue(step, in_place, at));
            match grouped {
                1 => queue()?,
                _ => self.comm.group(queue)?,
            }
            if pace.blocking {
                self.comm.finish(self.gpu)?;
                self.barrier()?;
            }
        }
        self.comm.finish(self.gpu)?;
        Ok(start.elapsed().as_secs_f64() / (iterations * grouped) as f64)
    }

    /// The best of three rounds, for comparing ranks with each other.
    pub fn time_on_gpu(&self, step: &Step) -> CallResult<f64> {
        const TIMES: u32 = 5;
        let queue =
            || (0..TIMES).try_for_each(|iteration| self.queue(step, false, iteration.into()));
        let round = || self.barrier().and_then(|()| self.gpu.time(queue, || {}));
        Ok(round()?.min(round()?).min(round()?) / f64::from(TIMES))
    }

    pub fn check(&mut self, step: &Step, in_place: bool, round: u32) -> CallResult<u64> {
        let pattern = self.run_once(step, in_place, round)?;
        let ((_, output), width) = (self.ranges(step, in_place, 0), step.datatype.width());
        let mut wrong = 0;
        for stretch in pattern.output(self.comm.rank) {
            let found = output.part(stretch.start * width, stretch.count * width);
            let compare = |piece: &[u8]| wrong += pattern.count_wrong(&stretch.tile, piece);
            self.gpu.read(found, stretch.tile.len(), compare)?;
        }
        Ok(wrong)
    }
}
