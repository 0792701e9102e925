//! Compares a node with its baseline or with like nodes. The rules in `rules::comparison` word the results.

pub mod baseline;
pub mod blame;
pub mod blamed;
pub mod digest;
pub mod figures;
pub mod fleet;
pub mod overview;
pub mod shortfall;

pub const DEFAULT_TOLERANCE_PERCENT: f64 = 5.0;
