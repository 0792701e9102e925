//! The CUDA driver, libnccl and cuBLASLt as one worker holds them, from job to job.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::channel::Channel;
use super::protocol::Assignment;
use crate::host::without_sysroot;
use crate::model::{Api, CudaDevice, CudaOrdinal, GpuIndex, Library, Phase, Unavailable, VendorError};
use crate::sys::cublas::Cublas;
use crate::sys::cuda::{self, Context, Device, Kernels, Properties, Result};
use crate::sys::loaded;
use crate::sys::nccl::Nccl;

#[derive(Default)]
pub struct Driver {
    devices: Vec<Device>,
    opened: BTreeMap<GpuIndex, OpenGpu>,
    nccl: Option<&'static Nccl>,
}

/// A GPU with its context made and its kernels loaded.
#[derive(Clone, Copy)]
pub struct OpenGpu {
    pub index: GpuIndex,
    pub ordinal: CudaOrdinal,
    pub context: Context,
    pub kernels: Kernels,
}

impl Driver {
    /// Lists CUDA's devices, without making a context.
    pub fn enumerate(&mut self, channel: &Channel) -> Result<()> {
        channel.announce("dlopen libcuda.so.1", Phase::Startup, &[]);
        let version = Some(cuda::driver_version().map(|(major, minor)| format!("{major}.{minor}"))?);
        let path = loaded::path_of("libcuda.so").map(without_sysroot);
        channel.fact(Library { name: Library::CUDA.into(), path, version, found_by: None });
        self.start(channel)?;
        self.devices
            .iter()
            .for_each(|device| channel.fact(CudaDevice { ordinal: device.ordinal, uuid: device.uuid.clone() }));
        Ok(())
    }

    fn start(&mut self, channel: &Channel) -> Result<()> {
        if self.devices.is_empty() {
            channel.announce("cuInit", Phase::Startup, &[]);
            self.devices = cuda::init()?;
        }
        Ok(())
    }

    pub fn open(&mut self, index: GpuIndex, assignment: &Assignment, channel: &Channel) -> Result<OpenGpu> {
        if let Some(&gpu) = self.opened.get(&index) {
            return Ok(gpu);
        }
        self.start(channel)?;
        channel.announce("cuDevicePrimaryCtxRetain", Phase::Startup, &[index]);
        let uuid = assignment.gpus.get(&index).map(|address| &address.uuid);
        let device = self.devices.iter().find(|device| Some(&device.uuid) == uuid).ok_or_else(|| VendorError {
            last_warning: None,
            api: Api::Cuda,
            call: "cuDeviceGetUuid".into(),
            code: Some(NO_SUCH_DEVICE),
            message: format!("CUDA no longer lists GPU {index}"),
        })?;
        let context = device.context()?;
        channel.announce("cuModuleLoadData", Phase::Startup, &[index]);
        let gpu = OpenGpu { index, ordinal: device.ordinal, context, kernels: Kernels::load(context)? };
        self.opened.insert(index, gpu);
        Ok(gpu)
    }

    pub fn can_access(&self, from: OpenGpu, to: OpenGpu) -> Result<bool> {
        self.devices[from.ordinal.0 as usize].can_access(&self.devices[to.ordinal.0 as usize])
    }

    pub fn properties(&self, gpu: OpenGpu) -> Result<Properties> {
        self.devices[gpu.ordinal.0 as usize].properties()
    }

    /// The library is large, so it loads while the GPUs start. Without a thread for that, it loads when it is needed.
    pub fn preload_cublas(&self) {
        drop(std::thread::Builder::new().spawn(open_cublas));
    }

    /// Records which library it is, or why there is none.
    pub fn cublas(&self, channel: &Channel) -> Option<&'static Cublas> {
        channel.announce("dlopen libcublasLt", Phase::Startup, &[]);
        match open_cublas() {
            Ok(Cublas { library, .. }) => {
                channel.fact(Library { path: library.path.clone().map(without_sysroot), ..library.clone() })
            }
            Err(error) => channel.fact(Unavailable { source: Library::CUBLAS.into(), reason: error.message }),
        }
        open_cublas().ok()
    }

    pub fn nccl(&mut self, assignment: &Assignment, channel: &Channel) -> Result<&'static Nccl> {
        if let Some(nccl) = self.nccl {
            return Ok(nccl);
        }
        channel.announce("dlopen libnccl.so.2", Phase::Startup, &[]);
        Ok(self.nccl.insert(Nccl::open(assignment.nccl_lib.as_deref())?))
    }
}

fn open_cublas() -> Result<&'static Cublas> {
    static OPENED: OnceLock<Result<&'static Cublas>> = OnceLock::new();
    OPENED.get_or_init(|| Cublas::open(cuda::driver_version()?.0)).clone()
}

/// CUDA_ERROR_INVALID_DEVICE.
const NO_SUCH_DEVICE: i32 = 101;
