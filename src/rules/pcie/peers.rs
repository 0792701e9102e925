//! Which devices send to each other over PCIe. Only that traffic suffers from ACS and the IOMMU.

use itertools::Itertools;

use crate::analysis::GpuModel;
use crate::analysis::adapters::data_ports;
use crate::model::{BusId, FarEnd, Gpu, TrafficPath};
use crate::rules::Scope;

pub struct Peers {
    pub gpu: BusId,
    pub other: BusId,
    /// `Peer` for two GPUs, `Net` for a GPU and a network adapter.
    pub path: TrafficPath,
}

/// Why the platform needs ACS and the IOMMU, if it does.
pub fn needs_isolation(scope: &Scope) -> Option<&'static str> {
    if scope.facts.in_virtual_machine() {
        return Some("it is the host's to set in a virtual machine");
    }
    scope.facts.gpus.iter().any(|gpu| GpuModel::of(gpu).on_c2c).then_some("Grace systems need it on")
}

/// Pairs of GPUs come first.
pub fn over_pcie(scope: &Scope) -> Vec<Peers> {
    let gpu_pairs =
        scope.gpus.iter().cartesian_product(&scope.gpus).filter(|(a, b)| a.id < b.id && use_pcie(scope, a, b));
    let gpu_pairs =
        gpu_pairs.filter_map(|(a, b)| Some(Peers { gpu: a.bus_id?, other: b.bus_id?, path: TrafficPath::Peer }));
    let mut nics = data_ports(scope.facts);
    nics.retain(|nic| nic.up == Some(true));
    // GPUDirect RDMA is not offered on desktop cards.
    let with_nics =
        scope.gpus.iter().filter(|gpu| GpuModel::of(gpu).data_centre != Some(false)).cartesian_product(nics);
    let with_nics =
        with_nics.filter_map(|(gpu, nic)| Some(Peers { gpu: gpu.bus_id?, other: nic.bus_id?, path: TrafficPath::Net }));
    gpu_pairs.chain(with_nics).collect()
}

fn use_pcie(scope: &Scope, a: &Gpu, b: &Gpu) -> bool {
    let mut links = scope.facts.states_of(a.id).flat_map(|state| &state.links).filter(|link| link.is_up());
    let over_nvlink = links.any(|link| link.far_end == FarEnd::Switch || link.far_bus_id == b.bus_id);
    let mut access = scope.facts.peer_access.iter();
    !over_nvlink && access.any(|access| access.allowed && (a.id, b.id) == (access.from.into(), access.to.into()))
}

pub fn traffic_name(path: TrafficPath) -> &'static str {
    if path == TrafficPath::Peer { "peer copies" } else { "GPUDirect RDMA" }
}

#[cfg(test)]
pub mod tests {
    use crate::model::{GpuIndex, PeerAccess};
    use crate::rules::status::testing::{Machine, bus};

    /// Two GPUs with no NVLinks, below one PCIe switch.
    pub fn pcie_peers() -> Machine {
        let mut machine = Machine::new(2);
        machine.device(bus(1, 2)).parent = Some(bus(0, 1));
        machine.node.facts.gpu_states.clear();
        machine.add(PeerAccess { from: GpuIndex(0), to: GpuIndex(1), allowed: true, ..PeerAccess::default() });
        machine
    }
}
