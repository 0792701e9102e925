//! How a job makes its collective calls, and the paths through NCCL that `--all-paths` adds.

use super::*;

/// The flags of nccl-tests that hold for all sizes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Method {
    /// The threads among which a process divides its ranks.
    pub threads: u32,
    /// Each thread sets up its own ranks.
    pub parallel_init: bool,
    /// The calls that each timed iteration makes in one group.
    pub aggregated: u32,
    /// How often each sweep runs. 0 is until the command is ended.
    pub cycles: u32,
    pub blocking: Blocking,
    /// How often a CUDA graph of the timed calls is launched. With 0 there is no graph.
    pub graph_launches: u32,
    pub buffers: Buffers,
    /// The buffers start this many elements past an aligned address.
    pub unalign: u32,
    pub average: Average,
    /// Also record how long the host takes to enqueue a call.
    pub cpu_time: bool,
    /// Also record the time of each iteration.
    pub per_iteration: bool,
    /// The leading iterations that the summary of those times leaves out.
    pub skipped_iterations: u32,
    /// `-T` was given, which also limits the wait for a size's first call.
    pub limits_every_wait: bool,
    pub shares: Shares,
}

impl Default for Method {
    fn default() -> Self {
        Self {
            threads: 1,
            parallel_init: false,
            aggregated: 1,
            cycles: 1,
            blocking: Blocking::Never,
            graph_launches: 0,
            buffers: Buffers::Plain,
            unalign: 0,
            average: Average::Mean,
            cpu_time: false,
            per_iteration: false,
            skipped_iterations: 0,
            limits_every_wait: false,
            shares: Shares::default(),
        }
    }
}

impl Method {
    pub fn is_usual(&self) -> bool {
        *self == Self::default()
    }

    /// For a rerun, which leaves `-N` out.
    pub fn once(&self) -> Self {
        Self { cycles: 1, ..self.clone() }
    }

    /// The flags that change which code runs or how fast it is, where they are not at their defaults.
    pub fn flags(&self) -> Vec<String> {
        let all = [
            ('t', self.threads, 1),
            ('p', self.parallel_init.into(), 0),
            ('m', self.aggregated, 1),
            ('z', self.blocking as u32, 0),
            ('G', self.graph_launches, 0),
            ('R', self.buffers as u32, 0),
            ('u', self.unalign, 0),
        ];
        all.iter()
            .filter(|(_, value, usual)| value != usual)
            .map(|(flag, value, _)| format!("-{flag} {value}"))
            .collect()
    }

    /// Whether the calls are queued back to back on aligned buffers, as they were for the published figures.
    pub fn has_floors(&self) -> bool {
        self.blocking == Blocking::Never && self.unalign == 0
    }
}

/// The discriminants are the values of `-z`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::FromRepr)]
#[serde(rename_all = "kebab-case")]
pub enum Blocking {
    /// After each iteration, wait for it and then for all ranks.
    WaitAndMeet = 1,
    Wait = 2,
    /// As the first, but waiting for the others is not timed.
    WaitAndMeetUntimed = 3,
    #[serde(other)]
    Never = 0,
}

/// The discriminants are the values of `-R`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::FromRepr)]
#[serde(rename_all = "kebab-case")]
pub enum Buffers {
    Registered = 1,
    Symmetric = 2,
    #[serde(other)]
    Plain = 0,
}

impl Buffers {
    /// The first release of NCCL that has them.
    pub fn since(self) -> NcclVersion {
        match self {
            Self::Plain => NcclVersion::new(2, 0, 0),
            Self::Registered => NcclVersion::new(2, 19, 0),
            Self::Symmetric => NcclVersion::new(2, 27, 0),
        }
    }
}

/// Which of the ranks' times is reported. The discriminants are the values of `-a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::FromRepr)]
#[serde(rename_all = "kebab-case")]
pub enum Average {
    FirstRank = 0,
    Min = 2,
    Max = 3,
    #[serde(other)]
    Mean = 1,
}

impl Average {
    /// `times` are in rank order.
    pub fn of(self, times: &[f64]) -> f64 {
        let times = times.iter().copied();
        let chosen = match self {
            Self::FirstRank => times.clone().next(),
            Self::Min => times.reduce(f64::min),
            Self::Max => times.reduce(f64::max),
            Self::Mean => times.clone().reduce(|a, b| a + b).map(|sum| sum / times.len() as f64),
        };
        chosen.unwrap_or(0.0)
    }
}

/// How alltoallv divides a rank's bytes among its peers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Shares {
    /// With 0 all get the same, and with 1 each gets bytes in proportion to how many ranks ahead it is.
    pub spread: f64,
    /// The bytes from each rank to each rank, in place of the spread and the size.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matrix: Vec<Vec<u64>>,
}

