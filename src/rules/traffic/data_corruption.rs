use itertools::Itertools;
use strum::IntoEnumIterator;

use crate::analysis::{Incident, Measurement, Relevance, Symptom, suspects};
use crate::model::{Action, Corruption, Finding, RdmaRoute, RuleId, Severity, Shape, TestKind};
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
        TestKind::iter().filter(|kind| kind.is_traffic()).filter_map(|kind| of_kind(scope, kind)),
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

fn of_kind(scope: &Scope, kind: TestKind) -> Option<Finding> {
    let all = scope.measurements().iter().filter(|it| it.kind() == kind && it.relevance != Relevance::AcrossNodes);
    // Wrong bytes on the wire are placed by their partners, in the `rdma-wire` check.
    let all = all.filter(|it| it.rdma_route().is_none_or(RdmaRoute::is_loopback));
    let wrong = all.clone().filter(|it| it.wrong.is_some()).collect_vec();
    let first = wrong.first()?;
    // The endpoints of a group do not say which is at fault, but its reruns may.
    if let (Shape::Group, Some(bytes)) = (first.test.shape(), first.conditions.bytes) {
        let what = format!("{} of {bytes} bytes gave {}", first.label, describe(first, "element")?);
        return Some(match Incident::find(scope.request, scope.node, Symptom::Wrong) {
            Some(incident) => incident::finding(&incident, scope, &RULE, Severity::Fail, &format!("{what},")),
            None => RULE.finding(Severity::Fail, what).citing([scope.cite(&first.origin)]),
        });
    }
    let counts = format!("{} of {} {}", wrong.len(), all.clone().count(), kind.noun());
    let when = if wrong.iter().all(|it| it.conditions.at_full_power) { ", only at full power" } else { "" };
    let message = format!("{counts} delivered wrong bytes{when}; {}: {}", first.label, describe(first, "word")?);
    let finding = RULE.finding(Severity::Fail, message).about(suspects::of_wrong_data(all));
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
