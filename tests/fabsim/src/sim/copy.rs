//! Copies: what they do to memory, and how long they take beside one another.

use super::contents::{self, Run};
use super::memory::{Access, Actor, Memory, Mode, REAL_BYTES_LIMIT, read_host, write_host};
use super::sharing::fair_rates;
use super::{Delay, Picoseconds, Sim, Task, seconds};
use crate::node::{Place, Resource, Route};
use crate::process::{Step, ignore_sigterm, node, reject};
use crate::spec::{Fault, Gpus, Kind, Path, Stage};

/// A kernel's loads and stores fill a link a little less well than a copy engine.
const KERNEL_EFFICIENCY: [f64; 2] = [0.935, 0.975];
/// A local copy up to this size stays in the L2 cache.
const CACHE_BYTES: u64 = 32 << 20;

pub struct Transfer {
    to: u64,
    from: u64,
    bytes: u64,
    /// Pageable memory is read during the call.
    snapshot: Option<Vec<Run>>,
    to_pageable: bool,
    /// It carries a flag or a tally to or from the CPU, so it is spared by the faults that are aimed at traffic.
    is_control: bool,
    writes_to_peer: bool,
    gpus: Gpus,
    /// The `path` of the faults that hit it.
    path: Option<Path>,
    route: Route,
    speed: f64,
}

impl Sim {
    /// Says whether the destination is pageable, in which case the caller must wait before it returns.
    pub unsafe fn enqueue_copy(
        &mut self,
        stream: usize,
        to: u64,
        from: u64,
        bytes: u64,
        by_kernel: bool,
        call: &'static str,
    ) -> bool {
        if bytes == 0 {
            return false;
        }
        let gpu = self.streams[stream].gpu;
        let (target, source) = (self.memory.locate(to, bytes, call), self.memory.locate(from, bytes, call));
        if bytes > REAL_BYTES_LIMIT && (target.is_none() || source.is_none()) {
            reject(format_args!(
                "{call}: {bytes} bytes of pageable memory; only {REAL_BYTES_LIMIT} can hold real bytes"
            ));
        }
        if to < from + bytes && from < to + bytes {
            reject(format_args!("{call}: the source and the destination overlap"));
        }
        let [to_place, from_place] =
            [target, source].map(|end| end.map_or(Place::Host { numa: 0 }, |buffer| buffer.place));
        let on_gpu = |place| if let Place::Gpu(gpu) = place { Some(gpu) } else { None };
        let peer_access = on_gpu(from_place)
            .zip(on_gpu(to_place))
            .is_some_and(|(a, b)| self.contexts[a].peers.has(b) || self.contexts[b].peers.has(a));
        let route = node().route(from_place, to_place, peer_access || by_kernel);
        let speed = match route.path {
            None if bytes <= CACHE_BYTES => 1.09,
            Some(path) if by_kernel => KERNEL_EFFICIENCY[usize::from(path == Path::Peer)],
            _ => 1.0,
        };
        let speed = speed * if route.path == Some(Path::Host) { node().host_share_left() } else { 1.0 };
        let ends = [(source.is_some(), from, Mode::Read), (target.is_some(), to, Mode::Write)];
        let accesses: Vec<_> =
            ends.iter().filter(|end| end.0).map(|&(_, address, mode)| Access::new(address, bytes, mode)).collect();
        let to_pageable = target.is_none();
        let copy = Transfer {
            to,
            from,
            bytes,
            // SAFETY: the caller vouches for its pageable memory.
            snapshot: source.is_none().then(|| unsafe { read_host(from, bytes) }),
            to_pageable,
            is_control: [target, source].iter().any(|end| end.is_none_or(|buffer| buffer.holds_real_bytes())),
            writes_to_peer: on_gpu(to_place).is_some_and(|owner| owner != gpu) && (peer_access || by_kernel),
            gpus: Gpus::of([Some(gpu), on_gpu(to_place), on_gpu(from_place)].into_iter().flatten()),
            path: route.path.or(on_gpu(to_place).map(|_| Path::Memory)),
            route,
            speed,
        };
        self.enqueue(stream, Task::Copy(copy), &accesses, call);
        to_pageable
    }
}

