//! The shared file where a communicator's ranks meet.
//!
//! Each rank has a desk with two trays. It posts launches in a tray, addressed to each partner by the number of
//! launches that the two have shared. A partner clears its address when it has read the post, which frees the tray.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::os::{self, Mapping};
use crate::process::reject;

const PAGE_BYTES: usize = 4096;
const POST_BYTES: usize = 512 << 10;

/// Who a rank is.
#[derive(Clone, Copy)]
pub struct Member {
    /// What NCCL takes for its host, which `NCCL_HOSTID` can change.
    pub host_id: u64,
    pub node: u16,
    pub clique: u32,
    pub gpu: usize,
    pub pid: i32,
    pub version: u32,
    pub network: super::network::Backend,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Joined = 1,
    Connected,
    Failed,
}

#[repr(C)]
struct Desk {
    bell: AtomicU32,
    phase: AtomicU32,
    pid: AtomicI32,
}

pub struct Board {
    mapping: Mapping,
    pub ranks: usize,
}

/// Rings when a rank has done something new.
pub struct Bell {
    board: Arc<Board>,
    rank: usize,
    rung: u32,
}

impl Bell {
    pub fn wait(&self, limit: Duration) {
        os::sleep_on(&self.board.desk(self.rank).bell, self.rung, limit);
    }
}

impl Board {
    pub fn open(path: &Path, ranks: usize) -> io::Result<Arc<Self>> {
        path.metadata()?;
        let board = Self {
            mapping: Mapping::open(path, Self::trays_start(ranks) + 2 * ranks * Self::tray_bytes(ranks))?,
            ranks,
        };
        if let Err(first) = board.atomic::<AtomicU64>(0).compare_exchange(0, ranks as u64, SeqCst, SeqCst)
            && first != ranks as u64
        {
            reject(format_args!("ranks disagree on the size of a communicator: {first} and {ranks}"));
        }
        Ok(Arc::new(board))
    }

    fn desk_start(rank: usize) -> usize {
        128 * (rank + 1)
    }

    fn trays_start(ranks: usize) -> usize {
        Self::desk_start(ranks).next_multiple_of(PAGE_BYTES)
    }

    fn tray_bytes(ranks: usize) -> usize {
        (8 * ranks + POST_BYTES).next_multiple_of(PAGE_BYTES)
    }

    fn atomic<T: Sync>(&self, offset: usize) -> &T {
        // SAFETY: only atomics are asked for, at aligned offsets, and zeros are valid for them.
        unsafe { &*self.mapping.at(offset) }
    }

    fn desk(&self, rank: usize) -> &Desk {
        self.atomic(Self::desk_start(rank))
    }

    /// Take it before looking at what the rank has done, so that no ring is missed.
    pub fn bell(self: &Arc<Self>, rank: usize) -> Bell {
        Bell { board: self.clone(), rank, rung: self.desk(rank).bell.load(SeqCst) }
    }

    pub fn ring(&self, rank: usize) {
        self.desk(rank).bell.fetch_add(1, SeqCst);
        os::wake_all(&self.desk(rank).bell);
    }

    pub fn join(&self, rank: usize, member: Member) {
        if self.desk(rank).pid.swap(member.pid, SeqCst) != 0 {
            reject(format_args!("ranks disagree on a communicator: two are rank {rank}"));
        }
        // SAFETY: the desk is this rank's alone, and nobody reads it before the phase says so.
        unsafe { self.mapping.at::<Member>(Self::desk_start(rank) + 16).write(member) };
        self.enter(rank, Phase::Joined);
    }

    pub fn enter(&self, rank: usize, phase: Phase) {
        self.desk(rank).phase.store(phase as u32, SeqCst);
        self.ring(rank);
    }

    pub fn is_gone(&self, rank: usize) -> bool {
        let pid = self.desk(rank).pid.load(SeqCst);
        pid != 0 && !os::kill(pid, 0)
    }

    /// Waits for as long as it takes, and says whether the rank got there rather than failed or died.
    pub fn wait_until(self: &Arc<Self>, rank: usize, wanted: Phase) -> bool {
        loop {
            let (bell, is_gone) = (self.bell(rank), self.is_gone(rank));
            let phase = self.desk(rank).phase.load(SeqCst);
            if phase >= wanted as u32 || is_gone {
                return phase >= wanted as u32 && phase != Phase::Failed as u32;
            }
            bell.wait(Duration::from_millis(200));
        }
    }

    pub fn member(self: &Arc<Self>, rank: usize) -> Option<Member> {
        self.wait_until(rank, Phase::Joined);
        // SAFETY: once the rank has joined, its member never changes.
        (self.desk(rank).phase.load(SeqCst) > 0)
            .then(|| unsafe { self.mapping.at::<Member>(Self::desk_start(rank) + 16).read() })
    }

    pub fn tray(&self, rank: usize, tray: usize) -> Tray<'_> {
        Tray { board: self, start: Self::trays_start(self.ranks) + (2 * rank + tray) * Self::tray_bytes(self.ranks) }
    }
}

#[derive(Clone, Copy)]
pub struct Tray<'a> {
    board: &'a Board,
    start: usize,
}

impl<'a> Tray<'a> {
    /// 0 when the post is not for `reader`, or has been read.
    pub fn address(&self, reader: usize) -> &'a AtomicU64 {
        self.board.atomic(self.start + 8 * reader)
    }

    pub fn cursor(&self) -> Cursor<'a> {
        let at = self.start + 8 * self.board.ranks;
        Cursor { mapping: &self.board.mapping, at, end: at + POST_BYTES }
    }
}

/// Moves through a post, which is a series of arrays of plain data. All ranks run this same library.
pub struct Cursor<'a> {
    mapping: &'a Mapping,
    at: usize,
    end: usize,
}

impl<'a> Cursor<'a> {
    pub fn used(&self) -> usize {
        self.at + POST_BYTES - self.end
    }

    fn take<T>(&mut self, count: usize) -> *mut T {
        let start = self.at;
        self.at += (count * size_of::<T>()).next_multiple_of(8);
        if self.at >= self.end {
            reject("a collective's input holds too many real bytes; fill large buffers with kernels");
        }
        self.mapping.at::<u8>(start).cast()
    }

    /// The tray must be the caller's own, and free.
    pub unsafe fn write<T: Copy>(&mut self, items: &[T]) {
        // SAFETY: `take` keeps within the tray.
        unsafe {
            self.take::<usize>(1).write(items.len());
            self.take::<T>(items.len()).copy_from(items.as_ptr(), items.len());
        }
    }

    /// The post must be addressed to the caller, and have an array of `T` here.
    pub unsafe fn read<T: Copy>(&mut self) -> &'a [T] {
        // SAFETY: `take` keeps within the tray.
        unsafe {
            let count = self.take::<usize>(1).read();
            std::slice::from_raw_parts(self.take(count), count)
        }
    }
}
