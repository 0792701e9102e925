//! GPUs and NICs under their switches and CPUs, as NCCL sees them: a switch's ports are one node, and root ports none.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::{BusId, Facts, FarEnd, Gpu, GpuId, Nic, PciDevice, PcieLink};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct PciTree {
    pub roots: Vec<Root>,
}

/// One NUMA node.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Root {
    pub numa_node: Option<u32>,
    pub cpus: Option<String>,
    pub children: Vec<Branch>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Gpu,
    Nic,
    /// A device that a file lists without saying what it is.
    #[default]
    Other,
    Switch,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Branch {
    pub role: Role,
    pub bus_id: Option<BusId>,
    /// `GPU3`, `mlx5_2`.
    pub name: String,
    pub model: Option<String>,
    /// The best link to its parent.
    pub link: Option<PcieLink>,
    #[serde(skip)]
    pub ids: PciIds,
    #[serde(skip)]
    pub nvlinks: NvLinks,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Branch>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PciIds {
    pub class: Option<u32>,
    pub vendor: Option<u16>,
    pub device: Option<u16>,
    pub subsystem_vendor: Option<u16>,
    pub subsystem_device: Option<u16>,
}

/// Counts of the links that were up when last seen.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NvLinks {
    pub to_switches: u32,
    pub to_gpus: BTreeMap<BusId, u32>,
}

/// A GPU or NIC with its place in the tree.
pub struct Leaf<'a> {
    pub device: &'a Branch,
    pub root: &'a Root,
    /// From the CPU down.
    pub switches: Vec<&'a Branch>,
}

impl BusId {
    /// By custom, the domain of switches that exist only in a topology file.
    pub const INVENTED_DOMAIN: u32 = 0xffff;
}

impl PciTree {
    pub fn of(facts: &Facts) -> Self {
        let mut tree = Self::default();
        for (leaf, numa_node) in gpus(facts).chain(nics(facts)).sorted_by_key(|(leaf, _)| leaf.bus_id) {
            let path = leaf.bus_id.map(|id| facts.pci_path(id)).unwrap_or_default();
            let numa_node = path.iter().find_map(|device| device.numa_node).or(numa_node);
            let mut siblings = &mut tree.root(facts, numa_node).children;
            for switch in path.iter().step_by(2).skip(1).rev() {
                let new = || Branch { role: Role::Switch, ..on_the_bus(facts, Some(switch.bus_id)) };
                siblings = &mut find_or_add(siblings, |known| known.bus_id == Some(switch.bus_id), new).children;
            }
            siblings.push(leaf);
        }
        tree.roots.sort_by_key(|root| root.numa_node);
        tree
    }

    fn root(&mut self, facts: &Facts, numa_node: Option<u32>) -> &mut Root {
        let node = facts.system.iter().flat_map(|system| &system.numa_nodes).find(|node| Some(node.id) == numa_node);
        let new = || Root { numa_node, cpus: node.map(|node| node.cpus.clone()), children: Vec::new() };
        find_or_add(&mut self.roots, |root| root.numa_node == numa_node, new)
    }

    /// GPUs first, then NICs, each in the order of their numbers.
    pub fn leaves(&self) -> Vec<Leaf<'_>> {
        fn collect<'a>(root: &'a Root, branches: &'a [Branch], switches: &[&'a Branch], leaves: &mut Vec<Leaf<'a>>) {
            for branch in branches {
                match branch.role {
                    Role::Switch => collect(root, &branch.children, &[switches, &[branch]].concat(), leaves),
                    _ => leaves.push(Leaf { device: branch, root, switches: switches.to_vec() }),
                }
            }
        }
        let mut leaves = Vec::new();
        self.roots.iter().for_each(|root| collect(root, &root.children, &[], &mut leaves));
        leaves.sort_by_key(|leaf| (leaf.device.role, leaf.device.name.len(), &leaf.device.name));
        leaves
    }

    /// No GPU or NIC is behind a switch, as in a VM that hides the host's layout.
    pub fn is_flat(&self) -> bool {
        self.roots.iter().flat_map(|root| &root.children).all(|branch| branch.role != Role::Switch)
    }

    /// Numbers the devices that have no name, in the tree's order.
    pub fn name_the_rest(&mut self) {
        fn name(branches: &mut [Branch], counts: &mut BTreeMap<Role, u32>) {
            for branch in branches {
                let count = counts.entry(branch.role).or_default();
                match branch.role {
                    _ if !branch.name.is_empty() => {}
                    Role::Gpu => branch.name = format!("GPU{count}"),
                    Role::Nic => branch.name = format!("NIC{count}"),
                    Role::Other => branch.name = format!("DEV{count}"),
                    Role::Switch => {}
                }
                *count += 1;
                name(&mut branch.children, counts);
            }
        }
        let mut counts = BTreeMap::new();
        self.roots.iter_mut().for_each(|root| name(&mut root.children, &mut counts));
    }
}

