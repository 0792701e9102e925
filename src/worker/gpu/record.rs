//! Adds up one GPU's readings, in bounded memory.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::products::OPERATIONS_IN_A_PRODUCT;
use super::queue::{Queue, Reading, Work};
use super::vote;
use crate::model::{
    ArithmeticResult, Concurrency, Corruption, Fact, MemoryResult, NumberFormat, SecondRead, SmResults, Workload,
    WrongLaunch, stats,
};
use crate::sys::cuda::SmKernel;
use crate::worker::soak::Thinned;

/// In a smaller slice, launch costs and the cache would set the speed.
const SMALLEST_TIMED_BYTES: u64 = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    OnEachSm(SmKernel),
    Products(NumberFormat),
}

impl Key {
    fn of(work: Work) -> Option<(Self, u64)> {
        match work {
            Work::Fill { .. } | Work::Check { .. } => None,
            Work::OnEachSm { kernel, seed, .. } => Some((Self::OnEachSm(kernel), seed)),
            Work::Products { format, seed, .. } => Some((Self::Products(format), seed)),
        }
    }
}

#[derive(Default)]
struct Launches {
    results: SmResults,
    visited: BTreeSet<u32>,
    hash: Option<u64>,
    tflops: Thinned,
    per_clock: Thinned,
}

pub struct Record {
    pub memory: MemoryResult,
    /// For each slice that was checked, whether the pattern was inverted.
    checked: BTreeSet<(usize, bool)>,
    /// Only a slice's first wrong reading is counted, so that no word counts twice.
    wrong_slices: BTreeSet<usize>,
    memory_gbps: Thinned,
    launches: BTreeMap<Key, Launches>,
    /// The first wrong reading of each kind, until it has been run again.
    pub unconfirmed: Vec<Reading>,
    /// Pulses are too uneven to time, and so is a load that shares the SMs with NCCL.
    pub is_timed: bool,
}

impl Record {
    pub fn new(queue: &Queue, concurrency: Concurrency) -> Self {
        let memory = MemoryResult { gpu: queue.gpu.index, concurrency, ..MemoryResult::default() };
        let (checked, wrong_slices, memory_gbps, launches, unconfirmed) = Default::default();
        Self { memory, checked, wrong_slices, memory_gbps, launches, unconfirmed, is_timed: true }
    }

    /// Tells whether it is the first wrong reading of its kind.
    pub fn add(&mut self, queue: &Queue, reading: Reading) -> bool {
        let is_first_wrong = match Key::of(reading.work) {
            None => self.add_memory(queue, &reading),
            Some((key, seed)) => self.add_launch(queue, key, seed, &reading),
        };
        self.unconfirmed.extend(is_first_wrong.then_some(reading));
        is_first_wrong
    }

    fn add_memory(&mut self, queue: &Queue, reading: &Reading) -> bool {
        let (Work::Fill { slice, pattern } | Work::Check { slice, pattern, .. }) = reading.work else { return false };
        let (memory, bytes) = (&mut self.memory, queue.claim.region(slice).bytes());
        // The short test is timed on the buffers that hold most of the memory.
        let counts = match memory.concurrency {
            Concurrency::Sustained => matches!(reading.work, Work::Check { alone: true, .. }),
            _ => bytes >= memory.free_bytes / 8,
        };
        if self.is_timed && counts && bytes >= SMALLEST_TIMED_BYTES {
            self.memory_gbps.push(stats::rounded(bytes as f64 / reading.seconds / 1e9));
        }
        if let Work::Check { .. } = reading.work {
            memory.checked_bytes += bytes;
            if self.checked.insert((slice, pattern.inverted)) && self.checked.contains(&(slice, !pattern.inverted)) {
                memory.covered_bytes += bytes;
            }
        }
        let Some(found) = reading.mismatches.clone().filter(|_| self.wrong_slices.insert(slice)) else { return false };
        if let Some(earlier) = &mut memory.corruption {
            earlier.wrong = earlier.wrong.saturating_add(found.wrong);
            earlier.bits |= found.bits;
            return false;
        }
        let first_offset_bytes = queue.claim.start_of(slice).saturating_add(found.first_offset_bytes);
        memory.corruption = Some(Corruption { first_offset_bytes, ..found });
        true
    }

