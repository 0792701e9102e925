//! Launches of the kernels for copies, memory and collectives that `kernels/README.md` describes.

use std::time::Duration;

use super::api::Result;
use super::module::Argument::{self, U32, U64};
use super::module::{Function, Module};
use super::{Buffer, Context, Flag, Region, Stream};
use crate::model::{Corruption, Operation, Rank};

const PTX: &str = concat!(include_str!("../../../kernels/kernels.ptx"), "\0");

/// Loaded up front, since a lazy load behind a spinning gate can deadlock.
#[derive(Clone, Copy)]
pub struct Kernels {
    /// For a pattern and for its complement.
    fill: [Function; 2],
    check: [Function; 2],
    copy: Function,
    gate: Function,
    chain: Function,
    chase: Function,
    values_fill: Function,
    values_check: Function,
}

/// Words that are keyed by their address, or the complements of those words.
#[derive(Debug, Clone, Copy)]
pub struct Pattern {
    pub seed: u64,
    pub inverted: bool,
}

impl From<u64> for Pattern {
    fn from(seed: u64) -> Self {
        Self { seed, inverted: false }
    }
}

/// A run of one collective's values, from position `first` on.
#[derive(Debug, Clone, Copy)]
pub struct Values {
    pub operation: Operation,
    pub seed: u64,
    pub ranks: u32,
    /// Whose input; `None` for the reduction of all of them.
    pub rank: Option<Rank>,
    pub first: u64,
}

impl Values {
    fn arguments(self, region: Region) -> [Argument; 8] {
        let Operation { data_type, reduction, .. } = self.operation;
        let (count, rank) = (region.bytes() / data_type.bytes(), self.rank.map_or(u32::MAX, |rank| rank.0));
        [
            U64(region.address),
            U64(count),
            U64(self.first),
            U64(self.seed),
            U32(data_type as u32),
            U32(reduction as u32),
            U32(self.ranks),
            U32(rank),
        ]
    }
}

/// Where checks add up what they find wrong.
pub struct MismatchCounter(Buffer);

impl MismatchCounter {
    pub fn new(context: Context) -> Result<Self> {
        Buffer::on_device(context, size_of::<[u64; 3]>() as u64).map(Self)
    }

    pub fn clear(&self, stream: Stream) -> Result<()> {
        stream.set(self.0.all(), 0)
    }

    /// The stream that ran the checks must have been synchronised.
    pub fn read(&self) -> Result<Option<Corruption>> {
        self.0.all().read().map(corruption)
    }

    pub(super) fn address(&self) -> u64 {
        self.0.all().address
    }
}

pub(super) fn corruption([wrong, offset_complement, bits]: [u64; 3]) -> Option<Corruption> {
    (wrong > 0).then_some(Corruption { wrong, first_offset_bytes: !offset_complement, bits })
}

impl Kernels {
    pub fn load(context: Context) -> Result<Self> {
        let module = Module::load(context, PTX)?;
        let function = |name| module.function(name);
        Ok(Self {
            fill: [function("fc_fill")?, function("fc_fill_inverted")?],
            check: [function("fc_check")?, function("fc_check_inverted")?],
            copy: function("fc_copy")?,
            gate: function("fc_gate")?,
            chain: function("fc_chain")?,
            chase: function("fc_chase")?,
            values_fill: function("fc_values_fill")?,
            values_check: function("fc_values_check")?,
        })
    }

    pub fn fill(&self, stream: Stream, region: Region, pattern: impl Into<Pattern>) -> Result<()> {
        let Pattern { seed, inverted } = pattern.into();
        let arguments = [U64(region.address), U64(region.bytes()), U64(seed)];
        self.fill[usize::from(inverted)].launch(stream, region.bytes() / 16, arguments)
    }

    pub fn check(
        &self,
        stream: Stream,
        region: Region,
        pattern: impl Into<Pattern>,
        mismatches: &MismatchCounter,
    ) -> Result<()> {
        let Pattern { seed, inverted } = pattern.into();
        let arguments = [U64(region.address), U64(region.bytes()), U64(seed), U64(mismatches.address())];
        self.check[usize::from(inverted)].launch(stream, region.bytes().div_ceil(64), arguments)
    }

    pub fn copy(&self, stream: Stream, to: Region, from: Region) -> Result<()> {
        let to = to.part(0, from.bytes());
        self.copy.launch(stream, from.bytes() / 16, [U64(to.address), U64(from.address), U64(from.bytes())])
    }

    pub fn gate(&self, stream: Stream, flag: &Flag, timeout: Duration) -> Result<()> {
        self.gate.launch(stream, 1, [U64(flag.address()), U64(timeout.as_nanos() as u64)])
    }

    pub fn chain(&self, stream: Stream, region: Region, stride: u64) -> Result<()> {
        self.chain.launch(stream, region.bytes() / stride, [U64(region.address), U64(region.bytes()), U64(stride)])
    }

    /// `chain` must have been written by [`Kernels::chain`].
    pub fn chase(&self, stream: Stream, chain: Region, hops: u64, last: Region) -> Result<()> {
        self.chase.launch(stream, 1, [U64(chain.address), U64(hops), U64(last.part(0, 8).address)])
    }

    pub fn fill_values(&self, stream: Stream, region: Region, values: Values) -> Result<()> {
        self.values_fill.launch(stream, region.bytes().div_ceil(32), values.arguments(region))
    }

    pub fn check_values(
        &self,
        stream: Stream,
        region: Region,
        values: Values,
        mismatches: &MismatchCounter,
    ) -> Result<()> {
        let arguments = values.arguments(region).into_iter().chain([U64(mismatches.address())]);
        self.values_check.launch(stream, region.bytes().div_ceil(32), arguments)
    }
}
