//! Pasted figures usually come without the links' rates. These faults show in the figures alone, and so only warn.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use itertools::Itertools;

use super::low_bandwidth::RULE;
use crate::analysis::gpu_model::GpuModel;
use crate::analysis::speed::{AssessedCopy, Speed};
use crate::analysis::suspects::{
    Tested, {self},
};
use crate::model::{
    Action, CollectiveResult, Direction, Finding, GpuIndex, Part, Severity, Sourced, TrafficPath, stats,
};
use crate::rules::{CheckOutcome, Scope};
use crate::text::rate;

/// Across sockets a healthy direct copy can be somewhat slower than a staged one.
const SHARE_OF_STAGED: f64 = 0.4;
const SHARE_OF_OTHERS: f64 = 0.7;
const SHARE_OF_SMALLER_SIZES: f64 = 0.4;
/// No PCIe link carries this much one way.
const BEYOND_PCIE_GBPS: f64 = 70.0;
/// Modules from Ampere on give at least 70 GB/s between any two.
const SLOWEST_MODULE_GBPS: f64 = 40.0;
const SLOWEST_NETWORK_GBPS: f64 = 10.0;
const NETWORK_JUDGED_BYTES: u64 = 64 << 20;
const MODULE_JUDGED_BYTES: u64 = 128 << 20;

pub fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    if scope.node.is_live() {
        return CheckOutcome::Unlisted;
    }
    let one_way = scope.copies().iter().filter(|copy| {
        copy.result.transfer.route.remote().is_some() && copy.result.transfer.direction != Direction::Both
    });
    let (direct, staged): (Vec<_>, Vec<_>) = one_way.partition(|copy| copy.result.direct != Some(false));
    if direct.iter().all(|copy| copy.slow.is_none()) {
        let unjudged = direct.iter().copied().filter(|copy| copy.expectation.is_none()).collect_vec();
        findings.extend(
            slower_than_staged(scope, &direct, &staged)
                .or_else(|| slower_than_the_others(scope, &unjudged))
                .or_else(|| too_slow_for_modules(scope, &unjudged)),
        );
    }
    let slow = sweeps(scope).find_map(|sweep| slow_collective(scope, fastest(sweep, NETWORK_JUDGED_BYTES..)?));
    findings.extend(slow.or_else(|| sweeps(scope).find_map(|sweep| collapse(scope, sweep))));
    CheckOutcome::Unlisted
}

fn slower_than_staged(scope: &Scope, direct: &[&AssessedCopy], staged: &[&AssessedCopy]) -> Option<Finding> {
    let staged: BTreeMap<_, _> = staged.iter().map(|copy| (copy.result.transfer.route, copy.gbps)).collect();
    let reference = |copy: &AssessedCopy| {
        staged.get(&copy.result.transfer.route).copied().filter(|gbps| copy.gbps < SHARE_OF_STAGED * gbps)
    };
    let found = slow_copies(scope, direct, reference, "where a copy through the host reaches")?;
    let step = "Boot with `iommu=pt` or the IOMMU off, and turn ACS off: the matrix cannot tell which is the cause.";
    Some(found.only_step(step).action(Action::FixConfig))
}

/// Bridges and meshes make some pairs faster by design, but they give each GPU an equally good best pair.
fn slower_than_the_others(scope: &Scope, copies: &[&AssessedCopy]) -> Option<Finding> {
    let mut best = BTreeMap::<GpuIndex, f64>::new();
    for copy in copies {
        let known = best.entry(copy.result.transfer.route.gpu).or_default();
        *known = known.max(copy.gbps);
    }
    if best.len() < 4 || !best.keys().map(|&gpu| name(scope, gpu)).all_equal() {
        return None;
    }
    let lower_quartile = stats::quantile(copies.iter().map(|copy| copy.gbps), 0.25);
    let all_linked = lower_quartile.filter(|&gbps| gbps > BEYOND_PCIE_GBPS);
    let usual = stats::median(best.values().copied())?;
    let lagging = best.iter().filter(|&(_, &gbps)| gbps < SHARE_OF_OTHERS * usual).map(|(&gpu, _)| gpu).collect_vec();
    let reference = |copy: &AssessedCopy| match lagging.len() {
        0 => all_linked.filter(|usual| copy.gbps < SHARE_OF_OTHERS * usual),
        count if 2 * count < best.len() => {
            copy.result.transfer.route.gpus().any(|gpu| lagging.contains(&gpu)).then_some(usual)
        }
        _ => None,
    };
    slow_copies(scope, copies, reference, "where the others reach")
}

fn too_slow_for_modules(scope: &Scope, copies: &[&AssessedCopy]) -> Option<Finding> {
    let reference = |copy: &AssessedCopy| {
        let linked = copy.result.transfer.route.gpus().all(|gpu| is_fast_module(scope, gpu));
        (linked && copy.gbps < SLOWEST_MODULE_GBPS).then_some(BEYOND_PCIE_GBPS)
    };
    slow_copies(scope, copies, reference, "where NVLink between such modules gives at least")
}

