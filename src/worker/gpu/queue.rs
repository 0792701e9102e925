//! One GPU's queue of checked and timed work. Queueing never waits, so one thread keeps all GPUs busy.

use std::collections::VecDeque;

use super::claim::Claim;
use super::products::Products;
use crate::model::{Corruption, NumberFormat, Phase};
use crate::sys::cuda::{
    ArithmeticKernels, BlockReport, Event, MismatchCounter, Pattern, Reports, Result, SmKernel, Stream,
};
use crate::worker::channel::Channel;
use crate::worker::driver::OpenGpu;

#[derive(Debug, Clone, Copy)]
pub enum Work {
    Fill {
        slice: usize,
        pattern: Pattern,
    },
    /// With `alone`, it takes its turn with the arithmetic, and so can be timed in a soak.
    Check {
        slice: usize,
        pattern: Pattern,
        alone: bool,
    },
    OnEachSm {
        kernel: SmKernel,
        seed: u64,
        steps: u32,
    },
    Products {
        format: NumberFormat,
        seed: u64,
        count: u32,
    },
}

impl Work {
    fn name(self) -> &'static str {
        match self {
            Self::Fill { .. } | Self::Check { .. } => "the memory test",
            Self::OnEachSm { .. } => "the kernels on each SM",
            Self::Products { .. } => "cublasLtMatmul",
        }
    }
}

/// What one piece of work gave.
pub struct Reading {
    pub work: Work,
    pub seconds: f64,
    /// Of work on each SM.
    pub blocks: Vec<BlockReport>,
    /// Of a check of memory, or of products.
    pub mismatches: Option<Corruption>,
}

/// Times one piece of work, and receives its results.
struct Slot {
    start: Event,
    end: Event,
    reports: Reports,
    mismatches: MismatchCounter,
}

pub struct Queue {
    pub gpu: OpenGpu,
    pub kernels: ArithmeticKernels,
    pub claim: Claim,
    pub products: Option<Products>,
    /// For arithmetic, and for memory. The two overlap, and arithmetic goes before any other kernel to keep the power up.
    streams: [Stream; 2],
    pending: VecDeque<(Work, Slot)>,
    spare: Vec<Slot>,
}

impl Queue {
    pub fn new(gpu: OpenGpu, kernels: ArithmeticKernels) -> Result<Self> {
        let streams = [Stream::urgent(gpu.context)?, Stream::new(gpu.context)?];
        let (claim, pending, spare) = Default::default();
        Ok(Self { gpu, kernels, claim, products: None, streams, pending, spare })
    }

    pub fn free_memory(&mut self, channel: &Channel) {
        channel.announce("cuMemFree", Phase::Teardown, &[self.gpu.index]);
        (self.claim, self.products) = (Claim::default(), None);
    }

    fn slot(&mut self) -> Result<Slot> {
        let context = self.gpu.context;
        let new = || {
            let (reports, mismatches) =
                (Reports::new(context, self.kernels.properties)?, MismatchCounter::new(context)?);
            Ok(Slot { start: Event::new(context)?, end: Event::new(context)?, reports, mismatches })
        };
        self.spare.pop().map_or_else(new, Ok)
    }

    /// Allocating can wait for the GPU, and so must not happen behind a gate.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        let slots = (0..count).map(|_| self.slot()).collect::<Result<Vec<_>>>()?;
        self.spare.extend(slots);
        Ok(())
    }

    /// Holds back all that is queued from now on, until the event.
    pub fn wait_for(&self, event: Event) -> Result<()> {
        self.streams.iter().try_for_each(|stream| stream.wait_for(event))
    }

    pub fn push(&mut self, work: Work, channel: &Channel) -> Result<()> {
        self.push_in(Phase::Traffic, work, channel)
    }

    /// For work that first has to load or compile its kernel.
    pub fn push_first(&mut self, work: Work, channel: &Channel) -> Result<()> {
        self.push_in(Phase::Startup, work, channel)
    }

    fn push_in(&mut self, phase: Phase, work: Work, channel: &Channel) -> Result<()> {
        channel.announce(work.name(), phase, &[self.gpu.index]);
        let slot = self.slot()?;
        let stream = self.streams[usize::from(matches!(work, Work::Fill { .. } | Work::Check { alone: false, .. }))];
        match work {
            Work::Fill { .. } => {}
            Work::OnEachSm { .. } => slot.reports.clear(stream)?,
            Work::Check { .. } | Work::Products { .. } => slot.mismatches.clear(stream)?,
        }
        stream.record(slot.start)?;
        match work {
            Work::Fill { slice, pattern } => self.gpu.kernels.fill(stream, self.claim.region(slice), pattern),
            Work::Check { slice, pattern, .. } => {
                self.gpu.kernels.check(stream, self.claim.region(slice), pattern, &slot.mismatches)
            }
            Work::OnEachSm { kernel, seed, steps } => {
                self.kernels.on_each_sm(stream, kernel, seed, steps, &slot.reports)
            }
            Work::Products { format, seed, count } => {
                let products = self.products.as_ref().expect("products are queued only once they are set up");
                products.enqueue(&self.kernels, stream, (format, seed, count), &slot.mismatches)
            }
        }?;
        stream.record(slot.end)?;
        self.pending.push_back((work, slot));
        Ok(())
    }

    pub fn pending(&self) -> impl Iterator<Item = Work> {
        self.pending.iter().map(|&(work, _)| work)
    }

    /// Whether [`Queue::pop`] would give a reading without waiting.
    pub fn has_a_reading(&self, channel: &Channel) -> Result<bool> {
        let answer = self.pending.front().map_or(Ok(false), |(_, slot)| slot.end.is_reached());
        // The call is made too often to announce, and an error is laid to the GPU that was announced last.
        answer.inspect_err(|_| channel.announce("cuEventQuery", Phase::Traffic, &[self.gpu.index]))
    }

    /// Waits for the oldest work. `None` if there is none.
    pub fn pop(&mut self, channel: &Channel) -> Result<Option<Reading>> {
        let Some((work, slot)) = self.pending.pop_front() else { return Ok(None) };
        channel.announce(&format!("cuEventSynchronize after {}", work.name()), Phase::Traffic, &[self.gpu.index]);
        slot.end.synchronize()?;
        let (blocks, mismatches) = match work {
            Work::Fill { .. } => (Vec::new(), None),
            Work::OnEachSm { .. } => (slot.reports.read()?, None),
            Work::Check { .. } | Work::Products { .. } => (Vec::new(), slot.mismatches.read()?),
        };
        let seconds = slot.end.seconds_since(slot.start)?;
        self.spare.push(slot);
        Ok(Some(Reading { work, seconds, blocks, mismatches }))
    }
}
