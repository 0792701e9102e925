//! The matrix and the tree, for a terminal.

use itertools::Itertools;

use super::canvas::word;
use super::{State, branch_name, cell, root_name};
use crate::model::{Branch, Leaf, PciTree, Role};
use crate::text::printable;

const LEGEND: [(&str, &str); 5] = [
    ("NV", "NV#: # NVLinks"),
    ("PIX", "PIX: one PCIe switch"),
    ("PXB", "PXB: several switches"),
    ("PHB", "PHB: through a CPU"),
    ("SYS", "SYS: across NUMA nodes"),
];

pub fn text(tree: &PciTree, state: &State, notes: &[String]) -> String {
    let mut lines = matrix(&tree.leaves());
    for root in &tree.roots {
        let cpus = root.cpus.as_ref().map(|cpus| format!("  CPUs {cpus}")).unwrap_or_default();
        lines.extend([String::new(), root_name(root) + &cpus]);
        draw(&root.children, state, "", &mut lines);
    }
    let faults = state.faults.iter().map(|fault| format!("{} {}", word(fault.severity), fault.describe()));
    lines.extend((!state.faults.is_empty()).then(String::new).into_iter().chain(faults));
    let notes = notes.iter().map(String::as_str).chain(state.has_idle_links.then_some(State::IDLE));
    lines.extend(notes.flat_map(|note| [String::new(), note.into()]));
    lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
}

/// Every device against the GPUs, which keeps it narrow: how two NICs are joined matters to no one.
fn matrix(leaves: &[Leaf]) -> Vec<String> {
    let has_gpus = leaves.iter().any(|leaf| leaf.device.role == Role::Gpu);
    let columns = leaves.iter().filter(|leaf| !has_gpus || leaf.device.role == Role::Gpu).collect_vec();
    let header = ("", columns.iter().map(|leaf| leaf.device.name.clone()).collect_vec());
    let row = |from| columns.iter().map(|to| cell(from, to)).collect_vec();
    let rows =
        [header].into_iter().chain(leaves.iter().map(|leaf| (leaf.device.name.as_str(), row(leaf)))).collect_vec();
    let widest = |lengths: &mut dyn Iterator<Item = usize>| lengths.max().unwrap_or(0).min(24);
    let name_width = widest(&mut rows.iter().map(|(name, _)| name.len()));
    let width = widest(&mut rows.iter().flat_map(|(_, cells)| cells).map(String::len));
    let line = |(name, cells): &(&str, Vec<String>)| {
        format!("{name:name_width$}  {}", cells.iter().map(|cell| format!("{cell:width$}")).join("  "))
    };
    let is_used = |start: &str| rows.iter().skip(1).flat_map(|(_, cells)| cells).any(|cell| cell.starts_with(start));
    let legend = LEGEND.iter().filter(|(start, _)| is_used(start)).map(|(_, meaning)| meaning).join("   ");
    rows.iter().map(line).chain((!legend.is_empty()).then_some(legend)).collect()
}

fn draw(branches: &[Branch], state: &State, indent: &str, lines: &mut Vec<String>) {
    for (index, branch) in branches.iter().enumerate() {
        let (joint, below) = if index + 1 == branches.len() { ("`- ", "   ") } else { ("|- ", "|  ") };
        let device = state.device(branch);
        let fault = device.and_then(|device| device.fault.as_ref());
        let mark = fault.map(|(severity, rule)| format!("<- {} {rule}", word(*severity)));
        let words = [
            Some(format!("{:7}", branch_name(branch))),
            branch.bus_id.map(|id| id.to_string()),
            state.link(branch),
            branch.model.clone(),
        ];
        let remarks = device.into_iter().flat_map(|device| device.remarks());
        lines.push(format!("{indent}{joint}{}", words.into_iter().flatten().chain(remarks).chain(mark).join("  ")));
        draw(&branch.children, state, &format!("{indent}{below}"), lines);
    }
}
