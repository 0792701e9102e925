//! Work that was given to workers, and how it ended.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Batch, Concurrency, GpuIndex, Layout, Moment, Rank, Route, Sweep, VendorError};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Job {
    /// Reads NVML, sysfs and the kernel log. Makes no CUDA context.
    Probe {
        moment: Moment,
    },
    /// Starts the CUDA driver and lists its devices. Makes no context.
    Enumerate,
    Copy(CopyJob),
    Collective(CollectiveJob),
    #[serde(other)]
    Unknown,
}

impl Job {
    pub fn gpus(&self) -> &[GpuIndex] {
        match self {
            Self::Copy(job) => &job.gpus,
            Self::Collective(job) => &job.gpus,
            _ => &[],
        }
    }

    pub fn collective(&self) -> Option<&CollectiveJob> {
        match self {
            Self::Collective(job) => Some(job),
            _ => None,
        }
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
}

impl CollectiveJob {
    pub fn first_rank(&self) -> Rank {
        self.span.as_ref().map_or(Rank(0), |span| span.first_rank)
    }

    pub fn ranks(&self) -> u32 {
        self.span.as_ref().map_or(self.gpus.len() as u32, |span| span.ranks)
    }

    pub fn shares_gpus(&self) -> bool {
        !self.gpus.iter().all_unique()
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
}

/// Why the planner asked for an attempt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    #[default]
    Measure,
    /// Measure a slow result again, alone.
    Retest,
    /// Prove that one GPU still works after a worker on it was killed.
    Canary,
    /// Rerun a subset to find the smallest that fails.
    Isolate,
    /// Rerun the smallest failing set with one setting changed.
    Setting,
    /// Compare settings for `--vary`.
    Vary,
    /// Keep the links loaded.
    Sustain,
    #[serde(other)]
    Unknown,
}

/// Which limit a blocking call runs under.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Startup,
    Teardown,
    #[default]
    #[serde(other)]
    Traffic,
}

/// A blocking call, as the worker announced it before making it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Call {
    pub name: String,
    pub phase: Phase,
    /// The GPUs that it waits for.
    pub gpus: Vec<GpuIndex>,
    /// A collective's message size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// How long it should take, where an earlier step tells.
    pub predicted_s: Option<f64>,
}

impl Call {
    pub fn is_nccl(&self) -> bool {
        self.name.starts_with("nccl")
    }

    pub fn is_past_nccl_init(&self) -> bool {
        self.is_nccl() && !self.name.starts_with("ncclCommInit") && self.name != "ncclGetUniqueId"
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Outcome {
    Finished,
    /// A vendor call returned an error.
    Failed {
        call: Call,
        error: VendorError,
    },
    Hung {
        call: Call,
        waited_s: f64,
    },
    /// The process died, or broke the protocol.
    Crashed {
        call: Call,
        how: String,
    },
    /// Killed from outside, which is how the kernel ends a process that is over its memory limit.
    Killed {
        call: Call,
        out_of_memory: bool,
    },
    /// Ended by `--timeout`, a signal or the failure of another rank.
    CutShort {
        call: Call,
    },
    /// The process could not be started.
    NotStarted {
        reason: String,
    },
    #[serde(other)]
    Unknown,
}

impl Outcome {
    pub fn call(&self) -> Option<&Call> {
        match self {
            Self::Failed { call, .. }
            | Self::Hung { call, .. }
            | Self::Crashed { call, .. }
            | Self::Killed { call, .. }
            | Self::CutShort { call } => Some(call),
            _ => None,
        }
    }

    pub fn error(&self) -> Option<&VendorError> {
        match self {
            Self::Failed { error, .. } => Some(error),
            _ => None,
        }
    }
}

/// One worker process's part in an attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerEnd {
    #[serde(default)]
    pub pid: Option<u32>,
    /// Set where each rank has a process.
    pub rank: Option<Rank>,
    pub gpus: Vec<GpuIndex>,
    pub outcome: Outcome,
    /// A signal had stopped the process.
    #[serde(default)]
    pub stopped: bool,
    /// It was still there after SIGKILL, as happens inside a stuck driver.
    #[serde(default)]
    pub unreaped: bool,
}

/// The head, the tail and the warnings of a log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Log {
    pub name: String,
    pub text: String,
    pub omitted_lines: u64,
}

impl Log {
    pub const TOPOLOGY_DUMP: &str = "NCCL topology dump";
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// Attempts of one round ran side by side.
    pub round: u32,
    pub purpose: Purpose,
    /// The attempt whose result this one looks into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<usize>,
    pub job: Job,
    /// Since the command started.
    pub started_s: f64,
    pub duration_s: f64,
    /// The part of the duration spent in start-up calls.
    pub startup_s: f64,
    /// That of the worker that went wrong first.
    pub outcome: Outcome,
    pub workers: Vec<WorkerEnd>,
    /// What fabcheck changed in the workers' environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<Log>,
}

impl Attempt {
    pub fn finished(&self) -> bool {
        self.outcome == Outcome::Finished
    }
}
