//! Findings on traffic over the cables, which read the same within a node and between nodes.

use itertools::Itertools;

use super::failure;
use crate::analysis::rdma::{Crossing, Trouble, WireCase, Wires};
use crate::model::{Action, Finding, Origin, Part, RdmaOperation, Severity, TrafficPath, Unit, stats};
use crate::rules::network::net_errors;
use crate::rules::repair_steps::CHECK_NETWORK;
use crate::rules::run::run_incomplete;
use crate::rules::traffic::{data_corruption, low_bandwidth};
use crate::rules::{CheckOutcome, Scope};
use crate::text::{plural, rate, rate_range, some_of};

const MAX_CITED: usize = 16;

/// The check of `rdma --wire`.
pub fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    if !scope.request.wire && scope.facts.rdma.iter().all(|result| result.route.is_loopback()) {
        return CheckOutcome::Unlisted;
    }
    let wires = Wires::of_node(scope.request, scope.node);
    findings.extend(self::findings(&wires, |attempt| scope.cite(&Origin::Attempt(attempt))));
    let why = match wires.ends.iter().filter(|end| end.port.sound).count() {
        0 | 1 => "fewer than two ports passed their loopback",
        _ if wires.crossings.is_empty() => "the run ended first",
        _ if wires.crossings.iter().all(Crossing::is_apart) => "no two ports reach each other, as on isolated rails",
        _ => "no large transfer arrived",
    };
    let outcome = summarise(&wires).map_or(CheckOutcome::Skipped(why.into()), CheckOutcome::Seen);
    // Where the loopback moved nothing, its own check says why.
    let has_sent = scope.facts.rdma.iter().any(|result| result.checked_bytes > 0);
    if matches!(outcome, CheckOutcome::Skipped(_)) && findings.is_empty() && has_sent {
        let finding = run_incomplete::RULE.finding(Severity::Inconclusive, format!("the cables are untested: {why}"));
        findings.push(
            finding.action(Action::None).only_step("Test each rail against another node with `fabcheck cluster`."),
        );
    }
    outcome
}

/// `None` if no data crossed a cable.
pub fn summarise(wires: &Wires) -> Option<String> {
    let figures =
        |operation| wires.crossings.iter().filter(|it| it.carried_data()).filter_map(move |it| it.figure(operation));
    let speeds = rate_range(figures(RdmaOperation::Write).chain(figures(RdmaOperation::Read)))?;
    let used =
        wires.crossings.iter().filter(|it| it.carried_data()).flat_map(|it| it.ends).sorted().dedup().collect_vec();
    let mut text = format!("{}: {speeds} GB/s", plural(used.len(), "port"));
    text.extend(figures(RdmaOperation::Latency).reduce(f64::max).map(|ns| format!(", {:.1} us", ns / 1e3)));
    let idle = wires.ends.iter().enumerate().filter(|(end, _)| used.binary_search(end).is_err()).collect_vec();
    text.extend((!idle.is_empty()).then(|| format!("; no data crossed {}", some_of(idle.iter().map(|(_, end)| end)))));
    Some(text)
}

/// The ports of one node that failed in the same way share a finding. `cite` gives the pointer to a crossing's source.
pub fn findings(wires: &Wires, cite: impl Fn(usize) -> String) -> Vec<Finding> {
    let mut found: Vec<(Option<_>, Finding)> = Vec::new();
    for case in wires.cases() {
        let sources = case.crossings.iter().rev().take(MAX_CITED).map(|&index| cite(wires.crossings[index].source));
        let Some(new) = finding(wires, &case).map(|it| it.citing(sources)) else { continue };
        let key = case.convicted.then(|| (wires.ends[case.ends[0]].node, new.rule.clone(), new.severity, new.action));
        match found.iter_mut().find(|(known, _)| key.is_some() && *known == key) {
            Some((_, first)) => {
                first.details.push(format!("also: {}", new.message));
                first.subjects = first.subjects.iter().cloned().chain(new.subjects).unique().collect();
                first.cite(new.evidence);
            }
            None => found.push((key, new)),
        }
    }
    found.into_iter().map(|(_, finding)| finding).collect()
}

