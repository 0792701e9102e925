use itertools::Itertools;

use crate::analysis::incident::{Incident, Symptom};
use crate::analysis::suspects;
use crate::model::{Action, Corruption, Finding, Origin, RuleId, Severity};
use crate::rules::{Check, CheckOutcome, Rule, Scope, incident};

pub static RULE: Rule = Rule {
    id: RuleId::DataCorruption,
    summary: "Bytes arrived wrong",
    explanation: "Every copy and collective is checked on the GPU that received it, against values keyed by address, GPU and sample.",
    next_steps: &[
        "Keep jobs off this node: their results may be silently wrong.",
        "For PCIe peers, check the IOMMU and ACS first. Otherwise reset the GPU, run again and send the bundle to the vendor.",
    ],
    action: Action::Repair,
    checks: &[Check { name: "data", run: inspect }],
};

fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    findings.extend(in_copies(scope));
    let in_copies = findings.first().map(|finding| finding.subjects.clone());
    match (in_collectives(scope), findings.first_mut()) {
        (Some(also), Some(first)) if also.subjects.is_empty() || Some(&also.subjects) == in_copies.as_ref() => {
            *first = first.clone().detail(format!("also: {}", also.message)).citing(also.evidence);
        }
        (finding, _) => findings.extend(finding),
    }
    let collectives =
        scope.facts.collectives.iter().filter(|result| result.wrong.is_some()).map(|result| result.bytes as f64);
    let checked: f64 = scope.facts.copies.iter().map(|copy| copy.checked_bytes as f64).chain(collectives).sum();
    match findings.first() {
        None if checked > 0.0 => CheckOutcome::Seen(format!("{} checked, every byte right", bytesize(checked))),
        _ => CheckOutcome::Unlisted,
    }
}

fn bytesize(bytes: f64) -> String {
    if bytes < 1e9 { format!("{:.1} MB", bytes / 1e6) } else { format!("{:.1} GB", bytes / 1e9) }
}

fn describe(corruption: &Corruption, unit: &str) -> String {
    let Corruption { wrong, first_offset_bytes, bits } = corruption;
    format!(
        "{wrong} wrong {unit}{}, the first at byte {first_offset_bytes}, bits {bits:#x}",
        if *wrong == 1 { "" } else { "s" }
    )
}

fn in_copies(scope: &Scope) -> Option<Finding> {
    let copies = &scope.facts.copies;
    let corrupt = copies.iter().filter(|copy| copy.corruption.is_some()).collect_vec();
    let first = corrupt.first()?;
    let message = format!(
        "{} of {} copies delivered wrong bytes; {}: {}",
        corrupt.len(),
        copies.len(),
        first.transfer,
        describe(first.corruption.as_ref()?, "word")
    );
    let finding = RULE.finding(Severity::Fail, message).about(suspects::of_corrupt_copies(scope.facts));
    Some(finding.citing(corrupt.iter().map(|copy| scope.cite(&copy.origin)).dedup().take(8)))
}

fn in_collectives(scope: &Scope) -> Option<Finding> {
    let incident = Incident::find(scope.request, scope.node, Symptom::Wrong);
    // Rows of attempts that span nodes are judged with the cluster.
    let is_local = |origin: &Origin| {
        scope.node.attempt(origin).and_then(|attempt| attempt.job.collective()).is_none_or(|job| job.span.is_none())
    };
    let result = scope.facts.collectives.iter().find(|result| result.wrong > Some(0) && is_local(&result.origin))?;
    let wrong = result
        .corruption
        .as_ref()
        .map_or(format!("{} wrong elements", result.wrong.unwrap_or(0)), |corruption| describe(corruption, "element"));
    let what = format!("{} of {} bytes gave {wrong}", result.operation.collective, result.bytes);
    Some(match incident {
        Some(incident) => incident::finding(&incident, scope, &RULE, Severity::Fail, &format!("{what},")),
        None => RULE.finding(Severity::Fail, what).citing([scope.cite(&result.origin)]),
    })
}
