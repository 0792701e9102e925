//! What happened between the nodes of a job.

use super::*;

/// A task's rank in the job, which is its index in [`Cluster::members`].
pub type TaskRank = usize;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cluster {
    pub launcher: String,
    /// One for each task that was launched.
    pub members: Vec<Member>,
    /// Only ever appended to, since findings point into it.
    pub trials: Vec<Trial>,
    /// RDMA along each rail, which runs before the trials. Only ever appended to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wires: Vec<WireTrial>,
    /// Why the tests across nodes stopped early, if they did.
    pub cut_short: Option<String>,
    /// Why the leader turned other fabchecks away.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<String>,
}

impl Trial {
    /// NCCL does not offer the trial's path on its ranks.
    pub fn is_refused(&self) -> bool {
        self.lane.path.is_some() && self.by_member.iter().any(|sent| sent.outcome.lacks_the_algorithm())
    }

    /// How many ranks the member brings.
    pub fn ranks_of(&self, member: &Member) -> u32 {
        if self.lane.takes_one_gpu() { 1 } else { member.profile.ranks }
    }
}

impl Cluster {
    pub fn members_of(&self, trial: &Trial) -> impl Iterator<Item = &Member> {
        trial.members.iter().filter_map(|&member| self.members.get(member))
    }

    pub fn ranks_in(&self, trial: &Trial) -> u32 {
        self.members_of(trial).map(|member| trial.ranks_of(member)).fold(0, u32::saturating_add)
    }

    /// Ranks on one GPU take turns, so such a trial's time means nothing.
    pub fn shares_gpus_in(&self, trial: &Trial) -> bool {
        self.members_of(trial).any(|member| member.shares_gpu)
    }

    pub fn name(&self, member: TaskRank) -> &str {
        self.members.get(member).map_or("an unknown node", |member| &member.name)
    }

