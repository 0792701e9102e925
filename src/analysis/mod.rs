//! What the facts mean. The planner, the rules and the reports share it, so they cannot disagree. It raises no findings.

pub(crate) mod adapters;
pub(crate) mod cluster;
pub(crate) mod compare;
mod conviction;
mod efficiency;
mod floors;
pub(crate) mod gpu_model;
pub(crate) mod host;
mod incident;
mod isolation;
mod links;
pub(crate) mod measurement;
pub(crate) mod outlier;
pub(crate) mod rdma;
mod soak;
mod speed;
pub(crate) mod suspects;
pub(crate) mod tournament;
pub(crate) mod tuning;
pub(crate) mod usable;

pub use cluster::blame::{Blame, Unexplained};
pub use cluster::expect::FAR_ADAPTER_FACTOR;
pub use cluster::status::{Doubt, Slowness, TrialStatus, off_their_rail, went_wrong};
pub use compare::baseline::Comparison;
pub use compare::shortfall::Shift;
pub use conviction::PairResults;
pub use efficiency::{MAX_FITTED_RANKS, NvlinkTraffic};
pub use floors::Class;
pub use gpu_model::GpuModel;
pub use incident::{Incident, Symptom};
pub use links::{Distance, Hop, Links, NvLinks, avoids_nvlink, nvlink_generation, pairs, width_of_hidden_slot};
pub use measurement::collective::JUDGED_BYTES;
pub use measurement::{Analysis, Measurement, Relevance};
pub use speed::{Assessed, Expectation, Speed};
pub use suspects::{Tested, touches};
pub use usable::{Obstacle, largest_fitting_bytes, unsupported};
