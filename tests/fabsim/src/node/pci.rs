//! The PCI tree, with each link as it has trained.

use anyhow::{Result, ensure};

use super::Node;
use crate::spec::{At, BusId, Fault, Kind, Machine, NicKind, PciGroup};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    RootPort,
    SwitchUpstream,
    SwitchDownstream,
    Gpu,
    NvSwitch,
    Nic,
    DataDirect,
}

#[derive(Clone)]
pub struct PciDevice {
    pub id: BusId,
    pub role: Role,
    pub parent: Option<usize>,
    pub numa: Option<usize>,
    /// Vendor, device, subsystem vendor, subsystem device.
    pub ids: [u16; 4],
    pub class: u32,
    pub max_generation: u8,
    pub max_width: u8,
    /// Of the link to the parent. A port shows its child's instead.
    pub generation: u8,
    pub width: u8,
}

impl PciDevice {
    /// Bytes a second, one way.
    pub fn raw_rate(&self) -> f64 {
        [0.25, 0.5, 0.9846, 1.9692, 3.9385, 7.5625][usize::from(self.generation) - 1] * 1e9 * f64::from(self.width)
    }

    pub fn is_port(&self) -> bool {
        matches!(self.role, Role::RootPort | Role::SwitchDownstream)
    }
}

pub fn speed_text(generation: u8) -> String {
    format!("{} GT/s PCIe", ["2.5", "5.0", "8.0", "16.0", "32.0", "64.0"][usize::from(generation) - 1])
}

pub(super) fn gpus(devices: &[PciDevice]) -> Vec<usize> {
    let mut gpus: Vec<_> = (0..devices.len()).filter(|&index| devices[index].role == Role::Gpu).collect();
    gpus.sort_by_key(|&index| devices[index].id);
    gpus
}

pub(super) fn build(machine: &Machine, faults: &[Fault]) -> Result<Vec<PciDevice>> {
    let mut devices = Vec::new();
    for group in &machine.pci {
        add_group(&mut devices, machine, group);
    }
    for (index, device) in devices.iter().enumerate() {
        ensure!(devices[..index].iter().all(|other| other.id != device.id), "two devices are at {}", device.id);
    }
    for fault in faults.iter().filter(|fault| fault.kind == Kind::PcieLink) {
        let gpus = gpus(&devices).into_iter().enumerate().filter(|(gpu, _)| fault.targets().has(*gpu));
        let nics = machine.nics().filter(|nic| fault.names_nic(&nic.name));
        // The functions of one card share its link.
        let cards: Vec<_> = nics.map(|nic| BusId { function: 0, ..nic.bus }).collect();
        let nics = (0..devices.len()).filter(|&index| cards.contains(&BusId { function: 0, ..devices[index].id }));
        for mut index in gpus.map(|(_, index)| index).chain(nics).collect::<Vec<_>>() {
            if fault.at == Some(At::Upstream) {
                let switch = switch_above(&devices, index);
                ensure!(switch.is_some(), "`at = \"upstream\"`: there is no switch above {}", devices[index].id);
                index = switch.unwrap_or(index);
            }
            let device = &mut devices[index];
            device.generation = device.generation.min(fault.generation.unwrap_or(u8::MAX));
            device.width = device.width.min(fault.width.unwrap_or(u8::MAX));
        }
    }
    Ok(devices)
}

fn switch_above(devices: &[PciDevice], index: usize) -> Option<usize> {
    devices[devices[index].parent?].parent
}

fn add_group(devices: &mut Vec<PciDevice>, machine: &Machine, group: &PciGroup) {
    let mut add = |device| {
        devices.push(device);
        Some(devices.len() - 1)
    };
    let root_generation = group.root_generation.unwrap_or(u8::MAX).min(group.generation);
    let bridge = |id, role, parent| {
        let [vendor, device] = match (role, machine.cpu.vendor.as_str(), group.generation) {
            (Role::RootPort, "AuthenticAMD", _) => [0x1022, 0x1483],
            (Role::RootPort, "ARM", _) => [0x10de, 0x22b2],
            (Role::RootPort, ..) => [0x8086, 0x352a],
            (.., ..=3) => [0x10b5, 0x8764],
            (.., 4) => [0x1000, 0xc010],
            (.., 6) => [0x15b3, 0x197d],
            _ => [0x1000, 0xc030],
        };
        let bridge = device_of(group, id, role, parent, [vendor, device, vendor, 0], 0x060400);
        match role {
            Role::RootPort => PciDevice { max_generation: root_generation, generation: root_generation, ..bridge },
            Role::SwitchUpstream => PciDevice { generation: root_generation, ..bridge },
            _ => bridge,
        }
    };
    let switch = group.root.filter(|_| group.switch).and_then(|root| {
        let port = add(bridge(root, Role::RootPort, None));
        add(bridge(BusId { bus: root.bus + 1, device: 0, function: 0, ..root }, Role::SwitchUpstream, port))
    });
    // The functions of one card share a port.
    let mut ports: Vec<(u8, Option<usize>)> = Vec::new();
    for mut device in endpoints(machine, group) {
        if let Some(root) = group.root {
            if ports.iter().all(|(bus, _)| *bus != device.id.bus) {
                let slot = ports.len() as u8;
                let port = match switch {
                    Some(_) => bridge(
                        BusId { bus: root.bus + 2, device: slot, function: 0, ..root },
                        Role::SwitchDownstream,
                        switch,
                    ),
                    None => bridge(BusId { device: root.device + slot, ..root }, Role::RootPort, None),
                };
                ports.push((device.id.bus, add(port)));
            }
            device.parent = ports.iter().find(|(bus, _)| *bus == device.id.bus).and_then(|(_, port)| *port);
        }
        if switch.is_none() {
            device.generation = device.generation.min(root_generation);
        }
        add(device);
    }
}

