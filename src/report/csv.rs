//! One row for each node, for a spreadsheet. Only a history differs, with one row for each part.

use itertools::Itertools;

use super::tables::comparison::why;
use super::tables::history;
use crate::analysis::compare::blamed::{self, Blamed, ByNode};
use crate::analysis::compare::{digest, figures, overview};
use crate::model::{Bundle, Finding, Fleet, FleetNode, Node, Overview, Severity, Status};
use crate::rules;
use crate::text::printable;

const RESULT: [&str; 7] = ["node", "status", "action", "rules", "suspects", "reason", "speed (%)"];
const HARDWARE: [&str; 3] = ["server", "GPU model", "GPUs"];
/// Each column with the start of the labels of its serial numbers.
const SERIALS: [(&str, &str); 5] = [
    ("server serial", "server"),
    ("chassis serial", "chassis"),
    ("board serial", "board"),
    ("GPU serials", "gpu:"),
    ("NIC serials", "nic:"),
];
const SOURCE: [&str; 4] = ["group", "bundle", "time", "simulated"];
/// A spreadsheet shows a longer number in scientific notation, and saves it so.
const MAX_DIGITS: usize = 11;

struct Row<'a> {
    name: &'a str,
    findings: Vec<Blamed<'a>>,
    overview: Overview,
    in_fleet: Option<(&'a Fleet, &'a FleetNode)>,
}

pub fn render(bundle: &Bundle) -> String {
    if let Some(parts) = bundle.history.as_ref().and_then(|all| history::parts(all, |_| true)) {
        let rows = parts.rows.iter().map(|row| row.cells.iter().map(|cell| text(cell)).collect());
        return write(parts.head.iter().copied(), rows);
    }
    let head = (RESULT.into_iter().chain(HARDWARE).chain(SERIALS.map(|it| it.0)))
        .chain(overview::SOFTWARE.map(|it| it.0))
        .chain(overview::FIGURES.map(|it| it.0))
        .chain(SOURCE);
    let absent = blamed::absent_nodes(bundle);
    let rows = bundle.fleet.as_ref().map_or_else(|| of_nodes(bundle, &absent), |fleet| of_fleet(bundle, fleet));
    write(head, rows.iter().map(|row| cells(bundle, row)))
}

fn write(head: impl Iterator<Item = &'static str>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for cells in [head.map(String::from).collect()].into_iter().chain(rows) {
        writer.write_record(cells).expect("every row has all the columns");
    }
    String::from_utf8(writer.into_inner().expect("the table is written to memory")).expect("the cells are text")
}

fn of_fleet<'a>(bundle: &'a Bundle, fleet: &'a Fleet) -> Vec<Row<'a>> {
    let row = |(node, findings): (&'a FleetNode, _)| Row {
        name: &node.name,
        findings,
        overview: node.overview.clone(),
        in_fleet: Some((fleet, node)),
    };
    fleet.nodes.iter().zip(blamed::in_fleet(bundle, fleet)).map(row).collect()
}

/// A bundle without nodes gets one row for its verdict.
fn of_nodes<'a>(bundle: &'a Bundle, absent: &'a [Node]) -> Vec<Row<'a>> {
    let (by_node, across) = (ByNode::new(bundle), bundle.cluster.as_ref().map(figures::with_partners));
    let row = |name, overview| Row { name, findings: by_node.of(name).cloned().collect(), overview, in_fleet: None };
    let of_node = |node: &'a Node| {
        let across = across.as_ref().and_then(|all| all.get(&*node.name)).map_or(&[][..], Vec::as_slice);
        row(&node.name, overview::of(node, &digest::of(node, &bundle.request), across))
    };
    bundle.nodes.iter().chain(absent).map(of_node).pad_using(1, |_| row(&bundle.host, Overview::default())).collect()
}

