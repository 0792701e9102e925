//! Buffers: where they are, what they hold and who has touched them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::cells::Cells;
use super::contents::{self, Run, Source, UNINITIALISED};
use super::pieces::Pieces;
use super::{Knowledge, Stamp};
use crate::node::Place;
use crate::process::{node, reject};

/// Host memory up to this size holds real bytes. Larger buffers are symbolic, and the CPU cannot touch them.
pub const REAL_BYTES_LIMIT: u64 = 256 << 10;
/// Far from anything that the process has mapped. Addresses are never used twice.
const DEVICE_ADDRESSES: Range<u64> = 0x1000_0000_0000..0x5000_0000_0000;
const GUARD_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Read,
    Write,
    /// Atomic additions, which need no order among themselves.
    Add,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Access {
    pub address: u64,
    pub bytes: u64,
    pub mode: Mode,
}

impl Access {
    pub fn new(address: u64, bytes: u64, mode: Mode) -> Self {
        Self { address, bytes, mode }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.address.max(other.address)
            < self.address.saturating_add(self.bytes).min(other.address.saturating_add(other.bytes))
    }
}

pub struct Buffer {
    pub start: u64,
    pub bytes: u64,
    pub place: Place,
    /// The GPU whose context made it.
    pub owner: usize,
    pub freed: bool,
    /// It came from `ncclMemAlloc`.
    pub is_nccls: bool,
    /// The adapters' memory regions in it, and the communicators' registrations.
    pub registrations: usize,
    /// RDMA writes that the GPU may not see yet.
    pub unflushed: Vec<Access>,
    runs: Pieces,
    cells: Cells,
    /// What a GPU whose writes were dropped believes the buffer to hold.
    belief: Option<(usize, Pieces)>,
    /// Work that the host has not yet waited for, and the call that enqueued it.
    pending: Vec<(Access, Stamp, &'static str)>,
    /// Some of that work is in different streams.
    is_shared: bool,
}

impl Buffer {
    pub fn holds_real_bytes(&self) -> bool {
        matches!(self.place, Place::Host { .. }) && self.bytes <= REAL_BYTES_LIMIT
    }

    pub fn pending_calls(&self, host: &Knowledge) -> impl Iterator<Item = &'static str> {
        self.pending.iter().filter(|(_, stamp, _)| !host.covers(*stamp)).map(|(.., call)| *call)
    }

    /// Work that the host has not waited for, and that an adapter's `access` would race with.
    pub fn conflicting_call(&self, access: &Access, host: &Knowledge) -> Option<&'static str> {
        let conflicts =
            |other: &Access| other.overlaps(access) && (other.mode, access.mode) != (Mode::Read, Mode::Read);
        self.pending.iter().find(|(other, stamp, _)| conflicts(other) && !host.covers(*stamp)).map(|(.., call)| *call)
    }

    pub fn read_by_adapter(&self, address: u64, bytes: u64) -> Vec<Run> {
        self.cells.read(address - self.start, self.runs.read(address - self.start, bytes))
    }

    pub fn write(&mut self, address: u64, runs: &[Run]) {
        for view in [&mut self.runs].into_iter().chain(self.belief.as_mut().map(|(_, runs)| runs)) {
            view.write(address - self.start, runs);
        }
    }
}

/// Who is reading or writing.
#[derive(Clone, Copy)]
pub struct Actor {
    pub gpu: usize,
    pub stamp: Stamp,
}

#[derive(Default)]
pub struct Memory {
    buffers: BTreeMap<u64, Buffer>,
    device_bytes_used: u64,
    /// Writes to real bytes, which the CPU sees only once it has waited for them.
    unseen: Vec<(Stamp, u64, Vec<u8>)>,
}

/// Writes to the process's own memory, unless a real GPU does so.
pub unsafe fn write_host(address: u64, bytes: &[u8]) {
    if !node().machine.forwarded {
        // SAFETY: the caller vouches for the range.
        unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
    }
}

