//! Whether everything that a live run was asked for really ran.

use itertools::Itertools;
use strum::IntoEnumIterator;

use super::early_end;
use super::run_incomplete::RULE;
use crate::analysis::rdma::takes_traffic;
use crate::analysis::{Analysis, Obstacle, Relevance, Speed, sweep, unsupported, usable};
use crate::model::{Attempt, Ending, Finding, GpuIndex, Job, Origin, Outcome, Part, Severity, Stage, Sweep, TestKind};
use crate::rules::{CheckOutcome, Scope, worker_failure};
use crate::text::gpu_list;

pub fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let Some(ending) = scope.node.ending else { return CheckOutcome::Unlisted };
    findings.extend(ended_early(scope, ending));
    let cited = |(index, attempt)| Some(not_run(attempt)?.citing([scope.cite(&Origin::Attempt(index))]));
    findings.extend(scope.node.standing_attempts().find_map(cited));
    if takes_traffic(scope.request, scope.facts) && ending == Ending::Finished && scope.node.has_inventory() {
        findings.extend(left_out(scope));
        findings.extend(sizes_cut(scope));
        findings.extend(types_cut(scope));
        if findings.iter().all(|finding| finding.severity == Severity::Info) {
            findings.extend(missing_traffic(scope));
        }
    }
    findings.extend(restricted(scope));
    if ending == Ending::Convicted { early_end::describe(scope) } else { CheckOutcome::Unlisted }
}

fn incomplete(message: String) -> Finding {
    RULE.finding(Severity::Inconclusive, message)
}

fn ended_early(scope: &Scope, ending: Ending) -> Option<Finding> {
    let cut = scope.node.attempts.iter().enumerate().rfind(|(_, it)| matches!(it.outcome, Outcome::CutShort { .. }));
    let call = cut.and_then(|(_, attempt)| attempt.outcome.call());
    let during = call.map(|call| format!(" during {}", worker_failure::place(call))).unwrap_or_default();
    let finding = match ending {
        Ending::Finished | Ending::Convicted => return None,
        Ending::TimedOut => incomplete(format!("--timeout ({} s) ran out{during}", scope.request.limits.timeout_s)),
        Ending::Interrupted => incomplete(format!("the run was interrupted{during}")).only_step("Run again."),
        Ending::Unfinished => incomplete("this bundle was saved while the run was still going".into())
            .only_step("Wait for the run to end; if it was killed, run again."),
    };
    Some(finding.citing(cut.map(|(index, _)| scope.cite(&Origin::Attempt(index)))))
}

/// Attempts that ended for a reason that is no fault of the node, or before its cause is known.
fn not_run(attempt: &Attempt) -> Option<Finding> {
    Some(match &attempt.outcome {
        Outcome::NotStarted { reason } => incomplete(format!("a worker could not run: {reason}"))
            .only_step("Raise the limits that `ulimit -a` shows, and run again."),
        Outcome::Killed { call, out_of_memory: true } => {
            incomplete(format!("{} was killed for lack of memory in {}", worker_failure::who(attempt), call.name))
                .only_step("Give the job more memory, and run again.")
        }
        Outcome::Failed { error, .. } if error.is_shortage() => {
            incomplete(format!("{error}: memory or a GPU was taken")).only_step("Run again when the node is idle.")
        }
        Outcome::Failed { error, .. } if attempt.job == Job::Enumerate => {
            incomplete(format!("CUDA did not start: {error}"))
                .only_step("Check the driver with `nvidia-smi`, and the kernel log.")
        }
        Outcome::Unknown => incomplete("an attempt ended in a way that this release does not know".into())
            .only_step("Open the bundle with a newer fabcheck."),
        _ => return None,
    })
}

