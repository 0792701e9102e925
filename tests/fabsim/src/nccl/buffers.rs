//! NCCL's own memory, and the buffers and windows that are registered with a communicator.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::api::{cuda_failure, put};
use super::comm::{Comm, CommHandle};
use super::group;
use super::operation::Operation;
use super::plan::uses_cumem;
use super::settings::integer;
use crate::cuda::{self, memory};
use crate::ffi::{Out, Status};
use crate::node::Place;
use crate::process::reject;
use crate::sim::memory::Access;
use crate::sim::sim;
use crate::spec::Buffers;

const COLL_SYMMETRIC: c_int = 1;
const WINDOW_ALIGNMENT: u64 = 4096;

pub struct Registration {
    handle: u64,
    range: Range<u64>,
    is_window: bool,
    kind: Buffers,
}

/// How all the memory of an operation is registered, if it is.
pub(super) fn kind_of(registrations: &[Registration], operation: &Operation) -> Option<Buffers> {
    let kind = |access: Access| {
        let covers =
            |own: &&Registration| own.range.contains(&access.address) && access.bytes <= own.range.end - access.address;
        registrations.iter().filter(covers).map(|own| own.kind).max()
    };
    operation.accesses().map(kind).min().flatten()
}

pub(super) fn forget_all(comm: &Comm) {
    let registrations = std::mem::take(&mut comm.state().registrations);
    registrations.iter().for_each(|own| sim().memory.buffer_mut(own.range.start).registrations -= 1);
}

pub extern "C" fn ncclMemAlloc(out: Out<u64>, bytes: u64) -> Status {
    cuda::device::cuInit(0).map_err(cuda_failure)?;
    put(out, memory::allocate("ncclMemAlloc", bytes).map_err(cuda_failure)?)
}

pub extern "C" fn ncclMemFree(address: u64) -> Status {
    memory::free("ncclMemFree", address, false).map_err(cuda_failure)
}

/// A window has flags. Gives the handle, which is null where the settings turn registration off.
fn register(call: &str, comm: &Comm, address: u64, bytes: u64, flags: Option<c_int>) -> u64 {
    static NEXT_HANDLE: AtomicU64 = AtomicU64::new(0x5cc2_0000_0000);
    let (mut sim, is_window) = (sim(), flags.is_some());
    let buffer = sim.memory.buffer(address, bytes, call);
    if buffer.place != Place::Gpu(comm.gpu()) {
        reject(format_args!("{call}: the buffer is not in the memory of the rank's GPU"));
    }
    if is_window && !(buffer.is_nccls && address.is_multiple_of(WINDOW_ALIGNMENT)) {
        reject(format_args!("{call}: a window must come from ncclMemAlloc, at a multiple of {WINDOW_ALIGNMENT}"));
    }
    if integer("NCCL_LOCAL_REGISTER", 1) == 0 || (is_window && !uses_cumem()) {
        return 0;
    }
    sim.memory.buffer_mut(address).registrations += 1;
    let is_symmetric = flags.is_some_and(|flags| flags & COLL_SYMMETRIC != 0) && integer("NCCL_WIN_ENABLE", 1) != 0;
    let kind = if is_symmetric { Buffers::Symmetric } else { Buffers::Registered };
    let handle = NEXT_HANDLE.fetch_add(16, SeqCst);
    comm.state().registrations.push(Registration { handle, range: address..address + bytes, is_window, kind });
    handle
}

fn deregister(call: &str, comm: CommHandle, handle: u64, is_window: bool) -> Status {
    let comm = comm.get(call)?;
    if handle == 0 {
        return Ok(());
    }
    let is_meant = |own: &mut Registration| (own.handle, own.is_window) == (handle, is_window);
    let Some(registration) = comm.state().registrations.extract_if(.., is_meant).next() else {
        reject(format_args!("{call} with a handle that is gone, of the other kind, or of another communicator"));
    };
    let sim = &mut *sim();
    let buffer = sim.memory.buffer_mut(registration.range.start);
    if let Some(user) = buffer.pending_calls(&sim.host).find(|user| user.starts_with("nccl")) {
        reject(format_args!("{call} of a buffer that {user} may still be using"));
    }
    buffer.registrations -= 1;
    Ok(())
}

pub extern "C" fn ncclCommRegister(comm: CommHandle, address: u64, bytes: u64, out: Out<u64>) -> Status {
    const CALL: &str = "ncclCommRegister";
    put(out, register(CALL, &*comm.get(CALL)?, address, bytes, None))
}

pub extern "C" fn ncclCommDeregister(comm: CommHandle, handle: u64) -> Status {
    deregister("ncclCommDeregister", comm, handle, false)
}

pub extern "C" fn ncclCommWindowRegister(
    comm: CommHandle,
    address: u64,
    bytes: u64,
    out: Out<u64>,
    flags: c_int,
) -> Status {
    const CALL: &str = "ncclCommWindowRegister";
    let comm = comm.get(CALL)?;
    group::take_part(CALL, &comm);
    put(out, register(CALL, &comm, address, bytes, Some(flags)))
}

pub extern "C" fn ncclCommWindowDeregister(comm: CommHandle, window: u64) -> Status {
    deregister("ncclCommWindowDeregister", comm, window, true)
}
