//! All of a GPU's free memory, cut into slices.

use crate::sys::cuda::{Buffer, Context, Region, Result};

/// The driver's page size.
const PAGE: u64 = 2 << 20;
/// Left for what the driver and this worker allocate on the way.
const RESERVE: u64 = 128 << 20;
const SMALLEST_BUFFER: u64 = 64 << 20;
/// Enough for the products, the copies and the adapters.
const ROOM_FOR_OTHERS: u64 = 3 << 30;

#[derive(Default)]
pub struct Claim {
    buffers: Vec<Buffer>,
    slices: Vec<Slice>,
}

struct Slice {
    buffer: usize,
    offset: u64,
    bytes: u64,
}

impl Claim {
    /// Gives at least `slices` slices, unless no memory is free. Free memory may be in pieces, so a refusal only halves
    /// the next request.
    pub fn take(context: Context, free_bytes: u64, slices: u64) -> Result<Self> {
        let mut left = free_bytes.saturating_sub(RESERVE) / PAGE * PAGE;
        let (mut buffers, mut request) = (Vec::new(), left.min(ROOM_FOR_OTHERS));
        while request >= SMALLEST_BUFFER {
            match Buffer::on_device(context, request) {
                Ok(buffer) => {
                    buffers.push(buffer);
                    left -= request;
                    request = left;
                }
                Err(error) if error.is_shortage() => request = request / 2 / PAGE * PAGE,
                Err(error) => return Err(error),
            }
        }
        let total: u64 = buffers.iter().map(|buffer| buffer.all().bytes()).sum();
        let size = (total / slices / PAGE * PAGE).max(PAGE);
        let cut = |(buffer, memory): (usize, &Buffer)| {
            let end = memory.all().bytes();
            (0..end).step_by(size as usize).map(move |offset| Slice { buffer, offset, bytes: size.min(end - offset) })
        };
        Ok(Self { slices: buffers.iter().enumerate().flat_map(cut).collect(), buffers })
    }

    /// Frees only what later work needs. The driver clears what is freed, at about 330 GB/s on an H100, and no copy can be
    /// timed until it has done so. NCCL's start-up can hide that wait.
    pub fn make_room(&mut self) {
        let mut freed = 0;
        self.slices.clear();
        self.buffers.retain(|buffer| {
            let is_kept = freed >= ROOM_FOR_OTHERS;
            freed += buffer.all().bytes();
            is_kept
        });
    }

    pub fn slices(&self) -> usize {
        self.slices.len()
    }

    pub fn region(&self, slice: usize) -> Region<'_> {
        let Slice { buffer, offset, bytes } = self.slices[slice];
        self.buffers[buffer].all().part(offset, bytes)
    }

    /// The bytes of the slices before this one.
    pub fn start_of(&self, slice: usize) -> u64 {
        self.slices[..slice].iter().map(|slice| slice.bytes).sum()
    }
}
