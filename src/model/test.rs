//! The ways of measuring. Baselines, fleets and metrics know a test only by what this file says of it.
#![warn(clippy::wildcard_enum_match_arm)]

use super::*;

/// A way of measuring, whichever endpoints it is used on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Test {
    Copy {
        path: TrafficPath,
        direction: Direction,
        engine: Engine,
    },
    /// All GPUs copy at once. The figure is their mean.
    #[serde(rename = "crowd")]
    AllGpus {
        path: TrafficPath,
        direction: Direction,
        engine: Engine,
        sustained: bool,
    },
    Latency {
        path: TrafficPath,
    },
    Collective {
        operation: Operation,
        layout: Layout,
        ranks: u32,
        nodes: u32,
        /// `None` if it ran in no way that says anything about speed.
        bytes: Option<u64>,
    },
    Rdma {
        /// `nic` in loopback, and `net` on the wire.
        path: TrafficPath,
        operation: RdmaOperation,
        gpu_memory: bool,
        /// All adapters run at once. The figure is their mean.
        all_at_once: bool,
    },
    Memory,
    Arithmetic {
        format: NumberFormat,
        workload: Workload,
    },
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Unit {
    #[strum(to_string = "GB/s")]
    Gbps,
    #[strum(to_string = "ns")]
    Ns,
    #[strum(to_string = "TFLOP/s")]
    Tflops,
}

impl Unit {
    pub fn higher_is_better(self) -> bool {
        match self {
            Self::Gbps | Self::Tflops => true,
            Self::Ns => false,
        }
    }

    /// Converts a value to bytes a second, seconds or operations a second.
    pub fn to_base(self, value: f64) -> f64 {
        match self {
            Self::Gbps => (value * 1e9).round(),
            Self::Ns => value.round() / 1e9,
            Self::Tflops => (value * 1e12).round(),
        }
    }

    pub fn show(self, value: f64) -> String {
        format!("{value:.*} {self}", usize::from(value < 1000.0 && self != Self::Ns))
    }
}

/// How a test's endpoints take part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// The first endpoint acts on the second.
    OneWay,
    /// The two may swap places, so the test is run from one end only.
    TwoWay,
    /// Many pairs run at once. They split shared links unevenly from run to run, so only their mean is compared.
    Pooled,
    /// Any number of endpoints give one result together.
    Group,
}

/// How well two healthy runs agree on a test's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repeatability {
    Steady,
    Unsteady,
    /// The value says nothing about speed. It only records that the test ran.
    Untimed,
}

pub struct Traits {
    pub path: TrafficPath,
    pub unit: Unit,
    pub shape: Shape,
    pub repeatability: Repeatability,
}

/// A Prometheus metric's name and help text.
pub type Metric = (&'static str, &'static str);

impl Test {
    pub fn traits(self) -> Traits {
        use Repeatability::{Steady, Unsteady, Untimed};
        let of_copies = |path, way| if (path, way) == (TrafficPath::Host, Direction::Both) { Unsteady } else { Steady };
        let (path, unit, shape, repeatability) = match self {
            Self::Copy { path, direction, .. } => {
                let shape = if direction == Direction::Both { Shape::TwoWay } else { Shape::OneWay };
                (path, Unit::Gbps, shape, of_copies(path, direction))
            }
            Self::AllGpus { path, direction, .. } => (path, Unit::Gbps, Shape::Pooled, of_copies(path, direction)),
            Self::Latency { path } => (path, Unit::Ns, Shape::TwoWay, Unsteady),
            Self::Collective { nodes, bytes, .. } => {
                let path = if nodes > 1 { TrafficPath::Net } else { TrafficPath::Collective };
                (path, Unit::Gbps, Shape::Group, bytes.map_or(Untimed, |_| Steady))
            }
            Self::Rdma { path, operation: RdmaOperation::Latency, .. } => (path, Unit::Ns, Shape::OneWay, Unsteady),
            Self::Rdma { path, all_at_once: true, .. } => (path, Unit::Gbps, Shape::Pooled, Steady),
            Self::Rdma { path, .. } => (path, Unit::Gbps, Shape::OneWay, Steady),
            Self::Memory => (TrafficPath::Memory, Unit::Gbps, Shape::OneWay, Steady),
            // A burst of a few milliseconds runs at whichever clock the GPU's temperature allows just then.
            Self::Arithmetic { .. } => (TrafficPath::Compute, Unit::Tflops, Shape::OneWay, Unsteady),
            Self::Unknown => (TrafficPath::Unknown, Unit::Gbps, Shape::Group, Untimed),
        };
        Traits { path, unit, shape, repeatability }
    }

