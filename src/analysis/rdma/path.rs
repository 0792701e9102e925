//! The links between an adapter and the memory that it moves, and the rate that they allow.

use itertools::Itertools;

use crate::analysis::adapters::shared_bridges;
use crate::analysis::{Hop, Speed};
use crate::model::{BusId, Facts, PciDevice, PcieLink, RdmaRoute, Sourced};
use crate::text::rate;

/// The share of a PCIe link that is left for data, after the packets' headers.
const PCIE_PAYLOAD: f64 = 0.82;

pub struct Path {
    port_gbit_s: f64,
    /// Each with its one-way rate in GB/s.
    hops: Vec<(Hop, Option<f64>)>,
    /// For GPU memory: the traffic may pass through a CPU.
    pub is_far: bool,
    /// The memory is known to be on the adapter's own NUMA node.
    pub is_placed: bool,
    /// Which member of a bond carries a connection is not fabcheck's choice, so only one member's rate is expected.
    pub is_bond: bool,
    /// No measurement of so fast a port is published.
    pub lacks_figures: bool,
    /// Only adapters of one model are twins.
    pub model: Option<u16>,
}

/// The path from the route's first port. `None` for a software adapter, which has no links to judge it by.
pub fn of(speed: &Speed, route: &RdmaRoute, data_direct: Option<BusId>) -> Option<Path> {
    let facts = &speed.node.facts;
    let (nic, in_vm) = (facts.nic(&route.from)?, facts.in_virtual_machine());
    let (function, port_gbit_s) = (data_direct.filter(|_| route.gpu.is_some()).or(nic.wire_owner())?, nic.rate_gbit_s?);
    let gpu = route.gpu.and_then(|gpu| facts.gpu(gpu)?.bus_id);
    // A VM's bridges are invented.
    let shared = if in_vm { 0 } else { shared_bridges(facts, gpu, Some(function)) };
    let below_the_turn = |device| {
        let path = facts.pci_path(device);
        let own = if in_vm { 1 } else { path.len().saturating_sub(shared) };
        path.into_iter()
            .take(own)
            .enumerate()
            .map(|(place, device)| link(facts, device, place > 1 || function.function > 0))
    };
    let mut hops = below_the_turn(function).collect_vec();
    let numa_node = facts.pci_device(function).and_then(|device| device.numa_node);
    if shared == 0 {
        // Nothing reports a CPU's capacity, so two links at full rate are assumed, as for copies.
        let own = hops.first().and_then(|&(_, gbps)| gbps);
        hops.push((Hop::Cpu(numa_node), own.map(|gbps| if in_vm { gbps } else { 2.0 * gbps })));
        hops.extend(route.gpu.map(|gpu| (Hop::GpuLink(gpu), speed.links.host_gbps(gpu))));
    } else {
        hops.extend(gpu.into_iter().flat_map(below_the_turn));
    }
    let is_far = route.gpu.is_some() && shared == 0;
    let is_placed = !in_vm
        && match route.gpu.and_then(|gpu| facts.gpu(gpu)).filter(|_| is_far) {
            Some(gpu) => numa_node.is_some() && gpu.numa_node == numa_node,
            None => numa_node.is_some() || facts.system.iter().all(|system| system.numa_nodes.len() < 2),
        };
    let is_bond = nic.bond_gbit_s.is_some();
    let model = nic.bus_id.and_then(|bus_id| facts.pci_device(bus_id)?.device);
    (port_gbit_s > 0.0).then_some(Path {
        port_gbit_s,
        hops,
        is_far,
        is_placed,
        is_bond,
        lacks_figures: port_gbit_s > 400.0,
        model,
    })
}

/// A device's own link counts at its best. A link whose fault another part is named for counts as it trained: that of a
/// bridge further up, and that of a card's later functions, which share the first one's.
fn link(facts: &Facts, device: &Sourced<PciDevice>, as_trained: bool) -> (Hop, Option<f64>) {
    let states = facts.pci_states.iter().filter(|state| as_trained && state.bus_id == device.bus_id);
    let trained = states.filter_map(|state| state.link).map(PcieLink::gbps).reduce(f64::max).filter(|&gbps| gbps > 0.0);
    let best = device.max_link.map(PcieLink::gbps).filter(|&gbps| gbps > 0.0);
    (Hop::Bridge(BusId { function: 0, ..device.bus_id }), trained.or(best))
}

impl Path {
    pub fn hops(&self) -> impl Iterator<Item = Hop> {
        self.hops.iter().map(|&(hop, _)| hop)
    }

    /// Gives the lesser of the port's rate and its narrowest link's, in GB/s, and how it comes about. `flows` tells how
    /// many share a hop.
    pub fn rate(&self, flows: impl Fn(Hop) -> usize) -> (f64, String) {
        let shares =
            self.hops.iter().filter_map(|&(hop, gbps)| Some((gbps? * PCIE_PAYLOAD / flows(hop).max(1) as f64, hop)));
        match shares.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|&(gbps, _)| gbps < self.port_gbit_s / 8.0) {
            Some((gbps, hop)) if flows(hop) > 1 => (gbps, format!("its {} GB/s share of PCIe", rate(gbps))),
            Some((gbps, _)) => (gbps, format!("the {} GB/s that its PCIe path carries", rate(gbps))),
            None if self.is_bond => (self.port_gbit_s / 8.0, format!("one bonded port of {} Gb/s", self.port_gbit_s)),
            None => (self.port_gbit_s / 8.0, format!("{} Gb/s", self.port_gbit_s)),
        }
    }
}
