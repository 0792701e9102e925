//! Memory regions: of host memory, of a device pointer, or of a dma-buf.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::Ordering::SeqCst;

use super::abi::{LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE};
use super::*;
use crate::cuda::dma_buf::{Export, PAGE_BYTES};
use crate::cuda::memory::PINNING_RATE;
use crate::node::Place;
use crate::process::{Step, node};
use crate::spec::{Gpus, Stage};

const RELAXED_ORDERING: u32 = 1 << 20;

/// How the adapter is told about the memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Pointer,
    DmaBuf,
    DataDirect,
}

pub extern "C" fn ibv_reg_mr(domain: Handle, address: u64, bytes: u64, access: c_uint) -> Handle {
    ibv_reg_mr_iova2(domain, address, bytes, address, access)
}

pub extern "C" fn ibv_reg_mr_iova2(domain: Handle, address: u64, bytes: u64, iova: u64, access: c_uint) -> Handle {
    let record = RegionRecord { domain, access, iova, address, bytes, ..Default::default() };
    register("ibv_reg_mr", record, Way::Pointer).unwrap_or_else(null_with)
}

pub extern "C" fn ibv_reg_dmabuf_mr(
    domain: Handle,
    offset: u64,
    bytes: u64,
    iova: u64,
    descriptor: c_int,
    access: c_uint,
) -> Handle {
    let record = RegionRecord { domain, access, iova, address: offset, bytes, ..Default::default() };
    register_export("ibv_reg_dmabuf_mr", record, descriptor, Way::DmaBuf).unwrap_or_else(null_with)
}

/// The record's address is an offset into what `descriptor` exports.
pub(super) fn register_export(call: &str, record: RegionRecord, descriptor: c_int, way: Way) -> Result<Handle, c_int> {
    let (node, port) = (node(), verbs().domains.get(record.domain, call).port);
    if !node.port_has_gpudirect(port) || (way == Way::DataDirect && node.data_direct(port).is_none()) {
        return Err(libc::EOPNOTSUPP);
    } else if descriptor < 0 {
        return Err(libc::EBADF);
    }
    let Some(export) = Export::of(descriptor) else {
        reject(format_args!("{call}: descriptor {descriptor} is closed, or is no dma-buf"));
    };
    if record.address.saturating_add(record.bytes) > export.bytes {
        reject(format_args!("{call}: the range is out of bounds of a dma-buf of {} bytes", export.bytes));
    }
    if node.machine.gpu.c2c_links > 0 && export.over_pcie != (way == Way::DataDirect) {
        reject(format_args!("{call}: Data Direct, and only that, takes a dma-buf with the PCIe mapping type"));
    }
    if way == Way::DataDirect && !record.iova.is_multiple_of(PAGE_BYTES) {
        return Err(libc::EOPNOTSUPP);
    }
    register(call, RegionRecord { address: export.address + record.address, ..record }, way)
}

fn register(call: &str, mut record: RegionRecord, way: Way) -> Result<Handle, c_int> {
    let RegionRecord { domain, access, iova, address, bytes, .. } = record;
    let Domain { context, port } = *verbs().domains.get(domain, call);
    if access & !(LOCAL_WRITE | REMOTE_WRITE | REMOTE_READ | REMOTE_ATOMIC | RELAXED_ORDERING) != 0 {
        reject(format_args!("{call}: fabsim does not model the access flags {access:#x}"));
    }
    let lacks_local_write = access & (REMOTE_WRITE | REMOTE_ATOMIC) != 0 && access & LOCAL_WRITE == 0;
    let wraps = address.max(iova).checked_add(bytes).is_none();
    if bytes == 0 || wraps || lacks_local_write || iova % PAGE_BYTES != address % PAGE_BYTES {
        return Err(libc::EINVAL);
    }
    let buffer = sim().memory.locate(address, bytes, call).map(|buffer| (buffer.place, buffer.holds_real_bytes()));
    record.is_symbolic = buffer.is_some_and(|(_, is_real)| !is_real);
    record.is_data_direct = way == Way::DataDirect;
    if let Some((Place::Gpu(gpu), _)) = buffer {
        record.gpu = Gpus::of([gpu]);
    }
    Step { nic: Some(&port.nic.name), ..Step::new(Stage::Rdma, record.gpu) }.take();

    let (mut verbs, is_on_host) = (verbs(), record.gpu.count() == 0);
    if is_on_host {
        verbs.check_memlock(&record)?;
    }
    if !if is_on_host { is_mapped(&record) } else { node().port_has_gpudirect(port) } {
        return Err(libc::EFAULT);
    }
    if buffer.is_some() {
        sim().memory.buffer_mut(address).registrations += 1;
    }
    spend(COMMAND_SECONDS + if buffer.is_none() { bytes as f64 / PINNING_RATE } else { 0.0 });
    record.number = directory::new_region_number();
    directory::publish_region(record.number, record);
    let [local_key, remote_key] = record.keys();
    let shown = abi::Region { context, domain, address: iova, bytes, handle: record.number, local_key, remote_key };
    let handle = verbs.regions.add(shown, Region { record, port, is_cuda: buffer.is_some() });
    let on_adapter = verbs.regions.0.values().filter(|region| region.port.index == port.index);
    node().shared.registered_bytes.fetch_max(on_adapter.map(|region| region.record.bytes).sum(), SeqCst);
    Ok(handle)
}

fn is_mapped(record: &RegionRecord) -> bool {
    // SAFETY: an asynchronous `msync` only looks the pages up.
    unsafe {
        let start = record.address - record.address % libc::sysconf(libc::_SC_PAGESIZE) as u64;
        libc::msync(start as *mut _, (record.address + record.bytes - start) as usize, libc::MS_ASYNC) == 0
    }
}

impl Verbs {
    /// Every registration counts, even of pages that are locked already. Root is exempt.
    fn check_memlock(&self, new: &RegionRecord) -> Result<(), c_int> {
        let regions = self.regions.0.values().map(|region| &region.record).chain([new]);
        let pages = |own: &RegionRecord| (own.address % PAGE_BYTES + own.bytes).div_ceil(PAGE_BYTES);
        let locked: u64 = regions.filter(|own| own.gpu.count() == 0).map(pages).sum();
        match node().limits().memlock_bytes.filter(|_| node().scenario.unprivileged) {
            Some(0) => Err(libc::EPERM),
            Some(limit) if locked > limit / PAGE_BYTES => Err(libc::ENOMEM),
            _ => Ok(()),
        }
    }
}

pub extern "C" fn ibv_dereg_mr(region: Handle) -> c_int {
    let mut verbs = verbs();
    let Region { record, is_cuda, .. } = verbs.regions.remove(region, "ibv_dereg_mr");
    if verbs.timelines.values().any(|timeline| timeline.uses_region(record.number)) {
        reject("ibv_dereg_mr while a request that uses the region is in flight");
    }
    if is_cuda {
        sim().memory.buffer_mut(record.address).registrations -= 1;
    } else if !is_mapped(&record) {
        reject(format_args!("ibv_dereg_mr: the memory at {:#x} was unmapped while it was registered", record.address));
    }
    directory::publish_region(record.number, RegionRecord::default());
    spend(COMMAND_SECONDS);
    0
}
