//! The hardware and software against the policy's `[inventory]`.

use itertools::Itertools;

use super::{Area, Check, CheckOutcome, Rule, Scope};
use crate::model::{Action, Finding, Part, RuleId, Severity};

pub static AREA: Area = Area { title: "Inventory", rules: &[&RULE] };

static RULE: Rule = Rule {
    id: RuleId::InventoryPolicy,
    summary: "The hardware or software is not what the policy orders",
    explanation: "A GPU of another model than `[inventory]` names fails.",
    next_steps: &["Have the vendor supply what was ordered, or correct the policy."],
    action: Action::Repair,
    checks: &[Check { name: "inventory", run }],
};

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let Some(ordered) = scope.request.policy.as_ref().and_then(|policy| policy.inventory.gpu_model.as_ref()) else {
        return CheckOutcome::Unlisted;
    };
    for gpu in scope.gpus.iter().filter(|gpu| gpu.name.as_ref().is_none_or(|name| !ordered.0.contains(name))) {
        let severity = if gpu.name.is_some() { Severity::Fail } else { Severity::Inconclusive };
        let found = gpu.name.as_deref().unwrap_or("unknown");
        let message = format!("the model is {found}, and the policy orders {}", ordered.0.iter().join(" or "));
        findings.push(RULE.finding(severity, message).about([Part::Gpu(gpu.id)]).citing([scope.cite(&gpu.origin)]));
    }
    CheckOutcome::Seen("the GPUs' model was compared".into())
}
