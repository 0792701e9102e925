//! Device memory and pinned host memory. Both are plain allocations: peers cannot reach memory pools by default.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUmemRangeFlags, CUmemRangeHandleType};

use super::Context;
use super::api::{Result, call};

pub struct Buffer {
    context: Context,
    address: u64,
    bytes: u64,
    kind: Kind,
}

enum Kind {
    Device,
    Pinned,
    /// Another library allocated it, and frees it.
    Foreign,
}

impl Buffer {
    pub fn on_device(context: Context, bytes: u64) -> Result<Self> {
        context.make_current()?;
        let mut address = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes as usize)) }?;
        Ok(Self { context, address, bytes, kind: Kind::Device })
    }

    /// # Safety
    /// The range must be device memory of this context, and stay allocated while the buffer is used.
    pub(in crate::sys) unsafe fn foreign(context: Context, address: u64, bytes: u64) -> Self {
        Self { context, address, bytes, kind: Kind::Foreign }
    }

    /// On the NUMA node that the calling thread is bound to.
    pub fn pinned(context: Context, bytes: u64) -> Result<Self> {
        context.make_current()?;
        let mut pointer = std::ptr::null_mut();
        // SAFETY: the pointer is to a live pointer.
        unsafe {
            call!(cuMemHostAlloc(&mut pointer, bytes as usize, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP))
        }?;
        Ok(Self { context, address: pointer as u64, bytes, kind: Kind::Pinned })
    }

    /// Exports device memory as a dma-buf. Its size must be a multiple of 2 MiB, which also makes CUDA align it.
    /// `over_pcie` is for Data Direct, where a Grace system would otherwise map it through the CPU.
    pub fn export(&self, over_pcie: bool) -> Result<OwnedFd> {
        self.context.make_current()?;
        let (mut file, kind) = (-1, CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        let flags = if over_pcie { CUmemRangeFlags::CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE as u64 } else { 0 };
        // SAFETY: the range is the buffer's, and on success the call has written a new descriptor.
        unsafe {
            call!(cuMemGetHandleForAddressRange((&raw mut file).cast(), self.address, self.bytes as usize, kind, flags))
                .map(|()| OwnedFd::from_raw_fd(file))
        }
    }

    pub fn all(&self) -> Region<'_> {
        Region { context: self.context, address: self.address, bytes: self.bytes, buffer: PhantomData }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the address came from the matching allocation call, and both calls wait for work in flight.
        let freed = self.context.make_current().and_then(|()| unsafe {
            match self.kind {
                Kind::Device => call!(cuMemFree_v2(self.address)),
                Kind::Pinned => call!(cuMemFreeHost(self.address as *mut c_void)),
                Kind::Foreign => Ok(()),
            }
        });
        // A context that cannot free memory fails its next call too, and that is reported.
        drop(freed);
    }
}

/// A range of bytes that lies within one live buffer.
#[derive(Debug, Clone, Copy)]
pub struct Region<'a> {
    pub(super) context: Context,
    pub(in crate::sys) address: u64,
    bytes: u64,
    buffer: PhantomData<&'a Buffer>,
}

impl Region<'_> {
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    pub fn part(self, offset: u64, bytes: u64) -> Self {
        assert!(offset.checked_add(bytes).is_some_and(|end| end <= self.bytes), "a region must lie within its buffer");
        Self { address: self.address + offset, bytes, ..self }
    }

    /// The stream that wrote the words must have been synchronised.
    pub fn read<const WORDS: usize>(self) -> Result<[u64; WORDS]> {
        let mut words = [0; WORDS];
        self.read_into(&mut words).map(|()| words)
    }

    pub fn read_into(self, words: &mut [u64]) -> Result<()> {
        let source = self.part(0, size_of_val(words) as u64);
        self.context.make_current()?;
        // SAFETY: both ranges hold exactly this many bytes.
        unsafe { call!(cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), source.address, size_of_val(words))) }
    }
}

/// A word of pinned memory that the CPU writes while a kernel watches it.
pub struct Flag(Buffer);

impl Flag {
    pub fn new(context: Context) -> Result<Self> {
        Buffer::pinned(context, size_of::<u32>() as u64).map(Self)
    }

    pub fn set(&self, raised: bool) {
        // SAFETY: the buffer is live, aligned host memory, which the CPU touches only through this atomic.
        unsafe { AtomicU32::from_ptr(self.0.address as *mut u32) }.store(raised.into(), Ordering::SeqCst);
    }

    pub(super) fn address(&self) -> u64 {
        self.0.address
    }
}
