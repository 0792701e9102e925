//! Square matrix products by cuBLASLt, which is bound at run time. Its handles last as long as the worker.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use cudarc::driver::sys::CUstream;

use super::cuda::{Context, Operands, Region, Result, Stream};
use super::dynamic::Dynamic;
use super::{loaded, locate};
use crate::model::{Api, Library, NumberFormat, VendorError};

type Handle = *mut c_void;
/// A device address.
type Data = u64;

// From library_types.h, cublas_api.h and cublasLt.h.
const FP32: c_int = 0;
const BF16: c_int = 14;
const E4M3: c_int = 28;
const COMPUTE_IN_FP32: c_int = 68;
const TRANSPOSE_OF_A: c_int = 3;
const TRANSPOSED: c_int = 1;

/// The oldest major version whose constants these are.
const OLDEST: u32 = 11;

pub struct Cublas {
    pub library: Library,
    status_name: unsafe extern "C" fn(c_int) -> *const c_char,
    create: unsafe extern "C" fn(*mut Handle) -> c_int,
    create_operation: unsafe extern "C" fn(*mut Handle, c_int, c_int) -> c_int,
    set_attribute: unsafe extern "C" fn(Handle, c_int, *const c_void, usize) -> c_int,
    create_layout: unsafe extern "C" fn(*mut Handle, c_int, u64, u64, i64) -> c_int,
    #[allow(clippy::type_complexity)]
    multiply: unsafe extern "C" fn(
        Handle,
        Handle,
        *const f32,
        Data,
        Handle,
        Data,
        Handle,
        *const f32,
        Data,
        Handle,
        Data,
        Handle,
        *const c_void,
        Data,
        usize,
        CUstream,
    ) -> c_int,
}

impl Cublas {
    /// Takes the newest library that a driver of this CUDA major version can run. It makes no CUDA call.
    pub fn open(newest: u32) -> Result<&'static Self> {
        let places = (OLDEST..=newest).rev().flat_map(|major| {
            locate::candidates(&format!("libcublasLt.so.{major}"), &["cublas", &format!("cu{major}")])
        });
        locate::first_that_loads(places, |path, found_by| Ok(&*Box::leak(Box::new(Self::load(path, found_by)?))))
    }

    fn load(path: &Path, found_by: &str) -> Result<Self> {
        let library = Dynamic::open(Api::Cublas, path.as_os_str())?;
        // SAFETY: each type is the signature that cublasLt.h gives the symbol.
        unsafe {
            let code = library.symbol::<unsafe extern "C" fn() -> usize>("cublasLtGetVersion")?();
            let version = Some(format!("{}.{}.{}", code / 10000, code % 10000 / 100, code % 100));
            let (name, path) = (Library::CUBLAS.into(), loaded::path_of(Library::CUBLAS));
            Ok(Self {
                library: Library { name, path, version, found_by: Some(found_by.into()) },
                status_name: library.symbol("cublasLtGetStatusName")?,
                create: library.symbol("cublasLtCreate")?,
                create_operation: library.symbol("cublasLtMatmulDescCreate")?,
                set_attribute: library.symbol("cublasLtMatmulDescSetAttribute")?,
                create_layout: library.symbol("cublasLtMatrixLayoutCreate")?,
                multiply: library.symbol("cublasLtMatmul")?,
            })
        }
    }

    fn check(&self, call: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the call returns a static C string for any code.
        let message = unsafe { CStr::from_ptr((self.status_name)(code)) }.to_string_lossy().into_owned();
        Err(VendorError { api: Api::Cublas, call: call.into(), code: Some(code), message, last_warning: None })
    }
}

/// Computes `transpose(A) * B` in fp32, which is the only layout that fp8 has on Hopper.
pub struct Multiplier {
    cublas: &'static Cublas,
    handle: Handle,
    operation: Handle,
    /// Of a matrix in fp32, bf16 and fp8.
    layouts: [Handle; 3],
    side: u32,
}

impl Multiplier {
    pub fn new(cublas: &'static Cublas, context: Context, side: u32) -> Result<Self> {
        context.make_current()?;
        let mut made = Self { cublas, handle: null_mut(), operation: null_mut(), layouts: [null_mut(); 3], side };
        // SAFETY: each pointer is to a live value of the type that the call reads or writes.
        unsafe {
            cublas.check("cublasLtCreate", (cublas.create)(&mut made.handle))?;
            let code = (cublas.create_operation)(&mut made.operation, COMPUTE_IN_FP32, FP32);
            cublas.check("cublasLtMatmulDescCreate", code)?;
            let value = std::ptr::from_ref(&TRANSPOSED).cast();
            let code = (cublas.set_attribute)(made.operation, TRANSPOSE_OF_A, value, size_of::<c_int>());
            cublas.check("cublasLtMatmulDescSetAttribute", code)?;
            for (layout, kind) in made.layouts.iter_mut().zip([FP32, BF16, E4M3]) {
                let code = (cublas.create_layout)(layout, kind, side.into(), side.into(), side.into());
                cublas.check("cublasLtMatrixLayoutCreate", code)?;
            }
        }
        Ok(made)
    }

    pub fn multiply(
        &self,
        stream: Stream,
        operands: Operands,
        [a, b, product, workspace]: [Region; 4],
        negated: bool,
    ) -> Result<()> {
        let elements = u64::from(self.side).pow(2);
        let [a, b] = [a, b].map(|it| it.part(0, elements * operands.data_type().bytes()).address);
        let (product, alpha) = (product.part(0, 4 * elements).address, if negated { -1.0 } else { 1.0 });
        let [of_product, bf16, fp8] = self.layouts;
        let of_operand = if operands.format == NumberFormat::Fp8 { fp8 } else { bf16 };
        stream.context.make_current()?;
        // SAFETY: each region holds its layout's matrix. Without an algorithm, the library's heuristics choose one.
        let code = unsafe {
            (self.cublas.multiply)(
                self.handle,
                self.operation,
                &alpha,
                a,
                of_operand,
                b,
                of_operand,
                &0.0,
                product,
                of_product,
                product,
                of_product,
                std::ptr::null(),
                workspace.address,
                workspace.bytes() as usize,
                stream.handle,
            )
        };
        self.cublas.check("cublasLtMatmul", code)
    }
}
