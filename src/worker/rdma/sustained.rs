//! Transfers in loopback that go on for as long as a soak does.

use super::flow::Flow;
use super::sample;
use crate::model::{Fact, RdmaBatch, RdmaResult};
use crate::sys::cuda::Result;
use crate::worker::channel::Channel;
use crate::worker::soak::{Thinned, Traffic};

pub struct SustainedRdma<'a> {
    flows: Vec<Flow<'a>>,
    /// Of each flow's writes and reads.
    thinned: Vec<[Thinned; 2]>,
    batch: &'a RdmaBatch,
    samples_taken: &'a mut u64,
    channel: &'a Channel,
}

impl<'a> SustainedRdma<'a> {
    pub(super) fn new(
        flows: Vec<Flow<'a>>,
        batch: &'a RdmaBatch,
        samples_taken: &'a mut u64,
        channel: &'a Channel,
    ) -> Self {
        Self { thinned: vec![Default::default(); flows.len()], flows, batch, samples_taken, channel }
    }
}

impl Traffic for SustainedRdma<'_> {
    fn turn(&mut self, between: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        // A sample is over far sooner than one of the copies.
        for _ in 0..sample::SAMPLES {
            *self.samples_taken += 1;
            let sound = self.flows.iter_mut().filter(|flow| flow.is_sound()).collect();
            sample::take(sound, *self.samples_taken, self.channel)?;
            between()?;
        }
        for (flow, [writes, reads]) in self.flows.iter_mut().zip(&mut self.thinned) {
            writes.take_from(&mut flow.write.samples);
            reads.take_from(&mut flow.read.samples);
        }
        Ok(())
    }

    fn has_found_a_fault(&self) -> bool {
        self.flows.iter().any(|it| !it.is_sound() || it.write.corruption.is_some() || it.read.corruption.is_some())
    }

    fn results(&self) -> Vec<Fact> {
        let whole = |(result, thinned): (&RdmaResult, &Thinned)| RdmaResult {
            samples: thinned.kept(),
            concurrency: self.batch.concurrency,
            ..result.clone()
        };
        let all = self
            .flows
            .iter()
            .zip(&self.thinned)
            .flat_map(|(flow, kept)| [&flow.write, &flow.read].into_iter().zip(kept));
        all.map(whole).filter(RdmaResult::was_tried).map(Fact::from).collect()
    }
}
