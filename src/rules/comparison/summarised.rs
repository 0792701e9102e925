//! What a summarised node's facts and figures show under demands that it did not judge itself by.

use itertools::Itertools;

use crate::analysis::compare::figures;
use crate::model::{
    Action, Bundle, Direction, Figure, Finding, Node, Part, Request, RuleId, Severity, Test, TrafficPath, Unit,
};
use crate::rules::run::run_incomplete;
use crate::rules::traffic::low_bandwidth;
use crate::rules::{Scope, inspect_node, merge};
use crate::text::{checksum, rate};

const RUN_AGAIN: &str = "Run `fabcheck cluster`, or `fabcheck run` on the node, with this policy.";

/// `None` if there are no floors.
pub fn checksum_of_floors(request: &Request) -> Option<u32> {
    let floors = serde_json::to_vec(&request.policy.as_ref()?.floors).ok().filter(|json| json != b"{}")?;
    Some(checksum(&floors))
}

pub fn inspect(bundle: &Bundle, findings: &mut Vec<Finding>) {
    let (request, floors) = (&bundle.request, checksum_of_floors(&bundle.request));
    if request.policy.is_none() && request.expect_gpus.is_none() {
        return;
    }
    let mut new = Vec::new();
    for (index, node) in bundle.nodes.iter().enumerate() {
        let Some(summary) = node.summary.as_ref().filter(|summary| summary.figures.is_some()) else { continue };
        let mut found = unmet_demands(bundle, node);
        if floors.is_some() && floors != summary.floors {
            found.extend(under_floors(request, node));
        }
        found.retain(|it| {
            !summary.findings.iter().any(|own| own.rule == it.rule && own.path == it.path && covers(own, it))
        });
        for mut finding in found {
            finding.evidence = vec![format!("/nodes/{index}/summary")];
            if bundle.spans_nodes() {
                let parts = finding.subjects.iter().map(|part| part.on(&node.name));
                finding.subjects = parts.pad_using(1, |_| Part::Node(node.name.clone())).collect();
            }
            new.push(finding);
        }
    }
    // A comparison may be added to findings that hold these already.
    new.retain(|it| !findings.iter().any(|old| old.message == it.message && old.evidence.contains(&it.evidence[0])));
    if !new.is_empty() {
        *findings = merge::repeats_in_a_job([std::mem::take(findings), new].concat(), bundle.nodes.len());
    }
}

fn covers(own: &Finding, new: &Finding) -> bool {
    own.message == new.message && own.subjects == new.subjects
        || own.details.iter().any(|line| line.contains(&new.message))
}

/// The checks also complain of the evidence that was left out, so only what the demands add to their findings counts.
fn unmet_demands(bundle: &Bundle, node: &Node) -> Vec<Finding> {
    let mut alone = Bundle::new(bundle.command.clone(), node.name.clone(), bundle.time, bundle.request.clone());
    alone.nodes.push(Node { summary: None, ..node.clone() });
    let (mut found, _) = inspect_node(&Scope::new(&alone, 0));
    (alone.request.policy, alone.request.expect_gpus) = (None, None);
    let (anyway, _) = inspect_node(&Scope::new(&alone, 0));
    // The inventory has been judged again already.
    let is_a_demand = |it: &Finding| ![RuleId::RunIncomplete, RuleId::InventoryPolicy].contains(&it.rule);
    found.retain(|it| is_a_demand(it) && !anyway.iter().any(|old| old.message == it.message));
    found
}

/// As in any stored run, a figure that was not measured again is no proof of a fault.
fn under_floors(request: &Request, node: &Node) -> Vec<Finding> {
    let has_a_floor = |test: Test| match test {
        Test::Copy { direction, .. } => direction != Direction::Both,
        Test::Rdma { path, all_at_once, .. } => path == TrafficPath::Nic && !all_at_once && test.unit() == Unit::Gbps,
        Test::Collective { .. } | Test::Memory => test.is_timed(),
        Test::AllGpus { .. } | Test::Latency { .. } | Test::Arithmetic { .. } | Test::Unknown => false,
    };
    let figures = figures::of_node(node);
    let held = figures.iter().filter(|it| has_a_floor(it.series.test));
    let named = |test: Test| match test {
        Test::Collective { operation, ranks, .. } if ranks as usize >= node.facts.gpus.len() => {
            request.named_floor(TrafficPath::Collective, operation.collective)
        }
        _ => None,
    };
    let floor = |test: Test| named(test).or(request.floor(test.path()));
    let held = held.filter_map(|it| Some((it, floor(it.series.test)?))).collect_vec();
    let under = held.iter().filter_map(|&(it, floor)| Some((it, floor.gbps.filter(|&gbps| it.measured < gbps)?)));
    let lowest = under.sorted_by(|a, b| a.0.measured.total_cmp(&b.0.measured)).unique_by(|it| it.0.series.test.path());
    let slow = lowest.map(|(Figure { series, measured, .. }, floor)| {
        let (is, least) = (rate(*measured), rate(floor));
        let message =
            format!("{series} gave {is} GB/s, under the policy's floor of {least}, and was not measured again");
        let finding = low_bandwidth::RULE.finding(Severity::Inconclusive, message).action(Action::Retry);
        finding.figure(series.test.path(), *measured, Some(floor), Unit::Gbps).only_step(RUN_AGAIN)
    });
    let unjudged = held.iter().any(|(_, floor)| floor.share.is_some()).then(|| {
        let message = "a floor's `share` needs the links' rates, which a large cluster does not keep for each node";
        run_incomplete::RULE.finding(Severity::Inconclusive, message).only_step(RUN_AGAIN)
    });
    slow.chain(unjudged).collect()
}
