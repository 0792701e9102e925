//! A multi-GPU machine in software. `docs/simulator.md` is the manual.
//!
//! The launcher (`launch`, `sysroot`) prepares a folder for each node and starts the command. Inside the command, this
//! same crate is loaded as `libfabsim.so` and answers for NVML, the CUDA driver, cuBLASLt, NCCL, verbs and a
//! little of libc.

// The entry points keep the vendors' names.
#![allow(non_snake_case)]

mod clock;
mod cublas;
mod cuda;
mod exports;
mod ffi;
pub mod launch;
mod nccl;
mod node;
mod nvml;
mod os;
mod preload;
mod process;
mod sim;
mod spec;
mod sysroot;
mod verbs;
