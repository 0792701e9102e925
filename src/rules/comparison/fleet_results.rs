//! What a fleet's bundles say for themselves, and the files that say nothing.

use itertools::Itertools;

use super::{check, with_details};
use crate::model::{Action, CheckResult, Fault, Finding, Fleet, FleetNode, Part, Severity};
use crate::rules::run::run_incomplete;
use crate::text::{plural, shell_quoted, some_of};

type Case<'a> = (usize, &'a FleetNode, &'a Fault);

/// One finding for each rule that any node raised.
pub fn inspect(fleet: &Fleet, checks: &mut Vec<CheckResult>) -> Vec<Finding> {
    let unreadable = Vec::from_iter(unreadable(fleet));
    let mut read = format!("{} in {}", plural(fleet.nodes.len(), "node"), plural(fleet.groups.len(), "group"));
    for (number, what) in [(fleet.superseded, "superseded by a later run"), (fleet.unreadable.len(), "unreadable")] {
        if number > 0 {
            read += &format!("; {number} {what}");
        }
    }
    checks.extend(check("bundles", &unreadable, read));

    let cases = fleet.nodes.iter().enumerate().flat_map(|(at, node)| node.faults.iter().map(move |it| (at, node, it)));
    let by_rule = cases.into_group_map_by(|(_, _, fault)| (&fault.rule, fault.severity));
    let mut findings =
        by_rule.iter().sorted_by_key(|(key, _)| *key).filter_map(|(_, all)| of_rule(fleet, all)).collect_vec();
    let clean = fleet.nodes.iter().filter(|node| node.faults.is_empty()).count();
    let seen = format!("{clean} of {} passed on their own{}", fleet.nodes.len(), without_traffic(fleet));
    checks.extend(check("verdicts", &findings, seen));
    findings.extend(unreadable);
    findings.extend(failed_earlier(fleet));
    findings
}

pub fn summary(fleet: &Fleet) -> String {
    let compared = fleet.nodes.iter().any(|node| node.speed_percent.is_some());
    let outliers = if compared { "none stands out" } else { "speeds could not be compared" };
    format!("{} passed, and {outliers}{}", plural(fleet.nodes.len(), "node"), without_traffic(fleet))
}

fn without_traffic(fleet: &Fleet) -> String {
    match fleet.nodes.iter().filter(|node| !node.traffic).count() {
        0 => String::new(),
        nodes => format!("; {nodes} ran no traffic, or only some"),
    }
}

fn of_rule(fleet: &Fleet, cases: &[Case]) -> Option<Finding> {
    let &(_, worst, first) = cases.first()?;
    let is_among_others = fleet.nodes.iter().filter(|node| node.file == worst.file).count() > 1;
    let names = some_of(cases.iter().map(|(_, node, _)| &node.name).unique());
    let message = format!("{names}: {}", first.message);
    let general = run_incomplete::RULE.finding(first.severity, message);
    let node = if is_among_others { format!(" --node {}", shell_quoted(&worst.name)) } else { String::new() };
    let step = format!("Take the steps in the node's own report: fabcheck report {}{node}", shell_quoted(&worst.file));
    let mut finding = Finding { rule: first.rule.clone(), ..general }.only_step(step);
    finding.action = cases.iter().map(|(_, _, fault)| fault.action).max()?;
    finding.evidence = cases.iter().map(|&(index, ..)| Fleet::cite(index)).dedup().collect();
    let parts = cases.iter().flat_map(|(_, node, fault)| {
        let parts = fault.subjects.iter().cloned().pad_using(1, |_| Part::Node(node.name.clone()));
        parts.map(|part| part.on(&node.name))
    });
    let differing = cases.iter().filter(|(_, _, fault)| fault.message != first.message);
    let details = differing.map(|(_, node, fault)| format!("{}: {}", node.name, fault.message));
    Some(with_details(finding.about(parts.unique()), details))
}

fn failed_earlier(fleet: &Fleet) -> Option<Finding> {
    let nodes = fleet.nodes.iter().enumerate().filter(|(_, node)| node.earlier_failures > 0).collect_vec();
    let names = some_of(nodes.iter().map(|(_, node)| &node.name).unique());
    let message =
        format!("{names} failed in an earlier run; only the latest counts here, and `fabcheck history` judges all");
    let finding = run_incomplete::RULE.finding(Severity::Info, message).action(Action::None);
    let mut finding = finding.about(nodes.iter().map(|(_, node)| Part::Node(node.name.clone())).unique());
    finding.evidence = nodes.iter().map(|&(index, _)| Fleet::cite(index)).collect();
    (!nodes.is_empty()).then(|| finding.only_step("Run `fabcheck history` on the same bundles."))
}

fn unreadable(fleet: &Fleet) -> Option<Finding> {
    let (first, rest) = fleet.unreadable.split_first()?;
    let finding = run_incomplete::RULE.finding(Severity::Inconclusive, first);
    let finding = finding.only_step("Collect the bundle again, or leave the file out.");
    Some(with_details(finding, rest.iter().cloned()).citing(["/fleet/unreadable".into()]))
}
