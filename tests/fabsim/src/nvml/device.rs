//! What a GPU is, where it sits and who uses it.

use std::ffi::{c_char, c_int, c_uint, c_ulong};

use super::*;
use crate::ffi::c_array;
use crate::spec::{Architecture, BusId};

#[repr(C)]
pub struct PciInfo {
    legacy_bus_id: [c_char; 16],
    domain: c_uint,
    bus: c_uint,
    device: c_uint,
    device_id: c_uint,
    subsystem_id: c_uint,
    bus_id: [c_char; 32],
}

impl PciInfo {
    /// Without an address, the placeholder for a device that is not on this bus.
    pub(super) fn of(node: &Node, id: Option<BusId>) -> Self {
        let ids =
            node.pci.iter().find(|device| Some(device.id) == id).map_or([0; 4], |device| device.ids.map(u32::from));
        let id = id.unwrap_or(BusId { domain: !0, bus: !0, device: !0, function: 0 });
        Self {
            legacy_bus_id: c_array(&id.nvml()[4..]),
            domain: id.domain,
            bus: id.bus.into(),
            device: id.device.into(),
            device_id: ids[1] << 16 | ids[0],
            subsystem_id: ids[3] << 16 | ids[2],
            bus_id: c_array(&id.nvml()),
        }
    }
}

#[repr(C)]
pub struct MemoryV2 {
    version: c_uint,
    /// Total, reserved, free, used.
    bytes: [u64; 4],
}

#[repr(C)]
pub struct ProcessInfo {
    pid: c_uint,
    used_bytes: u64,
    instances: [c_uint; 2],
}

pub extern "C" fn nvmlDeviceGetName(device: Device, text: Text, capacity: c_uint) -> Status {
    text.put(capacity, &device.node()?.machine.gpu.name)
}

pub extern "C" fn nvmlDeviceGetUUID(device: Device, text: Text, capacity: c_uint) -> Status {
    let (node, gpu) = device.open()?;
    text.put(capacity, &node.uuid_text(gpu))
}

pub extern "C" fn nvmlDeviceGetSerial(device: Device, text: Text, capacity: c_uint) -> Status {
    let (node, gpu) = device.open()?;
    supported(!node.machine.gpu.geforce)?;
    text.put(capacity, &node.serial(gpu))
}

pub extern "C" fn nvmlDeviceGetVbiosVersion(device: Device, text: Text, capacity: c_uint) -> Status {
    let (node, gpu) = device.open()?;
    let other = node.faults(Kind::Firmware).find(|fault| fault.targets().has(gpu));
    text.put(capacity, other.and_then(|fault| fault.version.as_ref()).unwrap_or(&node.machine.gpu.vbios))
}

pub extern "C" fn nvmlDeviceGetBrand(device: Device, out: Out<c_uint>) -> Status {
    let model = &device.node()?.machine.gpu;
    let (tesla, geforce, nvidia) = (2, 5, 14);
    put(
        out,
        if model.geforce {
            geforce
        } else if model.architecture == Architecture::Volta {
            tesla
        } else {
            nvidia
        },
    )
}

pub extern "C" fn nvmlDeviceGetArchitecture(device: Device, out: Out<c_uint>) -> Status {
    put(out, device.node()?.machine.gpu.architecture as c_uint)
}

pub extern "C" fn nvmlDeviceGetIndex(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, node.nvml_index(gpu) as c_uint)
}

pub extern "C" fn nvmlDeviceGetMinorNumber(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, node.minor(gpu) as c_uint)
}

pub extern "C" fn nvmlDeviceGetPciInfo_v3(device: Device, out: Out<PciInfo>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, PciInfo::of(node, Some(node.bus_id(gpu))))
}

pub extern "C" fn nvmlDeviceGetCudaComputeCapability(device: Device, major: Out<c_int>, minor: Out<c_int>) -> Status {
    let compute = device.node()?.machine.gpu.compute;
    put(major, compute[0]).and(put(minor, compute[1]))
}

pub extern "C" fn nvmlDeviceGetMemoryBusWidth(device: Device, out: Out<c_uint>) -> Status {
    put(out, device.node()?.chip.bus_bits)
}

/// Total, free and used. The first version counts reserved memory as used.
pub extern "C" fn nvmlDeviceGetMemoryInfo(device: Device, out: Out<[u64; 3]>) -> Status {
    let (node, gpu) = device.open()?;
    let free = node.free_bytes(gpu);
    put(out, [node.memory_bytes(), free, node.memory_bytes() - free])
}

