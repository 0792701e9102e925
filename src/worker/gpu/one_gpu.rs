//! One GPU during one job: its queue, what it has given so far, and the replay of what was wrong.

use super::claim::Claim;
use super::products::Products;
use super::queue::{Queue, Work};
use super::record::Record;
use crate::model::{Api, Concurrency, Library, NumberFormat, Phase, Spared, Unavailable, VendorError};
use crate::sys::cublas::Cublas;
use crate::sys::cuda::Result;
use crate::worker::channel::Channel;

const REPLAYS: usize = 4;

pub struct GpuTest<'a> {
    pub queue: &'a mut Queue,
    pub record: Record,
    /// The formats in which cuBLASLt can multiply here.
    pub product_formats: Vec<NumberFormat>,
    spared: Option<Spared>,
    channel: &'a Channel,
}

impl<'a> GpuTest<'a> {
    pub fn new(queue: &'a mut Queue, concurrency: Concurrency, in_use: bool, channel: &'a Channel) -> Self {
        let integrated = queue.kernels.properties.integrated.then_some(Spared::Integrated);
        let (mut record, spared) = (Record::new(queue, concurrency), in_use.then_some(Spared::InUse).or(integrated));
        record.memory.spared = spared;
        Self { queue, record, product_formats: Vec::new(), spared, channel }
    }

    pub fn take_memory(&mut self, slices: u64) -> Result<()> {
        let gpu = self.queue.gpu;
        self.channel.announce("cuMemAlloc", Phase::Startup, &[gpu.index]);
        self.queue.claim = Claim::default();
        self.record.memory.free_bytes = gpu.context.free_bytes()?;
        if self.spared.is_none() {
            self.queue.claim = Claim::take(gpu.context, self.record.memory.free_bytes, slices)?;
        }
        Ok(())
    }

    /// Makes a first product in each format, which also has the library load its kernel. What the library refuses is
    /// left out, and is no fault of the GPU.
    pub fn start_products(&mut self, cublas: &'static Cublas, seed: u64) -> Result<()> {
        let (gpu, formats) = (self.queue.gpu, NumberFormat::of_products(self.queue.kernels.properties.capability));
        if formats.is_empty() || self.spared == Some(Spared::InUse) {
            return Ok(());
        }
        self.channel.announce("cublasLtCreate", Phase::Startup, &[gpu.index]);
        match Products::new(cublas, gpu.context) {
            Ok(products) => self.queue.products = Some(products),
            Err(error) => return self.leave_out(error),
        }
        for format in formats {
            let work = Work::Products { format, seed, count: 1 };
            if let Err(error) = self.queue.push_first(work, self.channel) {
                self.leave_out(error)?;
                continue;
            }
            // Its time includes the loading, so it is checked and not timed.
            let times = std::mem::replace(&mut self.record.is_timed, false);
            self.finish()?;
            self.record.is_timed = times;
            self.product_formats.push(format);
        }
        Ok(())
    }

    fn leave_out(&self, error: VendorError) -> Result<()> {
        if error.api != Api::Cublas && !error.is_shortage() {
            return Err(error);
        }
        self.channel.fact(Unavailable { source: Library::CUBLAS.into(), reason: error.to_string() });
        Ok(())
    }

    pub fn push(&mut self, work: Work) -> Result<()> {
        self.queue.push(work, self.channel)
    }

    /// Waits for the oldest work, and records it. Gives its time, or `None` if nothing was queued.
    pub fn collect(&mut self) -> Result<Option<(Work, f64)>> {
        let Some(reading) = self.queue.pop(self.channel)? else { return Ok(None) };
        let timed = (reading.work, reading.seconds);
        if self.record.add(self.queue, reading) {
            // A GPU that is wrong may be about to hang or to take the worker down.
            self.send_results();
        }
        Ok(Some(timed))
    }

    /// Waits for all work. Wrong memory is then read once more, and a wrong launch is replayed on all SMs.
    pub fn finish(&mut self) -> Result<()> {
        while self.collect()?.is_some() {}
        for first in std::mem::take(&mut self.record.unconfirmed) {
            for _ in 0..if matches!(first.work, Work::Check { .. }) { 1 } else { REPLAYS } {
                self.push(first.work)?;
                self.queue.pop(self.channel)?.iter().for_each(|replay| self.record.add_replay(&first, replay));
            }
        }
        self.send_results();
        Ok(())
    }

    pub fn send_results(&self) {
        self.channel.results_so_far(Some(self.queue.gpu.index), self.record.results(self.queue));
    }
}
