//! Keeps all GPUs at full power with checked work, in rounds that are queued ahead.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::one_gpu::GpuTest;
use super::queue::Work;
use super::{checks, load, pattern};
use crate::model::{Fact, NumberFormat, Phase};
use crate::sys::cuda::{Event, Flag, Result, SmKernel, Stream};
use crate::worker::channel::Channel;
use crate::worker::pattern_seed;

/// About 20 ms. With its products, a round takes twice that.
const STEPS: u32 = 20_480;
/// The GPU stays busy for this many rounds while the thread moves traffic or reads sensors.
const ROUNDS_AHEAD: usize = 4;
/// Each round writes one slice of the memory and checks another, so memory takes about a twentieth of the time.
const SLICES: u64 = 24;
const MAX_PRODUCTS: f64 = 32.0;
/// A GPU that has finished nothing for this long is waited for, so that a hang is laid to it.
const PATIENCE: Duration = Duration::from_secs(1);
/// Pulses double in length from about 5 ms to 0.6 s, and then start over.
const SHORTEST_PULSE_STEPS: u32 = STEPS / 4;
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
    last_reading: Instant,
    load_s: f64,
    product_s: BTreeMap<NumberFormat, f64>,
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
    pub(super) fn new(mut tests: Vec<GpuTest<'a>>, pulses: bool, channel: &'a Channel) -> Result<Self> {
        let new_pulse = |first: &GpuTest| {
            let (context, started) = (first.queue.gpu.context, Instant::now());
            let (gate, stream, opened) = (Flag::new(context)?, Stream::new(context)?, Event::new(context)?);
            Ok(Pulse { gate, stream, opened, started, next: Some(started) })
        };
        let pulse = tests.first().filter(|_| pulses).map(new_pulse).transpose()?;
        for test in &mut tests {
            test.record.times_arithmetic = !pulses;
            test.take_memory(SLICES)?;
        }
        let loaded =
            |test| Loaded { test, rounds: 0, last_reading: Instant::now(), load_s: 0.0, product_s: BTreeMap::new() };
        Ok(Self { gpus: tests.into_iter().map(loaded).collect(), pulse, channel })
    }

    /// Records what has finished, and queues more. It must be called every few rounds.
    pub fn tend(&mut self) -> Result<()> {
        self.gpus.iter_mut().try_for_each(Loaded::collect)?;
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

    pub fn has_found_a_fault(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.test.record.has_found_a_fault())
    }

    pub fn results(&self) -> Vec<Fact> {
        self.gpus.iter().flat_map(|gpu| gpu.test.results()).collect()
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

    fn collect(&mut self) -> Result<()> {
        while self.last_reading.elapsed() > PATIENCE || self.test.queue.has_a_reading()? {
            match self.test.collect()? {
                Some((Work::OnEachSm { kernel: SmKernel::Load, steps, .. }, seconds)) => {
                    self.load_s = seconds / f64::from(steps);
                }
                Some((Work::Products { format, count, .. }, seconds)) => {
                    self.product_s.insert(format, seconds / f64::from(count));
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
        let formats = &self.test.product_formats;
        let products = |&format: &NumberFormat| {
            let share_s = self.load_s * f64::from(steps) / formats.len() as f64;
            let count =
                self.product_s.get(&format).map_or(1.0, |each| (share_s / each).round().clamp(1.0, MAX_PRODUCTS));
            Work::Products { format, seed: pattern_seed((format, round)), count: count as u32 }
        };
        let kernels = self.test.queue.kernels.checks();
        let check = checks(kernels[round as usize % kernels.len()], round);
        let all = [load(steps, round)].into_iter().chain(self.memory_work(round)).chain(formats.iter().map(products));
        all.chain([check]).collect_vec().into_iter().try_for_each(|work| self.test.push(work))
    }

    /// A slice is checked nearly a lap after it was written, and is written again only once that check has been read.
    fn memory_work(&self, round: u64) -> Vec<Work> {
        let slices = self.test.queue.claim.slices() as u64;
        let written_in = |round: u64| ((round % slices) as usize, pattern((round % slices) as usize, round / slices));
        let fill = (slices > 0).then(|| written_in(round)).map(|(slice, pattern)| Work::Fill { slice, pattern });
        let due = (round + ROUNDS_AHEAD as u64).checked_sub(slices).filter(|_| slices > 0).map(written_in);
        fill.into_iter().chain(due.map(|(slice, pattern)| Work::Check { slice, pattern })).collect()
    }
}
