//! What `--vary` found, best first.

use crate::analysis::tuning::{self, Variant};
use crate::model::Node;
use crate::text::printable;

pub fn table(node: &Node) -> Vec<String> {
    let variants = tuning::rank(node);
    if variants.is_empty() {
        return Vec::new();
    }
    let width = variants.iter().map(|variant| variant.label().len()).max().unwrap_or(0);
    let row = |variant: &Variant| match variant.figure {
        Some(figure) => {
            let noise = if figure.is_beyond_noise || variant.settings.is_empty() { "" } else { "  within the noise" };
            let (gbps, spread, gain) = (figure.gbps, 100.0 * figure.spread, 100.0 * figure.gain);
            format!("  {:width$}  {gbps:8.2}  {spread:5.1}%  {gain:+6.1}%{noise}", variant.label())
        }
        None => format!("  {:width$}  did not finish with right results", variant.label()),
    };
    let mut lines =
        vec![String::new(), format!("  {:width$}  {:>8}  {:>6}  {:>7}", "setting", "algbw", "spread", "gain")];
    lines.extend(variants.iter().map(row));
    let winners = tuning::worth_setting(&variants);
    lines.push(match winners.is_empty() {
        true => "No setting gained more than the noise.".into(),
        false => "For nccl.conf (each was measured alone, at this size):".into(),
    });
    lines.extend(winners);
    lines.iter().map(|line| printable(line)).collect()
}
