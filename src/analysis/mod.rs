//! What the facts mean. The planner, the rules and the reports share it, so they cannot disagree. It raises no findings.

pub mod adapters;
pub mod cluster;
pub mod compare;
mod conviction;
mod floors;
pub mod gpu_model;
mod incident;
mod isolation;
mod links;
pub mod measurement;
pub mod outlier;
mod speed;
pub mod suspects;
pub mod tournament;
pub mod tuning;
pub mod usable;

pub use cluster::blame::{Blame, Unexplained};
pub use cluster::status::{Slowness, TrialStatus, went_wrong};
pub use compare::baseline::Comparison;
pub use compare::shortfall::Shift;
pub use conviction::PairResults;
pub use floors::Class;
pub use gpu_model::GpuModel;
pub use incident::{Incident, Symptom};
pub use links::{Distance, Hop, Links, NvLinks, avoids_nvlink, pairs, width_of_hidden_slot};
pub use measurement::collective::JUDGED_BYTES;
pub use measurement::{Analysis, Measurement, Relevance};
pub use speed::{Assessed, Expectation, Speed};
pub use suspects::{Tested, touches};
pub use usable::{Obstacle, largest_fitting_bytes, unsupported};
