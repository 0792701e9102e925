//! Shared wording and blame for workers that hung, died or met an error outside a collective's own search.

use itertools::Itertools;

use super::{Rule, Scope};
use crate::analysis::usable;
use crate::model::{Action, Attempt, Call, Finding, Job, Outcome, Part, Severity, Stage};
use crate::text::gpu_list;

pub const AFTER_AN_ADAPTER_FAILED: &str = "Look in the kernel log for the adapter's driver, and reboot. If it returns, update the adapter's firmware or replace it.";

/// Names a call and its parts: `cuMemcpyPeerAsync on GPUs 1,2`.
pub fn place(call: &Call) -> String {
    let parts = call.nics.iter().cloned().chain((!call.gpus.is_empty()).then(|| gpu_list(&call.gpus))).join(" and ");
    if parts.is_empty() { call.name.clone() } else { format!("{} on {parts}", call.name) }
}

/// Gives the finding on a hang or a crash its short form.
pub fn with_brief(finding: Finding, outcome: &Outcome) -> Finding {
    match outcome {
        Outcome::Hung { call, waited_s } => finding.brief(format!("hung for {waited_s:.0} s; in {}", call.name)),
        Outcome::Crashed { call, how } => finding.brief(format!("{how}; in {}", call.name)),
        _ => finding,
    }
}

/// Names the worker that ended the attempt: `rank 2 (pid 41)`.
pub fn who(attempt: &Attempt) -> String {
    let ends = attempt.workers.iter().filter(|end| end.outcome == attempt.outcome || end.stopped);
    let end = ends.max_by_key(|end| end.stopped);
    let name = end.and_then(|end| end.rank).map_or("a worker".into(), |rank| format!("rank {rank}"));
    end.and_then(|end| end.pid).map_or(name.clone(), |pid| format!("{name} (pid {pid})"))
}

/// One finding for each set of suspects, from the first attempt that broke on it.
pub fn findings<'a>(
    scope: &Scope,
    rule: &Rule,
    broken: impl Iterator<Item = (String, &'a Attempt, String)>,
) -> Vec<Finding> {
    let by_copies = usable::broken_in(scope.node, Stage::P2p);
    let finding = |(evidence, attempt, message): (String, &Attempt, String)| {
        let widen = |part: Part| {
            let mut gpus = by_copies.iter().filter(|it| matches!((&attempt.job, it), (Job::Copy(_), Part::Gpu(_))));
            gpus.find(|gpu| gpu.covers(&part)).cloned().unwrap_or(part)
        };
        let parts = usable::blame(scope.node, attempt).into_iter().map(widen);
        let finding = rule.finding(Severity::Fail, message).about(parts).citing([evidence]);
        let finding = with_brief(finding, &attempt.outcome);
        let is_an_adapters = attempt.outcome.call().is_some_and(|call| !call.nics.is_empty() && call.gpus.is_empty());
        let finding = if is_an_adapters { finding.only_step(AFTER_AN_ADAPTER_FAILED) } else { finding };
        if usable::crashed_among_several(scope.node, attempt) {
            finding.detail(match &attempt.job {
                job if job.soak().is_some() => "all GPUs were at work, so it cannot be laid to one",
                Job::Gpu(_) => "other GPUs were at work too, and it did not come back with one at a time",
                _ => "other copies were running too, and it did not come back with one at a time",
            })
        } else if attempt.workers.iter().any(|end| end.unreaped) {
            finding.detail("the worker could not be killed, so the node needs a reboot")
        } else {
            finding
        }
    };
    // If the crash came back with one at a time, that later attempt reports it.
    let came_back = |attempt: &Attempt| {
        let stage = attempt.job.stage().filter(|_| attempt.job.soak().is_none());
        stage.is_some_and(|stage| !usable::broken_in(scope.node, stage).is_empty())
    };
    let placed = |attempt: &Attempt| !usable::crashed_among_several(scope.node, attempt) || !came_back(attempt);
    let findings = broken.filter(|(_, attempt, _)| placed(attempt)).map(finding);
    findings.unique_by(|finding| finding.subjects.clone()).collect()
}

/// A worker that something outside stopped or killed shows no fault in the hardware.
pub fn from_outside(rule: &Rule, message: String, attempt: &Attempt, evidence: String) -> Finding {
    let ends = attempt.workers.iter().filter(|end| {
        end.rank.is_some()
            && (end.stopped || end.outcome == attempt.outcome && !attempt.workers.iter().any(|end| end.stopped))
    });
    let gpus = ends.flat_map(|end| &end.gpus).unique().map(|&gpu| Part::gpu(gpu));
    let finding = rule.finding(Severity::Fail, message).about(gpus).citing([evidence]);
    finding
        .action(Action::Retry)
        .only_step("Find what sent the signal, such as a debugger, a scheduler or a watchdog, and run again.")
}
