use itertools::Itertools;
use strum::IntoEnumIterator;

use crate::analysis::{Incident, Measurement, Relevance, Symptom, suspects};
use crate::model::{Action, Corruption, Finding, Origin, Part, RdmaRoute, RuleId, Severity, Shape, Test, TestKind};
use crate::rules::{Check, CheckOutcome, Rule, Scope, incident, merge};
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::DataCorruption,
    summary: "Bytes arrived wrong",
    explanation: "Every copy and collective is checked on the GPU that received it, against values keyed by address, GPU and sample. Every RDMA write is read back and checked.",
    next_steps: &[
        "Keep jobs off this node: their results may be silently wrong.",
        "For PCIe peers, check the IOMMU and ACS first. Otherwise reset the GPU, run again and send the bundle to the vendor.",
    ],
    action: Action::Repair,
    checks: &[Check { name: "data", run: inspect }],
};

pub const ON_THE_NETWORK: &str =
    "Keep jobs off these nodes. Check the adapters' firmware, PCIe errors, ACS and the IOMMU.";

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    merge::wrong_data(
        findings,
        TestKind::iter().filter(|kind| kind.is_traffic()).flat_map(|kind| of_kind(scope, kind)),
    );
    let traffic = || scope.measurements().iter().filter(|it| it.kind().is_traffic());
    let checked: f64 = traffic().map(|it| it.checked_bytes as f64).sum();
    match findings.first() {
        None if checked > 0.0 && traffic().all(|it| it.wrong.is_none()) => {
            CheckOutcome::Seen(format!("{} checked, every byte right", bytesize(checked)))
        }
        _ => CheckOutcome::Unlisted,
    }
}

fn of_kind(scope: &Scope, kind: TestKind) -> Vec<Finding> {
    let all = scope.measurements().iter().filter(|it| it.kind() == kind && it.relevance != Relevance::AcrossNodes);
    // Wrong bytes on the wire are placed by their partners, in the `rdma-wire` check.
    let all = all.filter(|it| it.rdma_route().is_none_or(RdmaRoute::is_loopback)).collect_vec();
    match all.iter().find(|it| it.wrong.is_some()) {
        Some(first) if first.test.shape() == Shape::Group && first.conditions.bytes.is_some() => {
            of_groups(scope, &all, first)
        }
        _ => Vec::from_iter(of_pairs(scope, kind, &all)),
    }
}

/// The endpoints of a group do not say which is at fault, but its reruns may.
fn of_groups(scope: &Scope, all: &[&Measurement], first: &Measurement) -> Vec<Finding> {
    let what = |it: &Measurement| {
        let bytes = it.conditions.bytes.unwrap_or(0);
        let calls = it.checked_bytes / bytes.max(1);
        let among = if calls > 1 { format!("in {calls} calls, ") } else { String::new() };
        format!("{among}{} of {bytes} bytes gave {}", it.label, describe(it, "element").unwrap_or_default())
    };
    let brief = |it: &Measurement| {
        let wrong = it.corruption.map(|found| found.wrong).or(it.wrong).unwrap_or(0);
        format!("{}; in {}", plural(wrong as usize, "wrong element"), it.label)
    };
    let traced = |incident: Incident| {
        let wrong = all.iter().find(|it| it.wrong.is_some() && it.origin == Origin::Attempt(incident.index))?;
        Some(
            incident::finding(&incident, scope, &RULE, Severity::Fail, &format!("{},", what(wrong)))
                .brief(brief(wrong)),
        )
    };
    let untraced = || {
        let mut logs = scope.facts.transports.iter().filter(|it| it.origin == first.origin);
        let choice = logs.find_map(|it| match first.test {
            Test::Collective { operation, .. } => it.choice(operation.collective, first.conditions.bytes?),
            _ => None,
        });
        let in_the_soak = first.conditions.at_full_power;
        let mut message = what(first);
        message.extend(choice.filter(|_| in_the_soak).map(|choice| format!(" ({choice})")));
        message.extend(in_the_soak.then_some(", only in the soak"));
        RULE.finding(Severity::Fail, message)
            .brief(brief(first))
            .about(in_the_soak.then_some(Part::Fabric))
            .citing([scope.cite(&first.origin)])
    };
    let incidents = Incident::distinct(scope.request, scope.node, Symptom::Wrong);
    incidents.into_iter().filter_map(traced).pad_using(1, |_| untraced()).collect()
}

fn of_pairs(scope: &Scope, kind: TestKind, all: &[&Measurement]) -> Option<Finding> {
    let all = all.iter().copied();
    let wrong = all.clone().filter(|it| it.wrong.is_some()).collect_vec();
    let first = wrong.first()?;
    let counts = format!("{} of {} {}", wrong.len(), all.clone().count(), kind.noun());
    let when = if wrong.iter().all(|it| it.conditions.at_full_power) { ", only at full power" } else { "" };
    let message = format!("{counts} delivered wrong bytes{when}; {}: {}", first.label, describe(first, "word")?);
    let finding =
        RULE.finding(Severity::Fail, message).brief(format!("{counts} wrong")).about(suspects::of_wrong_data(all));
    let finding = if kind == TestKind::Rdma { finding.only_step(ON_THE_NETWORK) } else { finding };
    Some(finding.citing(wrong.iter().map(|it| scope.cite(&it.origin)).dedup().take(8)))
}

fn describe(it: &Measurement, unit: &str) -> Option<String> {
    it.corruption.map(|found| in_words(found, unit)).or_else(|| Some(format!("{} wrong {unit}s", it.wrong?)))
}

pub fn in_words(Corruption { wrong, first_offset_bytes, bits }: &Corruption, unit: &str) -> String {
    let count = plural(*wrong as usize, &format!("wrong {unit}"));
    format!("{count}, the first at byte {first_offset_bytes}, bits {bits:#x}")
}

fn bytesize(bytes: f64) -> String {
    if bytes < 1e9 { format!("{:.1} MB", bytes / 1e6) } else { format!("{:.1} GB", bytes / 1e9) }
}
