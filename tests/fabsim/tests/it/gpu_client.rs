//! A bare client of the arithmetic kernels, of cuBLASLt and of NVML's readings.

use std::ffi::CStr;

use crate::driver::*;

pub const SM70: &str = concat!(include_str!("../../../../kernels/arithmetic_sm70.ptx"), "\0");
pub const SM80: &str = concat!(include_str!("../../../../kernels/arithmetic_sm80.ptx"), "\0");
pub const BF16: u64 = 9;
pub const E4M3: u64 = 10;
/// This many steps of `fc_sm_load` take about a quarter of a second, which brings a GPU to full power.
pub const LONG_LOAD: u64 = 300_000;

/// The wrong answers, the complement of their lowest offset, their bits, the hash, the SM twice, and the cycles.
pub type Report = [u64; 6];

/// A GPU whose module is the arithmetic one.
pub struct Sms {
    pub gpu: Gpu,
    pub count: u64,
    pub shared_bytes: u64,
    pub reports: u64,
}

impl Sms {
    pub fn on(gpu: Gpu) -> Self {
        let attribute = |number| make("cuDeviceGetAttribute", &[number, gpu.ordinal]);
        let ptx = if attribute(75) >= 8 { SM80 } else { SM70 };
        let gpu = Gpu { module: gpu.make("cuModuleLoadData", &[ptx.as_ptr() as u64]), ..gpu };
        Self { gpu, count: attribute(16), shared_bytes: attribute(97), reports: gpu.alloc(48 * attribute(16)) }
    }

    pub fn try_launch(&self, name: &CStr, threads: u64, shared_bytes: u64, [seed, steps]: [u64; 2]) -> i32 {
        let (function, arguments) = (self.gpu.function(name), [self.reports, seed, steps]);
        let pointers = arguments.each_ref().map(std::ptr::from_ref);
        let shape = [function, self.count, 1, 1, threads, 1, 1, shared_bytes];
        try_call("cuLaunchKernel", &[&shape[..], &[self.gpu.stream, pointers.as_ptr() as u64]].concat())
    }

    pub fn clear(&self) {
        self.gpu.call("cuMemsetD8Async", &[self.reports, 0, 48 * self.count, self.gpu.stream]);
    }

    /// The launch lies between the GPU's two events.
    pub fn run(&self, name: &CStr, seed: u64, steps: u64) -> Vec<Report> {
        self.gpu.call("cuFuncSetAttribute", &[self.gpu.function(name), 8, self.shared_bytes]);
        self.clear();
        self.gpu.record(0);
        assert_eq!(self.try_launch(name, 256, self.shared_bytes, [seed, steps]), 0);
        self.gpu.record(1);
        self.gpu.sync();
        let mut reports = vec![[0; 6]; self.count as usize];
        call("cuMemcpyDtoH_v2", &[reports.as_mut_ptr() as u64, self.reports, 48 * self.count]);
        reports
    }

    /// The TFLOP/s and the MHz of `fc_sm_load`.
    pub fn load(&self, steps: u64) -> [f64; 2] {
        let (cycles, seconds) = (self.run(c"fc_sm_load", 1, steps)[0][5], self.gpu.seconds());
        [((self.count * steps) << 22) as f64 / seconds / 1e12, cycles as f64 / seconds / 1e6]
    }
}

pub fn sm_of(report: &Report) -> u64 {
    report[4] >> 32
}

/// The operands of seed 7, and what cuBLASLt needs to multiply them.
#[derive(Clone, Copy)]
pub struct Product {
    pub gpu: Gpu,
    pub n: u64,
    pub dtype: u64,
    pub library: u64,
    pub description: u64,
    pub layouts: [u64; 2],
    pub a: u64,
    pub b: u64,
    pub d: u64,
    pub sums: u64,
    pub workspace: u64,
}

impl Product {
    /// `gpu` has the arithmetic module.
    pub fn new(gpu: Gpu, n: u64, dtype: u64) -> Self {
        let (library, description) = (gpu.make("cublasLtCreate", &[]), make("cublasLtMatmulDescCreate", &[68, 0]));
        call("cublasLtMatmulDescSetAttribute", &[description, 3, std::ptr::from_ref(&1i32) as u64, 4]);
        let layouts =
            [if dtype == E4M3 { 28 } else { 14 }, 0].map(|kind| make("cublasLtMatrixLayoutCreate", &[kind, n, n, n]));
        let [a, b, d, sums, workspace] = [2 * n * n, 2 * n * n, 4 * n * n, 4 * n, MIB].map(|bytes| gpu.alloc(bytes));
        Self { gpu, n, dtype, library, description, layouts, a, b, d, sums, workspace }
    }

    pub fn fill(self) -> Self {
        self.gpu.launch(c"fc_product_fill", &[self.a, self.b, 7, self.n, self.dtype]);
        self.gpu.launch(c"fc_product_sums", &[self.sums, 7, self.n, self.dtype]);
        self
    }

    pub fn multiply(&self, alpha: f32) -> i32 {
        let Self { library, description, layouts: [inputs, result], a, b, d, workspace, .. } = *self;
        let scales = [alpha, 0.0];
        let [alpha, beta] = scales.each_ref().map(|scale| std::ptr::from_ref(scale) as u64);
        let matrices = [a, inputs, b, inputs, beta, d, result, d, result];
        call("cuCtxSetCurrent", &[self.gpu.context]);
        try_call(
            "cublasLtMatmul",
            &[&[library, description, alpha], &matrices[..], &[0, workspace, MIB, self.gpu.stream]].concat(),
        )
    }

    pub fn wrong_columns(&self, seed: u64, negated: u64) -> u64 {
        self.gpu.check(c"fc_product_check", &[self.d, self.sums, seed, self.n, self.dtype, negated])[0]
    }
}

/// Asks NVML about a GPU, for a function whose last argument receives its result.
pub fn try_reading(name: &str, index: u64, arguments: &[u64]) -> Result<u64, i32> {
    let (mut device, mut value) = (0u64, 0u64);
    call("nvmlInit_v2", &[]);
    let status = match try_call("nvmlDeviceGetHandleByIndex_v2", &[index, &raw mut device as u64]) {
        0 => try_call(&format!("nvmlDeviceGet{name}"), &[&[device], arguments, &[&raw mut value as u64]].concat()),
        error => error,
    };
    if status == 0 { Ok(value) } else { Err(status) }
}

#[track_caller]
pub fn reading(name: &str, index: u64, arguments: &[u64]) -> u64 {
    try_reading(name, index, arguments).expect(name)
}
