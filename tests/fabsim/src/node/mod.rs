//! One simulated node: its machine with the scenario's lasting faults applied.

mod adapter;
mod load;
mod nvlink;
mod pci;
mod power;
mod route;
mod shared;

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use adapter::LOSSY_SPEED;
pub use load::{Slowdown, Wire};
pub use nvlink::{FarEnd, Link};
pub use pci::{PciDevice, Role, speed_text};
pub use power::Activity;
pub use route::{C2C_LINK_RATE, Place, Resource, Route};
pub use shared::{Process, Shared};

use crate::os::now_ns;
use crate::spec::{
    Architecture, BusId, Chip, Fault, Gpus, Kind, Limits, Machine, Nic, NicKind, Scenario, Version, mix,
};

/// What the launcher hands to the node's processes.
#[derive(Deserialize, Serialize)]
pub struct Description {
    pub machine: Machine,
    pub scenario: Scenario,
    pub host: u16,
    pub started_ns: u64,
    pub real_driver: Option<RealDriver>,
}

/// The host's own libcuda, and the variables that it must see in place of the simulated ones.
#[derive(Clone, Deserialize, Serialize)]
pub struct RealDriver {
    pub path: PathBuf,
    pub env: Vec<(String, Option<String>)>,
}

pub struct Node {
    pub machine: Machine,
    pub chip: &'static Chip,
    pub scenario: Scenario,
    pub host: u16,
    pub started_ns: u64,
    pub real_driver: Option<RealDriver>,
    pub folder: PathBuf,
    pub shared: Shared,
    pub pci: Vec<PciDevice>,
    /// In bus order, which is NVML's.
    pub gpus: Vec<Gpu>,
    /// By name, as the verbs library lists them.
    pub ports: Vec<Port>,
}

pub struct Gpu {
    pub pci: usize,
    pub links: Vec<Link>,
}

pub struct Port {
    /// Its place in the node's list.
    pub index: usize,
    pub nic: Nic,
    pub pci: usize,
    pub up: bool,
    /// Its device file is there.
    pub can_open: bool,
}

pub struct Interface {
    pub name: String,
    pub address: Ipv4Addr,
    pub up: bool,
    pub gbit: u32,
    pub pci: Option<usize>,
}

impl Interface {
    pub fn netmask(&self) -> u32 {
        if self.address.is_loopback() { !0 << 24 } else { !0 << 12 }
    }
}

const DESCRIPTION_FILE: &str = "node.json";

impl Node {
    pub fn create(folder: &Path, description: Description) -> Result<Self> {
        fs::create_dir(folder)?;
        fs::write(folder.join(DESCRIPTION_FILE), serde_json::to_vec(&description)?)?;
        Self::new(folder, description)
    }

    pub fn load(folder: &Path) -> Result<Self> {
        Self::new(folder, serde_json::from_slice(&fs::read(folder.join(DESCRIPTION_FILE))?)?)
    }

    fn new(folder: &Path, description: Description) -> Result<Self> {
        let Description { machine, scenario, host, started_ns, real_driver } = description;
        let pci = pci::build(&machine, &scenario.faults)?;
        let gpus = pci::gpus(&pci).into_iter().zip(nvlink::wire(&machine, &pci, &scenario.faults));
        let gpus = gpus.map(|(pci, links)| Gpu { pci, links }).collect();
        let faults = |kind| scenario.faults.iter().filter(move |fault| fault.kind == kind);
        let takes_down = |fault: &Fault, nic: &Nic| match fault.nics {
            Some(_) => fault.names_nic(&nic.name) || fault.names_nic(nic.wire()),
            None => machine.is_for_data(nic),
        };
        let port = |nic: &Nic| Port {
            index: 0,
            nic: nic.clone(),
            pci: pci.iter().position(|device| device.id == nic.bus).expect("every NIC is on the bus"),
            up: !faults(Kind::NicDown).any(|fault| takes_down(fault, nic)),
            can_open: !faults(Kind::NicUnopenable).any(|fault| fault.names_nic(&nic.name)),
        };
        let mut ports: Vec<_> = machine.nics().map(port).collect();
        ports.sort_by_key(|port| (port.nic.name.len(), port.nic.name.clone()));
        ports.iter_mut().enumerate().for_each(|(index, port)| port.index = index);
        let shared = Shared::open(&folder.join("counters"))?;
        let chip = Chip::of(machine.gpu.architecture, machine.gpu.device_id);
        Ok(Self {
            machine,
            chip,
            scenario,
            host,
            started_ns,
            real_driver,
            folder: folder.into(),
            shared,
            pci,
            gpus,
            ports,
        })
    }

