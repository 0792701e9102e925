//! One operation at each of its sizes: checked calls first, then timed ones.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::shape::Shape;
use crate::model::{Call, CollectiveJob, CollectiveResult, Corruption, GpuIndex, Phase, Sweep};
use crate::sys::cuda::{Buffer, Event, MismatchCounter, Region, Result, Stream, Values};
use crate::sys::nccl::{Communicator, Nccl};
use crate::worker::channel::Channel;
use crate::worker::driver::OpenGpu;
use crate::worker::{pattern_seed, protocol};

/// No reduction of the inputs gives all ones.
const POISON: u8 = 0xff;

/// One of this process's ranks.
pub struct Member {
    pub gpu: OpenGpu,
    pub communicator: Communicator,
    stream: Stream,
    send: Buffer,
    receive: Buffer,
    mismatches: MismatchCounter,
    start: Event,
    end: Event,
}

impl Member {
    pub fn new(gpu: OpenGpu, stream: Stream, communicator: Communicator, largest: u64) -> Result<Self> {
        let buffer = || {
            let buffer = Buffer::on_device(gpu.context, largest.max(1).next_multiple_of(16))?;
            // Timed calls run all over the buffer, and zeros would move faster than real data.
            gpu.kernels.fill(stream, buffer.all(), u64::from(gpu.index.0)).map(|()| buffer)
        };
        let (start, end, mismatches) =
            (Event::new(gpu.context)?, Event::new(gpu.context)?, MismatchCounter::new(gpu.context)?);
        Ok(Self { gpu, communicator, stream, send: buffer()?, receive: buffer()?, mismatches, start, end })
    }

    fn shape(&self, shape: Shape) -> Shape {
        Shape { rank: self.communicator.rank, ..shape }
    }

    fn regions(&self, shape: Shape, call: u32) -> (Region<'_>, Region<'_>) {
        self.shape(shape).regions(self.send.all(), self.receive.all(), call)
    }
}

pub struct Sweeper<'a> {
    pub nccl: &'static Nccl,
    pub members: Vec<Member>,
    pub job: &'a CollectiveJob,
    pub gpus: &'a [GpuIndex],
    pub channel: &'a Channel,
    /// The same on every rank, so that all derive the same values.
    pub checks_made: u64,
}

