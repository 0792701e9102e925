//! A machine file: healthy hardware and the software that it comes with.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{BusId, CpuList, MAX_GPUS, MAX_NICS, Version};

/// The name and the text of each file in `fixtures/machines`.
pub const MACHINES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/machines.rs"));

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub driver: Version,
    /// Without it there is no libnccl.
    pub nccl: Option<Version>,
    /// CUDA work goes to the host's real GPU.
    #[serde(default)]
    pub forwarded: bool,
    pub server: Server,
    pub cpu: Cpu,
    pub gpu: GpuModel,
    pub nvlink: Option<NvLink>,
    pub pci: Vec<PciGroup>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub vendor: String,
    pub product: String,
    pub bios: String,
    pub kernel: String,
    pub ubuntu: String,
    #[serde(default)]
    pub vm: bool,
    /// The management interface.
    pub interface: String,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    pub name: String,
    /// `GenuineIntel`, `AuthenticAMD` or `ARM`.
    pub vendor: String,
    pub family: u32,
    pub model: u32,
    pub sockets: usize,
    /// The CPUs of each NUMA node, socket by socket.
    pub numa: Vec<CpuList>,
    pub memory_gib: u64,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Architecture {
    Volta = 5,
    Ampere = 7,
    Ada = 8,
    Hopper = 9,
    Blackwell = 10,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct GpuModel {
    pub name: String,
    pub architecture: Architecture,
    pub compute: [i32; 2],
    pub device_id: u16,
    pub subsystem_id: u16,
    pub vbios: String,
    /// Of the board. Without it, NVML gives none.
    pub part_number: Option<String>,
    pub memory_mib: u64,
    pub multiprocessors: i32,
    pub power_limit_w: u32,
    pub pcie_gen: u8,
    /// The generation that the link drops to without work.
    pub idle_pcie_gen: Option<u8>,
    /// No P2P, GPUDirect RDMA, ECC or serial number.
    #[serde(default)]
    pub geforce: bool,
    /// Peer access between GPUs that share no NVLink.
    #[serde(default)]
    pub pcie_p2p: bool,
    /// Links of 44.712 GB/s to the CPU, which then carry host traffic.
    #[serde(default)]
    pub c2c_links: u32,
    /// The N of each GPU's `/dev/nvidiaN`, where it is not the GPU's index.
    pub minors: Option<Vec<usize>>,
    pub local_copy_gb_s: f64,
    /// A pinned host copy's share of the raw link rate.
    pub host_efficiency: f64,
    /// The same for a peer copy that is staged through the host.
    pub staged_efficiency: f64,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct NvLink {
    /// Links that a GPU has, wired or not.
    pub slots: usize,
    pub link_gb_s: f64,
    /// NVML's enumeration.
    pub version: u32,
    /// Links from each GPU to the NVSwitches.
    #[serde(default)]
    pub to_switch: usize,
    /// Direct wiring: two GPUs and the number of links between them.
    #[serde(default)]
    pub pairs: Vec<[usize; 3]>,
    /// The switches are in other trays, join the nodes and are managed there.
    #[serde(default)]
    pub multi_node: bool,
    /// The health mask of a healthy GPU; without it there is no fabric registration.
    pub fabric_health_mask: Option<u32>,
    /// A peer copy's share of the raw link rate.
    pub copy_efficiency: f64,
    /// The same while a copy runs the other way. Without it, that costs 1%.
    pub two_way_efficiency: Option<f64>,
    /// The switches can reduce.
    #[serde(default)]
    pub nvls: bool,
}

/// Devices below one PCI root bus, or, without `root`, lying flat on their own as in a VM.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct PciGroup {
    /// The first root port.
    pub root: Option<BusId>,
    /// The devices share a switch, which takes the two buses after the root's. Otherwise each has a root port.
    #[serde(default)]
    pub switch: bool,
    pub numa: Option<usize>,
    #[serde(rename = "gen")]
    pub generation: u8,
    /// The root ports' generation, where it is below that of the rest.
    #[serde(rename = "root_gen")]
    pub root_generation: Option<u8>,
    #[serde(default)]
    pub gpus: Vec<BusId>,
    #[serde(default)]
    pub nvswitches: Vec<BusId>,
    #[serde(default)]
    pub nics: Vec<Nic>,
    #[serde(default)]
    pub data_direct: Vec<DataDirect>,
}

/// An adapter's second PCI function, which lies beside a GPU.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct DataDirect {
    pub nic: String,
    pub bus: BusId,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Nic {
    pub name: String,
    pub bus: BusId,
    pub kind: NicKind,
    pub gbit: u32,
    pub interface: Option<String>,
    pub device_id: Option<u16>,
    /// Makes it a virtual function of the NIC of that name, whose wire it shares.
    pub physfn: Option<String>,
    /// Makes `interface` a bond of these interfaces, one for each of the card's ports. `gbit` is the rate of one.
    #[serde(default)]
    pub members: Vec<String>,
    /// The name of its sub-device for subnet management, which has a port for each of four planes.
    pub smi: Option<String>,
}

impl Nic {
    /// The name of the physical function that owns its wire.
    pub fn wire(&self) -> &str {
        self.physfn.as_ref().unwrap_or(&self.name)
    }

    pub fn wire_gbit(&self) -> u32 {
        self.gbit * self.members.len().max(1) as u32
    }

    /// The PCI function of each of the card's ports that it uses.
    pub fn functions(&self) -> impl Iterator<Item = BusId> {
        (0..self.members.len().max(1) as u8).map(|port| BusId { function: self.bus.function + port, ..self.bus })
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NicKind {
    Infiniband,
    Roce,
    Slingshot,
    /// Looks like InfiniBand, but only steers the NVSwitches.
    SwitchManagement,
}

impl Machine {
    /// `name` is an embedded machine, or a `.toml` file relative to `folder`.
    pub fn load(name: &str, folder: &Path) -> Result<Self> {
        let machine: Result<Self> = match MACHINES.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => toml::from_str(text).map_err(Into::into),
            None if name.ends_with(".toml") => super::read_toml(&folder.join(name)),
            None => {
                let known: Vec<_> = MACHINES.iter().map(|(known, _)| *known).collect();
                bail!("unknown machine `{name}`; there are {}", known.join(", "))
            }
        };
        machine.and_then(Self::checked).with_context(|| format!("machine {name}"))
    }

    pub fn gpu_count(&self) -> usize {
        self.pci.iter().map(|group| group.gpus.len()).sum()
    }

    pub fn cpu_count(&self) -> usize {
        self.cpu.numa.iter().flat_map(|list| &list.cpus).max().map_or(0, |last| last + 1)
    }

    pub fn nics(&self) -> impl Iterator<Item = &Nic> {
        self.pci.iter().flat_map(|group| &group.nics)
    }

    /// Whether `nic` is for the GPUs' traffic, unlike the front end and the ports that steer the NVSwitches.
    pub fn is_for_data(&self, nic: &Nic) -> bool {
        nic.kind != NicKind::SwitchManagement && nic.interface.as_ref() != Some(&self.server.interface)
    }

    pub fn has_nvswitch(&self) -> bool {
        self.nvlink.as_ref().is_some_and(|nvlink| nvlink.to_switch > 0)
    }

    pub fn is_arm(&self) -> bool {
        self.cpu.vendor == "ARM"
    }

    fn checked(self) -> Result<Self> {
        let gpus = self.gpu_count();
        ensure!((1..=MAX_GPUS).contains(&gpus), "a machine has 1 to {MAX_GPUS} GPUs, not {gpus}");
        ensure!((1..=self.cpu.numa.len()).contains(&self.cpu.sockets), "each socket needs a NUMA node");
        let generations = self.pci.iter().flat_map(|group| [Some(group.generation), group.root_generation]);
        let generations = generations.chain([self.gpu.idle_pcie_gen, Some(self.gpu.pcie_gen)]);
        ensure!(generations.flatten().all(|g| (1..=6).contains(&g)), "PCIe generations are 1 to 6");
        for group in &self.pci {
            ensure!(
                group.numa.is_none_or(|numa| numa < self.cpu.numa.len()),
                "a `pci` entry names a missing NUMA node"
            );
            ensure!(
                !group.switch || group.root.is_some_and(|root| root.bus < 0xfe),
                "a switch needs a `root` below bus fe"
            );
        }
        let is_permutation = |minors: &Vec<_>| minors.len() == gpus && (0..gpus).all(|gpu| minors.contains(&gpu));
        ensure!(self.gpu.minors.as_ref().is_none_or(is_permutation), "`minors` must have each GPU's index once");
        ensure!(self.nics().count() <= MAX_NICS, "a machine has at most {MAX_NICS} NICs");
        for function in self.pci.iter().flat_map(|group| &group.data_direct) {
            ensure!(self.nics().any(|nic| nic.name == function.nic), "`data_direct` names a missing NIC");
        }
        for nic in self.nics() {
            let owns_wire = |other: &Nic| other.name == nic.wire() && other.physfn.is_none();
            ensure!(self.nics().any(owns_wire), "{}: `physfn` names no physical function", nic.name);
            let can_bond = nic.kind == NicKind::Roce && nic.interface.is_some();
            ensure!(nic.members.is_empty() || can_bond, "{}: a bond needs RoCE and an `interface`", nic.name);
        }
        if let Some(nvlink) = &self.nvlink {
            ensure!(nvlink.pairs.iter().all(|&[a, b, _]| a != b && a.max(b) < gpus), "`pairs` names a missing GPU");
            for gpu in 0..gpus {
                let direct: usize =
                    nvlink.pairs.iter().filter(|pair| pair[..2].contains(&gpu)).map(|pair| pair[2]).sum();
                ensure!(direct + nvlink.to_switch <= nvlink.slots, "GPU {gpu} has more links than `slots`");
            }
        }
        Ok(self)
    }
}
