//! Memory that an adapter may reach, on the host or on a GPU.

use std::any::Any;
use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::rc::Rc;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::Device;
use super::abi::{self, access};
use super::api::{Result, error, made, mlx5};
use crate::sys::cuda::Buffer;

const ACCESS: u32 = access::LOCAL_WRITE | access::REMOTE_WRITE | access::REMOTE_READ;
const MLX5_DATA_DIRECT: i32 = 1;

/// Pages of the host. The CPU reaches them only by copying and comparing, since an adapter writes to them too.
pub struct HostMemory {
    start: *mut u8,
    bytes: usize,
}

impl HostMemory {
    /// On the NUMA node that the calling thread is bound to.
    pub fn new(bytes: usize) -> Result<Self> {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and is written only within its length.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), bytes, protection, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(error("mmap", Errno::last()));
            }
            // Large pages spare the adapter most of its address translations. Without them the memory still works.
            libc::madvise(start, bytes, libc::MADV_HUGEPAGE);
            (0..bytes).step_by(4096).for_each(|offset| start.cast::<u8>().add(offset).write_volatile(0));
            Ok(Self { start: start.cast(), bytes })
        }
    }

    fn at(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset.checked_add(bytes).is_some_and(|end| end <= self.bytes), "a range must lie within its memory");
        self.start.wrapping_add(offset)
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        // SAFETY: `at` checks the range, and no reference into the mapping exists.
        unsafe { self.at(offset, data.len()).copy_from_nonoverlapping(data.as_ptr(), data.len()) }
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        // SAFETY: `at` checks the range.
        unsafe { self.at(offset, data.len()).copy_to_nonoverlapping(data.as_mut_ptr(), data.len()) }
    }

    pub fn holds(&self, offset: usize, data: &[u8]) -> bool {
        // SAFETY: `at` checks the range.
        unsafe { libc::memcmp(self.at(offset, data.len()).cast(), data.as_ptr().cast(), data.len()) == 0 }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and each registration of it held it.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}

/// Memory that is registered with one adapter.
pub struct MemoryRegion {
    device: Rc<Device>,
    handle: NonNull<abi::Mr>,
    address: u64,
    bytes: u64,
    _memory: Rc<dyn Any>,
}

/// What the other end needs to reach a region.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Remote {
    pub(super) address: u64,
    pub(super) key: u32,
}

fn access(relaxed_ordering: bool) -> u32 {
    if relaxed_ordering { ACCESS | access::RELAXED_ORDERING } else { ACCESS }
}

impl MemoryRegion {
    pub fn on_host(device: &Rc<Device>, memory: &Rc<HostMemory>, relaxed_ordering: bool) -> Result<Self> {
        Self::by_address(device, memory.clone(), memory.start as u64, memory.bytes as u64, relaxed_ordering)
    }

    /// This needs the nvidia_peermem module.
    pub fn by_peermem(device: &Rc<Device>, memory: &Rc<Buffer>, relaxed_ordering: bool) -> Result<Self> {
        Self::by_address(device, memory.clone(), memory.all().address, memory.all().bytes(), relaxed_ordering)
    }

    fn by_address(device: &Rc<Device>, memory: Rc<dyn Any>, address: u64, bytes: u64, relaxed: bool) -> Result<Self> {
        let (start, length) = (address as *mut c_void, bytes as usize);
        // SAFETY: the range is that of `memory`, which the region holds.
        let handle = made("ibv_reg_mr", unsafe {
            match device.api.ibv_reg_mr_iova2 {
                Some(register) => register(device.domain, start, length, address, access(relaxed)),
                None => (device.api.ibv_reg_mr)(device.domain, start, length, ACCESS),
            }
        })?;
        Ok(Self { device: device.clone(), handle, address, bytes, _memory: memory })
    }

    /// `exported` is the dma-buf of all of `memory`. With `data_direct`, the device must have that function.
    pub fn by_dma_buf(
        device: &Rc<Device>,
        memory: &Rc<Buffer>,
        exported: OwnedFd,
        relaxed_ordering: bool,
        data_direct: bool,
    ) -> Result<Self> {
        let (address, bytes, access) = (memory.all().address, memory.all().bytes(), access(relaxed_ordering));
        let (domain, length, file) = (device.domain, bytes as usize, exported.as_raw_fd());
        // SAFETY: the descriptor is open, and the region holds the memory. Only an mlx5 device has Data Direct.
        let handle = unsafe {
            match device.api.ibv_reg_dmabuf_mr {
                _ if data_direct && device.data_direct().is_some() => {
                    let register = mlx5()?.mlx5dv_reg_dmabuf_mr;
                    made("mlx5dv_reg_dmabuf_mr", register(domain, 0, length, address, file, access, MLX5_DATA_DIRECT))
                }
                Some(register) => made("ibv_reg_dmabuf_mr", register(domain, 0, length, address, file, access)),
                None => Err(error("ibv_reg_dmabuf_mr", Errno::EOPNOTSUPP)),
            }
        }?;
        Ok(Self { device: device.clone(), handle, address, bytes, _memory: memory.clone() })
    }

    pub fn remote(&self) -> Remote {
        // SAFETY: the handle is live.
        Remote { address: self.address, key: unsafe { self.handle.as_ref() }.rkey }
    }

    pub(super) fn part(&self, range: Range<u64>) -> abi::Sge {
        assert!(range.start <= range.end && range.end <= self.bytes, "a range must lie within its region");
        // SAFETY: the handle is live.
        let lkey = unsafe { self.handle.as_ref() }.lkey;
        abi::Sge { addr: self.address + range.start, length: (range.end - range.start) as u32, lkey }
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        // SAFETY: the handle is live. Work that is still in flight fails, and no longer reaches the memory.
        unsafe { (self.device.api.ibv_dereg_mr)(self.handle.as_ptr()) };
    }
}
