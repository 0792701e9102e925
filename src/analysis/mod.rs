//! What the facts mean. The planner, the rules and the reports share it, so they cannot disagree. It raises no findings.

pub mod adapters;
pub mod cluster;
pub mod compare;
pub mod conviction;
pub mod floors;
pub mod gpu_model;
pub mod incident;
pub mod isolation;
pub mod links;
pub mod measurement;
pub mod outlier;
pub mod speed;
pub mod suspects;
pub mod tournament;
pub mod tuning;
pub mod usable;
