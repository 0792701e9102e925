//! A safe layer over the CUDA driver. Every object knows its context and makes it current before use.
//!
//! Contexts, modules, streams and events last as long as the worker, whose exit frees them faster than the driver's calls do.

mod api;
mod arithmetic;
mod device;
mod kernels;
mod memory;
mod module;
mod stream;

pub use api::Result;
pub use arithmetic::{ArithmeticKernels, BlockReport, Operands, Reports, SmKernel};
pub use device::{Context, Device, Properties, driver_version, init};
pub use kernels::{Kernels, MismatchCounter, Pattern, Values};
pub use memory::{Buffer, Flag, Region};
pub use stream::{Event, Stream};