fn device_of(group: &PciGroup, id: BusId, role: Role, parent: Option<usize>, ids: [u16; 4], class: u32) -> PciDevice {
    let (numa, generation) = (group.numa, group.generation);
    PciDevice { id, role, parent, numa, ids, class, max_generation: generation, max_width: 16, generation, width: 16 }
}

fn endpoints(machine: &Machine, group: &PciGroup) -> Vec<PciDevice> {
    let endpoint = |id, role, ids, class, max_generation: u8, width| PciDevice {
        max_generation,
        generation: max_generation.min(group.generation),
        max_width: width,
        width,
        ..device_of(group, id, role, None, ids, class)
    };
    let model = &machine.gpu;
    let gpu_class = if model.geforce { 0x030000 } else { 0x030200 };
    let gpu_ids = [0x10de, model.device_id, 0x10de, model.subsystem_id];
    let gpus = group.gpus.iter().map(|&id| endpoint(id, Role::Gpu, gpu_ids, gpu_class, model.pcie_gen, 16));
    let switch_ids = [0x10de, if model.compute[0] < 9 { 0x1af1 } else { 0x22a3 }, 0x10de, 0x1796];
    let switches = group.nvswitches.iter().map(|&id| endpoint(id, Role::NvSwitch, switch_ids, 0x068000, 3, 2));
    let nics = group.nics.iter().flat_map(|nic| {
        let (vendor, device, class) = match (nic.kind, nic.gbit) {
            (NicKind::Slingshot, _) => (0x17db, 0x0501, 0x020000),
            (NicKind::Roce, _) => (0x15b3, 0x101e, 0x020000),
            (_, 800..) => (0x15b3, 0x1023, 0x020700),
            (NicKind::SwitchManagement, _) | (_, 400..) => (0x15b3, 0x1021, 0x020700),
            _ => (0x15b3, 0x101b, 0x020700),
        };
        let width = if nic.kind == NicKind::SwitchManagement { 2 } else { 16 };
        let ids = [vendor, nic.device_id.unwrap_or(device), vendor, 0x0073];
        nic.functions().map(move |id| endpoint(id, Role::Nic, ids, class, group.generation, width))
    });
    let direct_ids = [0x15b3, 0x2100, 0x15b3, 0x0073];
    let direct = group.data_direct.iter().map(|it| endpoint(it.bus, Role::DataDirect, direct_ids, 0x080100, 6, 16));
    let mut all: Vec<_> = gpus.chain(switches).chain(nics).chain(direct).collect();
    all.sort_by_key(|device| device.id);
    all
}

impl Node {
    /// The upstream port of the switch that `device` is on.
    pub fn switch_above(&self, device: usize) -> Option<usize> {
        switch_above(&self.pci, device)
    }

    /// The devices whose links lead from `device` to the CPU.
    pub fn uplinks(&self, device: usize) -> impl Iterator<Item = usize> + use<> {
        [device].into_iter().chain(self.switch_above(device))
    }

    pub fn raw_rate_to_cpu(&self, device: usize) -> f64 {
        self.uplinks(device).map(|link| self.pci[link].raw_rate()).fold(f64::MAX, f64::min)
    }

    /// The generation that the link shows now.
    pub fn current_generation(&self, gpu: usize) -> u8 {
        let trained = self.gpu_device(gpu).generation;
        match self.machine.gpu.idle_pcie_gen {
            Some(idle) if !self.is_working(gpu) && self.users(gpu).is_empty() => idle.min(trained),
            _ => trained,
        }
    }

    pub fn socket(&self, numa: usize) -> usize {
        numa * self.machine.cpu.sockets / self.machine.cpu.numa.len()
    }
}