/// `reference` gives the figure that a slow copy is set against, and nothing for the others.
fn slow_copies(
    scope: &Scope,
    copies: &[&AssessedCopy],
    reference: impl Fn(&AssessedCopy) -> Option<f64>,
    against: &str,
) -> Option<Finding> {
    let slow = copies.iter().filter_map(|copy| Some((copy, reference(copy)?))).collect_vec();
    let &(worst, expected) = slow.iter().min_by(|a, b| a.0.gbps.total_cmp(&b.0.gbps))?;
    let message = format!(
        "{} of {} peer copies are slow; {} gave {} GB/s, {against} {}",
        slow.len(),
        copies.len(),
        worst.result.transfer,
        rate(worst.gbps),
        rate(expected)
    );
    let tested = |copy: &&AssessedCopy| Tested {
        route: copy.result.transfer.route,
        kind: (),
        failed: reference(copy).is_some(),
    };
    let found = RULE.finding(Severity::Warn, message).about(suspects::reduce(copies.iter().map(tested)));
    let found =
        found.figure(TrafficPath::Peer, worst.gbps, Some(expected), "GB/s").citing([scope.cite(&worst.result.origin)]);
    Some(found.first_step("Run `fabcheck run` on the node: it reads the links, and measures again."))
}

type Row = Sourced<CollectiveResult>;

/// The next sweep starts where the size falls.
fn sweeps<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a [Row]> {
    scope.facts.collectives.chunk_by(|a, b| a.bytes <= b.bytes && (a.ranks, a.nodes) == (b.ranks, b.nodes))
}

fn fastest(sweep: &[Row], bytes: impl RangeBounds<u64>) -> Option<&Row> {
    sweep.iter().filter(|row| bytes.contains(&row.bytes)).max_by(|a, b| a.busbw_gbps.total_cmp(&b.busbw_gbps))
}

/// On healthy links, larger messages are no slower.
fn collapse(scope: &Scope, sweep: &[Row]) -> Option<Finding> {
    let (small, large) = (fastest(sweep, ..NETWORK_JUDGED_BYTES)?, fastest(sweep, NETWORK_JUDGED_BYTES..)?);
    let is_alike = small.operation == large.operation && large.ranks != Some(1);
    (is_alike && large.busbw_gbps < SHARE_OF_SMALLER_SIZES * small.busbw_gbps).then(|| {
        let message = format!("{}, although smaller messages reach {}", describe(large), rate(small.busbw_gbps));
        RULE.finding(Severity::Warn, message)
            .only_step("Look for congestion or lost packets, and run `fabcheck cluster` on these nodes.")
            .action(Action::None)
            .figure(TrafficPath::Collective, large.busbw_gbps, Some(small.busbw_gbps), "GB/s")
            .citing([scope.cite(&large.origin)])
    })
}

fn describe(row: &Row) -> String {
    format!("{} GB/s busbw at {} MiB", rate(row.busbw_gbps), row.bytes >> 20)
}

fn slow_collective(scope: &Scope, result: &Row) -> Option<Finding> {
    let facts = scope.facts;
    let all = |test: &dyn Fn(GpuIndex) -> bool| !result.gpus.is_empty() && result.gpus.iter().all(|&gpu| test(gpu));
    let figure = describe(result);
    let found = match result.nodes? {
        1 => {
            let unjudged = Speed::new(scope.request, scope.node).slowness(result).is_none();
            let applies = result.gpus.len() > 1 && result.bytes >= MODULE_JUDGED_BYTES && unjudged;
            (applies && result.busbw_gbps < SLOWEST_MODULE_GBPS && all(&|gpu| is_fast_module(scope, gpu))).then(|| {
                RULE.finding(Severity::Warn, format!("{figure}, which is PCIe's speed, on modules that NVLink joins"))
                    .only_step("Look for NCCL_P2P_DISABLE and NCCL_P2P_LEVEL, then run `fabcheck run` on the node.")
                    .about([Part::Fabric])
                    .figure(TrafficPath::Collective, result.busbw_gbps, Some(BEYOND_PCIE_GBPS), "GB/s")
            })
        }
        nodes => {
            // Adapters that are known to be slow explain the figure.
            let rates = facts.nics.iter().filter(|nic| nic.up == Some(true)).filter_map(|nic| nic.rate_gbit_s);
            let slow_adapters = rates.reduce(f64::max).is_some_and(|gbit_s| result.busbw_gbps > gbit_s / 8.0 / 2.0);
            let data_centre = all(&|gpu| GpuModel::at(facts, gpu).data_centre == Some(true));
            (data_centre && !slow_adapters && result.busbw_gbps < SLOWEST_NETWORK_GBPS).then(|| {
                RULE.finding(
                    Severity::Warn,
                    format!("{figure} across {nodes} nodes, less than one 100 Gb/s adapter gives"),
                )
                .only_step(
                    "Rerun with NCCL_DEBUG=INFO: `Using network Socket` means that RDMA or its plugin is missing.",
                )
                .first_step("Run `fabcheck cluster` on these nodes: it knows the adapters' rates.")
                .figure(TrafficPath::Net, result.busbw_gbps, Some(SLOWEST_NETWORK_GBPS), "GB/s")
            })
        }
    };
    Some(found?.action(Action::None).citing([scope.cite(&result.origin)]))
}

fn name<'a>(scope: &Scope<'a>, gpu: GpuIndex) -> Option<&'a str> {
    scope.facts.gpu(gpu)?.name.as_deref()
}

fn is_fast_module(scope: &Scope, gpu: GpuIndex) -> bool {
    let mig = scope.facts.gpu(gpu).is_some_and(|gpu| gpu.mig == Some(true));
    !mig && GpuModel::at(scope.facts, gpu).fast_module
}
