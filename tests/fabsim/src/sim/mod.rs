//! This process's GPUs: streams with virtual clocks, working on symbolic memory.
//!
//! Order is checked as work is enqueued. The work itself is done when the host waits or asks.

mod cells;
mod compute;
pub mod contents;
mod copy;
mod engine;
mod kernel;
mod launch;
pub mod memory;
mod pieces;
mod product;
pub mod sharing;
mod sm;
mod wait;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock};

pub use copy::Transfer;
pub use engine::{Gate, Task};
pub use kernel::Kernel;
pub use product::{Matmul, Part};
pub use sm::Grid;
pub use wait::{Blocker, is_done, wait_for};

use crate::cuda::graph::Capture;
use crate::process::{node, reject};
use crate::spec::{Gpus, MAX_GPUS, mix};
use memory::{Access, Memory};

/// Modelled time. Whole numbers keep a figure independent of when it was measured.
pub type Picoseconds = u64;

pub fn seconds(seconds: f64) -> Picoseconds {
    (seconds * 1e12) as Picoseconds
}

/// What it costs the host to enqueue something.
const CALL_TIME: Picoseconds = 1_500_000;

/// The point after a stream's `count`th task.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub stream: usize,
    pub count: u64,
}

/// For each stream, how many of its tasks are known to come first.
#[derive(Clone, Default)]
pub struct Knowledge(Vec<u64>);

impl Knowledge {
    pub fn covers(&self, stamp: Stamp) -> bool {
        self.0.get(stamp.stream).copied().unwrap_or(0) >= stamp.count
    }

    fn learn(&mut self, stamp: Stamp) {
        self.0.resize(self.0.len().max(stamp.stream + 1), 0);
        self.0[stamp.stream] = self.0[stamp.stream].max(stamp.count);
    }

    fn merge(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (own, &theirs) in self.0.iter_mut().zip(&other.0) {
            *own = theirs.max(*own);
        }
    }
}

/// Time that a `slow` fault with `times` would add. It is added when an interval is read, so that exactly so many are slow.
#[derive(Clone, Copy)]
pub struct Delay {
    pub fault: usize,
    pub in_collective: bool,
    /// In picoseconds. It is negative where the fault's factor is above 1.
    pub time: i64,
}

/// A point in a stream that can be waited for.
pub struct Mark {
    pub stamp: Stamp,
    before: Knowledge,
    /// When the stream got there, and its delays until then.
    pub reached: OnceLock<(Picoseconds, Vec<Delay>)>,
}

#[derive(Default)]
pub struct Stream {
    pub gpu: usize,
    pub destroyed: bool,
    /// Ordered with its context's default stream.
    pub blocking: bool,
    pub real: u64,
    pub capture: Option<Capture>,
    /// Among its GPU's streams. Unlike the index, it does not depend on the order of the host's threads.
    number: u64,
    queue: VecDeque<(Stamp, Picoseconds, Task)>,
    enqueued: u64,
    last_mark: Option<Arc<Mark>>,
    before: Knowledge,
    clock: Picoseconds,
    /// Events passed. The noise is drawn afresh for each span between two.
    spans: u64,
    delays: Vec<Delay>,
    is_copying: bool,
    is_hung: bool,
}

/// For one span of a GPU's stream.
fn noise(gpu: usize, stream: u64, span: u64) -> f64 {
    let node = node();
    let random = mix(&[node.scenario.seed, node.host.into(), gpu as u64, stream, span]);
    1.0 + node.scenario.noise * (random as f64 / u64::MAX as f64 * 2.0 - 1.0)
}

