//! The rules' ids, which bundles and policies store.

use strum::{Display, EnumIter, EnumString, IntoEnumIterator};

/// In alphabetical order, so that ids sort as their text does.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum RuleId {
    AcsRedirect,
    CollectiveMismatch,
    CollectiveTimeout,
    ComputeError,
    ComputeSlow,
    ConfigDrift,
    DataCorruption,
    DriverHang,
    DriverLibraryMismatch,
    DriverTooOld,
    DuplicateGpu,
    EnvHarmful,
    EnvIgnored,
    EnvInvalid,
    EnvPolicy,
    FabricManagerDown,
    FabricManagerVersion,
    FabricUnhealthy,
    FleetOutlier,
    GdrUnavailable,
    GpuBusy,
    GpuCount,
    GpuLost,
    GpuMemoryError,
    GpuNeedsReset,
    GpuThrottled,
    GpuXid,
    GspTimeout,
    HighLatency,
    HostBusy,
    IbPortDown,
    IbRetryExceeded,
    ImexChannel,
    InputUnread,
    InventoryPolicy,
    IommuTranslation,
    JitUnavailable,
    LowBandwidth,
    MemlockLimit,
    NcclError,
    NcclMissing,
    NcclVersionMismatch,
    NetErrors,
    NetPluginMissing,
    NoCudaDevice,
    NothingRecognised,
    NvlinkDown,
    NvlinkErrors,
    NvlsFailure,
    NvswitchError,
    P2pUnavailable,
    PcieDegraded,
    PcieErrors,
    PeerUnreachable,
    RankFailed,
    RanksNotJoined,
    RdmaError,
    Regression,
    RepeatOffender,
    RoceGid,
    #[default]
    RunIncomplete,
    ShmTooSmall,
    SocketFallback,
    SocketInterface,
    ToolReportedFailure,
    TopoFile,
    TopoStale,
    TransportFallback,
    UnstableBandwidth,
    WorkerCrash,
    /// A rule of a later release, or a mistake in a policy.
    #[strum(default)]
    Other(String),
}
super::stored_as_string!(RuleId);

impl RuleId {
    pub fn known() -> impl Iterator<Item = Self> {
        Self::iter().filter(|id| !matches!(id, Self::Other(_)))
    }
}
