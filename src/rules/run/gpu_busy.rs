use itertools::Itertools;

use crate::analysis::rdma::takes_traffic;
use crate::model::{Action, Finding, Origin, Part, RuleId, Severity};
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::gpu_list;

pub static RULE: Rule = Rule {
    id: RuleId::GpuBusy,
    summary: "Another process is using a GPU",
    explanation: "Traffic would disturb that process and its load would spoil the figures, so the GPU is left alone.",
    next_steps: &[
        "Run again when the GPU is idle; `nvidia-smi` lists its processes.",
        "To test it anyway, pass `--force`.",
    ],
    action: Action::Retry,
    checks: &[Check { name: "idle", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let busy = scope.gpu_indices().filter(|&gpu| scope.node.is_busy(gpu)).collect_vec();
    if busy.is_empty() || !takes_traffic(scope.request, scope.facts) {
        return CheckOutcome::Unlisted;
    }
    let user = if scope.facts.concurrent_runs.is_empty() { "another process" } else { "another fabcheck run" };
    let (severity, so) = if scope.request.force {
        (Severity::Info, "slow results there only warn")
    } else {
        (Severity::Inconclusive, "no traffic was run there")
    };
    let finding = RULE.finding(severity, format!("{user} is using {}, so {so}", gpu_list(&busy)));
    findings.push(finding.about(busy.into_iter().map(Part::gpu)).citing([scope.cite(&Origin::Attempt(0))]));
    CheckOutcome::Unlisted
}
