use std::cmp::Reverse;

use itertools::Itertools;

use crate::analysis::adapters::data_ports;
use crate::analysis::counters::{Rise, Samples, pci_paths};
use crate::model::{Action, BusId, Finding, Origin, RuleId, Severity, counter};
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::status::{Hit, NOTHING_TO_COMPARE, findings_from};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::PcieErrors,
    summary: "A PCIe link has errors",
    explanation: "A GPU's replay counter is judged by its rise, and so are the AER counters of every device between a \
        GPU or an adapter and its root port: during the run, and since the previous record or the baseline. More than 8 replays or corrected errors a minute warn, as does a \
        non-fatal error. A fatal one fails.",
    next_steps: &["Power cycle the node, and run again.", RESEAT_CARD],
    action: Action::Repair,
    checks: &[Check { name: "pcie-counters", run }],
};

/// Healthy links correct an error now and then, above all when they change speed.
const TOLERATED_PER_MINUTE: f64 = 8.0;

/// With the device that counted, unless NVML did.
type Placed<'a> = (Option<BusId>, Rise<'a>);

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let (facts, mut hits, mut compared) = (scope.facts, Vec::new(), false);
    let rises_at = |devices: Vec<BusId>| {
        let of_device = |bus_id| scope.periods.rises(Samples::of_pci(facts, bus_id));
        devices.into_iter().flat_map(move |bus_id| of_device(bus_id).into_iter().map(move |rise| (Some(bus_id), rise)))
    };
    for gpu in &facts.gpus {
        let own = Samples::of_gpu(facts, gpu.id).filter(|it| it.first.0.counters.contains_key(counter::PCIE_REPLAY));
        let own = scope.periods.rises(own).into_iter().map(|rise| (None, rise));
        let rises = own.chain(rises_at(pci_paths(facts, [gpu.bus_id].into_iter()))).collect_vec();
        compared |= !rises.is_empty();
        hits.extend(
            errors(&rises).map(|(severity, what, brief, origin)| Hit::on(gpu.id, severity, what, origin).brief(brief)),
        );
    }
    findings.extend(findings_from(scope, &RULE, hits));
    // A bridge that an adapter shares with a GPU was judged with the GPU.
    let mut judged = pci_paths(facts, facts.gpus.iter().map(|gpu| gpu.bus_id));
    for port in data_ports(facts) {
        let mut own = pci_paths(facts, [port.bus_id].into_iter());
        own.retain(|device| !judged.contains(device));
        judged.extend(&own);
        findings.extend(errors(&rises_at(own).collect_vec()).map(|(severity, what, brief, origin)| {
            let finding = RULE.finding(severity, format!("adapter {}: {what}", port.name)).brief(brief);
            finding.about([port.id().part()]).citing([scope.cite(origin)])
        }));
    }
    if !scope.node.is_live() || facts.gpus.is_empty() || !findings.is_empty() {
        CheckOutcome::Unlisted
    } else if compared {
        CheckOutcome::Seen("no new errors to speak of".into())
    } else {
        CheckOutcome::Skipped(NOTHING_TO_COMPARE.into())
    }
}

/// Describes the worst period of one path, in full and by its worst count.
fn errors<'a>(rises: &[Placed<'a>]) -> Option<(Severity, String, String, &'a Origin)> {
    let mut bad = Vec::new();
    for (at, rise) in rises {
        let tolerated = TOLERATED_PER_MINUTE * (rise.allowance_s / 60.0).ceil();
        for (name, &count) in &rise.counts {
            let severity = match name.as_str() {
                counter::AER_FATAL => Severity::Fail,
                counter::AER_NONFATAL => Severity::Warn,
                counter::AER_CORRECTABLE | counter::PCIE_REPLAY if count as f64 > tolerated => Severity::Warn,
                _ => continue,
            };
            let place = at.map_or(String::new(), |bus_id| format!(" at {bus_id}"));
            bad.push((severity, rise, format!("{name} +{count}"), place));
        }
    }
    let &(severity, worst, ref brief, _) = bad.iter().min_by_key(|(severity, ..)| Reverse(*severity))?;
    let counts = bad.iter().filter(|(_, rise, ..)| rise.period == worst.period);
    let counts = counts.map(|(.., count, place)| format!("{count}{place}")).join(", ");
    Some((severity, format!("PCIe errors {}: {counts}", worst.period), brief.clone(), worst.origin))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Moment;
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
