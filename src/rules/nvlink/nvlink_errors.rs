use std::cmp::Reverse;

use itertools::Itertools;

use crate::analysis::counters::{Rise, Samples};
use crate::model::{Action, Finding, GpuId, GpuState, Part, RuleId, Severity, Sourced, counter};
use crate::rules::repair_steps::RESEAT_BRIDGE;
use crate::rules::status::{Hit, NOTHING_TO_COMPARE, cuda_failure, finding_about, findings_from, latest};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::NvlinkErrors,
    summary: "NVLinks have errors",
    explanation: "Old totals prove little, so only a counter's rise is judged: during the run, and since the previous \
        record or the baseline. A link that had to recover fails, as does an uncorrectable error from CUDA or the driver. Replays and bad packets warn, and so \
        do CRC errors above 100 a second. Errors that FEC corrected are normal. Pasted totals \
        warn only when they are high.",
    next_steps: &["Reset the GPUs, and run again.", RESEAT_BRIDGE],
    action: Action::Reset,
    checks: &[Check { name: "nvlink-counters", run }],
};

const CUDA_NVLINK_UNCORRECTABLE: i32 = 220;
const TOLERATED_CRC_PER_S: f64 = 100.0;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let samples = latest(scope, |state| state.counters.keys().find(|name| name.starts_with(counter::NVLINK)));
    let rises = samples.iter().map(|&(state, _)| (state, scope.periods.rises(Samples::of_gpu(scope.facts, state.gpu))));
    let rises = rises.filter(|(_, rises)| !rises.is_empty()).collect_vec();
    let worst = rises.iter().filter_map(|(state, rises)| {
        rises.iter().filter_map(|rise| errors(scope, state, rise)).min_by_key(|(hit, _)| Reverse(hit.severity))
    });
    let (hits, peers): (Vec<_>, Vec<_>) = worst.unzip();
    let pair = match (&hits[..], &peers[..]) {
        ([a, b], &[of_a, of_b]) if (of_a, of_b) == (Some(b.gpu), Some(a.gpu)) => a.gpu.index().zip(b.gpu.index()),
        _ => None,
    };
    match pair {
        Some((a, b)) if scope.judges(a) && scope.judges(b) => {
            findings.extend(finding_about(scope, &RULE, &hits, vec![Part::pair(a, b)]));
        }
        Some(_) => {}
        None => findings.extend(findings_from(scope, &RULE, hits)),
    }
    if !scope.node.is_live() {
        let hits = samples.iter().filter_map(|(state, _)| high_total(state)).collect();
        findings.extend(findings_from(scope, &RULE, hits));
    }
    if let Some(failure) = cuda_failure(scope, |error| error.code == Some(CUDA_NVLINK_UNCORRECTABLE)) {
        failure.add_to(findings, &RULE, "a copy met an uncorrectable NVLink error");
    }
    match (samples.is_empty() || !findings.is_empty(), rises.is_empty()) {
        (true, _) => CheckOutcome::Unlisted,
        (false, true) => CheckOutcome::Skipped(NOTHING_TO_COMPARE.into()),
        (false, false) => CheckOutcome::Seen("no new errors".into()),
    }
}

/// Pasted text shows no rise, so only a total far beyond a healthy link's counts.
fn high_total(state: &Sourced<GpuState>) -> Option<Hit<'_>> {
    let limit = |name| match name {
        counter::NVLINK_FAILED_RECOVERY => 1,
        counter::NVLINK_RECOVERY => 10,
        _ => 1000,
    };
    let mut on_links = state.counters.iter().filter_map(|(key, &count)| Some((counter::link_of(key)?, count)));
    let ((name, link), count) = on_links.find(|&((name, _), count)| count >= limit(name))?;
    let name = name.trim_start_matches(counter::NVLINK);
    let what = format!("NVLink {link} has counted {count} {name} errors since its reset");
    Some(Hit::new(state, Severity::Warn, what).brief(format!("{count} {name} errors")))
}

