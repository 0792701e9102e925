//! Devices and their primary contexts.

use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUuuid};
use itertools::Itertools;

use super::api::{Result, call};
use crate::model::CudaOrdinal;

const PEER_ACCESS_ALREADY_ENABLED: i32 = 704;

#[derive(Debug, Clone)]
pub struct Device {
    handle: CUdevice,
    pub ordinal: CudaOrdinal,
    /// As NVML spells it.
    pub uuid: String,
}

#[derive(Debug, Clone, Copy)]
pub struct Properties {
    /// Major times ten plus minor.
    pub capability: u32,
    pub sms: u32,
    pub shared_bytes_of_an_sm: u32,
    /// The most that one block may ask for.
    pub shared_bytes_of_a_block: u32,
    /// Its memory is the host's.
    pub integrated: bool,
}

/// The major and minor version of CUDA. It needs no `init`.
pub fn driver_version() -> Result<(u32, u32)> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    Ok((version.unsigned_abs() / 1000, version.unsigned_abs() % 1000 / 10))
}

/// Starts the driver and lists the visible devices. It makes no context.
pub fn init() -> Result<Vec<Device>> {
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { call!(cuInit(0)).and_then(|()| call!(cuDeviceGetCount(&mut count))) }?;
    (0..count).map(Device::at).collect()
}

impl Device {
    fn at(ordinal: i32) -> Result<Self> {
        let (mut handle, mut uuid) = (0, CUuuid { bytes: [0; 16] });
        // SAFETY: both pointers are to live values of the types that the calls write.
        unsafe {
            call!(cuDeviceGet(&mut handle, ordinal)).and_then(|()| call!(cuDeviceGetUuid_v2(&mut uuid, handle)))
        }?;
        let groups = [0..4, 4..6, 6..8, 8..10, 10..16]
            .map(|group| uuid.bytes[group].iter().map(|byte| format!("{byte:02x}")).join(""));
        Ok(Self { handle, ordinal: CudaOrdinal(ordinal.unsigned_abs()), uuid: format!("GPU-{}", groups.join("-")) })
    }

    pub fn can_access(&self, peer: &Device) -> Result<bool> {
        let mut can = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceCanAccessPeer(&mut can, self.handle, peer.handle)) }?;
        Ok(can != 0)
    }

    pub fn properties(&self) -> Result<Properties> {
        use CUdevice_attribute::*;
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a live integer.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, self.handle)) }.map(|()| value.unsigned_abs())
        };
        Ok(Properties {
            capability: 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            sms: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes_of_an_sm: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            shared_bytes_of_a_block: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            integrated: get(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        })
    }

    /// The primary context, which NCCL shares.
    pub fn context(&self) -> Result<Context> {
        let mut handle = std::ptr::null_mut();
        // SAFETY: the pointer is to a live handle. The context is never released.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, self.handle)) }?;
        Ok(Context(handle))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Context(pub(super) CUcontext);

impl Context {
    pub fn make_current(self) -> Result<()> {
        // SAFETY: the handle is valid for the life of the process.
        unsafe { call!(cuCtxSetCurrent(self.0)) }
    }

    /// The driver answers only once it has cleared what was freed, which would slow any traffic.
    pub fn free_bytes(self) -> Result<u64> {
        self.make_current()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free as u64)
    }

    pub fn wait_for_cleared_memory(self) -> Result<()> {
        self.free_bytes().map(drop)
    }

    /// One way: lets this context address the peer's memory.
    pub fn enable_access_to(self, peer: Context) -> Result<()> {
        self.make_current()?;
        // SAFETY: both handles are valid for the life of the process.
        match unsafe { call!(cuCtxEnablePeerAccess(peer.0, 0)) } {
            Err(error) if error.code == Some(PEER_ACCESS_ALREADY_ENABLED) => Ok(()),
            other => other,
        }
    }

    pub fn disable_access_to(self, peer: Context) -> Result<()> {
        self.make_current()?;
        // SAFETY: both handles are valid for the life of the process.
        unsafe { call!(cuCtxDisablePeerAccess(peer.0)) }
    }
}
