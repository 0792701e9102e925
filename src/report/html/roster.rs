//! The nodes of a cluster or a fleet, each with its worst result.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use itertools::Itertools;

use crate::analysis::compare::blamed::{self, Blamed, ByNode};
use crate::model::{Bundle, Part, Severity, Status};
use crate::report::tables::{Row, Table};
use crate::text::{describe, some_of};

/// Fewer nodes are easier to read in a table, and more would fill several screens.
const NODES_ON_A_MAP: RangeInclusive<usize> = 17..=4096;

pub struct Roster<'a> {
    /// A cluster's are in rank order, and a fleet's in the order of their names.
    pub nodes: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub name: &'a str,
    pub status: Status,
    /// The findings above `info` that name the node, worst first.
    pub faults: Vec<Blamed<'a>>,
}

impl Entry<'_> {
    /// Sorts the nodes that are blamed first, and the worst of those first.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.faults.is_empty(), Reverse(self.status))
    }
}

impl<'a> Roster<'a> {
    pub fn new(bundle: &'a Bundle) -> Self {
        let entry = |name: &'a str, all: Vec<Blamed<'a>>| {
            let status = all.iter().map(|it| it.severity.into()).max().unwrap_or(Status::Pass);
            let names_a_node = |it: &Blamed| it.finding.subjects.iter().any(|part| part.node().is_some());
            let own = all.into_iter().filter(|it| it.severity > Severity::Info && names_a_node(it));
            Entry { name, status, faults: own.sorted_by_key(|it| Reverse(it.severity)).collect() }
        };
        let by_node = ByNode::new(bundle);
        let named = |name: &'a str| entry(name, by_node.of(name).cloned().collect());
        let nodes = match (&bundle.fleet, &bundle.cluster) {
            (Some(fleet), _) => {
                let all = fleet.nodes.iter().zip(blamed::in_fleet(bundle, fleet)).map(|(it, all)| entry(&it.name, all));
                all.sorted_by_key(|node| (node.name.len(), node.name)).collect()
            }
            (_, Some(cluster)) if !cluster.members.is_empty() => {
                cluster.members.iter().map(|it| named(&it.name)).collect()
            }
            _ => bundle.nodes.iter().map(|node| named(&node.name)).collect(),
        };
        Self { nodes }
    }

    pub fn needs_a_map(&self) -> bool {
        NODES_ON_A_MAP.contains(&self.nodes.len())
    }

    /// How many nodes have each result, worst first.
    pub fn tally(&self) -> Vec<(usize, Status)> {
        self.nodes.iter().map(|node| node.status).sorted().rev().dedup_with_count().collect()
    }

    pub fn bad_nodes(&self, bundle: &Bundle) -> Option<Table> {
        let row = |node: &Entry| {
            let worst = node.faults.first()?.finding;
            let parts = node.faults.iter().flat_map(|it| &it.parts).filter(|part| !matches!(part, Part::Node(_)));
            let on_the_node = format!(" on {}", node.name);
            let parts = parts.map(|part| describe(bundle, &part.on(node.name)).replace(&on_the_node, ""));
            let rules = some_of(node.faults.iter().map(|it| &it.finding.rule).unique());
            let cells =
                [node.status.to_string(), node.name.into(), some_of(parts.unique()), rules, worst.message.clone()];
            Some(Row::new(Some(node.status), cells))
        };
        let rows = self.nodes.iter().sorted_by_key(|node| node.rank()).filter_map(row).collect_vec();
        let title = format!("Bad nodes: {} of {}", rows.len(), self.nodes.len());
        Table::new(&title, &["Result", "Node", "Parts", "Rules", "Worst finding"], rows)
    }
}
