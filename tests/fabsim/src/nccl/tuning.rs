//! Picks a collective's algorithm and protocol: the pair with the least latency plus size over bandwidth.
//!
//! The figures are those that NCCL 2.27 assumes, in µs and GB/s. They only decide the choice; `timing` has the speeds.

use super::operation::{Function, Shape};
use super::plan::{Plan, Transport};
use super::version;
use crate::process::node;
use crate::spec::Algorithm::{self, NVLS, NVLSTree, PAT, Ring, Tree};
use crate::spec::Protocol::{self, LL, LL128, Simple};

/// By protocol: what a call costs to begin with, and then a step of the tree and of the ring on each medium.
const START: [[f64; 3]; 2] = [[6.8, 14.0, 8.4], [6.6, 14.0, 8.4]];
const NVLINK_STEP: [[f64; 3]; 2] = [[0.6, 1.25, 4.0], [0.6, 1.9, 3.4]];
const PCIE_STEP: [[f64; 3]; 2] = [[1.0, 1.9, 4.0], [1.0, 2.5, 5.7]];
const NETWORK_STEP: [[f64; 3]; 2] = [[5.0, 8.5, 14.0], [2.7, 4.0, 14.0]];
const MULTICAST_START: f64 = 25.0;
/// By protocol, the tenths of its bandwidth that a tree keeps at each power of two from 64 B on.
const TREE_TENTHS: [[u8; 23]; 3] = [
    [10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10],
    [10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10],
    [9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9],
];

#[derive(Clone, Copy)]
pub struct Choice {
    pub algorithm: Algorithm,
    pub protocol: Protocol,
    pub microseconds: f64,
}

struct Candidate {
    function: Function,
    algorithm: Algorithm,
    protocol: Protocol,
    latency: f64,
    bandwidth: f64,
    is_fallback: bool,
}

pub struct Tuner {
    candidates: Vec<Candidate>,
    ranks: u64,
    /// From this size on, a plain ring across nodes has so many times its latency.
    plateau: (u64, f64),
}

/// The communicator as the model sees it. An NVLink clique is one node.
struct Layout {
    ranks: f64,
    nodes: f64,
    on_nvlink: bool,
    /// The bus bandwidths of the rings, of multicast and of the network, and the most that LL reaches.
    rings: f64,
    multicast: f64,
    network: f64,
    most_for_ll: f64,
    /// What the CPU takes to post a step to the network.
    posting: f64,
}

impl Layout {
    fn of(plan: &Plan, ranks: usize) -> Self {
        let (node, nodes) = (node(), plan.islands);
        let (generation, is_amd) = (node.machine.gpu.compute[0], node.machine.cpu.vendor == "AuthenticAMD");
        let on_nvlink = plan.hops().all(|hop| matches!(hop.2, Transport::Nvlink | Transport::NvlinkRelayed));
        let (per_link, per_head) = if generation >= 10 { (40.0, 90.0) } else { (20.0, 60.0) };
        let links = plan.local.iter().map(|gpu| node.links_toward(gpu, plan.local)).min().unwrap_or(0);
        let inside = if on_nvlink && links > 0 { links as f64 * per_link } else { 20.0 };
        let mut wires: Vec<_> = plan.ring.iter().filter_map(|(_, rail)| rail.port).map(|port| &port.nic).collect();
        wires.sort_by_key(|nic| nic.wire());
        wires.dedup_by_key(|nic| nic.wire());
        let network = wires.iter().map(|nic| f64::from(nic.wire_gbit()) * 0.12).sum::<f64>().max(1.2);
        let network = if nodes == 1 { f64::MAX } else { network };
        let most_for_ll = match (nodes, is_amd) {
            (1, _) => [39.0, 87.7, 141.0, 282.0][generation.clamp(7, 10) as usize - 7],
            (2, false) => 39.0,
            (2, true) => 22.5,
            (_, false) => 20.4,
            (_, true) => 19.0,
        };
        Self {
            ranks: ranks as f64,
            nodes: nodes as f64,
            on_nvlink,
            rings: if ranks == nodes { network } else { inside.min(network) },
            multicast: (inside * 8.0 / 9.0).min(per_head * (ranks / nodes) as f64),
            network,
            most_for_ll,
            posting: if is_amd { 2.0 } else { 1.0 },
        }
    }

