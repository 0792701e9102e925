//! Copies against their links, and against identical parts beside them.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Analysis, Conditions, Measurement};
use crate::analysis::{Assessed, Class, Distance, Expectation, Hop, NvlinkTraffic, Speed, outlier};
use crate::model::{
    Concurrency, CopyResult, Direction, GpuIndex, Origin, Soak, Stage, Test, TestKind, TestResult, TrafficPath,
    Transfer, stats,
};
use crate::text::rate;

pub const ANALYSIS: Analysis = Analysis { stage: Stage::P2p, assess, is_complete };

pub fn view(result: &CopyResult) -> Measurement<'_> {
    let CopyResult { transfer: Transfer { route, direction, engine }, concurrency, bytes, direct, .. } = *result;
    let (path, sustained) = (route.path(), concurrency == Concurrency::Sustained);
    let test = match concurrency.is_shared() {
        true => Test::AllGpus { path, direction, engine, sustained },
        false => Test::Copy { path, direction, engine },
    };
    Measurement {
        conditions: Conditions { bytes, concurrency, direct, ..Conditions::default() },
        value: stats::median(result.samples_gbps.iter().copied()),
        samples: &result.samples_gbps,
        checked_bytes: result.checked_bytes,
        wrong: result.corruption.as_ref().map(|corruption| corruption.wrong),
        corruption: result.corruption.as_ref(),
        ..Measurement::new(TestResult::Copy(result), test, &result.transfer, route.endpoints())
    }
}

fn is_complete(_: &Speed, gpus: &[GpuIndex], all: &[&Measurement]) -> bool {
    let checked = all.iter().filter(|it| it.kind() == TestKind::Copy && it.checked_bytes > 0);
    !gpus.is_empty() && gpus.iter().all(|&gpu| checked.clone().any(|it| it.gpus().next() == Some(gpu)))
}

fn assess<'a>(speed: &Speed, copies: &mut [Assessed<'a>]) {
    let stored = |it: &Assessed<'a>| if let TestResult::Copy(copy) = it.result { Some(copy) } else { None };
    let mut copies = copies.iter_mut().filter_map(|it| Some((stored(it)?, it))).collect_vec();
    let concurrent = copies.iter().flat_map(|(result, copy)| speed.shared_links(result, &copy.origin));
    let flows = concurrent.map(|(link, _)| link).counts();
    let mut twins = HashMap::<_, Vec<_>>::new();
    for (result, copy) in &mut copies {
        if result.concurrency == Concurrency::Sustained {
            copy.figure = stats::quantile(copy.samples.iter().copied(), Soak::JUDGED_QUANTILE).unwrap_or(copy.figure);
        }
        copy.expectation = speed.expect_copy(result);
        if let Some(expected) = &mut copy.expectation {
            expected.ceiling_gbps = speed.ceiling(result, expected);
            copy.too_fast = expected.is_impossible(copy.figure);
            if result.concurrency.is_shared() {
                let links = speed.shared_links(result, &copy.measurement.origin);
                divide(expected, links.filter_map(|(link, gbps)| Some((gbps?, flows[&link]))));
            }
        }
        copy.slow = match &copy.expectation {
            Some(expected) => expected.severity(copy.figure),
            None => speed.site_floor_severity(copy).filter(|_| speed.is_plain(result)),
        };
        if speed.has_steady_twins(result) {
            let route = result.transfer.route;
            let model = speed.node.facts.gpu(route.gpu).and_then(|gpu| gpu.name.as_deref());
            let links = copy.expectation.as_ref().map(|expected| (expected.class, expected.raw_gbps.to_bits()));
            let over_pcie = route.remote().filter(|&peer| speed.links.nvlinks(route.gpu, peer).is_none());
            let distance = over_pcie.map(|peer| speed.links.distance(route.gpu, peer));
            twins.entry((copy.test, result.direct, model, links, distance)).or_default().push(&mut **copy);
        }
    }
    twins.into_values().for_each(|twins| outlier::compare_twins(twins, speed.node.is_live()));
    for (result, copy) in copies {
        // A staged copy over NVLink needs no second look: the refused access is the proof.
        let explained = result.direct == Some(false) && copy.class().is_some_and(Class::is_nvlink_copy);
        copy.needs_retest = (copy.slow.is_some() || copy.too_fast) && copy.can_be_retested() && !explained;
    }
}

/// Lowers the expectation to the narrowest shared link, divided by its flows. `links` gives each one's rate and flows.
fn divide(expected: &mut Expectation, links: impl Iterator<Item = (f64, usize)>) {
    let each = |&(gbps, flows): &(f64, usize)| gbps / flows as f64;
    if let Some(narrowest) = links.min_by(|a, b| each(a).total_cmp(&each(b))).filter(|it| each(it) < expected.raw_gbps)
    {
        expected.raw_gbps = each(&narrowest);
        expected.sum = format!("{} GB/s shared by {} flows", rate(narrowest.0), narrowest.1);
    }
    expected.site_floor_gbps = None;
    // Each link now carries traffic both ways, which costs what it does in a two-way copy. No figures are published
    // for this, so the class's loose floor holds.
    let two_way = Class::NvlinkBidir.floors().warn / Class::NvlinkUni.floors().warn;
    expected.floors.warn = expected.floors.warn.min(expected.class.floors().warn);
    expected.floors = expected.floors.scaled(two_way).warning_only();
}

