//! What the user asked for. The planner and the rules read it, so it is stored with the evidence.

use super::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    pub timeout_s: f64,
    pub stall_s: f64,
    pub startup_s: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout_s: 900.0, stall_s: 10.0, startup_s: 120.0 }
    }
}

/// One `--vary NAME=a,b`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Variation {
    pub name: String,
    pub values: Vec<String>,
}

/// What `fabcheck nccl` runs in place of the standard collectives.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SweepRequest {
    pub sweeps: Vec<Sweep>,
    pub layout: Layout,
    /// nccl-tests' `-g` times its `-t`: use the first so many of the chosen GPUs.
    pub gpu_count: Option<u32>,
    pub vary: Vec<Variation>,
    #[serde(skip_serializing_if = "Method::is_usual")]
    pub method: Method,
    /// The sizes as they were asked for.
    pub range: SizeRange,
    /// The program of nccl-tests under whose name fabcheck was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// `NCCL_TESTS_DEVICE`: each task's GPUs start at this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_gpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// `NCCL_TESTS_MIN_BW`: the average bus bandwidth that the sweep should have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_busbw_gbps: Option<f64>,
}

impl SweepRequest {
    /// As in nccl-tests, the average may fall a tenth short. `None` if no floor was asked for.
    pub fn reaches_its_floor(&self, average_gbps: f64) -> Option<bool> {
        self.min_busbw_gbps.map(|floor| average_gbps >= 0.9 * floor)
    }

    /// nccl-tests' `-g`.
    pub fn gpus_per_thread(&self) -> u32 {
        self.gpu_count.unwrap_or(1).div_ceil(self.method.threads.max(1))
    }

    pub fn group_of(&self, task: TaskRank) -> u64 {
        let task = task as u64;
        match self.split {
            Some(Split::And(mask)) => task & mask,
            Some(Split::Or(mask)) => task | mask,
            Some(Split::Mod(divisor)) => task.checked_rem(divisor).unwrap_or(0),
            Some(Split::Div(divisor)) => task.checked_div(divisor).unwrap_or(0),
            None => 0,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SizeRange {
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub step_bytes: u64,
    /// Used in place of the step if it is over 1.
    pub step_factor: u64,
}

/// `NCCL_TESTS_SPLIT`: the tasks whose ranks give the same number form a communicator of their own.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Split {
    And(u64),
    Or(u64),
    Mod(u64),
    Div(u64),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Request {
    pub command_line: Vec<String>,
    /// The stages to run. Empty for commands that move no traffic.
    pub stages: Vec<Stage>,
    /// The stages that `--skip` took out.
    pub skipped: Vec<Stage>,
    /// `--gpus`: indices, UUIDs, bus ids or device files.
    pub gpus: Vec<String>,
    pub expect_gpus: Option<u32>,
    pub limits: Limits,
    /// Kernel log errors older than this only inform.
    pub since_s: Option<f64>,
    pub soak_s: Option<f64>,
    /// `--pulse`: the soak switches all GPUs between idle and full power.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pulse: bool,
    /// `rdma --wire`: also send between this node's adapters.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wire: bool,
    /// `--all-paths`: also each of NCCL's algorithms, registered buffers and CUDA graphs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all_paths: bool,
    /// `--hook`: end once a part is known to need a reset or a repair, and try no settings.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hook: bool,
    pub strict: bool,
    pub force: bool,
    pub nccl_lib: Option<String>,
    /// Judge settings as this release reads them, whichever is installed.
    pub nccl_version: Option<NcclVersion>,
    pub policy: Option<Policy>,
    pub sweep: Option<SweepRequest>,
    pub ranks_per_gpu: Option<u32>,
}

impl Request {
    /// Whether fabcheck was started under the name of one of nccl-tests' programs.
    pub fn stands_in(&self) -> bool {
        self.sweep.as_ref().is_some_and(|asked| asked.program.is_some())
    }

    pub const DEFAULT_SINCE_S: f64 = 3600.0;

    pub fn wants(&self, stage: Stage) -> bool {
        self.stages.contains(&stage)
    }

    /// Whether the stage was asked for by its own command, so that skipping it is no pass.
    pub fn wants_only(&self, stage: Stage) -> bool {
        self.stages == [stage] && self.skipped.is_empty()
    }

    /// Whether it asks for traffic that cannot run without a GPU.
    pub fn needs_gpus(&self) -> bool {
        self.wants(Stage::P2p) || self.wants(Stage::Nccl) || self.wants_products()
    }

    /// Whether the GPU stage was asked for by name or for a soak, or a policy demands the products. Only then is the time to load cuBLASLt spent.
    pub fn wants_products(&self) -> bool {
        self.wants_only(Stage::Gpu)
            || self.soaks_at_full_power()
            || self.wants(Stage::Gpu) && self.requires_check(Workload::PRODUCTS_CHECK)
    }

    /// A soak ends at the first wrong result, unless a policy may excuse that result.
    pub fn stops_at_a_wrong_result(&self) -> bool {
        !self.may_excuse(&[RuleId::DataCorruption, RuleId::ComputeError, RuleId::GpuMemoryError])
    }

    /// Whether the policy has a waiver or a severity for one of these rules.
    pub fn may_excuse(&self, rules: &[RuleId]) -> bool {
        let mut named =
            self.policy.iter().flat_map(|it| it.waivers.iter().map(|waiver| &waiver.rule).chain(it.severity.keys()));
        named.any(|rule| rules.contains(rule))
    }

    pub fn soaks_at_full_power(&self) -> bool {
        self.soak_s.is_some() && self.wants(Stage::Gpu)
    }

    /// The stages that the release which made this whole run did not have yet.
    pub fn later_stages(&self) -> Vec<Stage> {
        let lists = |stage: &Stage| self.stages.contains(stage) || self.skipped.contains(stage);
        let all = <Stage as clap::ValueEnum>::value_variants().iter().copied();
        all.filter(|stage| lists(&Stage::P2p) && lists(&Stage::Isolate) && !lists(stage)).collect()
    }

    pub fn wants_traffic(&self) -> bool {
        self.stages.iter().any(|stage| stage.traffic().is_some())
    }
}
