//! Network adapters and interfaces.

use super::*;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NicKind {
    Infiniband,
    Roce,
    Efa,
    Slingshot,
    #[default]
    #[serde(other)]
    Unknown,
}

impl NicKind {
    /// Whether NCCL drives it through libibverbs, with reliable connections.
    pub fn has_verbs(self) -> bool {
        matches!(self, Self::Infiniband | Self::Roce)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Infiniband => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Efa => "EFA",
            Self::Slingshot => "Slingshot",
            Self::Unknown => "RDMA",
        }
    }
}

/// One port of an RDMA adapter, sampled before and after the traffic.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nic {
    pub name: String,
    pub port: u32,
    pub moment: Moment,
    pub kind: NicKind,
    pub bus_id: Option<BusId>,
    pub up: Option<bool>,
    /// As the driver words them: `ACTIVE`, `LinkUp`.
    pub state: Option<String>,
    pub physical_state: Option<String>,
    pub rate_gbit_s: Option<f64>,
    pub firmware: Option<String>,
    /// The kind of chip, such as `MT4129`. Only pasted text has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The adapter's node GUID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guid: Option<String>,
    /// From the card's product data, which only root may read. Only the first sample has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// From the same data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_number: Option<String>,
    /// Steers the NVSwitches and carries no data.
    pub management: bool,
    /// For a virtual function: the physical function, whose wire it shares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub physical_function: Option<BusId>,
    /// Whether this process may open the adapter's verbs device.
    pub accessible: Option<bool>,
    /// Its interface holds the default route.
    pub default_route: bool,
    /// For a bond: the rate of its members together. The port's own rate is one member's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bond_gbit_s: Option<f64>,
    pub gids: Vec<Gid>,
    pub counters: BTreeMap<String, u64>,
    /// The share of bits that are wrong after FEC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bit_error_rate: Option<f64>,
    /// The problem that the firmware sees, in its own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

impl Nic {
    pub fn id(&self) -> Port {
        Port { name: self.name.clone(), port: self.port }
    }

    pub fn identity(&self) -> Identity {
        let (uuid, serial, part_number) = (self.guid.clone(), self.serial.clone(), self.part_number.clone());
        Identity { bus_id: self.bus_id, uuid, serial, part_number, position: None }
    }

    pub fn wire_gbit_s(&self) -> Option<f64> {
        self.bond_gbit_s.or(self.rate_gbit_s)
    }

    /// The PCI function that owns its wire.
    pub fn wire_owner(&self) -> Option<BusId> {
        self.physical_function.or(self.bus_id)
    }

    /// An Ethernet port that holds the default route is there for logins and storage, unless it is the only kind.
    pub fn is_front_end(&self) -> bool {
        self.default_route && self.kind == NicKind::Roce
    }

    pub fn has_a_bad_signal(&self) -> bool {
        self.advice.as_ref().is_some_and(|advice| advice.starts_with("Bad signal"))
    }
}

/// One row of a pasted perftest. Its bytes were not checked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PortSpeed {
    pub adapter: Option<String>,
    /// Of one message.
    pub bytes: u64,
    pub gbit_s: f64,
    /// The figure is the sum of both directions.
    pub both_ways: bool,
    pub gpu_memory: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gid {
    pub index: u32,
    pub address: String,
    /// `IB/RoCE v1` or `RoCE v2`.
    pub kind: Option<String>,
}

/// In the order that the system lists them, which is the order that NCCL tries.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Interface {
    pub name: String,
    pub running: bool,
    pub addresses: Vec<String>,
}
