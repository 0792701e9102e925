//! The ranks that one thread drives, with their buffers.

use std::ops::Range;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::shape::Shape;
use crate::model::{Call, Collective, CollectiveJob, DataType, GpuIndex, Operation, Phase, Rank, Sweep};
use crate::sys::cuda::{Buffer, Event, Graph, MismatchCounter, Region, Result, Stream};
use crate::sys::nccl::{Communicator, MessageBuffer, Nccl};
use crate::worker::channel::Channel;
use crate::worker::driver::OpenGpu;
use crate::worker::protocol;

/// Each rank's part in a poll.
const BALLOT_BYTES: u64 = 16;
/// Calls that are only checked get this much, so that many can run back to back.
const ROOM_FOR_A_BATCH: u64 = 128 << 20;
/// A wait that is itself timed spins for this long, since a sleep would add to the time.
const LONGEST_SPIN: Duration = Duration::from_millis(200);

/// One of this process's ranks.
pub struct Member {
    pub gpu: OpenGpu,
    pub stream: Stream,
    pub communicator: Communicator,
    pub mismatches: MismatchCounter,
    /// Two at first, and then as many as a timed run needs.
    pub events: Vec<Event>,
    send: MessageBuffer,
    receive: MessageBuffer,
    ballots: Buffer,
}

/// What the threads of a process share.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub nccl: &'static Nccl,
    pub job: &'a CollectiveJob,
    pub channel: &'a Channel,
    pub threads: &'a Barrier,
    /// Other processes hold some of the ranks.
    pub has_peers: bool,
}

pub struct Team<'a> {
    pub context: Context<'a>,
    pub members: Vec<Member>,
    /// The bytes of each buffer that calls may use.
    room: u64,
}

impl<'a> Team<'a> {
    pub fn new(context: Context<'a>, ranks: Vec<(OpenGpu, Stream, Communicator)>) -> Result<Self> {
        let (job, gpus) = (context.job, ranks.iter().map(|(gpu, ..)| gpu.index).collect_vec());
        context.channel.announce("cuMemAlloc", Phase::Startup, &gpus);
        let room_for = |sweep: &Sweep| {
            let largest = sweep.sizes_bytes.iter().copied().max().unwrap_or(0);
            let batch = largest.saturating_mul(sweep.checks.into()).min(ROOM_FOR_A_BATCH);
            largest.max(if sweep.iterations == 0 { batch } else { 0 })
        };
        let room = job.sweeps.iter().map(room_for).max().unwrap_or(0).max(1);
        let bytes = (room + 8 * u64::from(job.method.unalign)).next_multiple_of(16);
        let member = |(gpu, stream, communicator): (OpenGpu, Stream, Communicator)| {
            gpu.context.wait_for_cleared_memory()?;
            let buffer = || {
                let buffer = MessageBuffer::new(&communicator, bytes, job.method.buffers)?;
                // Timed calls run all over the buffer, and zeros would move faster than real data.
                gpu.kernels.fill(stream, buffer.all(), u64::from(gpu.index.0)).map(|()| buffer)
            };
            let (send, receive, mismatches) = (buffer()?, buffer()?, MismatchCounter::new(gpu.context)?);
            let ballots = Buffer::on_device(gpu.context, BALLOT_BYTES * u64::from(job.ranks().next_power_of_two()))?;
            let events = vec![Event::new(gpu.context)?, Event::new(gpu.context)?];
            Result::Ok(Member { gpu, stream, communicator, mismatches, events, send, receive, ballots })
        };
        let mut members: Vec<Member> = ranks.into_iter().map(member).try_collect()?;
        context.channel.announce("ncclCommRegister", Phase::Startup, &gpus);
        context.nccl.group(|| {
            members.iter_mut().try_for_each(|Member { communicator, send, receive, .. }| {
                send.register(communicator).and_then(|()| receive.register(communicator))
            })
        })?;
        context.threads.wait();
        Ok(Self { context, members, room })
    }

    /// Each member's view of a row.
    pub fn shapes(&self, operation: Operation, row: (u64, bool)) -> Vec<Shape> {
        self.members
            .iter()
            .map(|member| Shape::new(self.context.job, operation, row, member.communicator.rank))
            .collect()
    }

    /// How many calls fit in the buffers side by side.
    pub fn slots(&self, shape: &Shape) -> u64 {
        self.room / shape.total.max(1)
    }