impl Transfer {
    /// Moves the data at once, since nothing may look at it before the copy ends. `None` if it hangs.
    pub(super) fn start(&mut self, memory: &mut Memory, actor: Actor, time: Picoseconds, noise: f64) -> Option<Flow> {
        let node = node();
        if node.is_wedged(self.gpus) || (!self.is_control && Step::new(Stage::Copy, self.gpus).hangs()) {
            ignore_sigterm();
            return None;
        }
        if !self.is_control {
            node.note_traffic(self.gpus, self.gpus, self.route.wire, self.bytes);
        }
        let hits = |fault: &Fault| !self.is_control && fault.path == self.path && fault.hits(self.gpus);
        let mut runs = self.snapshot.take().unwrap_or_else(|| memory.read(self.from, self.bytes, actor));
        if node.faults_in_force(Kind::Corrupt).any(|(_, fault)| hits(fault)) {
            contents::flip_one_bit(&mut runs);
        }
        if self.to_pageable {
            // SAFETY: the call that enqueued the copy is still waiting for it.
            unsafe { write_host(self.to, &contents::to_bytes(&runs)) };
        } else if self.writes_to_peer && node.work_has(self.gpus, Kind::DropWrites) {
            memory.lose_write(self.to, &runs, actor);
        } else {
            memory.write(self.to, &runs, actor);
        }
        let (passing, lasting): (Vec<_>, Vec<_>) =
            node.slowdowns().filter(|slow| hits(slow.fault)).partition(|slow| slow.fault.times.is_some());
        Some(Flow {
            stream: actor.stamp.stream,
            start: time + seconds(self.route.latency_us * 1e-6 * noise),
            bytes_left: self.bytes as f64,
            resources: std::mem::take(&mut self.route.resources),
            limit: self.route.limit,
            speed: self.speed * node.share_left(self.gpus) * lasting.iter().map(|slow| slow.factor).product::<f64>()
                / noise,
            passing: passing.iter().map(|slow| (slow.index, slow.factor)).collect(),
        })
    }
}

/// A copy under way.
pub(super) struct Flow {
    pub stream: usize,
    start: Picoseconds,
    bytes_left: f64,
    resources: Vec<(Resource, f64)>,
    limit: f64,
    /// Scales its share of the links.
    speed: f64,
    /// The faults with `times`, and their factors.
    passing: Vec<(usize, f64)>,
}

impl Flow {
    pub fn is_finished(&self) -> bool {
        self.bytes_left <= 0.0
    }

    pub fn delays(&self, end: Picoseconds) -> impl Iterator<Item = Delay> {
        let time = move |factor: f64| ((end - self.start) as f64 * (1.0 / factor - 1.0)) as i64;
        self.passing.iter().map(move |&(fault, factor)| Delay { fault, in_collective: false, time: time(factor) })
    }
}

/// Runs the flows from `time` until the next one starts or ends, and returns that moment.
pub(super) fn share_links(flows: &mut [Flow], time: Picoseconds) -> Picoseconds {
    let time = time.max(flows.iter().map(|flow| flow.start).min().unwrap_or(0));
    let next_start = flows.iter().map(|flow| flow.start).filter(|&start| start > time).min();
    let mut running: Vec<_> = flows.iter_mut().filter(|flow| flow.start <= time).collect();
    let demands: Vec<_> = running.iter().map(|flow| (flow.resources.as_slice(), flow.limit)).collect();
    let rates: Vec<_> =
        fair_rates(&demands).iter().zip(&running).map(|(rate, flow)| rate * flow.speed / 1e12).collect();
    let time_left = |flow: &Flow, rate: f64| (flow.bytes_left / rate).ceil() as Picoseconds;
    let steps = running.iter().zip(&rates).map(|(flow, &rate)| time_left(flow, rate));
    let step = steps.chain(next_start.map(|start| start - time)).min().unwrap_or(0);
    for (flow, &rate) in running.iter_mut().zip(&rates) {
        flow.bytes_left = if time_left(flow, rate) <= step { 0.0 } else { flow.bytes_left - rate * step as f64 };
    }
    time + step
}
