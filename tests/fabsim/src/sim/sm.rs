//! The kernels that run one block on each SM, and the reports that they leave.

use std::sync::atomic::Ordering::SeqCst;

use super::compute::{self, Cost};
use super::contents::{self, Run, Source};
use super::memory::{Actor, Memory};
use crate::process::{node, reject};
use crate::spec::{Fault, Format, Kind, mix};

pub const REPORT_BYTES: u64 = 48;
const WRONG_BIT: u64 = 1 << 5;
const THREADS: u32 = 256;
/// About 3 µs.
const FORMAT_STEP_CYCLES: f64 = 5600.0;
const LOAD_STEP_OPERATIONS: f64 = (1 << 22) as f64;
/// A step goes over the shared memory four times, and an SM moves 128 bytes a cycle.
const SHARED_BYTES_PER_CYCLE: f64 = 32.0;
/// What a block costs before its first step.
const START_CYCLES: f64 = 900.0;
/// Each launch starts this many SMs after the one before it.
const SM_STRIDE: u64 = 41;

/// A launch's blocks, their threads and their dynamic shared memory.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Test {
    Shared,
    Format(Format),
    Load,
}

pub struct SmKernel {
    name: &'static str,
    test: Test,
    reports: u64,
    seed: u64,
    steps: u64,
    grid: Grid,
}

/// The reports of a launch in which every block had the same result.
#[derive(Clone, Copy, PartialEq)]
pub struct Reports {
    wrong: u32,
    /// Only shared memory has one.
    wrong_offset: Option<u32>,
    hash: u64,
    cycles: u64,
    sms: u16,
    first_sm: u16,
}

impl Reports {
    /// The blocks go down the SMs from `first_sm`, and round again.
    fn sm_of(&self, block: u64) -> u64 {
        let sms = self.sms as u64;
        (self.first_sm as u64 + sms - block % sms) % sms
    }

    fn words(&self, block: u64) -> [u64; 6] {
        let sm = self.sm_of(block);
        let (lowest, bits) = match self.wrong_offset {
            Some(offset) => (!(offset as u64), WRONG_BIT),
            None if self.wrong > 0 => (!0, 0),
            None => (0, 0),
        };
        [self.wrong as u64, lowest, bits, self.hash, sm << 32 | sm, self.cycles]
    }

    pub fn bytes(&self, block: u64) -> [u8; REPORT_BYTES as usize] {
        // SAFETY: any six words are 48 bytes. The hosts are little-endian, like the GPU.
        unsafe { std::mem::transmute(self.words(block)) }
    }
}

impl SmKernel {
    pub fn new(name: &'static str, [reports, seed, steps]: [u64; 3], grid: Grid) -> Self {
        let test = match name {
            "fc_sm_shared" => Test::Shared,
            "fc_sm_load" => Test::Load,
            "fc_sm_fp64" => Test::Format(Format::Fp64),
            "fc_sm_fp32" => Test::Format(Format::Fp32),
            "fc_sm_tf32" => Test::Format(Format::Tf32),
            "fc_sm_bf16" => Test::Format(Format::Bf16),
            "fc_sm_fp16" => Test::Format(Format::Fp16),
            "fc_sm_int8" => Test::Format(Format::Int8),
            "fc_sm_special" => Test::Format(Format::Special),
            _ => unreachable!("{name} has a signature, but no meaning"),
        };
        if grid.threads != THREADS {
            reject(format_args!("{name} needs blocks of {THREADS} threads, not {}", grid.threads));
        }
        if grid.shared_bytes <= node().chip.shared_bytes_per_sm() / 2 && !node().machine.forwarded {
            reject(format_args!("{name}: with {} bytes of shared memory, two blocks fit on an SM", grid.shared_bytes));
        }
        Self { name, test, reports, seed, steps, grid }
    }

