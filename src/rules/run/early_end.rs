//! A run under `--hook` ends once a fault drains the node. That fault then stands for the tests that were left out.

use clap::ValueEnum;
use itertools::Itertools;

use super::run_incomplete::RULE;
use crate::model::{Action, Bundle, CheckResult, Ending, Finding, Node, Part, Purpose, Severity, Stage};
use crate::rules::{CheckOutcome, Scope, inspect_node, policy};

fn drains(finding: &Finding) -> bool {
    finding.severity == Severity::Fail && finding.action >= Action::Reset
}

/// Whether the first node's evidence so far is enough to drain it. A warning is not, even if `--strict` or the policy
/// makes it fail, since traffic may show its cause.
pub fn convicts(bundle: &Bundle) -> bool {
    let (findings, _) = inspect_node(&Scope::new(bundle, 0));
    findings.iter().any(|it| drains(it) && it.original_severity.is_none_or(|own| own == Severity::Fail))
}

pub fn describe(scope: &Scope) -> CheckOutcome {
    let tests = scope.node.attempts.iter().filter(|attempt| attempt.purpose != Purpose::Canary);
    let begun = tests.filter_map(|attempt| attempt.job.stage()).collect_vec();
    let is_left = |stage: &&Stage| scope.request.wants(**stage) && **stage != Stage::Isolate && !begun.contains(stage);
    let left = Stage::value_variants().iter().filter(is_left).join(", ");
    let left = if left.is_empty() { left } else { format!("; not run: {left}") };
    CheckOutcome::Skipped(format!("--hook ended the run early, once a fault was certain{left}"))
}

/// Takes the findings as the policy has left them. If it now excuses a node's fault, the rest of that node is untested.
pub fn complete(bundle: &Bundle, findings: &mut Vec<Finding>, checks: &[CheckResult]) {
    let ended_early = bundle.nodes.iter().enumerate().filter(|(_, node)| node.ending == Some(Ending::Convicted));
    let (convicted, excused): (Vec<_>, Vec<_>) =
        ended_early.partition(|(_, node)| findings.iter().any(|it| drains(it) && concerns(it, node)));
    if !convicted.is_empty() {
        let missed = policy::missed_checks(bundle, checks);
        findings.retain(|finding| Some(finding) != missed.as_ref());
    }
    for (index, node) in excused {
        let message = "--hook ended the run at a fault that no longer counts, so the rest was not tested";
        let finding = RULE.finding(Severity::Inconclusive, message).only_step("Run again.");
        let finding = finding.about(bundle.spans_nodes().then(|| Part::Node(node.name.clone())));
        let finding = finding.citing([format!("/nodes/{index}/ending")]);
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
}

fn concerns(finding: &Finding, node: &Node) -> bool {
    let mut names = finding.subjects.iter().filter_map(Part::node).peekable();
    names.peek().is_none() || names.contains(node.name.as_str())
}
