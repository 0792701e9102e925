use std::cmp::Reverse;

use super::memory_test;
use crate::analysis::counters::{Period, Rise, Samples};
use crate::model::{Action, Finding, GpuState, LogEvent, MemoryHealth, Part, RuleId, Severity, Sourced, counter};
use crate::rules::status::{Hit, cuda_failure, finding_about, latest};
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::GpuMemoryError,
    summary: "A GPU's memory has errors",
    explanation: "It fails on a wrong bit in the memory test, on a new uncorrectable error, on a row that \
        waits to be remapped, and on one that could not be. Errors that ECC keeps correcting warn, as do older \
        uncorrectable ones with nothing pending. An error is new if it came during the run, or since the previous record \
        or the baseline. Rows that were remapped are repaired, and are not a fault.",
    next_steps: &["Reset the GPU, which also remaps any row that waits for it. Replace it if errors keep coming."],
    action: Action::Reset,
    checks: &[Check { name: "gpu-memory", run }, Check { name: memory_test::CHECK, run: memory_test::inspect }],
};

const CUDA_ECC_UNCORRECTABLE: i32 = 214;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let mut samples = latest(scope, |state| state.memory_health.as_ref());
    samples.retain(|(state, _)| scope.judges(state.gpu));
    // Each GPU's memory is its own, so several at once are still not the fabric.
    for (state, memory) in &samples {
        let hit = Vec::from_iter(fault(scope, state, memory));
        findings.extend(finding_about(scope, &RULE, &hit, vec![Part::Gpu(state.gpu)]).map(|finding| {
            match memory.remap_failed {
                Some(true) => beyond_repair(finding),
                _ => finding,
            }
        }));
    }
    let seen = match findings.len() {
        0 => "no uncorrectable errors or pending remaps".into(),
        count => format!("errors on {}", plural(count, "GPU")),
    };
    if let Some(failure) = cuda_failure(scope, |error| error.code == Some(CUDA_ECC_UNCORRECTABLE)) {
        failure.add_to(findings, &RULE, "a test met an uncorrectable memory error");
        return CheckOutcome::Unlisted;
    }
    match samples[..] {
        [] if scope.node.is_live() && !scope.facts.gpu_states.is_empty() => {
            CheckOutcome::Skipped("the GPUs report no ECC".into())
        }
        [] => CheckOutcome::Unlisted,
        _ => CheckOutcome::Seen(seen),
    }
}

/// No reset helps a GPU that has run out of spare memory.
pub fn beyond_repair(finding: Finding) -> Finding {
    finding.action(Action::Repair).only_step("Have the GPU replaced.")
}

/// Whether the line says that a row could not be remapped, or a part not retired.
pub fn tells_of_a_failed_remap(event: &LogEvent) -> bool {
    matches!(event.xid, Some(64 | 157 | 161)) || event.text.to_lowercase().contains("row remapping failed")
}

fn fault<'a>(scope: &Scope<'a>, state: &'a Sourced<GpuState>, memory: &MemoryHealth) -> Option<Hit<'a>> {
    let rises = scope.periods.rises(Samples::of_gpu(scope.facts, state.gpu));
    let old_errors = memory.volatile_uncorrected.filter(|&count| count > 0).map(|count| count as usize);
    let failed = memory.remap_failed == Some(true);
    let pending = memory.remap_pending == Some(true);
    // Of equally bad ones, the first says most.
    let faults = (failed.then(|| (Severity::Fail, "a bad memory row could not be remapped".into())).into_iter())
        .chain(rises.iter().filter_map(uncorrected))
        .chain(pending.then(|| (Severity::Fail, "bad memory stays in use until a reset remaps it".into())))
        .chain(old_errors.map(|count| {
            (Severity::Warn, format!("{} since the driver loaded", plural(count, "uncorrectable memory error")))
        }))
        .chain(rises.iter().filter_map(corrected));
    faults.min_by_key(|&(severity, _)| Reverse(severity)).map(|(severity, what)| Hit::new(state, severity, what))
}

fn uncorrected(rise: &Rise) -> Option<(Severity, String)> {
    let (_, errors) = errors(rise, "uncorrectable memory error", counter::ECC_UNCORRECTED, counter::SRAM_UNCORRECTED)?;
    Some((Severity::Fail, errors))
}

fn corrected(rise: &Rise) -> Option<(Severity, String)> {
    let remapped = rise.count(counter::REMAPPED_CORRECTED).saturating_add(rise.count(counter::REMAPPED_UNCORRECTED));
    if remapped > 0 {
        let rows = plural(remapped as usize, "memory row");
        return Some((Severity::Warn, format!("{rows} marked for remapping {}", rise.period)));
    }
    let (count, errors) = errors(rise, "error", counter::ECC_CORRECTED, counter::SRAM_CORRECTED)?;
    // One may be a cosmic ray, and a long job can meet a few. A weak cell is corrected at every pass.
    let tolerated = if rise.period == Period::Run { 1 } else { 1 + (rise.allowance_s / 600.0) as u64 };
    Some((if count > tolerated { Severity::Warn } else { Severity::Info }, format!("ECC corrected {errors}")))
}

/// Counts and describes the new errors of one kind, if there are any.
fn errors(rise: &Rise, noun: &str, all: &str, in_sram: &str) -> Option<(u64, String)> {
    let (count, in_sram) = (rise.count(all).max(rise.count(in_sram)), rise.count(in_sram));
    let place = if in_sram > 0 { format!(", {in_sram} in SRAM") } else { String::new() };
    (count > 0).then(|| (count, format!("{} {}{place}", plural(count as usize, noun), rise.period)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Api, Moment};
    use crate::rules::status::testing::{Machine, error};

    #[test]
    fn new_and_pending_errors_fail_old_ones_warn_and_repaired_ones_pass() {
        let errors = |count| MemoryHealth { volatile_uncorrected: Some(count), ..MemoryHealth::default() };
        for (earlier, later, expected) in [
            (0, MemoryHealth { remapped_uncorrected: Some(3), ..errors(0) }, &[][..]),
            (2, errors(2), &["warn gpu:1"]),
            (2, errors(3), &["fail gpu:1"]),
            (0, MemoryHealth { volatile_corrected: Some(6), ..errors(0) }, &["info gpu:1"]),
            (0, MemoryHealth { volatile_corrected: Some(7), ..errors(0) }, &["warn gpu:1"]),
            (0, MemoryHealth { sram_uncorrected: Some(1), ..errors(0) }, &["fail gpu:1"]),
            (0, MemoryHealth { remap_pending: Some(true), ..errors(0) }, &["fail gpu:1"]),
            (0, MemoryHealth { remap_failed: Some(true), ..errors(0) }, &["fail gpu:1"]),
        ] {
            let mut machine = Machine::new(2);
            machine.state(1, Moment::Before).memory_health =
                Some(MemoryHealth { volatile_corrected: Some(5), sram_uncorrected: Some(0), ..errors(earlier) });
            machine.state(1, Moment::After).memory_health = Some(later);
            machine.assert(&RULE, expected);
        }
    }

    #[test]
    fn cudas_ecc_error_blames_the_gpu_of_the_call() {
        let mut machine = Machine::new(2);
        machine.fail(&[1], error(Api::Cuda, CUDA_ECC_UNCORRECTABLE));
        machine.assert(&RULE, &["fail gpu:1"]);
    }
}
