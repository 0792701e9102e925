//! Traffic through RDMA adapters, below NCCL.

use super::*;

/// One port of an adapter.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Port {
    pub name: String,
    pub port: u32,
}

impl Port {
    pub fn part(&self) -> Part {
        Part::Nic(self.name.clone())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.port > 1 { write!(f, "{}:{}", self.name, self.port) } else { f.write_str(&self.name) }
    }
}

/// The two ends of a connection, and the memory between which it moves data.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RdmaRoute {
    /// The port that does the work.
    pub from: Port,
    pub to: Port,
    /// The node that holds `to`, if it is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The GPU that holds the data. `None` is host memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuIndex>,
}

impl RdmaRoute {
    pub fn loopback(port: &Port, gpu: Option<GpuIndex>) -> Self {
        Self { gpu, ..Self::between(port, port) }
    }

    pub fn between(from: &Port, to: &Port) -> Self {
        Self { from: from.clone(), to: to.clone(), node: None, gpu: None }
    }

    /// Such traffic stays inside the adapter, and reaches no cable.
    pub fn is_loopback(&self) -> bool {
        self.from == self.to && self.node.is_none()
    }

    pub fn path(&self) -> TrafficPath {
        if self.is_loopback() { TrafficPath::Nic } else { TrafficPath::Net }
    }

    /// Its ends on this node.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        std::iter::once(&self.from).chain((self.node.is_none() && self.from != self.to).then_some(&self.to))
    }
}

impl fmt::Display for RdmaRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, .. } = self;
        match (&self.node, self.gpu) {
            (Some(node), _) => write!(f, "between {from} and {to} on {node}"),
            _ if !self.is_loopback() => write!(f, "between {from} and {to}"),
            (_, Some(gpu)) => write!(f, "in loopback on {from} with GPU {gpu}'s memory"),
            (_, None) => write!(f, "in loopback on {from} with host memory"),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum RdmaOperation {
    #[default]
    Write,
    /// Fetches back what the write delivered.
    Read,
    /// Half the time from posting a small write to its completion.
    Latency,
    #[serde(other)]
    Unknown,
}

/// How GPU memory was given to the adapter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Registration {
    DmaBuf,
    Peermem,
    DataDirect,
    #[serde(other)]
    Unknown,
}

/// How far a route got before it failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RdmaStep {
    /// Opening the adapter and making its queues.
    Open,
    Register,
    /// Giving the queue pairs the other end's address.
    Connect,
    /// The first write, of a few bytes.
    FirstWrite,
    #[default]
    #[serde(other)]
    Transfer,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RdmaFailure {
    pub step: RdmaStep,
    /// The code is an errno, or for a work completion its status.
    pub error: VendorError,
}

impl RdmaFailure {
    /// The `call` of an error that a work completion reported. It has no code if none came in time.
    pub const COMPLETION: &str = "the work completion";
    pub const RETRIES_EXCEEDED: i32 = 12;

    pub fn is_completion(&self) -> bool {
        self.error.call == Self::COMPLETION
    }

    pub fn errno(&self) -> Option<i32> {
        self.error.code.filter(|_| self.error.api == Api::Verbs && !self.is_completion())
    }

    pub fn got_no_answer(&self) -> bool {
        self.is_completion() && self.error.code.is_none_or(|status| status == Self::RETRIES_EXCEEDED)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RdmaResult {
    #[serde(flatten)]
    pub route: RdmaRoute,
    pub operation: RdmaOperation,
    pub concurrency: Concurrency,
    /// Results of one attempt with the same number ran at the same time.
    pub batch: u32,
    /// In GB/s, or for latency in ns.
    pub samples: Vec<f64>,
    pub checked_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corruption: Option<Corruption>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<RdmaFailure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu_bytes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registration: Option<Registration>,
    /// The adapter's second PCI function, through which it reaches GPU memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_direct: Option<BusId>,
    /// The buffer could not be placed on the adapter's NUMA node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub numa_refused: bool,
    /// For a write on the wire: how far the sending port's counters rose during it and its read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counter_rises: BTreeMap<String, u64>,
}

impl RdmaResult {
    pub fn was_tried(&self) -> bool {
        !self.samples.is_empty() || self.failure.is_some()
    }
}

impl fmt::Display for RdmaResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.operation == RdmaOperation::Read { "reads" } else { "writes" };
        write!(f, "RDMA {what} {}", self.route)
    }
}

/// Routes that run at the same time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RdmaBatch {
    pub routes: Vec<RdmaRoute>,
    pub concurrency: Concurrency,
    /// Only small writes are sent, to learn whether the ends reach each other. A port may then be in several routes.
    pub small_only: bool,
}

/// What NCCL would choose under the user's settings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VerbsOptions {
    pub traffic_class: u8,
    pub service_level: u8,
    pub pkey_index: u16,
    pub relaxed_ordering: bool,
    pub dma_buf: bool,
    pub data_direct: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PortOptions {
    #[serde(flatten)]
    pub port: Port,
    /// `None` for InfiniBand, where the port itself tells.
    pub gid_index: Option<u32>,
    pub numa_node: Option<NumaNode>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RdmaJob {
    pub gpus: Vec<GpuIndex>,
    pub ports: Vec<PortOptions>,
    pub options: VerbsOptions,
    /// Left out of bundles, where the results list the same routes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<RdmaBatch>,
    /// Set where the routes lead to another node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side: Option<WireSide>,
}

impl RdmaJob {
    /// What one sample writes, and then reads.
    pub const SAMPLE_BYTES: u64 = 8 << 20;
}

/// This node's part in a trial on the wire.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WireSide {
    /// Names the trial among those of the job.
    pub group: u64,
    /// It writes to the other node and reads back. The other only offers its memory.
    pub sends: bool,
}

/// A port whose cable can be tested.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WirePort {
    #[serde(flatten)]
    pub port: Port,
    pub kind: NicKind,
    /// The lesser of its rate and what its PCIe path to the host carries. `None` if its speed is not judged.
    pub gbps: Option<f64>,
    /// It is known to which NUMA node it belongs, and that each connection has its whole rate.
    pub steady: bool,
    /// Its loopback delivered the right bytes, so that a failure on the wire is the wire's.
    pub sound: bool,
}

/// RDMA between two members, on each of some rails.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WireTrial {
    /// Trials of one round ran side by side.
    pub round: u32,
    pub purpose: Purpose,
    /// The first one sends.
    pub members: [TaskRank; 2],
    /// Indices into each member's ports.
    pub rails: Vec<usize>,
    /// How it ended on each member that lived to tell.
    pub outcomes: Vec<(TaskRank, Outcome)>,
    pub results: Vec<RdmaResult>,
}
