//! How long a launch takes, as far as this rank's node can tell. The slowest rank decides.

use std::collections::BTreeMap;

use super::comm::Comm;
use super::efficiency::{self, GIB, Pattern};
use super::operation::{Function, Shape};
use super::plan::{Plan, Rail, Transport};
use crate::node::Place;
use crate::process::node;
use crate::spec::{Kind, Only, Path};

/// Shares of the raw rates, from the published figures.
const PCIE_P2P: f64 = 0.74;
const SHARED_MEMORY: f64 = 0.45;
const RDMA: f64 = 0.93;
const RDMA_ON_PCIE: f64 = 0.85;
/// Through host memory, of the GPU's link.
const RDMA_STAGED: f64 = 0.5;
const SOCKET_RATE: f64 = 2.4e9;
const CHANNEL_RATE: f64 = 24e9;
/// What filling and draining the pipeline adds to a message well above this size.
const PIPELINE: (f64, f64) = (110e-6, 4e6);

/// A launch's seconds, by what they depend on.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    inside: f64,
    network: f64,
    fixed: f64,
    /// The part of the fixed time that the network adds.
    latency: f64,
    /// Every hop within the node goes through its adapters.
    inside_is_network: bool,
}

impl Cost {
    pub fn seconds(&self) -> f64 {
        self.fixed + self.latency + self.inside.max(self.network)
    }

    pub fn slowed(self, path: Option<Path>, only: Option<Only>, factor: f64) -> Self {
        let Self { inside, network, fixed, latency, .. } = self;
        let both = Self { inside: inside / factor, network: network / factor, ..self };
        match path {
            _ if only == Some(Only::Latency) => Self { latency: latency / factor, ..self },
            Some(Path::RemoteNvlink) => both,
            Some(Path::Peer) => Self { inside: inside / factor, ..self },
            Some(Path::Net | Path::Nic) if self.inside_is_network => both,
            Some(Path::Net | Path::Nic) => Self { network: network / factor, ..self },
            _ => Self { fixed: fixed / factor, latency: latency / factor, ..both },
        }
    }
}

/// What one NVLink carries for a collective, in bytes a second, once its pipeline is full.
#[derive(Clone, Copy)]
struct Nvlink(f64);

impl Nvlink {
    /// A rank sends `bus_share` times the `whole` buffer. The published figures include the fixed cost, so it is
    /// taken out here.
    fn new(comm: &Comm, pattern: Pattern, whole: f64, bus_share: f64) -> Self {
        let (node, plan, bytes) = (node(), &comm.plan, whole.max(GIB));
        let ranks = if plan.is_mnnvl { comm.members.len() } else { plan.local.count() };
        if node.machine.nvlink.is_none() {
            return Self(0.0);
        }
        let links = node.links_toward(comm.gpu(), plan.local).max(1) as f64;
        let share = efficiency::share(node.machine.gpu.architecture, pattern, ranks, bytes);
        let seconds = bytes * bus_share / (links * node.link_rate() * share) - fixed_cost(plan, ranks, bytes);
        Self(bytes * bus_share / seconds / links)
    }

    fn exchanging(comm: &Comm, shapes: &[Shape]) -> Self {
        let parts = |function| shapes.iter().filter(move |shape| shape.function == function);
        let [sends, receives] = [Function::Send, Function::Recv].map(|function| parts(function).count());
        let whole =
            parts(if sends < receives { Function::Recv } else { Function::Send }).map(Shape::bytes).sum::<u64>();
        match sends.max(receives) as f64 {
            ..2.0 => Self::new(comm, Pattern::SendRecv, whole as f64, 1.0),
            parts => Self::new(comm, Pattern::AllToAll, whole as f64, (parts - 1.0) / parts),
        }
    }

    fn rate(self, links: usize) -> f64 {
        self.0 * links as f64
    }
}

fn rail_rate(plan: &Plan, gpu: usize, rail: Rail) -> f64 {
    let node = node();
    let Some(port) = rail.port else {
        return if plan.network.interface.gbit == 0 {
            SOCKET_RATE
        } else {
            SOCKET_RATE.min(f64::from(plan.network.interface.gbit) * 0.1e9)
        };
    };
    let to_nic =
        if turns_in_switch(gpu, rail) { node.pci[port.pci].raw_rate() } else { node.raw_rate_to_cpu(port.pci) };
    (f64::from(port.nic.wire_gbit()) * 0.125e9 * RDMA).min(to_nic * RDMA_ON_PCIE).min(feed_rate(gpu, rail))
}

