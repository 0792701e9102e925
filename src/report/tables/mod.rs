//! The tables that the Markdown, HTML and text reports share. Cells are plain text, which each format escapes.

pub mod comparison;
pub mod evidence;
pub mod gpu;
pub mod history;
pub mod inventory;
pub mod rdma;
pub mod trials;

use itertools::Itertools;

use crate::model::{Bundle, Identity, Part, Status};
use crate::text::first_of;

pub struct Table {
    pub title: String,
    pub head: &'static [&'static str],
    pub rows: Vec<Row>,
    /// Rows that were left out for their number.
    pub omitted: usize,
}

pub struct Row {
    /// Set where the first cell tells a result.
    pub status: Option<Status>,
    pub cells: Vec<String>,
}

impl Row {
    pub fn new(status: Option<Status>, cells: impl Into<Vec<String>>) -> Self {
        Self { status, cells: cells.into() }
    }
}

impl Table {
    /// `None` if it would be empty.
    pub fn new(title: &str, head: &'static [&'static str], rows: impl IntoIterator<Item = Row>) -> Option<Self> {
        let rows = rows.into_iter().collect_vec();
        (!rows.is_empty()).then(|| Self { title: title.into(), head, rows, omitted: 0 })
    }

    pub fn first(mut self, rows: usize) -> Self {
        self.omitted += self.rows.len().saturating_sub(rows);
        self.rows.truncate(rows);
        self
    }
}

/// What a repair needs to find each suspect.
pub fn suspects(bundle: &Bundle) -> Option<Table> {
    let suspects = &bundle.verdict.suspects;
    let blamed = bundle.findings.iter().flat_map(|finding| &finding.subjects);
    let on_suspect_nodes =
        blamed.filter(|part| part.split().0.is_some_and(|name| suspects.contains(&Part::Node(name.into()))));
    let row = |part: &Part| {
        let ends = bundle.parts.iter().filter(|(end, _)| *end == part || part.has_end(end)).map(|(_, it)| it);
        let column = |of: fn(&Identity) -> Option<String>| ends.clone().filter_map(of).join(", ");
        let bus_ids = column(|it| Some(it.bus_id?.to_string()));
        let (position, part_number) = (column(|it| it.position.clone()), column(|it| it.part_number.clone()));
        let (serial, uuid) = (column(|it| it.serial.clone()), column(|it| it.uuid.clone()));
        Row::new(None, [part.to_string(), position, bus_ids, part_number, serial, uuid])
    };
    let rows = suspects.iter().chain(on_suspect_nodes).unique().map(row);
    let identified = rows.filter(|row| row.cells[1..].iter().any(|cell| !cell.is_empty()));
    Table::new("Suspect parts", &["Part", "Position", "Bus id", "Part number", "Serial number", "UUID"], identified)
}

pub fn checks(bundle: &Bundle) -> Option<Table> {
    let merged = bundle.cluster.as_ref().map(|_| super::text::cluster::checks(bundle));
    let rows = merged.as_ref().unwrap_or(&bundle.checks).iter().map(|check| {
        let statuses = [Status::Pass, Status::Warn, Status::Inconclusive, Status::Fail];
        let status = statuses.into_iter().find(|&status| check.status == status.into());
        let name = check.node.iter().filter(|_| merged.is_none()).chain([&check.name]).join(": ");
        Row::new(status, [check.status.to_string(), name, check.reason.clone()])
    });
    Table::new("Checks", &["Result", "Check", "Seen"], rows)
}

/// What the report is of, where it is from, and how it was made.
pub fn provenance(bundle: &Bundle) -> Vec<String> {
    let made = [format!("fabcheck {} {}", bundle.version, bundle.command), bundle.time.to_string()];
    let baseline =
        bundle.baseline.iter().map(|it| format!("baseline of {}, tolerance {}%", it.time, it.tolerance_percent));
    let marks = [bundle.simulated.then_some("simulated"), bundle.redacted.map(|_| "redacted")];
    made.into_iter().chain(baseline).chain(marks.into_iter().flatten().map(String::from)).collect()
}

pub fn subject(bundle: &Bundle) -> String {
    if let Some(history) = &bundle.history {
        return format!("history of {}", first_of(3, history.hosts.iter().map(|host| &host.name)));
    }
    match (&bundle.fleet, &bundle.cluster) {
        (Some(fleet), _) => format!("fleet of {}", fleet.nodes.len()),
        (_, Some(cluster)) if cluster.members.len() > 1 => format!("cluster of {}", cluster.members.len()),
        _ if bundle.nodes.iter().any(|node| node.is_live()) => bundle.host.clone(),
        _ => format!("fabcheck {}", bundle.command),
    }
}
