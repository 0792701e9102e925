use itertools::Itertools;

use crate::model::{Action, Api, Attempt, Finding, Origin, Outcome, Purpose, RuleId, Severity, Stage};
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::NcclError,
    summary: "NCCL reported an error with no better rule",
    explanation: "The message is NCCL's own. The first warning in its log is usually the cause.",
    next_steps: &["Read the log from its first warning; `NCCL_DEBUG=INFO` gives the context."],
    action: Action::FixConfig,
    checks: &[Check { name: "collectives", run: inspect }, Check { name: "checked-calls", run: checked_calls }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let error = |(evidence, attempt): (String, &Attempt)| {
        let error = attempt.outcome.error().filter(|error| error.api == Api::Nccl && attempt.broke())?;
        let path = attempt.job.any_collectives()?.path.map(|path| format!(", only with {path}"));
        Some(RULE.finding(Severity::Fail, format!("{error}{}", path.unwrap_or_default())).citing([evidence]))
    };
    findings.extend(scope.first_hand_attempts().find_map(error));
    let by_default = |attempt: &Attempt| attempt.job.collective().is_some_and(|job| job.path.is_none());
    let attempts = scope.first_hand_attempts().filter(|(_, attempt)| by_default(attempt)).collect_vec();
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

/// How many calls of the standard collectives were checked, and how NCCL ran them. Wrong ones have a finding of their own.
fn checked_calls(scope: &Scope, _: &mut Vec<Finding>) -> CheckOutcome {
    let is_own = |origin: &Origin| {
        scope.node.attempt(origin).is_some_and(|attempt| attempt.purpose == Purpose::Measure && attempt.is_first_hand())
    };
    let results = scope.facts.collectives.iter().filter(|it| is_own(&it.origin)).map(|it| &it.fact).collect_vec();
    let choices = scope.facts.transports.iter().filter(|it| is_own(&it.origin)).flat_map(|it| &it.choices);
    let are_right = results.iter().all(|it| it.checked_calls.is_some() && it.corruption.is_none());
    if scope.request.sweep.is_none() && !results.is_empty() && are_right {
        CheckOutcome::Seen(super::paths::checked(&results, choices))
    } else {
        CheckOutcome::Unlisted
    }
}
