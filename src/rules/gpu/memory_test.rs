//! The `memory` check: what the test of each GPU's memory found, how much it covered, and how fast it ran.

use itertools::Itertools;

use super::gpu_memory_error::RULE;
use super::stage;
use crate::analysis::Assessed;
use crate::model::{
    Action, Concurrency, Finding, MemoryResult, Part, SecondRead, Severity, Sourced, Spared, Stage, Test,
};
use crate::rules::run::run_incomplete;
use crate::rules::status::{Hit, finding_about};
use crate::rules::traffic::data_corruption::in_words;
use crate::rules::traffic::low_bandwidth;
use crate::rules::{CheckOutcome, Scope};
use crate::text::{gpu_list, plural, rate_range};

pub const CHECK: &str = "memory";
/// With less than this share covered, the memory is not called good.
const ENOUGH_COVERED: f64 = 0.9;
/// Under this share of the default limit, the memory test itself may reach the limit.
const LOW_POWER_LIMIT: f64 = 0.75;

pub fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let all = &scope.facts.memory;
    if let Some(outcome) = stage::without_results(scope, !all.is_empty()) {
        return outcome;
    }
    let hits = all.iter().flat_map(faults).unique_by(|hit| (hit.gpu, hit.what.clone())).collect_vec();
    let parts = hits.iter().map(|hit| Part::Gpu(hit.gpu)).unique().collect();
    findings.extend(finding_about(scope, &RULE, &hits, parts).map(|finding| {
        let step = "Keep jobs off this GPU: their results may be silently wrong. Reset it and run again, and have it replaced if the error returns.";
        finding.action(Action::Repair).only_step(step)
    }));
    let speeds = scope.assessed().iter().filter(|it| it.test == Test::Memory);
    let slow = stage::slow_gpus(scope, &low_bandwidth::RULE, "ran", speeds.clone());
    let is_slow_at_full_power = slow.iter().any(|(_, it)| it.conditions.at_full_power);
    findings.extend(slow.into_iter().map(|(finding, it)| with_other_causes(scope, finding, it)));
    let speeds = speeds.filter(|it| !it.conditions.at_full_power).collect_vec();
    if !hits.is_empty() || is_slow_at_full_power {
        return CheckOutcome::Unlisted;
    }
    // An attempt that broke on another GPU left this one's results unfinished.
    let firsts = all.iter().rev().filter(|it| it.concurrency == Concurrency::Isolated).unique_by(|it| it.gpu);
    let firsts = firsts.filter(|it| it.shared.launches > 0).sorted_by_key(|it| it.gpu).collect_vec();
    let missed = firsts.iter().find(|it| !it.shared.is_complete());
    findings.extend(
        missed
            .map(|it| stage::missed_sms(it.gpu, "test of shared memory", &it.shared).citing([scope.cite(&it.origin)])),
    );
    let short = firsts.iter().filter(|it| share_covered(scope, it) < ENOUGH_COVERED).collect_vec();
    if let Some(first) = short.first() {
        let gpus = short.iter().map(|it| it.gpu).collect_vec();
        let (share, why) = (percent(share_covered(scope, first)), why_short(first));
        let mut message = format!("only {share} of GPU {}'s memory was tested, since {why}", first.gpu);
        message.extend((gpus.len() > 1).then(|| format!("; too little on {}", gpu_list(&gpus))));
        if scope.request.wants_only(Stage::Gpu) {
            let finding = run_incomplete::RULE.finding(Severity::Inconclusive, message.clone());
            let finding = finding.about(gpus.into_iter().map(Part::gpu)).citing([scope.cite(&first.origin)]);
            findings.push(
                finding.only_step("Run again when nothing else uses the GPU's memory; `nvidia-smi` lists its users."),
            );
        }
        return CheckOutcome::Skipped(message);
    }
    if let Some(gap) = stage::untested(scope, &firsts.iter().map(|it| it.gpu).collect_vec()) {
        return CheckOutcome::Skipped(gap);
    }
    let least = firsts.iter().map(|it| share_covered(scope, it)).fold(1.0, f64::min);
    let mut seen = format!("{} covered, every bit right", percent(least));
    seen.extend(rate_range(speeds.iter().map(|it| it.figure)).map(|range| format!("; {range} GB/s")));
    let slowest = speeds.iter().min_by(|a, b| a.figure.total_cmp(&b.figure));
    seen.extend(slowest.and_then(|it| Some(format!(", {}", it.expectation.as_ref()?.describe(it.figure)))));
    CheckOutcome::Seen(seen)
}

