//! A fleet's groups and its worst nodes.

use super::table;
use crate::model::{Bundle, Status};
use crate::report::tables::comparison;
use crate::text::{plural, printable};

const MAX_GROUPS: usize = 10;
const MAX_NODES: usize = 15;
/// Passing nodes are listed too, slowest first, while the table is shorter than this.
const MIN_NODES: usize = 6;

pub fn section(bundle: &Bundle) -> Vec<String> {
    let Some(fleet) = &bundle.fleet else { return Vec::new() };
    let groups = (1..).zip(&fleet.groups).take(MAX_GROUPS);
    let groups =
        groups.map(|(number, it)| printable(&format!("group {number}: {}, {}", plural(it.size, "node"), it.hardware)));
    let raised = fleet.nodes.iter().filter(|node| node.status() > Status::Pass).count();
    let nodes = comparison::nodes(bundle).map(|nodes| table::rows(nodes.first(raised.clamp(MIN_NODES, MAX_NODES))));
    groups.chain([String::new()]).chain(nodes.into_iter().flatten()).collect()
}
