//! The hardware and software against the policy's `[inventory]`.

mod items;
mod models;
#[cfg(test)]
mod tests;

use itertools::Itertools;

use self::items::{Item, Reading};
use super::rule::worst;
use super::{Area, Check, CheckOutcome, Rule, Scope, policy};
use crate::model::{Action, Bundle, CheckResult, Finding, RuleId, Severity};

pub static AREA: Area = Area { title: "Inventory", rules: &[&RULE] };

static RULE: Rule = Rule {
    id: RuleId::InventoryPolicy,
    summary: "The hardware or software is not what the policy orders",
    explanation: "The policy's `[inventory]` can order a GPU model, an ECC mode, and versions of the driver, the VBIOS, \
        the adapters' firmware and NCCL. Anything else fails. What a run could not read is inconclusive. Pasted text \
        is judged only on what it shows.",
    next_steps: &[
        "Install what was ordered, or send this report to the vendor. If the order has changed, correct the policy.",
    ],
    action: Action::FixConfig,
    checks: &[Check { name: CHECK, run }],
};

const CHECK: &str = "inventory";

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let Some(policy) = &scope.request.policy else { return CheckOutcome::Unlisted };
    let (mut seen, mut unread) = (Vec::new(), Vec::new());
    for item in items::ordered(scope, &policy.inventory) {
        findings.extend(differences(scope, &item, &policy.name));
        let judged = item.readings.iter().filter(|reading| reading.as_ordered.is_some());
        let values = judged.filter_map(|reading| reading.value.as_ref()).unique().join(" and ");
        seen.extend((!values.is_empty()).then(|| format!("{} {values}", item.name)));
        if item.readings.is_empty() || item.readings.iter().any(|reading| reading.as_ordered.is_none()) {
            unread.push(item);
        }
    }
    if scope.node.is_live() && !unread.is_empty() {
        findings.push(not_read(scope, &unread, &policy.name));
    }
    let unread = unread.iter().map(|item| item.name).join(", ");
    match (seen.join(", "), unread) {
        (seen, unread) if seen.is_empty() && unread.is_empty() => CheckOutcome::Unlisted,
        (seen, unread) if unread.is_empty() => CheckOutcome::Seen(seen),
        (seen, unread) if seen.is_empty() => CheckOutcome::Skipped(format!("not known: {unread}")),
        (seen, unread) => CheckOutcome::Skipped(format!("{seen}; not known: {unread}")),
    }
}

/// One finding for each wrong value. Its message names no part, so that the same fault on many nodes is told once.
fn differences(scope: &Scope, item: &Item, site: &str) -> Vec<Finding> {
    let wrong = item.readings.iter().filter(|reading| reading.as_ordered == Some(false));
    let of_value = |value: &String| {
        let message = format!("{} is {value}, and {site} orders {}", item.name, item.ordered);
        let found = RULE.finding(Severity::Fail, message).action(item.action).only_step(&item.remedy);
        let found = found.brief(format!("{value}, not {}", item.ordered));
        on_parts(scope, found, wrong.clone().filter(|reading| reading.value.as_ref() == Some(value)))
    };
    wrong.clone().filter_map(|reading| reading.value.as_ref()).unique().map(of_value).collect()
}

/// One finding for them all, since they often share a cause.
fn not_read(scope: &Scope, items: &[Item], site: &str) -> Finding {
    let names = items.iter().map(|item| item.name).join(", ");
    let mut found = RULE.finding(Severity::Inconclusive, format!("not known, though {site} orders it: {names}"));
    found.next_steps = items.iter().map(|item| item.how_to_read.to_owned()).unique().collect();
    let unjudged = items.iter().flat_map(|item| &item.readings).filter(|reading| reading.as_ordered.is_none());
    let odd = unjudged.clone().filter_map(|reading| reading.value.as_ref()).unique();
    found.details.extend(odd.map(|value| format!("{value} cannot be compared with the order")));
    found.details.extend(items.iter().filter_map(|item| item.why_unread.clone()));
    on_parts(scope, found, unjudged)
}

fn on_parts<'a>(scope: &Scope, finding: Finding, readings: impl Iterator<Item = &'a Reading> + Clone) -> Finding {
    let parts = readings.clone().map(|reading| reading.part.clone()).unique();
    finding.about(parts).citing(readings.map(|reading| scope.cite(&reading.origin)))
}

/// A large cluster's bundle stores most nodes' own findings, but the policy may have changed since. Their inventory is
/// stored too, so it is judged again.
pub fn judge_summary(bundle: &Bundle, index: usize, findings: &mut Vec<Finding>, checks: &mut Vec<CheckResult>) {
    let scope = &Scope::new(bundle, index);
    if scope.node.summary.is_none() {
        return;
    }
    findings.retain(|finding| finding.rule != RULE.id);
    checks.retain(|check| check.name != CHECK);
    let mut found = Vec::new();
    let outcome = run(scope, &mut found);
    for finding in &mut found {
        finding.evidence = vec![format!("/nodes/{index}/summary")];
        policy::apply(bundle, Some(scope.node), finding);
    }
    // A summary lists no check that passed.
    checks.extend(outcome.result(CHECK, worst(&found)).filter(|_| !found.is_empty()));
    findings.append(&mut found);
}
