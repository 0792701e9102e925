//! The parts and the figures of the node that `report --node` shows.

use itertools::Itertools;

use crate::analysis::compare::figures;
use crate::model::stats::median;
use crate::model::{Bundle, Figure, Node, Shape, Ticket};
use crate::report::tables::{Row, Table, inventory};

/// The bundle's node, if it is a ticket.
pub fn node(bundle: &Bundle) -> Option<(&Node, &Ticket)> {
    let node = bundle.nodes.iter().exactly_one().ok()?;
    Some((node, node.ticket.as_ref()?))
}

/// For the text report. The others show the inventory of any one node.
pub fn all(bundle: &Bundle) -> Vec<Table> {
    node(bundle).and_then(|(node, _)| inventory::parts(node)).into_iter().chain(figures(bundle)).collect()
}

pub fn figures(bundle: &Bundle) -> Vec<Table> {
    let Some((node, ticket)) = node(bundle) else { return Vec::new() };
    let own = speeds("Figures", &figures::of_node(node));
    own.into_iter().chain(speeds("Best figures with another node", &ticket.figures)).collect()
}

fn speeds(title: &str, figures: &[Figure]) -> Option<Table> {
    let timed = figures.iter().filter(|figure| figure.series.test.is_timed());
    let by_test = timed.into_group_map_by(|figure| (figure.series.test.path(), figure.series.test));
    let rows = by_test.into_iter().sorted_by_key(|(key, _)| *key).filter_map(|((_, test), all)| {
        let (lowest, highest) = all.iter().minmax_by(|a, b| a.measured.total_cmp(&b.measured)).into_option()?;
        let (worst, best) = if test.unit().higher_is_better() { (lowest, highest) } else { (highest, lowest) };
        let middle = median(all.iter().map(|figure| figure.measured))?;
        let [worst_value, middle, best] = [worst.measured, middle, best.measured].map(|it| test.unit().show(it));
        let parts = worst.series.parts();
        let is_of_all = test.shape() == Shape::Pooled || parts.len() > 2;
        let place = if is_of_all { String::new() } else { parts.iter().join(" ") };
        Some(Row::new(None, [test.to_string(), all.len().to_string(), worst_value, middle, best, place]))
    });
    Table::new(title, &["Test", "Figures", "Worst", "Median", "Best", "Worst on"], rows)
}