/// With GPUDirect, traffic between a GPU and a NIC on one switch spares the link to the CPU, unless ACS redirects it.
fn turns_in_switch(gpu: usize, rail: Rail) -> bool {
    let node = node();
    let is_beside = rail.port.is_some_and(|port| node.share_a_switch(node.gpus[gpu].pci, port.pci));
    rail.is_direct && is_beside && !node.gpu_has(gpu, Kind::Acs)
}

/// What the GPU's own links can give the network.
fn feed_rate(gpu: usize, rail: Rail) -> f64 {
    let raw = if turns_in_switch(gpu, rail) { node().gpu_device(gpu).raw_rate() } else { node().raw_rate_to_host(gpu) };
    raw * if rail.is_direct { RDMA_ON_PCIE } else { RDMA_STAGED }
}

/// Channels are spread evenly over the wires, so the slowest sets the pace for all. A ring leaves through the GPU
/// that serves its wire best.
fn network_rate(plan: &Plan) -> f64 {
    let mut rails = BTreeMap::<Option<&str>, f64>::new();
    for &(gpu, rail) in &plan.exits {
        let best = rails.entry(rail.port.map(|port| port.nic.wire())).or_default();
        *best = best.max(rail_rate(plan, gpu, rail));
    }
    let slowest = rails.values().copied().fold(f64::MAX, f64::min);
    (slowest * rails.len() as f64).min(plan.ring.iter().map(|&(gpu, rail)| feed_rate(gpu, rail)).sum())
}

/// The ranks on one GPU share its memory.
fn shared_gpu_rate(plan: &Plan) -> f64 {
    node().machine.gpu.local_copy_gb_s * 1e9 / plan.local_ranks.div_ceil(plan.local.count()) as f64
}

fn hop_rate(plan: &Plan, nvlink: Nvlink, from: usize, to: usize, transport: Transport) -> f64 {
    let node = node();
    let (a, b) = (node.gpus[from].pci, node.gpus[to].pci);
    match transport {
        Transport::SameGpu => shared_gpu_rate(plan),
        Transport::Nvlink => nvlink.rate(node.links_between(from, to)),
        Transport::NvlinkRelayed => nvlink.rate(1),
        Transport::Pcie => {
            let is_redirected = node.share_a_switch(a, b) && node.gpu_has(from, Kind::Acs);
            node.route(Place::Gpu(from), Place::Gpu(to), true).rate_alone()
                * PCIE_P2P
                * if is_redirected { 0.5 } else { 1.0 }
        }
        Transport::SharedMemory => {
            let on_uplink =
                plan.hops().filter(|hop| hop.2 == transport && node.share_a_switch(a, node.gpus[hop.0].pci)).count();
            let raw = node.raw_rate_to_host(from).min(node.raw_rate_to_host(to)).min(126e9);
            raw * SHARED_MEMORY.min(0.8 / on_uplink.max(1) as f64)
        }
        Transport::Net => network_rate(plan) / plan.local.count() as f64,
    }
}

fn ring_rate(plan: &Plan, nvlink: Nvlink) -> f64 {
    let node = node();
    let slowest = |rates: &mut dyn Iterator<Item = f64>| rates.fold(f64::MAX, f64::min);
    match plan.hops().all(|hop| hop.2 == Transport::Nvlink) {
        _ if plan.local.count() == 1 && !plan.is_mnnvl => shared_gpu_rate(plan),
        // Several rings together use every link.
        true => slowest(&mut plan.local.iter().map(|gpu| nvlink.rate(node.links_toward(gpu, plan.local)))),
        false => slowest(&mut plan.hops().map(|(from, to, transport)| hop_rate(plan, nvlink, from, to, transport))),
    }
}

fn channel_limit(plan: &Plan) -> f64 {
    plan.channels as f64 * CHANNEL_RATE
}

fn network_latency(plan: &Plan) -> f64 {
    let per_hop = match plan.network.ports.is_empty() {
        _ if !plan.uses(Transport::Net) => 0.0,
        true => 45e-6,
        false => 7e-6,
    };
    per_hop * (plan.hosts as f64 + 1.0).log2()
}

fn fixed_cost(plan: &Plan, ranks: usize, bytes: f64) -> f64 {
    let latency = 6e-6 + 1.4e-6 * plan.local.count() as f64;
    latency + PIPELINE.0 * (ranks as f64 / 8.0).min(1.0) * bytes / (bytes + PIPELINE.1)
}

