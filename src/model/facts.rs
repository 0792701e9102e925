//! Everything known about one node. Workers and parsers give the same facts, and any of them may be missing.

use std::ops::{Deref, DerefMut};

use super::*;

/// Where a fact came from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Origin {
    /// An index into the node's attempts.
    Attempt(usize),
    /// `FILE:LINE`.
    Line(String),
}

impl Origin {
    pub fn line(file: &str, line: u64) -> Self {
        Self::Line(format!("{file}:{line}"))
    }

    /// As a finding cites it.
    pub fn evidence(&self, node: usize) -> String {
        match self {
            Self::Attempt(attempt) => format!("/nodes/{node}/attempts/{attempt}"),
            Self::Line(place) => place.clone(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Sourced{T}")]
pub struct Sourced<T> {
    pub origin: Origin,
    #[serde(flatten)]
    pub fact: T,
}

impl<T> Deref for Sourced<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fact
    }
}

impl<T> DerefMut for Sourced<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.fact
    }
}

/// Declares each kind of fact once: as a list in `Facts`, and as a variant of `Fact`, in which it travels. The results
/// of tests also become variants of `TestKind` and `TestResult`, so that the compiler demands their analysis.
macro_rules! facts {
    ($($(#[$attribute:meta])* $list:ident: $kind:ident,)* @results $($results:ident: $test:ident($result:ident),)*) => {
        facts! { $($(#[$attribute])* $list: $kind,)* $($results: $result,)* }

        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::EnumIter)]
        pub enum TestKind { $($test,)* }

        #[derive(Clone, Copy)]
        pub enum TestResult<'a> { $($test(&'a $result),)* }

        impl TestResult<'_> {
            pub fn kind(self) -> TestKind {
                match self { $(Self::$test(_) => TestKind::$test,)* }
            }
        }

        impl Facts {
            pub fn results(&self) -> impl Iterator<Item = (&Origin, TestResult<'_>)> {
                std::iter::empty()$(.chain(self.$results.iter().map(|it| (&it.origin, TestResult::$test(it)))))*
            }

            pub fn clear_results(&mut self, kind: TestKind) {
                match kind { $(TestKind::$test => self.$results.clear(),)* }
            }
        }
    };
    ($($(#[$attribute:meta])* $list:ident: $kind:ident,)*) => {
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct Facts {
            $($(#[$attribute])* #[serde(default, skip_serializing_if = "Vec::is_empty")] pub $list: Vec<Sourced<$kind>>,)*
            /// The kinds of fact that a later release recorded.
            #[serde(flatten)]
            pub unknown: BTreeMap<String, serde_json::Value>,
        }

        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        pub enum Fact {
            $($kind(Box<$kind>),)*
        }

        impl Facts {
            pub fn add(&mut self, origin: Origin, fact: impl Into<Fact>) {
                match fact.into() {
                    $(Fact::$kind(value) => self.$list.push(Sourced { origin, fact: *value }),)*
                }
            }

            pub fn forget(&mut self, origin: &Origin) {
                $(self.$list.retain(|fact| fact.origin != *origin);)*
            }

            pub fn append(&mut self, mut other: Facts) {
                $(self.$list.append(&mut other.$list);)*
            }
        }

        $(impl From<$kind> for Fact {
            fn from(value: $kind) -> Self {
                Self::$kind(Box::new(value))
            }
        })*
    };
}

facts! {
    system: System,
    host_loads: HostLoad,
    driver: Driver,
    libraries: Library,
    gpus: Gpu,
    cuda_devices: CudaDevice,
    #[serde(rename = "rival_runs")]
    concurrent_runs: ConcurrentRun,
    /// Samples from before, under and after load.
    gpu_states: GpuState,
    /// Earlier runs on this host, newest first.
    previous: Previous,
    telemetry: Telemetry,
    pair_links: PairLink,
    peer_access: PeerAccess,
    pci: PciDevice,
    pci_states: PciState,
    nics: Nic,
    port_speeds: PortSpeed,
    interfaces: Interface,
    settings: Setting,
    #[serde(rename = "slips")]
    syntax_errors: SyntaxError,
    #[serde(rename = "surroundings")]
    resource_limits: ResourceLimits,
    topology_files: TopologyFile,
    #[serde(rename = "signs")]
    log_events: LogEvent,
    transports: Transport,
    /// The ranks of a user's job.
    ranks: JobRank,
    ras: RasSummary,
    /// The tools whose output pasted text holds.
    recognised: Recognised,
    unread: Unread,
    asides: Aside,
    unexplained: UnexplainedError,
    stored_verdicts: StoredVerdict,
    quoted_topologies: QuotedTopology,
    quoted_settings: QuotedSetting,
    /// Sources that could not be read.
    #[serde(rename = "gaps")]
    unavailable: Unavailable,
    @results
    copies: Copy(CopyResult),
    latencies: Latency(Latency),
    collectives: Collective(CollectiveResult),
    rdma: Rdma(RdmaResult),
    memory: Memory(MemoryResult),
    arithmetic: Arithmetic(ArithmeticResult),
}

/// A source that could not be read, so that its check is skipped with a reason.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Gap", default)]
pub struct Unavailable {
    pub source: String,
    pub reason: String,
}

impl Unavailable {
    pub const KERNEL_LOG: &str = "kernel-log";
    pub const INTERFACES: &str = "interfaces";
}

impl Facts {
    pub fn gpu(&self, id: impl Into<GpuId>) -> Option<&Sourced<Gpu>> {
        let id = id.into();
        self.gpus.iter().find(|gpu| gpu.id == id || gpu.bus_id.map(GpuId::Bus) == Some(id))
    }

    /// The name by which findings know the GPU at this address.
    pub fn gpu_at(&self, bus_id: BusId) -> GpuId {
        self.gpu(GpuId::Bus(bus_id)).map_or(GpuId::Bus(bus_id), |gpu| gpu.id)
    }

    pub fn states_of(&self, id: impl Into<GpuId>) -> impl DoubleEndedIterator<Item = &Sourced<GpuState>> {
        let id = id.into();
        self.gpu_states.iter().filter(move |state| state.gpu == id)
    }

    pub fn pci_device(&self, bus_id: BusId) -> Option<&Sourced<PciDevice>> {
        self.pci.iter().find(|device| device.bus_id == bus_id)
    }

    /// The device, then each bridge above it up to the root port.
    pub fn pci_path(&self, bus_id: BusId) -> Vec<&Sourced<PciDevice>> {
        // A stored bundle may hold a loop of parents.
        const MAX_DEPTH: usize = 32;
        std::iter::successors(self.pci_device(bus_id), |device| self.pci_device(device.parent?))
            .take(MAX_DEPTH)
            .collect()
    }

    /// The first sample of the port, which holds its GIDs and its serial number.
    pub fn nic(&self, port: &Port) -> Option<&Sourced<Nic>> {
        self.nics.iter().find(|nic| nic.name == port.name && nic.port == port.port)
    }

    pub fn numa_node(&self, id: u32) -> NumaNode {
        let listed = self.system.iter().flat_map(|system| &system.numa_nodes).find(|numa| numa.id == id);
        listed.cloned().unwrap_or(NumaNode { id, ..NumaNode::default() })
    }

    pub fn library(&self, name: &str) -> Option<&Sourced<Library>> {
        self.libraries.iter().rev().find(|library| library.name == name)
    }

    /// The value that NCCL will see.
    pub fn setting(&self, name: &str) -> Option<&Sourced<Setting>> {
        self.settings.iter().find(|setting| setting.name == name && !setting.shadowed)
    }

    /// The same, unless the value is known only when the job runs.
    pub fn literal_setting(&self, name: &str) -> Option<&Sourced<Setting>> {
        self.setting(name).filter(|setting| setting.is_literal())
    }

    pub fn why_unavailable(&self, source: &str) -> Option<&str> {
        self.unavailable.iter().find(|missing| missing.source == source).map(|missing| missing.reason.as_str())
    }

    /// MIG, confidential computing and a reduced NVLink mode turn links off or slow them on purpose.
    pub fn is_restricted(&self, gpu: impl Into<GpuId>) -> bool {
        self.gpu(gpu)
            .is_some_and(|it| [it.mig, it.confidential_computing, it.reduced_nvlink_mode].contains(&Some(true)))
    }

    pub fn in_virtual_machine(&self) -> bool {
        self.system.iter().any(|system| system.virtual_machine == Some(true))
    }
}
