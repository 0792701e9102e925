//! A history's hosts, the parts that have a past, and what changed when.

use super::table;
use crate::model::History;
use crate::report::tables::history::{changes, faults, has_a_past, hosts, parts};

const MAX_ROWS: usize = 12;

pub fn section(history: &History) -> Vec<String> {
    let tables = [hosts(history), parts(history, has_a_past), faults(history), changes(history)];
    tables.into_iter().flatten().flat_map(|it| table::titled(it.first(MAX_ROWS))).collect()
}