/// With the GPU that all the bad links lead to, if there is one.
fn errors<'a>(scope: &Scope, state: &GpuState, rise: &Rise<'a>) -> Option<(Hit<'a>, Option<GpuId>)> {
    let tolerated = |name: &str| if name == counter::NVLINK_CRC { TOLERATED_CRC_PER_S * rise.allowance_s } else { 0.0 };
    let is_total = |name: &str| name.starts_with(counter::NVLINK) && counter::link_of(name).is_none();
    let bad = rise.counts.iter().filter(|&(name, &count)| is_total(name) && count as f64 > tolerated(name));
    let is_bad = |wanted: &str| bad.clone().any(|(name, _)| name == wanted);
    let on_links = rise.counts.keys().filter_map(|key| counter::link_of(key)).filter(|(name, _)| is_bad(name));
    let links: Vec<_> = on_links.map(|(_, link)| link).sorted().dedup().collect();
    let is_recovery = |name: &str| [counter::NVLINK_RECOVERY, counter::NVLINK_FAILED_RECOVERY].contains(&name);
    let recovered = bad.clone().any(|(name, _)| is_recovery(name));
    let severity = if recovered { Severity::Fail } else { Severity::Warn };
    let show = |(name, count): (&String, &u64)| format!("{} +{count}", name.trim_start_matches(counter::NVLINK));
    let brief = bad.clone().sorted_by_key(|(name, _)| !is_recovery(name)).map(show).join("; ");
    let counts = bad.map(show).join(", ");
    let what = format!("errors on NVLink {} {}: {counts}", links.iter().join(", "), rise.period).replace("  ", " ");
    let far_ends = state.links.iter().filter(|link| links.contains(&link.index)).map(|link| link.far_bus_id);
    let peer = far_ends.dedup().exactly_one().ok().flatten().map(|bus_id| scope.facts.gpu_at(bus_id));
    (!counts.is_empty()).then_some((Hit::on(state.gpu, severity, what, rise.origin).brief(brief), peer))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Api, Moment};
    use crate::rules::status::testing::{Machine, bus, error};

    fn count(machine: &mut Machine, gpu: u32, name: &str, earlier: u64, later: u64) {
        machine.state(gpu, Moment::Before).counters.insert(name.into(), earlier);
        machine.state(gpu, Moment::After).counters.extend([(name.into(), later), (counter::on_link(name, 4), later)]);
    }

    #[test]
    fn only_a_rise_counts_and_a_few_crc_errors_do_not() {
        for (name, earlier, later, expected) in [
            (counter::NVLINK_RECOVERY, 900, 900, &[][..]),
            (counter::NVLINK_RECOVERY, 900, 0, &[]),
            (counter::NVLINK_RECOVERY, 0, 1, &["fail gpu:1"]),
            (counter::NVLINK_REPLAY, 0, 1, &["warn gpu:1"]),
            (counter::NVLINK_CRC, 0, 100, &[]),
            (counter::NVLINK_CRC, 0, 101, &["warn gpu:1"]),
        ] {
            let mut machine = Machine::new(2);
            count(&mut machine, 1, name, earlier, later);
            machine.assert(&RULE, expected);
        }
    }

    #[test]
    fn errors_at_both_ends_of_one_link_blame_the_pair() {
        let mut machine = Machine::new(4);
        for (gpu, peer) in [(1, 2), (2, 1)] {
            count(&mut machine, gpu, counter::NVLINK_REPLAY, 0, 9);
            machine.state(gpu, Moment::After).links[4].far_bus_id = Some(bus(peer, 3));
        }
        machine.assert(&RULE, &["warn pair:1-2"]);
        machine.fail(&[0, 1, 2, 3], error(Api::Cuda, CUDA_NVLINK_UNCORRECTABLE));
        machine.assert(&RULE, &["fail pair:1-2"]);
    }
}
