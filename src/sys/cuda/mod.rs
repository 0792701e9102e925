//! A safe layer over the CUDA driver. Every object knows its context and makes it current before use.
//!
//! Contexts, modules, streams and events last as long as the worker, whose exit frees them faster than the driver's calls do.

mod api;
mod arithmetic;
mod device;
mod graph;
mod kernels;
mod memory;
mod module;
mod stream;

pub use api::Result;
pub use arithmetic::{ArithmeticKernels, BlockReport, Operands, Reports, SmKernel};
pub use device::{Context, Device, Properties, driver_version, init};
pub use graph::Graph;
pub use kernels::{Kernels, MismatchCounter, Pattern, Values};
pub use memory::{Buffer, Flag, Region};
pub use stream::{Event, Stream};

/// Lets the threads of a sweep hold these handles.
macro_rules! shared_between_threads {
    ($($handle:ty),*) => {$(
        // SAFETY: the driver's calls are safe from any thread, and each use makes the handle's context current first.
        unsafe impl Send for $handle {}
        // SAFETY: as above.
        unsafe impl Sync for $handle {}
    )*};
}
shared_between_threads!(Context, Stream, Event, module::Function);
