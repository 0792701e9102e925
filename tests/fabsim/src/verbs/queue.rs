//! Making and destroying completion queues and queue pairs.

use std::ffi::c_int;

use super::*;
use crate::clock;

const RELIABLE_CONNECTION: u32 = 2;
const MOST_COMPLETIONS: c_int = (1 << 22) - 1;
const MOST_REQUESTS: u32 = 1 << 15;
const MOST_SEGMENTS: u32 = 30;

/// The queue holds exactly `entries`, where a real one rounds up.
pub extern "C" fn ibv_create_cq(
    context: Handle,
    entries: c_int,
    user_data: usize,
    channel: Handle,
    vector: c_int,
) -> Handle {
    let mut verbs = verbs();
    verbs.contexts.get(context, "ibv_create_cq");
    if channel != NULL {
        reject("ibv_create_cq: fabsim does not model completion channels");
    } else if !(1..=MOST_COMPLETIONS).contains(&entries) || vector != 0 {
        return null_with(libc::EINVAL);
    }
    spend(COMMAND_SECONDS);
    let queue = Queue { context, capacity: entries as usize, outstanding: 0, ready: VecDeque::new(), thread: 0 };
    verbs.queues.add(abi::Queue { context, channel, user_data, handle: 0, entries, rest: [0; 12] }, queue)
}

pub extern "C" fn ibv_destroy_cq(queue: Handle) -> c_int {
    let mut verbs = verbs();
    verbs.queues.remove(queue, "ibv_destroy_cq");
    if verbs.pairs.any(|pair| pair.queues.contains(&queue)) {
        reject("ibv_destroy_cq while a queue pair is in use");
    }
    spend(COMMAND_SECONDS);
    0
}

pub extern "C" fn ibv_create_qp(domain: Handle, wanted: Option<&abi::NewPair>) -> Handle {
    let (mut verbs, call) = (verbs(), "ibv_create_qp");
    let Domain { context, port } = *verbs.domains.get(domain, call);
    let Some(&abi::NewPair { user_data, queues, shared_queue, ref capacity, transport, signals_all }) = wanted else {
        reject("ibv_create_qp without attributes");
    };
    if transport != RELIABLE_CONNECTION || shared_queue != NULL {
        reject("ibv_create_qp: fabsim models only reliable connections without a shared receive queue");
    } else if queues.iter().any(|&queue| verbs.queues.get(queue, call).context != context) {
        reject("ibv_create_qp with a completion queue of another context");
    } else if capacity.sends.max(capacity.receives) > MOST_REQUESTS
        || capacity.send_segments.max(capacity.receive_segments) > MOST_SEGMENTS
    {
        return null_with(libc::EINVAL);
    }
    let number = directory::new_pair_number();
    let record = PairRecord { number, port: port.index, domain, ..Default::default() };
    directory::publish_pair(number, record);
    spend(COMMAND_SECONDS);
    let (state, rest) = (abi::RESET, [0; 12]);
    let shown =
        abi::Pair { context, user_data, domain, queues, shared_queue, handle: 0, number, state, transport, rest };
    let capacity = if capacity.send_segments == 0 { 0 } else { capacity.sends as usize };
    let signals_all = signals_all != 0;
    verbs.pairs.add(
        shown,
        Pair { record, port, queues, capacity, outstanding: 0, signals_all, reads_out: 0, retry_seconds: 0.0 },
    )
}

pub extern "C" fn ibv_destroy_qp(pair: Handle) -> c_int {
    let (mut verbs, call) = (verbs(), "ibv_destroy_qp");
    verbs.discard_requests(pair, call);
    directory::publish_pair(verbs.pairs.remove(pair, call).record.number, PairRecord::default());
    spend(COMMAND_SECONDS);
    0
}

impl Verbs {
    /// Drops a queue pair's requests and their completions.
    pub(super) fn discard_requests(&mut self, handle: Handle, call: &str) {
        let pair = self.pairs.get(handle, call);
        let queue = self.queues.get(pair.queues[0], call);
        queue.outstanding -= std::mem::take(&mut pair.outstanding);
        queue.ready.retain(|(owner, _)| *owner != handle);
        self.timelines.values_mut().for_each(|timeline| timeline.discard(handle));
        if !self.is_in_flight(post::this_thread()) {
            clock::release_after(0);
        }
    }
}
