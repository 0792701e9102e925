//! A fault changes how the machine behaves. It never names a finding.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::machine::GpuModel;
use super::{Gpus, Machine, NicKind, Version};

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
    Absent,
    Dies,
    BadCell,
    EccCorrected,
    WrongArithmetic,
    BadSharedMemory,
    Overheats,
    PowerLimit,
    NoCublaslt,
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
    pub driver: Option<Version>,
    pub nccl: Option<Version>,
    pub env: Option<BTreeMap<String, String>>,
}

impl Kind {
    /// The fields that it needs, and those that it may have beside `node` and `only_at_full_power`.
    fn fields(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Slow => (&["path", "factor"], &["gpus", "pair", "nics", "times", "after"]),
            Self::Corrupt => (&["path"], &["gpus", "pair", "nics", "after"]),
            Self::Hang => (&["in"], &["gpus", "pair", "nics", "unless", "layout", "wedges"]),
            Self::Crash => (&["in"], &["gpus", "pair", "nics"]),
            Self::NvlinkDown => (&[], &["gpus", "pair", "links"]),
            Self::NvlinkErrors | Self::PcieErrors => (&[], &["gpus", "pair", "when"]),
            Self::PcieLink => (&[], &["gpus", "pair", "nics", "width", "gen", "at"]),
            Self::Xid => (&["code"], &["gpus", "pair", "when"]),
            Self::NoPeerAccess | Self::DropWrites | Self::Acs | Self::Iommu => (&[], &["gpus", "pair"]),
            Self::FabricStatus | Self::GpuLost | Self::Busy => (&[], &["gpus", "pair"]),
            Self::NicDown | Self::NoGdr => (&[], &["nics"]),
            Self::BlackHole | Self::PacketLoss | Self::SmallSwitchMtu | Self::SaturatedCounters => (&[], &["nics"]),
            Self::GdrBlocked => (&[], &["gpus", "nics"]),
            Self::NoVerbs | Self::IsolatedRails => (&[], &[]),
            Self::NicUnopenable => (&["nics"], &[]),
            Self::HostLoad => (&["factor"], &[]),
            Self::FabricRegistering => (&["for"], &[]),
            Self::Software => (&[], &["driver", "nccl", "env"]),
            Self::FabricManagerDown | Self::NoDriver | Self::DriverMismatch | Self::NoNccl => (&[], &[]),
            Self::NoJit | Self::NoNetPlugin | Self::Absent | Self::Dies | Self::NoCublaslt => (&[], &[]),
            Self::BadCell => (&["at"], &["gpus", "times", "after"]),
            Self::EccCorrected => (&[], &["gpus", "when"]),
            Self::WrongArithmetic => (&[], &["gpus", "sm", "format", "only_random", "times", "after"]),
            Self::BadSharedMemory => (&[], &["gpus", "sm", "times", "after"]),
            Self::Overheats => (&[], &["gpus", "after"]),
            Self::PowerLimit => (&["factor"], &["gpus"]),
        }
    }

    /// Whether it can begin while the command runs. The others are settled before that.
    fn can_come_with_load(self) -> bool {
        use Kind::*;
        matches!(self, Slow | Corrupt | DropWrites | Hang | Crash | NvlinkErrors | PcieErrors | Xid | GpuLost)
            || matches!(self, BadCell | EccCorrected | WrongArithmetic | BadSharedMemory)
            || matches!(self, BlackHole | PacketLoss | SmallSwitchMtu | GdrBlocked)
    }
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

    pub(super) fn check(&self, machine: &Machine) -> Result<()> {
        let fields = serde_json::to_value(self)?;
        let (kind, (needed, optional)) = (&fields["kind"], self.kind.fields());
        for (name, value) in fields.as_object().into_iter().flatten() {
            let name = name.as_str();
            let allowed = [needed, optional, &["kind", "node"]].concat().contains(&name)
                || (name == "only_at_full_power" && self.kind.can_come_with_load());
            ensure!(value.is_null() || allowed, "{kind} takes no `{name}`");
            ensure!(!value.is_null() || !needed.contains(&name), "{kind} needs `{name}`");
        }
        for gpu in self.gpus.iter().flatten().chain(self.pair.iter().flatten()) {
            ensure!(*gpu < machine.gpu_count(), "the machine has no GPU {gpu}");
        }
        for name in self.nics.iter().flatten() {
            ensure!(machine.nics().any(|nic| nic.name == *name), "the machine has no NIC `{name}`");
        }
        ensure!(self.pair.is_none_or(|[a, b]| a != b), "`pair` needs two different GPUs");
        ensure!(self.factor.is_none_or(|factor| (1e-4..=100.0).contains(&factor)), "`factor` must be 0.0001 to 100");
        ensure!(self.unless.as_ref().is_none_or(|text| text.contains('=')), "`unless` must be VAR=value");
        ensure!(self.width.is_none_or(|width| [1, 2, 4, 8, 16].contains(&width)), "`width` must be 1, 2, 4, 8 or 16");
        ensure!(self.generation.is_none_or(|generation| (1..=6).contains(&generation)), "`gen` must be 1 to 6");
        self.delay().and(self.duration())?;
        self.check_on_gpu(&machine.gpu)?;
        // A fault that could change nothing would make its test pass for the wrong reason.
        let nvlink = machine.nvlink.as_ref();
        let has_verbs = machine.nics().any(|nic| nic.kind != NicKind::Slingshot);
        match self.kind {
            Kind::Hang | Kind::Crash if self.stage == Some(Stage::Rdma) => {
                ensure!(has_verbs, "the machine has no verbs device")
            }
            Kind::Hang if self.nics.is_some() => {
                ensure!(self.stage == Some(Stage::Collective), "only a collective or `rdma` can hang on `nics`")
            }
            Kind::Crash => ensure!(self.nics.is_none(), "only `rdma` can crash on `nics`"),
            Kind::Slow | Kind::Corrupt if self.path == Some(Path::Nic) => {
                ensure!(machine.nics().next().is_some(), "the machine has no NIC")
            }
            Kind::BlackHole
            | Kind::PacketLoss
            | Kind::SmallSwitchMtu
            | Kind::IsolatedRails
            | Kind::NoVerbs
            | Kind::GdrBlocked
            | Kind::SaturatedCounters => ensure!(has_verbs, "the machine has no verbs device"),
            Kind::NicDown if self.nics.is_none() => {
                ensure!(machine.nics().any(|nic| machine.is_for_data(nic)), "the machine has no data port")
            }
            Kind::NicUnopenable => {
                let mut named = machine.nics().filter(|nic| self.names_nic(&nic.name));
                ensure!(named.all(|nic| nic.kind != NicKind::Slingshot), "{kind} is for verbs devices")
            }
            Kind::PcieLink => {
                ensure!(self.width.is_some() || self.generation.is_some(), "{kind} needs `width` or `gen`")
            }
            Kind::NvlinkDown | Kind::NvlinkErrors => ensure!(nvlink.is_some(), "the machine has no NVLink"),
            Kind::FabricManagerDown => ensure!(machine.has_nvswitch(), "the machine has no NVSwitch"),
            Kind::FabricRegistering | Kind::FabricStatus => {
                ensure!(
                    nvlink.is_some_and(|nvlink| nvlink.fabric_health_mask.is_some()),
                    "the machine has no fabric registration"
                )
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks the fields that are about a GPU's memory, arithmetic and power.
    fn check_on_gpu(&self, gpu: &GpuModel) -> Result<()> {
        let sms = gpu.multiprocessors as u64;
        ensure!(self.sm.is_none_or(|sm| sm < sms), "`sm` must be below {sms}");
        ensure!(self.format.is_none_or(|format| format.is_on(gpu)), "the machine's GPUs lack that `format`");
        ensure!(self.only_random != Some(true) || self.format != Some(Format::Fp8), "fp8 has only known answers");
        ensure!(!self.needs_full_power() || self.when() == When::During, "no GPU is at full power `before`");
        if matches!(self.path, Some(Path::Memory | Path::Compute)) {
            ensure!(self.kind == Kind::Slow, "only `slow` has the paths `memory` and `compute`");
            ensure!(self.pair.is_none() && self.nics.is_none(), "the paths `memory` and `compute` take only `gpus`");
        }
        ensure!(self.stage != Some(Stage::Arithmetic) || self.pair.is_none(), "`arithmetic` takes no `pair`");
        match self.kind {
            Kind::BadCell => {
                ensure!(self.share().is_some_and(|share| (0.0..=1.0).contains(&share)), "`at` must be 0 to 1")
            }
            Kind::PcieLink => ensure!(self.share().is_none(), "`at` must be `device` or `upstream`"),
            Kind::EccCorrected => ensure!(!gpu.geforce, "the machine's GPUs have no ECC"),
            Kind::PowerLimit => ensure!(self.factor < Some(1.0), "`factor` must be below 1"),
            _ => {}
        }
        Ok(())
    }
}

fn parse_time(key: &str, text: &Option<String>) -> Result<Duration> {
    let parse = |text: &str| humantime::parse_duration(text).with_context(|| format!("`{key} = \"{text}\"`"));
    text.as_deref().map_or(Ok(Duration::ZERO), parse)
}
