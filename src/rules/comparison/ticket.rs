//! What its cluster showed of a node that `report --node` took out of it.

use crate::analysis::compare::figures;
use crate::model::{Bundle, CheckResult, Finding, Node, Status, Test, Ticket};
use crate::rules::merge;

fn of(bundle: &Bundle) -> Option<(&Node, &Ticket, &CheckResult)> {
    let [node @ Node { ticket: Some(ticket), .. }] = &bundle.nodes[..] else { return None };
    Some((node, ticket, ticket.check.as_ref()?))
}

pub fn inspect(bundle: &Bundle, findings: &mut Vec<Finding>, checks: &mut Vec<CheckResult>) {
    // A comparison may be added to findings that hold these already.
    let Some((_, ticket, check)) = of(bundle).filter(|(.., check)| !checks.contains(check)) else { return };
    // The cluster's finding may be the node's own, with what followed from it across nodes.
    let repeats = |own: &Finding, across: &Finding| {
        let is_covered = !own.subjects.is_empty() && own.subjects.iter().all(|part| across.subjects.contains(part));
        own.rule == across.rule
            && own.severity <= across.severity
            && (own.message == across.message || is_covered && own.path == across.path)
    };
    findings.retain(|own| !ticket.findings.iter().any(|across| repeats(own, across)));
    findings.extend(ticket.findings.iter().cloned());
    *findings = merge::consequences(std::mem::take(findings));
    checks.insert(0, check.clone());
}

/// The verdict's own words cover only the raw results that the bundle holds.
pub fn complete(bundle: &mut Bundle) {
    let Some((node, _, check)) = of(bundle) else { return };
    let figures = figures::of_node(node);
    let ran = |is_kind: fn(Test) -> bool| figures.iter().any(|figure| is_kind(figure.series.test));
    let traffic = ran(|it| matches!(it, Test::Copy { .. })) && ran(|it| matches!(it, Test::Collective { .. }));
    let summary = format!("the node passed its own checks; it {}", check.reason);
    bundle.verdict.traffic |= traffic;
    if bundle.verdict.status == Status::Pass && bundle.findings.iter().all(|it| it.original_severity.is_none()) {
        bundle.verdict.summary = summary;
    }
}