impl Default for Shares {
    fn default() -> Self {
        Self { spread: 1.0, matrix: Vec::new() }
    }
}

impl Shares {
    /// `piece` is what each peer would get of an even division.
    pub fn bytes(&self, from: u32, to: u32, ranks: u32, piece: u64) -> u64 {
        let whole = (piece * u64::from(ranks)) as f64;
        let distances = f64::from(ranks) * f64::from(ranks - 1) / 2.0;
        let by_distance = f64::from((to + ranks - from) % ranks) * whole / distances;
        let bytes = match self.matrix.get(from as usize).and_then(|row| row.get(to as usize)) {
            Some(&bytes) => bytes,
            None if ranks == 1 => piece,
            None => ((1.0 - self.spread) * piece as f64 + self.spread * by_distance) as u64,
        };
        bytes / 16 * 16
    }

    /// The most that any rank sends or receives.
    pub fn largest(&self, ranks: u32, piece: u64) -> u64 {
        let sum = |bytes: &dyn Fn(u32) -> u64| (0..ranks).map(bytes).fold(0, u64::saturating_add);
        let of =
            |me| sum(&|peer| self.bytes(me, peer, ranks, piece)).max(sum(&|peer| self.bytes(peer, me, ranks, piece)));
        (0..if self.matrix.is_empty() { 1 } else { ranks }).map(of).max().unwrap_or(0)
    }
}

/// A way through NCCL that its defaults may never take.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum NcclPath {
    Ring,
    Tree,
    Nvls,
    NvlsTree,
    CollnetChain,
    CollnetDirect,
    Pat,
    Registered,
    Symmetric,
    Graphs,
    SymmetricGraphs,
    #[serde(other)]
    Unknown,
}

impl NcclPath {
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as strum::IntoEnumIterator>::iter().filter(|&path| path != Self::Unknown)
    }

    /// Its value of `NCCL_ALGO`.
    pub fn algorithm(self) -> Option<&'static str> {
        match self {
            Self::Ring => Some("Ring"),
            Self::Tree => Some("Tree"),
            Self::Nvls => Some("NVLS"),
            Self::NvlsTree => Some("NVLSTree"),
            Self::CollnetChain => Some("CollnetChain"),
            Self::CollnetDirect => Some("CollnetDirect"),
            Self::Pat => Some("PAT"),
            Self::Registered | Self::Symmetric | Self::Graphs | Self::SymmetricGraphs | Self::Unknown => None,
        }
    }

    pub fn method(self) -> Method {
        let buffers = match self {
            Self::Registered => Buffers::Registered,
            Self::Symmetric | Self::SymmetricGraphs => Buffers::Symmetric,
            _ => Buffers::Plain,
        };
        let graph_launches = matches!(self, Self::Graphs | Self::SymmetricGraphs).into();
        Method { buffers, graph_launches, ..Method::default() }
    }

    pub fn takes(self, collective: Collective) -> bool {
        match self {
            Self::Pat => collective != Collective::AllReduce,
            Self::Ring => true,
            _ => self.algorithm().is_none() || collective == Collective::AllReduce,
        }
    }

    /// Whether switches do its sums, so that a failure on all GPUs may be theirs and not the software's.
    pub fn uses_switches(self) -> bool {
        matches!(self, Self::Nvls | Self::NvlsTree | Self::CollnetChain | Self::CollnetDirect)
    }

    pub fn check_name(self) -> String {
        format!("path-{}", <&str>::from(self))
    }
}

impl fmt::Display for NcclPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.algorithm()) {
            (_, Some(algorithm)) => write!(f, "NCCL_ALGO={algorithm}"),
            (Self::Registered, _) => f.write_str("registered buffers"),
            (Self::Symmetric, _) => f.write_str("symmetric windows"),
            (Self::Graphs, _) => f.write_str("CUDA graphs"),
            (Self::SymmetricGraphs, _) => f.write_str("symmetric windows in CUDA graphs"),
            _ => f.write_str("a path of a later release"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alltoallv_weights_peers_by_distance_or_follows_its_matrix() {
        let to_each = |shares: &Shares| (0..4).map(|to| shares.bytes(1, to, 4, 1500)).collect_vec();
        assert_eq!(to_each(&Shares::default()), [2992, 0, 992, 2000]);
        assert_eq!(to_each(&Shares { spread: 0.0, ..Shares::default() }), [1488; 4]);
        let matrix = Shares { matrix: vec![vec![16, 100], vec![0, 64]], ..Shares::default() };
        assert_eq!((matrix.bytes(0, 1, 2, 0), matrix.largest(2, 0)), (96, 160));
    }
}
