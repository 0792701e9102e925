//! Copies against their links, and against identical parts beside them.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::floors::TWIN_FLOORS;
use super::{Class, Expectation, Speed};
use crate::analysis::links::{Distance, Hop};
use crate::model::{
    Concurrency, CopyResult, Direction, Engine, Latency, Node, Origin, Purpose, Severity, Sourced, TrafficPath, stats,
};
use crate::text::rate;

/// The floors come from copy-engine figures, and kernels are a little slower over the same link.
const SM_ALLOWANCE: f64 = 0.9;
/// Beyond this share of a link's rate, the copy cannot have crossed it.
const IMPOSSIBLE: f64 = 1.1;

pub struct AssessedCopy<'a> {
    pub result: &'a Sourced<CopyResult>,
    pub gbps: f64,
    /// `None` if the links' rate is unknown, or does not apply.
    pub expectation: Option<Expectation>,
    /// What identical parts reach, if this one is well below them.
    pub twins_gbps: Option<f64>,
    pub slow: Option<Severity>,
    pub too_fast: bool,
}

impl AssessedCopy<'_> {
    /// A staged copy over NVLink needs no second look: the refused access is the proof.
    pub fn awaits_retest(&self) -> bool {
        let result = self.result;
        let explained = result.direct == Some(false)
            && self
                .expectation
                .as_ref()
                .is_some_and(|expected| matches!(expected.class, Class::NvlinkUni | Class::NvlinkBidir));
        (self.slow.is_some() || self.too_fast)
            && result.concurrency == Concurrency::Isolated
            && matches!(result.origin, Origin::Attempt(_))
            && !explained
    }

    /// The figure with its sum.
    pub fn describe(&self) -> String {
        let against = self.expectation.iter().map(|expected| expected.describe(self.gbps));
        let beside = self.twins_gbps.map(|twins| format!("where identical parts reach {}", rate(twins)));
        let by_policy = (self.slow == Some(Severity::Fail) && self.expectation.is_none())
            .then(|| "under the policy's floor".into());
        std::iter::once(format!("{} GB/s", rate(self.gbps))).chain(against).chain(by_policy).chain(beside).join(", ")
    }
}

/// The results that describe the node: a retest replaces the measurement that called for it, and canaries do not count.
pub fn standing_copies(node: &Node) -> Vec<&Sourced<CopyResult>> {
    let last_crowd =
        node.facts.copies.iter().rfind(|result| result.concurrency == Concurrency::AllGpus).map(|last| &last.origin);
    let counts = |result: &&Sourced<CopyResult>| {
        node.attempt(&result.origin).is_none_or(|attempt| {
            attempt.purpose != Purpose::Canary
                && (result.concurrency != Concurrency::AllGpus || Some(&result.origin) == last_crowd)
        })
    };
    without_retested(node.facts.copies.iter().filter(counts), |result| (result.concurrency, result.transfer))
}

pub fn standing_latencies(node: &Node) -> Vec<&Sourced<Latency>> {
    without_retested(node.facts.latencies.iter(), |latency| (latency.concurrency, latency.route))
}

fn without_retested<T, K: Ord>(all: impl Iterator<Item = T> + Clone, key: impl Fn(&T) -> (Concurrency, K)) -> Vec<T> {
    let known: std::collections::BTreeSet<_> = all.clone().map(|item| key(&item)).collect();
    let replaced =
        |(concurrency, what)| concurrency == Concurrency::Isolated && known.contains(&(Concurrency::Retest, what));
    all.filter(|item| !replaced(key(item))).collect()
}

