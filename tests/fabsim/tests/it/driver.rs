//! A bare client of whichever CUDA driver, NCCL and NVML the loader finds.

use std::ffi::{CStr, CString, c_void};

pub const MIB: u64 = 1 << 20;
pub const F32: u64 = 7;
pub const SUM: u64 = 0;
pub const MOVED: u64 = 5;
pub const REDUCED: u64 = 0xFFFF_FFFF;
pub const PTX: &str = concat!(include_str!("../../../../kernels/kernels.ptx"), "\0");

/// Null if the library or the function is missing.
pub fn symbol(name: &str) -> *mut c_void {
    let library = match &name[..2] {
        _ if name.starts_with("cublasLt") => c"libcublasLt.so",
        "cu" => c"libcuda.so.1",
        "nc" => c"libnccl.so.2",
        "ib" => c"libibverbs.so.1",
        "ml" => c"libmlx5.so.1",
        _ => c"libnvidia-ml.so.1",
    };
    let library = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_NOW) };
    if library.is_null() { library } else { unsafe { libc::dlsym(library, CString::new(name).unwrap().as_ptr()) } }
}

/// Every argument is an integer or a pointer, and spare ones do no harm.
pub fn try_call(name: &str, arguments: &[u64]) -> i32 {
    try_call_at(symbol(name), name, arguments)
}

pub fn try_call_at(address: *mut c_void, name: &str, arguments: &[u64]) -> i32 {
    type Function =
        unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> i32;
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let function: Option<Function> = unsafe { std::mem::transmute(address) };
    unsafe { function.expect(name)(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p) }
}

#[track_caller]
pub fn call(name: &str, arguments: &[u64]) {
    assert_eq!(try_call(name, arguments), 0, "{name}");
}

/// For a function whose first argument receives its result.
pub fn try_make(name: &str, arguments: &[u64]) -> Result<u64, i32> {
    let mut result = 0u64;
    match try_call(name, &[&[&raw mut result as u64], arguments].concat()) {
        0 => Ok(result),
        error => Err(error),
    }
}

#[track_caller]
pub fn make(name: &str, arguments: &[u64]) -> u64 {
    try_make(name, arguments).expect(name)
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub ordinal: u64,
    pub context: u64,
    pub module: u64,
    pub stream: u64,
    pub events: [u64; 2],
    pub tally: u64,
}

/// The first `count` GPUs in NVML's order.
pub fn gpus(count: u64) -> Vec<Gpu> {
    (0..count).map(Gpu::open).collect()
}

pub fn ordinals_by_bus() -> Vec<u64> {
    call("cuInit", &[0]);
    let mut ordinals: Vec<_> = (0..make("cuDeviceGetCount", &[])).collect();
    ordinals.sort_by_key(|&ordinal| [50, 33, 34].map(|attribute| make("cuDeviceGetAttribute", &[attribute, ordinal])));
    ordinals
}

impl Gpu {
    pub fn open(index: u64) -> Self {
        let ordinal = ordinals_by_bus()[index as usize];
        let context = make("cuDevicePrimaryCtxRetain", &[ordinal]);
        call("cuCtxSetCurrent", &[context]);
        let (module, stream) = (make("cuModuleLoadData", &[PTX.as_ptr() as u64]), make("cuStreamCreate", &[1]));
        let events = [(); 2].map(|()| make("cuEventCreate", &[0]));
        Self { ordinal, context, module, stream, events, tally: make("cuMemAlloc_v2", &[24]) }
    }

    #[track_caller]
    pub fn call(&self, name: &str, arguments: &[u64]) {
        call("cuCtxSetCurrent", &[self.context]);
        call(name, arguments);
    }

    #[track_caller]
    pub fn make(&self, name: &str, arguments: &[u64]) -> u64 {
        call("cuCtxSetCurrent", &[self.context]);
        make(name, arguments)
    }

    pub fn with_new_stream(&self) -> Self {
        Self {
            stream: self.make("cuStreamCreate", &[1]),
            events: [(); 2].map(|()| make("cuEventCreate", &[0])),
            ..*self
        }
    }

    pub fn alloc(&self, bytes: u64) -> u64 {
        self.make("cuMemAlloc_v2", &[bytes])
    }

    pub fn pin(&self, bytes: u64) -> u64 {
        self.make("cuMemHostAlloc", &[bytes, 3])
    }

    pub fn reach(&self, peer: &Self) {
        self.call("cuCtxEnablePeerAccess", &[peer.context, 0]);
    }

    pub fn function(&self, name: &CStr) -> u64 {
        self.make("cuModuleGetFunction", &[self.module, name.as_ptr() as u64])
    }

