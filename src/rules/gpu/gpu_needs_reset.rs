use super::gpu_lost::errors;
use crate::model::{
    Action, Api, Attempt, Finding, GpuId, GpuIndex, Origin, Outcome, Purpose, RuleId, Severity, Stage, VendorError,
};
use crate::rules::status::{Hit, findings_from, gpu_ids, latest};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::GpuNeedsReset,
    summary: "A GPU does not work until it is reset",
    explanation: "The driver asks for a recovery action, or a GPU that had worked failed a one-GPU test after a worker \
        on it was killed.",
    next_steps: &["Drain the node, then reset the GPU with `nvidia-smi -r` or reboot."],
    action: Action::Reset,
    checks: &[Check { name: "gpu-recovery", run }],
};

pub fn asks_for_reset(error: &VendorError) -> bool {
    const RESET_REQUIRED: i32 = 16;
    error.api == Api::Nvml && error.code == Some(RESET_REQUIRED)
}

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let origins: Vec<_> = (0..scope.node.attempts.len()).map(Origin::Attempt).collect();
    let mut hits = Vec::new();
    for (state, action) in latest(scope, |state| state.recovery_action).into_iter().filter(|&(_, action)| action != 0) {
        hits.push(Hit::new(state, Severity::Fail, format!("the driver asks for {}", recovery(action))));
    }
    for gpu in gpu_ids(scope) {
        let refusal = errors(scope, gpu).find(|(_, error)| asks_for_reset(error));
        let refusal = refusal.map(|(origin, error)| Hit::on(gpu, Severity::Fail, error.to_string(), origin));
        hits.extend(refusal.or_else(|| {
            let (index, how) = failed_canary(scope, gpu)?;
            let what = format!("after a worker on it was killed, a copy on this GPU alone {how}");
            Some(Hit::on(gpu, Severity::Fail, what, origins.get(index)?).brief(format!("a copy {how}")))
        }));
    }
    findings.extend(findings_from(scope, &RULE, hits));
    CheckOutcome::Unlisted
}

fn recovery(action: u32) -> String {
    match action {
        1 => "a reset".into(),
        2 | 7 => "a reboot".into(),
        3 => "its peer traffic to be drained".into(),
        4 => "it to be drained and reset".into(),
        5 => "its IMEX domain to be recovered".into(),
        6 => "a bus reset".into(),
        _ => format!("recovery action {action}"),
    }
}

/// A GPU whose very first copies fail, and then its canary, was not left broken by a kill: it never worked.
fn failed_canary(scope: &Scope, gpu: GpuId) -> Option<(usize, String)> {
    let gpu: GpuIndex = gpu.index()?;
    let used = |attempt: &Attempt| attempt.job.gpus().contains(&gpu);
    let attempts = &scope.node.attempts;
    let index = attempts.iter().rposition(|attempt| attempt.purpose == Purpose::Canary && used(attempt))?;
    let how = match &attempts.get(index)?.outcome {
        Outcome::Hung { call, .. } => format!("hung in {}", call.name),
        Outcome::Crashed { how, .. } => format!("crashed ({how})"),
        // Another process has taken the GPU.
        Outcome::Failed { error, .. } if error.is_shortage() => return None,
        Outcome::Failed { error, .. } => format!("failed: {error}"),
        _ => return None,
    };
    // A GPU that has never finished a copy is blamed for that copy instead, unless other traffic broke on it.
    let is_copy = |attempt: &Attempt| attempt.job.stage() == Some(Stage::P2p);
    let broke_later = attempts.iter().take(index).any(|it| used(it) && it.finished() == is_copy(it));
    broke_later.then_some((index, how))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Call, CollectiveJob, Job, Moment};
    use crate::rules::status::testing::{Machine, error};

    fn hung() -> Outcome {
        Outcome::Hung { call: Call::default(), waited_s: 10.0 }
    }

    #[test]
    fn the_driver_can_ask_in_two_ways() {
        let mut machine = Machine::new(3);
        machine.state(0, Moment::After).recovery_action = Some(0);
        machine.state(1, Moment::After).recovery_action = Some(99);
        machine.node.facts.gpus[2].error = Some(error(Api::Nvml, 16));
        machine.assert(&RULE, &["fail gpu:1 gpu:2"]);
        machine.assert(&super::super::gpu_lost::RULE, &[]);
    }

    #[test]
    fn a_failed_canary_counts_only_on_a_gpu_that_got_further_before() {
        let collective = Job::Collective(CollectiveJob { gpus: vec![GpuIndex(1)], ..CollectiveJob::default() });
        let mut machine = Machine::new(3);
        machine.copy(Purpose::Measure, &[0], Outcome::Finished);
        machine.attempt(Purpose::Measure, collective, hung());
        machine.copy(Purpose::Measure, &[0, 2], hung());
        (0..3).for_each(|gpu| machine.copy(Purpose::Canary, &[gpu], hung()));
        machine.assert(&RULE, &["fail gpu:0 gpu:1"]);
    }
}