impl Leaf<'_> {
    /// `NV18`, `PIX`, `PXB`, `PHB` or `SYS`.
    pub fn path_to(&self, other: &Leaf) -> String {
        let (own, theirs) = (&self.device.nvlinks, &other.device.nvlinks);
        let direct = other.device.bus_id.and_then(|id| own.to_gpus.get(&id)).copied().unwrap_or(0);
        let same = |a: Option<&Branch>, b: Option<&Branch>| a.zip(b).is_some_and(|(a, b)| std::ptr::eq(a, b));
        match direct + own.to_switches.min(theirs.to_switches) {
            0 if same(self.nearest_switch(), other.nearest_switch()) => "PIX".into(),
            0 if same(self.switches.first().copied(), other.switches.first().copied()) => "PXB".into(),
            0 if std::ptr::eq(self.root, other.root) => "PHB".into(),
            0 => "SYS".into(),
            links => format!("NV{links}"),
        }
    }

    /// Some Broadcom switches show as two levels, which NCCL takes for one.
    fn nearest_switch(&self) -> Option<&Branch> {
        let broadcom = |switch: &Branch| {
            let ids = switch.ids;
            let ours = ids.vendor == Some(0x1000) && ids.subsystem_vendor == Some(0x1000);
            ids.device.zip(ids.subsystem_device.map(|id| id >> 12)).filter(|_| ours)
        };
        match self.switches[..] {
            [.., upper, lower]
                if matches!(
                    (broadcom(upper), broadcom(lower)),
                    (Some((0xc010, 0xa)), Some((0xc010, 0xa))) | (Some((0xc030, 0)), Some((0xc030, 1)))
                ) =>
            {
                Some(upper)
            }
            _ => self.switches.last().copied(),
        }
    }
}

fn find_or_add<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
    let index = items.iter().position(wanted).unwrap_or_else(|| {
        items.push(new());
        items.len() - 1
    });
    &mut items[index]
}

fn on_the_bus(facts: &Facts, bus_id: Option<BusId>) -> Branch {
    let Some(device) = bus_id.and_then(|id| facts.pci_device(id)) else {
        return Branch { bus_id, ..Branch::default() };
    };
    let port = device.parent.and_then(|id| facts.pci_device(id)?.max_link);
    let link = device.max_link.map(|own| port.map_or(own, |port| own.meet(port)));
    let PciDevice { class, vendor, device, subsystem_vendor, subsystem_device, .. } = device.fact;
    let ids = PciIds { class, vendor, device, subsystem_vendor, subsystem_device };
    Branch { bus_id, link, ids, ..Branch::default() }
}

/// Each with its NUMA node. GPUs that sysfs shows and NVML does not are there too, as on a host that passes them through.
fn gpus(facts: &Facts) -> impl Iterator<Item = (Branch, Option<u32>)> {
    let known = facts.gpus.iter().map(|gpu| gpu.fact.clone());
    let unknown = facts.pci.iter().filter(|device| device.is_gpu() && facts.gpu(GpuId::Bus(device.bus_id)).is_none());
    let unknown =
        unknown.map(|device| Gpu { id: GpuId::Bus(device.bus_id), bus_id: Some(device.bus_id), ..Gpu::default() });
    known.chain(unknown).map(|gpu| {
        let name = match gpu.id {
            GpuId::Index(index) => format!("GPU{index}"),
            GpuId::Bus(_) => "GPU".into(),
        };
        let branch = on_the_bus(facts, gpu.bus_id);
        let (link, nvlinks) = (branch.link.or(gpu.pcie_max), nvlinks(facts, gpu.id));
        (Branch { role: Role::Gpu, name, model: gpu.name, link, nvlinks, ..branch }, gpu.numa_node)
    })
}

fn nvlinks(facts: &Facts, gpu: GpuId) -> NvLinks {
    let mut counts = NvLinks::default();
    let sample = facts.states_of(gpu).rfind(|state| !state.links.is_empty());
    for link in sample.iter().flat_map(|state| &state.links).filter(|link| link.is_up()) {
        match (link.far_end, link.far_bus_id.filter(|&id| facts.gpu(GpuId::Bus(id)).is_some())) {
            (FarEnd::Switch, _) => counts.to_switches += 1,
            (_, Some(peer)) => *counts.to_gpus.entry(peer).or_default() += 1,
            _ => {}
        }
    }
    counts
}

fn nics(facts: &Facts) -> impl Iterator<Item = (Branch, Option<u32>)> {
    let adapters = facts.nics.iter().filter(|nic| !nic.management && nic.bus_id.is_some()).unique_by(|nic| nic.bus_id);
    adapters.map(|nic| {
        let latest = facts.nics.iter().rev().filter(|port| port.name == nic.name).unique_by(|port| port.port);
        let ports = latest.sorted_by_key(|port| port.port).filter_map(|port| state_of(port)).join(", ");
        let model = Some(format!("{} {ports}", nic.kind.name()).trim_end().to_owned());
        (Branch { role: Role::Nic, name: nic.name.clone(), model, ..on_the_bus(facts, nic.bus_id) }, None)
    })
}

/// A port that is down still reports a rate, which means nothing.
fn state_of(port: &Nic) -> Option<String> {
    if port.up == Some(false) { Some("down".into()) } else { port.wire_gbit_s().map(|rate| format!("{rate} Gb/s")) }
}