    pub fn launch(&self, name: &CStr, arguments: &[u64]) {
        let pointers: Vec<*const u64> = arguments.iter().map(std::ptr::from_ref).collect();
        let (grid, block) = if name == c"fc_gate" { (1, 1) } else { (64, 256) };
        self.call(
            "cuLaunchKernel",
            &[self.function(name), grid, 1, 1, block, 1, 1, 0, self.stream, pointers.as_ptr() as u64, 0],
        );
    }

    pub fn copy(&self, to: u64, from: u64, bytes: u64) {
        self.call("cuMemcpyAsync", &[to, from, bytes, self.stream]);
    }

    /// Starts a gate on a flag of its own, and returns what opens it.
    pub fn gate(&self, timeout_ns: u64) -> impl Fn() + use<> {
        let flag = self.pin(16) as *mut u32;
        unsafe { flag.write_volatile(0) };
        self.launch(c"fc_gate", &[flag as u64, timeout_ns]);
        move || unsafe { flag.write_volatile(1) }
    }

    pub fn sync(&self) {
        self.call("cuStreamSynchronize", &[self.stream]);
    }

    pub fn record(&self, event: usize) {
        self.call("cuEventRecord", &[self.events[event], self.stream]);
    }

    pub fn seconds(&self) -> f64 {
        self.sync();
        f64::from(f32::from_bits(self.make("cuEventElapsedTime", &self.events) as u32)) / 1e3
    }

    pub fn read<const WORDS: usize>(&self, address: u64) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        self.sync();
        self.call("cuMemcpyDtoH_v2", &[words.as_mut_ptr() as u64, address, 8 * WORDS as u64]);
        words
    }

    /// Runs a check kernel, and returns its tally.
    pub fn check(&self, name: &CStr, arguments: &[u64]) -> [u64; 3] {
        self.call("cuMemsetD8Async", &[self.tally, 0, 24, self.stream]);
        self.launch(name, &[arguments, &[self.tally]].concat());
        self.read(self.tally)
    }
}

/// One communicator for each GPU, all in this process.
pub fn try_comms(gpus: &[Gpu]) -> Result<Vec<u64>, i32> {
    let (mut comms, ordinals) = (vec![0; gpus.len()], gpus.iter().map(|gpu| gpu.ordinal as i32).collect::<Vec<_>>());
    match try_call("ncclCommInitAll", &[comms.as_mut_ptr() as u64, gpus.len() as u64, ordinals.as_ptr() as u64]) {
        0 => Ok(comms),
        error => Err(error),
    }
}

pub fn grouped(calls: impl FnOnce()) {
    call("ncclGroupStart", &[]);
    calls();
    call("ncclGroupEnd", &[]);
}

/// A rank with an input and an output buffer.
pub struct Rank {
    pub gpu: Gpu,
    pub comm: u64,
    pub number: u64,
    pub send: u64,
    pub receive: u64,
}

pub fn try_ranks(count: u64, bytes: u64) -> Result<Vec<Rank>, i32> {
    ranks_on(&gpus(count), bytes)
}

pub fn ranks_on(gpus: &[Gpu], bytes: u64) -> Result<Vec<Rank>, i32> {
    let rank = |((&gpu, comm), number): ((&Gpu, u64), u64)| Rank {
        gpu,
        comm,
        number,
        send: gpu.alloc(bytes),
        receive: gpu.alloc(bytes),
    };
    Ok(gpus.iter().zip(try_comms(gpus)?).zip(0..).map(rank).collect())
}

/// Times a batch of collectives, as the slowest rank sees it.
pub fn seconds_each(ranks: &[Rank], run: impl Fn()) -> f64 {
    ranks.iter().for_each(|r| r.gpu.record(0));
    (0..20).for_each(|_| run());
    ranks.iter().for_each(|r| r.gpu.record(1));
    ranks.iter().map(|r| r.gpu.seconds()).fold(0.0, f64::max) / 20.0
}

/// Sums `bytes` over `size` ranks, of which these are the local ones. Returns the bus bandwidth in GB/s and the wrong elements.
pub fn all_reduce(ranks: &[Rank], size: u64, bytes: u64) -> (f64, u64) {
    let run = || {
        grouped(|| {
            ranks
                .iter()
                .for_each(|r| call("ncclAllReduce", &[r.send, r.receive, bytes / 4, F32, SUM, r.comm, r.gpu.stream]))
        })
    };
    ranks.iter().for_each(|r| r.gpu.launch(c"fc_values_fill", &[r.send, bytes / 4, 0, 1, F32, SUM, size, r.number]));
    run();
    let seconds = seconds_each(ranks, run);
    let wrong = ranks
        .iter()
        .map(|r| r.gpu.check(c"fc_values_check", &[r.receive, bytes / 4, 0, 1, F32, SUM, size, REDUCED])[0]);
    (bytes as f64 * 2.0 * (size - 1) as f64 / size as f64 / seconds / 1e9, wrong.sum())
}
