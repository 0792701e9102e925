//! What NCCL's log says that it used.

use std::collections::BTreeSet;

use super::*;

/// What NCCL's log says that it used.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Transport {
    pub nccl_version: Option<String>,
    pub ranks: Option<u32>,
    pub nodes: Option<u32>,
    /// `IB`, `Socket` or a plugin's name.
    pub network: Option<String>,
    /// The adapters or interfaces that the network uses.
    pub devices: BTreeSet<String>,
    /// RDMA adapters that NCCL saw and could not open.
    pub unusable_devices: BTreeSet<String>,
    /// Adapters that NCCL says cannot reach GPU memory, where it names none that can.
    pub without_gdr: BTreeSet<String>,
    /// Connections by kind. `net_gdr` counts those of `net` that use GPUDirect RDMA.
    pub p2p: u64,
    pub shm: u64,
    pub net: u64,
    pub net_gdr: u64,
    pub multi_node_nvlink: bool,
    pub nvls: Option<bool>,
    pub init_complete: bool,
    /// In the order of their first calls. Only rank 0 logs them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<Choice>,
}

impl Transport {
    /// `None` if the log has no choice for such calls, or several.
    pub fn choice(&self, collective: Collective, bytes: u64) -> Option<&Choice> {
        let fits = |it: &&Choice| it.bytes == bytes && it.collective.is_none_or(|own| own == collective);
        self.choices.iter().filter(fits).exactly_one().ok().filter(|_| !collective.is_pairwise())
    }

    pub fn uses_sockets(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.eq_ignore_ascii_case("socket"))
    }

    /// Whether NVLink joined all of its nodes.
    pub fn is_all_nvlink(&self) -> bool {
        self.multi_node_nvlink && self.net == 0
    }

    /// Whether it made RDMA connections, and none with GPUDirect.
    pub fn stages_rdma(&self) -> bool {
        self.net > 0 && self.net_gdr == 0 && self.network.is_some() && !self.uses_sockets()
    }
}

/// The algorithm and protocol that NCCL chose for calls of one size.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Choice {
    /// NCCL logs it from 2.23 on.
    pub collective: Option<Collective>,
    pub bytes: u64,
    /// As `NCCL_ALGO` spells it, or [`Choice::SYMMETRIC`].
    pub algorithm: String,
    /// As `NCCL_PROTO` spells it, or the name of a symmetric kernel.
    pub protocol: String,
}

impl Choice {
    pub const SYMMETRIC: &str = "Symmetric";

    pub fn is_ll128(&self) -> bool {
        self.protocol == "LL128"
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.algorithm, self.protocol)
    }
}
