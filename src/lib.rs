//! The inside of the `fabcheck` binary, split out for its tests. The interface is the command line and the JSON: this
//! crate promises no Rust API.

pub mod analysis;
pub mod cli;
pub mod cluster;
mod host;
pub mod model;
pub mod parse;
pub mod plan;
mod redact;
pub mod report;
pub mod rules;
mod supervise;
#[allow(unsafe_code)]
pub mod sys;
mod text;
mod worker;
