//! From evidence to findings: which checks run, and in which order their findings are merged.

use itertools::Itertools;

use super::cluster::{self, ClusterScope};
use super::rule::worst;
use super::run::later_release;
use super::{
    Check, CheckOutcome, Scope, comparison, conclude, files, log_events, merge, nccl, pasted, policy, settings, traffic,
};
use crate::model::{Bundle, CheckResult, Command, Finding, Node, Part};

/// Replaces the bundle's verdict, findings, parts and checks with what its evidence shows.
pub fn judge(bundle: &mut Bundle) {
    let (mut findings, mut checks) = inspect_nodes(bundle);
    if bundle.command == Command::Explain {
        findings = pasted::complete(bundle, findings, &mut checks);
    }
    if let Some(scope) = ClusterScope::new(bundle) {
        findings = inspect_cluster(&scope, findings, &mut checks);
    }
    if bundle.nodes.iter().any(Node::is_live) {
        findings = merge::ports(findings);
    }
    checks.extend(traffic::asked_floor::inspect(bundle, &mut findings));
    later_release::complete(bundle, &mut findings);
    // A comparison quotes the findings above, so its own are not merged with them.
    comparison::inspect(bundle, &mut findings, &mut checks);
    conclude(bundle, findings, checks);
    pasted::stored::complete(bundle);
}

fn inspect_nodes(bundle: &Bundle) -> (Vec<Finding>, Vec<CheckResult>) {
    let (mut findings, mut checks) = (Vec::new(), Vec::new());
    for (index, node) in bundle.nodes.iter().enumerate() {
        let cite = |it: &Finding| Finding { evidence: vec![format!("/nodes/{index}/summary")], ..it.clone() };
        let (mut found, mut checked) = match &node.summary {
            Some(summary) => (summary.findings.iter().map(cite).collect(), summary.checks.clone()),
            None => inspect_node(&Scope::new(bundle, index)),
        };
        super::inventory::judge_summary(bundle, index, &mut found, &mut checked);
        if bundle.nodes.len() > 1 && node.name == Node::ALL_HOSTS {
            // What a job's ranks logged may follow from a fault that one host's tables show.
            merge::logged(&mut findings, std::mem::take(&mut found));
            findings = merge::consequences(findings);
        } else if bundle.spans_nodes() {
            for finding in &mut found {
                let parts = finding.subjects.iter().map(|part| part.on(&node.name));
                finding.subjects = parts.pad_using(1, |_| Part::Node(node.name.clone())).collect();
            }
            checked.iter_mut().for_each(|check| check.node = Some(node.name.clone()));
        }
        findings.append(&mut found);
        checks.append(&mut checked);
    }
    (findings, checks)
}

pub fn inspect_node(scope: &Scope) -> (Vec<Finding>, Vec<CheckResult>) {
    let mut results = Vec::new();
    let mut run = |check: &Check| {
        let mut found = Vec::new();
        let outcome = match scope.bundle.command {
            Command::Env if !settings::CHECKS.contains(&check.name) => return found,
            Command::TopoLint if !files::CHECKS.contains(&check.name) => return found,
            _ => (check.run)(scope, &mut found),
        };
        // The policy comes before merging, so that waiving a cause never hides a consequence.
        found.iter_mut().for_each(|finding| policy::apply(scope.bundle, Some(scope.node), finding));
        let outcome = match (outcome, found.first()) {
            (CheckOutcome::Unlisted, Some(first)) => CheckOutcome::Seen(first.message.clone()),
            (outcome, _) => outcome,
        };
        results.extend(outcome.result(check.name, worst(&found)));
        found
    };
    let mut findings = super::all().flat_map(|rule| rule.checks).flat_map(&mut run).collect();
    merge::logged(&mut findings, run(&log_events::CHECK));
    results.extend(nccl::paths::checks(scope));
    (merge::consequences(findings), results)
}

/// Takes the findings of the nodes, and gives those of the whole job. Its own checks go before the nodes'.
fn inspect_cluster(scope: &ClusterScope, mut findings: Vec<Finding>, checks: &mut Vec<CheckResult>) -> Vec<Finding> {
    let mut odd_ports = Vec::new();
    let twin_ports = cluster::twins::ports(scope, &mut odd_ports);
    merge::keep_worse(&mut findings, odd_ports);
    let mut findings = merge::repeats_in_a_job(findings, scope.bundle.nodes.len());
    let mut results = Vec::from_iter(cluster::twins::nccl_versions(scope, &mut findings));
    results.extend(cluster::drift::inspect(scope, &mut findings));
    results.extend(twin_ports);
    results.extend(cluster::wires::inspect(scope, &mut findings));
    results.extend(cluster::transport::inspect(scope, &mut findings));
    results.extend(cluster::traffic::inspect(&scope.blame, &mut findings));
    findings.iter_mut().for_each(|finding| policy::apply(scope.bundle, None, finding));
    // This runs last, since it reports only the gaps that no other finding accounts for.
    let members = cluster::members::inspect(scope, &mut findings);
    checks.splice(..0, members.into_iter().chain(results));
    merge::consequences_in_a_job(findings, scope.bundle.nodes.len())
}