    /// Returns its seconds, or `None` if it hangs.
    pub(super) fn run(&self, memory: &mut Memory, actor: Actor, noise: f64) -> Option<f64> {
        let (node, blocks) = (node(), u64::from(self.grid.blocks));
        let sms = node.machine.gpu.multiprocessors as u64;
        if !node.machine.forwarded && !memory.is_zeroed(self.reports, blocks * REPORT_BYTES) {
            reject(format_args!("{}: the reports were not zeroed", self.name));
        }
        let waves = blocks.div_ceil(sms);
        let spent = compute::spend(actor.gpu, self.cost(waves as f64), noise)?;
        let launch = node.shared.gpus[actor.gpu].sm_launches.fetch_add(1, SeqCst);
        let first_sm = ((mix(&[node.scenario.seed, actor.gpu as u64]) >> 1) + SM_STRIDE * launch) % sms;
        let healthy = Reports {
            wrong: 0,
            wrong_offset: None,
            hash: self.hash(),
            cycles: spent.cycles.div_ceil(waves),
            sms: sms as u16,
            first_sm: first_sm as u16,
        };
        let mut runs = vec![Run::new(Source::Reports(healthy), blocks * REPORT_BYTES)];
        let kind = if self.test == Test::Shared { Kind::BadSharedMemory } else { Kind::WrongArithmetic };
        for (index, fault) in node.faults_in_force(kind).filter(|(_, fault)| self.is_hit(fault, actor.gpu)) {
            let first = fault.sm.map_or(0, |sm| (first_sm + sms - sm) % sms);
            if first >= blocks || !node.count_showing(index) {
                continue;
            }
            let wrong = Run::new(Source::Reports(self.spoil(healthy, fault)), blocks * REPORT_BYTES);
            if fault.sm.is_none() {
                runs = vec![wrong];
                continue;
            }
            for start in (first..blocks).step_by(sms as usize).map(|block| block * REPORT_BYTES) {
                contents::overwrite(&mut runs, start, &[wrong.slice(start, REPORT_BYTES)]);
            }
        }
        memory.write(self.reports, &runs, actor);
        Some(spent.seconds)
    }

    fn cost(&self, waves: f64) -> Cost {
        let (node, steps) = (node(), self.steps as f64);
        let cycles = |step: f64| Cost::Cycles(waves * (START_CYCLES + steps * step));
        match self.test {
            Test::Shared => cycles(f64::from(self.grid.shared_bytes) / SHARED_BYTES_PER_CYCLE),
            Test::Format(_) => cycles(FORMAT_STEP_CYCLES),
            Test::Load => {
                let rate_of_sm = node.chip.mma_tflops * 1e12 / f64::from(node.machine.gpu.multiprocessors);
                Cost::TensorSeconds(waves * steps * LOAD_STEP_OPERATIONS / rate_of_sm)
            }
        }
    }

    fn hash(&self) -> u64 {
        let kernel = match self.test {
            Test::Shared => return 0,
            Test::Format(format) => format as u64,
            Test::Load => u64::MAX,
        };
        mix(&[kernel, self.seed, self.steps, node().machine.gpu.architecture as u64])
    }

    fn is_hit(&self, fault: &Fault, gpu: usize) -> bool {
        let has_format = match self.test {
            Test::Shared => true,
            Test::Format(format) => fault.spoils(format),
            Test::Load if Format::Bf16.is_on(&node().machine.gpu) => fault.spoils(Format::Bf16),
            Test::Load => fault.spoils(Format::Fp16),
        };
        has_format && self.steps > 0 && fault.targets().has(gpu)
    }

    /// A bad SM gives the same wrong result each time that it gets the same work.
    fn spoil(&self, healthy: Reports, fault: &Fault) -> Reports {
        let (hash, wrong) = (mix(&[healthy.hash, fault.sm.unwrap_or(u64::MAX)]), self.steps as u32);
        match self.test {
            Test::Shared => Reports { wrong, wrong_offset: Some(self.grid.shared_bytes / 64 * 40), ..healthy },
            Test::Format(_) if fault.only_random != Some(true) => Reports { hash, wrong, ..healthy },
            Test::Format(_) | Test::Load => Reports { hash, ..healthy },
        }
    }
}