/// The verdict that the node's findings give by themselves.
fn judged(bundle: &Bundle, row: &Row) -> Bundle {
    let narrowed = |Blamed { finding, severity, parts }: &Blamed| {
        // A fleet's finding has the most drastic action of all its nodes.
        let faults = row.in_fleet.iter().flat_map(|(_, node)| &node.faults);
        let action = faults.filter(|it| it.rule == finding.rule).map(|it| it.action).max().unwrap_or(finding.action);
        let (rule, message) = (finding.rule.clone(), finding.message.clone());
        Finding { rule, severity: *severity, subjects: parts.clone(), message, action, ..Finding::default() }
    };
    let mut alone = Bundle::default();
    rules::conclude(&mut alone, row.findings.iter().map(narrowed).collect(), Vec::new());
    if bundle.findings.is_empty() || bundle.fleet.is_none() && !bundle.spans_nodes() {
        // The stored verdict stands, even that of a run that was saved before it was judged.
        alone.verdict = bundle.verdict.clone();
    }
    alone
}

fn cells(bundle: &Bundle, row: &Row) -> Vec<String> {
    let (Bundle { verdict, findings, .. }, overview) = (judged(bundle, row), &row.overview);
    let raised = findings.iter().filter(|finding| finding.severity > Severity::Info).collect_vec();
    let reason = match row.in_fleet {
        Some((fleet, node)) => why(fleet, node, verdict.status),
        None if verdict.status == Status::Pass => String::new(),
        None => raised.first().map_or(&verdict.summary, |first| &first.message).clone(),
    };
    let node = row.in_fleet.map(|(_, node)| node);
    let number = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
    let known = |value: Option<&String>| value.map(|value| text(value)).unwrap_or_default();
    let serials = |(_, label): (&str, &str)| {
        let own = overview.serials.iter().filter(|it| it.of.starts_with(label));
        text(
            &own.map(|it| if it.of == label { it.serial.clone() } else { format!("{}={}", it.of, it.serial) })
                .join(" "),
        )
    };
    let version = |(of, _): (&str, _)| known(overview.software.iter().find(|it| it.of == of).map(|it| &it.version));
    let first = [
        text(row.name),
        verdict.status.to_string(),
        verdict.action.to_string(),
        text(&raised.iter().map(|finding| &finding.rule).unique().join(" ")),
        text(&verdict.suspects.iter().join(" ")),
        text(&reason),
        number(node.and_then(FleetNode::shown_speed)),
        known(overview.server.as_ref()),
        known(overview.gpu_model.as_ref()),
        number(overview.gpus.map(|gpus| gpus as f64)),
    ];
    let last = [
        number(node.map(|node| node.group as f64 + 1.0)),
        known(node.map(|node| &node.file)),
        node.map_or(bundle.time, |node| node.time).to_string(),
        bundle.simulated.to_string(),
    ];
    let figures = overview::FIGURES.map(|(column, _)| number(overview.figures.get(column).copied()));
    [&first[..], &SERIALS.map(serials), &overview::SOFTWARE.map(version), &figures, &last].concat()
}

/// An apostrophe keeps a spreadsheet from running text as a formula, or from changing it as a number.
fn text(text: &str) -> String {
    let is_formula = |text: &str| {
        let is_padding = |c: char| c.is_whitespace() || ['"', '\u{feff}', '\u{200b}'].contains(&c);
        text.trim_start_matches(is_padding).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let text = printable(text);
    let digits = text.chars().filter(char::is_ascii_digit).count();
    let would_change = |number: f64| digits > MAX_DIGITS || digits > 0 && number.to_string() != text.trim();
    if text.trim().parse().is_ok_and(would_change) {
        return format!("'{text}");
    }
    // Where the decimal mark is a comma, a spreadsheet starts a new cell at each semicolon.
    text.split(';').map(|piece| if is_formula(piece) { format!("'{piece}") } else { piece.into() }).join(";")
}

#[cfg(test)]
mod tests {
    use super::text;

    #[test]
    fn formulas_and_fragile_numbers_stay_text() {
        for marked in ["=1+1", "+1", "-1+1", "@SUM(A1)", "  =1", "1654922006536", "007", "12.10", "12E3"] {
            assert_eq!(text(marked), format!("'{marked}"));
        }
        for plain in ["gpu-01", "570.172.08", "12.8", "nan", "a=b", "gpu:0=1654922006536", ""] {
            assert_eq!(text(plain), plain);
        }
        assert_eq!(["\t=1", "\r=1", "a;=1"].map(text), ["' =1", "\\r=1", "a;'=1"]);
    }
}
