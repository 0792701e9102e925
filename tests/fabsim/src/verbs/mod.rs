//! libibverbs and libmlx5: RDMA writes and reads on reliable connections.
//!
//! Errors that an adapter reports come back as it reports them. Other misuse is rejected.

mod abi;
pub mod connect;
pub mod device;
mod directory;
pub mod memory;
pub mod mlx5;
mod path;
mod post;
pub mod queue;
mod request;
mod timeline;
mod transfer;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::node::Port;
use crate::process::reject;
use crate::sim::sim;
use directory::{PairRecord, RegionRecord};
use timeline::Timeline;

/// The address of a struct that the caller holds. The struct is never freed, so a later use is noticed.
type Handle = usize;
const NULL: Handle = 0;

/// Assumed seconds of a command to the adapter's firmware.
const COMMAND_SECONDS: f64 = 0.5e-3;

struct Objects<T>(BTreeMap<Handle, T>);

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Objects<T> {
    fn add<Shown>(&mut self, shown: Shown, own: T) -> Handle {
        let handle = Box::into_raw(Box::new(shown)) as Handle;
        self.0.insert(handle, own);
        handle
    }

    fn get(&mut self, handle: Handle, call: &str) -> &mut T {
        self.0.get_mut(&handle).unwrap_or_else(|| Self::missing(handle, call))
    }

    fn remove(&mut self, handle: Handle, call: &str) -> T {
        self.0.remove(&handle).unwrap_or_else(|| Self::missing(handle, call))
    }

    fn any(&self, test: impl FnMut(&T) -> bool) -> bool {
        self.0.values().any(test)
    }

    fn missing(handle: Handle, call: &str) -> ! {
        reject(format_args!("{call}: {handle:#x} was destroyed, or is not the kind of object that the call takes"))
    }
}

struct Device {
    port: &'static Port,
    /// Its list has not been freed.
    is_listed: bool,
}

struct Context {
    device: Handle,
    port: &'static Port,
}

#[derive(Clone, Copy)]
struct Domain {
    context: Handle,
    port: &'static Port,
}

struct Region {
    record: RegionRecord,
    port: &'static Port,
    /// It lies in a buffer of the CUDA driver.
    is_cuda: bool,
}

struct Queue {
    context: Handle,
    capacity: usize,
    /// Requests whose completions have not been polled.
    outstanding: usize,
    ready: VecDeque<(Handle, abi::Completion)>,
    /// The thread that posted last.
    thread: libc::pthread_t,
}

struct Pair {
    record: PairRecord,
    port: &'static Port,
    /// For sends and for receives.
    queues: [Handle; 2],
    capacity: usize,
    outstanding: usize,
    signals_all: bool,
    reads_out: u8,
    /// How long it tries before it gives a request up.
    retry_seconds: f64,
}

#[derive(Default)]
struct Verbs {
    lists: BTreeMap<Handle, Vec<Handle>>,
    devices: Objects<Device>,
    contexts: Objects<Context>,
    domains: Objects<Domain>,
    regions: Objects<Region>,
    queues: Objects<Queue>,
    pairs: Objects<Pair>,
    timelines: BTreeMap<libc::pthread_t, Timeline>,
}

/// Take this lock before the simulator's.
fn verbs() -> MutexGuard<'static, Verbs> {
    static VERBS: LazyLock<Mutex<Verbs>> = LazyLock::new(Mutex::default);
    VERBS.lock().expect("a panic ends the process")
}

fn spend(seconds: f64) {
    sim().spend(seconds);
}

/// Sets errno, and gives the error back.
fn fail(error: c_int) -> c_int {
    // SAFETY: errno is this thread's own.
    unsafe { *libc::__errno_location() = error };
    error
}

fn null_with(error: c_int) -> Handle {
    fail(error);
    NULL
}
