use super::memory_test;
use crate::model::{Action, Finding, GpuState, LogEvent, MemoryHealth, Part, RuleId, Severity, Sourced};
use crate::rules::status::{Hit, before, cuda_failure, finding_about, latest};
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::GpuMemoryError,
    summary: "A GPU's memory has errors",
    explanation: "It fails on a wrong bit in the memory test, on an uncorrectable error during the run, on a row that \
        waits to be remapped, and on one that could not be. Errors that ECC keeps correcting during the run warn, as do \
        uncorrectable ones from before it, with nothing pending. Rows that were remapped are repaired, and are not a fault.",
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

fn fault<'a>(scope: &Scope, state: &'a Sourced<GpuState>, memory: &MemoryHealth) -> Option<Hit<'a>> {
    let errors = memory.volatile_uncorrected.unwrap_or(0);
    let earlier = before(scope, state.gpu).and_then(|state| state.memory_health.as_ref());
    let rise = |count: fn(&MemoryHealth) -> Option<u64>| {
        count(memory).zip(earlier.and_then(count)).map_or(0, |(now, earlier)| now.saturating_sub(earlier) as usize)
    };
    let during_the_run = |noun: &str, all: usize, in_sram: usize| {
        let place = if in_sram > 0 { format!(", {in_sram} in SRAM") } else { String::new() };
        format!("{} during the run{place}", plural(all.max(in_sram), noun))
    };
    let (uncorrected, sram_uncorrected) = (rise(|it| it.volatile_uncorrected), rise(|it| it.sram_uncorrected));
    let (corrected, sram_corrected) = (rise(|it| it.volatile_corrected), rise(|it| it.sram_corrected));
    let remapped = rise(|it| it.remapped_corrected) + rise(|it| it.remapped_uncorrected);
    let (severity, what) = if memory.remap_failed == Some(true) {
        (Severity::Fail, "a bad memory row could not be remapped".into())
    } else if uncorrected + sram_uncorrected > 0 {
        (Severity::Fail, during_the_run("uncorrectable memory error", uncorrected, sram_uncorrected))
    } else if memory.remap_pending == Some(true) {
        (Severity::Fail, "bad memory stays in use until a reset remaps it".into())
    } else if errors > 0 {
        (Severity::Warn, format!("{} since the driver loaded", plural(errors as usize, "uncorrectable memory error")))
    } else if remapped > 0 {
        (Severity::Warn, format!("{} marked for remapping during the run", plural(remapped, "memory row")))
    } else if corrected + sram_corrected > 0 {
        // One may be a cosmic ray. A weak cell is corrected at every pass.
        let severity = if corrected.max(sram_corrected) > 1 { Severity::Warn } else { Severity::Info };
        (severity, format!("ECC corrected {}", during_the_run("error", corrected, sram_corrected)))
    } else {
        return None;
    };
    Some(Hit::new(state, severity, what))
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