pub unsafe fn read_host(address: u64, bytes: u64) -> Vec<Run> {
    // SAFETY: the caller vouches for the range.
    contents::from_bytes(unsafe { std::slice::from_raw_parts(address as *const u8, bytes as usize) })
}

impl Memory {
    pub fn new_device_address(&mut self, bytes: u64) -> u64 {
        let address = DEVICE_ADDRESSES.start + self.device_bytes_used;
        self.device_bytes_used += bytes.next_multiple_of(GUARD_BYTES) + GUARD_BYTES;
        address
    }

    pub fn add(&mut self, start: u64, bytes: u64, place: Place, owner: usize) {
        // A real driver does use addresses again.
        self.buffers.retain(|_, old| !old.freed || old.start >= start + bytes || old.start + old.bytes <= start);
        let runs = Pieces::new(Run::filled(UNINITIALISED, bytes));
        self.buffers.insert(
            start,
            Buffer {
                start,
                bytes,
                place,
                owner,
                freed: false,
                is_nccls: false,
                registrations: 0,
                unflushed: Vec::new(),
                runs,
                cells: Cells::default(),
                belief: None,
                pending: Vec::new(),
                is_shared: false,
            },
        );
    }

    /// Adds a buffer that lies in the GPU's physical memory from `first` on, wherever there is room.
    pub fn add_on_gpu(&mut self, start: u64, bytes: u64, gpu: usize, first: u64) {
        let others = self.buffers.values().filter(|buffer| !buffer.freed && buffer.place == Place::Gpu(gpu));
        let cells = Cells::place(gpu, bytes, first, others.map(|buffer| &buffer.cells));
        self.add(start, bytes, Place::Gpu(gpu), gpu);
        self.buffer_mut(start).cells = cells;
    }

    pub fn live(&mut self) -> impl Iterator<Item = &mut Buffer> {
        self.buffers.values_mut().filter(|buffer| !buffer.freed)
    }

    /// `None` for pageable host memory.
    pub fn locate(&self, address: u64, bytes: u64, call: &str) -> Option<&Buffer> {
        let below = self.buffers.range(..=address).next_back().map(|(_, buffer)| buffer);
        let Some(buffer) = below.filter(|buffer| address - buffer.start < buffer.bytes) else {
            if DEVICE_ADDRESSES.contains(&address) || address == 0 {
                reject(format_args!("{call}: {address:#x} is out of bounds of every buffer"));
            }
            return None;
        };
        if buffer.freed {
            reject(format_args!("{call}: uses the buffer at {:#x} after it was freed", buffer.start));
        }
        let offset = address - buffer.start;
        if bytes > buffer.bytes - offset {
            reject(format_args!(
                "{call}: {bytes} bytes at offset {offset} are out of bounds of a buffer of {}",
                buffer.bytes
            ));
        }
        Some(buffer)
    }

    pub fn buffer(&self, address: u64, bytes: u64, call: &str) -> &Buffer {
        self.locate(address, bytes, call)
            .unwrap_or_else(|| reject(format_args!("{call}: {address:#x} is neither device nor pinned memory")))
    }

    pub fn buffer_mut(&mut self, address: u64) -> &mut Buffer {
        self.buffers.range_mut(..=address).next_back().expect("the address was checked when the work was enqueued").1
    }

