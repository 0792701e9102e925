//! A machine's topology as text, as a picture, as JSON and as a file for NCCL.

mod canvas;
mod picture;
mod state;
mod text;
mod xml;

use itertools::Itertools;
pub use picture::standalone;
pub use state::State;
pub use text::text;
pub use xml::xml;

use crate::model::{Branch, Bundle, Leaf, Node, PciTree, Role, Root};

pub const SIMULATED: &str = "This machine is simulated.";

/// An `<svg>` element to put in a page, whose text colour it takes. Empty if the facts hold no GPU or NIC, or if
/// they are a summary, which has no switches and no links.
pub fn svg(bundle: &Bundle, node: &Node) -> String {
    let tree = PciTree::of(&node.facts);
    if tree.roots.is_empty() || node.summary.is_some() {
        String::new()
    } else {
        picture::draw(&tree, &State::of(bundle, node, &tree), &[], "")
    }
}

pub fn json(tree: &PciTree, state: &State, notes: &[String]) -> String {
    let leaves = tree.leaves();
    let row = |from: &Leaf| leaves.iter().map(|to| cell(from, to)).collect_vec();
    let branches = leaves.iter().flat_map(|leaf| leaf.switches.iter().copied().chain([leaf.device]));
    let present = |branch: &Branch| {
        let device = state.device(branch)?;
        let links = serde_json::json!({ "pcie": device.trained, "nvlinks_down": device.nvlinks_down });
        Some((branch.bus_id?.to_string(), links))
    };
    let object = serde_json::json!({
        "simulated": notes.iter().any(|note| note == SIMULATED),
        "devices": leaves.iter().map(|leaf| &leaf.device.name).collect_vec(),
        "matrix": leaves.iter().map(row).collect_vec(),
        "tree": tree.roots,
        "present": branches.filter_map(present).collect::<serde_json::Map<_, _>>(),
        "faults": state.faults,
        "notes": notes,
    });
    format!("{object:#}\n")
}

fn cell(from: &Leaf, to: &Leaf) -> String {
    if std::ptr::eq(from.device, to.device) { "X".into() } else { from.path_to(to) }
}

fn root_name(root: &Root) -> String {
    root.numa_node.map_or("NUMA unknown".into(), |node| format!("NUMA {node}"))
}

fn branch_name(branch: &Branch) -> &str {
    if branch.role == Role::Switch { "switch" } else { &branch.name }
}
