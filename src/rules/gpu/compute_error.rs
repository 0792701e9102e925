use std::collections::BTreeSet;

use itertools::Itertools;

use super::{compute_slow, products, stage};
use crate::model::{
    Action, ArithmeticResult, Concurrency, Finding, Part, RuleId, Severity, Sourced, TrafficPath, Workload,
};
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::status::{Hit, finding_about};
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::{gpu_list, plural};

pub static RULE: Rule = Rule {
    id: RuleId::ComputeError,
    summary: "A GPU's arithmetic is wrong",
    explanation: "Every SM computes known answers in each number format, and must agree bit for bit with the other SMs \
        and with twin GPUs on random operands. cuBLASLt's products are checked exactly too. A result that is right when \
        it is replayed still fails, since a job would not have noticed it.",
    next_steps: &[
        "Keep jobs off this GPU: their results may be silently wrong.",
        "Undo any overclocking, reset the GPU and run `fabcheck gpu --soak 5m`.",
        RESEAT_CARD,
    ],
    action: Action::Repair,
    checks: &[Check { name: CHECK, run: inspect }, Check { name: Workload::PRODUCTS_CHECK, run: products::inspect }],
};

pub const CHECK: &str = "arithmetic";

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let all = &scope.facts.arithmetic;
    if let Some(outcome) = stage::without_results(scope, !all.is_empty()) {
        return outcome;
    }
    let hits = all.iter().filter_map(fault).chain(against_twins(scope)).collect_vec();
    // The first hit of a GPU names its SM, where any does.
    let mut named = BTreeSet::new();
    let (firsts, others): (Vec<_>, Vec<_>) = hits.into_iter().partition(|hit| named.insert(hit.gpu));
    let parts = firsts.iter().map(|hit| Part::Gpu(hit.gpu)).collect();
    findings.extend(finding_about(scope, &RULE, &firsts, parts).map(|mut finding| {
        finding.details.extend(others.iter().take(8).map(|hit| format!("GPU {}: {}", hit.gpu, hit.what)));
        Finding { path: Some(TrafficPath::Compute), ..finding }
    }));
    findings.extend(compute_slow::findings(scope));
    if !firsts.is_empty() {
        return CheckOutcome::Unlisted;
    }
    let checks =
        all.iter().rev().filter(|it| (it.workload, it.concurrency) == (Workload::Checks, Concurrency::Isolated));
    let checks = checks.unique_by(|it| (it.gpu, it.format)).collect_vec();
    findings.extend(checks.iter().find(|it| !it.checked.is_complete()).map(|it| {
        stage::missed_sms(it.gpu, &format!("{} checks", it.format), &it.checked).citing([scope.cite(&it.origin)])
    }));
    if let Some(gap) = stage::untested(scope, &checks.iter().map(|it| it.gpu).collect_vec()) {
        return CheckOutcome::Skipped(gap);
    }
    let sms: u64 = checks.iter().unique_by(|it| it.gpu).map(|it| u64::from(it.checked.sms_visited)).sum();
    let formats = checks.iter().map(|it| it.format).sorted().dedup().join(", ");
    let mut seen = format!("{sms} SMs right in {formats}");
    seen.extend(stage::rates(scope, Workload::Load, None).map(|range| format!("; {range}")));
    CheckOutcome::Seen(seen)
}

fn fault(result: &Sourced<ArithmeticResult>) -> Option<Hit<'_>> {
    let (wrong, format) = (result.checked.wrong.as_ref()?, result.format);
    let sms = stage::name_sms(wrong, result.checked.sms);
    let when = if result.concurrency == Concurrency::Sustained { "at full power, " } else { "" };
    let what = match &wrong.mismatches {
        Some(found) if result.workload == Workload::Products => {
            let columns = plural(found.wrong as usize, "wrong column");
            format!("a batch of {format} products by cuBLASLt had {columns}, from bad arithmetic or bad memory")
        }
        Some(_) => format!("{sms} got known answers wrong in {format}"),
        None => format!("{sms} disagreed with the other SMs in {format}"),
    };
    let what = format!("{when}{what}; {}", stage::describe_replays(wrong, result.checked.sms));
    Some(Hit::on(result.gpu, Severity::Fail, what, &result.origin).brief(format!("wrong {format} on {sms}")))
}

/// Finds a GPU whose SMs are all wrong alike, on operands that no known answer has.
fn against_twins<'a>(scope: &Scope<'a>) -> Vec<Hit<'a>> {
    let voters = scope.facts.arithmetic.iter().filter(|it| it.hash.is_some() && it.checked.wrong.is_none());
    let voters =
        voters.filter(|it| it.concurrency == Concurrency::Isolated).unique_by(|it| (it.gpu, it.workload, it.format));
    let model = |it: &ArithmeticResult| scope.facts.gpu(it.gpu).map(|gpu| (&gpu.name, gpu.compute_capability));
    let ballots = voters.into_group_map_by(|it| (it.workload, it.format, model(it)));
    let mut hits = Vec::new();
    for (_, twins) in ballots.into_iter().sorted_by_key(|&(key, _)| key) {
        let votes = twins.iter().counts_by(|it| it.hash);
        let all = gpu_list(&twins.iter().map(|it| it.gpu).collect_vec());
        for odd in twins.iter().filter(|it| 2 * votes[&it.hash] <= twins.len()) {
            let what = match votes.values().any(|&count| 2 * count > twins.len()) {
                true => format!("all SMs disagreed with the twin GPUs in {}", odd.format),
                false => format!("{all} disagreed in {}, and no majority tells which is wrong", odd.format),
            };
            hits.push(
                Hit::on(odd.gpu, Severity::Fail, what, &odd.origin)
                    .brief(format!("{} differs between GPUs", odd.format)),
            );
        }
    }
    hits
}
