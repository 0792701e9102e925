//! cuBLASLt, for the one product that `kernels/README.md` describes. Any other is rejected.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::{Mutex, MutexGuard};

use crate::cuda::{self, Call};
use crate::ffi::{self, Code, Out, Status, code};
use crate::node::Place;
use crate::process::{node, reject};
use crate::sim::memory::{Access, Mode};
use crate::sim::{Matmul, Part, Task};
use crate::spec::Format;

const NOT_INITIALIZED: Code = code(1);
const INVALID_VALUE: Code = code(7);
const EXECUTION_FAILED: Code = code(13);
const NOT_SUPPORTED: Code = code(15);

const COMPUTE_32F: c_uint = 68;
const TRANSA: c_uint = 3;
const TRANSB: c_uint = 4;
/// The numbers are those of `cudaDataType`.
const FP32: c_uint = 0;
const BF16: c_uint = 14;
const E4M3: c_uint = 28;

const START_SECONDS: f64 = 0.05;

#[derive(Clone, Copy, PartialEq)]
enum Object {
    /// Its first product loads a kernel.
    Library {
        gpu: usize,
        has_run: bool,
    },
    Description {
        transposes: [bool; 2],
    },
    Layout {
        kind: c_uint,
        shape: [u64; 3],
    },
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

/// An object that was destroyed leaves its place empty.
struct Objects(Vec<Option<Object>>);

fn objects() -> MutexGuard<'static, Objects> {
    static OBJECTS: Mutex<Objects> = Mutex::new(Objects(Vec::new()));
    OBJECTS.lock().expect("a panic ends the process")
}

impl Objects {
    const FIRST: usize = 0x4c54 << 32;

    fn add(&mut self, out: Out<Handle>, object: Object) -> Status {
        self.0.push(Some(object));
        ffi::put(out, Handle(Self::FIRST + self.0.len() - 1), INVALID_VALUE)
    }

    fn get(&mut self, handle: Handle) -> Option<&mut Object> {
        self.0.get_mut(handle.0.wrapping_sub(Self::FIRST))?.as_mut()
    }

    fn destroy(&mut self, handle: Handle, call: &str, is_kind: fn(&Object) -> bool) -> Status {
        self.get(handle).filter(|object| is_kind(object)).unwrap_or_else(|| reject_handle(call));
        self.0[handle.0 - Self::FIRST] = None;
        Ok(())
    }
}

fn reject_handle(call: &str) -> ! {
    reject(format_args!("{call} with a handle that is of another kind, or was destroyed"))
}

fn require_modelled(condition: bool, call: &str, what: &str) {
    if !condition {
        reject(format_args!("{call}: fabsim models only {what}"));
    }
}

pub extern "C" fn cublasLtGetVersion() -> usize {
    let version = node().cuda_version() as usize;
    version / 1000 * 10000 + version % 1000 * 10
}

pub extern "C" fn cublasLtGetStatusName(status: c_int) -> *const c_char {
    let name = match status {
        0 => c"CUBLAS_STATUS_SUCCESS",
        1 => c"CUBLAS_STATUS_NOT_INITIALIZED",
        3 => c"CUBLAS_STATUS_ALLOC_FAILED",
        7 => c"CUBLAS_STATUS_INVALID_VALUE",
        8 => c"CUBLAS_STATUS_ARCH_MISMATCH",
        13 => c"CUBLAS_STATUS_EXECUTION_FAILED",
        14 => c"CUBLAS_STATUS_INTERNAL_ERROR",
        15 => c"CUBLAS_STATUS_NOT_SUPPORTED",
        _ => c"<unknown>",
    };
    name.as_ptr()
}

pub extern "C" fn cublasLtCreate(out: Out<Handle>) -> Status {
    let Call { name, gpu, mut sim } = Call::begin("cublasLtCreate").or(Err(NOT_INITIALIZED))?;
    sim.reject_if_gated(name);
    sim.spend(START_SECONDS);
    objects().add(out, Object::Library { gpu, has_run: false })
}

pub extern "C" fn cublasLtDestroy(library: Handle) -> Status {
    objects().destroy(library, "cublasLtDestroy", |object| matches!(object, Object::Library { .. }))
}

pub extern "C" fn cublasLtMatmulDescCreate(out: Out<Handle>, compute: c_uint, scale: c_uint) -> Status {
    require_modelled((compute, scale) == (COMPUTE_32F, FP32), "cublasLtMatmulDescCreate", "fp32 sums and scales");
    objects().add(out, Object::Description { transposes: [false; 2] })
}

pub extern "C" fn cublasLtMatmulDescDestroy(description: Handle) -> Status {
    objects().destroy(description, "cublasLtMatmulDescDestroy", |object| matches!(object, Object::Description { .. }))
}