/// Each rank has a thread that polls the network, and the threads take turns where they outnumber the CPUs.
fn cpu_share(comm: &Comm) -> f64 {
    let ranks = comm.members.iter().filter(|member| member.node == node().host).count();
    (node().allowed_cpus() as f64 / ranks as f64).min(1.0)
}

pub fn cost(comm: &Comm, shapes: &[Shape]) -> Cost {
    let (plan, ranks) = (&comm.plan, comm.members.len() as f64);
    let mut cost = exchange_cost(comm, shapes);
    let mut total =
        shapes.iter().filter(|shape| shape.function == Function::Send).map(|shape| shape.bytes() as f64).sum();
    for shape in shapes.iter().filter(|shape| !shape.function.is_pairwise()) {
        let (name, bytes) = (shape.function.name(), shape.bytes() as f64);
        if ranks == 1.0 {
            cost.inside += bytes / (node().machine.gpu.local_copy_gb_s * 1e9);
            continue;
        }
        let (pattern, whole, bus_share) = match shape.function {
            Function::AllReduce => (Pattern::RingReduce, bytes, 2.0 * (ranks - 1.0) / ranks),
            Function::AllGather | Function::ReduceScatter => (Pattern::Gather, bytes * ranks, (ranks - 1.0) / ranks),
            _ => (Pattern::RingReduce, bytes, 1.0),
        };
        let on_bus = whole * bus_share;
        let allows = |algorithm| shape.function == Function::AllReduce && plan.algorithms.allows(name, algorithm);
        let mut speed = if plan.protocols.allows(name, "simple") {
            1.0
        } else if plan.protocols.allows(name, "ll128") {
            0.92
        } else {
            0.35
        };
        if allows("tree") && !allows("ring") && !allows("nvls") {
            speed *= 0.8;
        }
        let ring = Nvlink::new(comm, pattern, whole, bus_share);
        let mut inside = ring_rate(plan, ring).min(channel_limit(plan));
        if plan.has_nvls && allows("nvls") {
            inside *= Nvlink::new(comm, Pattern::NvlsReduce, whole, bus_share).rate(1) / ring.rate(1);
        }
        // A tree over two nodes sends less than the bus bandwidth formula assumes.
        let saving = if plan.hosts == 2 && plan.local.count() > 1 && allows("tree") { 1.2 } else { 1.0 };
        cost.inside += on_bus / inside / speed;
        if plan.hosts > 1 {
            cost.network += on_bus / speed / if plan.is_mnnvl { inside } else { network_rate(plan) * saving };
        }
        total += whole;
    }
    if plan.uses(Transport::Net) {
        cost.network /= cpu_share(comm);
    }
    Cost {
        fixed: if ranks == 1.0 { 3e-6 } else { fixed_cost(plan, comm.members.len(), total) },
        latency: network_latency(plan),
        inside_is_network: plan.local.count() > 1 && plan.hops().all(|hop| hop.2 == Transport::Net),
        ..cost
    }
}

/// Sends and receives. Direct NVLinks work side by side, and everything else shares the GPU's one way in and out.
fn exchange_cost(comm: &Comm, shapes: &[Shape]) -> Cost {
    let (node, plan, own) = (node(), &comm.plan, comm.members[comm.rank]);
    let nvlink = Nvlink::exchanging(comm, shapes);
    let mut cost = Cost::default();
    for function in [Function::Send, Function::Recv] {
        let (mut on_gpu, mut on_nvlink, mut on_bus, mut on_network) = (0.0, 0.0f64, 0.0, 0.0);
        for shape in shapes.iter().filter(|shape| shape.function == function) {
            let (other, bytes) = (&comm.members[shape.peer], shape.bytes() as f64);
            let is_remote = other.host_id != own.host_id;
            let transport = plan.transport(own.gpu, other, own.host_id);
            let rate = || {
                hop_rate(plan, nvlink, own.gpu, if is_remote { own.gpu } else { other.gpu }, transport)
                    .min(channel_limit(plan))
            };
            match transport {
                _ if shape.peer == comm.rank => on_gpu += bytes / (node.machine.gpu.local_copy_gb_s * 1e9),
                Transport::Nvlink if node.machine.has_nvswitch() => on_nvlink += bytes / rate(),
                Transport::Nvlink | Transport::NvlinkRelayed => on_nvlink = on_nvlink.max(bytes / rate()),
                Transport::Net => on_network += bytes / rate(),
                _ => on_bus += bytes / rate(),
            }
        }
        cost.inside = cost.inside.max(on_gpu).max(on_nvlink).max(on_bus);
        cost.network = cost.network.max(on_network);
    }
    cost
}
