use crate::model::{Action, Finding, RuleId, Unavailable};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::GpuXid,
    summary: "The driver logged an Xid error",
    explanation: "An Xid with no better rule.",
    next_steps: &["Look the code up in NVIDIA's Xid catalogue, reset the GPU and run again."],
    action: Action::Reset,
    checks: &[Check { name: "kernel-log", run }],
};

/// Says whether the log was read. Its lines are judged with those of other logs.
fn run(scope: &Scope, _: &mut Vec<Finding>) -> CheckOutcome {
    if let Some(reason) = scope.facts.why_unavailable(Unavailable::KERNEL_LOG) {
        return CheckOutcome::Skipped(format!("{reason}, so Xids were not checked"));
    }
    if !scope.node.is_live() || scope.facts.driver.is_empty() {
        return CheckOutcome::Unlisted;
    }
    let from_kernel = scope.facts.log_events.iter().filter(|event| event.during_run || event.age_s.is_some());
    let errors = from_kernel.filter(|event| event.rule.is_some());
    CheckOutcome::Seen(match errors.count() {
        0 => "read, no GPU or NVSwitch errors".into(),
        count => format!("read; its {} judged under `logs`", if count == 1 { "error is" } else { "errors are" }),
    })
}