impl Sweeper<'_> {
    pub fn run(&mut self, sweep: &Sweep) -> Result<()> {
        let ranks = self.job.ranks();
        let rank = self.job.first_rank();
        let operation = sweep.operation;
        let piece = |bytes| operation.piece_bytes(bytes, ranks);
        let shape_of = |bytes, in_place| Shape { operation, in_place, piece: piece(bytes), rank, ranks };
        // NCCL connects its ranks when a size first needs an algorithm, so one call at each doubling counts as start-up.
        for &bytes in sweep.sizes_bytes.iter().dedup_by(|a, b| a.leading_zeros() == b.leading_zeros()) {
            self.announce(shape_of(bytes, false), Phase::Startup, 0.0);
            self.enqueue(shape_of(bytes, false), 0..1)?;
            self.wait()?;
        }
        let mut seconds_per_byte = 0.0;
        for (&bytes, in_place) in sweep
            .sizes_bytes
            .iter()
            .cartesian_product([false, true])
            .filter(|&(_, in_place)| sweep.in_place || !in_place)
        {
            let shape = shape_of(bytes, in_place);
            let one_call = seconds_per_byte * shape.total() as f64;
            let mut corruptions = Vec::new();
            let checks = if shape.is_checkable() { sweep.checks } else { 0 };
            for _ in 0..checks {
                self.announce(shape, Phase::Traffic, one_call);
                corruptions.extend(self.check(shape)?);
            }
            let warmups = sweep.warmups.max(1);
            self.announce(shape, Phase::Traffic, one_call * f64::from(warmups));
            let started = Instant::now();
            self.enqueue(shape, 0..warmups)?;
            self.wait()?;
            let each_s = started.elapsed().as_secs_f64() / f64::from(warmups);
            self.announce(shape, Phase::Traffic, each_s * f64::from(sweep.iterations));
            let seconds = self.time(shape, sweep.iterations)?;
            // Below this size the time is all latency, which does not grow.
            seconds_per_byte = seconds / shape.total().max(1 << 20) as f64;
            let mut result = CollectiveResult {
                operation: sweep.operation,
                in_place,
                bytes: shape.total(),
                count: shape.piece / sweep.operation.data_type.bytes(),
                ranks: Some(ranks),
                nodes: Some(self.job.span.as_ref().map_or(1, |span| span.nodes.len() as u32)),
                gpus: self.job.gpus.clone(),
                wrong: (checks > 0).then(|| corruptions.iter().map(|corruption| corruption.wrong).sum()),
                corruption: corruptions.into_iter().next(),
                ..CollectiveResult::default()
            };
            result.set_time(seconds * 1e6);
            self.channel.fact(result);
        }
        Ok(())
    }

    fn announce(&self, shape: Shape, phase: Phase, predicted_s: f64) {
        let name = shape.operation.collective.call_name().into();
        let call = Call {
            name,
            phase,
            gpus: self.gpus.into(),
            nics: Vec::new(),
            bytes: Some(shape.total()),
            predicted_s: Some(predicted_s),
        };
        self.channel.send(&protocol::Event::Call(call));
    }

    /// One call on fresh values, compared on each GPU that receives.
    fn check(&mut self, shape: Shape) -> Result<Vec<Corruption>> {
        self.checks_made += 1;
        let seed = pattern_seed(self.checks_made);
        let values = Values { operation: shape.operation, seed, ranks: shape.ranks, rank: None, first: 0 };
        for member in &self.members {
            let (send, receive) = member.regions(shape, 0);
            if receive.bytes() > 0 {
                member.stream.set(receive, POISON)?;
            }
            let own = Values { rank: Some(member.communicator.rank), ..values };
            member.gpu.kernels.fill_values(member.stream, send, own)?;
            member.mismatches.clear(member.stream)?;
        }
        self.enqueue(shape, 0..1)?;
        self.wait()?;
        for member in &self.members {
            let (_, receive) = member.regions(shape, 0);
            for expected in member.shape(shape).expected() {
                let values = Values { rank: expected.from, first: expected.first, ..values };
                let piece = receive.part(expected.offset, shape.piece);
                member.gpu.kernels.check_values(member.stream, piece, values, &member.mismatches)?;
            }
        }
        let read =
            self.members.iter().map(|member| member.stream.synchronize().and_then(|()| member.mismatches.read()));
        read.flatten_ok().collect()
    }

    /// Seconds for one call, averaged over the calls and over this process's ranks.
    fn time(&self, shape: Shape, iterations: u32) -> Result<f64> {
        // An untimed call lines the ranks up on the GPUs themselves.
        self.enqueue(shape, 0..1)?;
        self.members.iter().try_for_each(|member| member.stream.record(member.start))?;
        self.enqueue(shape, 1..iterations.saturating_add(1))?;
        self.members.iter().try_for_each(|member| member.stream.record(member.end))?;
        self.wait()?;
        let total: f64 =
            self.members.iter().map(|member| member.end.seconds_since(member.start)).sum::<Result<f64>>()?;
        Ok(total / self.members.len() as f64 / f64::from(iterations.max(1)))
    }

    fn enqueue(&self, shape: Shape, mut calls: std::ops::Range<u32>) -> Result<()> {
        calls.try_for_each(|call| {
            self.nccl.group(|| {
                self.members.iter().try_for_each(|member| {
                    let (send, receive) = member.regions(shape, call);
                    member.communicator.enqueue(shape.operation, send, receive, shape.piece)
                })
            })
        })
    }

    /// Without a limit of its own: the supervisor decides when this is a hang.
    fn wait(&self) -> Result<()> {
        let started = Instant::now();
        while !self.members.iter().try_fold(true, |idle, member| Ok(member.communicator.is_idle()? && idle))? {
            std::thread::sleep((started.elapsed() / 16).min(Duration::from_millis(10)));
        }
        Ok(())
    }
}
