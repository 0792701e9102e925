//! Allocation, copies and fills.

use std::ffi::c_uint;
use std::sync::atomic::Ordering::SeqCst;

use super::*;
use crate::node::{Place, Process};
use crate::preload::numa_node;
use crate::process::node;
use crate::sim::contents::{Run, UNINITIALISED};
use crate::sim::memory::{Access, Mode, REAL_BYTES_LIMIT};
use crate::sim::{Kernel, Task};

const CONTEXT_BYTES: u64 = 520 << 20;
pub const PINNING_RATE: f64 = 2.1e9;

/// Publishes how much of `gpu` this process holds.
pub(super) fn account(sim: &mut Sim, gpu: usize, has_context: bool) {
    static ENTRY: OnceLock<&Process> = OnceLock::new();
    let buffers: u64 =
        sim.memory.live().filter(|buffer| buffer.place == Place::Gpu(gpu)).map(|buffer| buffer.bytes).sum();
    ENTRY.get_or_init(|| node().shared.register()).bytes[gpu]
        .store(if has_context { CONTEXT_BYTES + buffers } else { 0 }, SeqCst);
}

pub extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
    let (node, gpu) = (node(), Call::begin("cuMemGetInfo")?.gpu);
    put(free, node.free_bytes(gpu)).and(put(total, node.memory_bytes() - node.reserved_bytes()))
}

pub extern "C" fn cuMemAlloc_v2(out: Out<u64>, bytes: u64) -> Status {
    put(out, allocate("cuMemAlloc", bytes)?)
}

pub fn allocate(name: &'static str, bytes: u64) -> Result<u64, Code> {
    let Call { gpu, mut sim, .. } = Call::begin(name)?;
    sim.reject_if_gated(name);
    graph::reject_if_capturing(&sim, name);
    require(bytes > 0, INVALID_VALUE)?;
    require(bytes <= node().free_bytes(gpu), OUT_OF_MEMORY)?;
    // SAFETY: here and below, the arguments are the caller's, or the real driver's own.
    let address = if is_forwarded() {
        unsafe { forward_for(c"cuMemAlloc_v2", &[bytes]) }?
    } else {
        sim.memory.new_device_address(bytes)
    };
    // The driver's own memory comes first, and then that of other processes.
    let others = node().users(gpu).into_iter().filter(|(pid, _)| *pid != std::process::id());
    let first = node().reserved_bytes() + CONTEXT_BYTES + others.map(|(_, bytes)| bytes).sum::<u64>();
    sim.memory.add_on_gpu(address, bytes, gpu, first);
    sim.memory.buffer_mut(address).is_nccls = name == "ncclMemAlloc";
    account(&mut sim, gpu, true);
    Ok(address)
}

pub extern "C" fn cuMemHostAlloc(out: Out<u64>, bytes: u64, flags: c_uint) -> Status {
    let Call { name, gpu, mut sim } = Call::begin("cuMemHostAlloc")?;
    sim.reject_if_gated(name);
    graph::reject_if_capturing(&sim, name);
    require(bytes > 0 && flags < 8, INVALID_VALUE)?;
    require(bytes < node().machine.cpu.memory_gib << 30, OUT_OF_MEMORY)?;
    // SAFETY: as above.
    let address =
        if is_forwarded() { unsafe { forward_for(c"cuMemHostAlloc", &[bytes, flags.into()]) }? } else { map(bytes)? };
    sim.memory.add(address, bytes, Place::Host { numa: numa_node() }, gpu);
    sim.spend(bytes as f64 / PINNING_RATE);
    put(out, address)
}

