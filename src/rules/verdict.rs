//! From findings to the verdict.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::gpu::{compute_error, memory_test};
use super::{policy, repair_steps};
use crate::analysis::{Measurement, Relevance, measurement};
use crate::model::{
    Action, Bundle, CheckResult, CheckStatus, Command, Finding, Identity, Node, Part, RuleId, Severity, Status,
    TestKind, Verdict,
};

/// Orders the findings and sets the bundle's verdict, parts and checks from them.
pub fn conclude(bundle: &mut Bundle, mut findings: Vec<Finding>, checks: Vec<CheckResult>) {
    let only_node = bundle.nodes.first().filter(|_| bundle.nodes.len() == 1);
    findings.iter_mut().for_each(|finding| policy::apply(bundle, only_node, finding));
    findings.extend(policy::missed_checks(bundle, &checks).filter(|missed| !findings.contains(missed)));
    super::run::early_end::complete(bundle, &mut findings, &checks);
    for warning in findings.iter_mut().filter(|it| bundle.request.strict && it.severity == Severity::Warn) {
        warning.severity = Severity::Fail;
    }
    findings.iter_mut().for_each(|finding| repair_steps::fit(bundle, finding));
    // Wrong data comes first, since a job survives it unaware.
    findings.sort_by_cached_key(|finding| {
        (
            Reverse(finding.severity),
            ![RuleId::DataCorruption, RuleId::ComputeError].contains(&finding.rule),
            super::all().position(|rule| rule.id == finding.rule),
        )
    });
    let status = findings.first().map_or(Status::Pass, |worst| worst.severity.into());
    let ran = bundle.nodes.iter().map(kinds_run).collect_vec();
    let traffic = ran.iter().any(|kinds| kinds.contains(&TestKind::Copy) && kinds.contains(&TestKind::Collective));
    let summary = summary(bundle, &findings, &checks, &ran.concat());
    bundle.verdict = Verdict { status, action: action(&findings), traffic, summary, suspects: suspects(&findings) };
    bundle.parts = identities(bundle, &findings);
    bundle.findings = findings;
    bundle.checks = checks;
    super::comparison::complete(bundle);
}

fn kinds_run(node: &Node) -> Vec<TestKind> {
    let all = measurement::of_node(node);
    // A route that could not be set up has a result, and moved nothing.
    let ran = all.iter().filter(|it| it.relevance != Relevance::Canary && (it.value.is_some() || it.wrong.is_some()));
    ran.map(Measurement::kind).filter(|kind| kind.is_traffic()).dedup().collect()
}

fn crossed_a_cable(bundle: &Bundle) -> bool {
    let mut own = bundle.nodes.iter().flat_map(|node| &node.facts.rdma);
    own.any(|result| !result.route.is_loopback() && result.checked_bytes > 0)
        || bundle.cluster.as_ref().is_some_and(|cluster| !cluster.wires.is_empty() || !cluster.trials.is_empty())
}

fn describe_traffic(ran: &[TestKind]) -> String {
    let nouns = ran.iter().map(|kind| kind.noun()).unique().collect_vec();
    let what = match &nouns[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => nouns.concat(),
    };
    match (ran.contains(&TestKind::Copy), ran.contains(&TestKind::Collective)) {
        _ if ran.is_empty() => "status shows no fault; no traffic was run".into(),
        (true, true) => format!("{what} ran, and their bytes were right"),
        (true, false) => format!("{what} ran, and their bytes were right; no collective was run"),
        (false, false) => format!("{what} ran, and their bytes were right; no copies or collectives were run"),
        // nccl-tests' flags can turn the checks off.
        (false, true) => format!("{what} ran without a fault; no copies were run"),
    }
}

/// `None` if the stage did not run.
fn describe_gpu_tests(bundle: &Bundle, checks: &[CheckResult]) -> Option<String> {
    let has_passed = |name| {
        checks.iter().filter(|it| it.name == name).map(|it| it.status).all_equal_value() == Ok(CheckStatus::Pass)
    };
    let text = match (has_passed(memory_test::CHECK), has_passed(compute_error::CHECK)) {
        (true, true) => "memory and arithmetic are right",
        (false, true) => "arithmetic is right, but not all memory was tested",
        (_, false) => "not all GPUs were tested",
    };
    bundle.nodes.iter().any(|node| !node.facts.memory.is_empty()).then(|| text.into())
}

