//! The tree as SVG: CPUs on the left, a row for each GPU and NIC, and NVLinks on the right.
//!
//! Text takes the page's colour and fills are translucent, so that one picture suits light and dark pages.

use itertools::Itertools;

use super::{branch_name, root_name};
use crate::model::{Branch, PciTree, Role};
use crate::text::printable;

const MARGIN: usize = 12;
const ROW: usize = 42;
const BOX_HEIGHT: usize = 36;
const BOX_WIDTH: usize = 124;
const LEAF_WIDTH: usize = 250;
/// Leaves room for a link's label.
const COLUMN: usize = BOX_WIDTH + 104;
const NVSWITCH_REACH: usize = 150;
/// Between arcs, so that their labels fit.
const ARC_STEP: usize = 38;
const CAPTION: usize = 18;

const GREEN: &str = "#4c9a2a";
const BLUE: &str = "#3b82d6";
const AMBER: &str = "#c98a1b";
const GREY: &str = "#888";

/// A whole file, which brings its own colours.
pub fn standalone(tree: &PciTree, notes: &[String]) -> String {
    let style = "<style>svg{color:#1c1c1c;background:#fff}\
        @media(prefers-color-scheme:dark){svg{color:#e6e6e6;background:#161616}}</style>\n";
    draw(tree, notes, style)
}

pub fn draw(tree: &PciTree, notes: &[String], style: &str) -> String {
    let depth = tree.leaves().iter().map(|leaf| leaf.switches.len()).max().unwrap_or(0);
    let leaf_x = MARGIN + (depth + 1) * COLUMN;
    let mut canvas = Canvas { shapes: Vec::new(), leaf_x, next_y: MARGIN + BOX_HEIGHT / 2, gpus: Vec::new() };
    for root in &tree.roots {
        let y = canvas.branches(&root.children, MARGIN);
        let cpus = root.cpus.as_ref().map(|cpus| format!("CPUs {cpus}")).unwrap_or_default();
        canvas.labelled_box((MARGIN, y), BOX_WIDTH, GREY, &root_name(root), &cpus);
        canvas.next_y += MARGIN;
    }
    let width = leaf_x + LEAF_WIDTH + canvas.nvlinks() + MARGIN;
    for note in notes {
        let first_clause = note.split([',', ';']).next().unwrap_or_default();
        let (y, text) = (canvas.next_y - MARGIN, escaped(first_clause, width));
        canvas.shapes.push(format!("<text x=\"{MARGIN}\" y=\"{y}\">{text}</text>"));
        canvas.next_y += CAPTION;
    }
    let height = canvas.next_y - BOX_HEIGHT / 2;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" \
        height=\"{height}\" style=\"max-width:100%;height:auto\" font-family=\"system-ui,sans-serif\" font-size=\"12\" \
        fill=\"currentColor\">\n<title>GPUs and NICs under their PCIe switches and NUMA nodes</title>\n{style}{}\n</svg>\n",
        canvas.shapes.join("\n")
    )
}

struct Canvas<'a> {
    shapes: Vec<String>,
    leaf_x: usize,
    /// The middle of the next free row.
    next_y: usize,
    gpus: Vec<(&'a Branch, usize)>,
}

/// Cut to what a box of this width holds.
fn escaped(text: &str, width: usize) -> String {
    let most = width * 2 / 13;
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "");
    let text = if text.chars().count() > most { format!("{text:.*}\u{2026}", most - 1) } else { text };
    quick_xml::escape::escape(text).into_owned()
}

impl<'a> Canvas<'a> {
    /// Draws the children of the box at `x`, and gives the height at which that box belongs.
    fn branches(&mut self, branches: &'a [Branch], x: usize) -> usize {
        let fork = x + BOX_WIDTH + 14;
        let heights = branches.iter().map(|branch| self.branch(branch, x + COLUMN, fork)).collect_vec();
        let Some((top, bottom)) = heights.first().zip(heights.last()) else { return self.take_row() };
        let middle = top.midpoint(*bottom);
        self.line(&format!("M{} {middle}H{fork}M{fork} {top}V{bottom}", x + BOX_WIDTH), GREY);
        middle
    }

