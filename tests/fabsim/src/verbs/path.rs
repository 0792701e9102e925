//! The way between two ports: its faults, its links and what each can carry.

use super::directory::RegionRecord;
use crate::node::{LOSSY_SPEED, Node, Port};
use crate::spec::{BusId, Fault, Gpus, Kind, NicKind, Path, mix};

/// Shares of the port's rate: 97 of 100 and 194 of 200 Gb/s, and 368 of 400 on one queue pair.
const WIRE_EFFICIENCY: f64 = 0.97;
const ONE_PAIR_EFFICIENCY: f64 = 0.92;
const PCIE_EFFICIENCY: f64 = 0.85;
/// 216 against 384 Gb/s.
const REDIRECTED_SPEED: f64 = 0.56;
/// 92 against 193 Gb/s.
const OTHER_SOCKET_SPEED: f64 = 0.48;

/// One direction of something that requests share, by a hash of what it is, and its bytes a second.
pub type Link = (u64, f64);

enum Medium {
    Wire,
    Loopback,
    Pcie,
    C2c,
}

#[derive(Clone, Copy)]
pub struct End {
    pub node: &'static Node,
    pub port: &'static Port,
}

impl End {
    fn shares_wire_with(self, other: Self) -> bool {
        self.node.host == other.node.host && self.port.nic.wire() == other.port.nic.wire()
    }

    /// Whether the two are on one network. The front end has its own, and ports that steer NVSwitches have none.
    pub fn leads_to(self, other: Self) -> bool {
        let network = |end: Self| (end.port.nic.kind, end.node.machine.is_for_data(&end.port.nic));
        let is_isolated = self.port.nic.wire() != other.port.nic.wire()
            && [self, other].iter().any(|end| end.node.wire_has(end.port, Kind::IsolatedRails));
        let is_cabled = network(self) == network(other) && self.port.nic.kind != NicKind::SwitchManagement;
        self.port.up && other.port.up && (self.shares_wire_with(other) || (is_cabled && !is_isolated))
    }

    /// Of one member, where it is a bond.
    fn port_rate(self) -> f64 {
        f64::from(self.port.nic.gbit) * 0.125e9
    }

    fn link(self, medium: Medium, which: u64, is_outward: bool, rate: f64) -> Link {
        (mix(&[self.node.host.into(), medium as u64, which, is_outward.into()]), rate)
    }

    /// The queue pairs of a burst take a bond's members in turn.
    fn wire_link(self, medium: Medium, turn: usize, is_outward: bool) -> Link {
        let owner = self.node.ports.iter().find(|port| port.nic.name == self.port.nic.wire()).unwrap_or(self.port);
        let member = turn % self.port.nic.members.len().max(1);
        self.link(medium, (owner.index << 8 | member) as u64, is_outward, self.port_rate() * WIRE_EFFICIENCY)
    }

    /// Adds the links between the adapter and `region`, and returns the share of their speed that this way keeps.
    fn add_memory_links(self, links: &mut Vec<Link>, region: &RegionRecord, is_source: bool) -> f64 {
        let node = self.node;
        let adapter = node.data_direct(self.port).filter(|_| region.is_data_direct).unwrap_or(self.port.pci);
        // The functions of one card share its link.
        let pcie = |device: usize, up| {
            let card = BusId { function: 0, ..node.pci[device].id };
            self.link(Medium::Pcie, card.number(), up, node.pci[device].raw_rate() * PCIE_EFFICIENCY)
        };
        let gpu = region.gpu.iter().next();
        let hops = if gpu.is_some_and(|gpu| node.share_a_switch(node.gpus[gpu].pci, adapter)) { 1 } else { 2 };
        links.extend(node.uplinks(adapter).take(hops).map(|device| pcie(device, !is_source)));
        let Some(gpu) = gpu else { return 1.0 };
        if node.machine.gpu.c2c_links > 0 && !region.is_data_direct {
            links.push(self.link(Medium::C2c, gpu as u64, is_source, node.raw_rate_to_host(gpu) * PCIE_EFFICIENCY));
        } else {
            links.extend(node.uplinks(node.gpus[gpu].pci).take(hops).map(|device| pcie(device, is_source)));
        }
        let socket = |device: usize| node.pci[device].numa.map(|numa| node.socket(numa));
        match socket(adapter).zip(socket(node.gpus[gpu].pci)) {
            Some((a, b)) if a != b => OTHER_SOCKET_SPEED,
            _ if node.gpu_has(gpu, Kind::Acs) => REDIRECTED_SPEED,
            _ => 1.0,
        }
    }
}

