use crate::model::{Action, Finding, Library, Origin, RuleId, Severity, Stage};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::NcclMissing,
    summary: "libnccl was not found",
    explanation: "fabcheck looks at `--nccl-lib`, the loader's path and the active pip or conda environment, and never in the current folder.",
    next_steps: &[
        "Pass `--nccl-lib PATH`, activate the environment that your jobs use, or install libnccl.",
        "To test without collectives, pass `--skip nccl`.",
    ],
    action: Action::FixConfig,
    checks: &[Check { name: "libnccl", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    // With no GPU to run on, the library is beside the point.
    let needed = scope.request.wants(Stage::Nccl) && !scope.facts.cuda_devices.is_empty();
    if let Some(reason) = scope.facts.why_unavailable(Library::NCCL).filter(|_| needed) {
        let message = format!("no collective was run, since libnccl could not be loaded: {reason}");
        let finding = RULE.finding(Severity::Inconclusive, message);
        findings.push(finding.citing([scope.cite(&Origin::Attempt(0))]));
    }
    CheckOutcome::Unlisted
}
