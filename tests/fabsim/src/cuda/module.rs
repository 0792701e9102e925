//! Modules and launches. Of the PTX, only the version, the target and the `.entry` signatures are read.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::Mutex;

use super::*;
use crate::process::node;
use crate::sim::{Grid, Kernel};
use crate::spec::Kind;

struct Module {
    /// `None` once it is unloaded.
    gpu: Option<usize>,
    real: u64,
    entries: Vec<Entry>,
}

struct Entry {
    name: String,
    argument_sizes: Vec<usize>,
    most_shared_bytes: c_uint,
    real: u64,
}

/// A function's handle numbers its module and its entry.
const MOST_ENTRIES: usize = 4096;

/// The dynamic shared memory that a kernel may have without asking for more.
pub(super) const DEFAULT_SHARED_BYTES: c_uint = 48 << 10;

fn modules() -> MutexGuard<'static, Vec<Module>> {
    static MODULES: Mutex<Vec<Module>> = Mutex::new(Vec::new());
    MODULES.lock().expect("a panic ends the process")
}

pub(super) fn forget_modules(gpu: usize) {
    modules().iter_mut().filter(|module| module.gpu == Some(gpu)).for_each(|module| module.gpu = None);
}

impl Call {
    fn module<'a>(&self, modules: &'a mut [Module], index: usize) -> &'a mut Module {
        self.own("a module", modules.get(index).and_then(|module| module.gpu));
        &mut modules[index]
    }
}

fn entries(ptx: &str) -> Vec<Entry> {
    let size = |argument: &str| {
        let bits = argument.split_whitespace().nth(1).and_then(|kind| kind.get(2..)?.parse::<usize>().ok());
        bits.unwrap_or(0) / 8
    };
    let entry = |text: &str| {
        let (name, arguments) = text.split_once(')')?.0.split_once('(')?;
        let argument_sizes = arguments.split(',').filter(|argument| !argument.trim().is_empty()).map(size).collect();
        Some(Entry { name: name.trim().into(), argument_sizes, most_shared_bytes: DEFAULT_SHARED_BYTES, real: 0 })
    };
    std::iter::successors(after(ptx, ".entry"), |rest| after(rest, ".entry"))
        .filter_map(entry)
        .take(MOST_ENTRIES)
        .collect()
}

/// What follows the first `word`. The C library finds it many times faster than a debug build does.
fn after<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    // SAFETY: each pointer comes with its length.
    let found = unsafe { libc::memmem(text.as_ptr().cast(), text.len(), word.as_ptr().cast(), word.len()) };
    (!found.is_null()).then(|| &text[found as usize - text.as_ptr() as usize + word.len()..])
}

fn suits_the_gpu(ptx: &str) -> Option<bool> {
    let target = after(ptx, ".target")?.trim_start().strip_prefix("sm_")?;
    let target: i32 = target.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?;
    Some([target / 10, target % 10] <= node().machine.gpu.compute)
}

/// CUDA 11.8 reads PTX up to 7.8, 12.0 up to 8.0, and so on.
fn is_readable(version: &str) -> Option<bool> {
    let (major, minor) = version.split_once('.')?;
    Some((major.parse::<i32>().ok()? + 4) * 1000 + minor.parse::<i32>().ok()? * 10 <= node().cuda_version())
}

pub unsafe extern "C" fn cuModuleLoadData(out: Out<Handle>, image: *const c_char) -> Status {
    let mut call = Call::begin("cuModuleLoadData")?;
    call.sim.reject_if_gated(call.name);
    // SAFETY: PTX is a C string.
    let ptx = unsafe { ffi::read_text(image) }.ok_or(INVALID_VALUE)?;
    let version = ptx.split_once(".version").and_then(|(_, rest)| is_readable(rest.split_whitespace().next()?));
    require(!node().has(Kind::NoJit), code(221))?;
    require(version.ok_or(code(200))?, code(222))?;
    require(suits_the_gpu(&ptx) == Some(true), code(218))?;
    // SAFETY: here and below, the arguments are the caller's, or the real driver's own.
    let real = unsafe { forward_for(c"cuModuleLoadData", &[image as u64]) }?;
    let mut modules = modules();
    modules.push(Module { gpu: Some(call.gpu), real, entries: entries(&ptx) });
    put(out, Handle::new(Object::Module, modules.len() - 1))
}

