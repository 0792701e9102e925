//! The copy engine. Host, local and peer copies all run through it.

mod buffers;
mod flow;
mod latency;
mod sample;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use buffers::CopyBuffers;
use flow::BuffersByGpu;
use itertools::Itertools;

use super::channel::Channel;
use super::driver::{Driver, OpenGpu};
use super::protocol::{Assignment, Event, Order};
use crate::host::cpus;
use crate::model::{Api, Batch, CopyJob, CopyResult, Engine, GpuIndex, PeerAccess, Phase, Route, stats};
use crate::sys::cuda::{Flag, Result};

const SAMPLES: usize = 3;
/// The host's memory is shared with whatever else it runs, so these vary more.
const HOST_SAMPLES: usize = 7;
/// A soak's samples are thinned to between this many and twice as many.
const KEPT_SAMPLES: usize = 16;

#[derive(Default)]
pub struct Copier {
    by_gpu: BuffersByGpu,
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
        for &index in &job.gpus {
            let gpu = driver.open(index, assignment, channel)?;
            if let Entry::Vacant(place) = self.by_gpu.entry(index) {
                place.insert(CopyBuffers::new(gpu, &assignment.gpus[&index], channel)?);
            }
            if self.gate.is_none() {
                self.gate = Some(Flag::new(gpu.context)?);
            }
        }
        let (done, load) = cpus::with_load(|| match job.sustain_s {
            Some(seconds) => self.sustain(&job.batches, Duration::from_secs_f64(seconds), driver, channel),
            None => self.measure(job, driver, channel),
        });
        load.into_iter().for_each(|load| channel.fact(load));
        done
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

    /// Cycles through the batches until the time is up and the probe has seen the load.
    fn sustain(&mut self, batches: &[Batch], time: Duration, driver: &Driver, channel: &Channel) -> Result<()> {
        let mut all: Vec<_> =
            (0..).zip(batches).map(|(number, batch)| self.prepare(number, batch, driver, channel)).try_collect()?;
        let mut thinned = vec![Vec::<Thinned>::new(); all.len()];
        let (started, mut released) = (Instant::now(), false);
        for cycle in 1.. {
            for (results, thinned) in all.iter_mut().zip(&mut thinned) {
                for result in results.iter() {
                    self.connect(result.transfer.route, driver, channel)?;
                }
                self.sample(results, channel)?;
                thinned.resize_with(results.len(), Thinned::default);
                let pairs = results.iter_mut().zip(thinned);
                pairs.for_each(|(result, thinned)| thinned.take_from(&mut result.samples_gbps));
            }
            if cycle == 1 {
                channel.send(&Event::UnderLoad);
            }
            released |= matches!(channel.poll(), Some(Order::Release));
            if released && cycle >= SAMPLES && started.elapsed() >= time {
                break;
            }
        }
        for (result, thinned) in all.into_iter().flatten().zip(thinned.into_iter().flatten()) {
            channel.fact(CopyResult { samples_gbps: thinned.kept, ..result });
        }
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

/// Samples spread evenly over a run of unknown length, in bounded memory.
#[derive(Clone, Default)]
struct Thinned {
    kept: Vec<f64>,
    seen: u64,
    halvings: u32,
}

impl Thinned {
    fn take_from(&mut self, samples: &mut Vec<f64>) {
        for sample in samples.drain(..) {
            if self.seen.is_multiple_of(1 << self.halvings) {
                self.kept.push(sample);
            }
            self.seen += 1;
            if self.kept.len() == 2 * KEPT_SAMPLES {
                self.kept = self.kept.iter().copied().step_by(2).collect();
                self.halvings += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_soak_keeps_few_samples_from_start_to_end() {
        let mut thinned = Thinned::default();
        thinned.take_from(&mut (0..1000).map(f64::from).collect());
        assert_eq!(thinned.kept, (0..1000).step_by(64).map(f64::from).collect::<Vec<_>>());
    }
}
