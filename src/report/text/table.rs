//! A table in aligned columns.

use itertools::Itertools;

use crate::report::tables::Table;
use crate::text::printable;

/// A longer cell pushes the rest of its own row to the right, and widens no other.
const MAX_WIDTH: usize = 60;

/// The table under its title, between blank lines.
pub fn titled(table: Table) -> Vec<String> {
    [String::new(), format!("  {}", printable(&table.title))].into_iter().chain(rows(table)).collect()
}

/// The head and the rows, then a blank line.
pub fn rows(table: Table) -> Vec<String> {
    let head = table.head.iter().map(|name| name.to_lowercase()).collect_vec();
    let body = table.rows.iter().map(|row| row.cells.iter().map(|cell| printable(cell)).collect_vec());
    let rows = [head].into_iter().chain(body).collect_vec();
    let width = |column: usize| rows.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
    let widths = (0..table.head.len()).map(|column| width(column).min(MAX_WIDTH)).collect_vec();
    let line = |cells: &Vec<String>| {
        let line = cells.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}")).join("");
        line.trim_end().to_owned()
    };
    let more = (table.omitted > 0).then(|| format!("  and {} more", table.omitted));
    rows.iter().map(line).chain(more).chain([String::new()]).collect()
}
