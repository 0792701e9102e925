//! Sets a node beside its baseline or beside its like. Pure: the rules in `rules::comparison` word the results.

pub mod baseline;
pub mod blame;
pub mod digest;
pub mod figures;
pub mod fleet;
pub mod shortfall;

pub const DEFAULT_TOLERANCE_PERCENT: f64 = 5.0;
