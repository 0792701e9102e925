//! NCCL's collectives. Those on one node are judged here, against their links.

use itertools::Itertools;

use super::{Analysis, Conditions, Measurement, Relevance};
use crate::analysis::{
    Assessed, Class, Expectation, FAR_ADAPTER_FACTOR, NvLinks, NvlinkTraffic, Speed, adapters, pairs,
};
use crate::model::{
    Attempt, Buffers, Collective, CollectiveJob, CollectiveResult, Concurrency, DataType, Device, Floor, GpuIndex,
    Layout, Library, Operation, Origin, Purpose, Reduction, Severity, Sourced, Stage, Test, TestKind, TestResult,
    TrafficPath, Transport,
};
use crate::parse::settings::integer;
use crate::text::rate;

pub const ANALYSIS: Analysis = Analysis { stage: Stage::Nccl, assess, is_complete };

/// A smaller collective measures launch overhead and caches, and varies too much to compare.
const SMALLEST_COMPARABLE_BYTES: u64 = 64 << 20;
/// This is 1 GiB, less rounding among the ranks. Smaller messages do not reach the links' rate.
pub const JUDGED_BYTES: u64 = 1_000_000_000;

pub fn view<'a>(result: &'a CollectiveResult, attempt: Option<&Attempt>) -> Measurement<'a> {
    let job = attempt.and_then(|attempt| attempt.job.collective());
    let layout = job.map(|job| job.layout).unwrap_or_default();
    // Ranks on one GPU take turns, so their time means nothing.
    let mut view = view_as(result, layout, result.nodes.unwrap_or(1), result.gpus.iter().all_unique());
    view.conditions.variant = job.map(CollectiveJob::variant).unwrap_or_default();
    // Paths and soaks run for their results alone.
    view.value.take_if(|_| attempt.is_some_and(|it| matches!(it.purpose, Purpose::Path | Purpose::Sustain)));
    if attempt.is_some_and(|attempt| attempt.purpose == Purpose::Retest) {
        view.conditions.concurrency = Concurrency::Retest;
    }
    view
}

pub fn view_as(result: &CollectiveResult, layout: Layout, nodes: u32, timed: bool) -> Measurement<'_> {
    let ranks = result.ranks.unwrap_or(result.gpus.len() as u32);
    let comparable = timed && result.busbw_gbps > 0.0 && ranks != 1 && result.bytes >= SMALLEST_COMPARABLE_BYTES;
    let bytes = comparable.then_some(result.bytes);
    let test = Test::Collective { operation: result.operation, layout, ranks, nodes, bytes };
    let gpus = result.gpus.iter().map(|&gpu| Device::Gpu(gpu).into()).collect();
    Measurement {
        relevance: if result.in_place { Relevance::Diagnostic } else { Relevance::Current },
        conditions: Conditions { bytes: Some(result.bytes), ..Conditions::default() },
        value: Some(result.busbw_gbps),
        samples: &result.samples_gbps,
        checked_bytes: result.wrong.map_or(0, |_| result.bytes.saturating_mul(result.checked_calls.unwrap_or(1))),
        wrong: result.wrong.filter(|&wrong| wrong > 0),
        corruption: result.corruption.as_ref(),
        ..Measurement::new(TestResult::Collective(result), test, &result.operation.collective, gpus)
    }
}

/// A missing libnccl has a finding of its own.
fn is_complete(speed: &Speed, gpus: &[GpuIndex], all: &[&Measurement]) -> bool {
    all.iter().any(|it| it.kind() == TestKind::Collective)
        || !gpus.is_empty() && speed.node.facts.why_unavailable(Library::NCCL).is_some()
}

fn assess(speed: &Speed, rows: &mut [Assessed]) {
    // A retest repeats only the largest slow size, and speaks for its whole sweep.
    let mut retested = Vec::new();
    for row in rows.iter_mut().rev() {
        let TestResult::Collective(result @ CollectiveResult { bytes: JUDGED_BYTES.., .. }) = row.result else {
            continue;
        };
        let follows = speed.node.attempt(&row.origin).and_then(|attempt| attempt.follows);
        retested.extend(follows.map(|attempt| (Origin::Attempt(attempt), result.operation)));
        if !retested.contains(&(row.origin.clone(), result.operation)) {
            row.expectation = speed.expect_collective(result, &row.origin);
            row.too_fast = row.expectation.as_ref().is_some_and(|expected| expected.is_impossible(row.figure));
            row.slow = row.expectation.as_ref().and_then(|expected| expected.severity(row.figure));
            row.needs_retest = (row.slow.is_some() || row.too_fast) && row.can_be_retested();
        }
    }
}

