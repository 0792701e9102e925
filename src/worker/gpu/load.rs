//! Keeps all GPUs at full power with checked work, in rounds that are queued ahead.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::one_gpu::GpuTest;
use super::queue::Work;
use super::{checks, load, pattern};
use crate::model::{NumberFormat, Phase, Soak};
use crate::sys::cuda::{Event, Flag, Result, SmKernel, Stream};
use crate::worker::channel::Channel;
use crate::worker::pattern_seed;

/// About 20 ms.
const STEPS: u32 = 20_480;
/// The GPU stays busy for this many rounds while the thread moves traffic or reads sensors.
const ROUNDS_AHEAD: usize = 4;
/// Each round writes one slice of the memory and checks another, which takes about 2 ms.
const SLICES: u64 = 24;
const ROUNDS_TO_A_TIMED_SLICE: u64 = 8;
/// Between two disturbances, the load is timed for this many rounds.
const UNDISTURBED_ROUNDS: u64 = ROUNDS_TO_A_TIMED_SLICE;
/// The kernel, a fill, a check, two kinds of product, and the checks of one format.
const WORKS_IN_A_ROUND: usize = 6;
/// Where the bf16 products carry the load, they take this many times as long as the kernel on each SM.
const PRODUCTS_TO_KERNEL: f64 = 4.0;
const MAX_PRODUCTS: f64 = 256.0;
/// Where they do not, only one round in this many has products.
const ROUNDS_TO_A_PRODUCT: u64 = 8;
/// From Blackwell on, portable instructions reach only a quarter of the tensor cores' rate.
const FIRST_TO_NEED_PRODUCTS: u32 = 100;
/// A GPU that has finished nothing for this long is waited for, so that a hang is laid to it.
const PATIENCE: Duration = Duration::from_secs(1);
/// Pulses double in length seven times from a few milliseconds, and then start over.
const SHORTEST_PULSE_STEPS: u32 = STEPS / 16;
const PULSE_LENGTHS: u64 = 8;
const GATE_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Load<'a> {
    gpus: Vec<Loaded<'a>>,
    pulse: Option<Pulse>,
    channel: &'a Channel,
}

struct Loaded<'a> {
    test: GpuTest<'a>,
    rounds: u64,
    /// The first round that is timed. `None` while the load is disturbed, and for pulses.
    timed_from: Option<u64>,
    last_reading: Instant,
    leans_on_products: bool,
    /// The time of one step of the kernel, and of one bf16 product.
    step_s: Option<f64>,
    product_s: Option<f64>,
}

/// A gate holds all GPUs back until the whole pulse is queued, so that they start together.
struct Pulse {
    gate: Flag,
    stream: Stream,
    opened: Event,
    started: Instant,
    /// Set during a pause.
    next: Option<Instant>,
}

impl<'a> Load<'a> {
    /// Products are what jobs run, so they carry the load where they can. The kernels of copies cannot run beside them
    /// and take half of their time, which costs an H100 a tenth of its power.
    pub(super) fn new(mut tests: Vec<GpuTest<'a>>, soak: &Soak, channel: &'a Channel) -> Result<Self> {
        let new_pulse = |first: &GpuTest| {
            let (context, started) = (first.queue.gpu.context, Instant::now());
            let (gate, stream, opened) = (Flag::new(context)?, Stream::new(context)?, Event::new(context)?);
            Ok(Pulse { gate, stream, opened, started, next: Some(started) })
        };
        let pulse = tests.first().filter(|_| soak.pulse).map(new_pulse).transpose()?;
        for test in &mut tests {
            test.record.is_timed = !soak.pulse;
            test.queue.reserve(WORKS_IN_A_ROUND)?;
            test.take_memory(SLICES)?;
        }
        let loaded = |test: GpuTest<'a>| {
            let needs_products = test.queue.kernels.properties.capability >= FIRST_TO_NEED_PRODUCTS;
            let leans_on_products = needs_products || soak.copies.is_none();
            let (timed_from, last_reading) = (test.record.is_timed.then_some(0), Instant::now());
            Loaded { test, rounds: 0, timed_from, last_reading, leans_on_products, step_s: None, product_s: None }
        };
        Ok(Self { gpus: tests.into_iter().map(loaded).collect(), pulse, channel })
    }

    /// Records what has finished, and queues more. It must be called every few rounds.
    pub fn tend(&mut self) -> Result<()> {
        self.gpus.iter_mut().try_for_each(|gpu| gpu.collect(self.channel))?;
        let Some(pulse) = &mut self.pulse else {
            for gpu in &mut self.gpus {
                (gpu.rounds_queued()..ROUNDS_AHEAD).try_for_each(|_| gpu.queue_round(STEPS))?;
            }
            return Ok(());
        };
        if self.gpus.iter().any(|gpu| gpu.rounds_queued() > 0) {
            return Ok(());
        }
        self.channel.announce("the pause between pulses", Phase::Traffic, &[]);
        let now = Instant::now();
        if now < *pulse.next.get_or_insert(now + (now - pulse.started)) {
            return Ok(());
        }
        let first = &self.gpus[0];
        let steps = SHORTEST_PULSE_STEPS << (first.rounds % PULSE_LENGTHS);
        pulse.gate.set(false);
        first.test.queue.gpu.kernels.gate(pulse.stream, &pulse.gate, GATE_TIMEOUT)?;
        pulse.stream.record(pulse.opened)?;
        for gpu in &mut self.gpus {
            gpu.test.queue.wait_for(pulse.opened)?;
            gpu.queue_round(steps)?;
        }
        pulse.gate.set(true);
        (pulse.started, pulse.next) = (Instant::now(), None);
        Ok(())
    }

    /// Whether each GPU has been timed for long enough since it was last disturbed.
    pub fn may_be_disturbed(&self) -> bool {
        self.gpus.iter().all(|gpu| gpu.timed_from.is_none_or(|from| gpu.rounds_finished() >= from + UNDISTURBED_ROUNDS))
    }

    /// No round is timed that was queued while the load was disturbed.
    pub fn set_disturbed(&mut self, is_disturbed: bool) {
        for gpu in &mut self.gpus {
            gpu.timed_from = (!is_disturbed && self.pulse.is_none()).then_some(gpu.rounds);
            gpu.test.record.is_timed = false;
        }
    }

    pub fn has_found_a_fault(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.test.record.has_found_a_fault())
    }

    pub fn send_results(&self) {
        self.gpus.iter().for_each(|gpu| gpu.test.send_results());
    }

    /// Waits for what is queued.
    pub fn finish(&mut self) -> Result<()> {
        self.gpus.iter_mut().try_for_each(|gpu| gpu.test.finish())
    }

    pub fn free_memory(mut self) {
        self.gpus.iter_mut().for_each(|gpu| gpu.test.queue.free_memory(self.channel));
    }
}