impl<'a> Speed<'a> {
    pub fn copies(&self) -> Vec<AssessedCopy<'a>> {
        let standing = standing_copies(self.node);
        let flows = self.flows_in_crowds(&standing);
        let assess = |result: &'a Sourced<CopyResult>| {
            let concurrent = result.is_concurrent();
            // A soak's median would hide a link that fades.
            let gbps = if result.concurrency == Concurrency::Sustained {
                stats::quantile(result.samples_gbps.iter().copied(), 0.2)
            } else {
                result.gbps()
            }?;
            let alone = self.expect_copy(result);
            let too_fast = !concurrent
                && alone.as_ref().is_some_and(|expected| gbps > IMPOSSIBLE * self.ceiling(result, expected));
            let expectation = if concurrent { alone.map(|alone| self.in_crowd(alone, result, &flows)) } else { alone };
            let slow = match &expectation {
                Some(expected) => expected.severity(gbps),
                None => self.site_floor_without_links(result).filter(|&floor| gbps < floor).map(|_| Severity::Fail),
            };
            Some(AssessedCopy { result, gbps, expectation, twins_gbps: None, slow, too_fast })
        };
        let mut assessed: Vec<_> = standing.iter().copied().filter_map(assess).collect();
        self.compare_twins(&mut assessed);
        assessed
    }

    /// A policy's floor in GB/s holds even where no link rate is known, as within one GPU.
    fn site_floor_without_links(&self, result: &CopyResult) -> Option<f64> {
        let route = result.transfer.route;
        let plain =
            !result.is_concurrent() && result.transfer.direction != Direction::Both && result.direct != Some(false);
        self.request.floor(route.path())?.gbps.filter(|_| plain && !route.gpus().any(|gpu| self.node.is_busy(gpu)))
    }

    /// For the copy running alone.
    pub fn expect_copy(&self, result: &Sourced<CopyResult>) -> Option<Expectation> {
        let (transfer, route) = (result.transfer, result.transfer.route);
        if route.gpus().any(|gpu| self.node.facts.is_restricted(gpu)) {
            return None;
        }
        let both = transfer.direction == Direction::Both;
        let by_ways = |one, two| if both { two } else { one };
        let (mut expected, sure) = match route.remote() {
            None if route.peer.is_some() => return None,
            None => match self.node.facts.gpu(route.gpu)?.c2c_gbps {
                Some(gbps) => (
                    Expectation::new(
                        self.request,
                        by_ways(Class::C2c, Class::HostBidir),
                        gbps,
                        format!("C2C ({} GB/s)", rate(gbps)),
                    ),
                    true,
                ),
                // A VM can hide a slower link.
                None => (
                    self.over_pcie(by_ways(Class::PcieHost, Class::HostBidir), route.gpus())?,
                    !result.numa_refused && !self.node.facts.in_virtual_machine(),
                ),
            },
            Some(peer) => match self.links.nvlinks(route.gpu, peer) {
                // Staged on purpose, as in a benchmark's `P2P=Disabled` table.
                Some(_) if result.direct == Some(false) && self.links.allows_access(route.gpu, peer) => return None,
                Some(links) => (self.over_nvlink(by_ways(Class::NvlinkUni, Class::NvlinkBidir), links)?, true),
                None => {
                    let distance = self.links.distance(route.gpu, peer);
                    let class = match (result.direct, distance) {
                        (Some(false), _) => by_ways(Class::PcieStagedUni, Class::PcieStagedBidir),
                        // Intel's CPUs forward peer traffic slowly even within a socket, which is why NCCL avoids it there.
                        (_, Distance::SameNumaNode)
                            if self
                                .node
                                .facts
                                .system
                                .iter()
                                .any(|system| system.cpu_vendor.as_deref() == Some("GenuineIntel")) =>
                        {
                            by_ways(Class::PcieCrossUni, Class::PcieCrossBidir)
                        }
                        (_, Distance::AcrossNumaNodes) => by_ways(Class::PcieCrossUni, Class::PcieCrossBidir),
                        _ => by_ways(Class::PcieLocalUni, Class::PcieLocalBidir),
                    };
                    // The published figures are writes, and CPUs differ widely in how they forward peer traffic.
                    (
                        self.over_pcie(class, route.gpus())?,
                        distance == Distance::SameSwitch && transfer.direction != Direction::Read,
                    )
                }
            },
        };
        if both {
            expected.raw_gbps *= 2.0;
            expected.sum += " each way";
        }
        if both || route.gpus().any(|gpu| self.node.is_busy(gpu)) {
            expected.site_floor_gbps = None;
        }
        if transfer.engine == Engine::Sm {
            expected.floors = expected.floors.scaled(SM_ALLOWANCE);
        }
        if !sure || route.gpus().any(|gpu| self.node.is_busy(gpu)) {
            expected.floors = expected.floors.warning_only();
        }
        Some(expected)
    }

    /// The most that the GPU's own link could carry, whatever lies further up.
    fn ceiling(&self, result: &CopyResult, expected: &Expectation) -> f64 {
        let route = result.transfer.route;
        let ways = if result.transfer.direction == Direction::Both { 2.0 } else { 1.0 };
        let own = self.node.facts.gpu(route.gpu).and_then(|gpu| gpu.pcie_max).map_or(0.0, |link| link.gbps() * ways);
        let unseen_nvlinks = route
            .remote()
            .is_some_and(|peer| self.links.nvlinks(route.gpu, peer).is_none() && !self.links.is_fully_known(route.gpu));
        // A copy staged through a Grace CPU crosses no PCIe link.
        let coherent = self.node.facts.gpu(route.gpu).and_then(|gpu| gpu.c2c_gbps).unwrap_or(0.0) * ways;
        if unseen_nvlinks { f64::INFINITY } else { expected.raw_gbps.max(own).max(coherent) }
    }

    fn flows_in_crowds(&self, results: &[&'a Sourced<CopyResult>]) -> Flows<'a> {
        let mut flows = Flows::new();
        for result in results.iter().filter(|result| result.is_concurrent()) {
            for crossing in
                self.links.crossings(result.transfer.route, result.transfer.direction, result.direct != Some(false))
            {
                *flows.entry((&result.origin, result.batch, crossing.hop, crossing.outward)).or_default() += 1;
            }
        }
        flows
    }

    /// The narrowest shared link, divided by its flows.
    fn in_crowd(&self, mut expected: Expectation, result: &'a Sourced<CopyResult>, flows: &Flows<'a>) -> Expectation {
        let crossings =
            self.links.crossings(result.transfer.route, result.transfer.direction, result.direct != Some(false));
        let shares = crossings.iter().filter_map(|crossing| {
            let flows = *flows.get(&(&result.origin, result.batch, crossing.hop, crossing.outward))?;
            Some((crossing.gbps?, flows))
        });
        let each = |&(gbps, flows): &(f64, u32)| gbps / f64::from(flows);
        if let Some(narrowest) =
            shares.min_by(|a, b| each(a).total_cmp(&each(b))).filter(|share| each(share) < expected.raw_gbps)
        {
            expected.raw_gbps = each(&narrowest);
            expected.sum = format!("{} GB/s shared by {} flows", rate(narrowest.0), narrowest.1);
        }
        expected.site_floor_gbps = None;
        // Each link now carries traffic both ways, which costs what it does in a two-way copy.
        expected.floors =
            expected.floors.scaled(Class::NvlinkBidir.floors().warn / Class::NvlinkUni.floors().warn).warning_only();
        expected
    }

    fn compare_twins(&self, assessed: &mut [AssessedCopy]) {
        let mut twins: HashMap<_, Vec<&mut AssessedCopy>> = HashMap::new();
        for copy in assessed.iter_mut().filter(|copy| self.has_steady_twins(copy.result)) {
            let (transfer, route) = (copy.result.transfer, copy.result.transfer.route);
            let model = self.node.facts.gpu(route.gpu).and_then(|gpu| gpu.name.as_deref());
            let links = copy.expectation.as_ref().map(|expected| (expected.class, expected.raw_gbps.to_bits()));
            let over_pcie = route.remote().filter(|&peer| self.links.nvlinks(route.gpu, peer).is_none());
            let distance = over_pcie.map(|peer| self.links.distance(route.gpu, peer));
            twins
                .entry((route.path(), transfer.direction, transfer.engine, copy.result.direct, model, links, distance))
                .or_default()
                .push(copy);
        }
        for ((_, direction, ..), copies) in twins {
            // The upper quartile stays healthy when one GPU of four spoils half of the cells.
            let Some(reference) =
                stats::quantile(copies.iter().map(|copy| copy.gbps), 0.75).filter(|_| copies.len() >= 3)
            else {
                continue;
            };
            for copy in copies
                .into_iter()
                .filter(|copy| copy.gbps < reference * TWIN_FLOORS[usize::from(direction == Direction::Both)])
            {
                copy.twins_gbps = Some(reference);
                copy.slow = copy.slow.or(Some(Severity::Warn));
            }
        }
    }

    /// Whether healthy twins would agree on this copy. Those that pass through a CPU, or hide their links, need not.
    fn has_steady_twins(&self, result: &CopyResult) -> bool {
        let route = result.transfer.route;
        let steady = match (route.path(), route.remote()) {
            (_, Some(peer)) => {
                result.direct != Some(false)
                    && (self.links.nvlinks(route.gpu, peer).is_some()
                        || self.links.distance(route.gpu, peer) == Distance::SameSwitch)
            }
            (TrafficPath::Host, _) => {
                self.node.is_live()
                    && result.transfer.direction != Direction::Both
                    && !result.numa_refused
                    && !self.node.facts.in_virtual_machine()
            }
            _ => self.node.is_live(),
        };
        steady && !result.is_concurrent() && !route.gpus().any(|gpu| self.node.facts.is_restricted(gpu))
    }
}

/// By attempt, batch, hop and direction.
type Flows<'a> = BTreeMap<(&'a Origin, u32, Hop, bool), u32>;
