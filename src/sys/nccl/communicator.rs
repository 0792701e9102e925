//! One rank of a communicator.

use std::ffi::c_int;

use cudarc::driver::sys::CUstream;

use super::api::Comm;
use super::{Nccl, UniqueId};
use crate::model::{Collective, CudaOrdinal, DataType, Operation, Rank};
use crate::sys::cuda::{Region, Result, Stream};

const IN_PROGRESS: c_int = 7;

type Transfer = unsafe extern "C" fn(u64, usize, c_int, c_int, Comm, CUstream) -> c_int;

pub struct Communicator {
    pub(super) nccl: &'static Nccl,
    pub(super) handle: Comm,
    pub(super) stream: Stream,
    pub rank: Rank,
    pub ranks: u32,
}

// SAFETY: NCCL lets any thread use a communicator, one at a time. The type is not `Sync`.
unsafe impl Send for Communicator {}

impl Communicator {
    /// The ranks from `first` on, one on each stream's GPU.
    pub fn join(nccl: &'static Nccl, id: UniqueId, first: Rank, ranks: u32, streams: &[Stream]) -> Result<Vec<Self>> {
        let mut handles = vec![std::ptr::null_mut(); streams.len()];
        let mut join = || {
            (first.0..).zip(streams).zip(&mut handles).try_for_each(|((rank, stream), handle)| {
                stream.context.make_current()?;
                // SAFETY: the pointer is to a handle that outlives the group.
                let code = unsafe { (nccl.api.ncclCommInitRank)(handle, ranks as c_int, id, rank as c_int) };
                nccl.api.check("ncclCommInitRank", code)
            })
        };
        if streams.len() > 1 { nccl.group(join) } else { join() }?;
        let each = itertools::izip!(first.0.., handles, streams);
        Ok(each.map(|(rank, handle, &stream)| Self { nccl, handle, stream, rank: Rank(rank), ranks }).collect())
    }

    /// Every rank, in this process.
    pub fn all(nccl: &'static Nccl, gpus: &[(CudaOrdinal, Stream)]) -> Result<Vec<Self>> {
        let ordinals: Vec<c_int> = gpus.iter().map(|(ordinal, _)| ordinal.0 as c_int).collect();
        let mut handles = vec![std::ptr::null_mut(); gpus.len()];
        // SAFETY: both arrays hold one element for each GPU.
        nccl.api.check("ncclCommInitAll", unsafe {
            (nccl.api.ncclCommInitAll)(handles.as_mut_ptr(), gpus.len() as c_int, ordinals.as_ptr())
        })?;
        let ranks = gpus.len() as u32;
        Ok((0..)
            .zip(handles)
            .zip(gpus)
            .map(|((rank, handle), &(_, stream))| Self { nccl, handle, stream, rank: Rank(rank), ranks })
            .collect())
    }

    /// Enqueues one collective, within a group. `piece` is the bytes that go with the count that NCCL is given. The
    /// result is `None` if this NCCL leaves the collective to sends and receives.
    pub fn enqueue(&self, operation: Operation, send: Region, receive: Region, piece: u64) -> Option<Result<()>> {
        let (sent, received) = operation.collective.pieces(self.ranks);
        let ends = || (send.part(0, piece * sent).address, receive.part(0, piece * received).address);
        let (from, to) = (operation.collective != Collective::Alltoallv).then(ends)?;
        let count = (piece / operation.data_type.bytes()) as usize;
        let (dtype, op, root) =
            (operation.data_type as c_int, operation.reduction as c_int, operation.root.unwrap_or(0) as c_int);
        let (api, comm, stream) = (&self.nccl.api, self.handle, self.stream.handle);
        if let Err(error) = self.stream.context.make_current() {
            return Some(Err(error));
        }
        // SAFETY: the regions were just checked to hold what the collective reads and writes.
        let code = unsafe {
            match operation.collective {
                Collective::AllReduce => (api.ncclAllReduce)(from, to, count, dtype, op, comm, stream),
                Collective::ReduceScatter => (api.ncclReduceScatter)(from, to, count, dtype, op, comm, stream),
                Collective::Reduce => (api.ncclReduce)(from, to, count, dtype, op, root, comm, stream),
                Collective::AllGather => (api.ncclAllGather)(from, to, count, dtype, comm, stream),
                Collective::Broadcast => (api.ncclBroadcast)(from, to, count, dtype, root, comm, stream),
                Collective::Alltoall => api.ncclAlltoAll?(from, to, count, dtype, comm, stream),
                Collective::Gather => api.ncclGather?(from, to, count, dtype, root, comm, stream),
                Collective::Scatter => api.ncclScatter?(from, to, count, dtype, root, comm, stream),
                Collective::Sendrecv | Collective::Hypercube | Collective::Alltoallv | Collective::Unknown => {
                    return None;
                }
            }
        };
        Some(api.check(operation.collective.call_name(), code))
    }

    /// Within a group.
    pub fn send(&self, region: Region, data_type: DataType, peer: Rank) -> Result<()> {
        self.transfer("ncclSend", self.nccl.api.ncclSend, region, data_type, peer)
    }

    /// Within a group.
    pub fn receive(&self, region: Region, data_type: DataType, peer: Rank) -> Result<()> {
        self.transfer("ncclRecv", self.nccl.api.ncclRecv, region, data_type, peer)
    }

    fn transfer(&self, name: &str, call: Transfer, region: Region, data_type: DataType, peer: Rank) -> Result<()> {
        self.stream.context.make_current()?;
        let count = (region.bytes() / data_type.bytes()) as usize;
        // SAFETY: the region holds `count` elements.
        self.nccl.api.check(name, unsafe {
            call(region.address, count, data_type as c_int, peer.0 as c_int, self.handle, self.stream.handle)
        })
    }

    /// Whether the stream has drained. A network error shows only here, and would leave the stream spinning for ever.
    pub fn is_idle(&self) -> Result<bool> {
        if self.stream.is_idle()? {
            return Ok(true);
        }
        let (api, mut state) = (&self.nccl.api, 0);
        // SAFETY: the handle is live, and the pointer is to a live integer.
        api.check("ncclCommGetAsyncError", unsafe { (api.ncclCommGetAsyncError)(self.handle, &mut state) })?;
        api.check("ncclCommGetAsyncError", if state == IN_PROGRESS { 0 } else { state }).map(|()| false)
    }

    pub fn destroy(self) -> Result<()> {
        self.stream.context.make_current()?;
        // SAFETY: the handle is live, and is consumed here.
        self.nccl.api.check("ncclCommDestroy", unsafe { (self.nccl.api.ncclCommDestroy)(self.handle) })
    }
}
