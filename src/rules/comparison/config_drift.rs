use std::cmp::Reverse;

use itertools::Itertools;

use super::{check, with_details};
use crate::analysis::Comparison;
use crate::analysis::compare::digest::{DRIVER, slows_the_network};
use crate::model::{Action, Bundle, Change, CheckResult, Finding, Fleet, Library, Part, RuleId, Severity};
use crate::rules::Rule;
use crate::text::{plural, some_of};

pub static RULE: Rule = Rule {
    id: RuleId::ConfigDrift,
    summary: "Software or settings differ from the baseline's, or between like nodes",
    explanation: "The driver, the libraries loaded, firmware, the kernel and its command line, the settings and the \
        topology file are compared. Against a baseline a change only informs. In a fleet or a cluster it warns, since it makes failures depend on where a job lands.",
    next_steps: &["Bring the nodes in line with the others, or finish the roll-out that they are part of."],
    action: Action::FixConfig,
    checks: &[],
};

pub const CHECK: &str = "software";
/// Further kinds of drift share one finding.
const MAX_FINDINGS: usize = 4;

pub fn since_baseline(bundle: &Bundle, comparisons: &[Comparison], checks: &mut Vec<CheckResult>) -> Option<Finding> {
    let changes = comparisons.iter().flat_map(|comparison| &comparison.changes).unique();
    let changes = changes.sorted_by_key(|change| !slows_the_network(change)).collect_vec();
    let names = changes.iter().map(|change| &change.what).unique().collect_vec();
    let seen = if names.is_empty() { "no change".into() } else { format!("changed: {}", some_of(names)) };
    let finding = listing(bundle, &changes);
    checks.extend(check(CHECK, finding.as_slice(), seen));
    finding
}

fn listing(bundle: &Bundle, changes: &[&Change]) -> Option<Finding> {
    let mut lines = changes.iter().map(|change| format!("{} was {}, is {}", change.what, change.usual, change.found));
    let mut finding = RULE.finding(Severity::Info, lines.next()?).action(Action::None);
    finding.details.extend(lines);

    let changed = |what: &str| changes.iter().any(|change| change.what == what);
    let paths = bundle.nodes.iter().filter_map(|node| node.facts.library(Library::CUDA)?.path.as_ref());
    if let Some(path) = paths.into_iter().find(|path| path.contains("compat"))
        && changed(DRIVER)
        && !changed(Library::CUDA)
    {
        finding = finding.detail(format!("libcuda is still {path}, so the new driver's own library was not tested"));
    }
    Some(finding.only_step("Check that each change is one that you meant to make."))
}

pub fn within_fleet(fleet: &Fleet, checks: &mut Vec<CheckResult>) -> Vec<Finding> {
    let drifted = fleet.nodes.iter().enumerate().filter(|(_, node)| !node.drift.is_empty());
    let findings = on_nodes(drifted.clone().map(|(index, node)| (Fleet::cite(index), &*node.name, &node.drift[..])));
    let seen = match drifted.count() {
        0 => "alike within each group".into(),
        nodes => format!("differs on {}", plural(nodes, "node")),
    };
    checks.extend(check(CHECK, &findings, seen));
    findings
}

/// A node's evidence, its name and how it differs from its like.
type Drifted<'a> = (String, &'a str, &'a [Change]);

/// One finding for the nodes that differ in the same way.
pub fn on_nodes<'a>(drifted: impl Iterator<Item = Drifted<'a>>) -> Vec<Finding> {
    let kinds = drifted.into_group_map_by(|&(_, _, drift)| drift);
    let mut kinds = kinds.into_iter().sorted_by_key(|(drift, nodes)| (Reverse(nodes.len()), *drift));
    let line = |change: &Change| format!("{} is {}, where like nodes have {}", change.what, change.found, change.usual);
    let mut findings = Vec::new();
    let mut add = |nodes: Vec<Drifted>, mut lines: Vec<String>| {
        let message = format!("{}: {}", some_of(nodes.iter().map(|(_, name, _)| name)), lines.remove(0));
        let mut finding = with_details(RULE.finding(Severity::Warn, message), lines);
        finding.evidence = nodes.iter().map(|(place, ..)| place.clone()).collect();
        findings.push(finding.about(nodes.iter().map(|&(_, name, _)| Part::Node(name.into())).unique()));
    };
    for (drift, nodes) in kinds.by_ref().take(MAX_FINDINGS) {
        add(nodes, drift.iter().map(line).collect());
    }
    let rest = kinds.flat_map(|(_, nodes)| nodes).collect_vec();
    if !rest.is_empty() {
        let each = rest.iter().flat_map(|(_, name, drift)| drift.iter().map(move |it| format!("{name}: {}", line(it))));
        let lines = std::iter::once("other differences".into()).chain(each).collect();
        add(rest, lines);
    }
    findings
}
