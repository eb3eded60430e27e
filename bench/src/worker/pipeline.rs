//! One rank's part in a batch of the straggler test.

use std::time::{Duration, Instant};

use super::collective::Rank;
use crate::ffi::CallResult;
use crate::workload::Datatype;
use crate::workload::ring::{Direction, Exchange, Leg};

/// Times legs back to back, so that a pause of this thread always falls within one of them.
struct Stopwatch {
    start: Instant,
    last_look: Instant,
    paused: Duration,
}

impl Stopwatch {
    fn at(start: Instant) -> Stopwatch {
        Stopwatch {
            start,
            last_look: start,
            paused: Duration::ZERO,
        }
    }

    fn look(&mut self, nap: Duration) {
        let now = Instant::now();
        self.paused = self.paused.max((now - self.last_look).saturating_sub(nap));
        self.last_look = now;
    }

    fn lap(&mut self) -> Leg {
        self.look(Duration::ZERO);
        let micros = |time: Duration| time.as_micros().try_into().unwrap_or(u32::MAX);
        let leg = Leg {
            micros: micros(self.last_look - self.start),
            paused: micros(self.paused),
        };
        *self = Stopwatch::at(self.last_look);
        leg
    }
}

impl Rank<'_> {
    pub fn relay(&self, bytes: u64, direction: Direction, times: u32) -> CallResult<Vec<Exchange>> {
        let (comm, rank, ranks) = (self.comm, self.comm.rank, self.comm.ranks);
        let [input, output] = [0, 1].map(|at| self.buffers[at].part(0, bytes));
        self.barrier()?;
        let mut watch = Stopwatch::at(Instant::now());
        let mut leg = |peer: u32, outward: Direction| {
            let send = || comm.send(input, Datatype::Uint8, peer);
            let receive = || comm.receive(output, Datatype::Uint8, peer);
            match direction {
                Direction::Both => comm.group(|| send().and_then(|()| receive())),
                _ if direction == outward => send(),
                _ => receive(),
            }?;
            comm.watch(self.gpu, |nap| watch.look(nap))?;
            CallResult::Ok(watch.lap())
        };
        let (previous, next) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
        // Even and odd ranks start with opposite neighbours. Otherwise the ring would deadlock.
        let exchange = |_| match rank % 2 {
            0 => {
                let with_next = leg(next, Direction::Forward)?;
                Ok(Exchange(leg(previous, Direction::Backward)?, with_next))
            }
            _ => {
                let with_previous = leg(previous, Direction::Backward)?;
                Ok(Exchange(with_previous, leg(next, Direction::Forward)?))
            }
        };
        (0..times).map(exchange).collect()
    }
}
