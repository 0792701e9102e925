//! Posting and polling, which callers reach through the context's table.

use std::ffi::c_int;

use super::abi::{Completion, Outcome, WorkRequest};
use super::timeline::Request;
use super::*;
use crate::clock;
use crate::process::node;
use crate::sim::Picoseconds;

const RDMA_WRITE: u32 = 0;
const RDMA_READ: u32 = 4;
const SIGNALLED: u32 = 2;
const POST: &str = "ibv_post_send";
const POLL: &str = "ibv_poll_cq";

pub fn this_thread() -> libc::pthread_t {
    // SAFETY: no memory is involved.
    unsafe { libc::pthread_self() }
}

pub extern "C" fn post_recv() -> c_int {
    reject("ibv_post_recv: fabsim does not model receives")
}

pub unsafe extern "C" fn post_send(pair: Handle, mut next: *const WorkRequest, refused: *mut Handle) -> c_int {
    if next.is_null() || refused.is_null() {
        reject("ibv_post_send needs a request, and a place for the one that it refuses");
    }
    let mut verbs = verbs();
    // SAFETY: the caller passes a chain of requests, each with as many segments as it says.
    while let Some(request) = unsafe { next.as_ref() } {
        // SAFETY: as above.
        let Some(segment) = unsafe { request.segments.as_ref() }.filter(|_| request.segment_count == 1) else {
            reject("ibv_post_send: fabsim models only requests of one segment");
        };
        verbs.post(pair, request, segment);
        next = request.next;
    }
    drop(verbs);
    clock::advance(0);
    0
}

pub unsafe extern "C" fn poll_cq(handle: Handle, capacity: c_int, out: *mut Completion) -> c_int {
    let mut verbs = verbs();
    let Queue { outstanding, thread, .. } = *verbs.queues.get(handle, POLL);
    if out.is_null() || capacity < 1 {
        reject("ibv_poll_cq without room for a completion");
    } else if outstanding == 0 {
        return 0;
    }
    let elapsed = verbs.wait(handle, thread);
    let Verbs { queues, pairs, timelines, .. } = &mut *verbs;
    let queue = queues.get(handle, POLL);
    let count = queue.ready.len().min(capacity as usize);
    for (index, (pair, completion)) in queue.ready.drain(..count).enumerate() {
        pairs.get(pair, POLL).outstanding -= 1;
        timelines.entry(thread).or_default().polled.clear();
        // SAFETY: the caller has room for `capacity` completions.
        unsafe { out.add(index).write(shown(completion)) };
    }
    queue.outstanding -= count;
    let is_in_flight = verbs.is_in_flight(thread);
    drop(verbs);
    clock::advance(elapsed);
    if !is_in_flight {
        clock::release_after(1);
    }
    count as c_int
}

/// A failed completion has a vendor's code, and its opcode and length mean nothing.
fn shown(completion: Completion) -> Completion {
    let vendor_error = match completion.outcome {
        Outcome::Success => return completion,
        Outcome::LocalLength => 0x68,
        Outcome::LocalProtection => 0x51,
        Outcome::Flushed => 0xf9,
        Outcome::InvalidRequest => 0x8a,
        Outcome::RemoteAccess => 0x88,
        Outcome::RetriesExceeded => 0x81,
    };
    Completion { vendor_error, opcode: 0, bytes: 0, ..completion }
}

impl Verbs {
    /// Failed completions do not count, since a caller may stop at the first.
    pub(super) fn is_in_flight(&self, thread: libc::pthread_t) -> bool {
        let has_success = |queue: &Queue| queue.ready.iter().any(|(_, own)| own.outcome == Outcome::Success);
        self.timelines.get(&thread).is_some_and(|timeline| !timeline.is_empty())
            || self.queues.any(|queue| queue.thread == thread && has_success(queue))
    }

    fn post(&mut self, handle: Handle, request: &WorkRequest, segment: &abi::Segment) {
        let (pair, thread, is_read) = (self.pairs.get(handle, POST), this_thread(), request.opcode == RDMA_READ);
        let queue = self.queues.get(pair.queues[0], POST);
        let is_signalled = request.flags == SIGNALLED || (request.flags == 0 && pair.signals_all);
        if pair.record.state < abi::READY_TO_SEND {
            reject("ibv_post_send before the queue pair is in RTS");
        } else if !is_signalled || !(is_read || request.opcode == RDMA_WRITE) || segment.bytes == 0 {
            reject("ibv_post_send: fabsim models only signalled RDMA writes and reads of one byte or more");
        } else if is_read && pair.reads_out == 0 {
            reject("ibv_post_send: an RDMA read needs max_rd_atomic of 1 or more");
        } else if pair.outstanding == pair.capacity {
            reject(format_args!("{POST} overflows a send queue of {} requests", pair.capacity));
        } else if queue.outstanding == queue.capacity {
            reject(format_args!("{POST} may overflow a completion queue of {} entries", queue.capacity));
        } else if queue.outstanding > queue.ready.len() && queue.thread != thread {
            reject("ibv_post_send: fabsim times a completion queue's requests in flight by one thread");
        }
        (pair.outstanding, queue.outstanding, queue.thread) = (pair.outstanding + 1, queue.outstanding + 1, thread);
        let completion = Completion {
            id: request.id,
            outcome: Outcome::Success,
            opcode: if is_read { 2 } else { 1 },
            vendor_error: 0,
            bytes: segment.bytes,
            immediate: 0,
            pair_number: pair.record.number,
            rest: [0; 4],
        };
        let timeline = self.timelines.entry(thread).or_default();
        timeline.polled.clear();
        match request::examine(pair, request, segment, is_read) {
            Ok(transfer) => {
                transfer.check();
                timeline.add(handle, completion, transfer);
            }
            Err(outcome) => {
                pair.enter(abi::ERROR);
                timeline.add_failure(handle, Completion { outcome, ..completion }, pair.retry_seconds);
            }
        }
    }

    /// Time moves only at a queue's second empty poll in a row. A caller who polls several queues in turn has by then
    /// seen every completion so far, and has read the clock for it.
    fn wait(&mut self, queue: Handle, thread: libc::pthread_t) -> Picoseconds {
        let timeline = self.timelines.entry(thread).or_default();
        if !self.queues.get(queue, POLL).ready.is_empty() {
            return 0;
        } else if !timeline.polled.contains(&queue) {
            timeline.polled.push(queue);
            return 0;
        }
        timeline.polled.clear();
        let ((elapsed, requests), mut broken) = (timeline.advance(), Vec::new());
        for Request { pair: handle, mut completion, transfer, .. } in requests {
            let pair = self.pairs.get(handle, POLL);
            if broken.contains(&handle) {
                completion.outcome = Outcome::Flushed;
            } else if transfer.is_some_and(|transfer| !transfer.carry_out()) {
                completion.outcome = Outcome::RetriesExceeded;
                pair.enter(abi::ERROR);
                timeline.flush(handle);
                broken.push(handle);
            }
            if completion.outcome == Outcome::RetriesExceeded {
                node().note_timeout(pair.port);
            }
            self.queues.get(pair.queues[0], POLL).ready.push_back((handle, completion));
        }
        elapsed
    }
}
