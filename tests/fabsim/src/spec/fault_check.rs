//! What a scenario may say about a fault.

use anyhow::{Result, ensure};

use super::machine::GpuModel;
use super::{Fault, Format, Kind, Machine, NicKind, Path, Stage, When};

/// The fields that confine a fault to one way of carrying out NCCL's calls.
const WAYS: [&str; 4] = ["algorithm", "protocol", "buffers", "graph"];

impl Kind {
    /// The fields that it needs, and those that it may have beside `node`, `only_at_full_power` and the `WAYS`.
    fn fields(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Slow => (&["path", "factor"], &["gpus", "pair", "nics", "times", "after", "only"]),
            Self::Corrupt => (&["path"], &["gpus", "pair", "nics", "after", "every"]),
            Self::Hang => (&["in"], &["gpus", "pair", "nics", "unless", "layout", "wedges", "every"]),
            Self::Crash => (&["in"], &["gpus", "pair", "nics"]),
            Self::NvlinkDown => (&[], &["gpus", "pair", "links"]),
            Self::NvlinkErrors | Self::PcieErrors => (&[], &["gpus", "pair", "when"]),
            Self::PcieLink => (&[], &["gpus", "pair", "nics", "width", "gen", "at"]),
            Self::Xid => (&["code"], &["gpus", "pair", "when"]),
            Self::NoPeerAccess | Self::DropWrites | Self::Acs | Self::Iommu => (&[], &["gpus", "pair"]),
            Self::FabricStatus | Self::GpuLost | Self::Busy => (&[], &["gpus", "pair"]),
            Self::NicDown | Self::NoGdr => (&[], &["nics"]),
            Self::BlackHole | Self::SmallSwitchMtu | Self::SaturatedCounters => (&[], &["nics"]),
            Self::PacketLoss => (&[], &["nics", "after", "when"]),
            Self::GdrBlocked => (&[], &["gpus", "nics"]),
            Self::NoVerbs | Self::IsolatedRails | Self::NoNvls | Self::OtherClique => (&[], &[]),
            Self::NicUnopenable => (&["nics"], &[]),
            Self::HostLoad => (&["factor"], &[]),
            Self::FabricRegistering => (&["for"], &[]),
            Self::Software => (&[], &["driver", "nccl", "env"]),
            Self::Firmware => (&["version"], &["gpus", "nics"]),
            Self::EccOff => (&[], &["gpus"]),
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
    pub(super) fn check(&self, machine: &Machine) -> Result<()> {
        let fields = serde_json::to_value(self)?;
        let (kind, (needed, optional)) = (&fields["kind"], self.kind.fields());
        for (name, value) in fields.as_object().into_iter().flatten() {
            let name = name.as_str();
            let allowed = [needed, optional, &["kind", "node"]].concat().contains(&name)
                || (name == "only_at_full_power" && self.kind.can_come_with_load())
                || (WAYS.contains(&name) && matches!(self.kind, Kind::Slow | Kind::Corrupt | Kind::Hang));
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
        ensure!(self.after.is_none() || self.when() == When::During, "what happened `before` takes no `after`");
        self.delay().and(self.duration())?;
        self.check_on_gpu(&machine.gpu)?;
        self.check_on_nccl(machine)?;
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
            Kind::Firmware => ensure!(self.gpus.is_some() != self.nics.is_some(), "{kind} needs `gpus` or `nics`"),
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

    /// Checks the faults and the fields that only NCCL meets.
    fn check_on_nccl(&self, machine: &Machine) -> Result<()> {
        let is_remote = self.path == Some(Path::RemoteNvlink);
        let in_collective = self.stage == Some(Stage::Collective)
            || matches!(self.path, Some(Path::Collective | Path::Net | Path::Nic | Path::RemoteNvlink));
        ensure!(self.only.is_none() || self.path == Some(Path::Net), "`only` is for the path `net`");
        ensure!(in_collective || !self.is_for_some_calls(), "only a fault in collectives can pick NCCL's calls");
        ensure!(self.every != Some(0), "`every` must be at least 1");
        ensure!(!is_remote || self.kind == Kind::Slow, "only `slow` has the path `remote-nvlink`");
        ensure!(!is_remote || self.nics.is_none(), "the path `remote-nvlink` takes no `nics`");
        let (nvls, multi_node) = machine.nvlink.as_ref().map_or((false, false), |own| (own.nvls, own.multi_node));
        ensure!(nvls || self.kind != Kind::NoNvls, "the machine has no NVLS");
        ensure!(
            multi_node || !(is_remote || self.kind == Kind::OtherClique),
            "the machine has no NVLink between nodes"
        );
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
            Kind::EccCorrected | Kind::EccOff => ensure!(!gpu.geforce, "the machine's GPUs have no ECC"),
            Kind::PowerLimit => ensure!(self.factor < Some(1.0), "`factor` must be below 1"),
            _ => {}
        }
        Ok(())
    }
}
