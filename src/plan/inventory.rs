//! The first rounds of a run: read the machine's state, and start CUDA.

use super::{Round, Task};
use crate::analysis::rdma::takes_traffic;
use crate::model::{Attempt, FabricState, Job, Node, Purpose, Request, VendorError};

/// Each further probe may hang too.
const MAX_PROBES: usize = 3;
/// NVML has started once by then, so a further probe gets only this many times `--stall` for each call.
const STALLS_IN_A_REPEAT: f64 = 3.0;

/// `None` once the inventory is as complete as it will get.
pub fn next(request: &Request, node: &Node) -> Option<Round> {
    if node.attempts.is_empty() {
        let first = [Some(Job::FIRST_PROBE), request.needs_gpus().then_some(Job::Enumerate)];
        return Some(first.into_iter().flatten().map(|job| Task::new(Purpose::Measure, job)).collect());
    }
    let task = probe_the_others(request, node).or_else(|| start_cuda_late(request, node));
    task.or_else(|| start_cuda_again(node)).map(|task| vec![task])
}

/// Without copies and collectives, CUDA is needed only if the probe found GPUs for the other stages to use.
fn start_cuda_late(request: &Request, node: &Node) -> Option<Task> {
    let is_needed = !node.facts.gpus.is_empty() && takes_traffic(request, &node.facts);
    (is_needed && attempts_of(node, &Job::Enumerate).is_empty()).then(|| Task::new(Purpose::Measure, Job::Enumerate))
}

fn attempts_of<'a>(node: &'a Node, job: &Job) -> Vec<(usize, &'a Attempt)> {
    node.attempts.iter().enumerate().filter(|(_, attempt)| attempt.job == *job).collect()
}

/// After NVML hung on one GPU, a new probe leaves that one alone.
fn probe_the_others(request: &Request, node: &Node) -> Option<Task> {
    let probes = attempts_of(node, &Job::FIRST_PROBE);
    let &(index, _) =
        probes.last().filter(|(_, last)| last.gpu_that_hung_nvml().is_some() && probes.len() < MAX_PROBES)?;
    let startup_s = Some((STALLS_IN_A_REPEAT * request.limits.stall_s).min(request.limits.startup_s));
    Some(Task { follows: Some(index), startup_s, ..Task::new(Purpose::Measure, Job::FIRST_PROBE) })
}

/// CUDA starts beside the probe, so it may have come before a registration that the probe then saw finish.
fn start_cuda_again(node: &Node) -> Option<Task> {
    let [(index, first)] = attempts_of(node, &Job::Enumerate)[..] else { return None };
    let mut fabrics = node.facts.gpu_states.iter().filter_map(|state| state.fabric.as_ref());
    let registered = fabrics.any(|fabric| fabric.state == FabricState::COMPLETED && fabric.failure.is_none());
    (registered && first.outcome.error().is_some_and(VendorError::is_not_ready))
        .then(|| Task { follows: Some(index), ..Task::new(Purpose::Measure, Job::Enumerate) })
}