pub unsafe extern "C" fn cublasLtMatmulDescSetAttribute(
    description: Handle,
    attribute: c_uint,
    value: *const c_void,
    bytes: usize,
) -> Status {
    const CALL: &str = "cublasLtMatmulDescSetAttribute";
    let mut objects = objects();
    let Some(Object::Description { transposes }) = objects.get(description) else { reject_handle(CALL) };
    require_modelled(matches!(attribute, TRANSA | TRANSB), CALL, "TRANSA and TRANSB");
    if value.is_null() || bytes != size_of::<c_int>() {
        return Err(INVALID_VALUE);
    }
    // SAFETY: the caller states the size of its value.
    transposes[usize::from(attribute == TRANSB)] = match unsafe { value.cast::<c_int>().read_unaligned() } {
        0 => false,
        1 | 2 => true,
        _ => return Err(INVALID_VALUE),
    };
    Ok(())
}

pub extern "C" fn cublasLtMatrixLayoutCreate(
    out: Out<Handle>,
    kind: c_uint,
    rows: u64,
    columns: u64,
    stride: u64,
) -> Status {
    require_modelled(matches!(kind, FP32 | BF16 | E4M3), "cublasLtMatrixLayoutCreate", "fp32, bf16 and e4m3");
    objects().add(out, Object::Layout { kind, shape: [rows, columns, stride] })
}

pub extern "C" fn cublasLtMatrixLayoutDestroy(layout: Handle) -> Status {
    objects().destroy(layout, "cublasLtMatrixLayoutDestroy", |object| matches!(object, Object::Layout { .. }))
}

impl Objects {
    /// The size and the inputs' format of a product whose layouts are those of A, B, C and D.
    fn shape(&mut self, description: Handle, layouts: [Handle; 4], call: &str) -> (u32, Format) {
        let Some(&mut Object::Description { transposes }) = self.get(description) else { reject_handle(call) };
        require_modelled(transposes == [true, false], call, "a transposed A and a plain B");
        let [a, b, c, d] = layouts.map(|layout| match self.get(layout) {
            Some(&mut Object::Layout { kind, shape }) => (kind, shape),
            _ => reject_handle(call),
        });
        let n = a.1[0];
        let is_square = a.1 == [n; 3] && d.1 == a.1 && (1..=1 << 20).contains(&n);
        require_modelled(is_square, call, "square matrices of one size, without padding");
        require_modelled(a == b && c == d && a.0 != FP32 && d.0 == FP32, call, "bf16 or e4m3 inputs, and fp32 results");
        (n as u32, if a.0 == E4M3 { Format::Fp8 } else { Format::Bf16 })
    }
}

pub unsafe extern "C" fn cublasLtMatmul(
    library: Handle,
    description: Handle,
    alpha: *const f32,
    a: u64,
    a_layout: Handle,
    b: u64,
    b_layout: Handle,
    beta: *const f32,
    c: u64,
    c_layout: Handle,
    d: u64,
    d_layout: Handle,
    algorithm: *const c_void,
    workspace: u64,
    workspace_bytes: u64,
    stream: cuda::Handle,
) -> Status {
    let mut call = Call::begin("cublasLtMatmul").or(Err(EXECUTION_FAILED))?;
    let (name, stream, mut objects) = (call.name, call.stream(stream), objects());
    let (n, format) = objects.shape(description, [a_layout, b_layout, c_layout, d_layout], name);
    let Some(Object::Library { gpu, has_run }) = objects.get(library) else { reject_handle(name) };
    call.own("a handle", Some(*gpu));
    if !std::mem::replace(has_run, true) {
        call.sim.reject_if_gated(name);
    }
    let [alpha, beta] = [alpha, beta].map(|scale| {
        let place = call.sim.memory.locate(scale as u64, 4, name).map(|buffer| buffer.place);
        require_modelled(!matches!(place, Some(Place::Gpu(_))), name, "an alpha and a beta in host memory");
        // SAFETY: the caller points to an fp32 of its own.
        unsafe { scale.read_unaligned() }
    });
    let is_plain = alpha.abs() == 1.0 && beta == 0.0 && c == d && algorithm.is_null();
    require_modelled(is_plain, name, "an alpha of 1 or -1, a beta of 0, a C that is D, and no algorithm");
    if !format.is_on(&node().machine.gpu) {
        return Err(NOT_SUPPORTED);
    }
    let product = Matmul { a, b, d, n, format, is_negated: alpha < 0.0 };
    let mut accesses = vec![
        Access::new(a, product.bytes(Part::A), Mode::Read),
        Access::new(b, product.bytes(Part::B), Mode::Read),
        Access::new(d, product.bytes(Part::Product), Mode::Write),
    ];
    accesses.extend((workspace_bytes > 0).then_some(Access::new(workspace, workspace_bytes, Mode::Write)));
    for (index, access) in accesses.iter().enumerate() {
        if call.sim.memory.buffer(access.address, access.bytes, name).place != Place::Gpu(call.gpu) {
            reject(format_args!("{name}: {:#x} is not in the memory of GPU {}", access.address, call.gpu));
        }
        if !access.address.is_multiple_of(if index == 3 { 256 } else { 16 }) {
            reject(format_args!("{name}: {:#x} is misaligned", access.address));
        }
        if access.mode == Mode::Write && accesses[..index].iter().any(|other| other.overlaps(access)) {
            reject(format_args!("{name}: the result or the workspace overlaps another argument"));
        }
    }
    call.sim.enqueue(stream, Task::Matmul(product), &accesses, name);
    Ok(())
}
