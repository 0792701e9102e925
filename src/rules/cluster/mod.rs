//! Checks across the nodes of a job. They raise the same rules as those on one node.

mod cases;
mod drift;
mod members;
mod traffic;
mod transport;
mod twins;

use std::collections::HashMap;

use itertools::Itertools;

use super::{CheckOutcome, fold, policy};
use crate::analysis::cluster::blame::Blame;
use crate::analysis::cluster::expect;
use crate::model::{Bundle, CheckResult, CheckStatus, Cluster, Finding, Node, Part, Severity};

struct ClusterScope<'a> {
    bundle: &'a Bundle,
    cluster: &'a Cluster,
    by_name: HashMap<&'a str, (usize, &'a Node)>,
}

impl<'a> ClusterScope<'a> {
    fn node(&self, name: &str) -> Option<(usize, &'a Node)> {
        self.by_name.get(name).copied()
    }
}

/// One entry of `checks`.
struct Row {
    name: &'static str,
    outcome: CheckOutcome,
    severity: Option<Severity>,
}

/// Takes the findings of the nodes, and gives those of the cluster. Its own checks go before the nodes'.
pub fn inspect(
    bundle: &Bundle,
    cluster: &Cluster,
    mut findings: Vec<Finding>,
    checks: &mut Vec<CheckResult>,
) -> Vec<Finding> {
    let by_name = bundle.nodes.iter().enumerate().map(|(index, node)| (&*node.name, (index, node))).collect();
    let (scope, blame) = (ClusterScope { bundle, cluster, by_name }, Blame::new(&bundle.request, cluster));
    let twin_ports = twins::ports(&scope, &mut findings);
    let mut findings = on_every_node_alike(findings, bundle.nodes.len());
    let mut rows = Vec::from_iter(twins::nccl_versions(&scope, &mut findings));
    rows.extend(drift::inspect(&scope, &mut findings));
    rows.extend(twin_ports);
    rows.extend(transport::inspect(&scope, &mut findings));
    rows.extend(traffic::inspect(&blame, &mut findings));
    findings.iter_mut().for_each(|finding| policy::apply(bundle, None, finding));
    // Last, since it speaks only of gaps that no other finding accounts for.
    rows.insert(0, members::inspect(&scope, &blame, &mut findings));
    checks.splice(..0, rows.into_iter().filter_map(check));
    fold::fold(findings)
}

/// How far a verdict without findings reaches.
pub fn reach(cluster: &Cluster) -> String {
    let tested = || cluster.trials.iter().flat_map(|trial| trial.members.iter().copied()).unique();
    match tested().count() {
        0 => "; nothing ran between nodes".into(),
        tasks if !expect::spans_hosts(cluster, tested()) => format!("; the {tasks} tasks were all on one host"),
        _ => format!(
            "; {} nodes took part",
            tested().filter_map(|it| cluster.members.get(it)).unique_by(|it| &it.host).count()
        ),
    }
}

fn check(row: Row) -> Option<CheckResult> {
    let (status, reason) = match row.outcome {
        CheckOutcome::Seen(what) => (CheckStatus::Pass, what),
        CheckOutcome::Skipped(why) => (CheckStatus::Skipped, why),
        CheckOutcome::Unlisted => return None,
    };
    Some(CheckResult {
        name: row.name.into(),
        status: row.severity.map_or(status, CheckStatus::from),
        reason,
        node: None,
    })
}

fn cite_trial(index: usize) -> String {
    format!("/cluster/trials/{index}")
}

/// Makes one finding of those that say the same on several nodes. What is wrong with the software of all `nodes` is
/// not the fault of any.
fn on_every_node_alike(findings: Vec<Finding>, nodes: usize) -> Vec<Finding> {
    let mut merged = fold::merge_alike(findings);
    for finding in &mut merged {
        finding.evidence = std::mem::take(&mut finding.evidence).into_iter().unique().collect();
        let subjects: Vec<Part> = std::mem::take(&mut finding.subjects).into_iter().unique().collect();
        let software = |subject: &Part| match subject {
            Part::Within(_, part) if matches!(**part, Part::Config | Part::Driver) => Some((**part).clone()),
            _ => None,
        };
        finding.subjects = match subjects.iter().map(software).all_equal_value() {
            Ok(Some(part)) if nodes > 1 && subjects.len() == nodes => vec![part],
            _ => subjects,
        };
    }
    merged
}
