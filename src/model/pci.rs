//! PCI devices: GPUs, NICs, NVSwitches and the bridges above them.

use super::*;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PcieLink {
    pub generation: u32,
    pub width: u32,
}

impl PcieLink {
    /// One way, after line coding.
    pub fn gbps(self) -> f64 {
        let lane = match self.generation {
            0 => 0.0,
            1 => 0.25,
            2 => 0.5,
            later => 15.75 / 16.0 * 2f64.powi(later.min(16) as i32 - 3),
        };
        lane * f64::from(self.width)
    }

    /// The best that two ends allow together.
    pub fn meet(self, other: Self) -> Self {
        Self { generation: self.generation.min(other.generation), width: self.width.min(other.width) }
    }

    /// From a rate as sysfs and lspci print it: `16.0 GT/s PCIe`, `16GT/s`.
    pub fn generation_of(speed: &str) -> Option<u32> {
        let rate: f64 = speed.split("GT/s").next()?.trim().parse().ok()?;
        (1..)
            .zip([2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0])
            .find(|&(_, known)| known == rate)
            .map(|(generation, _)| generation)
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PCIe {} x{}", self.generation, self.width)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PciDevice {
    pub bus_id: BusId,
    /// The next bridge up. `None` on a root bus.
    pub parent: Option<BusId>,
    pub class: Option<u32>,
    pub vendor: Option<u16>,
    pub device: Option<u16>,
    pub subsystem_vendor: Option<u16>,
    pub subsystem_device: Option<u16>,
    pub numa_node: Option<u32>,
    pub max_link: Option<PcieLink>,
    /// The ACS control register; 0 where the device has none.
    pub acs_control: Option<u16>,
    /// The IOMMU group's type: `DMA`, `DMA-FQ` or `identity`.
    pub iommu: Option<String>,
    /// The kernel driver that is bound to it.
    pub driver: Option<String>,
}

impl PciDevice {
    pub const NVIDIA: u16 = 0x10de;

    pub fn is_bridge(&self) -> bool {
        self.class.is_some_and(|class| class >> 8 == 0x0604)
    }

    pub fn is_gpu(&self) -> bool {
        self.vendor == Some(Self::NVIDIA) && self.class.is_some_and(|class| class >> 16 == 0x03)
    }

    pub fn is_network_adapter(&self) -> bool {
        self.class.is_some_and(|class| class >> 16 == 0x02)
    }

    pub fn is_nvswitch(&self) -> bool {
        self.vendor == Some(Self::NVIDIA) && self.class.is_some_and(|class| class >> 8 == 0x0680)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PciState {
    pub bus_id: BusId,
    pub moment: Moment,
    pub link: Option<PcieLink>,
    /// AER totals since boot, by name.
    pub counters: BTreeMap<String, u64>,
}
