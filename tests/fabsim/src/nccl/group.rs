//! Groups. A call outside one is a group of its own.

use std::cell::RefCell;
use std::sync::Arc;

use super::api::cuda_failure;
use super::comm::{Comm, comms};
use super::init::{self, Request};
use super::launch::Launch;
use super::operation::{Function, Operation};
use super::{INVALID_USAGE, choice, log, report, version};
use crate::cuda::{Call, Handle, graph};
use crate::ffi::Status;
use crate::node::Place;
use crate::process::reject;
use crate::sim::{Sim, Task};

#[derive(Default)]
struct Group {
    depth: u32,
    inits: Vec<Request>,
    launches: Vec<Pending>,
}

struct Pending {
    call: &'static str,
    comm: Arc<Comm>,
    stream: Handle,
    operations: Vec<Operation>,
}

thread_local!(static GROUP: RefCell<Group> = RefCell::default());

pub fn start() {
    GROUP.with_borrow_mut(|group| group.depth += 1);
}

pub fn end() -> Status {
    let closed = GROUP.with_borrow_mut(|group| {
        group.depth = group.depth.checked_sub(1)?;
        Some(if group.depth == 0 { std::mem::take(group) } else { Group::default() })
    });
    let group = closed.ok_or_else(|| log::fail(INVALID_USAGE, "group.cc:682", "ncclGroupEnd: not in a group call."))?;
    init::run(group.inits)?;
    group.launches.into_iter().try_for_each(submit)
}

pub fn add_init(request: Request) -> Status {
    start();
    GROUP.with_borrow_mut(|group| group.inits.push(request));
    end()
}

/// Notes that this thread drives the rank. Outside a group, the call would wait for the thread's other ranks.
pub fn take_part(call: &str, comm: &Comm) {
    let thread = Some(std::thread::current().id());
    if GROUP.with_borrow(|group| group.depth == 0) {
        let is_sibling =
            |other: &Arc<Comm>| other.id == comm.id && other.rank != comm.rank && other.state().thread == thread;
        if comms().iter().flatten().any(is_sibling) {
            reject(format_args!("{call}: one thread drives several ranks outside a group"));
        }
    }
    comm.state().thread = thread;
}

pub fn add(call: &'static str, comm: Arc<Comm>, stream: Handle, operations: Vec<Operation>) -> Status {
    take_part(call, &comm);
    operations.iter().for_each(|operation| check(call, &comm, operation));
    start();
    GROUP.with_borrow_mut(|group| match group.launches.iter_mut().find(|pending| Arc::ptr_eq(&pending.comm, &comm)) {
        Some(pending) if pending.stream == stream => pending.operations.extend(operations),
        Some(_) => reject(format_args!("{call}: fabsim takes one stream for each rank in a group")),
        None => group.launches.push(Pending { call, comm, stream, operations }),
    });
    end()
}

fn check(call: &str, comm: &Comm, Operation { shape, input, output, .. }: &Operation) {
    let own_part = comm.rank as u64 * shape.bytes();
    let is_in_place = match shape.function {
        Function::AllGather => input.address == output.address.wrapping_add(own_part),
        Function::ReduceScatter => output.address == input.address.wrapping_add(own_part),
        _ => input.address == output.address,
    };
    if input.overlaps(output) && !is_in_place {
        reject(format_args!("{call}: the buffers overlap, but not in the way that makes it in place"));
    }
}

fn submit(Pending { call, comm, stream, mut operations }: Pending) -> Status {
    choice::settle(&comm, &mut operations)?;
    let mut context = Call::on(comm.gpu(), call);
    let (stream, sim) = (context.capturable_stream(stream), &mut *context.sim);
    for access in operations.iter().flat_map(Operation::accesses) {
        if let Place::Gpu(owner) = sim.memory.buffer(access.address, access.bytes, call).place
            && owner != comm.gpu()
        {
            reject(format_args!("{call} on GPU {} with a buffer of another context, GPU {owner}'s", comm.gpu()));
        }
    }
    if comm.state().last_stream.replace(stream).is_none() && version() >= 22203 {
        // NCCL connects, and so allocates, at the first collective.
        sim.reject_if_gated(call);
        report::connections(&comm);
    }
    if sim.streams[stream].capture.is_none() {
        enqueue(sim, stream, call, comm, operations);
        return Ok(());
    }
    operations.iter_mut().for_each(|own| own.way.from_graph = true);
    let hold = comm.in_graphs.clone();
    let work = move |sim: &mut Sim, stream| {
        let _held = &hold;
        comm.state().last_stream = Some(stream);
        enqueue(sim, stream, call, comm.clone(), operations.clone());
    };
    graph::capture(sim, stream, work).map_err(cuda_failure)
}

fn enqueue(sim: &mut Sim, stream: usize, call: &'static str, comm: Arc<Comm>, operations: Vec<Operation>) {
    let accesses: Vec<_> = operations.iter().flat_map(Operation::accesses).collect();
    sim.enqueue(stream, Task::Collective(Launch::new(comm, operations)), &accesses, call);
}
