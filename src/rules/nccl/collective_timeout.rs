use crate::analysis::{Incident, Symptom};
use crate::model::{Action, Finding, Outcome, RuleId, Severity};
use crate::rules::{Check, CheckOutcome, Rule, Scope, incident, worker_failure};

pub static RULE: Rule = Rule {
    id: RuleId::CollectiveTimeout,
    summary: "A collective never finished",
    explanation: "Any stall in NCCL: start-up, a collective or teardown. A live run then reruns subsets to find the smallest set of GPUs that still fails, and tries settings on it.",
    next_steps: &[
        "Run `fabcheck run` on each node of the job. If they pass, look for a rank that died or made another call.",
    ],
    action: Action::Reset,
    checks: &[Check { name: "nccl-calls", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    if let Some(incident) = Incident::find(scope.request, scope.node, Symptom::Hang)
        && let Outcome::Hung { call, waited_s } = &incident.attempt.outcome
    {
        let after = if incident.is_in_teardown() { ", after the collectives had finished," } else { "" };
        let what = format!("no progress for {waited_s:.0} s in {}{after}", call.name);
        let mut finding = incident::finding(&incident, scope, &RULE, Severity::Fail, &what);
        if finding.rule == RULE.id {
            finding.next_steps.truncate(1);
            finding.next_steps.extend(LIVE_STEPS.map(String::from));
        }
        findings.push(finding);
    }
    for (evidence, attempt) in scope.first_hand_attempts().filter(|(_, attempt)| !attempt.broke()) {
        if let Outcome::Hung { call, waited_s } = &attempt.outcome
            && call.is_nccl()
        {
            let who = worker_failure::who(attempt);
            let message = format!("no progress for {waited_s:.0} s in {}: a signal had stopped {who}", call.name);
            findings.push(worker_failure::from_outside(&RULE, message, attempt, evidence));
        }
    }
    CheckOutcome::Unlisted
}

/// Reruns show where a hang happens, not why, so none of this says to replace a part.
const LIVE_STEPS: [&str; 2] = [
    "If it began with a new driver or NCCL, try the earlier version: the reruns show which GPUs take part, not that they are broken.",
    "Otherwise reset the GPUs or reboot, run again, and send this bundle to the vendor.",
];
