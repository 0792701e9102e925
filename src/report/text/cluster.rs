//! A cluster's checks and findings, in a length that does not grow with its size.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::model::{Bundle, CheckResult, CheckStatus, Finding};
use crate::text::some_of;

const MAX_FINDINGS_OF_A_RULE: usize = 4;

/// The checks across nodes, then one row for all the nodes that passed and one for each check that some did not.
pub fn checks(bundle: &Bundle) -> Vec<CheckResult> {
    let (own, across): (Vec<&CheckResult>, Vec<&CheckResult>) =
        bundle.checks.iter().partition(|check| check.node.is_some());
    let raised = own.into_iter().filter(|check| check.status > CheckStatus::Pass).collect_vec();
    let clean = bundle.nodes.len().saturating_sub(raised.iter().map(|check| &check.node).unique().count());
    let reason = format!("{clean} of {} passed their own checks", bundle.nodes.len());
    let passed =
        (clean > 0).then(|| CheckResult { name: "each-node".into(), status: CheckStatus::Pass, reason, node: None });
    let alike = raised.into_iter().into_group_map_by(|check| (Reverse(check.status), &check.name));
    let row = |(_, checks): (_, Vec<&CheckResult>)| {
        let nodes = some_of(checks.iter().filter_map(|check| check.node.as_ref()));
        CheckResult { reason: format!("{nodes}: {}", checks[0].reason), ..checks[0].clone() }
    };
    let mut rows: Vec<CheckResult> = across.into_iter().cloned().collect();
    let after_the_roll_call = rows.len().min(1);
    let own = passed.into_iter().chain(alike.into_iter().sorted_by_key(|(key, _)| *key).map(row));
    rows.splice(after_the_roll_call..after_the_roll_call, own);
    rows
}

/// The first few findings of each rule, and a line on the rest.
pub fn findings(bundle: &Bundle) -> (Vec<&Finding>, Option<String>) {
    let mut seen = std::collections::HashMap::new();
    let (shown, hidden): (Vec<_>, Vec<_>) = bundle.findings.iter().partition(|finding| {
        let count = seen.entry((&finding.rule, finding.severity)).or_insert(0);
        *count += 1;
        bundle.cluster.is_none() || *count <= MAX_FINDINGS_OF_A_RULE
    });
    let counts = hidden.iter().map(|finding| &finding.rule).sorted().dedup_with_count();
    let counts = counts.map(|(count, rule)| format!("{count} more of {rule}")).join(", ");
    (shown, (!hidden.is_empty()).then(|| format!("The bundle holds {counts}.")))
}
