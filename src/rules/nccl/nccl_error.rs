use itertools::Itertools;

use crate::model::{Action, Api, Finding, Outcome, RuleId, Severity, Stage};
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::NcclError,
    summary: "NCCL reported an error with no better rule",
    explanation: "The message is NCCL's own. The first warning in its log is usually the cause.",
    next_steps: &["Read the log from its first warning; `NCCL_DEBUG=INFO` gives the context."],
    action: Action::FixConfig,
    checks: &[Check { name: "collectives", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let attempts = scope.first_hand_attempts().filter(|(_, attempt)| attempt.job.collective().is_some()).collect_vec();
    let errors = attempts.iter().filter_map(|(evidence, attempt)| {
        Some((evidence, attempt.outcome.error().filter(|error| error.api == Api::Nccl && attempt.broke())?))
    });
    let found = errors.map(|(place, error)| RULE.finding(Severity::Fail, error.to_string()).citing([place.clone()]));
    findings.extend(found.take(1));
    let jobs = attempts.iter().filter_map(|(_, attempt)| attempt.job.collective()).collect_vec();
    match attempts.iter().find(|(_, attempt)| !attempt.finished()).map(|(_, attempt)| &attempt.outcome) {
        Some(Outcome::Failed { error, .. }) => CheckOutcome::Skipped(format!("{} failed", error.call)),
        Some(outcome) => {
            CheckOutcome::Skipped(format!("did not get past {}", outcome.call().map_or("start-up", |call| &call.name)))
        }
        None if scope.request.skipped.contains(&Stage::Nccl) => CheckOutcome::Skipped("--skip nccl".into()),
        None if jobs.is_empty() && scope.request.wants(Stage::Nccl) => {
            CheckOutcome::Skipped("none could be run".into())
        }
        None => jobs.first().map_or(CheckOutcome::Unlisted, |job| {
            let kinds = job.sweeps.iter().map(|sweep| sweep.operation.collective).unique().collect_vec();
            let what = if let [only] = kinds[..] { only.to_string() } else { format!("{} kinds", kinds.len()) };
            let ranks = plural(job.ranks() as usize, "rank");
            let layouts = jobs.iter().map(|job| job.layout).unique().join(" and ");
            CheckOutcome::Seen(format!("{what} on {ranks}, as {layouts}"))
        }),
    }
}