pub extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: Device, memory: Option<&mut MemoryV2>) -> Status {
    let ((node, gpu), memory) = (device.open()?, memory.ok_or(INVALID_ARGUMENT)?);
    require(memory.version == struct_version::<MemoryV2>(2), WRONG_STRUCT_VERSION)?;
    let (total, reserved, free) = (node.memory_bytes(), node.reserved_bytes(), node.free_bytes(gpu));
    memory.bytes = [total, reserved, free, total - reserved - free];
    Ok(())
}

pub unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: Device,
    count: Option<&mut c_uint>,
    list: *mut ProcessInfo,
) -> Status {
    let ((node, gpu), count) = (device.open()?, count.ok_or(INVALID_ARGUMENT)?);
    let users = node.users(gpu);
    let room = std::mem::replace(count, users.len() as c_uint);
    require(room >= *count, INSUFFICIENT_SIZE)?;
    require(users.is_empty() || !list.is_null(), INVALID_ARGUMENT)?;
    for (index, (pid, used_bytes)) in users.into_iter().enumerate() {
        // SAFETY: the list has `room` entries.
        unsafe { list.add(index).write(ProcessInfo { pid, used_bytes, instances: [!0; 2] }) };
    }
    Ok(())
}

pub extern "C" fn nvmlDeviceGetGraphicsRunningProcesses_v3(device: Device, count: Out<c_uint>) -> Status {
    device.open().and(put(count, 0))
}

pub extern "C" fn nvmlDeviceGetComputeMode(device: Device, out: Out<c_uint>) -> Status {
    device.open().and(put(out, 0))
}

pub extern "C" fn nvmlDeviceGetPersistenceMode(device: Device, out: Out<c_uint>) -> Status {
    put(out, device.node()?.scenario.persistence_mode.unwrap_or(true).into())
}

pub extern "C" fn nvmlDeviceGetMigMode(device: Device, current: Out<c_uint>, pending: Out<c_uint>) -> Status {
    supported(!matches!(device.node()?.machine.gpu.architecture, Architecture::Volta | Architecture::Ada))?;
    put(current, 0).and(put(pending, 0))
}

pub extern "C" fn nvmlDeviceGetVirtualizationMode(device: Device, out: Out<c_uint>) -> Status {
    put(out, device.node()?.machine.server.vm.into())
}

unsafe fn put_set(words: c_uint, set: *mut c_ulong, members: impl IntoIterator<Item = usize>) -> Status {
    require(words > 0 && !set.is_null(), INVALID_ARGUMENT)?;
    // SAFETY: the caller's set has `words` entries.
    let set = unsafe { std::slice::from_raw_parts_mut(set, words as usize) };
    set.fill(0);
    for member in members.into_iter().filter(|member| member / 64 < words as usize) {
        set[member / 64] |= 1 << (member % 64);
    }
    Ok(())
}

/// The NUMA nodes that are nearest to a GPU, or, for scope 1, those of its socket.
fn near_nodes(node: &Node, gpu: usize, scope: c_uint) -> impl Iterator<Item = usize> {
    let is_near = move |numa, own| if scope == 1 { node.socket(numa) == node.socket(own) } else { numa == own };
    (0..node.machine.cpu.numa.len()).filter(move |&numa| node.gpu_device(gpu).numa.is_none_or(|own| is_near(numa, own)))
}

pub unsafe extern "C" fn nvmlDeviceGetCpuAffinityWithinScope(
    device: Device,
    words: c_uint,
    set: *mut c_ulong,
    scope: c_uint,
) -> Status {
    let (node, gpu) = device.open()?;
    // SAFETY: the caller's set is passed on.
    unsafe {
        put_set(words, set, near_nodes(node, gpu, scope).flat_map(|numa| node.machine.cpu.numa[numa].cpus.clone()))
    }
}

pub unsafe extern "C" fn nvmlDeviceGetCpuAffinity(device: Device, words: c_uint, set: *mut c_ulong) -> Status {
    // SAFETY: the caller's set is passed on.
    unsafe { nvmlDeviceGetCpuAffinityWithinScope(device, words, set, 0) }
}

pub unsafe extern "C" fn nvmlDeviceGetMemoryAffinity(
    device: Device,
    words: c_uint,
    set: *mut c_ulong,
    scope: c_uint,
) -> Status {
    let (node, gpu) = device.open()?;
    // SAFETY: the caller's set is passed on.
    unsafe { put_set(words, set, near_nodes(node, gpu, scope)) }
}

pub use nvmlDeviceGetComputeRunningProcesses_v3 as nvmlDeviceGetComputeRunningProcesses_v2;
