//! One page that needs no network and no scripts. The template escapes every text.

mod chart;
mod curves;
mod heat;
mod history;
mod rails;
mod roster;
mod sensors;

use std::collections::HashMap;

use askama::Template;
use itertools::Itertools;

use self::roster::{Entry, Roster};
use super::tables::{self, Row, Table, evidence, gpu, inventory, rdma, trials};
use super::topology;
use crate::analysis::rdma::Wires;
use crate::analysis::{Blame, Speed};
use crate::model::{Action, Bundle, Finding, Node, Part, Severity, Status};
use crate::text::{describe, first_of, name_parts, printable, prose, some_of};

const MAX_ROWS: usize = 500;
/// Of a cluster, so many nodes are shown in full: the worst first.
const MAX_NODES: usize = 4;
/// Among several nodes, so many findings of one rule are shown in full. The rest go in a table.
const MAX_FINDINGS_OF_A_RULE: usize = 2;
/// A longer table scrolls, so that what follows it stays within reach.
const MAX_ROWS_IN_VIEW: usize = 40;
/// The same for the nodes that a page leads with.
const MAX_NODES_IN_VIEW: usize = 8;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    bundle: &'a Bundle,
    subject: String,
    provenance: Vec<String>,
    suspects: String,
    saved_as: Option<&'a str>,
    overview: Option<Overview<'a>>,
    findings: Vec<&'a Finding>,
    history: Vec<history::Plots>,
    tables: Vec<Table>,
    nodes: Vec<NodeSection<'a>>,
    omitted_nodes: usize,
}

/// What the page of a cluster or a fleet leads with.
struct Overview<'a> {
    roster: Roster<'a>,
    table: Option<Table>,
    grid: Option<rails::Grid>,
}

struct NodeSection<'a> {
    name: &'a str,
    status: Status,
    is_blamed: bool,
    /// Markup, which `topology` has escaped.
    picture: String,
    maps: Vec<heat::Map>,
    charts: Vec<chart::Chart>,
    soak_charts: Vec<chart::Chart>,
    tables: Vec<Table>,
    logs: Vec<LogText>,
}

struct LogText {
    title: String,
    /// Each with whether it is a warning.
    lines: Vec<(String, bool)>,
}

pub fn render(bundle: &Bundle, saved_as: Option<&str>) -> String {
    let mut overview = Overview { roster: Roster::new(bundle), table: None, grid: None };
    let mut across_nodes = Vec::new();
    if let Some(cluster) = &bundle.cluster {
        let (blame, wires) = (Blame::new(&bundle.request, cluster), Wires::of_cluster(&bundle.request, cluster));
        let results = trials::results(&blame);
        overview.table = overview.roster.bad_nodes(bundle);
        overview.grid = rails::grid(bundle, &overview.roster, &blame, &results, &wires);
        across_nodes.extend([trials::table(&blame, &results), rdma::wires(&bundle.request, &wires)]);
    }
    overview.table = overview.table.or_else(|| tables::comparison::nodes(bundle)).map(|table| table.first(MAX_ROWS));
    let is_in_overview = |table: &Table| overview.table.as_ref().is_some_and(|first| first.title == table.title);
    let comparisons = tables::comparison::all(bundle).into_iter().filter(|it| !is_in_overview(it)).collect_vec();
    let by_name: HashMap<_, _> = bundle.nodes.iter().map(|node| (&*node.name, node)).collect();
    let worst_first = overview.roster.nodes.iter().sorted_by_key(|entry| entry.rank());
    let worth_showing = worst_first.filter_map(|entry| {
        let node = by_name.get(entry.name)?;
        (node.summary.is_none() || !entry.faults.is_empty() || bundle.nodes.len() == 1).then_some((*node, entry))
    });
    // Pasted hosts have little evidence each, and no other page.
    let most = if bundle.cluster.is_some() { MAX_NODES } else { 2 * MAX_NODES };
    let nodes = worth_showing.take(most).map(|(node, entry)| section(bundle, node, entry)).collect_vec();
    let has_overview = bundle.cluster.is_some() || bundle.fleet.is_some();
    let (findings, more_findings) = findings(bundle, if has_overview { MAX_FINDINGS_OF_A_RULE } else { usize::MAX });
    let tables = (more_findings.into_iter().chain(tables::suspects(bundle)))
        .chain(comparisons)
        .chain(tables::checks(bundle).filter(|_| bundle.nodes.len() != 1 || nodes.is_empty()))
        .chain(across_nodes.into_iter().flatten());
    let page = Page {
        bundle,
        subject: tables::subject(bundle),
        provenance: tables::provenance(bundle),
        suspects: suspects(bundle),
        saved_as,
        overview: has_overview.then_some(overview),
        findings,
        history: bundle.history.iter().flat_map(history::plots).collect(),
        tables: tables.map(|table| table.first(MAX_ROWS)).collect(),
        omitted_nodes: bundle.nodes.len().saturating_sub(nodes.len()),
        nodes,
    };
    let html = page.render().expect("the page is written to memory");
    // Whatever a text held, no control character reaches a terminal or a browser.
    html.split('\n').map(|line| printable(line) + "\n").collect()
}