fn share_covered(scope: &Scope, result: &MemoryResult) -> f64 {
    result.share_of(scope.facts.gpu(result.gpu).map(|gpu| &gpu.fact))
}

/// Rounded down, so that too little never reads as enough.
fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 1e3).floor() / 10.0)
}

fn why_short(result: &MemoryResult) -> String {
    let gib = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
    match result.spared {
        Some(Spared::Integrated) => "its memory is the host's".into(),
        Some(Spared::InUse | Spared::Unknown) => "another process uses it".into(),
        None if (result.covered_bytes as f64) < ENOUGH_COVERED * result.free_bytes as f64 => {
            format!(
                "the driver gave only {} of the {} that were free",
                gib(result.covered_bytes),
                gib(result.free_bytes)
            )
        }
        None => format!("only {} were free", gib(result.free_bytes)),
    }
}

fn faults(result: &Sourced<MemoryResult>) -> Vec<Hit<'_>> {
    let when = if result.concurrency == Concurrency::Sustained { "at full power, " } else { "" };
    let in_memory = result.corruption.as_ref().map(|found| {
        let again = match result.second_read {
            Some(SecondRead::Same) => "a second read agrees, so the memory holds the wrong value",
            Some(SecondRead::Different) => "a second read was wrong in another way",
            Some(SecondRead::Right) => "a second read was right, so the reading went wrong",
            Some(SecondRead::Unknown) | None => "it was not read again",
        };
        let what = format!("{when}the memory test read {}; {again}", in_words(found, "word"));
        (what, plural(found.wrong as usize, "wrong word"))
    });
    let in_shared = result.shared.wrong.as_ref().map(|wrong| {
        let found = wrong.mismatches.as_ref().map_or("wrong words".into(), |found| in_words(found, "word"));
        let (sms, replays) =
            (stage::name_sms(wrong, result.shared.sms), stage::describe_replays(wrong, result.shared.sms));
        (format!("{when}the shared memory of {sms} gave {found}; {replays}"), format!("bad shared memory on {sms}"))
    });
    let hit = |(what, brief): (String, String)| Hit::on(result.gpu, Severity::Fail, what, &result.origin).brief(brief);
    in_memory.into_iter().chain(in_shared).map(hit).collect()
}

/// Under a low power limit the SMs run too slowly to fill the bus. An H200 at 200 of its 700 W reached 30% of it.
fn with_other_causes(scope: &Scope, finding: Finding, it: &Assessed) -> Finding {
    let gpu = it.gpus().find_map(|gpu| scope.facts.gpu(gpu));
    match gpu.and_then(|gpu| gpu.power_limit_w.zip(gpu.default_power_limit_w)) {
        Some((limit, default)) if limit < LOW_POWER_LIMIT * default => {
            let message = format!("{}, under a power limit of {limit:.0} W", finding.message);
            Finding { message, severity: finding.severity.min(Severity::Warn), ..finding }
                .action(Action::FixConfig)
                .only_step(format!(
                    "Raise the limit to its default with `nvidia-smi -pl {default:.0}`, unless it is meant."
                ))
        }
        _ => finding.first_step("Compare the clocks in `nvidia-smi -q -d CLOCK` with their maximum."),
    }
}
