//! NCCL collectives, in nccl-tests' terms.

use clap::ValueEnum;

use super::*;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[derive(ValueEnum, strum::Display, strum::EnumString)]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Collective {
    #[default]
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    Alltoall,
    Sendrecv,
    Gather,
    Scatter,
    Hypercube,
    Alltoallv,
    #[serde(other)]
    #[value(skip)]
    Unknown,
}

impl Collective {
    /// Bus bandwidth over algorithm bandwidth.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let others = f64::from(ranks.saturating_sub(1)) / f64::from(ranks.max(1));
        match self {
            Self::AllReduce => 2.0 * others,
            _ if self.is_split() && self != Self::Hypercube => others,
            _ => 1.0,
        }
    }

    /// Whether the size is divided into one piece for each rank.
    fn is_split(self) -> bool {
        self.pieces(2) != (1, 1)
    }

    /// How many pieces one rank sends and receives.
    pub fn pieces(self, ranks: u32) -> (u64, u64) {
        let all = u64::from(ranks);
        match self {
            Self::AllGather | Self::Gather | Self::Hypercube => (1, all),
            Self::ReduceScatter | Self::Scatter => (all, 1),
            Self::Alltoall | Self::Alltoallv => (all, all),
            _ => (1, 1),
        }
    }

    pub fn call_name(self) -> &'static str {
        match self {
            Self::AllReduce => "ncclAllReduce",
            Self::AllGather => "ncclAllGather",
            Self::ReduceScatter => "ncclReduceScatter",
            Self::Broadcast => "ncclBroadcast",
            Self::Reduce => "ncclReduce",
            Self::Alltoall => "ncclAlltoAll",
            Self::Gather => "ncclGather",
            Self::Scatter => "ncclScatter",
            Self::Sendrecv | Self::Hypercube | Self::Alltoallv | Self::Unknown => "ncclSend/ncclRecv",
        }
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    pub fn is_pairwise(self) -> bool {
        matches!(self, Self::Alltoall | Self::Sendrecv | Self::Hypercube | Self::Alltoallv)
    }

    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }
}

/// In NCCL's order, so that the discriminant is NCCL's number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[derive(ValueEnum, strum::Display, strum::EnumString)]
#[value(rename_all = "lower")]
#[strum(serialize_all = "lowercase")]
pub enum DataType {
    Int8,
    Uint8,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Half,
    #[default]
    Float,
    Double,
    Bfloat16,
    F8e4m3,
    F8e5m2,
    #[serde(other)]
    #[value(skip)]
    Unknown,
}

impl DataType {
    pub fn bytes(self) -> u64 {
        match self {
            Self::Int64 | Self::Uint64 | Self::Double => 8,
            Self::Int32 | Self::Uint32 | Self::Float => 4,
            Self::Half | Self::Bfloat16 => 2,
            _ => 1,
        }
    }
}

/// In NCCL's order. `None` is for collectives that only move data.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[derive(ValueEnum, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Reduction {
    #[default]
    Sum,
    Prod,
    Max,
    Min,
    Avg,
    #[serde(other)]
    #[value(skip)]
    None,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Layout {
    /// One process drives every GPU, as `all_reduce_perf -g 8` does
    #[default]
    SingleProcess,
    /// One process for each GPU, as training does
    ProcessPerGpu,
    #[serde(other)]
    #[value(skip)]
    Unknown,
}

/// Which call is made, whatever its size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Operation {
    pub collective: Collective,
    pub data_type: DataType,
    pub reduction: Reduction,
    pub root: Option<u32>,
}

impl Operation {
    /// The bytes that go with the count that NCCL is given for a message of `bytes`, rounded down as nccl-tests rounds them.
    pub fn piece_bytes(self, bytes: u64, ranks: u32) -> u64 {
        let (piece, unit) = if self.collective.is_split() {
            (bytes / u64::from(ranks.max(1)), 16)
        } else {
            (bytes, self.data_type.bytes())
        };
        piece / unit * unit
    }

    /// On floats, summed and rooted at rank 0 where that applies.
    pub fn plain(collective: Collective) -> Self {
        let reduction = if collective.reduces() { Reduction::Sum } else { Reduction::None };
        Self { collective, data_type: DataType::Float, reduction, root: collective.has_root().then_some(0) }
    }
}

/// One operation at several sizes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sweep {
    pub operation: Operation,
    pub sizes_bytes: Vec<u64>,
    pub warmups: u32,
    /// The timed calls. With 0 there are none, and the time is that of the checked calls.
    pub iterations: u32,
    /// Further calls on fresh data, whose results are checked.
    pub checks: u32,
    /// Also measure each size in place.
    pub in_place: bool,
}

impl Sweep {
    /// An all_reduce of this size measures the latency between nodes.
    pub const LATENCY_BYTES: u64 = 8;

    /// The plain operation out of place, with one warm-up and one check.
    pub fn checked(collective: Collective, sizes_bytes: Vec<u64>, iterations: u32) -> Self {
        let operation = Operation::plain(collective);
        Self { operation, sizes_bytes, warmups: 1, iterations, checks: 1, in_place: false }
    }