    /// The member's buffers for the inputs and the outputs of such calls, which are the same in place.
    pub fn buffers<'m>(&self, member: &'m Member, shape: &Shape) -> (Region<'m>, Region<'m>) {
        let offset = u64::from(self.context.job.method.unalign) * shape.operation.data_type.bytes();
        let [send, receive] = [&member.send, &member.receive].map(|buffer| buffer.all().part(offset, self.room));
        (if shape.in_place { receive } else { send }, receive)
    }

    pub fn announce(&self, shape: &Shape, phase: Phase, predicted_s: f64) {
        let name = shape.operation.collective.call_name().into();
        let (gpus, bytes) = (self.gpus(), Some(shape.total));
        let call = Call { name, phase, gpus, nics: Vec::new(), bytes, predicted_s: Some(predicted_s) };
        self.context.channel.send(&protocol::Event::Call(call));
    }

    pub fn gpus(&self) -> Vec<GpuIndex> {
        self.members.iter().map(|member| member.gpu.index).collect()
    }

    /// Calls move along the buffers, so that they do not time a cache.
    pub fn enqueue(&self, shapes: &[Shape], mut calls: Range<u64>) -> Result<()> {
        calls.try_for_each(|call| {
            let shift = call % self.slots(&shapes[0]) * shapes[0].total;
            let at = |buffer, place: &Range<u64>| Region::part(buffer, shift + place.start, place.end - place.start);
            let each =
                || self.members.iter().zip(shapes).map(|(member, shape)| (member, shape, self.buffers(member, shape)));
            let is_hypercube = shapes[0].operation.collective == Collective::Hypercube;
            for (member, shape, (input, output)) in each().filter(|(_, shape, _)| is_hypercube && !shape.in_place) {
                let own = &shape.expected[member.communicator.rank.0 as usize].place;
                member.stream.copy(at(output, own), at(input, &shape.input))?;
            }
            (0..shapes[0].steps.len()).try_for_each(|step| {
                self.context.nccl.group(|| {
                    each().try_for_each(|(Member { communicator, .. }, shape, (input, output))| {
                        let (from, to) = (at(input, &shape.input), at(output, &shape.output));
                        if let Some(done) = communicator.enqueue(shape.operation, from, to, shape.piece) {
                            return done;
                        }
                        let (step, data_type) = (&shape.steps[step], shape.operation.data_type);
                        for (peer, place) in &step.sends {
                            communicator.send(
                                at(if is_hypercube { output } else { input }, place),
                                data_type,
                                *peer,
                            )?;
                        }
                        let mut receives = step.receives.iter();
                        receives.try_for_each(|(peer, place)| communicator.receive(at(output, place), data_type, *peer))
                    })
                })
            })
        })
    }

    pub fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Vec<Graph>> {
        Graph::capture(&self.members.iter().map(|member| member.stream).collect_vec(), enqueue)
    }

    pub fn record(&self, event: usize) -> Result<()> {
        self.members.iter().try_for_each(|member| member.stream.record(member.events[event]))
    }

    pub fn is_idle(&self) -> Result<bool> {
        self.members.iter().try_fold(true, |idle, member| Ok(member.communicator.is_idle()? && idle))
    }

    /// Without a limit of its own: the supervisor decides when this is a hang.
    pub fn wait(&self) -> Result<()> {
        let started = Instant::now();
        while !self.is_idle()? {
            std::thread::sleep((started.elapsed() / 16).min(Duration::from_millis(10)));
        }
        Ok(())
    }

    pub fn wait_closely(&self) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < LONGEST_SPIN {
            if self.is_idle()? {
                return Ok(());
            }
            std::thread::yield_now();
        }
        self.wait()
    }

    /// Waits for all ranks.
    pub fn meet(&self) -> Result<()> {
        self.context.threads.wait();
        if self.context.has_peers { self.poll(false).map(drop) } else { Ok(()) }
    }

    /// Whether any rank says yes. All must ask at the same point. Each step doubles the ballots that a rank holds, by
    /// sends, which no `NCCL_ALGO` rules out.
    pub fn poll(&self, own: bool) -> Result<bool> {
        let ranks = self.context.job.ranks();
        self.members.iter().try_for_each(|member| member.stream.set(member.ballots.all(), own.into()))?;
        for distance in (0..ranks.next_power_of_two().ilog2()).map(|step| 1 << step) {
            self.context.nccl.group(|| {
                self.members.iter().try_for_each(|Member { communicator, ballots, .. }| {
                    let (me, held) = (communicator.rank.0, BALLOT_BYTES * u64::from(distance));
                    communicator.send(ballots.all().part(0, held), DataType::Uint8, Rank((me + distance) % ranks))?;
                    let from = Rank((me + ranks - distance) % ranks);
                    communicator.receive(ballots.all().part(held, held), DataType::Uint8, from)
                })
            })?;
        }
        self.wait_closely()?;
        let mut words = vec![0; self.members[0].ballots.all().bytes() as usize / 8];
        self.members[0].ballots.all().read_into(&mut words)?;
        Ok(words.iter().any(|&word| word != 0))
    }

    pub fn dissolve(self) -> Result<()> {
        let mut communicators = Vec::new();
        for Member { gpu, communicator, send, receive, .. } in self.members {
            self.context.channel.announce("ncclCommDeregister", Phase::Teardown, &[gpu.index]);
            send.release(&communicator).and_then(|()| receive.release(&communicator))?;
            communicators.push((gpu.index, communicator));
        }
        // A lone rank has no connection to close, and NCCL 2.28 would sleep half a second for a thread of its own to
        // end. The worker's exit frees what it holds.
        for (gpu, communicator) in communicators.into_iter().filter(|_| self.context.job.ranks() > 1) {
            self.context.channel.announce("ncclCommDestroy", Phase::Teardown, &[gpu]);
            communicator.destroy()?;
        }
        Ok(())
    }
}