fn finding(wires: &Wires, case: &WireCase) -> Option<Finding> {
    let crossings = || case.crossings.iter().map(|&index| &wires.crossings[index]);
    let weight = |it: &&Crossing| match &it.trouble {
        Some(Trouble::Corrupt(_)) => (4, None),
        Some(Trouble::Failed(_, cause)) => (3 - u8::from(cause.may_be_by_design()), None),
        Some(Trouble::Lossy { .. }) => (1, None),
        Some(Trouble::Slow { severity, .. }) => (0, Some(*severity)),
        None => (0, None),
    };
    let worst = crossings().max_by_key(weight)?;
    let [a, b] = worst.ends.map(|end| &wires.ends[end]);
    let ends = || case.ends.iter().map(|&end| &wires.ends[end]);
    let what = match case.convicted {
        true => format!("RDMA transfers over the cable of {}", ends().join(", ")),
        false => format!("RDMA transfers between {a} and {b}"),
    };
    let trouble = worst.trouble.as_ref()?;
    let mut found = Finding { path: Some(TrafficPath::Net), ..describe(trouble, &what) };
    if trouble.is_mild() && !case.convicted && case.crossings.len() < 2 {
        found.severity = Severity::Inconclusive;
        found.message += "; they were not measured again";
    }
    let places = if a.node.is_some() { ends().unique_by(|end| end.node).count() } else { case.ends.len() };
    let (subjects, reasoning) = if case.convicted {
        let partners = crossings().flat_map(|it| it.ends).filter(|end| !case.ends.contains(end)).unique();
        (
            ends().map(|end| end.part()).collect(),
            format!("{} did well with others", some_of(partners.map(|end| &wires.ends[end]))),
        )
    } else if places > 2 || wires.pairs.good.is_empty() && wires.pairs.suspects().count() > case.ends.len() {
        (vec![Part::Fabric], format!("{} did alike, which points to the network or its settings", some_of(ends())))
    } else {
        let reasoning = format!(
            "any of {} may be at fault, or the switches between them; a third partner would tell",
            some_of(ends())
        );
        (ends().map(|end| end.part()).unique().collect(), reasoning)
    };
    Some(if found.subjects.is_empty() { found.about(subjects) } else { found }.detail(reasoning))
}

fn describe(trouble: &Trouble, what: &str) -> Finding {
    match trouble {
        Trouble::Failed(result, cause) => failure::finding(result, *cause, what),
        Trouble::Corrupt(corruption) => data_corruption::RULE
            .finding(Severity::Fail, format!("{what} delivered {}", data_corruption::in_words(corruption, "word")))
            .brief(plural(corruption.wrong as usize, "wrong word"))
            .only_step(data_corruption::ON_THE_NETWORK),
        Trouble::Lossy { result, resent, packets } => {
            let counts = result.counter_rises.iter().map(|(name, rise)| format!("{name} +{rise}")).join(", ");
            let share = 100.0 * *resent as f64 / (*packets).max(1) as f64;
            let message = format!("{what} lost {share:.1}% of their packets: {counts}");
            net_errors::RULE.finding(Severity::Warn, message).brief(format!("{share:.1}% of packets lost"))
        }
        Trouble::Slow { result, gbps, expected, twins, severity } => {
            let beside = twins.map(|twins| format!(", where like ports reach {}", rate(twins))).unwrap_or_default();
            let message = format!(
                "{what} gave {} GB/s in {}s, {}{beside}",
                rate(*gbps),
                result.operation,
                expected.describe(*gbps)
            );
            let usual = stats::rounded(twins.unwrap_or(expected.typical_gbps()));
            (low_bandwidth::RULE.finding(*severity, message).figure(TrafficPath::Net, *gbps, Some(usual), Unit::Gbps))
                .detail("loopback is fast, which leaves the cable, the switch and other traffic")
                .only_step(CHECK_NETWORK)
        }
    }
}
