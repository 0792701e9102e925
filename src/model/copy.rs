//! Copies between a GPU and host memory, itself or a peer.

use super::*;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    #[default]
    CopyEngine,
    /// A kernel on the GPU's multiprocessors.
    Sm,
    #[serde(other)]
    Unknown,
}

/// As seen from the GPU that does the work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Direction {
    Read,
    #[default]
    Write,
    /// Two equal copies at once, one each way. The figure is their sum.
    Both,
    #[serde(other)]
    Unknown,
}

/// A GPU and the memory that it reaches for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    pub gpu: GpuIndex,
    /// The GPU that holds the other end; `gpu` itself for a local copy. `None` is host memory.
    pub peer: Option<GpuIndex>,
}

impl Route {
    pub fn host(gpu: GpuIndex) -> Self {
        Self { gpu, peer: None }
    }

    pub fn between(gpu: GpuIndex, peer: GpuIndex) -> Self {
        Self { gpu, peer: Some(peer) }
    }

    pub fn path(self) -> TrafficPath {
        match self.peer {
            None => TrafficPath::Host,
            Some(peer) if peer == self.gpu => TrafficPath::Local,
            Some(_) => TrafficPath::Peer,
        }
    }

    /// The other GPU, if there is one.
    pub fn remote(self) -> Option<GpuIndex> {
        self.peer.filter(|&peer| peer != self.gpu)
    }

    pub fn gpus(self) -> impl Iterator<Item = GpuIndex> {
        std::iter::once(self.gpu).chain(self.remote())
    }

    pub fn parts(self) -> Vec<Part> {
        self.gpus().map(Part::gpu).collect()
    }

    pub fn endpoints(self) -> Vec<Endpoint> {
        self.gpus().map(Device::Gpu).chain(self.peer.is_none().then_some(Device::Host)).map(Endpoint::from).collect()
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.peer, self.remote()) {
            (None, _) => write!(f, "GPU {} and the host", self.gpu),
            (_, None) => write!(f, "GPU {}'s own memory", self.gpu),
            (_, Some(peer)) => write!(f, "GPU {} and GPU {peer}", self.gpu),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Transfer {
    pub route: Route,
    pub direction: Direction,
    pub engine: Engine,
}

impl Transfer {
    /// How many directions its figure adds up.
    pub fn ways(self) -> f64 {
        if self.direction == Direction::Both { 2.0 } else { 1.0 }
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpu = self.route.gpu;
        let other = self.route.peer.map_or("the host".into(), |peer| format!("GPU {peer}"));
        let engine = if self.engine == Engine::Sm { "SM" } else { "copy engine" };
        match self.direction {
            _ if self.route.path() == TrafficPath::Local => write!(f, "GPU {gpu} copying in its own memory ({engine})"),
            Direction::Read => write!(f, "GPU {gpu} reading from {other} ({engine})"),
            Direction::Both => write!(f, "GPU {gpu} and {other} both ways ({engine})"),
            Direction::Write | Direction::Unknown => write!(f, "GPU {gpu} writing to {other} ({engine})"),
        }
    }
}

/// What else ran during a measurement.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Company", rename_all = "kebab-case")]
pub enum Concurrency {
    /// It ran alone, or beside copies that share no link with it.
    #[default]
    #[serde(rename = "apart")]
    Isolated,
    /// It ran alone, to measure a slow result again.
    Retest,
    /// All GPUs, or all adapters, at once.
    #[serde(rename = "crowd")]
    AllGpus,
    /// All GPUs at once, for a length of time.
    Sustained,
    #[serde(other)]
    Unknown,
}

impl Concurrency {
    pub fn is_shared(self) -> bool {
        matches!(self, Self::AllGpus | Self::Sustained)
    }
}

/// What a check found wrong.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Corruption {
    /// 8-byte words in a copy; elements in a collective.
    pub wrong: u64,
    pub first_offset_bytes: u64,
    /// Every bit that was wrong in any of them.
    pub bits: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CopyResult {
    pub transfer: Transfer,
    #[serde(rename = "company")]
    pub concurrency: Concurrency,
    /// Results of one attempt with the same number ran at the same time.
    pub batch: u32,
    /// Of one copy.
    pub bytes: Option<u64>,
    pub samples_gbps: Vec<f64>,
    /// The bytes that were compared at the destination, over all samples.
    pub checked_bytes: u64,
    pub corruption: Option<Corruption>,
    /// For a peer copy: whether peer access was on. Without it the driver stages through the host.
    pub direct: Option<bool>,
    /// For a host copy: the buffer could not be placed on the GPU's NUMA node.
    pub numa_refused: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Latency {
    pub route: Route,
    #[serde(rename = "company")]
    pub concurrency: Concurrency,
    pub latency_ns: f64,
}

/// Transfers that run at the same time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Batch {
    pub transfers: Vec<Transfer>,
    #[serde(rename = "company")]
    pub concurrency: Concurrency,
}