impl Loaded<'_> {
    /// A round ends with the checks of one format.
    fn rounds_queued(&self) -> usize {
        let ends_a_round = |work: &Work| matches!(work, Work::OnEachSm { kernel, .. } if *kernel != SmKernel::Load);
        self.test.queue.pending().filter(ends_a_round).count()
    }

    fn rounds_finished(&self) -> u64 {
        self.rounds - self.rounds_queued() as u64
    }

    fn collect(&mut self, channel: &Channel) -> Result<()> {
        while self.last_reading.elapsed() > PATIENCE || self.test.queue.has_a_reading(channel)? {
            self.test.record.is_timed = self.timed_from.is_some_and(|from| self.rounds_finished() >= from);
            match self.test.collect()? {
                Some((Work::OnEachSm { kernel: SmKernel::Load, steps, .. }, seconds)) => {
                    self.step_s = Some(seconds / f64::from(steps));
                }
                Some((Work::Products { format: NumberFormat::Bf16, count, .. }, seconds)) => {
                    self.product_s = Some(seconds / f64::from(count));
                }
                _ => {}
            }
            self.last_reading = Instant::now();
        }
        // The replay must come before a wrong slice is written again.
        if self.test.record.unconfirmed.is_empty() { Ok(()) } else { self.test.finish() }
    }

    fn queue_round(&mut self, steps: u32) -> Result<()> {
        let round = self.rounds;
        self.rounds += 1;
        let kernels = self.test.queue.kernels.checks();
        let check = checks(kernels[round as usize % kernels.len()], round);
        let all = [load(steps, round)].into_iter().chain(self.memory_work(round)).chain(self.products(round, steps));
        all.chain([check]).collect_vec().into_iter().try_for_each(|work| self.test.push(work))
    }

    fn products(&self, round: u64, steps: u32) -> Vec<Work> {
        let count = |format| match self.step_s.zip(self.product_s) {
            Some((step_s, product_s)) if self.leans_on_products && format == NumberFormat::Bf16 => {
                (PRODUCTS_TO_KERNEL * step_s * f64::from(steps) / product_s).clamp(1.0, MAX_PRODUCTS) as u32
            }
            _ => 2,
        };
        let work = |&format| Work::Products { format, seed: pattern_seed((format, round)), count: count(format) };
        let are_due = self.leans_on_products || round.is_multiple_of(ROUNDS_TO_A_PRODUCT);
        self.test.product_formats.iter().filter(|_| are_due).map(work).collect()
    }

    /// A slice is checked nearly a lap after it was written, and is written again only once that check has been read.
    fn memory_work(&self, round: u64) -> Vec<Work> {
        let slices = self.test.queue.claim.slices() as u64;
        let written_in = |round: u64| ((round % slices) as usize, pattern((round % slices) as usize, round / slices));
        let fill = (slices > 0).then(|| written_in(round)).map(|(slice, pattern)| Work::Fill { slice, pattern });
        let due = (round + ROUNDS_AHEAD as u64).checked_sub(slices).filter(|_| slices > 0).map(written_in);
        let alone = round.is_multiple_of(ROUNDS_TO_A_TIMED_SLICE);
        fill.into_iter().chain(due.map(|(slice, pattern)| Work::Check { slice, pattern, alone })).collect()
    }
}