    pub fn name(&self) -> String {
        format!("node{}", self.host)
    }

    /// Where the machine's file `path` really is.
    pub fn file(&self, path: &str) -> PathBuf {
        self.sysroot().join(path.trim_start_matches('/'))
    }

    pub fn sysroot(&self) -> PathBuf {
        self.folder.join("root")
    }

    pub fn rejections(&self) -> PathBuf {
        self.folder.join("rejections")
    }

    pub fn limits(&self) -> &Limits {
        &self.scenario.limits
    }

    /// How many CPUs the command may use.
    pub fn allowed_cpus(&self) -> usize {
        self.limits().cpus.unwrap_or(self.machine.cpu_count())
    }

    /// It leaves out those that wait for full power.
    pub fn faults(&self, kind: Kind) -> impl Iterator<Item = &Fault> {
        self.scenario.faults.iter().filter(move |fault| fault.kind == kind && self.has_power_for(fault))
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.faults(kind).next().is_some()
    }

    pub fn gpu_has(&self, gpu: usize, kind: Kind) -> bool {
        self.faults(kind).any(|fault| fault.targets().has(gpu))
    }

    pub fn work_has(&self, work: Gpus, kind: Kind) -> bool {
        self.faults(kind).any(|fault| fault.hits(work))
    }

    pub fn driver(&self) -> &Version {
        self.scenario.driver.as_ref().unwrap_or(&self.machine.driver)
    }

    pub fn driver_branch(&self) -> u32 {
        self.driver().parts[0]
    }

    pub fn has_open_modules(&self) -> bool {
        self.driver_branch() >= 560 && self.machine.gpu.architecture > Architecture::Volta
    }

    /// GPUDirect RDMA needs a data-centre GPU, and either the peer memory module or dma-buf.
    pub fn has_gpudirect(&self) -> bool {
        !self.machine.gpu.geforce && !self.faults(Kind::NoGdr).any(|fault| fault.nics.is_none())
    }

    pub fn has_dma_buf(&self) -> bool {
        self.has_gpudirect() && self.has_open_modules()
    }

    /// After an upgrade without a reboot the libraries are ahead of the kernel module.
    pub fn library_version(&self) -> String {
        let [branch, minor, _] = self.driver().parts;
        if self.has(Kind::DriverMismatch) { format!("{branch}.{}.03", minor + 23) } else { self.driver().to_string() }
    }

    pub fn cuda_version(&self) -> i32 {
        const FIRST_BRANCHES: [(u32, i32); 16] = [
            (610, 13030),
            (595, 13020),
            (590, 13010),
            (580, 13000),
            (575, 12090),
            (570, 12080),
            (565, 12070),
            (560, 12060),
            (555, 12050),
            (550, 12040),
            (545, 12030),
            (535, 12020),
            (530, 12010),
            (525, 12000),
            (520, 11080),
            (510, 11060),
        ];
        FIRST_BRANCHES.iter().find(|(branch, _)| *branch <= self.driver_branch()).map_or(11040, |(_, cuda)| *cuda)
    }

    pub fn nccl(&self) -> Option<&Version> {
        let installed = self.machine.nccl.as_ref().filter(|_| !self.has(Kind::NoNccl))?;
        Some(self.scenario.nccl.as_ref().unwrap_or(installed))
    }

    pub fn has_ecc(&self, gpu: usize) -> bool {
        !self.machine.gpu.geforce && !self.gpu_has(gpu, Kind::EccOff)
    }

    pub fn has_cublaslt(&self) -> bool {
        !self.machine.forwarded && !self.has(Kind::NoCublaslt)
    }

    /// The GPUs that NVML shows, in its order.
    pub fn granted(&self) -> Vec<usize> {
        (0..self.gpus.len())
            .filter(|gpu| self.scenario.granted.as_ref().is_none_or(|list| list.contains(gpu)))
            .collect()
    }

    pub fn nvml_index(&self, gpu: usize) -> usize {
        self.granted().iter().filter(|&&other| other < gpu).count()
    }

