//! A fault changes how the machine behaves. It never names a finding.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::machine::GpuModel;
use super::{Algorithm, Buffers, Gpus, Only, Protocol, Version, Way};

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    NoPeerAccess,
    Slow,
    Corrupt,
    DropWrites,
    Hang,
    Crash,
    NvlinkDown,
    NvlinkErrors,
    PcieErrors,
    PcieLink,
    Acs,
    Iommu,
    FabricManagerDown,
    FabricRegistering,
    FabricStatus,
    GpuLost,
    Xid,
    Busy,
    HostLoad,
    NoDriver,
    DriverMismatch,
    NoJit,
    NoNccl,
    NicDown,
    NicUnopenable,
    NoNetPlugin,
    NoGdr,
    NoVerbs,
    BlackHole,
    PacketLoss,
    SmallSwitchMtu,
    IsolatedRails,
    GdrBlocked,
    SaturatedCounters,
    Software,
    Firmware,
    EccOff,
    Absent,
    Dies,
    BadCell,
    EccCorrected,
    WrongArithmetic,
    BadSharedMemory,
    Overheats,
    PowerLimit,
    NoCublaslt,
    NoNvls,
    OtherClique,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Path {
    Peer,
    Host,
    Collective,
    Net,
    Nic,
    Memory,
    Compute,
    RemoteNvlink,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Nvml,
    CudaInit,
    Copy,
    NcclInit,
    Collective,
    Teardown,
    Rdma,
    Arithmetic,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    During,
    Before,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum At {
    Device,
    Upstream,
    /// A place in a GPU's memory, from 0 to 1.
    #[serde(untagged)]
    Share(f64),
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Fp64,
    Fp32,
    Tf32,
    Bf16,
    Fp16,
    Fp8,
    Int8,
    Special,
}

impl Format {
    pub fn is_on(self, gpu: &GpuModel) -> bool {
        match self {
            Self::Tf32 | Self::Bf16 => gpu.compute >= [8, 0],
            Self::Fp8 => gpu.compute >= [8, 9],
            _ => true,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    SingleProcess,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: Kind,
    pub node: Option<u16>,
    pub gpus: Option<Vec<usize>>,
    pub pair: Option<[usize; 2]>,
    pub nics: Option<Vec<String>>,
    pub path: Option<Path>,
    pub factor: Option<f64>,
    pub times: Option<u64>,
    pub after: Option<String>,
    #[serde(rename = "for")]
    pub lasts: Option<String>,
    #[serde(rename = "in")]
    pub stage: Option<Stage>,
    pub unless: Option<String>,
    pub layout: Option<Layout>,
    pub wedges: Option<bool>,
    pub every: Option<u64>,
    pub algorithm: Option<Algorithm>,
    pub protocol: Option<Protocol>,
    pub buffers: Option<Buffers>,
    pub graph: Option<bool>,
    pub only: Option<Only>,
    pub links: Option<usize>,
    pub when: Option<When>,
    pub width: Option<u8>,
    #[serde(rename = "gen")]
    pub generation: Option<u8>,
    pub at: Option<At>,
    pub sm: Option<u64>,
    pub format: Option<Format>,
    pub only_random: Option<bool>,
    pub only_at_full_power: Option<bool>,
    pub code: Option<u32>,
    pub version: Option<String>,
    pub driver: Option<Version>,
    pub nccl: Option<Version>,
    pub env: Option<BTreeMap<String, String>>,
}

impl Fault {
    fn is_everywhere(&self) -> bool {
        self.gpus.is_none() && self.pair.is_none() && self.nics.is_none()
    }

    /// Whether it affects work that involves these GPUs.
    pub fn hits(&self, work: Gpus) -> bool {
        self.is_everywhere()
            || self.gpus.iter().flatten().any(|&gpu| work.has(gpu))
            || self.pair.is_some_and(|[a, b]| work.has(a) && work.has(b))
    }

    pub fn hits_nic(&self, name: &str) -> bool {
        self.is_everywhere() || self.names_nic(name)
    }

    pub fn names_nic(&self, name: &str) -> bool {
        self.nics.iter().flatten().any(|nic| nic == name)
    }

    /// The GPUs whose state it changes.
    pub fn targets(&self) -> Gpus {
        match self.is_everywhere() {
            true => Gpus::ALL,
            false => Gpus::of(self.gpus.iter().flatten().chain(self.pair.iter().flatten()).copied()),
        }
    }

    pub fn needs_full_power(&self) -> bool {
        self.only_at_full_power == Some(true)
    }

    pub fn spoils(&self, format: Format) -> bool {
        self.format.is_none_or(|own| own == format)
    }

    pub fn share(&self) -> Option<f64> {
        if let Some(At::Share(share)) = self.at { Some(share) } else { None }
    }

    pub fn when(&self) -> When {
        self.when.unwrap_or(When::During)
    }

    pub fn delay(&self) -> Result<Duration> {
        parse_time("after", &self.after)
    }

    pub fn duration(&self) -> Result<Duration> {
        parse_time("for", &self.lasts)
    }

    /// Whether it is confined to some of NCCL's calls, and so spares verbs traffic.
    pub fn is_for_some_calls(&self) -> bool {
        let on_way = self.algorithm.is_some() || self.protocol.is_some() || self.buffers.is_some();
        on_way || self.graph.is_some() || self.every.is_some() || self.only.is_some()
    }

    /// Whether an NCCL call is among those that it is confined to, leaving `every` aside.
    pub fn matches(&self, way: Way, is_pairwise: bool) -> bool {
        self.algorithm.is_none_or(|own| way.choice.is_some_and(|choice| choice.0 == own))
            && self.protocol.is_none_or(|own| way.choice.is_some_and(|choice| choice.1 == own))
            && self.buffers <= way.buffers
            && self.graph.is_none_or(|own| own == way.from_graph)
            && (self.only != Some(Only::Alltoall) || is_pairwise)
    }
}

fn parse_time(key: &str, text: &Option<String>) -> Result<Duration> {
    let parse = |text: &str| humantime::parse_duration(text).with_context(|| format!("`{key} = \"{text}\"`"));
    text.as_deref().map_or(Ok(Duration::ZERO), parse)
}
