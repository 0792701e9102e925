//! How far below its links' rate traffic may fall. These floors are judgement, and loose; `docs/speed.md` gives the
//! reasoning. On NVLink, `efficiency` replaces them wherever figures are published.

use crate::model::{Engine, Severity, TrafficPath};

/// The floors come from copy-engine figures, and kernels are a little slower over the same link.
const SM_ALLOWANCE: f64 = 0.9;

/// A kind of traffic that has floors of its own.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString, strum::EnumIter,
)]
#[strum(serialize_all = "snake_case")]
pub enum Class {
    NvlinkUni,
    NvlinkBidir,
    NvlinkColl,
    NvlinkPairwise,
    PcieLocalUni,
    PcieLocalBidir,
    PcieCrossUni,
    PcieCrossBidir,
    PcieStagedUni,
    PcieStagedBidir,
    PcieNccl,
    PcieHost,
    /// A guest shares the host's memory with other guests, whose load it cannot see.
    PcieHostInVm,
    /// Two-way host copies vary too much between healthy runs for a tight floor.
    HostBidir,
    #[strum(serialize = "c2c")]
    C2c,
    Net,
    /// RDMA that stays inside one adapter.
    Loopback,
    /// RDMA between two adapters.
    Wire,
    /// A GPU's own memory, where the bus stands for the links.
    Hbm,
    /// Its ECC takes a share of the bus.
    Gddr,
}

/// Each floor is a fraction of the links' raw rate.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Floors {
    pub warn: f64,
    /// `None` where a floor would be a guess.
    pub fail: Option<f64>,
    /// What healthy machines reach.
    pub typical: f64,
}

impl Class {
    pub fn path(self) -> TrafficPath {
        match self {
            Self::PcieHost | Self::PcieHostInVm | Self::HostBidir | Self::C2c => TrafficPath::Host,
            Self::NvlinkColl | Self::NvlinkPairwise | Self::PcieNccl => TrafficPath::Collective,
            Self::Net | Self::Wire => TrafficPath::Net,
            Self::Loopback => TrafficPath::Nic,
            Self::Hbm | Self::Gddr => TrafficPath::Memory,
            _ => TrafficPath::Peer,
        }
    }

    pub fn is_nvlink_copy(self) -> bool {
        matches!(self, Self::NvlinkUni | Self::NvlinkBidir)
    }

    pub fn is_local_pcie_copy(self) -> bool {
        matches!(self, Self::PcieLocalUni | Self::PcieLocalBidir)
    }

    pub fn floors(self) -> Floors {
        let (typical, warn, fail) = match self {
            Self::NvlinkUni => (0.78, 0.70, Some(0.50)),
            Self::NvlinkBidir => (0.78, 0.60, Some(0.45)),
            Self::NvlinkColl => (0.76, 0.55, Some(0.40)),
            Self::NvlinkPairwise => (0.70, 0.50, Some(0.30)),
            Self::PcieLocalUni => (0.85, 0.65, Some(0.45)),
            Self::PcieLocalBidir => (0.80, 0.60, Some(0.42)),
            Self::PcieCrossUni => (0.70, 0.45, None),
            Self::PcieCrossBidir => (0.50, 0.30, None),
            Self::PcieStagedUni => (0.50, 0.25, None),
            Self::PcieStagedBidir => (0.30, 0.12, None),
            Self::PcieNccl => (0.40, 0.15, None),
            Self::PcieHost => (0.82, 0.55, Some(0.35)),
            Self::PcieHostInVm => (0.82, 0.42, None),
            Self::HostBidir => (0.65, 0.25, None),
            Self::C2c => (0.75, 0.35, None),
            Self::Net => (0.90, 0.70, Some(0.45)),
            Self::Loopback => (0.94, 0.70, Some(0.25)),
            Self::Wire => (0.94, 0.80, Some(0.56)),
            Self::Hbm => (0.92, 0.72, Some(0.45)),
            Self::Gddr => (0.85, 0.55, None),
        };
        Floors { warn, fail, typical }
    }
}

impl Floors {
    pub fn severity(self, ratio: f64) -> Option<Severity> {
        if self.fail.is_some_and(|fail| ratio < fail) {
            Some(Severity::Fail)
        } else {
            (ratio < self.warn).then_some(Severity::Warn)
        }
    }

    pub fn for_engine(self, engine: Engine) -> Self {
        if engine == Engine::Sm { self.scaled(SM_ALLOWANCE) } else { self }
    }

    pub fn warning_only(self) -> Self {
        Self { fail: None, ..self }
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { warn: self.warn * factor, fail: self.fail.map(|fail| fail * factor), ..self }
    }
}