    pub fn minor(&self, gpu: usize) -> usize {
        self.machine.gpu.minors.as_ref().map_or(gpu, |minors| minors[gpu])
    }

    pub fn gpu_device(&self, gpu: usize) -> &PciDevice {
        &self.pci[self.gpus[gpu].pci]
    }

    pub fn bus_id(&self, gpu: usize) -> BusId {
        self.gpu_device(gpu).id
    }

    pub fn uuid(&self, gpu: usize) -> [u8; 16] {
        let half = |half| u128::from(mix(&[self.host.into(), gpu as u64, self.machine.gpu.device_id.into(), half]));
        (half(0) << 64 | half(1)).to_be_bytes()
    }

    pub fn uuid_text(&self, gpu: usize) -> String {
        format!("GPU-{}", hyphenated(u128::from_be_bytes(self.uuid(gpu))))
    }

    pub fn boot_id(&self) -> String {
        let half = |half| u128::from(mix(&[self.host.into(), self.scenario.boot, half]));
        hyphenated(half(0) << 64 | half(1))
    }

    pub fn serial(&self, gpu: usize) -> String {
        format!("165{:010}", mix(&[self.host.into(), gpu as u64]) % 10_000_000_000)
    }

    /// The fabric's UUID and clique, which are zero unless NVLink joins the nodes.
    pub fn nvlink_domain(&self) -> ([u8; 16], u32) {
        let clique = if self.has(Kind::OtherClique) { 32765 } else { 32766 };
        match self.machine.nvlink.as_ref().is_some_and(|nvlink| nvlink.multi_node) {
            true => (0x5f3c_91d2_7a40_4be6_8c15_d09e_62b7_a3f1_u128.to_be_bytes(), clique),
            false => ([0; 16], 0),
        }
    }

    /// The fabric manager has not registered the GPUs yet, or never will.
    pub fn awaits_fabric(&self) -> bool {
        let elapsed = Duration::from_nanos(now_ns().saturating_sub(self.started_ns));
        self.has(Kind::FabricManagerDown)
            || self.faults(Kind::FabricRegistering).any(|fault| fault.duration().is_ok_and(|time| elapsed < time))
    }

    /// In the kernel's order. The addresses are from the range reserved for benchmarks, and lead nowhere.
    pub fn interfaces(&self) -> Vec<Interface> {
        let address =
            |net: usize| Ipv4Addr::from_bits(0xC612_0000 + ((net as u32) << 12) + 10 + u32::from(self.host) % 4000);
        let plain = |name: &str, address, gbit| Interface { name: name.into(), address, up: true, gbit, pci: None };
        let mut all = vec![plain("lo", Ipv4Addr::LOCALHOST, 0), plain(&self.machine.server.interface, address(0), 25)];
        for (index, port) in self.ports.iter().enumerate() {
            if let Some(name) = &port.nic.interface {
                all.retain(|other| other.name != *name);
                all.push(Interface {
                    up: port.up,
                    pci: Some(port.pci),
                    ..plain(name, address(index + 1), port.nic.wire_gbit())
                });
            }
        }
        all
    }

    pub fn has_ports(&self, kind: NicKind) -> bool {
        self.ports.iter().any(|port| port.nic.kind == kind)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.machine.gpu.memory_mib << 20
    }

    /// What the driver keeps for itself.
    pub fn reserved_bytes(&self) -> u64 {
        480 << 20
    }

    /// The process ids and the memory of everything that holds a context on `gpu`.
    pub fn users(&self, gpu: usize) -> Vec<(u32, u64)> {
        const OTHER_TENANT: u32 = 48213;
        let mut users = self.shared.users(gpu);
        users.extend(
            self.gpu_has(gpu, Kind::Busy).then_some((OTHER_TENANT, (self.machine.gpu.memory_mib * 2 / 5) << 20)),
        );
        users
    }

    pub fn used_bytes(&self, gpu: usize) -> u64 {
        self.users(gpu).iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn free_bytes(&self, gpu: usize) -> u64 {
        self.memory_bytes().saturating_sub(self.reserved_bytes() + self.used_bytes(gpu))
    }
}

fn hyphenated(uuid: u128) -> String {
    let hex = format!("{uuid:032x}");
    format!("{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
