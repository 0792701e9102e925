//! Settles the way of each call in a group, and writes rank 0's lines about it.

use super::comm::Comm;
use super::log::{self, TUNING};
use super::operation::{Function, Operation, Shape};
use super::plan::{Transport, uses_cumem};
use super::tuning::Choice;
use super::{INVALID_USAGE, buffers, setting, version};
use crate::ffi::Code;
use crate::spec::{Algorithm, Buffers};

/// Assumed: the size for which NCCL takes one more channel, and the largest for the windows' LL kernels.
const BYTES_PER_CHANNEL: u64 = 32 << 10;
const LARGEST_SYMMETRIC_LL: u64 = 64 << 10;

/// `None` where there is nothing to choose.
fn choose(comm: &Comm, shape: &Shape) -> Result<Option<Choice>, Code> {
    const TYPES: [&str; 12] = [
        "Int8",
        "Int8",
        "Int32",
        "Uint32",
        "Int64",
        "Uint64",
        "Float16",
        "Float32",
        "Float64",
        "Bfloat16",
        "Float8e4m3",
        "Float8e5m2",
    ];
    if shape.function.is_pairwise() || comm.members.len() == 1 {
        return Ok(None);
    }
    comm.tuner.choose(shape).map(Some).ok_or_else(|| {
        let said = |name| Some(format!(" {name} was set to {}.", setting(name)?));
        let settings: String = ["NCCL_ALGO", "NCCL_PROTO"].into_iter().filter_map(said).collect();
        let is_moved = matches!(shape.function, Function::AllGather | Function::Broadcast);
        let (name, dtype) = (shape.function.name(), TYPES[if is_moved { 0 } else { shape.dtype as usize }]);
        let no = if version() >= 23000 { "No" } else { "Error : no" };
        let text =
            format!("{no} algorithm/protocol available for function {name} with datatype nccl{dtype}.{settings}");
        log::fail(INVALID_USAGE, "enqueue.cc:2063", text)
    })
}

pub fn settle(comm: &Comm, operations: &mut [Operation]) -> Result<(), Code> {
    let is_alone = operations.len() == 1;
    for operation in operations {
        let shape = operation.shape;
        operation.way.buffers = buffers::kind_of(&comm.state().registrations, operation);
        let Some(choice) = choose(comm, &shape)? else { continue };
        let in_windows = operation.way.buffers == Some(Buffers::Symmetric) && (is_alone || version() >= 22803);
        let is_symmetric = in_windows && has_symmetric_kernel(comm, &shape);
        operation.way.choice = (!is_symmetric).then_some((choice.algorithm, choice.protocol));
        if comm.rank == 0 && shape.count > 0 && version() >= 22003 && log::wants(TUNING) {
            log::speak_for(Some(comm.gpu()));
            log::info(TUNING, if is_symmetric { symmetric_line(comm, &shape) } else { line(comm, &shape, choice) });
            log::speak_for(None);
        }
    }
    Ok(())
}

fn has_symmetric_kernel(comm: &Comm, shape: &Shape) -> bool {
    let is_written = match shape.function {
        Function::AllGather => true,
        Function::AllReduce | Function::ReduceScatter => shape.op == 0 && matches!(shape.dtype, 6 | 7 | 9..),
        _ => false,
    };
    let is_direct = comm.plan.hops().all(|hop| matches!(hop.2, Transport::Nvlink | Transport::Pcie));
    is_written && is_direct && comm.plan.islands == 1 && uses_cumem()
}

fn channels(comm: &Comm, shape: &Shape) -> u64 {
    (shape.whole_bytes(comm.members.len() as u64) / BYTES_PER_CHANNEL).clamp(1, comm.plan.channels as u64)
}

/// Until 2.23 the size is that of the whole buffer, and later that of the call's `count`.
fn line(comm: &Comm, shape: &Shape, Choice { algorithm, protocol, microseconds }: Choice) -> String {
    let name = shape.function.name();
    if version() < 22403 {
        let (bytes, algorithm, protocol) =
            (shape.whole_bytes(comm.members.len() as u64), algorithm as u8, protocol as u8);
        let function = if version() >= 22304 { format!("{name}: ") } else { String::new() };
        return format!("{function}{bytes} Bytes -> Algo {algorithm} proto {protocol} time {microseconds:.6}");
    }
    let algorithm = if algorithm == Algorithm::NVLSTree { "NVLS_TREE" } else { algorithm.name() }.to_uppercase();
    let (bytes, protocol, last) = (shape.bytes(), protocol.name().to_uppercase(), channels(comm, shape) - 1);
    format!("{name}: {bytes} Bytes -> Algo {algorithm} proto {protocol} channel{{Lo..Hi}}={{0..{last}}}")
}

fn symmetric_line(comm: &Comm, shape: &Shape) -> String {
    let is_small = shape.whole_bytes(comm.members.len() as u64) <= LARGEST_SYMMETRIC_LL;
    let multicast = if comm.plan.has_nvls { "MC" } else { "" };
    let kernel = match (shape.function, is_small) {
        (Function::AllReduce, true) => format!("AGxLL{multicast}_R"),
        (Function::AllReduce, false) => format!("RSxLD{multicast}_AGxST{multicast}"),
        (Function::AllGather, true) => format!("LL{multicast}"),
        (Function::AllGather, false) => format!("ST{multicast}"),
        (_, true) => "LL".into(),
        (_, false) => format!("LD{multicast}"),
    };
    let (name, bytes, channels) = (shape.function.name(), shape.bytes(), channels(comm, shape));
    let works = if version() >= 22803 { " nWorks 1" } else { "" };
    format!("{name} [Symmetric]: {bytes} Bytes -> Kernel {name}_{kernel} nchannels {channels} nthreads 512{works}")
}
