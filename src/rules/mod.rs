//! Pure rules that turn evidence into findings. Each rule's file holds its check, its explanation and its next steps.

pub mod cluster;
pub mod comparison;
pub mod driver;
pub mod files;
mod fold;
pub mod gpu;
pub mod incident;
mod log_events;
pub mod nccl;
pub mod network;
pub mod nvlink;
pub mod pcie;
mod policy;
mod rule;
pub mod run;
pub mod settings;
mod status;
pub mod traffic;
mod verdict;
mod worker_failure;

pub use rule::{Area, Check, CheckOutcome, Rule, Scope};
pub use verdict::conclude;

use crate::model::{Bundle, CheckResult, CheckStatus, Finding, Node, Part, Summary};

/// Roughly from causes to symptoms, which is the order of findings of equal severity.
pub static AREAS: [&Area; 11] = [
    &driver::AREA,
    &gpu::AREA,
    &nvlink::AREA,
    &pcie::AREA,
    &files::AREA,
    &network::AREA,
    &traffic::AREA,
    &nccl::AREA,
    &settings::AREA,
    &run::AREA,
    &comparison::AREA,
];

pub fn all() -> impl Iterator<Item = &'static Rule> {
    AREAS.iter().flat_map(|area| area.rules).copied()
}

pub fn by_id(id: &str) -> Option<&'static Rule> {
    all().find(|rule| rule.id == id)
}

/// Replaces the bundle's verdict, findings, parts and checks with what its evidence shows.
pub fn judge(bundle: &mut Bundle) {
    let (mut findings, mut checks) = inspect(bundle);
    comparison::inspect(bundle, &mut findings, &mut checks);
    conclude(bundle, findings, checks);
}

/// Every rule's findings and checks, on every node.
pub fn inspect(bundle: &Bundle) -> (Vec<Finding>, Vec<CheckResult>) {
    let (mut findings, mut checks) = (Vec::new(), Vec::new());
    for (index, node) in bundle.nodes.iter().enumerate() {
        let (mut found, mut checked) = match &node.summary {
            Some(summary) => as_summarised(summary, index),
            None => inspect_node(&Scope::new(bundle, index)),
        };
        if bundle.nodes.len() > 1 && node.name == Node::ALL_HOSTS {
            // What a job's ranks logged may follow from a fault that one host's tables show.
            fold::merge_logged(&mut findings, std::mem::take(&mut found));
            findings = fold::fold(findings);
        } else if bundle.nodes.len() > 1 || bundle.cluster.is_some() {
            found.iter_mut().for_each(|finding| place_on_node(finding, &node.name));
            checked.iter_mut().for_each(|check| check.node = Some(node.name.clone()));
        }
        findings.append(&mut found);
        checks.append(&mut checked);
    }
    if bundle.command == "explain" {
        findings = fold::merge_alike(findings);
        findings.extend(run::nothing_recognised::doubts(bundle, &findings));
    }
    if let Some(cluster) = &bundle.cluster {
        findings = cluster::inspect(bundle, cluster, findings, &mut checks);
    }
    if bundle.nodes.iter().any(Node::is_live) {
        findings = network::ib_port_down::join(findings);
    }
    (findings, checks)
}

fn as_summarised(summary: &Summary, index: usize) -> (Vec<Finding>, Vec<CheckResult>) {
    let cite = |finding: &Finding| Finding { evidence: vec![format!("/nodes/{index}/summary")], ..finding.clone() };
    (summary.findings.iter().map(cite).collect(), summary.checks.clone())
}

pub fn inspect_node(scope: &Scope) -> (Vec<Finding>, Vec<CheckResult>) {
    let (mut findings, mut checks) = (Vec::new(), Vec::new());
    let applies = |check: &&Check| match scope.bundle.command.as_str() {
        settings::COMMAND => settings::CHECKS.contains(&check.name),
        files::COMMAND => files::CHECKS.contains(&check.name),
        _ => true,
    };
    for check in all().flat_map(|rule| rule.checks).chain([&log_events::CHECK]).filter(applies) {
        let mut found = Vec::new();
        let outcome = (check.run)(scope, &mut found);
        // Before folding, so that waiving a cause never hides a consequence.
        found.iter_mut().for_each(|finding| policy::apply(scope.bundle, Some(scope.node), finding));
        let worst = found.iter().map(|finding| CheckStatus::from(finding.severity)).max();
        let seen = match outcome {
            CheckOutcome::Seen(what) => Some((worst.unwrap_or(CheckStatus::Pass), what)),
            CheckOutcome::Skipped(why) => Some((worst.unwrap_or(CheckStatus::Skipped), why)),
            CheckOutcome::Unlisted => worst.map(|worst| (worst, found[0].message.clone())),
        };
        checks.extend(seen.map(|(status, reason)| CheckResult { name: check.name.into(), status, reason, node: None }));
        if std::ptr::eq(check, &log_events::CHECK) {
            fold::merge_logged(&mut findings, found);
        } else {
            findings.append(&mut found);
        }
    }
    (fold::fold(findings), checks)
}

fn place_on_node(finding: &mut Finding, name: &str) {
    if finding.subjects.is_empty() {
        finding.subjects.push(Part::Node(name.into()));
    }
    for subject in &mut finding.subjects {
        *subject = subject.on(name);
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn every_rule_is_documented_and_has_its_own_id() {
        assert!(all().map(|rule| rule.id).all_unique());
        for rule in all() {
            assert!(
                !rule.summary.is_empty() && !rule.explanation.is_empty() && !rule.next_steps.is_empty(),
                "{}",
                rule.id
            );
        }
    }

    #[test]
    fn check_names_are_unique() {
        let repeated: Vec<_> = all().flat_map(|rule| rule.checks).map(|check| check.name).duplicates().collect();
        assert_eq!(repeated, [""; 0]);
    }
}