/// One direction of one hop, during one batch of one attempt.
type SharedLink = (Origin, u32, Hop, bool);

impl Speed<'_> {
    /// The links that a copy crosses while others run, with their rates.
    fn shared_links(&self, result: &CopyResult, origin: &Origin) -> impl Iterator<Item = (SharedLink, Option<f64>)> {
        let Transfer { route, direction, .. } = result.transfer;
        let direct = result.direct != Some(false);
        let crossed = result.concurrency.is_shared().then(|| self.links.crossings(route, direction, direct));
        crossed.into_iter().flatten().map(|it| ((origin.clone(), result.batch, it.hop, it.outward), it.gbps))
    }

    /// Whether it went one way, straight to its end, with the links and the GPUs to itself.
    fn is_plain(&self, result: &CopyResult) -> bool {
        !result.concurrency.is_shared()
            && result.transfer.direction != Direction::Both
            && result.direct != Some(false)
            && !result.transfer.route.gpus().any(|gpu| self.node.is_busy(gpu))
    }

    /// What the copy should reach when it runs alone.
    fn expect_copy(&self, result: &CopyResult) -> Option<Expectation> {
        let (facts, transfer, route) = (&self.node.facts, result.transfer, result.transfer.route);
        if route.gpus().any(|gpu| self.node.facts.is_restricted(gpu)) {
            return None;
        }
        let both = transfer.direction == Direction::Both;
        let by_ways = |one, two| if both { two } else { one };
        let (mut expected, sure) = match route.remote() {
            None if route.peer.is_some() => return None,
            None => match facts.gpu(route.gpu)?.c2c_gbps {
                Some(gbps) => {
                    let sum = format!("C2C ({} GB/s)", rate(gbps));
                    (Expectation::new(self.request, by_ways(Class::C2c, Class::HostBidir), gbps, sum), true)
                }
                None => {
                    let in_vm = facts.in_virtual_machine();
                    let one_way = if in_vm { Class::PcieHostInVm } else { Class::PcieHost };
                    (self.over_pcie(by_ways(one_way, Class::HostBidir), route.gpus())?, !result.numa_refused)
                }
            },
            Some(peer) => match self.links.nvlinks(route.gpu, peer) {
                // The copy was staged on purpose, as in a benchmark's `P2P=Disabled` table.
                Some(_) if result.direct == Some(false) && self.links.allows_access(route.gpu, peer) => return None,
                Some(links) => {
                    (self.over_nvlink(NvlinkTraffic::Copy(transfer.direction, transfer.engine), links)?, true)
                }
                None => {
                    let distance = self.links.distance(route.gpu, peer);
                    // Intel's CPUs forward peer traffic slowly even within a socket, which is why NCCL avoids it there.
                    let intel = facts.system.iter().any(|system| system.cpu_vendor.as_deref() == Some("GenuineIntel"));
                    let class = if result.direct == Some(false) {
                        by_ways(Class::PcieStagedUni, Class::PcieStagedBidir)
                    } else if distance == Distance::AcrossNumaNodes || intel && distance == Distance::SameNumaNode {
                        by_ways(Class::PcieCrossUni, Class::PcieCrossBidir)
                    } else {
                        by_ways(Class::PcieLocalUni, Class::PcieLocalBidir)
                    };
                    // The published figures are writes, and CPUs differ widely in how they forward peer traffic.
                    let sure = distance == Distance::SameSwitch && transfer.direction != Direction::Read;
                    (self.over_pcie(class, route.gpus())?, sure)
                }
            },
        };
        if both {
            expected.raw_gbps *= 2.0;
            expected.sum += " each way";
        }
        let busy = route.gpus().any(|gpu| self.node.is_busy(gpu));
        if both || busy {
            expected.site_floor_gbps = None;
        }
        if !expected.class.is_nvlink_copy() {
            expected.floors = expected.floors.for_engine(transfer.engine);
        }
        if !sure || busy {
            expected.floors = expected.floors.warning_only();
        }
        Some(expected)
    }

    /// The most that the GPU's own link could carry, whatever lies further up.
    fn ceiling(&self, result: &CopyResult, expected: &Expectation) -> Option<f64> {
        let route = result.transfer.route;
        let ways = result.transfer.ways();
        let own = self.node.facts.gpu(route.gpu).and_then(|gpu| gpu.pcie_max).map_or(0.0, |link| link.gbps() * ways);
        let unseen_nvlinks = route
            .remote()
            .is_some_and(|peer| self.links.nvlinks(route.gpu, peer).is_none() && !self.links.is_fully_known(route.gpu));
        // A copy staged through a Grace CPU crosses no PCIe link.
        let coherent = self.node.facts.gpu(route.gpu).and_then(|gpu| gpu.c2c_gbps).unwrap_or(0.0) * ways;
        (!unseen_nvlinks).then(|| expected.raw_gbps.max(own).max(coherent))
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
                let placed = !result.numa_refused && !self.node.facts.in_virtual_machine();
                self.node.is_live() && result.transfer.direction != Direction::Both && placed
            }
            _ => self.node.is_live(),
        };
        steady && !result.concurrency.is_shared() && !route.gpus().any(|gpu| self.node.facts.is_restricted(gpu))
    }
}
