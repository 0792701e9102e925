//! The nodes of a cluster or a fleet, each with its worst result.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;

use crate::model::{Bundle, Finding, Part, Severity, Status};
use crate::report::tables::{Row, Table};
use crate::text::{describe, some_of};

/// Fewer nodes are easier to read in a table.
const FEWEST_FOR_A_MAP: usize = 17;

pub struct Roster<'a> {
    /// A cluster's are in rank order, and a fleet's in the order of their names.
    pub nodes: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub name: &'a str,
    pub status: Status,
    /// Each finding above `info` that names the node, with the part that it names there. The worst come first.
    pub faults: Vec<(&'a Finding, &'a Part)>,
}

impl Entry<'_> {
    /// Sorts the nodes that are blamed first, and the worst of those first.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.faults.is_empty(), Reverse(self.status))
    }
}

impl<'a> Roster<'a> {
    pub fn new(bundle: &'a Bundle) -> Self {
        let raised = bundle.findings.iter().filter(|finding| finding.severity > Severity::Info);
        // A fault that names no node, such as the fabric's, clears none.
        let is_unplaced =
            |it: &Finding| it.severity > Severity::Warn && it.subjects.iter().all(|it| it.node().is_none());
        let unblamed = if raised.clone().any(is_unplaced) { Status::Inconclusive } else { Status::Pass };
        let blamed = raised.flat_map(|it| it.subjects.iter().filter_map(move |part| Some((part.node()?, (it, part)))));
        let mut faults: HashMap<_, _> = blamed.sorted_by_key(|(_, (it, _))| Reverse(it.severity)).into_group_map();
        let mut entry = |name: &'a str, own: Option<Status>| {
            let faults = faults.remove(name).unwrap_or_default();
            let status = faults.first().map(|(worst, _)| worst.severity.into()).max(own).unwrap_or(unblamed);
            Entry { name, status, faults }
        };
        let nodes = match (&bundle.fleet, &bundle.cluster) {
            (Some(fleet), _) => {
                let by_name = fleet.nodes.iter().sorted_by_key(|node| (node.name.len(), &node.name));
                by_name.map(|node| entry(&node.name, Some(node.status()))).collect()
            }
            (_, Some(cluster)) if !cluster.members.is_empty() => {
                cluster.members.iter().map(|member| entry(&member.name, None)).collect()
            }
            _ => bundle.nodes.iter().map(|node| entry(&node.name, None)).collect(),
        };
        Self { nodes }
    }

    pub fn needs_a_map(&self) -> bool {
        self.nodes.len() >= FEWEST_FOR_A_MAP
    }

    /// How many nodes have each result, worst first.
    pub fn tally(&self) -> Vec<(usize, Status)> {
        self.nodes.iter().map(|node| node.status).sorted().rev().dedup_with_count().collect()
    }

    pub fn bad_nodes(&self, bundle: &Bundle) -> Option<Table> {
        let row = |node: &Entry| {
            let (worst, _) = node.faults.first()?;
            let parts = node.faults.iter().filter_map(|(_, part)| match part {
                Part::Within(..) => {
                    describe(bundle, part).strip_suffix(&format!(" on {}", node.name)).map(String::from)
                }
                _ => None,
            });
            let rules = some_of(node.faults.iter().map(|(finding, _)| &finding.rule).unique());
            let cells =
                [node.status.to_string(), node.name.into(), some_of(parts.unique()), rules, worst.message.clone()];
            Some(Row::new(Some(node.status), cells))
        };
        let rows = self.nodes.iter().sorted_by_key(|node| node.rank()).filter_map(row).collect_vec();
        let title = format!("Bad nodes: {} of {}", rows.len(), self.nodes.len());
        Table::new(&title, &["Result", "Node", "Parts", "Rules", "Worst finding"], rows)
    }
}
