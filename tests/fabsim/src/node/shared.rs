//! The counters that a node's processes share. They live in a mapped file, so they survive any way of dying.

use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use crate::os::Mapping;
use crate::spec::{MAX_FAULTS, MAX_GPUS, MAX_NICS};

#[repr(C)]
pub struct Counters {
    /// One for each of the node's tasks.
    pub command_pids: [AtomicI32; MAX_GPUS],
    pub contexts: AtomicU64,
    /// Modelled picoseconds: of GPU work alone, and with start-up and teardown.
    pub gpu_time: AtomicU64,
    pub total_time: AtomicU64,
    /// Real time under load.
    pub load_ns: AtomicU64,
    pub last_load_ns: AtomicU64,
    /// The most that a process had registered with one adapter at once.
    pub registered_bytes: AtomicU64,
    pub ports: [PortCounters; MAX_NICS],
    pub gpus: [GpuCounters; MAX_GPUS],
    pub faults: [FaultCounters; MAX_FAULTS],
    processes: [Process; 256],
}

#[repr(C)]
pub struct GpuCounters {
    pub nvlink_bytes: AtomicU64,
    pub pcie_bytes: AtomicU64,
    pub last_load_ns: AtomicU64,
    pub sm_launches: AtomicU64,
    pub wedged: AtomicBool,
    pub fell_off: AtomicBool,
    pub power: PowerCounters,
}

/// The times are real, except for `work_ns`.
#[repr(C)]
pub struct PowerCounters {
    /// The present stretch of tensor work: its process, its start, its latest launch and its modelled length.
    pub pid: AtomicI32,
    pub first_work_ns: AtomicU64,
    pub last_work_ns: AtomicU64,
    pub work_ns: AtomicU64,
    pub full_until_ns: AtomicU64,
    /// The energy and the time at full power are summed up to this moment.
    pub settled_ns: AtomicU64,
    pub energy_nj: AtomicU64,
    pub full_ns: AtomicU64,
}

#[repr(C)]
pub struct PortCounters {
    pub sent_bytes: AtomicU64,
    pub received_bytes: AtomicU64,
    /// Traffic on connections that lose packets.
    pub lossy_bytes_requested: AtomicU64,
    pub lossy_bytes_answered: AtomicU64,
    /// Requests whose retries ran out.
    pub timeouts: AtomicU64,
}

#[repr(C)]
pub struct FaultCounters {
    /// Traffic that the fault has hit, by GPU.
    pub bytes: [AtomicU64; MAX_GPUS],
    /// The launches or reads in which it could have shown.
    pub showings: AtomicU64,
    pub copy_intervals: AtomicU64,
    /// By GPU, since every rank times the same batch.
    pub collective_intervals: [AtomicU64; MAX_GPUS],
}

/// An entry counts while its process holds the lock on the file's byte of the same index.
#[repr(C)]
pub struct Process {
    pub pid: AtomicI32,
    /// GPU memory, which is not 0 while there is a context.
    pub bytes: [AtomicU64; MAX_GPUS],
}

pub struct Shared(Mapping);

impl Deref for Shared {
    type Target = Counters;

    fn deref(&self) -> &Counters {
        // SAFETY: the mapping is page-aligned and holds only atomics, for which zeros are valid.
        unsafe { &*self.0.at(0) }
    }
}

impl Shared {
    pub fn open(path: &Path) -> io::Result<Self> {
        Mapping::open(path, size_of::<Counters>()).map(Self)
    }

    /// Takes an entry for as long as this process lives.
    pub fn register(&self) -> &Process {
        let index = (0..self.processes.len()).find(|&index| self.lock(libc::F_SETLK, index).is_some());
        let process = &self.processes[index.expect("more GPU processes at once than a node has entries for")];
        process.bytes.iter().for_each(|bytes| bytes.store(0, SeqCst));
        process.pid.store(std::process::id() as i32, SeqCst);
        process
    }

    pub fn processes(&self) -> Vec<&Process> {
        let own = std::process::id() as i32;
        let alive = |index, pid| pid == own || self.lock(libc::F_GETLK, index).is_some_and(|lock| lock.l_pid == pid);
        let used = self.processes.iter().take_while(|process| process.pid.load(SeqCst) != 0).enumerate();
        used.filter(|(index, process)| alive(*index, process.pid.load(SeqCst))).map(|(_, process)| process).collect()
    }

    pub fn users(&self, gpu: usize) -> Vec<(u32, u64)> {
        let entry = |process: &Process| (process.pid.load(SeqCst) as u32, process.bytes[gpu].load(SeqCst));
        self.processes().into_iter().map(entry).filter(|(_, bytes)| *bytes > 0).collect()
    }

    fn lock(&self, command: i32, byte: usize) -> Option<libc::flock> {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: byte as _, l_len: 1, l_pid: 0 };
        // SAFETY: both commands take a pointer to a `flock`.
        (unsafe { libc::fcntl(self.0.file.as_raw_fd(), command, &mut lock) } == 0).then_some(lock)
    }
}
