//! One check for each path of `--all-paths`. What went wrong on a path has a finding under the rule of its symptom.

use itertools::Itertools;

use crate::analysis::paths::{Reach, describe, not_taken, transport_of};
use crate::model::{CheckResult, Choice, CollectiveResult, NcclPath, Outcome, Purpose, Severity, Stage};
use crate::rules::{CheckOutcome, Scope};
use crate::text::plural;

pub fn checks(scope: &Scope) -> Vec<CheckResult> {
    let (node, reach) = (scope.node, Reach::of_node(scope.node));
    let check = |path: NcclPath| {
        let is_on_it = |it: &&crate::model::Attempt| it.job.collective().is_some_and(|job| job.path == Some(path));
        let own =
            node.attempts.iter().enumerate().filter(|(_, it)| it.purpose == Purpose::Path && !it.job.spans_nodes());
        let Some((index, attempt)) = own.into_iter().find(|(_, it)| is_on_it(it)) else {
            return not_run(path, reach.as_ref(), "run");
        };
        let choices = transport_of(node, index).map_or(&[][..], |transport| &transport.choices);
        let results = node.collectives_of(index).map(|result| &result.fact).collect_vec();
        of_a_run(path, &attempt.outcome, &results, choices)
    };
    NcclPath::all().filter(|_| scope.request.all_paths && scope.request.wants(Stage::Nccl)).filter_map(check).collect()
}

/// `whole` is the word for what may have ended before the path's turn.
pub fn not_run(path: NcclPath, reach: Option<&Reach>, whole: &str) -> Option<CheckResult> {
    let why = reach.map_or(Some("NCCL's defaults did not pass".into()), |reach| reach.obstacle(path));
    skipped(path, why.unwrap_or_else(|| format!("the {whole} ended before it")))
}

fn skipped(path: NcclPath, why: String) -> Option<CheckResult> {
    CheckOutcome::Skipped(why).result(&path.check_name(), None)
}

pub fn of_a_run(
    path: NcclPath,
    outcome: &Outcome,
    results: &[&CollectiveResult],
    choices: &[Choice],
) -> Option<CheckResult> {
    let failed = |what: String| CheckOutcome::Seen(what).result(&path.check_name(), Some(Severity::Fail));
    if results.iter().any(|result| result.wrong > Some(0)) {
        return failed("results were wrong".into());
    } else if let Some(why) = not_taken(path, outcome, choices) {
        return skipped(path, why);
    }
    match outcome {
        Outcome::Finished => CheckOutcome::Seen(checked(results, choices)).result(&path.check_name(), None),
        Outcome::Hung { call, .. } => failed(format!("{} hung", call.name)),
        Outcome::Crashed { call, .. } => failed(format!("a worker died in {}", call.name)),
        Outcome::Failed { error, .. } if !error.is_shortage() => failed(format!("{} failed", error.call)),
        _ => skipped(path, "it did not finish".into()),
    }
}

/// `1184 calls checked: Ring/LL, NVLS/Simple`.
pub fn checked<'a>(results: &[&CollectiveResult], choices: impl IntoIterator<Item = &'a Choice>) -> String {
    let calls = results.iter().filter_map(|result| result.checked_calls).fold(0, u64::saturating_add);
    let taken = Some(describe(choices)).filter(|taken| !taken.is_empty());
    [format!("{} checked", plural(calls as usize, "call"))].into_iter().chain(taken).join(": ")
}