fn action(findings: &[Finding]) -> Action {
    let Some(worst) = findings.first().map(|finding| finding.severity) else { return Action::None };
    let asked = findings.iter().filter(|finding| finding.severity == worst).map(|finding| finding.action);
    match worst {
        Severity::Fail => asked.max(),
        Severity::Inconclusive => {
            asked.map(|action| if action > Action::FixConfig { Action::Retry } else { action }).max()
        }
        Severity::Warn => asked.filter(|&action| action <= Action::FixConfig).max(),
        Severity::Info => None,
    }
    .unwrap_or_default()
}

fn suspects(findings: &[Finding]) -> Vec<Part> {
    let of = |severity| findings.iter().filter(move |finding| finding.severity == severity);
    let severity = if of(Severity::Fail).next().is_some() { Severity::Fail } else { Severity::Warn };
    let whole_node = |part: &Part| part.node().map_or(part.clone(), |name| Part::Node(name.into()));
    let named: Vec<Part> = of(severity).flat_map(|finding| &finding.subjects).map(whole_node).unique().collect();
    let explained_by_a_gpu =
        |part: &Part| named.iter().any(|gpu| matches!(gpu, Part::Gpu(_)) && gpu != part && gpu.covers(part));
    named.iter().filter(|part| !matches!(part, Part::Pair(..)) || !explained_by_a_gpu(part)).cloned().collect()
}

fn summary(bundle: &Bundle, findings: &[Finding], checks: &[CheckResult], ran: &[TestKind]) -> String {
    let raised: Vec<_> = findings.iter().filter(|finding| finding.severity > Severity::Info).collect();
    let live = bundle.nodes.iter().any(Node::is_live);
    let has = |some: fn(&Node) -> bool| bundle.nodes.iter().any(some);
    let excused =
        findings.iter().filter(|it| it.severity == Severity::Info && it.original_severity > Some(Severity::Info));
    let excused = excused.map(|finding| &finding.rule).unique().join(", ");
    let mut summary = match raised[..] {
        [] if !excused.is_empty() => format!("no fault but those waived by the policy: {excused}"),
        [] if bundle.command == Command::Env && !has(|node| !node.facts.settings.is_empty()) => {
            "no settings were found".into()
        }
        [] if bundle.command == Command::Env => "the settings show no fault".into(),
        [only] => format!("{}: {}", only.rule, only.message),
        [first, ..] => format!("{}: {} (and {} more)", first.rule, first.message, raised.len() - 1),
        [] if !live => "no fault found".into(),
        [] => match describe_gpu_tests(bundle, checks) {
            Some(tests) if ran.is_empty() => format!("{tests}; no traffic was run"),
            tests => [describe_traffic(ran)].into_iter().chain(tests).join("; "),
        },
    };
    if raised.is_empty() && ran.contains(&TestKind::Rdma) && !crossed_a_cable(bundle) {
        summary += "; loopback proves no network cable";
    }
    summary.extend(bundle.cluster.as_ref().filter(|_| raised.is_empty()).map(super::cluster::reach));
    if !bundle.request.skipped.is_empty() {
        summary += &format!(" (skipped: {})", bundle.request.skipped.iter().join(", "));
    }
    summary
}

fn identities(bundle: &Bundle, findings: &[Finding]) -> BTreeMap<Part, Identity> {
    let mut parts = BTreeMap::new();
    for subject in findings.iter().flat_map(|finding| &finding.subjects) {
        let (name, part) = subject.split();
        if let Some(node) = bundle.nodes.iter().find(|node| matches!(part, Part::Node(name) if *name == node.name)) {
            parts.extend(node.facts.system.last().and_then(|it| Some((subject.clone(), it.identity()?))));
        }
        let Some(Node { facts, .. }) = bundle.nodes.iter().find(|node| name.is_none_or(|name| node.name == name))
        else {
            continue;
        };
        for (id, gpu) in part.gpus().into_iter().filter_map(|id| Some((id, facts.gpu(id)?))) {
            parts.insert(name.map_or(Part::Gpu(id), |name| Part::Gpu(id).on(name)), gpu.identity());
        }
        if let Some(nic) = facts.nics.iter().find(|nic| matches!(part, Part::Nic(name) if *name == nic.name)) {
            parts.insert(subject.clone(), nic.identity());
        }
    }
    parts
}
