//! What the `memory` and `arithmetic` checks share.

use itertools::Itertools;

use crate::model::{Action, Finding, GpuIndex, Part, Severity, SmResults, Stage, WrongLaunch};
use crate::rules::run::run_incomplete;
use crate::rules::{CheckOutcome, Scope};
use crate::text::{gpu_list, some_of};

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