impl Speed<'_> {
    pub fn slowness(&self, result: &Sourced<CollectiveResult>) -> Option<Severity> {
        self.expect_collective(result, &result.origin)
            .filter(|_| result.bytes >= JUDGED_BYTES && !result.in_place)?
            .severity(result.busbw_gbps)
    }

    /// Gives the speed as a fraction of what healthy links reach. A set with no floor is compared with PCIe.
    pub fn fraction_of_typical(&self, result: &Sourced<CollectiveResult>) -> Option<f64> {
        let expected = self
            .expect_collective(result, &result.origin)
            .or_else(|| self.over_pcie(Class::PcieNccl, result.gpus.iter().copied()))?;
        Some(result.busbw_gbps / expected.typical_gbps())
    }

    /// The bus bandwidth that large messages should reach. `None` where neither a published figure nor the policy gives a floor.
    pub fn expect_collective(&self, result: &CollectiveResult, origin: &Origin) -> Option<Expectation> {
        let (gpus, facts) = (&result.gpus[..], &self.node.facts);
        let is_here = result.nodes.is_none_or(|nodes| nodes == 1) && result.ranks == Some(gpus.len() as u32);
        if !is_here || gpus.len() < 2 || !gpus.iter().all_unique() || gpus.iter().any(|&gpu| facts.is_restricted(gpu)) {
            return None;
        }
        let published = self.expect_as_published(result, origin);
        let Some(floor) = self.named_floor(result, origin) else { return published };
        let (collective, ranks, bytes) = (result.operation.collective, gpus.len() as u32, result.bytes);
        let of_links = || match self.links.all_linked(gpus) || self.is_on_cube_mesh(gpus) {
            true => self.over_nvlink(
                NvlinkTraffic::Collective { collective, ranks, bytes, nvls: false },
                self.narrowest_gpu(gpus)?,
            ),
            false => self.over_pcie(Class::PcieNccl, gpus.iter().copied()),
        };
        Some(published.or_else(of_links)?.with_named_floor(Some(floor)))
    }

    /// The policy's floor for this one collective, if it ran as that floor assumes.
    fn named_floor(&self, result: &CollectiveResult, origin: &Origin) -> Option<Floor> {
        let floor = self.request.named_floor(TrafficPath::Collective, result.operation.collective)?;
        let floor = if self.is_whole_node(result.gpus.len() as u32) { floor } else { floor.for_a_part() };
        let is_disturbed =
            result.gpus.iter().any(|&gpu| self.node.is_busy(gpu)) || self.is_forced_through_adapters(origin);
        (floor != Floor::default() && !is_disturbed && self.is_usual(result.operation)).then_some(floor)
    }

    /// Other reductions, and some of nccl-tests' ways of timing, are slower with no fault.
    fn is_usual(&self, operation: Operation) -> bool {
        let usual_sum = operation.reduction == Reduction::Sum
            && matches!(operation.data_type, DataType::Float | DataType::Half | DataType::Bfloat16);
        (usual_sum || !operation.collective.reduces())
            && self.request.sweep.as_ref().is_none_or(|asked| asked.method.has_floors())
    }

    fn expect_as_published(&self, result: &CollectiveResult, origin: &Origin) -> Option<Expectation> {
        let (gpus, operation) = (&result.gpus[..], result.operation);
        if operation.collective.has_root()
            || matches!(operation.collective, Collective::Hypercube | Collective::Alltoallv | Collective::Unknown)
            || !self.is_usual(operation)
        {
            return None;
        }
        let pairwise = operation.collective.is_pairwise();
        if self.is_forced_through_adapters(origin) {
            return self.over_adapters(gpus).filter(|_| !pairwise);
        }
        let (collective, ranks, bytes) = (operation.collective, gpus.len() as u32, result.bytes);
        let nvls = self.may_use_nvls(origin);
        let traffic = NvlinkTraffic::Collective { collective, ranks, bytes, nvls };
        let mut expected = if self.links.all_linked(gpus) {
            let switched = self.links.nvlinks(gpus[0], gpus[1])?.switched;
            // On a direct mesh, sendrecv uses only the links to two neighbours.
            if !switched && (operation.collective == Collective::Sendrecv && gpus.len() > 2 || !self.is_even_mesh(gpus))
            {
                return None;
            }
            self.over_nvlink(traffic, self.narrowest_gpu(gpus)?)?
        } else if self.is_on_cube_mesh(gpus) {
            if pairwise || gpus.len() != self.node.facts.gpus.len().max(8) {
                return None;
            }
            self.over_nvlink(traffic, self.narrowest_gpu(gpus)?)?
        } else if pairwise {
            // Every flow shares the uplinks with many others, and no figure for that is published.
            return None;
        } else {
            self.over_pcie(Class::PcieNccl, gpus.iter().copied())?
        };
        if gpus.iter().any(|&gpu| self.node.is_busy(gpu)) {
            (expected.floors, expected.site_floor_gbps) = (expected.floors.warning_only(), None);
        }
        if self.request.sweep.as_ref().is_some_and(|asked| asked.method.buffers != Buffers::Plain) {
            // With the user's own memory the switches also gather, and pass every ceiling that is published.
            return Some(expected);
        }
        let most = self.links.nvlinks(gpus[0], gpus[1]).map_or(1.0, |links| traffic.most_per_link(links.generation));
        expected.ceiling_gbps = self.all_links_gbps(gpus).map(|gbps| gbps * most);
        if most > 1.0 && ranks > 4 && !nvls && !self.node.is_live() {
            expected.sum += ", judged as a ring since the text does not show NVLS";
        }
        Some(expected)
    }

    /// What NCCL logged in this attempt. Pasted results cannot be told to a log, so all pasted logs count.
    fn transports(&self, origin: &Origin) -> impl Iterator<Item = &Sourced<Transport>> {
        self.node.facts.transports.iter().filter(move |it| it.origin == *origin || !self.node.is_live())
    }

    /// With both of these settings NCCL takes each GPU for a node, which is a known way to test the adapters.
    fn is_forced_through_adapters(&self, origin: &Origin) -> bool {
        let facts = &self.node.facts;
        let is_set = |name| facts.setting(name).is_some_and(|setting| integer(&setting.value) == Some(1));
        let mut logs = self.transports(origin);
        is_set("NCCL_P2P_DISABLE") && is_set("NCCL_SHM_DISABLE") && logs.any(|it| it.net > 0 && !it.uses_sockets())
    }

    /// A ring then takes each GPU's share of the adapters. One published figure is 0.72 of that.
    fn over_adapters(&self, gpus: &[GpuIndex]) -> Option<Expectation> {
        let facts = &self.node.facts;
        let rails = adapters::rails(facts, &gpus.iter().filter_map(|&gpu| facts.gpu(gpu)).collect_vec());
        let each =
            rails.iter().map(|rail| rail.gbps).sum::<Option<f64>>().filter(|&all| all > 0.0)? / gpus.len() as f64;
        let sum = format!("the {} GB/s of adapters that each GPU has", rate(each));
        let floors = Class::Net.floors().scaled(FAR_ADAPTER_FACTOR);
        Some(Expectation { class: Class::Net, floors, raw_gbps: each, sum, site_floor_gbps: None, ceiling_gbps: None })
    }

    /// Whether NCCL's log shows that NVLS was set up, and no setting keeps NCCL from it. Pasted logs must all show it.
    fn may_use_nvls(&self, origin: &Origin) -> bool {
        let facts = &self.node.facts;
        let logs = self.transports(origin);
        logs.map(|transport| transport.nvls).all_equal_value() == Ok(Some(true))
            && facts.setting("NCCL_ALGO").is_none()
            && facts.setting("NCCL_NVLS_ENABLE").is_none_or(|setting| integer(&setting.value) != Some(0))
    }

    /// The rate of all links of the best linked GPU, since NCCL may also route through other GPUs and the host.
    fn all_links_gbps(&self, gpus: &[GpuIndex]) -> Option<f64> {
        let of = |&gpu: &GpuIndex| match (self.links.all_nvlinks_gbps(gpu), self.links.host_gbps(gpu)) {
            (Some(nvlinks), _) if self.links.all_linked(gpus) => Some(nvlinks),
            // Pasted text may leave NVLinks out.
            (nvlinks, to_host) => Some(nvlinks.unwrap_or(0.0) + to_host?).filter(|_| self.node.is_live()),
        };
        gpus.iter().map(of).collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::max)
    }

    /// Through a switch a GPU has all its links; on a mesh only those to the others in the set.
    fn narrowest_gpu(&self, gpus: &[GpuIndex]) -> Option<NvLinks> {
        let of = |&gpu: &GpuIndex| {
            let to_each = gpus.iter().filter(|&&peer| peer != gpu).filter_map(|&peer| self.links.nvlinks(gpu, peer));
            let count = |a: NvLinks, b: NvLinks| if a.switched { a.count.min(b.count) } else { a.count + b.count };
            to_each.reduce(|a, b| NvLinks { count: count(a, b), ..a })
        };
        gpus.iter().map(of).min_by_key(|links| links.map(|links| links.count))?
    }

    fn is_even_mesh(&self, gpus: &[GpuIndex]) -> bool {
        pairs(gpus).map(|(a, b)| self.links.nvlinks(a, b).map(|links| links.count)).all_equal()
    }

    /// A cube mesh reaches all of its GPUs in two hops. Bridges make islands, between which traffic takes PCIe.
    fn is_on_cube_mesh(&self, gpus: &[GpuIndex]) -> bool {
        let linked = |a, b| a == b || self.links.nvlinks(a, b).is_some();
        let all = || self.node.facts.gpus.iter().filter_map(|gpu| gpu.id.index());
        pairs(gpus).all(|(a, b)| all().any(|between| linked(a, between) && linked(between, b)))
    }
}
