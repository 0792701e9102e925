//! How the trials across nodes went, and which members they point to.

pub mod blame;
pub mod expect;
pub mod status;
