use itertools::Itertools;

use crate::model::{Action, Finding, GpuState, Moment, RuleId, Severity, Sourced};
use crate::rules::status::{Hit, findings_from};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::GpuThrottled,
    summary: "A GPU slowed its clocks under load",
    explanation: "Heat, a hardware slowdown or the power supply's brake held the clocks down. Idling and the ordinary \
        power cap do not count. Copies draw less power than training, so a GPU that passes may still throttle there.",
    next_steps: &[
        "Check the fans, the coolant and the power supplies; `nvidia-smi -q -d TEMPERATURE,PERFORMANCE` shows more.",
    ],
    action: Action::Repair,
    checks: &[Check { name: "clocks", run }],
};

/// Each reason's bit, its name, and whether it counts on an idle GPU too: a change of power state raises the others.
const REASONS: [(u64, &str, bool); 4] = [
    (0x40, "hardware thermal slowdown", true),
    (0x80, "the power brake", true),
    (0x20, "software thermal slowdown", false),
    (0x08, "hardware slowdown", false),
];

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let samples: Vec<_> = scope.facts.gpu_states.iter().filter(|state| state.clock_events.is_some()).collect();
    findings.extend(findings_from(scope, &RULE, samples.iter().filter_map(|state| slowdown(scope, state)).collect()));
    if samples.is_empty() || !findings.is_empty() {
        return CheckOutcome::Unlisted;
    }
    let loaded = samples.iter().any(|state| state.moment == Moment::UnderLoad);
    let hottest = samples.iter().filter(|state| scope.judges(state.gpu)).filter_map(|state| state.temperature_c).max();
    let heat = hottest.map_or(String::new(), |celsius| format!(", at most {celsius} C"));
    let when = if loaded { "under load" } else { "(not sampled under load)" };
    CheckOutcome::Seen(format!("not throttled {when}{heat}"))
}

fn slowdown<'a>(scope: &Scope, state: &'a Sourced<GpuState>) -> Option<Hit<'a>> {
    let (events, idle) = (state.clock_events?, scope.node.is_live() && state.moment != Moment::UnderLoad);
    let active = REASONS.iter().filter(|&&(bit, _, when_idle)| events & bit != 0 && (when_idle || !idle));
    let reasons = active.map(|(_, name, _)| name).join(" and ");
    let heat = state.temperature_c.map_or(String::new(), |celsius| format!(" at {celsius} C"));
    (!reasons.is_empty()).then(|| Hit::new(state, Severity::Warn, format!("clocks held down by {reasons}{heat}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::status::testing::Machine;

    #[test]
    fn only_heat_and_the_brake_count() {
        for (moment, events, expected) in [
            (Moment::UnderLoad, 0x607, &[][..]),
            (Moment::UnderLoad, 0x20, &["warn gpu:1"]),
            (Moment::Before, 0x08, &[]),
            (Moment::Before, 0x88, &["warn gpu:1"]),
        ] {
            let mut machine = Machine::new(2);
            machine.state(1, moment).clock_events = Some(events);
            machine.assert(&RULE, expected);
        }
    }
}
