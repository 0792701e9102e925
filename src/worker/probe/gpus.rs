//! Finds the GPUs through NVML and keeps their handles.

use std::time::{Duration, Instant};

use itertools::Itertools;
use nvml_wrapper::enum_wrappers::device::{Clock, ComputeMode as NvmlComputeMode};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::{phase, state};
use crate::analysis::GpuModel;
use crate::host::driver::{device_files, granted_gpu};
use crate::host::pci::Bus;
use crate::host::without_sysroot;
use crate::model::{Api, ComputeMode, Gpu, GpuId, GpuIndex, Library, Moment, PcieLink, PeerAccess, Phase, VendorError};
use crate::sys::loaded;
use crate::sys::nvml::{self, field, vendor_error};
use crate::worker::channel::Channel;

/// The vendor gives no figure. This much is a guess, and fits in a scheduler's health check.
const REGISTRATION_TIME: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Gpus {
    devices: Vec<(GpuIndex, Device<'static>)>,
}

impl Gpus {
    pub fn find(bus: &Bus, skip: &[GpuIndex], channel: &Channel) -> Result<Self, VendorError> {
        let nvml = nvml::start()?;
        let (path, version) = (loaded::path_of(Library::NVML).map(without_sysroot), nvml.sys_nvml_version().ok());
        channel.fact(Library { name: Library::NVML.into(), path, version, found_by: None });
        let count = nvml.device_count().map_err(|error| vendor_error("nvmlDeviceGetCount", error))?;
        let confidential_computing = nvml::confidential_computing(nvml);
        let (mut devices, mut gpus) = (Vec::new(), Vec::new());
        for index in (0..count).map(GpuIndex) {
            if skip.contains(&index) {
                let (call, message) = (VendorError::SKIPPED.into(), "it hung on this GPU".into());
                let error = VendorError { api: Api::Nvml, call, message, ..VendorError::default() };
                gpus.push(Gpu { id: index.into(), error: Some(error), ..Gpu::default() });
                continue;
            }
            channel.announce("nvmlDeviceGetHandleByIndex", Phase::Startup, &[index]);
            match open(nvml, index, bus) {
                Ok((device, gpu)) => {
                    devices.push((index, device));
                    gpus.push(Gpu { confidential_computing, ..gpu });
                }
                // NVML counts the GPUs that a cgroup keeps from this process.
                Err(error) if error.code == Some(VendorError::NVML_NO_PERMISSION) => {}
                Err(error) => gpus.push(Gpu { id: index.into(), error: Some(error), ..Gpu::default() }),
            }
        }
        // The driver's list takes each GPU's lock, and could hang as NVML did.
        if skip.is_empty() {
            channel.announce("reading the driver's list of GPUs", Phase::Startup, &[]);
            account_for_the_rest(&mut gpus, bus);
        }
        gpus.into_iter().for_each(|gpu| channel.fact(gpu));
        Ok(Self { devices })
    }

    pub fn driver_version(&self) -> Option<String> {
        self.devices.first()?.1.nvml().sys_driver_version().ok()
    }

    /// The driver registers each GPU with the fabric in the background, and NVML's own start may have set that off.
    pub fn await_registration(&self, channel: &Channel) {
        let started = Instant::now();
        for (index, device) in &self.devices {
            loop {
                channel.announce("NVML status queries", Phase::Startup, &[*index]);
                if !nvml::fabric_state(device).is_some_and(|it| it.is_waiting())
                    || started.elapsed() >= REGISTRATION_TIME
                {
                    break;
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }

    pub fn sample(&self, moment: Moment, channel: &Channel) {
        for (index, device) in &self.devices {
            channel.announce("NVML status queries", phase(moment), &[*index]);
            channel.fact(state::read(device, *index, moment));
        }
    }

    pub fn read_peer_access(&self, channel: &Channel) {
        for ((from, reader), (to, peer)) in self.devices.iter().cartesian_product(&self.devices) {
            if from == to {
                continue;
            }
            channel.announce("nvmlDeviceGetP2PStatus", Phase::Startup, &[*from, *to]);
            if let Some(reason) = nvml::peer_refusal(reader, peer) {
                let allowed = reason.is_none();
                channel.fact(PeerAccess { from: *from, to: *to, according_to: Api::Nvml, allowed, reason });
            }
        }
    }
}

fn open(nvml: &'static Nvml, index: GpuIndex, bus: &Bus) -> Result<(Device<'static>, Gpu), VendorError> {
    let device = nvml.device_by_index(index.0).map_err(|error| vendor_error("nvmlDeviceGetHandleByIndex", error))?;
    let uuid = match device.uuid() {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired | NvmlError::Unknown)) => {
            return Err(vendor_error("nvmlDeviceGetUUID", error));
        }
        other => other.ok(),
    };
    let bus_id = device.pci_info().ok().and_then(|pci| pci.bus_id.parse().ok());
    let link = device.max_pcie_link_gen().ok().zip(device.max_pcie_link_width().ok());
    let memory_bus_bits = device.memory_bus_width().ok().filter(|&bits| bits > 0);
    let memory_mhz = device.max_clock_info(Clock::Memory).ok().filter(|&mhz| mhz > 0);
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1e3;
    let gpu = Gpu {
        id: index.into(),
        name: device.name().ok(),
        uuid,
        bus_id,
        minor: device.minor_number().ok(),
        persistent: device.is_in_persistent_mode().ok(),
        serial: device.serial().ok(),
        part_number: device.board_part_number().ok().filter(|number| !number.is_empty()),
        rack: nvml::rack_position(&device),
        vbios: device.vbios_version().ok(),
        ecc: device.is_ecc_enabled().ok().map(|mode| mode.currently_enabled),
        compute_capability: device.cuda_compute_capability().ok().map(|it| (it.major * 10 + it.minor) as u32),
        memory_bytes: device.memory_info().ok().map(|memory| memory.total),
        memory_gbps: memory_bus_bits
            .zip(memory_mhz)
            .map(|(bits, mhz)| (f64::from(bits) * f64::from(mhz) / 4e3).round()),
        memory_bus_bits,
        power_limit_w: device.enforced_power_limit().ok().map(watts),
        default_power_limit_w: device.power_management_limit_default().ok().map(watts),
        numa_node: bus_id.and_then(|bus_id| bus.device(bus_id)?.numa_node),
        pcie_max: link.map(|(generation, width)| PcieLink { generation, width }).filter(|link| link.gbps() > 0.0),
        c2c_gbps: c2c_gbps(&device),
        mig: device.mig_mode().ok().map(|mode| mode.current != 0),
        reduced_nvlink_mode: nvml::reduced_link_mode(&device),
        compute_mode: device.compute_mode().ok().map(|mode| match mode {
            NvmlComputeMode::Default => ComputeMode::Default,
            NvmlComputeMode::Prohibited => ComputeMode::Prohibited,
            NvmlComputeMode::ExclusiveProcess | NvmlComputeMode::ExclusiveThread => ComputeMode::ExclusiveProcess,
        }),
        ..Gpu::default()
    };
    // Cards have a module id too, which is the same on all of them.
    let module_id = GpuModel::of(&gpu).module.then(|| nvml::module_id(&device)).flatten();
    Ok((device, Gpu { module_id, ..gpu }))
}

fn c2c_gbps(device: &Device) -> Option<f64> {
    const MAX_LINKS: u64 = 64;
    let [links] = field::of_gpu(device, [field::NVML_FI_DEV_C2C_LINK_COUNT]);
    let rates = field::of_links(device, field::NVML_FI_DEV_C2C_LINK_GET_MAX_BW, 0..links?.min(MAX_LINKS) as u32);
    Some(rates.into_iter().flatten().map(|megabytes| megabytes as f64 / 1000.0).sum()).filter(|&gbps| gbps > 0.0)
}

/// Names the GPUs that NVML could not open, and adds those that the kernel module cannot start, which NVML omits.
fn account_for_the_rest(gpus: &mut Vec<Gpu>, bus: &Bus) {
    if gpus.iter().filter(|gpu| gpu.error.is_none()).count() >= device_files() {
        return;
    }
    let unlisted =
        bus.devices().filter(|device| device.is_gpu() && gpus.iter().all(|gpu| gpu.bus_id != Some(device.bus_id)));
    let granted: Vec<_> = unlisted.filter_map(|device| granted_gpu(device.bus_id)).collect();
    let unopened: Vec<_> = gpus.iter_mut().filter(|gpu| gpu.error.is_some()).collect();
    if unopened.len() == granted.len() {
        // NVML numbers GPUs in the order of the bus.
        for (gpu, known) in unopened.into_iter().zip(granted) {
            (gpu.bus_id, gpu.name, gpu.uuid) = (Some(known.bus_id), known.name, known.uuid);
        }
    } else if unopened.is_empty() {
        gpus.extend(granted.into_iter().filter_map(|known| {
            let message = known.open_error?.to_string();
            let error = VendorError { call: "opening its device file".into(), message, ..VendorError::default() };
            let (id, bus_id) = (GpuId::Bus(known.bus_id), Some(known.bus_id));
            Some(Gpu { id, bus_id, name: known.name, uuid: known.uuid, error: Some(error), ..Gpu::default() })
        }));
    }
}
