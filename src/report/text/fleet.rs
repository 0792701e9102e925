//! A fleet's groups and its worst nodes.

use itertools::Itertools;

use crate::model::{Fleet, Status};
use crate::report::tables::comparison;
use crate::text::{plural, printable};

const MAX_GROUPS: usize = 10;
const MAX_NODES: usize = 15;
/// Passing nodes are listed too, slowest first, while the table is shorter than this.
const MIN_NODES: usize = 6;

pub fn section(fleet: &Fleet) -> Vec<String> {
    let groups = (1..).zip(&fleet.groups).take(MAX_GROUPS);
    let mut lines = groups
        .map(|(number, it)| format!("group {number}: {}, {}", plural(it.size, "node"), it.hardware))
        .collect_vec();
    let raised = fleet.nodes.iter().filter(|node| node.status() > Status::Pass).count();
    if let Some(table) = comparison::nodes(fleet).map(|table| table.first(raised.clamp(MIN_NODES, MAX_NODES))) {
        let head = table.head.iter().map(|name| name.to_lowercase()).collect_vec();
        let rows = [&head].into_iter().chain(table.rows.iter().map(|row| &row.cells));
        let width = |column: usize| rows.clone().map(|cells| cells[column].chars().count()).max().unwrap_or(0).min(60);
        let line =
            |cells: &Vec<String>| cells.iter().enumerate().map(|(at, cell)| format!("  {cell:0$}", width(at))).join("");
        lines.push(String::new());
        lines.extend(rows.clone().map(line));
        lines.extend((table.omitted > 0).then(|| format!("  and {} more", table.omitted)));
        lines.push(String::new());
    }
    lines.iter().map(|line| printable(line.trim_end())).collect()
}
