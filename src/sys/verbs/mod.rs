//! A safe layer over libibverbs, for reliable connections that write and read remote memory.
//!
//! The binding is written by hand, since each crate for it needs a C toolchain, and either links the library or loads it
//! in every process. Each object holds those that it was made from, so they are destroyed in the right order.

mod abi;
mod api;
mod device;
mod memory;
mod queue;

pub use api::Result;
pub use device::{Device, PortInfo, device_names};
pub use memory::{HostMemory, MemoryRegion, Remote};
pub use queue::{Address, CompletionQueue, Opcode, QueuePair};
