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
    /// Steers the NVSwitches and carries no data.
    pub management: bool,
    pub gids: Vec<Gid>,
    pub counters: BTreeMap<String, u64>,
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
