//! Launches of the kernels that `kernels/README.md` describes.

use std::ffi::{CStr, c_void};
use std::time::Duration;

use cudarc::driver::sys::CUfunction;

use super::api::{Result, call};
use super::{Buffer, Context, Flag, Region, Stream};
use crate::model::{Corruption, Operation, Rank};

const PTX: &str = concat!(include_str!("../../../kernels/kernels.ptx"), "\0");
const BLOCK: u64 = 256;
/// Beyond this a kernel's own loop is cheaper than more blocks.
const MAX_BLOCKS: u64 = 1 << 22;

enum Argument {
    U64(u64),
    U32(u32),
}
use Argument::{U32, U64};

/// Loaded up front, since a lazy load behind a spinning gate can deadlock.
#[derive(Clone, Copy)]
pub struct Kernels {
    fill: CUfunction,
    check: CUfunction,
    copy: CUfunction,
    gate: CUfunction,
    chain: CUfunction,
    chase: CUfunction,
    values_fill: CUfunction,
    values_check: CUfunction,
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
        let [wrong, offset_complement, bits] = self.0.all().read()?;
        Ok((wrong > 0).then_some(Corruption { wrong, first_offset_bytes: !offset_complement, bits }))
    }
}

impl Kernels {
    pub fn load(context: Context) -> Result<Self> {
        context.make_current()?;
        let mut module = std::ptr::null_mut();
        // SAFETY: the PTX ends in a NUL. The module is never unloaded.
        unsafe { call!(cuModuleLoadData(&mut module, PTX.as_ptr().cast())) }?;
        let function = |name: &CStr| {
            let mut function = std::ptr::null_mut();
            // SAFETY: the pointer is to a live handle, and the name is a C string.
            unsafe { call!(cuModuleGetFunction(&mut function, module, name.as_ptr())) }.map(|()| function)
        };
        Ok(Self {
            fill: function(c"fc_fill")?,
            check: function(c"fc_check")?,
            copy: function(c"fc_copy")?,
            gate: function(c"fc_gate")?,
            chain: function(c"fc_chain")?,
            chase: function(c"fc_chase")?,
            values_fill: function(c"fc_values_fill")?,
            values_check: function(c"fc_values_check")?,
        })
    }

    pub fn fill(&self, stream: Stream, region: Region, seed: u64) -> Result<()> {
        launch(self.fill, stream, region.bytes() / 16, [U64(region.address), U64(region.bytes()), U64(seed)])
    }

    pub fn check(&self, stream: Stream, region: Region, seed: u64, mismatches: &MismatchCounter) -> Result<()> {
        launch(
            self.check,
            stream,
            region.bytes().div_ceil(64),
            [U64(region.address), U64(region.bytes()), U64(seed), U64(mismatches.0.all().address)],
        )
    }

    pub fn copy(&self, stream: Stream, to: Region, from: Region) -> Result<()> {
        let to = to.part(0, from.bytes());
        launch(self.copy, stream, from.bytes() / 16, [U64(to.address), U64(from.address), U64(from.bytes())])
    }

    pub fn gate(&self, stream: Stream, flag: &Flag, timeout: Duration) -> Result<()> {
        launch(self.gate, stream, 1, [U64(flag.address()), U64(timeout.as_nanos() as u64)])
    }

    pub fn chain(&self, stream: Stream, region: Region, stride: u64) -> Result<()> {
        launch(self.chain, stream, region.bytes() / stride, [U64(region.address), U64(region.bytes()), U64(stride)])
    }

    /// `chain` must have been written by [`Kernels::chain`].
    pub fn chase(&self, stream: Stream, chain: Region, hops: u64, last: Region) -> Result<()> {
        launch(self.chase, stream, 1, [U64(chain.address), U64(hops), U64(last.part(0, 8).address)])
    }

    pub fn fill_values(&self, stream: Stream, region: Region, values: Values) -> Result<()> {
        launch(self.values_fill, stream, region.bytes().div_ceil(32), values.arguments(region))
    }

    pub fn check_values(
        &self,
        stream: Stream,
        region: Region,
        values: Values,
        mismatches: &MismatchCounter,
    ) -> Result<()> {
        let arguments = values.arguments(region).into_iter().chain([U64(mismatches.0.all().address)]);
        launch(self.values_check, stream, region.bytes().div_ceil(32), arguments)
    }
}

fn launch(
    function: CUfunction,
    stream: Stream,
    threads: u64,
    arguments: impl IntoIterator<Item = Argument>,
) -> Result<()> {
    if threads == 0 {
        return Ok(());
    }
    let mut arguments: Vec<Argument> = arguments.into_iter().collect();
    let mut pointers: Vec<*mut c_void> = arguments
        .iter_mut()
        .map(|argument| match argument {
            U64(value) => std::ptr::from_mut(value).cast(),
            U32(value) => std::ptr::from_mut(value).cast(),
        })
        .collect();
    let (blocks, block) = (threads.div_ceil(BLOCK).min(MAX_BLOCKS) as u32, threads.min(BLOCK) as u32);
    stream.context.make_current()?;
    // SAFETY: each caller passes its kernel's arguments, with addresses and sizes that come from checked regions.
    unsafe {
        call!(cuLaunchKernel(
            function,
            blocks,
            1,
            1,
            block,
            1,
            1,
            0,
            stream.handle,
            pointers.as_mut_ptr(),
            std::ptr::null_mut()
        ))
    }
}
