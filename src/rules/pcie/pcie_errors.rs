use std::collections::BTreeMap;

use itertools::Itertools;

use crate::model::counter::rises;
use crate::model::{Action, BusId, Finding, Gpu, Moment, Origin, RuleId, Severity, counter};
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::status::{Hit, before, findings_from, run_length_s};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::PcieErrors,
    summary: "A PCIe link has errors",
    explanation: "The GPU's replay counter, and the AER counters of every device between it and its root port, are \
        compared before and after the traffic. More than 8 replays or corrected errors a minute warn, as does a \
        non-fatal error. A fatal one fails.",
    next_steps: &["Power cycle the node, and run again.", RESEAT_CARD],
    action: Action::Repair,
    checks: &[Check { name: "pcie-counters", run }],
};

/// Healthy links correct an error now and then, above all when they change speed.
const TOLERATED_PER_MINUTE: f64 = 8.0;

type Rises<'a> = (Option<BusId>, BTreeMap<&'a str, u64>, &'a Origin);

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let compared: Vec<_> = scope.facts.gpus.iter().map(|gpu| (gpu.id, rises_along_path(scope, gpu))).collect();
    let tolerated = TOLERATED_PER_MINUTE * (run_length_s(scope) / 60.0).ceil();
    let severity = |name, rise: u64| match name {
        counter::AER_FATAL => Some(Severity::Fail),
        counter::AER_NONFATAL => Some(Severity::Warn),
        counter::AER_CORRECTABLE | counter::PCIE_REPLAY if rise as f64 > tolerated => Some(Severity::Warn),
        _ => None,
    };
    let mut hits = Vec::new();
    for (gpu, path) in &compared {
        let each = path
            .iter()
            .flat_map(|(at, rises, origin)| rises.iter().map(move |(&name, &rise)| (at, name, rise, *origin)));
        let bad: Vec<_> = each
            .filter_map(|(at, name, rise, origin)| {
                let place = at.map_or(String::new(), |bus_id| format!(" at {bus_id}"));
                Some((severity(name, rise)?, format!("{name} +{rise}{place}"), origin))
            })
            .collect();
        let what = format!("PCIe errors during the run: {}", bad.iter().map(|(_, count, _)| count).join(", "));
        let worst = bad.iter().max_by_key(|(severity, ..)| *severity);
        hits.extend(worst.map(|&(severity, _, origin)| Hit { gpu: *gpu, severity, what, origin }));
    }
    findings.extend(findings_from(scope, &RULE, hits));
    if !scope.node.is_live() || compared.is_empty() || !findings.is_empty() {
        CheckOutcome::Unlisted
    } else if compared.iter().all(|(_, path)| path.is_empty()) {
        CheckOutcome::Skipped("only their rise under traffic is judged".into())
    } else {
        CheckOutcome::Seen("no new errors to speak of".into())
    }
}

/// An entry for each source that has counters from both before and after the traffic.
fn rises_along_path<'a>(scope: &Scope<'a>, gpu: &Gpu) -> Vec<Rises<'a>> {
    let mut counted = scope.facts.states_of(gpu.id).filter(|it| it.counters.contains_key(counter::PCIE_REPLAY));
    let after = counted.rfind(|it| it.moment == Moment::After);
    let of_nvml = before(scope, gpu.id)
        .zip(after)
        .map(|(first, last)| (None, rises(&first.counters, &last.counters), &last.origin));
    let of_device = |bus_id| {
        let mut states = scope.facts.pci_states.iter().filter(|it| it.bus_id == bus_id && !it.counters.is_empty());
        let (first, last) = (states.next()?, states.rfind(|state| state.moment == Moment::After)?);
        Some((Some(bus_id), rises(&first.counters, &last.counters), &last.origin))
    };
    let path = gpu.bus_id.map(|bus_id| scope.facts.pci_path(bus_id)).unwrap_or_default();
    of_nvml.into_iter().chain(path.iter().filter_map(|device| of_device(device.bus_id))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::status::testing::{Machine, bus};

    #[test]
    fn a_few_replays_are_normal() {
        for (later, expected) in [(508, &[][..]), (509, &["warn gpu:1"])] {
            let mut machine = Machine::new(2);
            machine.state(1, Moment::Before).counters.insert(counter::PCIE_REPLAY.into(), 500);
            machine.state(1, Moment::After).counters.insert(counter::PCIE_REPLAY.into(), later);
            machine.assert(&RULE, expected);
        }
    }

    #[test]
    fn a_fatal_error_at_a_bridge_fails_the_gpu_below_it() {
        let mut machine = Machine::new(2);
        for state in machine.node.facts.pci_states.iter_mut().filter(|state| state.bus_id == bus(1, 0)) {
            let count = (state.moment == Moment::After).into();
            state.counters.insert(counter::AER_FATAL.into(), count);
        }
        machine.assert(&RULE, &["fail gpu:1"]);
    }
}