    /// The latency and the bandwidth, where the pair can do the function at all.
    fn rate(&self, function: Function, algorithm: Algorithm, protocol: Protocol) -> Option<(f64, f64)> {
        let Self { ranks, nodes, rings, .. } = *self;
        let (row, column, depth) = (usize::from(algorithm == Ring), protocol as usize, nodes.log2().floor());
        let (start, near) = (START[row][column], if self.on_nvlink { NVLINK_STEP } else { PCIE_STEP }[row][column]);
        let far = NETWORK_STEP[if ranks == nodes { 0 } else { row }][column];
        let (reduces, gathers) = (function == Function::AllReduce, function.has_parts());
        let ring = [self.most_for_ll.min(rings / 2.0), rings * 0.92, rings][column];
        Some(match (algorithm, protocol) {
            (Ring, _) if reduces || gathers => {
                let laps = if reduces { 2.0 } else { 1.0 };
                let posting = if nodes > 1.0 { self.posting * if protocol == Simple { 3.0 } else { 1.0 } } else { 0.0 };
                let lap = (ranks - nodes) * near.max(posting) + (nodes - 1.0) * far;
                (start + laps * lap, ring * ranks / (laps * (ranks - 1.0)))
            }
            (Ring, _) => (start + if nodes > 1.0 { NETWORK_STEP[row][column] } else { near }, ring),
            (Tree, _) if reduces => {
                let tree = rings * 0.92;
                let tree = match protocol {
                    LL => self.most_for_ll.min(tree / 3.8),
                    LL128 => tree * if nodes > 1.0 { 120.0 / 128.0 } else { 7.0 / 9.0 },
                    Simple => tree,
                };
                (start + 2.0 * ((ranks / nodes - 1.0) * near + depth * far), tree / 2.0)
            }
            (NVLS, Simple) if nodes == 1.0 && (reduces || gathers) => {
                (MULTICAST_START, self.multicast * if reduces { 5.0 / 6.0 } else { (ranks - 1.0) / ranks })
            }
            (NVLSTree, Simple) if nodes > 1.0 && reduces => {
                let network = self.network / if nodes > 2.0 { 2.0 } else { 1.0 };
                (MULTICAST_START + 2.0 * depth * far, self.multicast.min(network) * 5.0 / 6.0)
            }
            (PAT, Simple) if ranks == nodes && gathers && version() >= 22304 => {
                (8.0 + depth * far / 3.5 + ranks * 2.8, rings * 0.75)
            }
            _ => return None,
        })
    }
}

impl Tuner {
    pub fn new(plan: &Plan, ranks: usize) -> Self {
        let (layout, mut candidates) = (Layout::of(plan, ranks), Vec::new());
        // LL128 relies on stores of 128 bytes that arrive whole.
        let ll128_is_safe = layout.on_nvlink && (plan.islands == 1 || plan.ring.iter().all(|(_, rail)| rail.is_direct));
        for function in Function::COLLECTIVES.into_iter().filter(|_| ranks > 1) {
            let name = function.name();
            let has_protocol = |protocol: &&Protocol| {
                plan.protocols.allows(name, protocol.name())
                    && (**protocol != LL128 || ll128_is_safe || plan.protocols.list_for(name).is_some())
            };
            for &algorithm in Algorithm::ALL.iter().filter(|own| plan.has_nvls || !matches!(own, NVLS | NVLSTree)) {
                // Older versions fall back to the ring.
                let is_allowed = plan.algorithms.allows(name, algorithm.name());
                let is_fallback = !is_allowed && algorithm == Ring && version() < 22403;
                for &protocol in Protocol::ALL.iter().filter(has_protocol).filter(|_| is_allowed || is_fallback) {
                    if let Some((latency, bandwidth)) = layout.rate(function, algorithm, protocol) {
                        candidates.push(Candidate { function, algorithm, protocol, latency, bandwidth, is_fallback });
                    }
                }
            }
        }
        let factor = if node().machine.gpu.compute[0] < 8 { 1.9 } else { 1.4 };
        let plateau = (if plan.islands > 1 { (64 * plan.channels * ranks) as u64 } else { u64::MAX }, factor);
        Self { candidates, ranks: ranks as u64, plateau }
    }

    /// `None` if the settings leave nothing that can do it.
    pub fn choose(&self, shape: &Shape) -> Option<Choice> {
        let bytes = shape.whole_bytes(self.ranks);
        let can_multicast =
            shape.function == Function::AllGather || matches!((shape.dtype, shape.op), (2..=9, 0) | (2..=6 | 9, 2 | 3));
        let fits = |own: &&Candidate| {
            own.function == shape.function && (can_multicast || !matches!(own.algorithm, NVLS | NVLSTree))
        };
        let time = |&Candidate { function, algorithm, protocol, mut latency, mut bandwidth, .. }: &Candidate| {
            let tenths = TREE_TENTHS[protocol as usize].get((bytes / 64).max(1).ilog2() as usize);
            if let Some(tenths) = tenths.filter(|_| algorithm == Tree) {
                bandwidth *= f64::from(*tenths) / 10.0;
            }
            if (function, algorithm, protocol) == (Function::AllReduce, Ring, Simple) && bytes >= self.plateau.0 {
                latency *= self.plateau.1;
            }
            Choice { algorithm, protocol, microseconds: latency + bytes as f64 / (1e3 * bandwidth) }
        };
        let best = |is_fallback| {
            let candidates = self.candidates.iter().filter(fits).filter(|own| own.is_fallback == is_fallback);
            candidates.map(time).min_by(|a, b| a.microseconds.total_cmp(&b.microseconds))
        };
        best(false).or_else(|| best(true))
    }
}