    fn branch(&mut self, branch: &'a Branch, x: usize, fork: usize) -> usize {
        let (x, y, width, colour) = match branch.role {
            Role::Switch => (x, self.branches(&branch.children, x), BOX_WIDTH, AMBER),
            Role::Gpu => (self.leaf_x, self.take_row(), LEAF_WIDTH, GREEN),
            Role::Nic => (self.leaf_x, self.take_row(), LEAF_WIDTH, BLUE),
            Role::Other => (self.leaf_x, self.take_row(), LEAF_WIDTH, GREY),
        };
        let title = [branch_name(branch)].into_iter().chain(branch.model.as_deref()).join(" \u{b7} ");
        self.labelled_box((x, y), width, colour, &title, &branch.bus_id.map(|id| id.to_string()).unwrap_or_default());
        self.line(&format!("M{fork} {y}H{x}"), GREY);
        if let Some(link) = branch.link {
            self.note((x - 8, y - 5), "end", &link.to_string());
        }
        if branch.role == Role::Gpu {
            self.gpus.push((branch, y));
        }
        y
    }

    fn take_row(&mut self) -> usize {
        self.next_y += ROW;
        self.next_y - ROW
    }

    /// Gives the width that they take.
    fn nvlinks(&mut self) -> usize {
        let (gpus, edge) = (std::mem::take(&mut self.gpus), self.leaf_x + LEAF_WIDTH);
        let bar = edge + NVSWITCH_REACH - 84;
        let switched = gpus.iter().filter(|(gpu, _)| gpu.nvlinks.to_switches > 0).collect_vec();
        for (gpu, y) in &switched {
            self.line(&format!("M{edge} {y}H{bar}"), GREEN);
            self.note((edge + 8, y - 5), "start", &format!("NV{}", gpu.nvlinks.to_switches));
        }
        if let Some(((_, top), (_, bottom))) = switched.first().zip(switched.last()) {
            self.rectangle((bar, top - BOX_HEIGHT / 2), (84, bottom - top + BOX_HEIGHT), GREEN);
            let (x, y) = (bar + 42, top.midpoint(*bottom) + 4);
            self.shapes
                .push(format!("<text x=\"{x}\" y=\"{y}\" text-anchor=\"middle\" font-weight=\"600\">NVSwitch</text>"));
        }
        let mut width = if switched.is_empty() { 0 } else { NVSWITCH_REACH };
        for (index, (from, top)) in gpus.iter().enumerate() {
            for (rows, (to, bottom)) in gpus.iter().skip(index).enumerate().skip(1) {
                let Some(&count) = to.bus_id.and_then(|id| from.nvlinks.to_gpus.get(&id)) else { continue };
                let reach = rows.min(8) * ARC_STEP - ARC_STEP / 2;
                width = width.max(reach + ARC_STEP);
                // A cubic curve reaches three quarters of the way to its control points.
                let control = edge + reach * 4 / 3;
                self.line(&format!("M{edge} {top}C{control} {top} {control} {bottom} {edge} {bottom}"), GREEN);
                self.note((edge + reach + 3, top.midpoint(*bottom) + 3), "start", &format!("NV{count}"));
            }
        }
        width
    }

    fn labelled_box(&mut self, (x, y): (usize, usize), width: usize, colour: &str, title: &str, detail: &str) {
        self.rectangle((x, y - BOX_HEIGHT / 2), (width, BOX_HEIGHT), colour);
        let (left, baseline) = (x + 8, if detail.is_empty() { y + 4 } else { y - 3 });
        let title = escaped(title, width - 16);
        self.shapes.push(format!("<text x=\"{left}\" y=\"{baseline}\" font-weight=\"600\">{title}</text>"));
        self.note((left, y + 12), "start", detail);
    }

    fn rectangle(&mut self, (x, y): (usize, usize), (width, height): (usize, usize), colour: &str) {
        self.shapes.push(format!(
            "<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" rx=\"5\" fill=\"{colour}\" \
            fill-opacity=\".16\" stroke=\"{colour}\"/>"
        ));
    }

    fn line(&mut self, path: &str, colour: &str) {
        self.shapes.push(format!("<path d=\"{path}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"1.5\"/>"));
    }

    fn note(&mut self, (x, y): (usize, usize), anchor: &str, text: &str) {
        let text = escaped(text, BOX_WIDTH);
        self.shapes.push(format!(
            "<text x=\"{x}\" y=\"{y}\" text-anchor=\"{anchor}\" font-size=\"10\" opacity=\".75\">{text}</text>"
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Root;

    #[test]
    fn names_stay_text() {
        let nic = Branch { role: Role::Nic, name: "<script>&\u{1}".into(), ..Branch::default() };
        let svg = standalone(&PciTree { roots: vec![Root { children: vec![nic], ..Root::default() }] }, &[]);
        assert!(svg.contains("&lt;script&gt;&amp;\\u{1}") && !svg.contains("<script"), "{svg}");
    }
}
