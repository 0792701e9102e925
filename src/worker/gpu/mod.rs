//! Tests the memory and the arithmetic of all GPUs at once.

mod claim;
mod load;
mod one_gpu;
mod products;
mod queue;
mod record;
mod vote;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use itertools::Itertools;
pub use load::Load;
use one_gpu::GpuTest;
use queue::{Queue, Work};

use super::channel::Channel;
use super::driver::{Driver, OpenGpu};
use super::pattern_seed;
use super::protocol::Assignment;
use crate::model::{Concurrency, GpuIndex, GpuJob, Phase, Soak};
use crate::sys::cuda::{ArithmeticKernels, Pattern, Result, SmKernel};

const CHECK_STEPS: u32 = 128;
const SHARED_STEPS: u32 = 4;
/// About 2 ms, which is over before the power cap can lower the clock.
const LOAD_STEPS: u32 = 2048;
const LOAD_SAMPLES: usize = 3;
const RETEST_LOAD_SAMPLES: usize = 9;
/// The driver places the blocks, so a launch can miss an SM.
const MAX_LAUNCHES: usize = 8;

/// Keeps each GPU's kernels and streams from job to job.
#[derive(Default)]
pub struct Tester {
    queues: BTreeMap<GpuIndex, Queue>,
}

/// All GPUs and all runs get the same seeds, so that twins can be compared and a fault can be shown again.
fn checks(kernel: SmKernel, round: u64) -> Work {
    let steps = if kernel == SmKernel::Shared { SHARED_STEPS } else { CHECK_STEPS };
    Work::OnEachSm { kernel, seed: pattern_seed((kernel, round)), steps }
}

fn load(steps: u32, round: u64) -> Work {
    Work::OnEachSm { kernel: SmKernel::Load, seed: pattern_seed(round), steps }
}

/// Each pattern is followed by its complement.
fn pattern(slice: usize, pass: u64) -> Pattern {
    Pattern { seed: pattern_seed((slice, pass / 2)), inverted: pass % 2 == 1 }
}

impl Tester {
    fn open<'a>(
        &'a mut self,
        job: &GpuJob,
        concurrency: Concurrency,
        (assignment, driver): (&Assignment, &mut Driver),
        channel: &'a Channel,
    ) -> Result<Vec<GpuTest<'a>>> {
        if job.products {
            driver.preload_cublas();
        }
        for &index in &job.gpus {
            let gpu = driver.open(index, assignment, channel)?;
            if let Entry::Vacant(place) = self.queues.entry(index) {
                channel.announce("cuModuleLoadData", Phase::Startup, &[index]);
                place.insert(Queue::new(gpu, ArithmeticKernels::load(gpu.context, driver.properties(gpu)?)?)?);
            }
        }
        let queues = self.queues.iter_mut().filter(|(index, _)| job.gpus.contains(index));
        Ok(queues.map(|(index, queue)| GpuTest::new(queue, concurrency, job.spared.contains(index), channel)).collect())
    }

    /// `meanwhile` is called for each GPU while its memory is first written.
    pub fn run(
        &mut self,
        job: &GpuJob,
        assignment: &Assignment,
        driver: &mut Driver,
        channel: &Channel,
        mut meanwhile: impl FnMut(OpenGpu) -> Result<()>,
    ) -> Result<()> {
        let concurrency = if job.retest { Concurrency::Retest } else { Concurrency::Isolated };
        let mut gpus = self.open(job, concurrency, (assignment, driver), channel)?;
        gpus.iter_mut().try_for_each(|gpu| gpu.take_memory(1).and_then(|()| memory_pass(gpu, 0)))?;
        gpus.iter().try_for_each(|gpu| meanwhile(gpu.queue.gpu))?;
        let mut on_all = |queue_work: &dyn Fn(&mut GpuTest) -> Result<()>| {
            gpus.iter_mut().try_for_each(queue_work)?;
            gpus.iter_mut().try_for_each(GpuTest::finish)
        };
        on_all(&|_| Ok(()))?;
        (1..if job.retest { 4 } else { 2 }).try_for_each(|pass| on_all(&|gpu| memory_pass(gpu, pass)))?;
        on_all(&|gpu| {
            if !job.retest {
                gpu.queue.kernels.checks().into_iter().try_for_each(|kernel| gpu.push(checks(kernel, 0)))?;
            }
            let samples = if job.retest { RETEST_LOAD_SAMPLES } else { LOAD_SAMPLES };
            (0..samples as u64).try_for_each(|round| gpu.push(load(LOAD_STEPS, round)))
        })?;
        if !job.retest {
            on_all(&visit_the_rest)?;
        }
        on_all(&|gpu| {
            // Peer access would map whatever is still held into every peer.
            if job.gpus.len() > 1 {
                gpu.queue.free_memory(channel)
            } else {
                gpu.queue.claim.make_room()
            }
            Ok(())
        })?;
        if let Some(cublas) = job.products.then(|| driver.cublas(channel)).flatten() {
            on_all(&|gpu| gpu.start_products(cublas, pattern_seed(0)))?;
            on_all(&|gpu| {
                // With the other seed's parity, the other operand has the wide values.
                let work = |&format| Work::Products { format, seed: pattern_seed(0) ^ 1, count: 2 };
                gpu.product_formats.iter().map(work).collect_vec().into_iter().try_for_each(|work| gpu.push(work))
            })?;
            gpus.iter_mut().for_each(|gpu| gpu.queue.products = None);
        }
        Ok(())
    }

    /// Gives back the memory that is still held, for NCCL.
    pub fn release(&mut self, channel: &Channel) {
        self.queues.values_mut().for_each(|queue| queue.free_memory(channel));
    }

    /// Sets up the load of a soak. It takes all the memory that the soak's traffic has left.
    pub fn start_load<'a>(
        &'a mut self,
        (job, soak): (&GpuJob, &Soak),
        assignment: &Assignment,
        driver: &mut Driver,
        channel: &'a Channel,
    ) -> Result<Load<'a>> {
        let mut gpus = self.open(job, Concurrency::Sustained, (assignment, driver), channel)?;
        if let Some(cublas) = job.products.then(|| driver.cublas(channel)).flatten() {
            gpus.iter_mut().try_for_each(|gpu| gpu.start_products(cublas, pattern_seed(0)))?;
        }
        Load::new(gpus, soak, channel)
    }
}

/// All memory is written before any is read, so that two addresses which reach one cell show.
fn memory_pass(gpu: &mut GpuTest, pass: u64) -> Result<()> {
    let slices = (0..gpu.queue.claim.slices()).map(|slice| (slice, pattern(slice, pass)));
    slices.clone().try_for_each(|(slice, pattern)| gpu.push(Work::Fill { slice, pattern }))?;
    slices.into_iter().try_for_each(|(slice, pattern)| gpu.push(Work::Check { slice, pattern, alone: false }))
}

fn visit_the_rest(gpu: &mut GpuTest) -> Result<()> {
    for kernel in gpu.queue.kernels.checks() {
        for _ in 1..MAX_LAUNCHES {
            if !gpu.record.has_visited_all(kernel) {
                gpu.push(checks(kernel, 0))?;
                gpu.finish()?;
            }
        }
    }
    Ok(())
}
