//! Loads PTX, and launches its kernels.

use std::ffi::{CStr, CString, c_void};

use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUmodule};

use super::api::{Result, call};
use super::{Context, Stream};

pub const BLOCK: u64 = 256;
/// Beyond this a kernel's own loop is cheaper than more blocks.
const MAX_BLOCKS: u64 = 1 << 22;

pub enum Argument {
    U64(u64),
    U32(u32),
}

pub struct Module(CUmodule);

#[derive(Clone, Copy)]
pub struct Function(CUfunction);

pub struct Grid {
    pub blocks: u32,
    pub threads_each: u32,
    pub shared_bytes: u32,
}

impl Module {
    /// `ptx` must end in a NUL.
    pub fn load(context: Context, ptx: &str) -> Result<Self> {
        let ptx = CStr::from_bytes_with_nul(ptx.as_bytes()).expect("the PTX is embedded with one NUL");
        context.make_current()?;
        let mut module = std::ptr::null_mut();
        // SAFETY: the PTX is a C string. The module is never unloaded.
        unsafe { call!(cuModuleLoadData(&mut module, ptx.as_ptr().cast())) }?;
        Ok(Self(module))
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        let (mut function, name) = (std::ptr::null_mut(), CString::new(name).expect("a kernel's name has no NUL"));
        // SAFETY: the pointer is to a live handle, and the name is a C string.
        unsafe { call!(cuModuleGetFunction(&mut function, self.0, name.as_ptr())) }?;
        Ok(Function(function))
    }
}

impl Function {
    /// A block gets more than 48 KiB only after this.
    pub fn allow_shared_bytes(self, bytes: u32) -> Result<Self> {
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the handle is valid for the life of the process.
        unsafe { call!(cuFuncSetAttribute(self.0, attribute, bytes as i32)) }.map(|()| self)
    }

    /// For a kernel that gives the same result on any grid.
    pub fn launch(self, stream: Stream, threads: u64, arguments: impl IntoIterator<Item = Argument>) -> Result<()> {
        if threads == 0 {
            return Ok(());
        }
        let (blocks, threads_each) = (threads.div_ceil(BLOCK).min(MAX_BLOCKS) as u32, threads.min(BLOCK) as u32);
        self.launch_on(stream, Grid { blocks, threads_each, shared_bytes: 0 }, arguments)
    }

    pub fn launch_on(self, stream: Stream, grid: Grid, arguments: impl IntoIterator<Item = Argument>) -> Result<()> {
        let mut arguments: Vec<Argument> = arguments.into_iter().collect();
        let mut pointers: Vec<*mut c_void> = arguments
            .iter_mut()
            .map(|argument| match argument {
                Argument::U64(value) => std::ptr::from_mut(value).cast(),
                Argument::U32(value) => std::ptr::from_mut(value).cast(),
            })
            .collect();
        stream.context.make_current()?;
        // SAFETY: each caller passes its kernel's arguments, with addresses and sizes that come from checked regions.
        unsafe {
            call!(cuLaunchKernel(
                self.0,
                grid.blocks,
                1,
                1,
                grid.threads_each,
                1,
                1,
                grid.shared_bytes,
                stream.handle,
                pointers.as_mut_ptr(),
                std::ptr::null_mut()
            ))
        }
    }
}
