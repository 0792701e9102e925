//! Load, clocks, power and temperature.

use std::ffi::c_uint;

use super::*;
use crate::node::Activity;

/// The numbers are those of `nvmlClockType_t`.
const GRAPHICS_CLOCK: c_uint = 0;
const SM_CLOCK: c_uint = 1;
const MEMORY_CLOCK: c_uint = 2;
const VIDEO_CLOCK: c_uint = 3;

pub extern "C" fn nvmlDeviceGetUtilizationRates(device: Device, out: Out<[c_uint; 2]>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, if node.activity(gpu) == Activity::Idle { [0, 0] } else { [100, 41] })
}

pub extern "C" fn nvmlDeviceGetTemperature(device: Device, _sensor: c_uint, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    let spread = gpu as c_uint % 4;
    let celsius = match node.activity(gpu) {
        Activity::Idle => 31 + spread,
        Activity::Working => 47 + spread,
        Activity::FullPower => 64 + 3 * spread,
        Activity::Overheated => 87,
    };
    put(out, celsius)
}

pub extern "C" fn nvmlDeviceGetPowerUsage(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, (node.power_w(gpu, node.activity(gpu)) * 1e3).round() as c_uint)
}

pub extern "C" fn nvmlDeviceGetEnforcedPowerLimit(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, (node.power_limit_w(gpu) * 1e3).round() as c_uint)
}

pub extern "C" fn nvmlDeviceGetPowerManagementDefaultLimit(device: Device, out: Out<c_uint>) -> Status {
    put(out, device.node()?.machine.gpu.power_limit_w * 1000)
}

pub extern "C" fn nvmlDeviceGetTotalEnergyConsumption(device: Device, out: Out<u64>) -> Status {
    /// The count began when the driver was loaded, so only a difference means anything.
    const EARLIER_MJ: u64 = 78_624_000_000;
    let (node, gpu) = device.open()?;
    put(out, EARLIER_MJ + node.energy_mj(gpu))
}

pub extern "C" fn nvmlDeviceGetPerformanceState(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    let rests = node.machine.gpu.idle_pcie_gen.is_some() && node.activity(gpu) == Activity::Idle;
    put(out, if rests { 8 } else { 0 })
}

fn clock(node: &Node, kind: c_uint, sm_mhz: c_uint) -> Result<c_uint, Code> {
    match kind {
        GRAPHICS_CLOCK | SM_CLOCK => Ok(sm_mhz),
        MEMORY_CLOCK => Ok(node.chip.memory_mhz),
        VIDEO_CLOCK => Ok(sm_mhz * 7 / 8),
        _ => Err(INVALID_ARGUMENT),
    }
}

pub extern "C" fn nvmlDeviceGetClockInfo(device: Device, kind: c_uint, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, clock(node, kind, node.sm_clock_mhz(gpu).round() as c_uint)?)
}

pub extern "C" fn nvmlDeviceGetMaxClockInfo(device: Device, kind: c_uint, out: Out<c_uint>) -> Status {
    let node = device.node()?;
    put(out, clock(node, kind, node.chip.boost_mhz)?)
}

/// Healthy GPUs give reasons too: idleness, and the power cap at full power or under another tenant's job.
pub extern "C" fn nvmlDeviceGetCurrentClocksEventReasons(device: Device, out: Out<u64>) -> Status {
    let (node, gpu) = device.open()?;
    let reasons = match node.activity(gpu) {
        Activity::Idle => 0x1,
        Activity::Working if !node.gpu_has(gpu, Kind::Busy) => 0,
        Activity::Working | Activity::FullPower => 0x4,
        Activity::Overheated => 0x20,
    };
    put(out, reasons)
}

pub use nvmlDeviceGetCurrentClocksEventReasons as nvmlDeviceGetCurrentClocksThrottleReasons;
pub use nvmlDeviceGetEnforcedPowerLimit as nvmlDeviceGetPowerManagementLimit;
