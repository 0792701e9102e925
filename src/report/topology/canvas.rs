//! The shapes of the drawing, as SVG.
//!
//! Text takes the page's colour and fills are translucent, so that one picture suits light and dark pages. A fault is
//! told by a word and a heavier line as well as by its colour.

use crate::model::Severity;
use crate::text::printable;

pub const GREEN: &str = "#4c9a2a";
pub const BLUE: &str = "#3b82d6";
pub const GREY: &str = "#888";
pub const TAG_HEIGHT: usize = 16;

pub type Point = (usize, usize);

#[derive(Default)]
pub struct Canvas {
    shapes: Vec<String>,
    /// They lie above all else.
    tags: Vec<String>,
}

/// The colours of a fault's lines, of its tag, and of the text on that.
fn colours(severity: Severity) -> [&'static str; 3] {
    match severity {
        Severity::Fail => ["#e5484d", "#c0262d", "#fff"],
        Severity::Inconclusive => ["#8e6fe0", "#6b48c4", "#fff"],
        Severity::Warn | Severity::Info => ["#d18f00", "#f0bb45", "#000"],
    }
}

fn stroke(colour: &str, width: f64, fault: Option<Severity>) -> String {
    let Some(severity) = fault else { return format!("stroke=\"{colour}\" stroke-width=\"{width}\"") };
    let dashes = if severity == Severity::Fail { "" } else { " stroke-dasharray=\"7 3\"" };
    format!("class=\"{severity}\" stroke=\"{}\" stroke-width=\"3\"{dashes}", colours(severity)[0])
}

/// Cut to what a box of this width holds.
fn escaped(text: &str, width: usize) -> String {
    let most = width * 2 / 13;
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "");
    let text = if text.chars().count() > most { format!("{text:.*}\u{2026}", most - 1) } else { text };
    quick_xml::escape::escape(text).into_owned()
}

/// The room that a label or a tag takes.
pub fn width_of(text: &str) -> usize {
    text.chars().map(|c| if c.is_uppercase() { 8 } else { 6 }).sum::<usize>() + 12
}

/// Gives `FAIL`.
pub fn word(severity: Severity) -> String {
    severity.to_string().to_uppercase()
}

impl Canvas {
    pub fn rectangle(&mut self, (x, y): Point, (width, height): Point, colour: &str, fault: Option<Severity>) {
        let (fill, stroke) = (fault.map_or(colour, |severity| colours(severity)[0]), stroke(colour, 1.0, fault));
        self.shapes.push(format!(
            "<rect {stroke} x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" rx=\"5\" fill=\"{fill}\" \
            fill-opacity=\".16\"/>"
        ));
    }

    pub fn line(&mut self, path: &str, colour: &str, fault: Option<Severity>) {
        self.shapes.push(format!("<path {} d=\"{path}\" fill=\"none\"/>", stroke(colour, 1.5, fault)));
    }

    fn text(&mut self, (x, y): Point, style: &str, text: &str, width: usize) {
        self.shapes.push(format!("<text x=\"{x}\" y=\"{y}\"{style}>{}</text>", escaped(text, width)));
    }

    pub fn caption(&mut self, at: Point, text: &str, width: usize) {
        self.text(at, "", text, width);
    }

    pub fn title(&mut self, at: Point, text: &str, width: usize) {
        self.text(at, " font-weight=\"600\"", text, width);
    }

    pub fn detail(&mut self, at: Point, text: &str, width: usize) {
        self.text(at, " font-size=\"10\" opacity=\".75\"", text, width);
    }

    /// Small text, or a tag if it tells of a fault. The point is the start of its baseline.
    pub fn label(&mut self, (x, y): Point, text: &str, fault: Option<Severity>) {
        let width = width_of(text);
        let Some(severity) = fault else { return self.detail((x, y), text, 2 * width) };
        let ([_, fill, ink], top, middle) = (colours(severity), y.saturating_sub(12), x + width / 2);
        self.tags.push(format!(
            "<g class=\"{severity}\"><rect x=\"{x}\" y=\"{top}\" width=\"{width}\" height=\"{TAG_HEIGHT}\" rx=\"4\" \
            fill=\"{fill}\"/><text x=\"{middle}\" y=\"{y}\" text-anchor=\"middle\" font-size=\"10\" \
            font-weight=\"700\" fill=\"{ink}\">{}</text></g>",
            escaped(text, 2 * width)
        ));
    }

    pub fn finish(self, (width, height): Point, style: &str) -> String {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" \
            height=\"{height}\" style=\"max-width:100%;height:auto\" font-family=\"system-ui,sans-serif\" \
            font-size=\"12\" fill=\"currentColor\">\n<title>GPUs and NICs under their PCIe switches and NUMA \
            nodes</title>\n{style}{}\n</svg>\n",
            [self.shapes, self.tags].concat().join("\n")
        )
    }
}
