//! GPUs and their links. `None` always means unknown, never good or bad.

use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gpu {
    pub id: GpuId,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub bus_id: Option<BusId>,
    /// The number of its device file, which need not be its index.
    pub minor: Option<u32>,
    /// Without persistence mode, the driver starts the GPU anew for its first user.
    pub persistent: Option<bool>,
    pub serial: Option<String>,
    /// The board's, by which a replacement is ordered.
    pub part_number: Option<String>,
    /// Which module of its baseboard it is. That is not its index.
    pub module_id: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rack: Option<RackPosition>,
    pub vbios: Option<String>,
    /// Whether ECC is on now.
    pub ecc: Option<bool>,
    /// Major times ten plus minor: 90 for Hopper.
    pub compute_capability: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// The memory bus's width times twice its highest clock.
    pub memory_gbps: Option<f64>,
    pub memory_bus_bits: Option<u32>,
    /// The limit in force, and the one that the board starts with.
    pub power_limit_w: Option<f64>,
    pub default_power_limit_w: Option<f64>,
    pub numa_node: Option<u32>,
    /// The best link that the GPU and its slot allow together, according to NVML.
    pub pcie_max: Option<PcieLink>,
    /// One-way rate of the coherent link to the CPU, on Grace systems.
    pub c2c_gbps: Option<f64>,
    pub mig: Option<bool>,
    pub confidential_computing: Option<bool>,
    /// NVLink is deliberately set to run below its full rate.
    pub reduced_nvlink_mode: Option<bool>,
    pub compute_mode: Option<ComputeMode>,
    /// Set if NVML counts the GPU but cannot open it.
    pub error: Option<VendorError>,
}

impl Gpu {
    pub fn identity(&self) -> Identity {
        let (uuid, serial, part_number) = (self.uuid.clone(), self.serial.clone(), self.part_number.clone());
        Identity { bus_id: self.bus_id, uuid, serial, part_number, position: self.position() }
    }

    /// Such as `module 3`, or `slot 14, tray 4, module 2`.
    pub fn position(&self) -> Option<String> {
        let (slot, tray) = self.rack.as_ref().map_or((None, None), |rack| (rack.slot, rack.tray));
        let places = [("slot", slot), ("tray", tray), ("module", self.module_id)];
        let known: Vec<_> = places.iter().filter_map(|(name, number)| Some(format!("{name} {}", (*number)?))).collect();
        (!known.is_empty()).then(|| known.join(", "))
    }
}

/// Where a GPU's tray stands in a rack that NVLink joins.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RackPosition {
    /// The rack's, which NVIDIA calls the chassis.
    pub serial: String,
    /// Counts the switch trays too.
    pub slot: Option<u32>,
    /// Counts only the compute trays.
    pub tray: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ComputeMode {
    Default,
    Prohibited,
    ExclusiveProcess,
    #[serde(other)]
    Unknown,
}

/// A GPU as CUDA lists it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CudaDevice {
    pub ordinal: CudaOrdinal,
    pub uuid: String,
}

/// Another fabcheck run holds this GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "RivalRun", default)]
pub struct ConcurrentRun {
    pub gpu: GpuId,
}

/// When a sample was taken, relative to the traffic. Pasted text counts as `Before`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Moment {
    #[default]
    Before,
    UnderLoad,
    After,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuState {
    pub gpu: GpuId,
    pub moment: Moment,
    pub links: Vec<NvLink>,
    pub pcie: Option<PcieLink>,
    /// Error totals by name.
    pub counters: BTreeMap<String, u64>,
    pub fabric: Option<FabricState>,
    pub memory_health: Option<MemoryHealth>,
    /// NVML's clock event reasons, as a bit mask.
    pub clock_events: Option<u64>,
    pub temperature_c: Option<u32>,
    /// What the board draws.
    pub power_w: Option<f64>,
    /// NVML's recovery action; 0 is none.
    pub recovery_action: Option<u32>,
    pub compute_processes: Option<u32>,
    pub graphics_processes: Option<u32>,
    /// Without what the driver reserves for itself.
    pub used_memory_bytes: Option<u64>,
    /// Set if the GPU stopped answering.
    pub error: Option<VendorError>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NvLink {
    pub index: u32,
    pub state: LinkState,
    /// One way.
    pub gbps: Option<f64>,
    pub far_end: FarEnd,
    /// The far end's address, where it is on this machine's PCI bus.
    pub far_bus_id: Option<BusId>,
}

impl NvLink {
    pub fn is_up(&self) -> bool {
        matches!(self.state, LinkState::Active | LinkState::Asleep)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LinkState {
    Active,
    Inactive,
    Asleep,
    /// Trained, but not usable for traffic.
    Unusable,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FarEnd {
    Gpu,
    Switch,
    Cpu,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FabricState {
    /// 0 not supported, 1 not started, 2 in progress, 3 completed.
    pub state: u32,
    /// Why a completed registration failed.
    pub failure: Option<String>,
    pub health_mask: Option<u32>,
    pub health_summary: Option<u32>,
    /// Shared by the GPUs of one multi-node NVLink domain. `None` if all zero.
    pub cluster_uuid: Option<String>,
    pub clique: Option<u32>,
}

impl FabricState {
    pub const NOT_STARTED: u32 = 1;
    pub const IN_PROGRESS: u32 = 2;
    pub const COMPLETED: u32 = 3;

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, Self::NOT_STARTED | Self::IN_PROGRESS)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MemoryHealth {
    pub volatile_uncorrected: Option<u64>,
    pub volatile_corrected: Option<u64>,
    /// Those of the two totals above that were in caches, registers or shared memory.
    pub sram_uncorrected: Option<u64>,
    pub sram_corrected: Option<u64>,
    pub remapped_corrected: Option<u64>,
    pub remapped_uncorrected: Option<u64>,
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
}

/// One cell of a pasted `nvidia-smi topo -m`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PairLink {
    pub a: GpuIndex,
    pub b: GpuIndex,
    /// `NV18`, `PIX`, `SYS` and so on.
    pub connection: String,
}

impl PairLink {
    pub fn nvlinks(&self) -> Option<u32> {
        self.connection.strip_prefix("NV")?.parse().ok()
    }
}

/// Whether `from` may address the memory of `to`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PeerAccess {
    pub from: GpuIndex,
    pub to: GpuIndex,
    pub according_to: super::Api,
    pub allowed: bool,
    /// Why not, where the source says.
    pub reason: Option<String>,
}
