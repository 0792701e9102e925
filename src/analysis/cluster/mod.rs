//! How the trials across nodes went, and which members they point to.

pub(crate) mod blame;
pub(crate) mod expect;
pub(crate) mod status;
pub(crate) mod twins;