pub extern "C" fn cuModuleUnload(module: Handle) -> Status {
    let mut call = Call::begin("cuModuleUnload")?;
    call.sim.reject_if_gated(call.name);
    let mut modules = modules();
    let module = call.module(&mut modules, module.index(Object::Module, call.name));
    module.gpu = None;
    // SAFETY: as above.
    unsafe { forward(c"cuModuleUnload", &[module.real]) }
}

pub unsafe extern "C" fn cuModuleGetFunction(out: Out<Handle>, module: Handle, name: *const c_char) -> Status {
    let mut call = Call::begin("cuModuleGetFunction")?;
    // With lazy loading, this is when a kernel reaches the GPU.
    call.sim.reject_if_gated(call.name);
    let (index, mut modules) = (module.index(Object::Module, call.name), modules());
    let module = call.module(&mut modules, index);
    // SAFETY: the name is a C string.
    let wanted = unsafe { ffi::read_text(name) }.ok_or(INVALID_VALUE)?;
    let entry = module.entries.iter().position(|entry| entry.name == wanted).ok_or(code(500))?;
    // SAFETY: as above.
    module.entries[entry].real = unsafe { forward_for(c"cuModuleGetFunction", &[module.real, name as u64]) }?;
    put(out, Handle::new(Object::Function, index * MOST_ENTRIES + entry))
}

pub extern "C" fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int) -> Status {
    const MOST_DYNAMIC_SHARED_BYTES: c_int = 8;
    let call = Call::begin("cuFuncSetAttribute")?;
    let (index, mut modules) = (function.index(Object::Function, call.name), modules());
    let entry = &mut call.module(&mut modules, index / MOST_ENTRIES).entries[index % MOST_ENTRIES];
    if attribute != MOST_DYNAMIC_SHARED_BYTES {
        reject(format_args!("cuFuncSetAttribute: fabsim does not model attribute {attribute}"));
    }
    require(is_forwarded() || value as c_uint <= node().chip.shared_bytes_per_block(), INVALID_VALUE)?;
    // SAFETY: as above.
    unsafe { forward(c"cuFuncSetAttribute", &[entry.real, attribute as u64, value as u64]) }?;
    entry.most_shared_bytes = value as c_uint;
    Ok(())
}

pub unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    pointers: *const *const c_void,
    extra: *const c_void,
) -> Status {
    let mut call = Call::begin("cuLaunchKernel")?;
    let (index, stream, mut modules) = (function.index(Object::Function, call.name), call.stream(stream), modules());
    let entry = &call.module(&mut modules, index / MOST_ENTRIES).entries[index % MOST_ENTRIES];
    let Some((name, sizes)) = Kernel::signature(&entry.name) else {
        reject(format_args!("the kernel {} is unknown", entry.name))
    };
    if sizes != entry.argument_sizes {
        reject(format_args!(
            "{name} has arguments of {:?} bytes in the PTX, but of {sizes:?} in its contract",
            entry.argument_sizes
        ));
    }
    require(
        (1..1 << 31).contains(&grid_x) && (1..=1024).contains(&block_x) && !pointers.is_null() && extra.is_null(),
        INVALID_VALUE,
    )?;
    require(shared_bytes <= entry.most_shared_bytes, INVALID_VALUE)?;
    if [grid_y, grid_z, block_y, block_z] != [1; 4] {
        reject(format_args!("{name}: launches are one-dimensional"));
    }
    // SAFETY: there is a pointer to a value of the right size for each argument.
    let read = |(index, size): (usize, &usize)| unsafe {
        let pointer = *pointers.add(index);
        if *size == 4 { pointer.cast::<u32>().read_unaligned().into() } else { pointer.cast::<u64>().read_unaligned() }
    };
    let shape = Grid { blocks: grid_x, threads: block_x, shared_bytes };
    call.sim.launch(stream, name, shape, &sizes.iter().enumerate().map(read).collect::<Vec<_>>());
    let (grid, block) = (grid_x.into(), block_x.into());
    // SAFETY: as above.
    unsafe {
        forward(
            c"cuLaunchKernel",
            &[entry.real, grid, 1, 1, block, 1, 1, shared_bytes.into(), call.real_stream(stream), pointers as u64, 0],
        )
    }
}
