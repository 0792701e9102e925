use super::gpu_needs_reset::asks_for_reset;
use crate::model::{Action, Finding, GpuId, Origin, Part, RuleId, Severity, VendorError};
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::status::{Hit, finding_about, gpu_ids};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::GpuLost,
    summary: "A GPU has fallen off the bus",
    explanation: "The driver counts the GPU but cannot reach it or start it. A GPU that is only on the PCI bus is not \
        lost: a container or a job sees the others' there too.",
    next_steps: &["Power cycle the node, and run again.", RESEAT_CARD],
    action: Action::Repair,
    checks: &[Check { name: "gpus", run }],
};

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let gpus = gpu_ids(scope);
    let hit = |&gpu: &GpuId| {
        let (origin, error) =
            errors(scope, gpu).find(|(_, error)| !asks_for_reset(error) && error.call != VendorError::SKIPPED)?;
        let hit = Hit::on(gpu, severity(scope, gpu), format!("no answer to the driver: {error}"), origin);
        Some(hit.brief(format!("no answer to the driver; {error}")))
    };
    let lost: Vec<_> = gpus.iter().filter_map(hit).collect();
    let answering =
        gpus.len().saturating_sub(lost.len() + scope.facts.gpus.iter().filter(|gpu| gpu.was_skipped()).count());
    let (failing, others): (Vec<_>, Vec<_>) = lost.into_iter().partition(|hit| hit.severity == Severity::Fail);
    for hits in [failing, others] {
        findings.extend(finding_about(scope, &RULE, &hits, hits.iter().map(|hit| Part::Gpu(hit.gpu)).collect()));
    }
    if gpus.is_empty() || !scope.node.is_live() {
        return CheckOutcome::Unlisted;
    }
    let chosen = if scope.gpus.len() < gpus.len() { format!(", {} chosen", scope.gpus.len()) } else { String::new() };
    CheckOutcome::Seen(format!("{answering} of {} answer{chosen}", gpus.len()))
}

/// What NVML said when it could not open the GPU, or later could not sample it.
pub fn errors<'a>(scope: &Scope<'a>, gpu: GpuId) -> impl Iterator<Item = (&'a Origin, &'a VendorError)> {
    let on_opening = scope.facts.gpu(gpu).and_then(|gpu| Some((&gpu.origin, gpu.error.as_ref()?)));
    let later = scope.facts.states_of(gpu).filter_map(|state| Some((&state.origin, state.error.as_ref()?)));
    on_opening.into_iter().chain(later)
}

/// CUDA leaves a lost GPU out, so it cannot say whether `CUDA_VISIBLE_DEVICES` meant that one.
fn severity(scope: &Scope, gpu: GpuId) -> Severity {
    let named = scope.facts.setting("CUDA_VISIBLE_DEVICES").map_or(0, |list| list.value.split(',').count());
    match scope.judges(gpu) {
        true => Severity::Fail,
        false if !scope.request.gpus.is_empty() => Severity::Info,
        false if named > scope.facts.cuda_devices.len() => Severity::Fail,
        false => Severity::Warn,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Api, CudaDevice, Moment};
    use crate::rules::status::testing::{Machine, error};

    #[test]
    fn a_gpu_that_goes_during_the_run_fails_unless_it_was_left_out() {
        let mut machine = Machine::new(2);
        machine.assert(&RULE, &[]);
        machine.state(1, Moment::After).error = Some(error(Api::Nvml, 15));
        machine.assert(&RULE, &["fail gpu:1"]);
        machine.request.gpus = vec!["0".into()];
        machine.assert(&RULE, &["info gpu:1"]);
    }

    #[test]
    fn a_lost_gpu_fails_if_the_visible_list_comes_up_short() {
        for (list, expected) in [("0,1", "fail gpu:1"), ("0", "warn gpu:1")] {
            let mut machine = Machine::new(2);
            machine.node.facts.gpus[0].uuid = Some("GPU-0".into());
            machine.node.facts.gpus[1].error = Some(error(Api::Nvml, 15));
            machine.add(CudaDevice { uuid: "GPU-0".into(), ..CudaDevice::default() });
            machine.set("CUDA_VISIBLE_DEVICES", list);
            machine.assert(&RULE, &[expected]);
        }
    }
}
