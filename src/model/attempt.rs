//! Work that was given to workers, and how it ended.

use super::*;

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
    /// Check one of the paths of `--all-paths`.
    Path,
    #[serde(other)]
    Unknown,
}

impl Purpose {
    /// Whether the attempt tests the machine as its user has it, and does not just look into another attempt.
    pub fn is_first_hand(self) -> bool {
        matches!(self, Self::Measure | Self::Retest | Self::Sustain | Self::Path)
    }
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
    /// The adapters that it waits for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<String>,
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

    /// Something outside the test kept it from running, so it says nothing about the machine.
    pub fn was_prevented(&self) -> bool {
        matches!(self, Self::Killed { .. } | Self::NotStarted { .. })
            || self.error().is_some_and(VendorError::lacks_jit)
    }

    /// NCCL has no such algorithm for these ranks. It says so from 2.24 on, where it used to take the ring.
    /// Releases differ in the case of the first letter.
    pub fn lacks_the_algorithm(&self) -> bool {
        self.error().is_some_and(|error| error.message.to_ascii_lowercase().contains("no algorithm/protocol available"))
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

    /// Whether it tested this node alone, under the user's own settings.
    pub fn is_first_hand(&self) -> bool {
        let is_refused = self.purpose == Purpose::Path && self.outcome.lacks_the_algorithm();
        self.purpose.is_first_hand() && !self.job.spans_nodes() && !is_refused
    }

    /// The one GPU that the first probe was asking about when it hung.
    pub fn gpu_that_hung_nvml(&self) -> Option<GpuIndex> {
        let Outcome::Hung { call, .. } = &self.outcome else { return None };
        call.gpus.iter().copied().exactly_one().ok().filter(|_| self.job == Job::FIRST_PROBE && self.broke())
    }

    /// It hung, crashed or met an error, as opposed to being ended from outside.
    pub fn broke(&self) -> bool {
        match &self.outcome {
            Outcome::Hung { .. } | Outcome::Crashed { .. } => !self.workers.iter().any(|end| end.stopped),
            Outcome::Failed { error, .. } => !error.is_shortage() && !error.lacks_jit(),
            _ => false,
        }
    }
}
