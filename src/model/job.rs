//! The stages of a run, and the jobs that workers are given for them.
#![warn(clippy::wildcard_enum_match_arm)]

use super::*;

// The stages run in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display, clap::ValueEnum)]
#[strum(serialize_all = "kebab-case")]
pub enum Stage {
    /// Each GPU's memory and arithmetic
    Gpu,
    /// Host, local and peer copies
    P2p,
    /// RDMA through each adapter
    Rdma,
    /// NCCL collectives
    Nccl,
    /// Reruns of subsets after a collective fails
    Isolate,
    #[serde(other)]
    #[value(skip)]
    Unknown,
}

impl Stage {
    /// Names the traffic that the stage runs. `None` if it has none of its own.
    pub fn traffic(self) -> Option<&'static str> {
        match self {
            Self::Gpu => Some("GPU tests"),
            Self::P2p => Some("copies"),
            Self::Rdma => Some("RDMA transfers"),
            Self::Nccl => Some("collectives"),
            Self::Isolate | Self::Unknown => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Job {
    /// Reads NVML, sysfs and the kernel log. Makes no CUDA context.
    Probe {
        moment: Moment,
    },
    /// Starts the CUDA driver and lists its devices. Makes no context.
    Enumerate,
    Gpu(GpuJob),
    Copy(CopyJob),
    Rdma(RdmaJob),
    Collective(CollectiveJob),
    #[serde(other)]
    Unknown,
}

impl Job {
    pub const FIRST_PROBE: Self = Self::Probe { moment: Moment::Before };

    /// The stage whose traffic this is. `None` if it moves none.
    pub fn stage(&self) -> Option<Stage> {
        match self {
            Self::Gpu(_) => Some(Stage::Gpu),
            Self::Copy(_) => Some(Stage::P2p),
            Self::Rdma(_) => Some(Stage::Rdma),
            Self::Collective(_) => Some(Stage::Nccl),
            Self::Probe { .. } | Self::Enumerate | Self::Unknown => None,
        }
    }

    pub fn gpus(&self) -> &[GpuIndex] {
        match self {
            Self::Gpu(job) => &job.gpus,
            Self::Copy(job) => &job.gpus,
            Self::Rdma(job) => &job.gpus,
            Self::Collective(job) => &job.gpus,
            Self::Probe { .. } | Self::Enumerate | Self::Unknown => &[],
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Probe { .. } => "status",
            Self::Enumerate => "CUDA start-up",
            Self::Gpu(GpuJob { soak: Some(_), .. }) => "everything at full power",
            Self::Gpu(_) => "memory and arithmetic",
            Self::Copy(_) => "copies",
            Self::Rdma(_) => "RDMA transfers",
            Self::Collective(_) => "collectives",
            Self::Unknown => "unknown",
        }
    }

    pub fn collective(&self) -> Option<&CollectiveJob> {
        if let Self::Collective(job) = self { Some(job) } else { None }
    }

    /// The collectives of a job that runs nothing else, or those of a soak.
    pub fn any_collectives(&self) -> Option<&CollectiveJob> {
        self.collective().or_else(|| self.soak()?.collectives.as_deref())
    }

    pub fn soak(&self) -> Option<&Soak> {
        if let Self::Gpu(job) = self { job.soak.as_ref() } else { None }
    }

    /// Drops the lists of transfers, which a bundle's results repeat.
    pub fn forget_transfers(&mut self) {
        let (copies, rdma) = match self {
            Self::Gpu(GpuJob { soak: Some(soak), .. }) => (soak.copies.as_mut(), soak.rdma.as_mut()),
            Self::Copy(job) => (Some(job), None),
            Self::Rdma(job) => (None, Some(job)),
            Self::Gpu(_) | Self::Collective(_) | Self::Probe { .. } | Self::Enumerate | Self::Unknown => (None, None),
        };
        copies.into_iter().for_each(|job| (job.batches, job.latencies) = Default::default());
        rdma.into_iter().for_each(|job| job.batches.clear());
    }

    pub fn is_probe(&self) -> bool {
        matches!(self, Self::Probe { .. })
    }

    /// Names the trial across nodes that this is a part of.
    pub fn group(&self) -> Option<u64> {
        match self {
            Self::Rdma(job) => job.side.map(|side| side.group),
            Self::Collective(job) => job.span.as_ref().map(|span| span.group),
            Self::Gpu(_) | Self::Copy(_) | Self::Probe { .. } | Self::Enumerate | Self::Unknown => None,
        }
    }

    pub fn spans_nodes(&self) -> bool {
        self.group().is_some()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CopyJob {
    pub gpus: Vec<GpuIndex>,
    /// Left out of bundles, where the results list the same transfers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Batch>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub latencies: Vec<(Route, Concurrency)>,
    /// Repeat the batches for this long, and until the probe has sampled under their load.
    pub sustain_s: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CollectiveJob {
    /// In rank order. A GPU stands several times under `--ranks-per-gpu`.
    pub gpus: Vec<GpuIndex>,
    pub layout: Layout,
    pub sweeps: Vec<Sweep>,
    /// Settings that this attempt tries, on top of the user's own.
    pub settings: BTreeMap<String, String>,
    /// Set where the communicator reaches beyond this node.
    pub span: Option<Span>,
    #[serde(skip_serializing_if = "Method::is_usual")]
    pub method: Method,
    /// The path of `--all-paths` that the method and the settings are for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<NcclPath>,
    /// Repeat the sweeps for this long, or until a result is wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sustain_s: Option<f64>,
}

impl CollectiveJob {
    pub fn first_rank(&self) -> Rank {
        self.span.as_ref().map_or(Rank(0), |span| span.first_rank)
    }

    pub fn ranks(&self) -> u32 {
        self.span.as_ref().map_or(self.gpus.len() as u32, |span| span.ranks)
    }

    /// Within one process.
    pub fn ranks_per_thread(&self) -> usize {
        self.gpus.len().div_ceil(self.method.threads.max(1) as usize).max(1)
    }

    pub fn shares_gpus(&self) -> bool {
        !self.gpus.iter().all_unique()
    }

    pub fn on_path(mut self, path: NcclPath) -> Self {
        self.settings.extend(path.algorithm().map(|algorithm| ("NCCL_ALGO".into(), algorithm.into())));
        self.sweeps.retain(|sweep| path.takes(sweep.operation.collective));
        Self { method: path.method(), path: Some(path), ..self }
    }

    /// The settings and flags that set its results apart from those of other jobs.
    pub fn variant(&self) -> String {
        Some(self.describe_settings()).into_iter().filter(|text| !text.is_empty()).chain(self.method.flags()).join(" ")
    }

    /// `NAME=value`, or nothing.
    pub fn describe_settings(&self) -> String {
        self.settings.iter().map(|(name, value)| format!("{name}={value}")).join(" ")
    }
}

/// This node's place in a communicator that spans nodes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Span {
    /// Names the communicator among those of the job.
    pub group: u64,
    pub first_rank: Rank,
    pub ranks: u32,
    /// The nodes' names, in rank order.
    pub nodes: Vec<String>,
    /// Other communicators run the same sweep, and all begin each row together.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_step: bool,
}
