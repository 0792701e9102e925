//! GPU memory as a file descriptor that an adapter can register.

use std::ffi::{c_int, c_uint};
use std::fs::File;
use std::io::Write;
use std::os::fd::{FromRawFd, IntoRawFd};

use super::*;
use crate::node::Place;
use crate::process::node;

pub const PAGE_BYTES: u64 = 4096;
const NOT_SUPPORTED: Code = code(801);
const DMA_BUF_HANDLE: c_uint = 1;
const PCIE_MAPPING: u64 = 1;
/// Starts the file, which then holds the process id and the fields of an `Export`.
const MAGIC: u64 = u64::from_le_bytes(*b"fabsimdb");

pub struct Export {
    pub address: u64,
    pub bytes: u64,
    /// It is mapped through the GPU's PCIe link, even where C2C is the usual way.
    pub over_pcie: bool,
}

impl Export {
    /// `None` unless this process exported `descriptor`.
    pub fn of(descriptor: c_int) -> Option<Self> {
        let mut words = [0u64; 5];
        // SAFETY: the read stays within `words`.
        unsafe { libc::pread(descriptor, words.as_mut_ptr().cast(), size_of_val(&words), 0) };
        let [magic, pid, address, bytes, flags] = words;
        let is_own = magic == MAGIC && pid == u64::from(std::process::id());
        is_own.then_some(Self { address, bytes, over_pcie: flags == PCIE_MAPPING })
    }
}

pub extern "C" fn cuMemGetHandleForAddressRange(
    out: Out<c_int>,
    address: u64,
    bytes: u64,
    handle_type: c_uint,
    flags: u64,
) -> Status {
    let call = Call::begin("cuMemGetHandleForAddressRange")?;
    require(node().has_dma_buf() && !is_forwarded(), NOT_SUPPORTED)?;
    let knows_flags = flags == 0 || (flags == PCIE_MAPPING && node().cuda_version() >= 12080);
    require(out.is_some() && bytes > 0 && handle_type == DMA_BUF_HANDLE && knows_flags, INVALID_VALUE)?;
    if !address.is_multiple_of(PAGE_BYTES) || !bytes.is_multiple_of(PAGE_BYTES) {
        reject(format_args!("{}: the pointer {address:#x} and the size {bytes} must be whole pages", call.name));
    }
    let Place::Gpu(owner) = call.sim.memory.buffer(address, bytes, call.name).place else { return Err(INVALID_VALUE) };
    call.own("a buffer", Some(owner));
    // SAFETY: the name is NUL-terminated, and the new descriptor has no other owner.
    let mut file = unsafe {
        let descriptor = libc::memfd_create(c"dmabuf".as_ptr(), libc::MFD_CLOEXEC);
        require(descriptor >= 0, OUT_OF_MEMORY)?;
        File::from_raw_fd(descriptor)
    };
    let words = [MAGIC, std::process::id().into(), address, bytes, flags];
    file.write_all(words.map(u64::to_ne_bytes).as_flattened()).map_err(|_| OUT_OF_MEMORY)?;
    put(out, file.into_raw_fd())
}
