//! NCCL. Ranks meet on a board in a shared file, whether they share a process, a node or neither.

pub mod api;
mod board;
pub mod buffers;
mod cables;
pub mod calls;
mod choice;
mod comm;
mod efficiency;
mod faults;
mod group;
mod init;
mod launch;
mod log;
mod meeting;
mod multicast;
mod network;
mod operation;
mod plan;
mod post;
mod report;
mod settings;
mod timing;
mod topology;
mod tuning;

pub use board::Bell;
pub use launch::Launch;
pub use meeting::{Progress, Queued};
pub use settings::setting;

use crate::ffi::{Code, code};
use crate::process::node;

const CUDA_ERROR: Code = code(1);
const SYSTEM_ERROR: Code = code(2);
const INTERNAL_ERROR: Code = code(3);
const INVALID_ARGUMENT: Code = code(4);
const INVALID_USAGE: Code = code(5);
const REMOTE_ERROR: Code = code(6);

/// Such as 22707.
fn version() -> u32 {
    node().nccl().map_or(0, |version| version.code())
}
