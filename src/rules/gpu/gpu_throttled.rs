use itertools::Itertools;

use super::soak;
use crate::model::{
    Action, Finding, GpuState, HARDWARE_SLOWDOWN, Moment, RuleId, SLOWDOWNS, Severity, Sourced, Telemetry,
    describe_slowdowns, slowdowns_in,
};
use crate::rules::status::{Hit, findings_from};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::GpuThrottled,
    summary: "A GPU slowed its clocks under load",
    explanation: "Heat, a hardware slowdown or the power supply's brake held the clocks down. Idling and the ordinary \
        power cap do not count. It fails in a soak at full power, and otherwise warns. Only such a soak shows how a GPU \
        behaves under a job's heat.",
    next_steps: &[
        "Check the fans, the coolant and the power supplies; `nvidia-smi -q -d TEMPERATURE,PERFORMANCE` shows more.",
    ],
    action: Action::Repair,
    checks: &[Check { name: "clocks", run }, Check { name: "soak", run: soak::inspect }],
};

const READINGS_IN_TEN_SECONDS: u32 = 40;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let samples: Vec<_> = scope.facts.gpu_states.iter().filter(|state| state.clock_events.is_some()).collect();
    let hits = scope
        .facts
        .telemetry
        .iter()
        .filter_map(in_a_soak)
        .chain(samples.iter().filter_map(|state| slowdown(scope, state)));
    findings.extend(findings_from(scope, &RULE, hits.collect()));
    if samples.is_empty() || !findings.is_empty() {
        return CheckOutcome::Unlisted;
    }
    let loaded = samples.iter().any(|state| state.moment == Moment::UnderLoad);
    let hottest = samples.iter().filter(|state| scope.judges(state.gpu)).filter_map(|state| state.temperature_c);
    let hottest = hottest.chain(scope.facts.telemetry.iter().filter_map(|it| it.whole()?.temperature_c)).max();
    let heat = hottest.map_or(String::new(), |celsius| format!(", at most {celsius} C"));
    let when = if loaded { "under load" } else { "(not sampled under load)" };
    CheckOutcome::Seen(format!("not throttled {when}{heat}"))
}

fn in_a_soak(telemetry: &Sourced<Telemetry>) -> Option<Hit<'_>> {
    let (whole, first) = (telemetry.whole()?, telemetry.samples.iter().find(|sample| sample.slowdowns > 0)?);
    let events = slowdowns_in(whole.clock_events?);
    // NVML also shows this one for a moment whenever the clock changes.
    if events == HARDWARE_SLOWDOWN && whole.slowdowns < (whole.readings / 20).clamp(2, READINGS_IN_TEN_SECONDS) {
        return None;
    }
    let (reasons, counts) = (describe_slowdowns(events), format!("{} of {} readings", whole.slowdowns, whole.readings));
    let mut what = format!("clocks held down by {reasons} in {counts} of the soak, first after {:.0} s", first.at_s);
    what.extend(whole.temperature_c.map(|celsius| format!(", at up to {celsius} C")));
    let brief =
        whole.temperature_c.map(|celsius| format!("{celsius} C")).into_iter().chain([counts, reasons]).join("; ");
    Some(Hit::on(telemetry.gpu, Severity::Fail, what, &telemetry.origin).brief(brief))
}

fn slowdown<'a>(scope: &Scope, state: &'a Sourced<GpuState>) -> Option<Hit<'a>> {
    let (events, idle) = (state.clock_events?, scope.node.is_live() && state.moment != Moment::UnderLoad);
    let active = SLOWDOWNS.iter().filter(|&&(bit, _, when_idle)| events & bit != 0 && (when_idle || !idle));
    let reasons = describe_slowdowns(active.map(|(bit, ..)| bit).sum());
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