    /// The metric that exports this test, and the labels that it needs besides its path and its endpoints.
    pub fn metric(self) -> Option<(Metric, Vec<(&'static str, String)>)> {
        Some(match self {
            Self::Copy { direction, engine, .. } => (
                ("copy_bytes_per_second", "The median speed of a copy that ran alone."),
                vec![("direction", direction.to_string()), ("engine", engine.to_string())],
            ),
            Self::Latency { .. } => (("latency_seconds", "The time of one access to host or peer memory."), Vec::new()),
            Self::Collective { operation: Operation { collective, .. }, layout, ranks, bytes: Some(_), .. } => (
                ("collective_bus_bytes_per_second", "A collective's bus bandwidth at its largest size."),
                vec![
                    ("collective", collective.to_string()),
                    ("layout", layout.to_string()),
                    ("ranks", ranks.to_string()),
                ],
            ),
            Self::Rdma { operation: RdmaOperation::Latency, .. } => {
                (("rdma_latency_seconds", "Half the round trip of a small RDMA write."), Vec::new())
            }
            Self::Rdma { operation, gpu_memory, all_at_once: false, .. } => (
                ("rdma_bytes_per_second", "The median speed of RDMA transfers that had their links to themselves."),
                vec![("direction", operation.to_string()), ("memory", if gpu_memory { "gpu" } else { "host" }.into())],
            ),
            Self::Memory => {
                (("memory_bytes_per_second", "The median speed of writing and checking a GPU's memory."), Vec::new())
            }
            Self::Arithmetic { format, workload } => (
                ("arithmetic_operations_per_second", "The median rate of checked tensor arithmetic."),
                vec![("format", format.to_string()), ("workload", workload.to_string())],
            ),
            Self::AllGpus { .. } | Self::Collective { bytes: None, .. } | Self::Rdma { .. } | Self::Unknown => {
                return None;
            }
        })
    }

    pub fn stage(self) -> Stage {
        match self {
            Self::Copy { .. } | Self::AllGpus { .. } | Self::Latency { .. } => Stage::P2p,
            Self::Memory | Self::Arithmetic { .. } => Stage::Gpu,
            Self::Rdma { .. } => Stage::Rdma,
            Self::Collective { .. } => Stage::Nccl,
            Self::Unknown => Stage::Unknown,
        }
    }

    pub fn path(self) -> TrafficPath {
        self.traits().path
    }

    pub fn unit(self) -> Unit {
        self.traits().unit
    }

    pub fn shape(self) -> Shape {
        self.traits().shape
    }

    pub fn is_steady(self) -> bool {
        self.traits().repeatability == Repeatability::Steady
    }

    pub fn is_timed(self) -> bool {
        self.traits().repeatability != Repeatability::Untimed
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Copy { path, direction, engine } => {
                let what = match direction {
                    _ if path == TrafficPath::Local => "copy",
                    Direction::Read => "read",
                    Direction::Both => "two-way copy",
                    Direction::Write | Direction::Unknown => "write",
                };
                write!(f, "{path} {what} ({})", if engine == Engine::Sm { "SM" } else { "copy engine" })
            }
            Self::AllGpus { path, direction, engine, sustained } => {
                let how = if sustained { "soak" } else { "all at once" };
                write!(f, "{}, {how}", Self::Copy { path, direction, engine })
            }
            Self::Latency { path } => write!(f, "{path} latency"),
            Self::Collective { operation, layout, ranks, nodes, bytes } => {
                write!(f, "{}", operation.collective)?;
                bytes.map_or(Ok(()), |bytes| write!(f, " of {} MiB", bytes >> 20))?;
                match nodes {
                    2.. => write!(f, " ({ranks} ranks on {nodes} nodes)"),
                    _ => write!(f, " ({layout})"),
                }
            }
            Self::Rdma { path, operation, gpu_memory, all_at_once } => {
                let place = if path == TrafficPath::Nic { "loopback" } else { "wire" };
                let memory = if gpu_memory { "GPU" } else { "host" };
                write!(
                    f,
                    "RDMA {place} {operation} ({memory} memory){}",
                    if all_at_once { ", all at once" } else { "" }
                )
            }
            Self::Memory => f.write_str("memory test"),
            Self::Arithmetic { format, workload: Workload::Products } => write!(f, "{format} products (cuBLASLt)"),
            Self::Arithmetic { format, workload: Workload::Load } => write!(f, "{format} tensor load"),
            Self::Arithmetic { format, .. } => write!(f, "{format} checks"),
            Self::Unknown => f.write_str("a test of a later release"),
        }
    }
}