    /// Notes that `call` enqueued an access, which must come after every one that it conflicts with.
    pub fn touch(&mut self, access: Access, stamp: Stamp, stream: &Knowledge, host: &Knowledge, call: &'static str) {
        if access.bytes == 0 {
            return;
        }
        self.buffer(access.address, access.bytes, call);
        let buffer = self.buffer_mut(access.address);
        if access.mode == Mode::Read && buffer.unflushed.iter().any(|written| written.overlaps(&access)) {
            reject(format_args!("{call} reads what an RDMA write brought, before an RDMA read has flushed it"));
        }
        let continues = |(_, first, _): &(_, Stamp, _)| first.stream == stamp.stream && !host.covers(*first);
        if !buffer.is_shared && !buffer.holds_real_bytes() && buffer.pending.first().is_some_and(continues) {
            // One stream orders its own work, so a long series of calls needs no search.
            return buffer.pending.push((access, stamp, call));
        }
        buffer.pending.retain(|(_, stamp, _)| !host.covers(*stamp));
        buffer.is_shared = buffer.pending.iter().any(|(_, other, _)| other.stream != stamp.stream);
        let mut is_untouched = true;
        for (earlier, earlier_stamp, earlier_call) in
            buffer.pending.iter().filter(|(earlier, ..)| earlier.overlaps(&access))
        {
            is_untouched = false;
            let conflicts = earlier.mode != access.mode || access.mode == Mode::Write;
            if conflicts && earlier_stamp.stream != stamp.stream && !stream.covers(*earlier_stamp) {
                match call.starts_with("cuMemcpyDtoH") {
                    true => reject(format_args!(
                        "{call} reads a result of {earlier_call} before its stream was synchronised"
                    )),
                    false => reject(format_args!(
                        "two streams touch one buffer with nothing ordering them: {earlier_call}, then {call}"
                    )),
                }
            }
        }
        buffer.pending.retain(|(old, old_stamp, _)| old_stamp.stream != stamp.stream || *old != access);
        buffer.pending.push((access, stamp, call));
        if is_untouched && access.mode == Mode::Write && buffer.holds_real_bytes() {
            // A CPU that looks too early must not find an old result, which could pass for the new one.
            // SAFETY: the range is inside a live pinned buffer.
            unsafe { write_host(access.address, &vec![UNINITIALISED; access.bytes as usize]) };
        }
    }

    pub fn read(&mut self, address: u64, bytes: u64, by: Actor) -> Vec<Run> {
        if bytes == 0 {
            return Vec::new();
        }
        let buffer = self.buffer_mut(address);
        if !buffer.holds_real_bytes() {
            let believed = buffer.belief.as_ref().filter(|(gpu, _)| *gpu == by.gpu);
            let (runs, offset) = (believed.map_or(&buffer.runs, |(_, runs)| runs), address - buffer.start);
            return buffer.cells.read(offset, runs.read(offset, bytes));
        }
        // SAFETY: the range is inside a live pinned buffer.
        let mut runs = unsafe { read_host(address, bytes) };
        for (_, at, written) in &self.unseen {
            let (start, end) = (address.max(*at), (address + bytes).min(at + written.len() as u64));
            if start < end {
                contents::overwrite(
                    &mut runs,
                    start - address,
                    &contents::from_bytes(&written[(start - at) as usize..(end - at) as usize]),
                );
            }
        }
        runs
    }

    /// Whether zeros were written to this device memory, whatever a bad cell makes of them.
    pub fn is_zeroed(&mut self, address: u64, bytes: u64) -> bool {
        let buffer = self.buffer_mut(address);
        buffer.runs.read(address - buffer.start, bytes).iter().all(|run| run.source == Source::Bytes(0))
    }

    pub fn write(&mut self, address: u64, runs: &[Run], by: Actor) {
        if runs.is_empty() {
            return;
        }
        let buffer = self.buffer_mut(address);
        if buffer.holds_real_bytes() {
            return self.unseen.push((by.stamp, address, contents::to_bytes(runs)));
        }
        buffer.write(address, runs);
    }

    /// A write that only the writer will ever read back.
    pub fn lose_write(&mut self, address: u64, runs: &[Run], by: Actor) {
        let buffer = self.buffer_mut(address);
        let mut believed = buffer
            .belief
            .take()
            .filter(|(gpu, _)| *gpu == by.gpu)
            .map_or_else(|| buffer.runs.clone(), |(_, runs)| runs);
        believed.write(address - buffer.start, runs);
        buffer.belief = Some((by.gpu, believed));
    }

    pub fn show_to_host(&mut self, host: &Knowledge) {
        for (_, address, bytes) in self.unseen.extract_if(.., |(stamp, ..)| host.covers(*stamp)) {
            // SAFETY: a pinned buffer is not freed while work on it is pending.
            unsafe { write_host(address, &bytes) };
        }
    }
}
