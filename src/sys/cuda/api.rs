//! The driver's entry points, with cudarc's types and checked against its signatures at compile time.
//!
//! They are called through a handle of our own for three reasons. cudarc's result is a Rust enum, so a code that it does not
//! know is undefined behaviour; it panics on a missing library or symbol; and it tries `libcuda.so` first, which can be a
//! toolkit's stub.

use std::ffi::{CStr, c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUfunction_attribute, CUgraph,
    CUgraphExec, CUmemRangeHandleType, CUmodule, CUresult, CUstream, CUstreamCaptureMode, CUuuid,
};

use crate::model::{Api, VendorError};
use crate::sys::dynamic::Dynamic;

pub type Result<T> = std::result::Result<T, VendorError>;

macro_rules! entry_points {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct EntryPoints {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
            error_name: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
        }

        $(const _: unsafe fn($($argument),*) -> CUresult = sys::$name;)*

        fn load() -> Result<EntryPoints> {
            let library = Dynamic::open(Api::Cuda, "libcuda.so.1".as_ref())?;
            // SAFETY: each field's type is the signature that cuda.h gives the symbol.
            unsafe { Ok(EntryPoints { $($name: library.symbol(stringify!($name))?,)* error_name: library.symbol("cuGetErrorName")? }) }
        }
    };
}

entry_points! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetUuid_v2(*mut CUuuid, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuCtxSetCurrent(CUcontext);
    cuCtxEnablePeerAccess(CUcontext, c_uint);
    cuCtxDisablePeerAccess(CUcontext);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemGetHandleForAddressRange(*mut c_void, CUdeviceptr, usize, CUmemRangeHandleType, c_ulonglong);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream);
    cuMemcpyDtoH_v2(*mut c_void, CUdeviceptr, usize);
    cuMemsetD8Async(CUdeviceptr, c_uchar, usize, CUstream);
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int);
    cuLaunchKernel(CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream, *mut *mut c_void, *mut *mut c_void);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int);
    cuStreamSynchronize(CUstream);
    cuStreamQuery(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, c_ulonglong);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphExecDestroy(CUgraphExec);
    cuGraphDestroy(CUgraph);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventRecord(CUevent, CUstream);
    cuEventQuery(CUevent);
    cuEventSynchronize(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
}

pub fn entry_points() -> Result<&'static EntryPoints> {
    static LOADED: OnceLock<Result<EntryPoints>> = OnceLock::new();
    LOADED.get_or_init(load).as_ref().map_err(Clone::clone)
}

impl EntryPoints {
    pub fn check(&self, call: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: on success the driver points `name` at a static string.
        let known =
            unsafe { ((self.error_name)(code, &mut name) == 0 && !name.is_null()).then(|| CStr::from_ptr(name)) };
        let message = known.map_or("unknown error".into(), |name| name.to_string_lossy().into_owned());
        Err(VendorError { api: Api::Cuda, call: call.into(), code: Some(code), message, last_warning: None })
    }
}

/// Makes a driver call and turns its code into a `Result`. It must stand in an `unsafe` block.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        super::api::entry_points().and_then(|api| api.check(stringify!($name), (api.$name)($($argument),*)))
    };
}
pub(super) use call;
