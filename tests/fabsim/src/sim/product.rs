//! Matrix products, which are symbolic: the operands, the product that cuBLASLt makes of them, and its check.

use super::compute::{self, Cost};
use super::contents::{self, MEANINGLESS, Mismatches, Run, Source};
use super::memory::{Actor, Memory};
use crate::process::{node, reject};
use crate::spec::{Format, Kind};

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    A,
    B,
    Sums,
    Product,
    NegatedProduct,
}

/// The operands that one seed gives.
#[derive(Clone, Copy, PartialEq)]
pub struct Operands {
    pub seed: u64,
    pub n: u32,
    pub format: Format,
}

impl Operands {
    /// From a kernel's arguments, where `dtype` is NCCL's number.
    pub fn new(kernel: &str, seed: u64, n: u64, dtype: u64) -> Self {
        let format = match dtype {
            9 => Format::Bf16,
            10 => Format::Fp8,
            _ => reject(format_args!("{kernel}: dtype {dtype} is neither bf16 nor e4m3")),
        };
        if n == 0 || !n.is_multiple_of(256) {
            reject(format_args!("{kernel}: n is {n}, which is no positive multiple of 256"));
        }
        Self { seed, n: n as u32, format }
    }

    pub fn run(self, part: Part) -> Run {
        let n = u64::from(self.n);
        let bytes = match part {
            Part::A | Part::B => (n * n).saturating_mul(if self.format == Format::Fp8 { 1 } else { 2 }),
            Part::Sums => 4 * n,
            Part::Product | Part::NegatedProduct => (n * n).saturating_mul(4),
        };
        Run::new(Source::Matrix(self, part), bytes)
    }

    /// Counts the columns of `product` that are not those of `part`. With wrong `sums`, that is all of them.
    pub fn check(self, part: Part, product: &[Run], sums: &[Run]) -> Mismatches {
        let (expected, column_bytes) = (self.run(part), 4 * u64::from(self.n));
        let has_sums = sums == [self.run(Part::Sums)];
        let (mut found, mut start, mut next_column) = (Mismatches::default(), 0, 0);
        for run in product {
            if !has_sums || *run != expected.slice(start, run.len) {
                let (first, end) = ((start / column_bytes).max(next_column), (start + run.len).div_ceil(column_bytes));
                found.wrong += end - first;
                found.first.get_or_insert((first * column_bytes, 0));
                next_column = end;
            }
            start += run.len;
        }
        found
    }
}

/// `d = transpose(a) * b`, or its negation.
pub struct Matmul {
    pub a: u64,
    pub b: u64,
    pub d: u64,
    pub n: u32,
    pub format: Format,
    pub is_negated: bool,
}

impl Matmul {
    pub fn bytes(&self, part: Part) -> u64 {
        self.operands(0).run(part).len
    }

    fn operands(&self, seed: u64) -> Operands {
        Operands { seed, n: self.n, format: self.format }
    }

    /// Returns its seconds, or `None` if it hangs.
    pub(super) fn run(&self, memory: &mut Memory, actor: Actor, noise: f64) -> Option<f64> {
        let node = node();
        let tflops = if self.format == Format::Fp8 { node.chip.fp8_tflops } else { node.chip.bf16_tflops };
        let cost = Cost::TensorSeconds(2.0 * f64::from(self.n).powi(3) / (tflops * 1e12));
        let spent = compute::spend(actor.gpu, cost, noise)?;
        let bytes = self.bytes(Part::Product);
        let mut runs = vec![self.product(memory, actor).unwrap_or(Run::filled(MEANINGLESS, bytes))];
        for (index, fault) in node.faults_in_force(Kind::WrongArithmetic) {
            let is_hit = fault.targets().has(actor.gpu) && fault.spoils(self.format) && fault.only_random != Some(true);
            match is_hit && node.count_showing(index) {
                true if fault.sm.is_some() => contents::flip_one_bit(&mut runs),
                true => runs = vec![Run::filled(MEANINGLESS, bytes)],
                false => {}
            }
        }
        memory.write(self.d, &runs, actor);
        Some(spent.seconds)
    }

    /// `None` unless the two inputs are the whole operands of one seed.
    fn product(&self, memory: &mut Memory, actor: Actor) -> Option<Run> {
        let bytes = self.bytes(Part::A);
        let (a, b) = (memory.read(self.a, bytes, actor), memory.read(self.b, bytes, actor));
        let Source::Matrix(Operands { seed, .. }, _) = a[0].source else { return None };
        let operands = self.operands(seed);
        let part = if self.is_negated { Part::NegatedProduct } else { Part::Product };
        (a == [operands.run(Part::A)] && b == [operands.run(Part::B)]).then(|| operands.run(part))
    }
}
