//! The entry points of the collectives, and of sends and receives.

use std::ffi::c_int;

use super::api::invalid;
use super::comm::{Comm, CommHandle};
use super::operation::{Function, Operation, Shape};
use super::{group, version};
use crate::cuda::Handle;
use crate::ffi::Status;
use crate::sim::contents::element_bytes;

/// A call's arguments, in the order of `ncclReduce`, which has them all.
struct Arguments(u64, u64, u64, u32, u32, c_int, CommHandle, Handle);

impl Arguments {
    /// `parts` gives the call's operations, each with its peer and the part of the buffers that it uses.
    fn submit(self, call: &'static str, parts: impl FnOnce(&Comm, usize) -> Vec<(Function, usize, u64)>) -> Status {
        let Self(send, receive, count, dtype, op, peer, comm, stream) = self;
        let (comm, name) = (comm.get(call)?, &call[4..]);
        let ranks = comm.members.len();
        if !(0..ranks as c_int).contains(&peer) {
            return Err(invalid(format!("{name} : invalid root {peer} (root should be in the 0..{ranks} range)")));
        }
        let types = if version() >= 22403 { 12 } else { 10 };
        let bytes = element_bytes(dtype)
            .filter(|_| dtype < types)
            .ok_or_else(|| invalid(format!("{name} : invalid type {dtype}")))?;
        if op > 4 {
            return Err(invalid(format!("{name} : invalid reduction operation {op}")));
        }
        if dtype >= 10 && name.contains("Reduce") && crate::process::node().machine.gpu.compute[0] < 9 {
            return Err(invalid("FP8 reduction support begins with sm90 capable devices.".into()));
        }
        let operation = |(function, peer, part): (Function, usize, u64)| {
            let offset = part * count * bytes;
            Operation::new(Shape { function, count, dtype, op, peer }, send + offset, receive + offset, &comm)
        };
        let operations = parts(&comm, peer as usize).into_iter().map(operation).collect();
        group::add(call, comm, stream, operations)
    }

    fn one(self, call: &'static str, function: Function) -> Status {
        self.submit(call, |_, peer| vec![(function, peer, 0)])
    }
}

fn with_each(comm: &Comm, function: Function) -> impl Iterator<Item = (Function, usize, u64)> {
    (0..comm.members.len()).map(move |peer| (function, peer, peer as u64))
}

/// The root does `many` with every rank, and every rank does `one` with the root.
fn rooted(comm: &Comm, root: usize, one: Function, many: Function) -> Vec<(Function, usize, u64)> {
    with_each(comm, many).filter(|_| comm.rank == root).chain([(one, root, 0)]).collect()
}

pub extern "C" fn ncclAllReduce(
    send: u64,
    receive: u64,
    count: u64,
    dtype: u32,
    op: u32,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    Arguments(send, receive, count, dtype, op, 0, comm, stream).one("ncclAllReduce", Function::AllReduce)
}

pub extern "C" fn ncclReduceScatter(
    send: u64,
    receive: u64,
    count: u64,
    dtype: u32,
    op: u32,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    Arguments(send, receive, count, dtype, op, 0, comm, stream).one("ncclReduceScatter", Function::ReduceScatter)
}

pub extern "C" fn ncclAllGather(
    send: u64,
    receive: u64,
    count: u64,
    dtype: u32,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    Arguments(send, receive, count, dtype, 0, 0, comm, stream).one("ncclAllGather", Function::AllGather)
}

pub extern "C" fn ncclReduce(
    send: u64,
    receive: u64,
    count: u64,
    dtype: u32,
    op: u32,
    root: c_int,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    Arguments(send, receive, count, dtype, op, root, comm, stream).one("ncclReduce", Function::Reduce)
}

pub extern "C" fn ncclBroadcast(
    send: u64,
    receive: u64,
    count: u64,
    dtype: u32,
    root: c_int,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    Arguments(send, receive, count, dtype, 0, root, comm, stream).one("ncclBroadcast", Function::Broadcast)
}

pub extern "C" fn ncclSend(
    buffer: u64,
    count: u64,
    dtype: u32,
    peer: c_int,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    Arguments(buffer, 0, count, dtype, 0, peer, comm, stream).one("ncclSend", Function::Send)
}

pub extern "C" fn ncclRecv(
    buffer: u64,
    count: u64,
    dtype: u32,
    peer: c_int,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    Arguments(0, buffer, count, dtype, 0, peer, comm, stream).one("ncclRecv", Function::Recv)
}

pub extern "C" fn ncclAlltoAll(
    send: u64,
    receive: u64,
    count: u64,
    dtype: u32,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    let parts = |comm: &Comm, _| with_each(comm, Function::Send).chain(with_each(comm, Function::Recv)).collect();
    Arguments(send, receive, count, dtype, 0, 0, comm, stream).submit("ncclAlltoAll", parts)
}

pub extern "C" fn ncclGather(
    send: u64,
    receive: u64,
    count: u64,
    dtype: u32,
    root: c_int,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    Arguments(send, receive, count, dtype, 0, root, comm, stream)
        .submit("ncclGather", |comm, root| rooted(comm, root, Function::Send, Function::Recv))
}

pub extern "C" fn ncclScatter(
    send: u64,
    receive: u64,
    count: u64,
    dtype: u32,
    root: c_int,
    comm: CommHandle,
    stream: Handle,
) -> Status {
    Arguments(send, receive, count, dtype, 0, root, comm, stream)
        .submit("ncclScatter", |comm, root| rooted(comm, root, Function::Recv, Function::Send))
}
