//! Moves a request's data: real bytes for host memory, in this process or another, and runs for symbolic memory.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::directory::{Process, RegionRecord};
use super::path::Connection;
use crate::node::Wire;
use crate::process::{node, reject};
use crate::sim::contents;
use crate::sim::memory::{Access, Mode, REAL_BYTES_LIMIT, read_host, write_host};
use crate::sim::sim;
use crate::spec::{Architecture, Gpus, mix};

/// Smaller transfers probe a path or flush it, so the faults that are aimed at traffic spare them.
const TRAFFIC_BYTES: u64 = 4096;
const CALL: &str = "ibv_post_send";

#[derive(Clone, Copy)]
pub struct Side {
    pub process: &'static Process,
    pub region: RegionRecord,
    pub address: u64,
}

pub struct Transfer {
    pub connection: Connection,
    pub near: Side,
    pub far: Side,
    pub bytes: u64,
    pub is_read: bool,
}

impl Transfer {
    pub fn is_traffic(&self) -> bool {
        self.bytes >= TRAFFIC_BYTES
    }

    pub fn gpus(&self) -> Gpus {
        Gpus::of(self.near.region.gpu.iter().chain(self.far.region.gpu.iter()))
    }

    fn source_and_target(&self) -> (Side, Side) {
        if self.is_read { (self.far, self.near) } else { (self.near, self.far) }
    }

    fn is_symbolic(&self) -> bool {
        self.near.region.is_symbolic || self.far.region.is_symbolic
    }

    /// Rejects a transfer that races with a GPU, or that fabsim cannot carry out.
    pub fn check(&self) {
        let (from, to) = self.source_and_target();
        let is_local = self.far.process.is_own();
        if self.is_symbolic() && !is_local {
            reject("ibv_post_send: between processes, fabsim moves only host memory that holds real bytes");
        } else if from.region.is_symbolic != to.region.is_symbolic && self.bytes > REAL_BYTES_LIMIT {
            reject(format_args!("{CALL}: only {REAL_BYTES_LIMIT} bytes can pass between real and symbolic memory"));
        }
        let accesses = [(from, Mode::Read), (to, Mode::Write)]
            .map(|(side, mode)| side.process.is_own().then(|| Access::new(side.address, self.bytes, mode)));
        if let [Some(source), Some(target)] = &accesses
            && source.overlaps(target)
        {
            reject("ibv_post_send: the source and the destination overlap");
        }
        let sim = sim();
        for access in accesses.iter().flatten() {
            let buffer = sim.memory.locate(access.address, access.bytes, CALL);
            if let Some(user) = buffer.and_then(|buffer| buffer.conflicting_call(access, &sim.host)) {
                reject(format_args!("{CALL} touches memory of {user} before its stream was synchronised"));
            }
        }
    }

    /// Says whether the far process was still there.
    pub fn carry_out(&self) -> bool {
        static CORRUPTED: AtomicU64 = AtomicU64::new(0);
        let gpus = self.gpus();
        if self.is_traffic() {
            node().note_traffic(gpus, gpus, Wire::Pcie, self.bytes);
            self.far.process.node.note_traffic(gpus, gpus, Wire::None, 0);
        }
        if !self.connection.is_loopback() {
            let [near, far] = self.connection.0;
            let (from, to) = if self.is_read { (far, near) } else { (near, far) };
            from.node.note_packets(from.port, self.bytes, 0);
            to.node.note_packets(to.port, 0, self.bytes);
        }
        // The bit is another one each time, so that a write and its read-back do not cancel out.
        let flip = (self.is_traffic() && self.connection.corrupts(gpus)).then(|| {
            let bit = mix(&[node().host.into(), CORRUPTED.fetch_add(1, SeqCst)]) % (8 * self.bytes);
            (bit / 8, 1 << (bit % 8))
        });
        if self.is_symbolic() {
            self.move_runs(flip);
            return true;
        }
        let (from, to) = self.source_and_target();
        copy(from, to, self.bytes)
            && flip.is_none_or(|(offset, mask)| {
                let mut byte = 0u8;
                let scratch = Side { address: &raw mut byte as u64, ..self.near };
                let target = Side { address: to.address + offset, ..to };
                let was_read = copy(target, scratch, 1);
                // SAFETY: the address is that of `byte`.
                unsafe { *(scratch.address as *mut u8) ^= mask };
                was_read && copy(scratch, target, 1)
            })
    }

    fn move_runs(&self, flip: Option<(u64, u8)>) {
        let ((from, to), memory) = (self.source_and_target(), &mut sim().memory);
        let mut runs = match from.region.is_symbolic {
            true => memory.buffer_mut(from.address).read_by_adapter(from.address, self.bytes),
            // SAFETY: the range is registered memory of this process.
            false => unsafe { read_host(from.address, self.bytes) },
        };
        if let Some((offset, mask)) = flip {
            contents::flip_bits(&mut runs, offset, mask);
        }
        match to.region.is_symbolic {
            true => memory.buffer_mut(to.address).write(to.address, &runs),
            // SAFETY: as above.
            false => unsafe { write_host(to.address, &contents::to_bytes(&runs)) },
        }
        // Before Hopper, and with Data Direct, a GPU is sure to see incoming writes only after a read behind them.
        let far = self.far.region;
        if far.gpu.count() > 0 && (far.is_data_direct || node().machine.gpu.architecture < Architecture::Hopper) {
            let unflushed = &mut memory.buffer_mut(self.far.address).unflushed;
            match self.is_read {
                true => unflushed.clear(),
                false => unflushed.push(Access::new(to.address, self.bytes, Mode::Write)),
            }
        }
    }
}

/// At most one side is another process's. Says whether that process and its memory were still there.
fn copy(from: Side, to: Side, bytes: u64) -> bool {
    let range = |side: Side| libc::iovec { iov_base: side.address as *mut _, iov_len: bytes as usize };
    // SAFETY: this process's ranges are registered memory, and the kernel checks the other's.
    let copied = unsafe {
        match (from.process.is_own(), to.process.is_own()) {
            (true, true) => {
                (to.address as *mut u8).copy_from(from.address as *const u8, bytes as usize);
                return true;
            }
            (true, false) => libc::process_vm_writev(to.process.pid, &range(from), 1, &range(to), 1, 0),
            (false, _) => libc::process_vm_readv(from.process.pid, &range(to), 1, &range(from), 1, 0),
        }
    };
    let error = io::Error::last_os_error();
    if copied < 0 && !matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EFAULT)) {
        reject(format_args!("this host does not let fabsim copy between processes: {error}"));
    }
    copied as u64 == bytes
}