fn left_out(scope: &Scope) -> Vec<Finding> {
    let obstacle = |gpu| usable::obstacle(scope.request, scope.node, gpu);
    // A GPU that hung NVML is named by the finding on that hang.
    let blocked = scope
        .gpus
        .iter()
        .filter(|gpu| !gpu.was_skipped())
        .filter_map(|gpu| Some((obstacle(gpu)?, gpu.id.index()?)))
        .into_group_map();
    let finding = |(obstacle, gpus): (Obstacle, Vec<GpuIndex>)| {
        let (why, step) = match obstacle {
            Obstacle::Mig => {
                ("MIG is on", "Use `fabcheck probe` on GPUs in MIG mode, or leave them out with `--gpus`.")
            }
            Obstacle::Prohibited => (
                "the compute mode prohibits contexts",
                "Allow contexts with `nvidia-smi -c DEFAULT`, or leave the GPU out with `--gpus`.",
            ),
            Obstacle::UnknownToCuda => {
                ("CUDA does not list what NVML does", "Check that the job may open the GPU's /dev/nvidia device.")
            }
            Obstacle::Lost | Obstacle::FailedCanary => ("it stopped answering", "Reset the GPU, and run again."),
            Obstacle::Busy => return None,
        };
        // A GPU that failed its canary is named by the finding on what broke.
        let named = obstacle == Obstacle::FailedCanary && scope.first_hand_attempts().any(|(_, it)| !it.finished());
        let finding = incomplete(format!("traffic was left out on {}, since {why}", gpu_list(&gpus))).only_step(step);
        (!named).then(|| finding.about(gpus.into_iter().map(Part::gpu)).citing([scope.cite(&Origin::Attempt(0))]))
    };
    blocked.into_iter().sorted().filter_map(finding).collect()
}

/// The GPU of each rank that ran, or would have.
fn ranks(scope: &Scope) -> Vec<GpuIndex> {
    let job = scope.first_hand_attempts().find_map(|(_, attempt)| attempt.job.collective());
    job.map_or_else(|| usable::gpus(scope.request, scope.node), |job| job.gpus.clone())
}

fn types_cut(scope: &Scope) -> Option<Finding> {
    let sweeps = &scope.request.sweep.as_ref()?.sweeps;
    let why = sweeps.iter().find_map(|sweep| unsupported(scope.node, sweep.operation, &ranks(scope)))?;
    let severity = if scope.facts.collectives.is_empty() { Severity::Inconclusive } else { Severity::Info };
    let message = format!("some sweeps of 8-bit floats were left out: {why}");
    Some(RULE.finding(severity, message).only_step("Ask for another data type."))
}

fn sizes_cut(scope: &Scope) -> Option<Finding> {
    let gpus = ranks(scope);
    let largest = sweep::largest_bytes(scope.request, scope.node, &gpus);
    let is_cut = |sweep: &Sweep| sweep.sizes_bytes.iter().any(|&bytes| bytes > largest);
    let asked = scope.request.sweep.as_ref().map(|asked| asked.sweeps.iter().any(is_cut));
    // The standard collectives need their 1 GiB to be judged at all.
    let severity = if asked.is_none() && gpus.len() > 1 && gpus.iter().all_unique() {
        Severity::Inconclusive
    } else {
        Severity::Info
    };
    (asked.unwrap_or(largest < 1 << 30) && scope.request.wants(Stage::Nccl)).then(|| {
        let message =
            format!("sizes over {largest} bytes were left out, since they do not fit in the GPUs' free memory");
        RULE.finding(severity, message).only_step("Free GPU memory, or ask for smaller sizes.")
    })
}

/// The last guard against a pass without traffic. Whatever else explains the gap has a finding of its own.
fn missing_traffic(scope: &Scope) -> Option<Finding> {
    let gpus = scope.gpu_indices().collect_vec();
    let left_alone = !scope.request.force && gpus.iter().any(|&gpu| scope.node.is_busy(gpu));
    if left_alone || scope.first_hand_attempts().any(|(_, attempt)| !attempt.finished()) {
        return None;
    }
    let measured = scope.measurements().iter().filter(|it| it.relevance != Relevance::Canary).collect_vec();
    let speed = Speed::new(scope.request, scope.node);
    let is_missing = |kind: &TestKind| {
        let Analysis { stage, is_complete, .. } = kind.analysis();
        scope.request.wants(stage) && !is_complete(&speed, &gpus, &measured)
    };
    let missing = TestKind::iter().find(is_missing)?.noun();
    let message = format!("the {missing} that were asked for did not all run");
    Some(incomplete(message).only_step("Run again with `-v` to see why."))
}

fn restricted(scope: &Scope) -> Option<Finding> {
    let gpus = scope.gpu_indices().filter(|&gpu| scope.facts.is_restricted(gpu)).collect_vec();
    let why = "MIG, confidential computing or a reduced NVLink mode is on";
    let message = format!("speed and peer access are not judged on {}: {why}", gpu_list(&gpus));
    let finding = RULE.finding(Severity::Info, message).only_step("Turn the mode off to have them judged.");
    (!gpus.is_empty()).then(|| finding.about(gpus.into_iter().map(Part::gpu)))
}
