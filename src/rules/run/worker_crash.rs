use itertools::Itertools;

use crate::analysis::{Incident, Symptom, usable};
use crate::model::{Action, Api, Finding, Job, Outcome, Part, RuleId, Severity};
use crate::rules::{Check, CheckOutcome, Rule, Scope, incident, worker_failure};

pub static RULE: Rule = Rule {
    id: RuleId::WorkerCrash,
    summary: "A worker process died",
    explanation: "All driver work runs in worker processes, so a crash inside the driver or NCCL ends only the worker. The finding names the call that it was in.",
    next_steps: &[
        "Look in the kernel log for an Xid or a segfault at that time.",
        "Reset the GPU or reboot, and run again. If it returns, try another driver or NCCL version and send the bundle to the vendor.",
    ],
    action: Action::Reset,
    checks: &[Check { name: "workers", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    for incident in Incident::distinct(scope.request, scope.node, Symptom::Crash) {
        let Outcome::Crashed { call, how } = &incident.attempt.outcome else { continue };
        let what = format!("{} died ({how}) in {}", worker_failure::who(incident.attempt), call.name);
        findings.push(incident::finding(&incident, scope, &RULE, Severity::Fail, &what));
    }
    let mut broken = Vec::new();
    for (evidence, attempt) in scope.first_hand_attempts() {
        match &attempt.outcome {
            Outcome::Crashed { call, how } if attempt.job.collective().is_none() || !attempt.broke() => {
                // The call that it last announced may be for another GPU than the one that took it down.
                let blamed = usable::blame(scope.node, attempt).iter().flat_map(Part::gpus).collect_vec();
                let is_its_own = !call.nics.is_empty() || call.gpus.iter().any(|&gpu| blamed.contains(&gpu.into()));
                let place = if is_its_own { worker_failure::place(call) } else { call.name.clone() };
                broken.push((evidence, attempt, format!("a worker died ({how}) in {place}")));
            }
            Outcome::Failed { call, error }
                if error.api != Api::Nccl && attempt.job != Job::Enumerate && attempt.broke() =>
            {
                broken.push((evidence, attempt, format!("{error} during {}", worker_failure::place(call))));
            }
            Outcome::Killed { call, out_of_memory: false } => {
                let (who, place) = (worker_failure::who(attempt), worker_failure::place(call));
                let message = format!("{who} was killed from outside in {place}");
                findings.push(worker_failure::from_outside(&RULE, message, attempt, evidence));
            }
            _ => {}
        }
    }
    findings.extend(worker_failure::findings(scope, &RULE, broken.into_iter()));
    CheckOutcome::Unlisted
}
