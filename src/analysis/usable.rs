//! Which GPUs may take traffic, and how much of it.

use itertools::Itertools;

use super::rdma::broken_adapters;
use crate::model::{
    Attempt, ComputeMode, DataType, Gpu, GpuIndex, Job, NcclVersion, Node, Operation, Outcome, Part, Phase, Purpose,
    Reduction, Request, Stage,
};

/// Why a GPU that was chosen gets no traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Obstacle {
    Lost,
    Mig,
    Prohibited,
    UnknownToCuda,
    Busy,
    FailedCanary,
}

pub fn obstacle(request: &Request, node: &Node, gpu: &Gpu) -> Option<Obstacle> {
    let Some(index) = gpu.id.index().filter(|_| gpu.error.is_none()) else { return Some(Obstacle::Lost) };
    let obstacles = [
        (Obstacle::Mig, gpu.mig == Some(true)),
        (Obstacle::Prohibited, gpu.compute_mode == Some(ComputeMode::Prohibited)),
        (Obstacle::UnknownToCuda, !node.cuda_lists(gpu)),
        (Obstacle::Busy, node.is_busy(index) && !request.force),
        (Obstacle::FailedCanary, failed_canaries(node).any(|attempt| attempt.job.gpus() == [index])),
    ];
    obstacles.into_iter().find(|&(_, applies)| applies).map(|(obstacle, _)| obstacle)
}

pub fn gpus(request: &Request, node: &Node) -> Vec<GpuIndex> {
    if !node.has_inventory() {
        return Vec::new();
    }
    let usable = node.chosen_gpus(request).into_iter().filter(|gpu| obstacle(request, node, gpu).is_none());
    usable.filter_map(|gpu| gpu.id.index()).collect()
}

pub fn failed_canaries(node: &Node) -> impl Iterator<Item = &Attempt> {
    node.attempts.iter().filter(|attempt| attempt.purpose == Purpose::Canary && attempt.broke())
}

/// Blames a broken attempt on the GPUs whose canaries then failed, or else on the parts that its last call waited for.
pub fn blame(node: &Node, attempt: &Attempt) -> Vec<Part> {
    let dead = dead_after(node, attempt);
    if let Some(call) = attempt.outcome.call().filter(|call| dead.is_empty() && !call.nics.is_empty()) {
        // If one adapter after another fails and none ever works, the fault is in what they share.
        let is_common = node.facts.rdma.is_empty() && broken_adapters(node).len() > 2;
        if is_common {
            return vec![Part::Driver];
        }
        return call.nics.iter().cloned().map(Part::Nic).collect();
    }
    let waited_for = match (attempt.purpose, attempt.outcome.call()) {
        _ if crashed_among_several(node, attempt) => &[],
        (Purpose::Canary, _) | (_, None) => attempt.job.gpus(),
        (_, Some(call)) => &call.gpus,
    };
    match (&dead[..], waited_for) {
        ([], &[gpu]) => vec![Part::gpu(gpu)],
        ([], &[a, b]) => vec![Part::pair(a, b)],
        ([], _) => vec![Part::Driver],
        ([_, _, ..], _) if dead.len() == attempt.job.gpus().len() => vec![Part::Driver],
        _ => dead.into_iter().map(Part::gpu).collect(),
    }
}

fn dead_after(node: &Node, attempt: &Attempt) -> Vec<GpuIndex> {
    let canaries =
        failed_canaries(node).filter(|canary| canary.round == attempt.round + 1).flat_map(|canary| canary.job.gpus());
    canaries.filter(|gpu| attempt.job.gpus().contains(gpu)).copied().collect()
}

/// A crash takes the whole worker, whichever of the copies or kernels in flight caused it. After a stage's first, they
/// run one at a time.
pub fn first_crash_among_several(node: &Node, stage: Stage) -> Option<&Attempt> {
    let is_first_pass = |it: &&Attempt| it.purpose == Purpose::Measure && it.job.stage() == Some(stage);
    node.attempts.iter().filter(is_first_pass).find(|attempt| is_unplaced_crash(node, attempt))
}

fn is_unplaced_crash(node: &Node, attempt: &Attempt) -> bool {
    matches!(&attempt.outcome, Outcome::Crashed { call, .. } if call.phase == Phase::Traffic)
        && matches!(attempt.job, Job::Copy(_) | Job::Gpu(_))
        && attempt.job.gpus().len() > 1
        && dead_after(node, attempt).is_empty()
}

/// A soak at full power is not run again, so its crash stays unplaced.
pub fn crashed_among_several(node: &Node, attempt: &Attempt) -> bool {
    attempt.job.stage().is_some_and(|stage| first_crash_among_several(node, stage) == Some(attempt))
        || attempt.job.soak().is_some() && is_unplaced_crash(node, attempt)
}

/// Gives the parts blamed for a stage's broken attempts. A GPU at the end of two broken pairs replaces both pairs.
pub fn broken_in(node: &Node, stage: Stage) -> Vec<Part> {
    let broke = |attempt: &&Attempt| {
        let is_its_own = attempt.job.stage() == Some(stage) && attempt.purpose != Purpose::Canary;
        is_its_own && attempt.broke() && !crashed_among_several(node, attempt)
    };
    let parts = node.attempts.iter().filter(broke).flat_map(|attempt| blame(node, attempt)).unique().collect_vec();
    let repeated = parts.iter().flat_map(Part::gpus).duplicates().map(Part::Gpu).collect_vec();
    let others = parts.into_iter().filter(|part| !repeated.iter().any(|gpu| gpu.covers(part))).collect_vec();
    [repeated, others].concat()
}

/// Why NCCL would refuse the operation, which is no fault of the node.
pub fn unsupported(node: &Node, operation: Operation, gpus: &[GpuIndex]) -> Option<&'static str> {
    let before_hopper = |&gpu: &GpuIndex| {
        node.facts.gpu(gpu).and_then(|gpu| gpu.compute_capability).is_some_and(|capability| capability < 90)
    };
    let reasons = [
        (
            node.facts.nccl_version().is_some_and(|version| version < NcclVersion::new(2, 24, 0)),
            "NCCL has them only from 2.24",
        ),
        (operation.collective.reduces() && gpus.iter().any(before_hopper), "NCCL reduces them only from Hopper on"),
        (operation.reduction == Reduction::Avg && gpus.len() == 1, "NCCL cannot average them on one rank"),
    ];
    let is_fp8 = matches!(operation.data_type, DataType::F8e4m3 | DataType::F8e5m2);
    reasons.into_iter().find(|&(applies, _)| is_fp8 && applies).map(|(_, why)| why)
}

/// The largest message for which each rank has room for two buffers, beside its context and NCCL's own memory.
pub fn largest_fitting_bytes(node: &Node, gpus: &[GpuIndex]) -> u64 {
    let room = |(gpu, ranks): (&GpuIndex, usize)| {
        let used = node.facts.states_of(*gpu).next().and_then(|state| state.used_memory_bytes).unwrap_or(0);
        let free = node.facts.gpu(*gpu)?.memory_bytes?.saturating_sub(used) / ranks as u64;
        Some((free - (free / 4).min(4 << 30)) / 2)
    };
    gpus.iter().counts().into_iter().filter_map(room).min().unwrap_or(u64::MAX)
}