/// Nodes go by their names alone.
fn suspects(bundle: &Bundle) -> String {
    some_of(bundle.verdict.suspects.iter().map(|part| match part {
        Part::Node(name) => name.clone(),
        part => describe(bundle, part),
    }))
}

/// Those to show in full, and a table of the rest.
fn findings(bundle: &Bundle, most_of_a_rule: usize) -> (Vec<&Finding>, Option<Table>) {
    let mut seen = HashMap::new();
    let (shown, rest): (Vec<_>, Vec<_>) = bundle.findings.iter().partition(|finding| {
        *seen.entry((&finding.rule, finding.severity)).and_modify(|count| *count += 1).or_insert(1) <= most_of_a_rule
    });
    let row = |finding: &Finding| {
        let Finding { severity, rule, subjects, message, .. } = finding;
        let parts = first_of(2, subjects.iter().map(|part| describe(bundle, part)));
        let cells = [severity.to_string(), rule.to_string(), parts, message.clone()];
        Row::new(Some((*severity).into()).filter(|_| *severity > Severity::Info), cells)
    };
    (
        shown,
        Table::new("More findings of the same rules", &["Result", "Rule", "On", "Finding"], rest.into_iter().map(row)),
    )
}

fn section<'a>(bundle: &Bundle, node: &'a Node, entry: &Entry) -> NodeSection<'a> {
    let speed = Speed::new(&bundle.request, node);
    let tables = [
        evidence::attempts(node),
        // They follow the pictures, unless they are of several nodes.
        tables::checks(bundle).filter(|_| bundle.nodes.len() == 1),
        gpu::tests(&speed),
        rdma::loopback(&speed),
        rdma::wires(&bundle.request, &Wires::of_node(&bundle.request, node)),
        evidence::counters(node),
        evidence::log_events(node),
        inventory::parts(node).filter(|_| node.is_live()),
        evidence::gpus(node),
        rdma::adapters(node),
        evidence::software(node, &bundle.request),
    ];
    NodeSection {
        name: &node.name,
        status: entry.status,
        is_blamed: !entry.faults.is_empty(),
        picture: topology::svg(bundle, node),
        maps: heat::maps(&speed),
        charts: curves::charts(node, &speed),
        soak_charts: sensors::charts(node),
        tables: tables.into_iter().flatten().map(|table| table.first(MAX_ROWS)).collect(),
        // Logs are most of a page's weight.
        logs: if bundle.cluster.is_some() && bundle.nodes.len() > 1 && entry.status == Status::Pass {
            Vec::new()
        } else {
            logs(node)
        },
    }
}

fn logs(node: &Node) -> Vec<LogText> {
    let all = node.attempts.iter().enumerate().flat_map(|(at, attempt)| attempt.logs.iter().map(move |log| (at, log)));
    let texts = all.filter(|(_, log)| !log.text.is_empty()).map(|(index, log)| {
        let lines = log.text.lines().map(|line| (line.to_owned(), line.contains(" WARN "))).collect_vec();
        let counts = [(lines.iter().filter(|line| line.1).count() as u64, "warning"), (log.omitted_lines, "left out")];
        let counts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        let title = format!("Attempt {index}: {} (lines: {} kept{})", log.name, lines.len(), counts.format(""));
        LogText { title, lines }
    });
    texts.collect()
}

impl Page<'_> {
    fn action(&self) -> &str {
        match self.bundle.verdict.action {
            Action::None => "",
            Action::Retry => "Run again",
            Action::FixConfig => "Fix the configuration",
            Action::Reset => "Reset",
            Action::Repair => "Repair",
        }
    }

    fn parts(&self, finding: &Finding) -> String {
        name_parts(self.bundle, &finding.subjects)
    }

    /// Places in users' files, and attempts by the number that their table gives them.
    fn places(&self, finding: &Finding) -> String {
        let readable = finding.evidence.iter().filter_map(|place| match place.strip_prefix("/nodes/0/attempts/") {
            Some(number) if self.bundle.nodes.len() == 1 => Some(format!("attempt {number}")),
            _ => (!Finding::is_pointer(place)).then(|| place.clone()),
        });
        readable.take(8).join(", ")
    }

    fn steps<'a>(&self, finding: &'a Finding) -> Vec<Vec<(&'a str, bool)>> {
        finding.next_steps.iter().filter(|_| finding.severity > Severity::Info).map(|step| prose(step)).collect()
    }

    fn class(&self, status: &Option<Status>) -> String {
        status.map(|status| status.to_string()).unwrap_or_default()
    }

    fn is_tall(&self, table: &Table) -> bool {
        let leads = self.overview.iter().flat_map(|it| &it.table).any(|first| std::ptr::eq(first, table));
        table.rows.len() > if leads { MAX_NODES_IN_VIEW } else { MAX_ROWS_IN_VIEW }
    }

    /// Identifiers and figures are hard to read in pieces.
    fn is_short(&self, cell: &str) -> bool {
        cell.len() <= 18
    }
}