    /// The plain operation out of place, with so many checked calls at each size and no others.
    pub fn only_checked(collective: Collective, sizes_bytes: Vec<u64>, checks: u32) -> Self {
        Self { checks, ..Self::checked(collective, sizes_bytes, 0) }
    }

    /// Each size, and whether it is in place, in the order in which they run.
    pub fn rows(&self) -> impl Iterator<Item = (u64, bool)> + Clone {
        let placements = [false, true].into_iter().take(1 + usize::from(self.in_place));
        self.sizes_bytes.iter().copied().cartesian_product(placements)
    }
}

/// One half of a row of nccl-tests' table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CollectiveResult {
    pub operation: Operation,
    pub in_place: bool,
    pub bytes: u64,
    pub count: u64,
    pub ranks: Option<u32>,
    pub nodes: Option<u32>,
    /// This node's GPUs among the ranks.
    pub gpus: Vec<GpuIndex>,
    /// For one call, averaged over calls and over this node's ranks.
    pub time_us: f64,
    pub algbw_gbps: f64,
    pub busbw_gbps: f64,
    /// Wrong elements. `None` if the result was not checked.
    pub wrong: Option<u64>,
    /// The first of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corruption: Option<Corruption>,
    /// How many calls were checked, each on fresh values. Older bundles do not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_calls: Option<u64>,
    /// What the host took to enqueue one call, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time_us: Option<f64>,
    /// The time of a call in each iteration on the slowest rank, if that was asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub iterations_us: Vec<f64>,
    /// The bus bandwidth over the course of a soak.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples_gbps: Vec<f64>,
}

impl CollectiveResult {
    /// Sets the time, and the bandwidths that follow from it.
    pub fn set_time(&mut self, time_us: f64) {
        let (collective, ranks) = (self.operation.collective, self.ranks.unwrap_or(1));
        // nccl-tests leaves a hypercube's own piece out.
        let kept = if collective == Collective::Hypercube { self.bytes / u64::from(ranks.max(1)) } else { 0 };
        let algbw = if time_us > 0.0 { (self.bytes - kept) as f64 / time_us / 1e3 } else { 0.0 };
        let busbw = algbw * collective.bus_factor(ranks);
        [self.time_us, self.algbw_gbps, self.busbw_gbps] = [time_us, algbw, busbw].map(super::stats::rounded);
    }

    /// Joins what several threads, processes or nodes measured of one row. They are given in rank order.
    pub fn merge(parts: &[&Self], average: Average) -> Option<Self> {
        let mut merged = (*parts.first()?).clone();
        merged.set_time(average.of(&parts.iter().map(|part| part.time_us).collect_vec()));
        for part in &parts[1..] {
            merged.add_wrong(part);
            merged.iterations_us.iter_mut().zip(&part.iterations_us).for_each(|(own, other)| *own = own.max(*other));
        }
        Some(merged)
    }

    pub fn add_wrong(&mut self, other: &Self) {
        self.wrong = self.wrong.into_iter().chain(other.wrong).reduce(u64::saturating_add);
        self.corruption = self.corruption.take().or_else(|| other.corruption.clone());
    }
}

/// A row of a sweep as it is finished, with each process's own times of its iterations.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Counts the rows of all cycles.
    pub serial: u64,
    /// Its place among the rows of one cycle of the job's sweeps.
    pub index: usize,
    pub result: CollectiveResult,
    pub iterations_us_by_process: Vec<Vec<f64>>,
}

/// Where a rank of a sweep runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RankDevice {
    /// The group that `NCCL_TESTS_SPLIT` puts it in.
    pub group: u64,
    pub pid: u32,
    pub host: String,
    pub ordinal: u32,
    pub bus_id: Option<BusId>,
    pub name: String,
}

/// The times of a row's iterations in brief, under the names and by the definitions of nccl-tests.
#[derive(Debug, PartialEq, Serialize)]
pub struct IterationSummary {
    pub skipped_iterations: u32,
    pub min_us: f64,
    pub max_us: f64,
    pub avg_us: f64,
    pub p50_us: f64,
    pub p95_us: f64,
    pub p99_us: f64,
    pub stdev_us: f64,
    pub cv_pct: f64,
}

impl IterationSummary {
    pub fn new(times_us: &[f64], skipped_iterations: u32) -> Option<Self> {
        let sorted = times_us.iter().copied().skip(skipped_iterations as usize).sorted_by(f64::total_cmp).collect_vec();
        let (&min_us, &max_us, count) = (sorted.first()?, sorted.last()?, sorted.len());
        let [p95_us, p99_us] = [95, 99].map(|percent| sorted[(count * percent).div_ceil(100) - 1]);
        let avg_us = sorted.iter().sum::<f64>() / count as f64;
        let stdev_us = (sorted.iter().map(|time| (time - avg_us).powi(2)).sum::<f64>() / count as f64).sqrt();
        let (p50_us, cv_pct) = (sorted[count / 2], if avg_us > 0.0 { 100.0 * stdev_us / avg_us } else { 0.0 });
        Some(Self { skipped_iterations, min_us, max_us, avg_us, p50_us, p95_us, p99_us, stdev_us, cv_pct })
    }
}
