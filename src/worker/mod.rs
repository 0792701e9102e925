//! The processes that touch the machine. Each takes orders from the supervisor and streams events back.

pub mod channel;
mod collective;
mod copy;
mod driver;
mod gpu;
mod numa;
pub mod probe;
pub mod protocol;
mod rdma;
mod serve;
mod soak;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use serve::serve;
pub use soak::Thinned;

/// Hashed, so that the patterns of two seeds are never one pattern at two offsets.
fn pattern_seed(key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}
