//! Memory errors and the PCIe link.

use std::ffi::c_uint;

use super::*;
use crate::spec::Architecture;

pub(super) fn retires_pages(node: &Node) -> bool {
    node.machine.gpu.architecture == Architecture::Volta
}

pub(super) fn remaps_rows(node: &Node) -> bool {
    !retires_pages(node) && !node.machine.gpu.geforce
}

pub extern "C" fn nvmlDeviceGetEccMode(device: Device, current: Out<c_uint>, pending: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    let on = c_uint::from(node.has_ecc(gpu));
    put(current, on).and(put(pending, on))
}

/// `kind` is 0 for corrected errors. The volatile and the lifetime `counter` are the same.
fn ecc_errors(device: Device, kind: c_uint, counter: c_uint) -> Result<u64, Code> {
    let (node, gpu) = device.open()?;
    supported(node.has_ecc(gpu))?;
    require(kind < 2 && counter < 2, INVALID_ARGUMENT)?;
    Ok(if kind == 0 { node.corrected_errors(gpu) } else { 0 })
}

pub extern "C" fn nvmlDeviceGetTotalEccErrors(device: Device, kind: c_uint, counter: c_uint, out: Out<u64>) -> Status {
    put(out, ecc_errors(device, kind, counter)?)
}

/// From Turing on, one count for all SRAM replaces those of the caches and the registers.
pub extern "C" fn nvmlDeviceGetMemoryErrorCounter(
    device: Device,
    kind: c_uint,
    counter: c_uint,
    location: c_uint,
    out: Out<u64>,
) -> Status {
    const DRAM: c_uint = 2;
    const SRAM: c_uint = 7;
    let errors = ecc_errors(device, kind, counter)?;
    require(location <= SRAM, INVALID_ARGUMENT)?;
    let is_volta = device.node()?.machine.gpu.architecture == Architecture::Volta;
    supported(if is_volta { location <= 3 } else { matches!(location, DRAM | SRAM) })?;
    put(out, if location == DRAM { errors } else { 0 })
}

pub extern "C" fn nvmlDeviceGetRemappedRows(
    device: Device,
    corrected: Out<c_uint>,
    uncorrected: Out<c_uint>,
    pending: Out<c_uint>,
    failed: Out<c_uint>,
) -> Status {
    supported(remaps_rows(device.node()?))?;
    [corrected, uncorrected, pending, failed].into_iter().try_for_each(|out| put(out, 0))
}

pub extern "C" fn nvmlDeviceGetRetiredPages(device: Device, _cause: c_uint, count: Out<c_uint>) -> Status {
    supported(retires_pages(device.node()?)).and(put(count, 0))
}

pub extern "C" fn nvmlDeviceGetRetiredPagesPendingStatus(device: Device, out: Out<c_uint>) -> Status {
    supported(retires_pages(device.node()?)).and(put(out, 0))
}

pub extern "C" fn nvmlDeviceGetCurrPcieLinkGeneration(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, node.current_generation(gpu).into())
}

pub extern "C" fn nvmlDeviceGetCurrPcieLinkWidth(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, node.gpu_device(gpu).width.into())
}

/// Already capped by the slot.
pub extern "C" fn nvmlDeviceGetMaxPcieLinkGeneration(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    let own = node.gpu_device(gpu);
    put(out, own.parent.map_or(u8::MAX, |port| node.pci[port].max_generation).min(own.max_generation).into())
}

pub extern "C" fn nvmlDeviceGetGpuMaxPcieLinkGeneration(device: Device, out: Out<c_uint>) -> Status {
    put(out, device.node()?.machine.gpu.pcie_gen.into())
}

pub extern "C" fn nvmlDeviceGetMaxPcieLinkWidth(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, node.gpu_device(gpu).max_width.into())
}

pub extern "C" fn nvmlDeviceGetPcieReplayCounter(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, node.errors(Kind::PcieErrors, gpu, |_| true) as c_uint)
}

pub use nvmlDeviceGetRetiredPages as nvmlDeviceGetRetiredPages_v2;
