//! Does the enqueued work. Copies that overlap in modelled time share their links.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::copy::{Flow, share_links};
use super::kernel::LAUNCH_SECONDS;
use super::memory::Actor;
use super::sm::SmKernel;
use super::{Blocker, Kernel, Mark, Matmul, Picoseconds, Sim, Stream, Transfer, seconds};
use crate::nccl::{Launch, Progress, Queued};
use crate::os::now_ns;
use crate::process::{ignore_sigterm, node};
use crate::spec::Gpus;

pub enum Task {
    Reach { mark: Arc<Mark>, is_event: bool },
    Wait(Arc<Mark>),
    Gate(Gate),
    Kernel(Kernel),
    OnEachSm(SmKernel),
    Matmul(Matmul),
    Copy(Transfer),
    Collective(Launch),
}

#[derive(Clone, Copy)]
pub struct Gate {
    pub flag: u64,
    pub launched_ns: u64,
    pub timeout_ns: u64,
}

impl Gate {
    fn is_flagged(&self) -> bool {
        // SAFETY: the flag is in a pinned buffer, which is not freed while the gate is pending.
        unsafe { AtomicU32::from_ptr(self.flag as *mut u32) }.load(SeqCst) != 0
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_flagged() || now_ns() - self.launched_ns >= self.timeout_ns
    }
}

#[derive(Default)]
struct Round {
    flows: Vec<Flow>,
    blocker: Option<Blocker>,
    has_moved: bool,
}

impl Stream {
    /// Stops it for good, and says that it has not moved.
    fn hang(&mut self) -> bool {
        self.is_hung = true;
        false
    }
}

impl Sim {
    /// Does all that can be done, and says what the rest waits for. Hung work waits for nothing.
    pub(super) fn advance(&mut self) -> Option<Blocker> {
        let mut round = Round::default();
        let mut time = 0;
        loop {
            (round.has_moved, round.blocker) = (false, None);
            for stream in 0..self.streams.len() {
                while !self.streams[stream].queue.is_empty() && self.step(stream, &mut round) {
                    round.has_moved = true;
                }
            }
            if round.has_moved {
                continue;
            }
            if round.flows.is_empty() {
                return round.blocker;
            }
            time = share_links(&mut round.flows, time);
            for flow in round.flows.extract_if(.., |flow| flow.is_finished()) {
                let stream = &mut self.streams[flow.stream];
                (stream.clock, stream.is_copying) = (time, false);
                flow.delays(time).for_each(|delay| stream.delay(delay));
            }
        }
    }

    /// Starts the stream's next task, and says whether it could.
    fn step(&mut self, index: usize, round: &mut Round) -> bool {
        let stream = &mut self.streams[index];
        if stream.is_copying || stream.is_hung {
            return false;
        }
        let (gpu, clock) = (stream.gpu, stream.clock);
        let is_work = !matches!(stream.queue[0].2, Task::Reach { .. } | Task::Wait(_));
        if is_work && node().is_wedged(Gpus::of([gpu])) {
            ignore_sigterm();
            return stream.hang();
        }
        let (number, mut span) = (stream.number, stream.spans);
        let noise = if is_work { super::noise(gpu, number, span) } else { 1.0 };
        let mut queue = stream.queue.iter_mut();
        let Some((stamp, enqueued_at, task)) = queue.next() else { return false };
        let (start, actor) = (clock.max(*enqueued_at), Actor { gpu, stamp: *stamp });
        stream.clock = match task {
            Task::Reach { mark, is_event } => {
                mark.reached.get_or_init(|| (start, stream.delays.clone()));
                stream.spans += u64::from(*is_event);
                start
            }
            Task::Wait(mark) => match mark.reached.get() {
                Some((time, _)) => start.max(*time),
                None => return false,
            },
            Task::Gate(gate) if gate.is_flagged() => start.max(self.now),
            Task::Gate(gate) if gate.is_open() => start + gate.timeout_ns * 1000,
            Task::Gate(_) => {
                round.blocker.get_or_insert(Blocker::Gate);
                return false;
            }
            Task::Kernel(kernel) => {
                let (time, delays) = kernel.run(&mut self.memory, actor);
                delays.into_iter().for_each(|delay| stream.delay(delay));
                start + (time as f64 * noise) as Picoseconds
            }
            Task::OnEachSm(kernel) => match kernel.run(&mut self.memory, actor, noise) {
                Some(time) => start + seconds(LAUNCH_SECONDS + time),
                None => return stream.hang(),
            },
            Task::Matmul(product) => match product.run(&mut self.memory, actor, noise) {
                Some(time) => start + seconds(LAUNCH_SECONDS + time),
                None => return stream.hang(),
            },
            Task::Copy(copy) => {
                let Some(flow) = copy.start(&mut self.memory, actor, start, noise) else {
                    return stream.hang();
                };
                round.flows.push(flow);
                stream.is_copying = true;
                start
            }
            Task::Collective(launch) => {
                // The launches that follow with no other work between them, and nothing that is still to be waited for.
                let mut ready = start;
                let behind = queue.map_while(|(stamp, enqueued_at, task)| {
                    ready = ready.max(*enqueued_at);
                    match task {
                        Task::Reach { is_event, .. } => span += u64::from(*is_event),
                        Task::Wait(mark) => ready = ready.max(mark.reached.get()?.0),
                        Task::Collective(launch) => {
                            let (actor, noise) = (Actor { gpu, stamp: *stamp }, super::noise(gpu, number, span));
                            return Some(Some(Queued { launch, actor, ready, noise }));
                        }
                        _ => return None,
                    }
                    Some(None)
                });
                match (Queued { launch, actor, ready: start, noise }).advance(&mut self.memory, behind.flatten()) {
                    Progress::Done { end, delays } => {
                        delays.into_iter().for_each(|delay| stream.delay(delay));
                        end
                    }
                    Progress::Moved => return true,
                    Progress::Waiting(bell) => {
                        round.blocker = bell.map(Blocker::Rank).or(round.blocker.take());
                        return false;
                    }
                }
            }
        };
        stream.queue.pop_front();
        true
    }
}
