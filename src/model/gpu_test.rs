//! The tests of a GPU itself: its memory, and the arithmetic of each multiprocessor (SM).

use super::*;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[derive(strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum NumberFormat {
    Fp64,
    Fp32,
    Tf32,
    Bf16,
    Fp16,
    Fp8,
    Int8,
    /// Roots, logarithms, sines and conversions.
    #[strum(to_string = "special functions")]
    Special,
    #[default]
    #[serde(other)]
    Unknown,
}

impl NumberFormat {
    /// The formats that are checked on every SM of a GPU of this compute capability.
    pub fn on_each_sm(capability: u32) -> Vec<Self> {
        let all = [Self::Fp64, Self::Fp32, Self::Tf32, Self::Bf16, Self::Fp16, Self::Int8, Self::Special];
        all.into_iter().filter(|format| capability >= 80 || ![Self::Tf32, Self::Bf16].contains(format)).collect()
    }

    /// The formats of cuBLASLt's products on such a GPU.
    pub fn of_products(capability: u32) -> Vec<Self> {
        let since = [(Self::Bf16, 80), (Self::Fp8, 89)];
        since.into_iter().filter(|&(_, first)| capability >= first).map(|(format, _)| format).collect()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Workload {
    /// Known answers and a vote, on every SM. It is not timed.
    Checks,
    /// Tensor instructions at their full rate on every SM, checked by a vote.
    Load,
    /// Large matrix products by cuBLASLt, each checked exactly.
    Products,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Workload {
    /// The name of the check that tells whether the products ran.
    pub const PRODUCTS_CHECK: &str = "products";
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuJob {
    pub gpus: Vec<GpuIndex>,
    /// Those of them whose memory is not taken, since another process uses it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<GpuIndex>,
    /// Also run cuBLASLt's products.
    pub products: bool,
    /// Measure the speeds again, for longer.
    pub retest: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
}

/// Keeps the GPUs at full power, with this traffic on their links.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Soak {
    pub duration_s: f64,
    pub pulse: bool,
    pub copies: Option<CopyJob>,
    pub rdma: Option<RdmaJob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collectives: Option<Box<CollectiveJob>>,
}

impl Soak {
    /// The first samples of each figure, with which the rest of the soak is compared.
    pub const SAMPLES_AT_THE_START: usize = 3;
    /// Traffic is judged by its slowest fifth, since the median would hide a link that fades.
    pub const JUDGED_QUANTILE: f64 = 0.2;
    /// The retests of a soak across nodes run on parts that are still warm, and need not be as long.
    pub const LONGEST_RETEST_S: f64 = 120.0;
}

/// What the SMs gave over all launches of one kernel.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SmResults {
    pub launches: u64,
    /// How many SMs the GPU has. It is 0 for products, which cannot tell where they ran.
    pub sms: u32,
    /// How many different SMs ran a block from its start to its end.
    pub sms_visited: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrong: Option<WrongLaunch>,
}

impl SmResults {
    pub fn is_complete(&self) -> bool {
        self.launches > 0 && self.sms_visited >= self.sms
    }
}

/// The first launch that gave a wrong result, and what came of replaying its seed on all SMs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WrongLaunch {
    pub seed: u64,
    /// Empty for a product, or if the block moved between SMs.
    pub sms: Vec<u32>,
    /// The wrong known answers, words of shared memory or columns of a product. `None` if only the vote showed the fault.
    pub mismatches: Option<Corruption>,
    /// The replays that reached those SMs.
    pub replays: u32,
    pub wrong_again: u32,
    /// The replays in which another SM was wrong.
    pub wrong_elsewhere: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ArithmeticResult {
    pub gpu: GpuIndex,
    pub format: NumberFormat,
    pub workload: Workload,
    #[serde(rename = "company")]
    pub concurrency: Concurrency,
    #[serde(flatten)]
    pub checked: SmResults,
    /// Of the first launch, as most SMs gave it. GPUs of one model get the same operands, and must agree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<u64>,
    /// They include the time that the checks take.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples_tflops: Vec<f64>,
    /// For the load: the operations of all SMs in one clock cycle, at the pace of the slowest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples_per_clock: Vec<f64>,
}

impl fmt::Display for ArithmeticResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on GPU {}", Test::Arithmetic { format: self.format, workload: self.workload }, self.gpu)
    }
}

/// What a second read of wrong memory gave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SecondRead {
    Same,
    Different,
    Right,
    #[serde(other)]
    Unknown,
}

/// Why a GPU's free memory was not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Spared {
    /// Another process uses the GPU.
    InUse,
    /// The GPU's memory is the host's.
    Integrated,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MemoryResult {
    pub gpu: GpuIndex,
    #[serde(rename = "company")]
    pub concurrency: Concurrency,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spared: Option<Spared>,
    /// As CUDA gave it, just before the test.
    pub free_bytes: u64,
    /// The bytes of which every bit was checked in both states.
    pub covered_bytes: u64,
    pub checked_bytes: u64,
    /// One for each pass that wrote or read the memory. In a soak, each is of one slice.
    pub samples_gbps: Vec<f64>,
    /// Its offset counts from the start of the tested memory, and is no physical address.
    pub corruption: Option<Corruption>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub second_read: Option<SecondRead>,
    /// How much of each SM's shared memory was tested.
    pub shared_bytes: u64,
    pub shared: SmResults,
}

impl MemoryResult {
    /// The share of the GPU's whole memory that was covered.
    pub fn share_of(&self, gpu: Option<&Gpu>) -> f64 {
        self.covered_bytes as f64 / gpu.and_then(|gpu| gpu.memory_bytes).unwrap_or(self.free_bytes).max(1) as f64
    }
}

impl fmt::Display for MemoryResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}'s memory", self.gpu)
    }
}
