//! Every function that a stand-in library exports. The launcher makes the libraries from this table.

use crate::{cublas, cuda, nccl, nvml, preload, verbs};

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Libc,
    Cuda,
    CublasLt,
    Nvml,
    Nccl,
    Verbs,
    Mlx5,
}

/// The libraries jump to the address, which must come first.
#[repr(C)]
pub struct EntryPoint {
    address: *const (),
    pub name: &'static str,
    pub library: Library,
    /// The first driver branch, or NCCL version code, that has it.
    pub since: u32,
}

// SAFETY: the address is that of a function.
unsafe impl Sync for EntryPoint {}

pub const TABLE_SYMBOL: &str = "FABSIM_ENTRY_POINTS";

macro_rules! entry_points {
    ($($library:ident in $module:path { $($name:ident $(since $since:literal)?,)* })*) => {
        #[unsafe(no_mangle)]
        pub static FABSIM_ENTRY_POINTS: [EntryPoint; [$($(stringify!($name),)*)*].len()] = [$($({
            use $module as module;
            EntryPoint { address: module::$name as *const (), name: stringify!($name), library: Library::$library, since: 0 $(+ $since)? }
        },)*)*];
    };
}

entry_points! {
    Libc in preload {
        gethostname, uname, getrlimit, statvfs, getifaddrs, freeifaddrs, sched_getaffinity, sched_setaffinity,
        syscall, getrlimit64, statvfs64, open, open64, clock_gettime,
    }
    Cuda in cuda::device {
        cuGetErrorName, cuGetErrorString, cuInit, cuDriverGetVersion, cuDeviceGetCount, cuDeviceGet,
        cuDeviceGetUuid_v2, cuDeviceGetName, cuDeviceGetPCIBusId, cuDeviceGetByPCIBusId, cuDeviceTotalMem_v2,
        cuDeviceGetAttribute, cuDeviceCanAccessPeer, cuDeviceGetUuid,
    }
    Cuda in cuda::context {
        cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRelease_v2, cuCtxSetCurrent, cuCtxGetCurrent, cuCtxGetDevice,
        cuCtxSynchronize, cuCtxEnablePeerAccess, cuCtxDisablePeerAccess,
    }
    Cuda in cuda::stream {
        cuStreamCreate, cuStreamDestroy_v2, cuStreamSynchronize, cuStreamQuery, cuStreamWaitEvent, cuEventCreate,
        cuEventDestroy_v2, cuEventRecord, cuEventSynchronize, cuEventQuery, cuEventElapsedTime,
        cuEventElapsedTime_v2 since 570, cuStreamCreateWithPriority, cuCtxGetStreamPriorityRange,
    }
    Cuda in cuda::memory {
        cuMemGetInfo_v2, cuMemAlloc_v2, cuMemHostAlloc, cuMemAllocHost_v2, cuMemHostGetDevicePointer_v2, cuMemFree_v2,
        cuMemFreeHost, cuMemcpyPeerAsync, cuMemsetD8Async, cuMemsetD8_v2, cuMemcpy, cuMemcpyAsync, cuMemcpyDtoH_v2,
        cuMemcpyDtoHAsync_v2, cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2,
    }
    Cuda in cuda::graph {
        cuStreamBeginCapture_v2, cuStreamEndCapture, cuGraphInstantiateWithFlags, cuGraphLaunch, cuGraphExecDestroy,
        cuGraphDestroy,
    }
    Cuda in cuda::dma_buf {
        cuMemGetHandleForAddressRange since 515,
    }
    Cuda in cuda::module {
        cuModuleLoadData, cuModuleUnload, cuModuleGetFunction, cuFuncSetAttribute, cuLaunchKernel,
    }
    CublasLt in cublas {
        cublasLtGetVersion, cublasLtGetStatusName, cublasLtCreate, cublasLtDestroy, cublasLtMatmulDescCreate,
        cublasLtMatmulDescDestroy, cublasLtMatmulDescSetAttribute, cublasLtMatrixLayoutCreate,
        cublasLtMatrixLayoutDestroy, cublasLtMatmul,
    }
    Nvml in nvml::system {
        nvmlInit_v2, nvmlInitWithFlags, nvmlShutdown, nvmlErrorString, nvmlSystemGetDriverVersion,
        nvmlSystemGetNVMLVersion, nvmlSystemGetCudaDriverVersion_v2, nvmlSystemGetProcessName,
        nvmlSystemGetConfComputeState since 535, nvmlSystemGetConfComputeSettings since 550, nvmlDeviceGetCount_v2,
        nvmlDeviceGetHandleByIndex_v2, nvmlDeviceGetHandleByUUID, nvmlDeviceGetHandleByPciBusId_v2,
        nvmlSystemGetCudaDriverVersion,
    }
    Nvml in nvml::device {
        nvmlDeviceGetName, nvmlDeviceGetUUID, nvmlDeviceGetSerial, nvmlDeviceGetVbiosVersion, nvmlDeviceGetBrand,
        nvmlDeviceGetArchitecture, nvmlDeviceGetIndex, nvmlDeviceGetMinorNumber, nvmlDeviceGetPciInfo_v3,
        nvmlDeviceGetCudaComputeCapability, nvmlDeviceGetMemoryInfo, nvmlDeviceGetMemoryInfo_v2 since 510,
        nvmlDeviceGetComputeRunningProcesses_v3, nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDeviceGetComputeMode,
        nvmlDeviceGetPersistenceMode, nvmlDeviceGetMigMode, nvmlDeviceGetVirtualizationMode,
        nvmlDeviceGetCpuAffinityWithinScope, nvmlDeviceGetCpuAffinity, nvmlDeviceGetMemoryAffinity,
        nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetMemoryBusWidth since 510,
    }
    Nvml in nvml::position {
        nvmlDeviceGetBoardPartNumber, nvmlDeviceGetModuleId since 535, nvmlDeviceGetPlatformInfo since 570,
    }
    Nvml in nvml::power {
        nvmlDeviceGetUtilizationRates, nvmlDeviceGetTemperature, nvmlDeviceGetPowerUsage,
        nvmlDeviceGetEnforcedPowerLimit, nvmlDeviceGetPowerManagementLimit, nvmlDeviceGetPowerManagementDefaultLimit,
        nvmlDeviceGetTotalEnergyConsumption, nvmlDeviceGetPerformanceState, nvmlDeviceGetClockInfo,
        nvmlDeviceGetMaxClockInfo, nvmlDeviceGetCurrentClocksEventReasons since 535,
        nvmlDeviceGetCurrentClocksThrottleReasons,
    }
    Nvml in nvml::health {
        nvmlDeviceGetEccMode, nvmlDeviceGetTotalEccErrors, nvmlDeviceGetMemoryErrorCounter, nvmlDeviceGetRemappedRows,
        nvmlDeviceGetRetiredPages, nvmlDeviceGetRetiredPages_v2, nvmlDeviceGetRetiredPagesPendingStatus,
        nvmlDeviceGetCurrPcieLinkGeneration, nvmlDeviceGetCurrPcieLinkWidth, nvmlDeviceGetMaxPcieLinkGeneration,
        nvmlDeviceGetGpuMaxPcieLinkGeneration since 520, nvmlDeviceGetMaxPcieLinkWidth,
        nvmlDeviceGetPcieReplayCounter,
    }
    Nvml in nvml::fabric {
        nvmlDeviceGetNvLinkState, nvmlDeviceGetNvLinkVersion, nvmlDeviceGetNvLinkCapability,
        nvmlDeviceGetNvLinkRemoteDeviceType, nvmlDeviceGetNvLinkRemotePciInfo_v2, nvmlDeviceGetNvLinkErrorCounter,
        nvmlDeviceGetP2PStatus, nvmlDeviceGetGpuFabricInfo since 525, nvmlDeviceGetGpuFabricInfoV since 550,
        nvmlDeviceGetC2cModeInfoV since 545, nvmlDeviceGetNvlinkBwMode since 570, nvmlSystemGetNvlinkBwMode since 535,
    }
    Nvml in nvml::fields {
        nvmlDeviceGetFieldValues,
    }
    Nccl in nccl::api {
        ncclGetVersion, ncclGetErrorString, ncclGetLastError since 21304, ncclGetUniqueId, ncclGroupStart,
        ncclGroupEnd, ncclCommInitRank, ncclCommInitRankConfig since 21403, ncclCommInitAll,
        ncclCommFinalize since 21403, ncclCommDestroy, ncclCommAbort, ncclCommGetAsyncError, ncclCommCount,
        ncclCommUserRank,
    }
    Nccl in nccl::calls {
        ncclAllReduce, ncclReduceScatter, ncclAllGather, ncclReduce, ncclBroadcast, ncclSend since 2703,
        ncclRecv since 2703, ncclAlltoAll since 22803, ncclGather since 22803, ncclScatter since 22803,
    }
    Nccl in nccl::buffers {
        ncclMemAlloc since 21901, ncclMemFree since 21901, ncclCommRegister since 21901,
        ncclCommDeregister since 21901, ncclCommWindowRegister since 22703, ncclCommWindowDeregister since 22703,
    }
    Verbs in verbs::device {
        ibv_get_device_list, ibv_free_device_list, ibv_get_device_name, ibv_open_device, ibv_close_device,
        ibv_query_port, ibv_query_gid, ibv_alloc_pd, ibv_dealloc_pd, ibv_wc_status_str,
    }
    Verbs in verbs::memory {
        ibv_reg_mr, ibv_reg_mr_iova2, ibv_reg_dmabuf_mr, ibv_dereg_mr,
    }
    Verbs in verbs::queue {
        ibv_create_cq, ibv_destroy_cq, ibv_create_qp, ibv_destroy_qp,
    }
    Verbs in verbs::connect {
        ibv_modify_qp,
    }
    Mlx5 in verbs::mlx5 {
        mlx5dv_is_supported, mlx5dv_get_data_direct_sysfs_path, mlx5dv_reg_dmabuf_mr,
    }
}
