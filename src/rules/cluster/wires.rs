//! The `rdma-rails` check: RDMA along each rail between the nodes.

use itertools::Itertools;

use super::ClusterScope;
use crate::analysis::rdma::{Wires, wire_members};
use crate::model::{CheckResult, Finding, Outcome, Part, Severity, Stage, TaskRank};
use crate::rules::CheckOutcome;
use crate::rules::driver::driver_hang;
use crate::rules::rdma::wire;
use crate::rules::rule::worst;
use crate::rules::run::{run_incomplete, worker_crash};
use crate::rules::worker_failure::{AFTER_AN_ADAPTER_FAILED, place};
use crate::text::some_of;

pub const POINTER: &str = "/cluster/wires/";

fn cite(trial: usize) -> String {
    format!("{POINTER}{trial}")
}

pub fn inspect(scope: &ClusterScope, findings: &mut Vec<Finding>) -> Option<CheckResult> {
    let (cluster, request) = (scope.cluster, &scope.bundle.request);
    // Where NCCL runs, its trials test whatever was passed over here.
    let (fit, is_the_only_test) = (wire_members(cluster), !request.wants(Stage::Nccl));
    let has_ports = |&rank: &TaskRank| !cluster.members[rank].profile.ports.is_empty();
    if cluster.wires.is_empty() && !(is_the_only_test && fit.len() > 1 && fit.iter().any(has_ports)) {
        return None;
    }
    let wires = Wires::of_cluster(request, cluster);
    let mut found = wire::findings(&wires, cite);
    let outcomes =
        cluster.wires.iter().enumerate().flat_map(|(index, it)| it.outcomes.iter().map(move |one| (index, one)));
    let broken =
        outcomes.filter_map(|(index, (member, outcome))| Some(broken(scope, *member, outcome)?.citing([cite(index)])));
    found.extend(broken.unique_by(|finding| finding.subjects.clone()));
    let took_part = |end: usize| wires.ends[end].node.is_some_and(|(rank, _)| fit.contains(&rank));
    let missed = (0..wires.ends.len())
        .filter(|&end| took_part(end) && wires.ends[end].port.sound && !wires.pairs.good.contains(&end));
    let missed = some_of(missed.map(|end| &wires.ends[end]));
    if found.is_empty() && !missed.is_empty() && is_the_only_test {
        let finding =
            run_incomplete::RULE.finding(Severity::Inconclusive, format!("no data crossed the cables of {missed}"));
        let step =
            "Check that the nodes use the same number of ports, and that each rail can reach its like on another node.";
        found.push(finding.only_step(step).citing(["/cluster".into()]));
    }
    let severity = worst(&found);
    findings.append(&mut found);
    let skipped = CheckOutcome::Skipped("no data crossed any rail".into());
    wire::summarise(&wires).map_or(skipped, CheckOutcome::Seen).result("rdma-rails", severity)
}

/// A worker that only waited for its partner names no adapter, and shows no fault.
fn broken(scope: &ClusterScope, member: TaskRank, outcome: &Outcome) -> Option<Finding> {
    let (node, call) = (scope.cluster.name(member), outcome.call().filter(|call| !call.nics.is_empty())?);
    let found = match outcome {
        Outcome::Hung { waited_s, .. } => driver_hang::RULE
            .finding(Severity::Fail, format!("no progress for {waited_s:.0} s in {} on {node}", place(call))),
        Outcome::Crashed { how, .. } => {
            worker_crash::RULE.finding(Severity::Fail, format!("a worker on {node} died ({how}) in {}", place(call)))
        }
        _ => return None,
    };
    Some(found.about(call.nics.iter().map(|name| Part::Nic(name.clone()).on(node))).only_step(AFTER_AN_ADAPTER_FAILED))
}
