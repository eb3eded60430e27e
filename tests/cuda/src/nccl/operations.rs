//! The calls that move data, and the checks on their arguments.

use std::ffi::c_void;
use std::sync::Arc;

use gpuwarden_tests::c_functions;

use super::collective::{Collective, Kind, Shape};
use super::comm::Comm;
use super::constants::*;
use super::errors::warn;
use super::exchange::Transfer;
use super::group::{self, Operation};
use super::reduce::element_size;
use crate::driver::enter;
use crate::handles::{CUstream, ncclComm_t};
use crate::node::Answer;

struct Call<'a> {
    name: &'a str,
    count: usize,
    datatype: u32,
    comm: ncclComm_t,
    stream: CUstream,
}

impl Call<'_> {
    fn refuse(&self, text: String) -> u32 {
        warn(
            ncclInvalidArgument,
            &format!("{} : {text}", &self.name["nccl".len()..]),
        )
    }

    /// The communicator, and the size of an element. A peer is checked as a root is.
    fn check(&self, root: i32, op: u32) -> Answer<(Arc<Comm>, usize)> {
        let comm = super::find(self.name, self.comm)?;
        let ranks = comm.all.len();
        if root as usize >= ranks {
            let range = format!("root should be in the 0..{ranks} range");
            return Err(self.refuse(format!("invalid root {root} ({range})")));
        }
        if op > ncclAvg {
            return Err(self.refuse(format!(
                "reduction operation {op} unknown to this communicator"
            )));
        }
        let element = element_size(self.datatype);
        Ok((
            comm,
            element.ok_or_else(|| self.refuse(format!("invalid type {}", self.datatype)))?,
        ))
    }

    fn collective(
        self,
        kind: Kind,
        from: *const c_void,
        to: *mut c_void,
        op: u32,
        root: i32,
    ) -> Answer {
        let request = self.check(root, op).map(|(comm, element)| {
            let (bytes, datatype) = (self.count.saturating_mul(element), self.datatype);
            let shape = Shape {
                kind,
                bytes,
                element,
                datatype,
                op,
                root: root as usize,
            };
            (
                comm,
                Operation::Collective(Collective {
                    shape,
                    from: from as u64,
                    to: to as u64,
                }),
            )
        });
        group::enqueue(self.stream, request)
    }

    fn transfer(self, is_send: bool, address: u64, peer: i32) -> Answer {
        let request = self.check(peer, ncclSum).map(|(comm, element)| {
            let (peer, bytes) = (peer as usize, self.count.saturating_mul(element));
            (
                comm,
                Operation::Transfer(Transfer {
                    is_send,
                    peer,
                    address,
                    bytes,
                    element,
                }),
            )
        });
        group::enqueue(self.stream, request)
    }
}

c_functions! {
    name;

    fn ncclGroupStart() {
        enter(name).map(|_| group::start())
    }

    fn ncclGroupEnd() {
        enter(name)?;
        group::end()
    }

    fn ncclAllReduce(
        from: *const c_void, to: *mut c_void, count: usize, datatype: u32, op: u32,
        comm: ncclComm_t, stream: CUstream,
    ) {
        Call { name, count, datatype, comm, stream }.collective(Kind::AllReduce, from, to, op, 0)
    }

    fn ncclAllGather(
        from: *const c_void, to: *mut c_void, count: usize, datatype: u32,
        comm: ncclComm_t, stream: CUstream,
    ) {
        Call { name, count, datatype, comm, stream }.collective(Kind::AllGather, from, to, ncclSum, 0)
    }

    fn ncclReduceScatter(
        from: *const c_void, to: *mut c_void, count: usize, datatype: u32, op: u32,
        comm: ncclComm_t, stream: CUstream,
    ) {
        Call { name, count, datatype, comm, stream }.collective(Kind::ReduceScatter, from, to, op, 0)
    }

    fn ncclBroadcast(
        from: *const c_void, to: *mut c_void, count: usize, datatype: u32, root: i32,
        comm: ncclComm_t, stream: CUstream,
    ) {
        Call { name, count, datatype, comm, stream }.collective(Kind::Broadcast, from, to, ncclSum, root)
    }

    fn ncclReduce(
        from: *const c_void, to: *mut c_void, count: usize, datatype: u32, op: u32, root: i32,
        comm: ncclComm_t, stream: CUstream,
    ) {
        Call { name, count, datatype, comm, stream }.collective(Kind::Reduce, from, to, op, root)
    }

    fn ncclSend(from: *const c_void, count: usize, datatype: u32, peer: i32, comm: ncclComm_t, stream: CUstream) {
        Call { name, count, datatype, comm, stream }.transfer(true, from as u64, peer)
    }

    fn ncclRecv(to: *mut c_void, count: usize, datatype: u32, peer: i32, comm: ncclComm_t, stream: CUstream) {
        Call { name, count, datatype, comm, stream }.transfer(false, to as u64, peer)
    }
}
