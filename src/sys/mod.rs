//! Bindings to NVML, CUDA, NCCL, libibverbs and the few system calls that have no safe wrapper. All `unsafe` lives here.

pub mod cuda;
mod dynamic;
pub(crate) mod nccl;
pub(crate) mod nvml;
pub(crate) mod process;
pub(crate) mod verbs;

pub(crate) mod loaded;
