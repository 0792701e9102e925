//! The entry points that make, describe and end communicators.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use super::comm::{Comm, CommHandle, step};
use super::init::{Request, UniqueId};
use super::{CUDA_ERROR, INVALID_ARGUMENT, buffers, group, log, version};
use crate::cuda;
use crate::ffi::{self, Code, Out, Status};
use crate::process::{hang, reject};
use crate::sim::sim;
use crate::spec::Stage;

pub(super) fn put<T>(out: Out<T>, value: T) -> Status {
    ffi::put(out, value, INVALID_ARGUMENT)
}

pub(super) fn invalid(text: String) -> Code {
    log::fail(INVALID_ARGUMENT, "misc/argcheck.cc:46", text)
}

pub(super) fn cuda_failure(error: Code) -> Code {
    log::fail(CUDA_ERROR, "init.cc:1871", format_args!("Cuda failure {error} '{}'", cuda::device::error_text(error)))
}

pub extern "C" fn ncclGetVersion(out: Out<c_int>) -> Status {
    put(out, version() as c_int)
}

pub extern "C" fn ncclGetErrorString(error: c_int) -> *const c_char {
    let text = match error {
        0 => c"no error",
        1 => c"unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
        2 => c"unhandled system error (run with NCCL_DEBUG=INFO for details)",
        3 => c"internal error - please report this issue to the NCCL developers",
        4 => c"invalid argument (run with NCCL_DEBUG=WARN for details)",
        5 => c"invalid usage (run with NCCL_DEBUG=WARN for details)",
        6 => c"remote process exited or there was a network error",
        7 => c"NCCL operation in progress",
        _ => c"unknown result code",
    };
    text.as_ptr()
}

pub extern "C" fn ncclGetLastError(_comm: CommHandle) -> *const c_char {
    log::WARNINGS.lock().expect("a panic ends the process").last().map_or(c"".as_ptr(), |text| text.as_ptr())
}

pub extern "C" fn ncclGetUniqueId(out: Out<UniqueId>) -> Status {
    put(out, UniqueId::new()?)
}

pub extern "C" fn ncclGroupStart() -> Status {
    group::start();
    Ok(())
}

pub extern "C" fn ncclGroupEnd() -> Status {
    group::end()
}

fn init(call: &'static str, out: Out<CommHandle>, ranks: c_int, id: UniqueId, rank: c_int, gpu: usize) -> Status {
    if !(0..ranks).contains(&rank) {
        return Err(invalid(format!("Invalid rank requested : {rank}/{ranks}")));
    }
    let (out, handle) = (out.ok_or(INVALID_ARGUMENT)?, CommHandle::reserve());
    // NCCL goes through the CUDA runtime, which keeps the context for good.
    cuda::context::retain(gpu);
    let outcome = group::add_init(Request { call, handle, id, ranks: ranks as usize, rank: rank as usize, gpu });
    out.write(if outcome.is_ok() { handle } else { CommHandle(0) });
    outcome
}

fn current_gpu(call: &str) -> Result<usize, Code> {
    cuda::device::cuInit(0).map_err(cuda_failure)?;
    Ok(cuda::current_gpu().unwrap_or_else(|| reject(format_args!("{call} with no current context"))))
}

pub extern "C" fn ncclCommInitRank(out: Out<CommHandle>, ranks: c_int, id: UniqueId, rank: c_int) -> Status {
    init("ncclCommInitRank", out, ranks, id, rank, current_gpu("ncclCommInitRank")?)
}

#[repr(C)]
pub struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: c_int,
}

/// A communicator that need not block is still free to, and here it does.
pub extern "C" fn ncclCommInitRankConfig(
    out: Out<CommHandle>,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
    config: Option<&Config>,
) -> Status {
    if config
        .is_some_and(|config| config.magic != 0xcafe_beef || config.size < size_of::<Config>() || config.version == 0)
    {
        return Err(invalid("ncclConfig_t argument not initialized via NCCL_CONFIG_INITIALIZER".into()));
    }
    if let Some(config) = config.filter(|config| !matches!(config.blocking, 0 | 1 | c_int::MIN)) {
        return Err(invalid(format!("Invalid config blocking attribute value {}", config.blocking)));
    }
    init("ncclCommInitRankConfig", out, ranks, id, rank, current_gpu("ncclCommInitRankConfig")?)
}

