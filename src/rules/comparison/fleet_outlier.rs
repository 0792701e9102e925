use itertools::Itertools;

use super::with_details;
use crate::analysis::compare::blame;
use crate::analysis::outlier;
use crate::model::{Action, CheckResult, Finding, Fleet, FleetNode, Part, RuleId, Severity, Shortfall};
use crate::rules::{CheckOutcome, Rule};
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::FleetOutlier,
    summary: "A node is slower than its like, or has fewer parts",
    explanation: "Each figure is compared with the median of the same figure on like hardware. A node stands out when \
        it is worse by more than `--tolerance`, its own noise, and 3.5 times the spread between the nodes. A job runs \
        at the speed of its slowest node.",
    next_steps: &[
        "Run `fabcheck run --baseline` on the idle node, with the bundle of a good one.",
        "If it is still slower, compare the BIOS settings and cooling of the two, then have the named part checked.",
    ],
    action: Action::Retry,
    checks: &[],
};

/// Further outliers share one finding.
const MAX_FINDINGS: usize = 4;

pub fn inspect(fleet: &Fleet, checks: &mut Vec<CheckResult>) -> Vec<Finding> {
    let stands_out = |node: &FleetNode| !node.shortfalls.is_empty() || !node.lacks.is_empty();
    // A node's own failure already names the cause.
    let fails = |node: &FleetNode| node.faults.iter().any(|fault| fault.severity == Severity::Fail);
    let mut outliers = fleet.nodes.iter().enumerate().filter(|(_, node)| stands_out(node) && !fails(node));
    let total = outliers.clone().count();
    let mut findings = outliers.by_ref().take(MAX_FINDINGS).filter_map(of_node).collect_vec();
    let rest = outliers.filter_map(of_node).collect_vec();
    if !rest.is_empty() {
        let mut finding = RULE.finding(Severity::Warn, plural(rest.len(), "more outlier"));
        finding.evidence = rest.iter().flat_map(|one| one.evidence.clone()).collect();
        let finding = finding.about(rest.iter().flat_map(|one| one.subjects.clone()));
        findings.push(with_details(finding, rest.into_iter().map(|one| one.message)));
    }

    let compared = fleet.nodes.iter().filter(|node| node.speed_percent.is_some()).count();
    let mut seen = format!("{} among {}", plural(total, "outlier"), plural(compared, "node"));
    if compared < fleet.nodes.len() {
        let (others, needed) = (fleet.nodes.len() - compared, outlier::FLEET.min_count);
        seen += &format!("; speeds of {others} not compared, which takes {needed} like nodes with traffic");
    }
    let outcome = if compared == 0 { CheckOutcome::Skipped(seen) } else { CheckOutcome::Seen(seen) };
    checks.extend(outcome.result("outliers", crate::rules::rule::worst(&findings)));
    findings
}

fn of_node((index, node): (usize, &FleetNode)) -> Option<Finding> {
    let mut reasons = node.oddities();
    let mut finding = RULE.finding(Severity::Warn, format!("{}: {}", node.name, reasons.next()?));
    if let Some(Shortfall { series, measured, expected, .. }) = node.shortfalls.first() {
        finding = finding.figure(series.test.path(), *measured, Some(*expected), series.test.unit());
    }
    let parts = blame::together(Vec::new(), &node.shortfalls).into_iter();
    let parts = parts.filter(|part| !part.gpus().is_empty()).pad_using(1, |_| Part::Node(node.name.clone()));
    Some(with_details(finding, reasons).about(parts.map(|part| part.on(&node.name))).citing([Fleet::cite(index)]))
}
