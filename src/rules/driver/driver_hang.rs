use crate::model::{Action, Finding, Outcome, RuleId};
use crate::rules::{Check, CheckOutcome, Rule, Scope, worker_failure};

pub static RULE: Rule = Rule {
    id: RuleId::DriverHang,
    summary: "A driver call never returned",
    explanation: "A worker made no progress in NVML, CUDA start-up, a kernel, a copy or a verbs call for longer than the limit. Any stall outside NCCL counts. After NVML hangs on one GPU, the others are still tested.",
    next_steps: &[
        "Look in the kernel log for an Xid at that time.",
        "Reset the GPU or reboot, and run again. If it returns after a driver upgrade, try the earlier driver.",
    ],
    action: Action::Reset,
    checks: &[Check { name: "driver-calls", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let mut hung = Vec::new();
    for (evidence, attempt) in scope.first_hand_attempts() {
        let Outcome::Hung { call, waited_s } = &attempt.outcome else { continue };
        let message = format!("no progress for {waited_s:.0} s in {}", worker_failure::place(call));
        if attempt.broke() {
            hung.extend((!call.is_nccl()).then_some((evidence, attempt, message)));
        } else if !call.is_nccl() {
            let message = format!("{message}: a signal had stopped {}", worker_failure::who(attempt));
            findings.push(worker_failure::from_outside(&RULE, message, attempt, evidence));
        }
    }
    findings.extend(worker_failure::findings(scope, &RULE, hung.into_iter()));
    CheckOutcome::Unlisted
}
