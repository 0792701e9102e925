//! The copy engine. Host, local and peer copies all run through it.

mod buffers;
mod flow;
mod latency;
mod sample;
mod sustained;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use buffers::{CopyBuffers, Pinned};
use flow::BuffersByGpu;
use itertools::Itertools;
pub use sustained::SustainedCopies;

use super::channel::Channel;
use super::driver::{Driver, OpenGpu};
use super::protocol::Assignment;
use super::soak;
use crate::host::cpus;
use crate::model::{Api, Batch, CopyJob, CopyResult, Engine, GpuIndex, PeerAccess, Phase, Route, stats};
use crate::sys::cuda::{Flag, Result};

const SAMPLES: usize = 3;
/// The host's memory is shared with whatever else it runs, so these vary more.
const HOST_SAMPLES: usize = 7;

#[derive(Default)]
pub struct Copier {
    by_gpu: BuffersByGpu,
    pinned_ahead: BTreeMap<GpuIndex, Pinned>,
    access: BTreeMap<(GpuIndex, GpuIndex), bool>,
    gate: Option<Flag>,
    samples_taken: u64,
}

impl Copier {
    pub fn run(
        &mut self,
        job: &CopyJob,
        assignment: &Assignment,
        driver: &mut Driver,
        channel: &Channel,
    ) -> Result<()> {
        self.open(job, assignment, driver, channel)?;
        let (done, load) = cpus::with_load(|| match job.sustain_s.map(Duration::from_secs_f64) {
            Some(time) => {
                let mut copies = SustainedCopies::new(self, &job.batches, driver, channel)?;
                soak::run(time, None, &mut [&mut copies], assignment, channel)
            }
            None => self.measure(job, driver, channel),
        });
        load.into_iter().for_each(|load| channel.fact(load));
        done
    }

    /// Pinning is slow, and can be done while the GPU is busy.
    pub fn pin_ahead(&mut self, gpu: OpenGpu, assignment: &Assignment, channel: &Channel) -> Result<()> {
        if let (Entry::Vacant(place), None) = (self.pinned_ahead.entry(gpu.index), self.by_gpu.get(&gpu.index)) {
            place.insert(Pinned::new(gpu, &assignment.gpus[&gpu.index], channel)?);
        }
        Ok(())
    }

    pub fn open(
        &mut self,
        job: &CopyJob,
        assignment: &Assignment,
        driver: &mut Driver,
        channel: &Channel,
    ) -> Result<()> {
        for &index in &job.gpus {
            let gpu = driver.open(index, assignment, channel)?;
            if let Entry::Vacant(place) = self.by_gpu.entry(index) {
                let pin = || Pinned::new(gpu, &assignment.gpus[&index], channel);
                place.insert(CopyBuffers::new(gpu, self.pinned_ahead.remove(&index).map_or_else(pin, Ok)?, channel)?);
            }
            if self.gate.is_none() {
                self.gate = Some(Flag::new(gpu.context)?);
            }
        }
        Ok(())
    }

    fn measure(&mut self, job: &CopyJob, driver: &Driver, channel: &Channel) -> Result<()> {
        for (number, batch) in (0..).zip(&job.batches) {
            let mut results = self.prepare(number, batch, driver, channel)?;
            let to_host = batch.transfers.iter().any(|transfer| transfer.route.peer.is_none());
            (0..if to_host { HOST_SAMPLES } else { SAMPLES }).try_for_each(|_| self.sample(&mut results, channel))?;
            results.into_iter().for_each(|result| channel.fact(result));
        }
        for &(route, concurrency) in &job.latencies {
            if self.connect(route, driver, channel)? != Some(false) {
                latency::measure(&self.by_gpu, route, concurrency, channel)?;
            }
        }
        Ok(())
    }

    /// Gives the GPUs back as they were, for NCCL.
    pub fn release(&mut self, channel: &Channel) -> Result<()> {
        for buffers in self.by_gpu.values_mut() {
            channel.announce("cuCtxDisablePeerAccess", Phase::Teardown, &[buffers.gpu.index]);
            buffers.disable_peers()?;
        }
        channel.announce("cuMemFree", Phase::Teardown, &[]);
        self.by_gpu.clear();
        Ok(())
    }

    /// Turns on peer access both ways where CUDA allows it. `None` if the route has no peer.
    fn connect(&mut self, route: Route, driver: &Driver, channel: &Channel) -> Result<Option<bool>> {
        let Some(peer) = route.remote() else { return Ok(None) };
        for (from, to) in [(route.gpu, peer), (peer, route.gpu)] {
            let to = self.by_gpu[&to].gpu;
            if self.may_access(self.by_gpu[&from].gpu, to, driver, channel)? {
                let enabled = self.buffers(from).enable_peer(to, channel)?;
                self.access.insert((from, to.index), enabled);
            }
        }
        Ok(Some(self.by_gpu[&route.gpu].reaches(peer)))
    }

    /// Asks CUDA once, and records its answer.
    fn may_access(&mut self, from: OpenGpu, to: OpenGpu, driver: &Driver, channel: &Channel) -> Result<bool> {
        if let Some(&known) = self.access.get(&(from.index, to.index)) {
            return Ok(known);
        }
        let allowed = driver.can_access(from, to)?;
        channel.fact(PeerAccess { from: from.index, to: to.index, according_to: Api::Cuda, allowed, reason: None });
        self.access.insert((from.index, to.index), allowed);
        Ok(allowed)
    }

    /// An empty result for each transfer that can run. A kernel cannot reach a peer that refuses access.
    fn prepare(&mut self, number: u32, batch: &Batch, driver: &Driver, channel: &Channel) -> Result<Vec<CopyResult>> {
        let mut results = Vec::new();
        for &transfer in &batch.transfers {
            let direct = self.connect(transfer.route, driver, channel)?;
            let numa_refused = transfer.route.peer.is_none() && self.by_gpu[&transfer.route.gpu].numa_refused;
            if transfer.engine != Engine::Sm || direct != Some(false) {
                let blank = CopyResult { concurrency: batch.concurrency, batch: number, ..CopyResult::default() };
                results.push(CopyResult { transfer, direct, numa_refused, ..blank });
            }
        }
        Ok(results)
    }

    fn sample(&mut self, results: &mut [CopyResult], channel: &Channel) -> Result<()> {
        let transfers: Vec<_> = results.iter().map(|result| result.transfer).collect();
        let legs = flow::legs(&transfers);
        for (gpu, streams) in
            legs.iter().counts_by(|leg| leg.mover).into_iter().chain(legs.iter().counts_by(|leg| leg.to.gpu))
        {
            self.buffers(gpu).add_streams(streams)?;
        }
        self.samples_taken += 1;
        let flows = flow::lay_out(&self.by_gpu, &transfers, &legs);
        let gate = self.gate.as_ref().expect("made with the first buffers");
        let readings = sample::take(&flows, gate, self.samples_taken, channel)?;
        let mut totals = vec![0.0; results.len()];
        for (flow, reading) in flows.iter().zip(readings) {
            let result = &mut results[flow.index];
            totals[flow.index] += reading.gbps;
            result.bytes = Some(flow.source.region.bytes());
            result.checked_bytes += flow.source.region.bytes();
            result.corruption = result.corruption.take().or(reading.corruption);
        }
        results.iter_mut().zip(totals).for_each(|(result, gbps)| result.samples_gbps.push(stats::rounded(gbps)));
        Ok(())
    }

    fn buffers(&mut self, gpu: GpuIndex) -> &mut CopyBuffers {
        self.by_gpu.get_mut(&gpu).expect("a job lists the GPUs of its transfers")
    }
}
