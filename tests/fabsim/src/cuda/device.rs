//! Start-up, errors and what a device is.

use std::ffi::{CStr, c_char, c_int, c_uint};

use super::*;
use crate::node::Node;
use crate::process::{Step, node};
use crate::spec::{BusId, Gpus, Kind, Stage};

const ERRORS: [(c_int, &CStr, &CStr); 25] = [
    (0, c"CUDA_SUCCESS", c"no error"),
    (1, c"CUDA_ERROR_INVALID_VALUE", c"invalid argument"),
    (2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"),
    (3, c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error"),
    (100, c"CUDA_ERROR_NO_DEVICE", c"no CUDA-capable device is detected"),
    (101, c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal"),
    (200, c"CUDA_ERROR_INVALID_IMAGE", c"device kernel image is invalid"),
    (201, c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context"),
    (217, c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", c"peer access is not supported between these two devices"),
    (218, c"CUDA_ERROR_INVALID_PTX", c"a PTX JIT compilation failed"),
    (221, c"CUDA_ERROR_JIT_COMPILER_NOT_FOUND", c"PTX JIT compiler library not found"),
    (222, c"CUDA_ERROR_UNSUPPORTED_PTX_VERSION", c"the provided PTX was compiled with an unsupported toolchain."),
    (400, c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle"),
    (401, c"CUDA_ERROR_ILLEGAL_STATE", c"the operation cannot be performed in the present state"),
    (500, c"CUDA_ERROR_NOT_FOUND", c"named symbol not found"),
    (600, c"CUDA_ERROR_NOT_READY", c"device not ready"),
    (704, c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", c"peer access is already enabled"),
    (705, c"CUDA_ERROR_PEER_ACCESS_NOT_ENABLED", c"peer access has not been enabled"),
    (719, c"CUDA_ERROR_LAUNCH_FAILED", c"unspecified launch failure"),
    (801, c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported"),
    (802, c"CUDA_ERROR_SYSTEM_NOT_READY", c"system not yet initialized"),
    (803, c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", c"system has unsupported display driver / cuda driver combination"),
    (900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"operation not permitted when stream is capturing"),
    (901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"operation failed due to a previous error during capture"),
    (999, c"CUDA_ERROR_UNKNOWN", c"unknown error"),
];

pub fn error_text(error: Code) -> &'static str {
    ERRORS
        .iter()
        .find(|known| known.0 == error.get())
        .and_then(|known| known.2.to_str().ok())
        .unwrap_or("unknown error")
}

fn describe(error: c_int, out: Out<*const c_char>, pick: fn(&'static CStr, &'static CStr) -> &'static CStr) -> Status {
    let text = ERRORS.iter().find(|known| known.0 == error).map(|&(_, name, text)| pick(name, text).as_ptr());
    put(out, text.unwrap_or(std::ptr::null())).and(require(text.is_some(), INVALID_VALUE))
}

pub extern "C" fn cuGetErrorName(error: c_int, out: Out<*const c_char>) -> Status {
    describe(error, out, |name, _| name)
}

pub extern "C" fn cuGetErrorString(error: c_int, out: Out<*const c_char>) -> Status {
    describe(error, out, |_, text| text)
}

pub extern "C" fn cuInit(flags: c_uint) -> Status {
    require(flags == 0, INVALID_VALUE)?;
    let start = || {
        let node = node();
        Step { own: Gpus::ALL, ..Step::new(Stage::CudaInit, Gpus::default()) }.take();
        require(!node.has(Kind::DriverMismatch), code(803))?;
        let devices = visible_devices(node)?;
        require(!devices.is_empty(), NO_DEVICE)?;
        require(!node.awaits_fabric(), code(802))?;
        forward::start()?;
        sim().spend(0.15);
        Ok(devices)
    };
    DEVICES.get_or_init(start).as_ref().map(drop).map_err(|error| *error)
}

fn visible_devices(node: &Node) -> Result<Vec<usize>, Code> {
    let mut all = node.granted();
    all.retain(|&gpu| !node.is_lost(gpu));
    // No ordinal is its NVML index, and going from one to the other is not its own inverse.
    if !all.is_empty() && std::env::var("CUDA_DEVICE_ORDER").as_deref() != Ok("PCI_BUS_ID") {
        all.rotate_left(1);
    }
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else { return Ok(all) };
    let find = |entry: &str| match entry.parse::<usize>() {
        Ok(ordinal) => all.get(ordinal).copied(),
        Err(_) => {
            let mut matches =
                all.iter().filter(|&&gpu| entry.starts_with("GPU-") && node.uuid_text(gpu).starts_with(entry));
            matches.next().copied().filter(|_| matches.next().is_none())
        }
    };
    let visible: Vec<_> = list.split(',').map(str::trim).map_while(find).collect();
    require(Gpus::of(visible.clone()).count() == visible.len(), INVALID_DEVICE).map(|()| visible)
}

pub extern "C" fn cuDriverGetVersion(out: Out<c_int>) -> Status {
    put(out, node().cuda_version())
}

pub extern "C" fn cuDeviceGetCount(out: Out<c_int>) -> Status {
    put(out, devices()?.len() as c_int)
}

pub extern "C" fn cuDeviceGet(out: Out<c_int>, ordinal: c_int) -> Status {
    gpu_at(ordinal)?;
    put(out, ordinal)
}

pub extern "C" fn cuDeviceGetUuid_v2(out: Out<[u8; 16]>, ordinal: c_int) -> Status {
    put(out, node().uuid(gpu_at(ordinal)?))
}

pub unsafe extern "C" fn cuDeviceGetName(text: *mut c_char, capacity: c_int, ordinal: c_int) -> Status {
    gpu_at(ordinal)?;
    require(!text.is_null() && capacity > 0, INVALID_VALUE)?;
    // SAFETY: the caller states its buffer's capacity.
    unsafe { ffi::write_text(text, capacity as usize, &node().machine.gpu.name) };
    Ok(())
}

pub unsafe extern "C" fn cuDeviceGetPCIBusId(text: *mut c_char, capacity: c_int, ordinal: c_int) -> Status {
    let id = node().bus_id(gpu_at(ordinal)?).to_string().to_uppercase();
    // SAFETY: the caller states its buffer's capacity.
    require(unsafe { ffi::write_text(text, capacity.max(0) as usize, &id) }, INVALID_VALUE)
}

pub unsafe extern "C" fn cuDeviceGetByPCIBusId(out: Out<c_int>, id: *const c_char) -> Status {
    // SAFETY: the caller passes a C string.
    let id = unsafe { ffi::read_text(id) }.and_then(|id| BusId::parse(&id)).ok_or(INVALID_VALUE)?;
    put(out, devices()?.iter().position(|&gpu| node().bus_id(gpu) == id).ok_or(INVALID_DEVICE)? as c_int)
}

pub extern "C" fn cuDeviceTotalMem_v2(out: Out<u64>, ordinal: c_int) -> Status {
    gpu_at(ordinal)?;
    put(out, node().memory_bytes() - node().reserved_bytes())
}

/// The numbers are those of `CUdevice_attribute`.
pub extern "C" fn cuDeviceGetAttribute(out: Out<c_int>, attribute: c_int, ordinal: c_int) -> Status {
    let (node, gpu) = (node(), gpu_at(ordinal)?);
    let (model, id) = (&node.machine.gpu, node.bus_id(gpu));
    let value = match attribute {
        // SAFETY: the real driver writes an `int`. A launch has to suit the SMs that run it.
        16 | 81 | 97 if is_forwarded() => {
            unsafe { forward_for(c"cuDeviceGetAttribute", &[attribute as u64, 0]) }? as c_int
        }
        1..=3 => 1024,
        5 => c_int::MAX,
        8 => module::DEFAULT_SHARED_BYTES as c_int,
        10 => 32,
        13 => node.chip.boost_mhz as c_int * 1000,
        16 => model.multiprocessors,
        17 | 18 | 20 => 0,
        19 | 31 | 41 | 91 => 1,
        32 => (!model.geforce).into(),
        33 => id.bus.into(),
        34 => id.device.into(),
        36 => node.chip.memory_mhz as c_int * 1000,
        37 => node.chip.bus_bits as c_int,
        38 => 40 << 20,
        39 => {
            if model.compute == [8, 9] {
                1536
            } else {
                2048
            }
        }
        40 => {
            if model.geforce {
                2
            } else {
                3
            }
        }
        50 => id.domain as c_int,
        75 => model.compute[0],
        76 => model.compute[1],
        81 => node.chip.shared_bytes_per_sm() as c_int,
        97 => node.chip.shared_bytes_per_block() as c_int,
        116 => (!model.geforce).into(),
        124 => node.has_dma_buf().into(),
        132 => node.machine.nvlink.as_ref().is_some_and(|nvlink| nvlink.nvls).into(),
        134 => node.gpu_device(gpu).numa.map_or(-1, |numa| numa as c_int),
        _ if (1..=150).contains(&attribute) => {
            reject(format_args!("cuDeviceGetAttribute: fabsim does not model attribute {attribute}"))
        }
        _ => return Err(INVALID_VALUE),
    };
    put(out, value)
}

pub extern "C" fn cuDeviceCanAccessPeer(out: Out<c_int>, ordinal: c_int, peer: c_int) -> Status {
    put(out, node().can_access_peer(gpu_at(ordinal)?, gpu_at(peer)?).into())
}

pub use cuDeviceGetUuid_v2 as cuDeviceGetUuid;
