//! The tree as a drawing: CPUs on the left, a row for each GPU and NIC, NVLinks on the right, and the faults on top.

use itertools::Itertools;

use super::canvas::{BLUE, Canvas, GREEN, GREY, Point, TAG_HEIGHT, width_of, word};
use super::state::{Device, State};
use super::{branch_name, root_name};
use crate::model::{Branch, PciTree, Role, Severity};
use crate::text::shorten;

const MARGIN: usize = 12;
const ROW_GAP: usize = 6;
const BOX_HEIGHT: usize = 36;
const BOX_WIDTH: usize = 124;
const LEAF_WIDTH: usize = 260;
/// From a box to the fork of its children's links.
const STEM: usize = 14;
const NVSWITCH_WIDTH: usize = 84;
const NVSWITCH_REACH: usize = 150;
/// Between arcs, so that their labels fit.
const ARC_STEP: usize = 38;
const LINE: usize = TAG_HEIGHT + 4;
const MAX_FAULTS: usize = 12;

/// A whole file, which brings its own colours.
pub fn standalone(tree: &PciTree, state: &State, notes: &[String]) -> String {
    let style = "<style>svg{color:#1c1c1c;background:#fff}\
        @media(prefers-color-scheme:dark){svg{color:#e6e6e6;background:#161616}}</style>\n";
    draw(tree, state, notes, style)
}

pub fn draw(tree: &PciTree, state: &State, notes: &[String], style: &str) -> String {
    let leaves = tree.leaves();
    let depth = leaves.iter().map(|leaf| leaf.switches.len()).max().unwrap_or(0);
    let branches = leaves.iter().flat_map(|leaf| leaf.switches.iter().chain([&leaf.device]));
    let widest_label = branches.filter_map(|branch| Some(width_of(&state.link(branch)?))).max().unwrap_or(0);
    let column = BOX_WIDTH + STEM + widest_label + MARGIN;
    let faults = &state.faults[..state.faults.len().min(MAX_FAULTS)];
    let top = MARGIN + faults.len() * LINE + if faults.is_empty() { 0 } else { MARGIN };
    let leaf_x = MARGIN + (depth + 1) * column;
    let mut picture = Picture { canvas: Canvas::default(), state, column, leaf_x, next_y: top, gpus: Vec::new() };
    for root in &tree.roots {
        let y = picture.branches(&root.children, MARGIN);
        let cpus = root.cpus.as_ref().map(|cpus| format!("CPUs {cpus}")).unwrap_or_default();
        picture.labelled_box((MARGIN, y), (BOX_WIDTH, BOX_HEIGHT), GREY, state.host, [&root_name(root), &cpus]);
        picture.next_y += MARGIN;
    }
    let width = leaf_x + LEAF_WIDTH + picture.between_gpus() + MARGIN;
    let (mut canvas, mut y) = (picture.canvas, picture.next_y);
    if state.fabric.is_some() {
        canvas.line(&format!("M3 {}H{}V{}H3Z", top - 8, width - 3, y - 10), GREY, state.fabric);
    }
    for (line, fault) in faults.iter().enumerate() {
        let (word, y) = (word(fault.severity), MARGIN + 12 + line * LINE);
        let x = MARGIN + width_of(&word) + 8;
        canvas.label((MARGIN, y), &word, Some(fault.severity));
        canvas.caption((x, y), &fault.describe(), width - x);
    }
    let first_clauses = notes.iter().filter_map(|note| note.split([',', ';']).next());
    for note in first_clauses.chain(state.has_idle_links.then_some(State::IDLE)) {
        canvas.caption((MARGIN, y + 8), note, width);
        y += LINE;
    }
    canvas.finish((width, y), style)
}

struct Picture<'a> {
    canvas: Canvas,
    state: &'a State,
    /// From one level of the tree to the next.
    column: usize,
    leaf_x: usize,
    /// The top of the next free row.
    next_y: usize,
    /// Each with the height at which its links meet it.
    gpus: Vec<(&'a Branch, usize)>,
}

impl<'a> Picture<'a> {
    /// Draws the children of the box at `x`, and gives the height at which that box belongs.
    fn branches(&mut self, branches: &'a [Branch], x: usize) -> usize {
        let fork = x + BOX_WIDTH + STEM;
        let heights = branches.iter().map(|branch| self.branch(branch, x + self.column, fork)).collect_vec();
        let Some((top, bottom)) = heights.first().zip(heights.last()) else { return self.take_row(BOX_HEIGHT) };
        let middle = top.midpoint(*bottom);
        self.canvas.line(&format!("M{} {middle}H{fork}M{fork} {top}V{bottom}", x + BOX_WIDTH), GREY, None);
        middle
    }

