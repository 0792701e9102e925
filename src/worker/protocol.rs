//! The JSON lines that pass between the supervisor and a worker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Call, Fact, GpuIndex, Job, NumaNode, Rank, Row, VendorError};

/// What a worker must know about a GPU that the probe found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GpuAddress {
    pub uuid: String,
    pub numa_node: Option<NumaNode>,
    /// It reaches host memory over a coherent link.
    pub coherent: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub job: Job,
    pub gpus: BTreeMap<GpuIndex, GpuAddress>,
    /// This process's rank, where each has its own.
    pub rank: Option<Rank>,
    pub nccl_lib: Option<String>,
    /// Have the probe look for libnccl.
    pub find_nccl: bool,
    /// The GPU stage may set up what the copies will need.
    pub copies_follow: bool,
    pub stops_at_a_wrong_result: bool,
    /// The GPUs on which NVML has hung.
    pub skip: Vec<GpuIndex>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Order {
    Start(Box<Assignment>),
    /// The id that rank 0's process made, or a message from the other end of a wire.
    UniqueId(Vec<u8>),
    /// The probe has sampled under load.
    Release,
    /// Every rank of every group is ready for the next row.
    Go,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Event {
    /// The previous call has returned, and this one is next. Only this counts as progress.
    Call(Call),
    Fact(Fact),
    /// These replace the job's earlier ones of that GPU, or of none, so that a worker which then hangs or is ended has not lost them.
    ResultsSoFar(Option<GpuIndex>, Vec<Fact>),
    /// What the thread that drives this rank, and any after it, measured of one row.
    Row(Rank, Box<Row>),
    /// The next row waits for `Order::Go`.
    Ready,
    /// How far a soak has come, for the user.
    Progress(String),
    UniqueId(Vec<u8>),
    /// Traffic is flowing, and will until `Order::Release`.
    UnderLoad,
    /// The job is over.
    Finished,
    /// With NCCL's last warning, if it gave one.
    Failed(VendorError, Option<String>),
}

/// The exit code of a worker that has run out of descriptors or threads.
pub const STARVED: i32 = 75;
