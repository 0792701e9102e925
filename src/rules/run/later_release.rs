//! What this release cannot judge in a stored bundle must not turn into a pass.

use itertools::Itertools;

use super::run_incomplete::RULE;
use crate::model::{Bundle, Command, Facts, Finding, Job, Node, RuleId, Severity, Stage, Status};
use crate::text::some_of;

const STEP: &str = "Judge the bundle with the release that wrote it, or with a later one.";

/// Takes what this release found, and adds what it cannot see.
pub fn complete(bundle: &Bundle, findings: &mut Vec<Finding>) {
    let is_later = numbers(&bundle.version) > numbers(env!("CARGO_PKG_VERSION"));
    // A later release may also have raised a known rule on grounds that this one lacks.
    let is_beyond_us = |stored: &&Finding| match stored.rule {
        RuleId::Other(_) => true,
        _ => is_later && stored.severity > Severity::Info && findings.iter().all(|own| own.rule != stored.rule),
    };
    let kept = bundle.findings.iter().filter(is_beyond_us).cloned().collect_vec();
    findings.extend(kept.into_iter().map(|it| if it.next_steps.is_empty() { it.only_step(STEP) } else { it }));
    findings.extend(unknown_evidence(bundle));
    let unexplained = findings.iter().all(|finding| finding.severity < Severity::Inconclusive);
    let ran_here = matches!(
        bundle.command,
        Command::Run | Command::Probe | Command::Gpu | Command::P2p | Command::Rdma | Command::Nccl | Command::Cluster
    );
    let is_blank = |node: &Node| ran_here && node.summary.is_none() && node.facts == Facts::default();
    if unexplained && !bundle.is_of_other_bundles() && bundle.nodes.iter().all(is_blank) {
        let finding = RULE.finding(Severity::Inconclusive, "the bundle holds no node's evidence");
        findings.push(finding.only_step("Run again, and keep the whole bundle."));
    } else if unexplained && is_later && bundle.verdict.status > Status::Warn && bundle.findings.is_empty() {
        let message =
            format!("fabcheck {} gave the verdict {}, and no finding says why", bundle.version, bundle.verdict.status);
        findings.push(RULE.finding(Severity::Inconclusive, message).only_step(STEP));
    }
}

fn numbers(version: &str) -> Vec<u64> {
    version.split(['.', '-', '+']).map_while(|number| number.parse().ok()).collect()
}

fn unknown_evidence(bundle: &Bundle) -> Option<Finding> {
    let facts = bundle.nodes.iter().flat_map(|node| &node.facts.unknown);
    let facts = facts.filter(|(_, list)| !list.is_null() && list.as_array().is_none_or(|list| !list.is_empty()));
    let mut attempts = bundle.nodes.iter().flat_map(|node| &node.attempts);
    let has_tests = attempts.any(|attempt| attempt.job == Job::Unknown) || bundle.request.wants(Stage::Unknown);
    let names = some_of(facts.map(|(name, _)| name.as_str()).unique().chain(has_tests.then_some("further tests")));
    let message = format!("the bundle holds evidence that this release cannot judge: {names}");

    (!names.is_empty()).then(|| RULE.finding(Severity::Inconclusive, message).only_step(STEP))
}