    fn branch(&mut self, branch: &'a Branch, x: usize, fork: usize) -> usize {
        let device = self.state.device(branch);
        let fault = device.and_then(|device| device.fault.as_ref());
        let severity = fault.map(|(severity, _)| *severity);
        let remarks = device.iter().flat_map(|device| Device::remarks(device)).join(", ");
        let height = BOX_HEIGHT + fault.map_or(0, |_| LINE);
        let (x, y, width, colour) = match branch.role {
            Role::Switch => (x, self.branches(&branch.children, x), BOX_WIDTH, GREY),
            Role::Gpu => (self.leaf_x, self.take_row(height), LEAF_WIDTH, GREEN),
            Role::Nic => (self.leaf_x, self.take_row(height), LEAF_WIDTH, BLUE),
            Role::Other => (self.leaf_x, self.take_row(height), LEAF_WIDTH, GREY),
        };
        let title = [branch_name(branch)].into_iter().chain(branch.model.as_deref()).join(" \u{b7} ");
        let bus_id = branch.bus_id.map(|id| id.to_string());
        let detail = bus_id.into_iter().chain((!remarks.is_empty()).then_some(remarks)).join(" \u{b7} ");
        self.labelled_box((x, y), (width, height), colour, severity, [&title, &detail]);
        if let Some((severity, rule)) = fault {
            let tag = format!("{} {}", word(*severity), shorten(&rule.to_string()));
            self.canvas.label((x + 8, y + 29), &tag, Some(*severity));
        }
        let link_fault = device.and_then(|device| device.link_fault);
        self.canvas.line(&format!("M{fork} {y}H{x}"), GREY, link_fault);
        if let Some(link) = self.state.link(branch) {
            let lift = if link_fault.is_some() { 8 } else { 5 };
            self.canvas.label((x.saturating_sub(width_of(&link) + 6), y - lift), &link, link_fault);
        }
        if branch.role == Role::Gpu {
            self.gpus.push((branch, y));
        }
        y
    }

    /// Gives the height at which links meet the row's box.
    fn take_row(&mut self, height: usize) -> usize {
        let top = self.next_y;
        self.next_y += height + ROW_GAP;
        top + BOX_HEIGHT / 2
    }

    /// Draws the NVLinks and the faulty pairs, and gives the width that they take.
    fn between_gpus(&mut self) -> usize {
        let gpus = std::mem::take(&mut self.gpus);
        let start = self.nvswitch(&gpus);
        let (edge, mut width) = (self.leaf_x + LEAF_WIDTH + start, 0);
        for (index, (from, top)) in gpus.iter().enumerate() {
            for (rows, (to, bottom)) in gpus.iter().skip(index).enumerate().skip(1) {
                let count = to.bus_id.and_then(|id| from.nvlinks.to_gpus.get(&id));
                let names = [[from, to], [to, from]].map(|ends| ends.map(|gpu| gpu.name.clone()));
                let fault = names.iter().find_map(|names| self.state.pairs.get(names)).copied();
                let label = fault.map(word).into_iter().chain(count.map(|count| format!("NV{count}"))).join(" ");
                if label.is_empty() {
                    continue;
                }
                let reach = rows.min(8) * ARC_STEP - ARC_STEP / 2;
                width = width.max(reach + width_of(&label));
                // A cubic curve reaches three quarters of the way to its control points.
                let control = edge + reach * 4 / 3;
                let arc = format!("M{edge} {top}C{control} {top} {control} {bottom} {edge} {bottom}");
                self.canvas.line(&arc, GREEN, fault.or(self.state.nvlinks));
                self.canvas.label((edge + reach + 3, top.midpoint(*bottom) + 3), &label, fault);
            }
        }
        start + width
    }

    /// Gives the width that it takes with its links.
    fn nvswitch(&mut self, gpus: &[(&Branch, usize)]) -> usize {
        if gpus.iter().all(|(gpu, _)| gpu.nvlinks.to_switches == 0) {
            return 0;
        }
        let (edge, state) = (self.leaf_x + LEAF_WIDTH, self.state);
        let bar = edge + NVSWITCH_REACH - NVSWITCH_WIDTH;
        let has_lost_links = |gpu| state.device(gpu).is_some_and(|device| device.nvlinks_down > 0);
        let switched = gpus.iter().filter(|(gpu, _)| gpu.nvlinks.to_switches > 0 || has_lost_links(gpu)).collect_vec();
        for (gpu, y) in &switched {
            let fault = state.device(gpu).and_then(|device| device.nvlink_fault);
            let label =
                if gpu.nvlinks.to_switches > 0 { format!("NV{}", gpu.nvlinks.to_switches) } else { "down".into() };
            self.canvas.line(&format!("M{edge} {y}H{bar}"), GREEN, fault);
            self.canvas.label((edge + 10, y - if fault.is_some() { 8 } else { 5 }), &label, fault);
        }
        if let Some(((_, top), (_, bottom))) = switched.first().zip(switched.last()) {
            let size = (NVSWITCH_WIDTH, bottom - top + BOX_HEIGHT);
            self.canvas.rectangle((bar, top - BOX_HEIGHT / 2), size, GREEN, state.nvlinks);
            self.canvas.title((bar + 10, top.midpoint(*bottom) + 4), "NVSwitch", NVSWITCH_WIDTH);
        }
        NVSWITCH_REACH
    }

    fn labelled_box(&mut self, (x, y): Point, size: Point, colour: &str, fault: Option<Severity>, lines: [&str; 2]) {
        let [title, detail] = lines;
        self.canvas.rectangle((x, y - BOX_HEIGHT / 2), size, colour, fault);
        self.canvas.title((x + 8, if detail.is_empty() { y + 4 } else { y - 3 }), title, size.0 - 16);
        self.canvas.detail((x + 8, y + 12), detail, size.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Root;

    #[test]
    fn names_stay_text() {
        let nic = Branch { role: Role::Nic, name: "<script>&\u{1}".into(), ..Branch::default() };
        let tree = PciTree { roots: vec![Root { children: vec![nic], ..Root::default() }] };
        let svg = standalone(&tree, &State::default(), &[]);
        assert!(svg.contains("&lt;script&gt;&amp;\\u{1}") && !svg.contains("<script"), "{svg}");
    }
}
