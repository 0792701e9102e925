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
    /// nccl-tests' `-g`: use the first so many of the chosen GPUs.
    pub gpu_count: Option<u32>,
    pub vary: Vec<Variation>,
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
        let mut excused =
            self.policy.iter().flat_map(|it| it.waivers.iter().map(|waiver| &waiver.rule).chain(it.severity.keys()));
        !excused.any(|rule| [RuleId::DataCorruption, RuleId::ComputeError, RuleId::GpuMemoryError].contains(rule))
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