    /// The members that can take part in a trial.
    pub fn fit(&self) -> impl Iterator<Item = TaskRank> {
        self.members.iter().positions(|member| {
            member.presence == Presence::Joined && member.left_out.is_none() && member.profile.ranks > 0
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Member {
    /// That of its entry in `nodes`, and unique in the job.
    pub name: String,
    /// Several members may share one.
    pub host: Option<String>,
    pub presence: Presence,
    /// Why it was kept out of the tests across nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out: Option<String>,
    /// Another rank uses one of its GPUs too, so speeds mean nothing.
    pub shares_gpu: bool,
    pub profile: Profile,
}

impl Member {
    /// A host's name without the characters that would break a list of hosts, or a command that takes one.
    pub fn plain_host(host: &str) -> String {
        host.replace(|c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c), "_")
    }

    /// The host in a name such as `gpu-01+3`, which one of a host's several tasks has.
    pub fn host_in(name: &str) -> &str {
        name.rsplit_once('+').filter(|(_, rank)| rank.parse::<TaskRank>().is_ok()).map_or(name, |(host, _)| host)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Presence {
    #[default]
    NeverJoined,
    Joined,
    /// It left on a signal, or at its own time limit.
    Left,
    /// Its connection broke or fell silent.
    Lost {
        how: String,
        during: String,
    },
    #[serde(other)]
    Unknown,
}

/// What a member brings to a collective, as it worked that out from its own facts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Profile {
    /// 0 if it cannot take part.
    pub ranks: u32,
    /// The UUID of each rank's GPU.
    pub gpus: Vec<String>,
    /// Those GPUs by their indices.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub indices: Vec<GpuIndex>,
    /// Its NVLink domain and its clique there, if NVLink joins it to other nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clique: Option<(String, u32)>,
    /// The largest message that fits in their memory.
    pub largest_bytes: u64,
    pub rails: Vec<Rail>,
    /// Whether its adapters are placed so that NCCL should use GPUDirect RDMA.
    pub direct_rdma: bool,
    /// The most that a ring through its own GPUs can carry.
    pub inside_gbps: Option<f64>,
    /// One way, from its least linked GPU to the NVSwitches.
    pub nvlink_gbps: Option<f64>,
    pub nvlink_generation: Option<u32>,
    /// The PCIe link of its slowest GPU.
    pub pcie_gbps: Option<f64>,
    pub virtual_machine: bool,
    /// How many CPUs its ranks may use.
    pub cpus: Option<u32>,
    /// The ports whose cables can be tested, in the order of their rails. It may have some without any ranks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<WirePort>,
}

impl Profile {
    /// Each rank needs a CPU to keep the network busy.
    pub fn lacks_cpus(&self) -> bool {
        self.cpus.is_some_and(|cpus| cpus < self.ranks)
    }
}

/// A GPU and the adapters that serve it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rail {
    pub gpu: GpuIndex,
    pub kind: NicKind,
    /// Each adapter's name and port.
    pub ports: Vec<(String, u32)>,
    /// The ports' rates together, each capped at its PCIe link.
    pub gbps: Option<f64>,
    /// The GPU and the adapters share a PCIe switch.
    pub near: bool,
    /// The rate from the GPU to that switch.
    pub from_gpu_gbps: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TrialKind {
    /// All the members that are fit.
    #[default]
    Whole,
    Group,
    Pair,
    /// A pair, on one rail only.
    Rail,
    /// A pair in one NVLink domain, with one GPU of each.
    Gpu,
    /// A pair or three members, on one rail for the length of a soak.
    Soak,
    /// All the members that are fit, on one path of `--all-paths`.
    Path,
    #[serde(other)]
    Unknown,
}

/// The part of each member that a trial uses, and how. By default that is all of its GPUs, as NCCL sees fit. Doing well in
/// one lane clears a member in no other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Lane {
    /// An index into each member's rails.
    pub rail: Option<usize>,
    /// An index into each member's GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub soak: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<NcclPath>,
}

impl Lane {
    pub fn takes_one_gpu(self) -> bool {
        self.rail.is_some() || self.gpu.is_some()
    }

    pub fn is_default(self) -> bool {
        self == Self::default()
    }
}

/// One communicator that spans members.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Trial {
    /// Trials of one round ran side by side.
    pub round: u32,
    pub kind: TrialKind,
    pub purpose: Purpose,
    #[serde(flatten)]
    pub lane: Lane,
    /// In rank order.
    pub members: Vec<TaskRank>,
    /// One from each member that lived to send it.
    #[serde(rename = "shares")]
    pub by_member: Vec<MemberResult>,
}

/// One member's part in a trial.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Share")]
pub struct MemberResult {
    pub member: TaskRank,
    /// An index into the attempts of that member's node, unless the node is summarised.
    pub attempt: usize,
    pub outcome: Outcome,
    #[serde(default)]
    pub results: Vec<CollectiveResult>,
    #[serde(default)]
    pub transport: Transport,
    #[serde(rename = "signs", default, skip_serializing_if = "Vec::is_empty")]
    pub log_events: Vec<LogEvent>,
    /// How far the error counters of the trial's ports rose over a soak.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counter_rises: BTreeMap<String, u64>,
}

/// Stands for the evidence that a node of a large cluster did not send: how it judged itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    pub findings: Vec<Finding>,
    /// Those that did not pass, and one that counts the rest.
    pub checks: Vec<CheckResult>,
    /// `None` if the release that wrote it kept none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub figures: Option<Vec<FigureTable>>,
    /// For each of the node's GPUs, in the order of its facts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nvlinks_up: Vec<Option<u32>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pcie_lanes: Vec<Option<u32>>,
    /// The virtual functions that were left out of its facts, as `NAME:PORT`. Those that were up have a rate in Gb/s.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub spare_ports: BTreeMap<String, Option<f64>>,
    /// What comparisons need of the other facts that were left out: the topology file's checksum, and NCCL's network.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub software: BTreeMap<String, String>,
    /// A checksum of the policy's floors under which it judged itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floors: Option<u32>,
}

/// What a node that `report --node` took out of its bundle keeps of the other nodes' evidence.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ticket {
    /// The findings across nodes that concern it.
    pub findings: Vec<Finding>,
    /// Its part in the cluster. `None` if it was of no cluster.
    pub check: Option<CheckResult>,
    /// Its best with any partner, on each rail and on all.
    pub figures: Vec<Figure>,
}
