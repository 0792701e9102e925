//! The CUDA driver API. Misuse that a real driver would let pass, or merely return an error for, is rejected.

pub mod context;
pub mod device;
pub mod dma_buf;
mod forward;
pub mod graph;
pub mod memory;
pub mod module;
pub mod stream;

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{MutexGuard, OnceLock};

use crate::ffi::{self, Code, Out, Status, code};
use crate::process::{node, reject};
use crate::sim::{Sim, sim};
use forward::{forward, forward_for, is_forwarded};

const INVALID_VALUE: Code = code(1);
const OUT_OF_MEMORY: Code = code(2);
const NOT_INITIALIZED: Code = code(3);
const NO_DEVICE: Code = code(100);
const INVALID_DEVICE: Code = code(101);
const INVALID_CONTEXT: Code = code(201);
const INVALID_HANDLE: Code = code(400);
const NOT_READY: Code = code(600);
const LAUNCH_FAILED: Code = code(719);

/// The whole machine's index of each ordinal, once `cuInit` has run.
static DEVICES: OnceLock<Result<Vec<usize>, Code>> = OnceLock::new();

thread_local!(static CURRENT: Cell<Option<usize>> = const { Cell::new(None) });

#[derive(Clone, Copy, Debug)]
enum Object {
    Context = 1,
    Stream,
    Event,
    Module,
    Function,
    Graph,
    GraphExec,
}

/// An opaque pointer. It says what it is, so that one kind cannot pass for another.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Handle(u64);

impl Handle {
    const NULL: Self = Self(0);

    fn new(object: Object, index: usize) -> Self {
        Self((0x60 + object as u64) << 40 | (index as u64) << 4)
    }

    fn index(self, object: Object, call: &str) -> usize {
        let index = (self.0 as usize & ((1 << 40) - 1)) >> 4;
        if self != Self::new(object, index) {
            reject(format_args!("{call}: {:#x} is no {object:?} handle", self.0));
        }
        index
    }
}

fn put<T>(out: Out<T>, value: T) -> Status {
    ffi::put(out, value, INVALID_VALUE)
}

fn require(condition: bool, otherwise: Code) -> Status {
    if condition { Ok(()) } else { Err(otherwise) }
}

pub fn devices() -> Result<&'static [usize], Code> {
    DEVICES.get().and_then(|devices| devices.as_deref().ok()).ok_or(NOT_INITIALIZED)
}

pub fn gpu_at(ordinal: i32) -> Result<usize, Code> {
    devices()?.get(ordinal as usize).copied().ok_or(INVALID_DEVICE)
}

pub fn ordinal_of(gpu: usize) -> i32 {
    devices().ok().and_then(|devices| devices.iter().position(|&known| known == gpu)).unwrap_or(0) as i32
}

pub fn current_gpu() -> Option<usize> {
    CURRENT.get()
}

/// A call that needs a current context. It holds the simulator's lock.
pub struct Call {
    pub name: &'static str,
    pub gpu: usize,
    pub sim: MutexGuard<'static, Sim>,
}

impl Call {
    pub fn begin(name: &'static str) -> Result<Self, Code> {
        devices()?;
        let gpu = current_gpu().unwrap_or_else(|| reject(format_args!("{name} with no current context")));
        require(!node().shared.gpus[gpu].fell_off.load(SeqCst), LAUNCH_FAILED)?;
        Ok(Self::on(gpu, name))
    }

    pub fn on(gpu: usize, name: &'static str) -> Self {
        let sim = sim();
        if sim.contexts[gpu].references == 0 {
            reject(format_args!("{name} in a context that was destroyed"));
        }
        Self { name, gpu, sim }
    }

    /// Rejects what is gone, or belongs to a context other than the call's.
    pub fn own(&self, what: &str, owner: Option<usize>) {
        let Self { name, gpu, .. } = self;
        match owner {
            None => reject(format_args!("{name} with {what} that was destroyed")),
            Some(owner) if owner != *gpu => {
                reject(format_args!("{name} on GPU {gpu} with {what} of another context, GPU {owner}'s"))
            }
            Some(_) => {}
        }
    }

    pub fn stream(&self, handle: Handle) -> usize {
        let stream = self.capturable_stream(handle);
        if self.sim.streams[stream].capture.is_some() {
            reject(format_args!("{} on a capturing stream; fabsim captures only copies and NCCL's calls", self.name));
        }
        stream
    }

    /// For a call that knows what to do if the stream is capturing.
    pub fn capturable_stream(&self, handle: Handle) -> usize {
        const LEGACY_STREAM: Handle = Handle(1);
        if handle == Handle::NULL || handle == LEGACY_STREAM {
            return self.sim.contexts[self.gpu].default_stream;
        }
        let index = handle.index(Object::Stream, self.name);
        self.own("a stream", self.sim.streams.get(index).filter(|stream| !stream.destroyed).map(|stream| stream.gpu));
        index
    }

    fn real_stream(&self, stream: usize) -> u64 {
        self.sim.streams[stream].real
    }
}
