//! Bindings to NVML, CUDA, cuBLASLt, NCCL, libibverbs and the few system calls that have no safe wrapper. All `unsafe` lives here.

pub(crate) mod cublas;
pub mod cuda;
mod dynamic;
mod locate;
pub(crate) mod nccl;
pub(crate) mod nvml;
pub(crate) mod pmix;
pub(crate) mod process;
pub(crate) mod verbs;

pub(crate) mod loaded;
