//! One page that needs no network and no scripts. The template escapes every text.

mod chart;
mod curves;
mod heat;
mod sensors;

use askama::Template;
use itertools::Itertools;

use super::tables::{self, Table, evidence, gpu, rdma};
use super::topology;
use crate::analysis::Speed;
use crate::analysis::rdma::Wires;
use crate::model::{Action, Bundle, Finding, Node, Part, Severity, Status};
use crate::text::{name_parts, printable, prose};

const MAX_ROWS: usize = 500;
/// Of a cluster, so many nodes are shown in full: the suspects first.
const MAX_NODES: usize = 8;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    bundle: &'a Bundle,
    subject: String,
    provenance: Vec<String>,
    suspects: String,
    saved_as: Option<&'a str>,
    tables: Vec<Table>,
    nodes: Vec<NodeSection<'a>>,
    omitted_nodes: usize,
}

struct NodeSection<'a> {
    name: &'a str,
    suspect: bool,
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
    let is_suspect = |node: &Node| bundle.verdict.suspects.contains(&Part::Node(node.name.clone()));
    let in_full = bundle.nodes.iter().filter(|node| node.summary.is_none()).sorted_by_key(|node| !is_suspect(node));
    let nodes = in_full.take(MAX_NODES).map(|node| section(bundle, node, is_suspect(node))).collect_vec();
    let tables = (tables::suspects(bundle).into_iter())
        .chain(tables::comparison::all(bundle))
        .chain(tables::checks(bundle).filter(|_| bundle.nodes.len() != 1 || nodes.is_empty()))
        .chain(bundle.cluster.as_ref().and_then(evidence::trials))
        .chain(bundle.cluster.as_ref().and_then(|cluster| rdma::wires(&Wires::of_cluster(&bundle.request, cluster))));
    let page = Page {
        bundle,
        subject: tables::subject(bundle),
        provenance: tables::provenance(bundle),
        suspects: name_parts(bundle, &bundle.verdict.suspects),
        saved_as,
        tables: tables.map(|table| table.first(MAX_ROWS)).collect(),
        omitted_nodes: bundle.nodes.len() - nodes.len(),
        nodes,
    };
    let html = page.render().expect("the page is written to memory");
    // Whatever a text held, no control character reaches a terminal or a browser.
    html.split('\n').map(|line| printable(line) + "\n").collect()
}

fn section<'a>(bundle: &Bundle, node: &'a Node, suspect: bool) -> NodeSection<'a> {
    let speed = Speed::new(&bundle.request, node);
    let tables = [
        evidence::attempts(node),
        // They follow the pictures, unless they are of several nodes.
        tables::checks(bundle).filter(|_| bundle.nodes.len() == 1),
        gpu::tests(&speed),
        rdma::loopback(&speed),
        rdma::wires(&Wires::of_node(&bundle.request, node)),
        evidence::counters(node),
        evidence::log_events(node),
        evidence::gpus(node),
        rdma::adapters(node),
        evidence::software(node, &bundle.request),
    ];
    NodeSection {
        name: &node.name,
        suspect,
        picture: topology::svg(&node.facts),
        maps: heat::maps(&speed),
        charts: curves::charts(node, &speed),
        soak_charts: sensors::charts(node),
        tables: tables.into_iter().flatten().map(|table| table.first(MAX_ROWS)).collect(),
        logs: logs(node),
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

    /// Identifiers and figures are hard to read in pieces.
    fn is_short(&self, cell: &str) -> bool {
        cell.len() <= 18
    }
}
