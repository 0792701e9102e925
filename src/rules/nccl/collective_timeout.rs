use crate::analysis::{Incident, Symptom, usable};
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
    for incident in Incident::distinct(scope.request, scope.node, Symptom::Hang) {
        let Outcome::Hung { call, waited_s } = &incident.attempt.outcome else { continue };
        let after = if incident.is_in_teardown() { ", after the collectives had finished," } else { "" };
        let what = format!("no progress for {waited_s:.0} s in {}{after}", call.name);
        let mut finding = incident::finding(&incident, scope, &RULE, Severity::Fail, &what);
        if finding.rule == RULE.id && finding.action == RULE.action {
            finding.next_steps.truncate(1);
            finding.next_steps.extend(LIVE_STEPS.map(String::from));
        }
        findings.push(finding);
    }
    for (evidence, attempt) in scope.first_hand_attempts() {
        let Outcome::Hung { call, waited_s } = &attempt.outcome else { continue };
        if call.is_nccl() && attempt.broke() && attempt.job.soak().is_some() {
            let message =
                format!("no progress for {waited_s:.0} s in {}, only in the soak", worker_failure::place(call));
            let finding = RULE.finding(Severity::Fail, message).about(usable::blame(scope.node, attempt));
            let finding = worker_failure::with_brief(finding, &attempt.outcome);
            findings.push(finding.only_step(LIVE_STEPS[1]).first_step(LIVE_STEPS[0]).citing([evidence]));
        } else if call.is_nccl() && !attempt.broke() {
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