pub unsafe extern "C" fn ncclCommInitAll(comms: *mut CommHandle, count: c_int, ordinals: *const c_int) -> Status {
    cuda::device::cuInit(0).map_err(cuda_failure)?;
    if comms.is_null() || count < 0 {
        return Err(invalid(format!("Invalid device count requested : {count}")));
    }
    // SAFETY: the caller's list, if there is one, has `count` entries.
    let ordinal = |rank: c_int| if ordinals.is_null() { rank } else { unsafe { *ordinals.add(rank as usize) } };
    let gpus =
        (0..count).map(|rank| cuda::gpu_at(ordinal(rank))).collect::<Result<Vec<_>, _>>().map_err(cuda_failure)?;
    let id = UniqueId::new()?;
    group::start();
    // SAFETY: there is room for `count` communicators.
    let out = |rank: c_int| unsafe { comms.add(rank as usize).cast::<std::mem::MaybeUninit<_>>().as_mut() };
    let added =
        (0..count).zip(gpus).try_for_each(|(rank, gpu)| init("ncclCommInitAll", out(rank), count, id, rank, gpu));
    added.and(group::end())
}

fn finish_work(comm: &Comm) -> Status {
    let stream = comm.state().last_stream;
    stream.map_or(Ok(()), cuda::stream::synchronize).map_err(cuda_failure)
}

pub extern "C" fn ncclCommFinalize(handle: CommHandle) -> Status {
    finish_work(&*handle.get("ncclCommFinalize")?)
}

pub extern "C" fn ncclCommDestroy(handle: CommHandle) -> Status {
    if handle.0 == 0 {
        return Ok(());
    }
    let comm = handle.get("ncclCommDestroy")?;
    sim().reject_if_gated("ncclCommDestroy");
    if Arc::strong_count(&comm.in_graphs) > 1 {
        reject("ncclCommDestroy while a graph holds calls of the communicator");
    }
    finish_work(&comm)?;
    step(Stage::Teardown, &comm.members, comm.rank).take();
    let neighbours = comm.members.iter().filter(|member| member.pid == std::process::id() as i32).count();
    sim().spend(0.3 / neighbours as f64);
    retire(handle, &comm, "Destroy")
}

/// It frees a rank that waits for the others, but not one that a fault has hung.
pub extern "C" fn ncclCommAbort(handle: CommHandle) -> Status {
    if handle.0 == 0 {
        return Ok(());
    }
    let comm = handle.get("ncclCommAbort")?;
    if comm.state().is_hung {
        hang();
    }
    comm.state().is_aborted = true;
    retire(handle, &comm, "Abort")
}

fn retire(handle: CommHandle, comm: &Comm, how: &str) -> Status {
    let (rank, ranks, ordinal) = (comm.rank, comm.members.len(), cuda::ordinal_of(comm.gpu()));
    let bus = crate::process::node().bus_id(comm.gpu()).number();
    log::info(
        log::INIT,
        format_args!(
            "comm {:#x} rank {rank} nranks {ranks} cudaDev {ordinal} busId {bus:x} - {how} COMPLETE",
            handle.0
        ),
    );
    buffers::forget_all(comm);
    handle.fill(None);
    Ok(())
}

pub extern "C" fn ncclCommGetAsyncError(handle: CommHandle, out: Out<c_int>) -> Status {
    put(out, handle.get("ncclCommGetAsyncError")?.state().async_error.map_or(0, Code::get))
}

pub extern "C" fn ncclCommCount(handle: CommHandle, out: Out<c_int>) -> Status {
    put(out, handle.get("ncclCommCount")?.members.len() as c_int)
}

pub extern "C" fn ncclCommUserRank(handle: CommHandle, out: Out<c_int>) -> Status {
    put(out, handle.get("ncclCommUserRank")?.rank as c_int)
}