    fn add_launch(&mut self, queue: &Queue, key: Key, seed: u64, reading: &Reading) -> bool {
        let launches = self.launches.entry(key).or_default();
        launches.visited.extend(reading.blocks.iter().filter_map(|block| block.sm));
        launches.results.launches += 1;
        launches.results.sms_visited = launches.visited.len() as u32;
        if let Key::OnEachSm(_) = key {
            launches.results.sms = queue.kernels.properties.sms;
        }
        if launches.results.launches == 1 {
            launches.hash = vote::majority(&reading.blocks);
        }
        if let Some(operations) = operations(reading).filter(|_| self.is_timed) {
            launches.tflops.push(stats::rounded(operations / reading.seconds / 1e12));
            let slowest = reading.blocks.iter().map(|block| block.cycles).max();
            slowest.into_iter().for_each(|cycles| launches.per_clock.push((operations / cycles as f64).round()));
        }
        let wrong = vote::wrong_blocks(&reading.blocks);
        if launches.results.wrong.is_some() || wrong.is_empty() && reading.mismatches.is_none() {
            return false;
        }
        let sms = wrong.iter().filter_map(|block| block.sm).sorted().dedup().collect();
        let mismatches = wrong.iter().find_map(|block| block.mismatches.clone()).or(reading.mismatches.clone());
        launches.results.wrong = Some(WrongLaunch { seed, sms, mismatches, ..WrongLaunch::default() });
        true
    }

    /// Takes in what the work of a wrong reading gave when it ran again.
    pub fn add_replay(&mut self, first: &Reading, replay: &Reading) {
        let Some((key, _)) = Key::of(first.work) else {
            self.memory.second_read = Some(match &replay.mismatches {
                None => SecondRead::Right,
                again if *again == first.mismatches => SecondRead::Same,
                Some(_) => SecondRead::Different,
            });
            return;
        };
        let Some(wrong) = self.launches.get_mut(&key).and_then(|it| it.results.wrong.as_mut()) else { return };
        let is_suspect = |sm: Option<u32>| wrong.sms.is_empty() || sm.is_some_and(|sm| wrong.sms.contains(&sm));
        let (there, elsewhere): (Vec<_>, Vec<_>) =
            vote::wrong_blocks(&replay.blocks).into_iter().partition(|block| is_suspect(block.sm));
        let has_reached = wrong.sms.is_empty() || replay.blocks.iter().any(|block| is_suspect(block.sm));
        wrong.replays += u32::from(has_reached);
        wrong.wrong_again += u32::from(!there.is_empty() || replay.mismatches.is_some());
        wrong.wrong_elsewhere += u32::from(!elsewhere.is_empty());
    }

    pub fn has_found_a_fault(&self) -> bool {
        self.memory.corruption.is_some() || self.launches.values().any(|it| it.results.wrong.is_some())
    }

    pub fn has_visited_all(&self, kernel: SmKernel) -> bool {
        self.launches.get(&Key::OnEachSm(kernel)).is_some_and(|it| it.results.is_complete())
    }

    pub fn results(&self, queue: &Queue) -> Vec<Fact> {
        let (mut memory, mut facts) =
            (MemoryResult { samples_gbps: self.memory_gbps.kept(), ..self.memory.clone() }, Vec::new());
        for (&key, launches) in &self.launches {
            let (format, workload) = match key {
                Key::OnEachSm(SmKernel::Shared) => {
                    memory.shared_bytes = queue.kernels.properties.shared_bytes_of_a_block.into();
                    memory.shared = launches.results.clone();
                    continue;
                }
                Key::OnEachSm(SmKernel::Checks(format)) => (format, Workload::Checks),
                Key::OnEachSm(SmKernel::Load) => (queue.kernels.load_format(), Workload::Load),
                Key::Products(format) => (format, Workload::Products),
            };
            facts.push(Fact::from(ArithmeticResult {
                gpu: memory.gpu,
                format,
                workload,
                concurrency: memory.concurrency,
                checked: launches.results.clone(),
                hash: launches.hash,
                samples_tflops: launches.tflops.kept(),
                samples_per_clock: launches.per_clock.kept(),
            }));
        }
        facts.push(memory.into());
        facts
    }
}

/// `None` for work that is not timed.
fn operations(reading: &Reading) -> Option<f64> {
    match reading.work {
        Work::OnEachSm { kernel: SmKernel::Load, steps, .. } => {
            Some(SmKernel::OPERATIONS_IN_A_STEP_OF_LOAD * f64::from(steps) * reading.blocks.len() as f64)
        }
        Work::Products { count, .. } => Some(OPERATIONS_IN_A_PRODUCT * f64::from(count)),
        Work::Fill { .. } | Work::Check { .. } | Work::OnEachSm { .. } => None,
    }
}
