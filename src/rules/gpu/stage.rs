//! What the checks of the GPU stage share.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::analysis::Assessed;
use crate::model::{
    Action, ArithmeticResult, Finding, GpuIndex, NumberFormat, Part, Severity, SmResults, Stage, Workload, WrongLaunch,
};
use crate::rules::run::run_incomplete;
use crate::rules::traffic::low_bandwidth::with_figure;
use crate::rules::{CheckOutcome, Rule, Scope};
use crate::text::{gpu_list, rate_range, some_of};

/// The outcome of a check whose stage gave no result. `None` if it gave some.
pub fn without_results(scope: &Scope, has_results: bool) -> Option<CheckOutcome> {
    (!has_results).then(|| match scope.request {
        request if request.skipped.contains(&Stage::Gpu) => CheckOutcome::Skipped("--skip gpu".into()),
        request if request.wants(Stage::Gpu) => CheckOutcome::Skipped("no GPU could be tested".into()),
        _ => CheckOutcome::Unlisted,
    })
}

/// Names the GPUs of the verdict that are not among `tested`.
pub fn untested(scope: &Scope, tested: &[GpuIndex]) -> Option<String> {
    let missing = scope.gpu_indices().filter(|gpu| !tested.contains(gpu)).collect_vec();
    (!missing.is_empty()).then(|| format!("not tested on {}", gpu_list(&missing)))
}

/// The finding for a kernel that did not reach every SM, which therefore proves nothing of the rest.
pub fn missed_sms(gpu: GpuIndex, what: &str, results: &SmResults) -> Finding {
    let message = format!("GPU {gpu}: the {what} reached only {} of its {} SMs", results.sms_visited, results.sms);
    let finding = run_incomplete::RULE.finding(Severity::Inconclusive, message).about([Part::gpu(gpu)]);
    finding.action(Action::Retry).only_step("Run again when the GPU is idle, and outside MPS.")
}

/// `SM 77`, `SMs 3, 77` or `all 132 SMs`.
pub fn name_sms(wrong: &WrongLaunch, of: u32) -> String {
    match &wrong.sms[..] {
        [] => "an SM that could not be told".into(),
        [sm] => format!("SM {sm}"),
        all if all.len() >= of as usize => format!("all {of} SMs"),
        several => format!("SMs {}", some_of(several)),
    }
}

pub fn describe_replays(wrong: &WrongLaunch, sms: u32) -> String {
    let WrongLaunch { replays, wrong_again, wrong_elsewhere, seed, .. } = wrong;
    let elsewhere = match wrong_elsewhere {
        _ if wrong.sms.is_empty() || wrong.sms.len() >= sms as usize => String::new(),
        0 => ", and right on every other SM".into(),
        count => format!(", and {count} were wrong on other SMs"),
    };
    match (replays, wrong_again) {
        (0, _) => format!("seed {seed:#x} was not replayed"),
        (_, 0) => {
            format!("{replays} replays of seed {seed:#x} were right there{elsewhere}, so the fault comes and goes")
        }
        _ => format!("{wrong_again} of {replays} replays of seed {seed:#x} were wrong again{elsewhere}"),
    }
}

/// Reports those of the figures that are slow. A finding for each GPU lets that GPU's other findings join it. If many are slow, one
/// finding names them all. Each comes with the figure that it quotes.
pub fn slow_gpus<'a, 'b>(
    scope: &Scope,
    rule: &Rule,
    verb: &str,
    figures: impl Iterator<Item = &'a Assessed<'b>>,
) -> Vec<(Finding, &'a Assessed<'b>)> {
    let rank = |it: &&Assessed| (it.needs_retest, Reverse(it.slow), !it.conditions.at_full_power, it.figure as u64);
    let slow =
        figures.filter(|it| it.slow.is_some()).sorted_by_key(rank).unique_by(|it| it.gpus().next()).collect_vec();
    let finding = |group: &[&'a Assessed<'b>]| {
        let (worst, gpus) = (group[0], group.iter().flat_map(|it| it.gpus()).sorted().collect_vec());
        let when = if worst.conditions.at_full_power { "at full power, " } else { "" };
        let mut message = format!("{when}{} {verb} at {}", worst.label, worst.describe());
        message.extend((gpus.len() > 1).then(|| format!("; slow: {}", gpu_list(&gpus))));
        message.extend(worst.needs_retest.then_some("; it was not measured again"));
        let severity = if worst.needs_retest { Severity::Inconclusive } else { worst.slow? };
        let finding = rule.finding(severity, message).about(gpus.into_iter().map(Part::gpu));
        Some((with_figure(scope, finding, worst), worst))
    };
    slow.chunks(if slow.len() > 3 { slow.len() } else { 1 }).filter_map(finding).collect()
}

/// The range of the GPUs' rates. A soak's figures stand for the short ones.
pub fn rates(scope: &Scope, workload: Workload, format: Option<NumberFormat>) -> Option<String> {
    let is_wanted = |it: &ArithmeticResult| it.workload == workload && format.is_none_or(|format| it.format == format);
    let all = scope.assessed().iter().filter(|it| it.arithmetic().is_some_and(is_wanted));
    let latest = all.max_set_by_key(|it| it.conditions.at_full_power);
    Some(format!("{} TFLOP/s", rate_range(latest.iter().map(|it| it.figure))?))
}