impl Stream {
    fn delay(&mut self, delay: Delay) {
        match self.delays.iter_mut().find(|old| (old.fault, old.in_collective) == (delay.fault, delay.in_collective)) {
            Some(old) => old.time += delay.time,
            None => self.delays.push(delay),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Context {
    pub references: u32,
    pub default_stream: usize,
    /// Those whose memory this one may touch.
    pub peers: Gpus,
}

#[derive(Default)]
pub struct Sim {
    pub contexts: [Context; MAX_GPUS],
    pub streams: Vec<Stream>,
    pub memory: Memory,
    /// What the host has waited for.
    pub host: Knowledge,
    pub now: Picoseconds,
    gates: Vec<(Stamp, Gate)>,
    /// Start-up and teardown count in the statistics, but move no clock.
    overhead: Picoseconds,
    /// The node's GPU time and total time when this process began.
    began: (Picoseconds, Picoseconds),
}

pub fn sim() -> MutexGuard<'static, Sim> {
    static SIM: LazyLock<Mutex<Sim>> = LazyLock::new(|| {
        let shared = &node().shared;
        Mutex::new(Sim { began: (shared.gpu_time.load(SeqCst), shared.total_time.load(SeqCst)), ..Sim::default() })
    });
    SIM.lock().expect("a panic ends the process")
}

impl Sim {
    pub fn add_stream(&mut self, gpu: usize, blocking: bool, real: u64) -> usize {
        let number = self.streams.iter().filter(|stream| stream.gpu == gpu).count() as u64;
        self.streams.push(Stream { gpu, blocking, real, number, ..Stream::default() });
        self.streams.len() - 1
    }

    pub fn streams_of(&self, gpu: usize) -> Vec<usize> {
        (0..self.streams.len()).filter(|&stream| self.streams[stream].gpu == gpu).collect()
    }

    fn push(&mut self, stream: usize, task: Task) -> Stamp {
        let own = &mut self.streams[stream];
        own.enqueued += 1;
        let stamp = Stamp { stream, count: own.enqueued };
        own.queue.push_back((stamp, self.now, task));
        stamp
    }

    /// The default stream and the blocking streams of a context wait for one another.
    pub fn begin_call(&mut self, stream: usize) {
        self.now += CALL_TIME;
        let gpu = self.streams[stream].gpu;
        let default = self.contexts[gpu].default_stream;
        let others = match self.streams[stream].blocking {
            true => vec![default],
            false if stream == default => {
                self.streams_of(gpu).into_iter().filter(|&other| self.streams[other].blocking).collect()
            }
            false => Vec::new(),
        };
        for other in others {
            let end = self.end_of(other);
            self.wait_in_stream(stream, end);
        }
    }

    pub fn enqueue(&mut self, stream: usize, task: Task, accesses: &[Access], call: &'static str) {
        self.begin_call(stream);
        let gate = if let Task::Gate(gate) = task { Some(gate) } else { None };
        let stamp = self.push(stream, task);
        self.gates.extend(gate.map(|gate| (stamp, gate)));
        for access in accesses {
            self.memory.touch(*access, stamp, &self.streams[stream].before, &self.host, call);
        }
    }

    pub fn mark(&mut self, stream: usize, is_event: bool) -> Arc<Mark> {
        let stamp = Stamp { stream, count: self.streams[stream].enqueued + 1 };
        let mut before = self.streams[stream].before.clone();
        before.learn(stamp);
        let mark = Arc::new(Mark { stamp, before, reached: OnceLock::new() });
        self.push(stream, Task::Reach { mark: mark.clone(), is_event });
        self.streams[stream].last_mark = Some(mark.clone());
        mark
    }

    /// The point after all that the stream has been given.
    pub fn end_of(&mut self, stream: usize) -> Arc<Mark> {
        let own = &self.streams[stream];
        own.last_mark
            .clone()
            .filter(|mark| mark.stamp.count == own.enqueued)
            .unwrap_or_else(|| self.mark(stream, false))
    }

    pub fn wait_in_stream(&mut self, stream: usize, mark: Arc<Mark>) {
        self.streams[stream].before.merge(&mark.before);
        self.push(stream, Task::Wait(mark));
    }

    /// On a real GPU these calls wait for running kernels, and a gate waits for the caller.
    pub fn reject_if_gated(&mut self, call: &str) {
        self.gates.retain(|(stamp, _)| !self.host.covers(*stamp));
        if self.gates.iter().any(|(_, gate)| !gate.is_open()) {
            reject(format_args!("{call} while a gate kernel spins"));
        }
    }

    pub fn spend(&mut self, overhead_seconds: f64) {
        self.overhead += seconds(overhead_seconds);
        self.publish_time();
    }

    fn publish_time(&self) {
        node().shared.gpu_time.fetch_max(self.began.0 + self.now, SeqCst);
        node().shared.total_time.fetch_max(self.began.1 + self.now + self.overhead, SeqCst);
    }
}
