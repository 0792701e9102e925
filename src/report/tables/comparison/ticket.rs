//! The parts and the figures of the node that `report --node` shows.

use itertools::Itertools;

use crate::analysis::compare::figures;
use crate::model::stats::median;
use crate::model::{Bundle, Figure, Node, Part, Shape, Ticket};
use crate::report::tables::{Row, Table};

/// The bundle's node, if it is a ticket.
pub fn node(bundle: &Bundle) -> Option<(&Node, &Ticket)> {
    let node = bundle.nodes.iter().exactly_one().ok()?;
    Some((node, node.ticket.as_ref()?))
}

pub fn all(bundle: &Bundle) -> Vec<Table> {
    let Some((node, ticket)) = node(bundle) else { return Vec::new() };
    let own = speeds("Figures", &figures::of_node(node));
    [parts(node), own, speeds("Best figures with another node", &ticket.figures)].into_iter().flatten().collect()
}

fn parts(node: &Node) -> Option<Table> {
    let row = |part: String, cells: [Option<String>; 4]| {
        Row::new(None, [part].into_iter().chain(cells.map(Option::unwrap_or_default)).collect_vec())
    };
    let gpus = node.facts.gpus.iter().map(|gpu| {
        let bus_id = gpu.bus_id.map(|it| it.to_string());
        row(Part::gpu(gpu.id).to_string(), [gpu.name.clone(), bus_id, gpu.serial.clone(), gpu.uuid.clone()])
    });
    let nics = node.facts.nics.iter().filter(|nic| nic.physical_function.is_none()).unique_by(|nic| &nic.name);
    let nics = nics.sorted_by_key(|nic| nic.bus_id).map(|nic| {
        let (kind, bus_id) = (Some(nic.kind.name().into()), nic.bus_id.map(|it| it.to_string()));
        row(Part::Nic(nic.name.clone()).to_string(), [kind, bus_id, nic.serial.clone(), nic.guid.clone()])
    });
    Table::new("Parts", &["Part", "Model", "Bus id", "Serial number", "UUID"], gpus.chain(nics))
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