/// A large buffer gets only its addresses.
fn map(bytes: u64) -> Result<u64, Code> {
    let is_real = bytes <= REAL_BYTES_LIMIT;
    let access = if is_real { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
    // SAFETY: a new mapping, written only within its size.
    unsafe {
        let address =
            libc::mmap(std::ptr::null_mut(), bytes as usize, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        require(address != libc::MAP_FAILED, OUT_OF_MEMORY)?;
        address.write_bytes(UNINITIALISED, if is_real { bytes as usize } else { 0 });
        Ok(address as u64)
    }
}

pub extern "C" fn cuMemAllocHost_v2(out: Out<u64>, bytes: u64) -> Status {
    cuMemHostAlloc(out, bytes, 0)
}

pub extern "C" fn cuMemHostGetDevicePointer_v2(out: Out<u64>, address: u64, _flags: c_uint) -> Status {
    let call = Call::begin("cuMemHostGetDevicePointer")?;
    let is_pinned =
        call.sim.memory.locate(address, 0, call.name).is_some_and(|buffer| matches!(buffer.place, Place::Host { .. }));
    require(is_pinned, INVALID_VALUE).and(put(out, address))
}

/// Pinned memory stays mapped, so that its address is never used again and a later use is noticed.
pub(super) fn release(sim: &mut Sim, start: u64, call: &str) -> Status {
    let buffer = sim.memory.live().find(|buffer| buffer.start == start).ok_or(INVALID_VALUE)?;
    if let Some(user) = buffer.pending_calls(&sim.host).next() {
        reject(format_args!("{call} frees a buffer that {user} may still be using"));
    }
    if buffer.registrations > 0 {
        reject(format_args!("{call} frees a buffer that is registered with an adapter or a communicator"));
    }
    buffer.freed = true;
    // SAFETY: as above.
    unsafe { forward(if let Place::Gpu(_) = buffer.place { c"cuMemFree_v2" } else { c"cuMemFreeHost" }, &[start]) }
}

/// Waits for the owner's work, as a real driver does, but not for its peers'.
pub fn free(name: &'static str, address: u64, on_host: bool) -> Status {
    let mut call = Call::begin(name)?;
    call.sim.reject_if_gated(name);
    graph::reject_if_capturing(&call.sim, name);
    if address == 0 {
        return Ok(());
    }
    let buffer = call.sim.memory.buffer(address, 0, name);
    require(buffer.start == address && matches!(buffer.place, Place::Host { .. }) == on_host, INVALID_VALUE)?;
    if buffer.is_nccls != (name == "ncclMemFree") {
        reject(format_args!("{name}: ncclMemFree is for the memory of ncclMemAlloc, and for no other"));
    }
    let owner = buffer.owner;
    drop(call);
    context::synchronize(owner)?;
    let mut sim = sim();
    release(&mut sim, address, name)?;
    account(&mut sim, owner, true);
    Ok(())
}

pub extern "C" fn cuMemFree_v2(address: u64) -> Status {
    free("cuMemFree", address, false)
}

pub extern "C" fn cuMemFreeHost(address: u64) -> Status {
    free("cuMemFreeHost", address, true)
}

/// What a function's name says about one end of a copy.
#[derive(Clone, Copy)]
enum End {
    Any(u64),
    Host(u64),
    Device(u64),
    Of(u64, Handle),
}

impl End {
    fn address(self, call: &Call, bytes: u64) -> u64 {
        let (Self::Any(address) | Self::Host(address) | Self::Device(address) | Self::Of(address, _)) = self;
        let place = call.sim.memory.locate(address, bytes, call.name).map(|buffer| buffer.place);
        let fits = match self {
            Self::Any(_) => true,
            Self::Host(_) => !matches!(place, Some(Place::Gpu(_))),
            Self::Device(_) => place.is_some(),
            Self::Of(_, context) => place == Some(Place::Gpu(context::gpu_of(context, call.name))),
        };
        if !fits {
            reject(format_args!("{}: {address:#x} is not in the memory or the context that the call names", call.name));
        }
        address
    }
}

/// Without a stream it uses the default one. It then waits only where a real driver does: not for a copy from pageable
/// memory, nor for one between devices.
unsafe fn copy(name: &'static str, to: End, from: End, bytes: u64, stream: Option<Handle>) -> Status {
    let mut call = Call::begin(name)?;
    let index = call.capturable_stream(stream.unwrap_or(Handle::NULL));
    if bytes == 0 {
        return Ok(());
    }
    let (to, from, real) = (to.address(&call, bytes), from.address(&call, bytes), call.real_stream(index));
    if call.sim.streams[index].capture.is_some() {
        // Pageable memory would be read at each launch, when it may be gone.
        [to, from].into_iter().for_each(|address| _ = call.sim.memory.buffer(address, bytes, name));
        // SAFETY: neither end is pageable.
        let work = move |sim: &mut Sim, stream| _ = unsafe { sim.enqueue_copy(stream, to, from, bytes, false, name) };
        return graph::capture(&mut call.sim, index, work);
    }
    let is_pinned = |address| {
        call.sim.memory.locate(address, bytes, name).is_some_and(|buffer| matches!(buffer.place, Place::Host { .. }))
    };
    let waits = stream.is_none() && (is_pinned(to) || is_pinned(from));
    // SAFETY: as above.
    let to_pageable = unsafe { call.sim.enqueue_copy(index, to, from, bytes, false, name) };
    drop(call);
    // SAFETY: as above.
    unsafe { forward(c"cuMemcpyAsync", &[to, from, bytes, real]) }?;
    if waits || to_pageable { stream::synchronize(index) } else { Ok(()) }
}

macro_rules! copies {
    ($($blocking:ident, $enqueued:ident: $to:ident <- $from:ident;)*) => {$(
        pub unsafe extern "C" fn $blocking(to: u64, from: u64, bytes: u64) -> Status {
            // SAFETY: as above.
            unsafe { copy(stringify!($blocking), End::$to(to), End::$from(from), bytes, None) }
        }

        pub unsafe extern "C" fn $enqueued(to: u64, from: u64, bytes: u64, stream: Handle) -> Status {
            // SAFETY: as above.
            unsafe { copy(stringify!($enqueued), End::$to(to), End::$from(from), bytes, Some(stream)) }
        }
    )*};
}

copies! {
    cuMemcpy, cuMemcpyAsync: Any <- Any;
    cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2: Host <- Device;
    cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2: Device <- Host;
    cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2: Device <- Device;
}

pub extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: u64,
    stream: Handle,
) -> Status {
    // SAFETY: neither end can be pageable.
    unsafe { copy("cuMemcpyPeerAsync", End::Of(to, to_context), End::Of(from, from_context), bytes, Some(stream)) }
}

pub extern "C" fn cuMemsetD8Async(address: u64, value: u8, bytes: u64, stream: Handle) -> Status {
    let mut call = Call::begin("cuMemsetD8Async")?;
    let stream = call.stream(stream);
    if bytes == 0 {
        return Ok(());
    }
    if let Place::Gpu(owner) = call.sim.memory.buffer(address, bytes, call.name).place
        && !call.sim.contexts[call.gpu].peers.has(owner)
    {
        call.own("a buffer", Some(owner));
    }
    let fill = Task::Kernel(Kernel::Fill { address, run: Run::filled(value, bytes) });
    call.sim.enqueue(stream, fill, &[Access::new(address, bytes, Mode::Write)], call.name);
    // SAFETY: as above.
    unsafe { forward(c"cuMemsetD8Async", &[address, value.into(), bytes, call.real_stream(stream)]) }
}

/// Like the real one, it does not wait.
pub extern "C" fn cuMemsetD8_v2(address: u64, value: u8, bytes: u64) -> Status {
    cuMemsetD8Async(address, value, bytes, Handle::NULL)
}