/// Rates are bytes a second.
#[derive(Default)]
pub struct Route {
    pub links: Vec<Link>,
    /// What one queue pair can reach.
    pub limit: f64,
    /// Scales its share of the links.
    pub speed: f64,
}

/// The port that requests, and the one that answers.
#[derive(Clone, Copy)]
pub struct Connection(pub [End; 2]);

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        let name = |end: End| (end.node.host, end.port.index);
        self.0.map(name) == other.0.map(name)
    }
}

impl Connection {
    /// Traffic between the functions of one port stays inside the adapter.
    pub fn is_loopback(self) -> bool {
        self.0[0].shares_wire_with(self.0[1])
    }

    pub fn cable_has(self, kind: Kind) -> bool {
        !self.is_loopback() && self.0.iter().any(|end| end.node.wire_has(end.port, kind))
    }

    /// From a post to the completion of a small request.
    pub fn latency_seconds(self) -> f64 {
        match self.0[0].port.is_roce() {
            _ if self.is_loopback() => 2e-6,
            false => 2.8e-6,
            true => 3.6e-6,
        }
    }

    /// `regions` are the requester's and the other end's.
    pub fn route(self, regions: [&RegionRecord; 2], is_read: bool, turn: usize) -> Route {
        let (from, to) = if is_read { (1, 0) } else { (0, 1) };
        let mut links = match self.is_loopback() {
            true => vec![self.0[0].wire_link(Medium::Loopback, turn, true)],
            false => {
                vec![self.0[from].wire_link(Medium::Wire, turn, true), self.0[to].wire_link(Medium::Wire, turn, false)]
            }
        };
        let speeds = [from, to].map(|end| self.0[end].add_memory_links(&mut links, regions[end], end == from));
        let speed = speeds[0].min(speeds[1]) * if self.cable_has(Kind::PacketLoss) { LOSSY_SPEED } else { 1.0 };
        Route { links, limit: self.0[0].port_rate().min(self.0[1].port_rate()) * ONE_PAIR_EFFICIENCY, speed }
    }

    fn nodes(self) -> impl Iterator<Item = &'static Node> {
        let [own, far] = self.0.map(|end| end.node);
        [own].into_iter().chain((far.host != own.host).then_some(far))
    }

    /// The faults of `node` that are in force on this path, where it carries the memory of `gpus`.
    fn faults(self, node: &'static Node, kind: Kind, gpus: Gpus) -> impl Iterator<Item = (usize, &'static Fault)> {
        node.faults_in_force(kind).filter(move |(_, fault)| {
            let is_named = self.0.iter().any(|end| end.node.host == node.host && node.names_wire(fault, end.port));
            let is_crossed = fault.path == Some(Path::Nic) || (fault.path == Some(Path::Net) && !self.is_loopback());
            is_crossed && !fault.is_for_some_calls() && (is_named || fault.hits(gpus))
        })
    }

    pub fn corrupts(self, gpus: Gpus) -> bool {
        self.nodes().any(|node| self.faults(node, Kind::Corrupt, gpus).next().is_some())
    }

    /// What the `slow` faults leave of the speed. It counts one interval against their `times`.
    pub fn speed_of_burst(self, gpus: Gpus) -> f64 {
        let on_node = |node: &'static Node| {
            let faults = self.faults(node, Kind::Slow, gpus);
            let faults = faults.filter(|(index, fault)| fault.times.is_none() || node.count_interval(*index, None));
            faults.filter_map(|(_, fault)| fault.factor).reduce(|a, b| a * b)
        };
        self.nodes().filter_map(on_node).reduce(f64::min).unwrap_or(1.0)
    }
}
