//! One GPU's state at one moment. Whatever NVML does not support stays unknown.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, MemoryLocation, TemperatureSensor};
use nvml_wrapper::error::NvmlError;

use super::links;
use crate::model::{GpuIndex, GpuState, MemoryHealth, Moment, PcieLink, counter};
use crate::sys::nvml::field::{self, *};
use crate::sys::nvml::{self, vendor_error};

pub fn read(device: &Device, index: GpuIndex, moment: Moment) -> GpuState {
    let mut state = GpuState { gpu: index.into(), moment, ..GpuState::default() };
    let generation = match device.current_pcie_link_gen() {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => {
            return GpuState { error: Some(vendor_error("nvmlDeviceGetCurrPcieLinkGeneration", error)), ..state };
        }
        other => other.ok(),
    };
    let link = generation.zip(device.current_pcie_link_width().ok());
    state.pcie = link.map(|(generation, width)| PcieLink { generation, width }).filter(|link| link.gbps() > 0.0);
    state.clock_events = nvml::clock_events(device);
    match device.temperature(TemperatureSensor::Gpu) {
        // A GPU that needs a reset still gives its link, but not its sensors.
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => {
            state.error = Some(vendor_error("nvmlDeviceGetTemperature", error));
        }
        other => state.temperature_c = other.ok(),
    }
    state.power_w = device.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3);
    if moment != Moment::UnderLoad {
        read_health(device, &mut state);
        state.links = links::read(device);
        state.counters.extend(links::counters(device, &state.links));
        state.fabric = nvml::fabric_state(device);
    }
    if moment == Moment::Before {
        state.compute_processes = device.running_compute_processes_count().ok();
        state.graphics_processes = device.running_graphics_processes_count().ok();
        state.used_memory_bytes = device.memory_info().ok().map(|memory| memory.used);
    }
    state
}

fn read_health(device: &Device, state: &mut GpuState) {
    let [replays, recovery_action, remapped_corrected, remapped, remap_pending, remap_failed, retirement_pending] =
        field::of_gpu(
            device,
            [
                NVML_FI_DEV_PCIE_REPLAY_COUNTER,
                NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
                NVML_FI_DEV_REMAPPED_COR,
                NVML_FI_DEV_REMAPPED_UNC,
                NVML_FI_DEV_REMAPPED_PENDING,
                NVML_FI_DEV_REMAPPED_FAILURE,
                NVML_FI_DEV_RETIRED_PENDING,
            ],
        );
    state.counters.extend(replays.map(|count| (counter::PCIE_REPLAY.into(), count)));
    state.recovery_action = recovery_action.and_then(|action| action.try_into().ok());
    let in_sram = |kind| device.memory_error_counter(kind, EccCounter::Volatile, MemoryLocation::SRAM).ok();
    let memory = MemoryHealth {
        volatile_uncorrected: device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile).ok(),
        volatile_corrected: device.total_ecc_errors(MemoryError::Corrected, EccCounter::Volatile).ok(),
        sram_uncorrected: in_sram(MemoryError::Uncorrected),
        sram_corrected: in_sram(MemoryError::Corrected),
        remapped_corrected,
        remapped_uncorrected: remapped,
        // Before Ampere, pages are retired where rows are now remapped.
        remap_pending: remap_pending.or(retirement_pending).map(|pending| pending != 0),
        remap_failed: remap_failed.map(|failed| failed != 0),
    };
    state.memory_health = Some(memory).filter(|memory| *memory != MemoryHealth::default());
}
