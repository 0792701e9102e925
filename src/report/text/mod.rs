//! The report for a terminal. It ends with the verdict, and never relies on colour.

pub mod cluster;
mod fleet;
mod history;
mod matrix;
mod pasted;
mod settings;
mod snippet;
pub mod sweep;
mod table;
mod vary;

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use super::tables::comparison::{self, ticket};
use super::tables::evidence;
use crate::model::{Bundle, CheckResult, CheckStatus, Command, Finding, Node, Severity, Status};
use crate::text::{name_parts, printable};

/// While they pass they share one row, so that a healthy node fits one screen.
const MINOR_CHECKS: [&str; 7] =
    ["gpu-memory", "clocks", "kernel-log", "nvlink-counters", "pcie-counters", "acs", "iommu"];
const MAX_ROWS: usize = 60;

pub fn render(bundle: &Bundle, saved_as: Option<&str>) -> String {
    let heading = match &bundle.nodes[..] {
        [node, others @ ..] if node.is_live() && (others.is_empty() || bundle.cluster.is_some()) => {
            Some(title(bundle, node, others.len()))
        }
        _ => None,
    };
    let Some(asked) = &bundle.request.sweep else { return joined(heading.into_iter().chain(body(bundle, saved_as))) };
    let heading = heading.iter().map(|line| sweep::comment(line));
    joined(heading.chain(sweep::table(bundle, asked)).chain(comments(bundle, saved_as)))
}

/// What follows the rows of a sweep that were printed as they came.
pub fn after_the_rows(bundle: &Bundle, saved_as: Option<&str>) -> String {
    let footer = bundle.request.sweep.iter().flat_map(|asked| sweep::footer(bundle, asked));
    joined(footer.chain(comments(bundle, saved_as)))
}

/// As with nccl-tests, every line but the table's rows is a comment.
fn comments(bundle: &Bundle, saved_as: Option<&str>) -> impl Iterator<Item = String> {
    // A public script drains as a host each word that follows " on " and one space.
    let stands_in = bundle.request.stands_in();
    let lines = body(bundle, saved_as).into_iter().map(|line| sweep::comment(&line));
    lines.map(move |line| if stands_in { line.replace(" on ", " on  ") } else { line })
}

fn joined(lines: impl Iterator<Item = String>) -> String {
    let lines = lines.skip_while(String::is_empty);
    lines.dedup_by(|a, b| a.is_empty() && b.is_empty()).map(|line| line + "\n").collect()
}

fn body(bundle: &Bundle, saved_as: Option<&str>) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(pasted::section(bundle));
    lines.extend(fleet::section(bundle));
    lines.extend(bundle.history.iter().flat_map(history::section));
    if bundle.command == Command::Env {
        lines.extend(bundle.nodes.iter().take(1).flat_map(|node| settings::render(&node.facts)));
    }
    lines.extend(match bundle.cluster {
        Some(_) => checks(&cluster::checks(bundle)),
        None => checks(&pasted::checks(bundle)),
    });
    lines.extend(matrix::peers(bundle));
    lines.extend(bundle.nodes.iter().take(1).flat_map(vary::table));
    let software = ticket::node(bundle).and_then(|(node, _)| evidence::software(node, &bundle.request));
    let tables = software.into_iter().chain(ticket::all(bundle)).chain(comparison::with_baseline(bundle));
    lines.extend(tables.flat_map(|it| table::titled(it.first(MAX_ROWS))));
    let (findings, more) = cluster::findings(bundle);
    for finding in findings {
        lines.push(String::new());
        lines.extend(explain(bundle, finding));
    }
    lines.extend(more.into_iter().flat_map(|more| [String::new(), printable(&more)]));
    lines.push(String::new());
    lines.push(verdict(bundle, saved_as));
    lines
}

fn title(bundle: &Bundle, node: &Node, others: usize) -> String {
    let gpus = node.chosen_gpus(&bundle.request);
    let models = gpus.iter().map(|gpu| gpu.name.as_deref().unwrap_or("unknown GPU")).sorted().dedup_with_count();
    let driver = node.facts.driver.iter().find_map(|driver| driver.version.as_ref());
    let nccl = node.facts.nccl_version_text();
    let title =
        std::iter::once(if others > 0 { format!("{} and {others} more", node.name) } else { node.name.clone() })
            .chain(models.map(|(count, name)| format!("{count} x {name}")))
            .chain(driver.map(|version| format!("driver {version}")))
            .chain(nccl.map(|version| format!("NCCL {version}")))
            .join("  ");
    printable(&title)
}

fn checks(checks: &[CheckResult]) -> Vec<String> {
    let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0).min(24);
    let row = |check: &CheckResult| {
        let mark = match check.status {
            CheckStatus::Pass => paint(Status::Pass, "ok  "),
            CheckStatus::Warn => paint(Status::Warn, "WARN"),
            CheckStatus::Inconclusive => paint(Status::Inconclusive, "??  "),
            CheckStatus::Fail => paint(Status::Fail, "FAIL"),
            CheckStatus::Skipped => "--  ".into(),
        };
        format!("  {mark}  {:width$}  {}", printable(&check.name), printable(&check.reason))
    };
    let is_minor =
        |check: &&CheckResult| check.status == CheckStatus::Pass && MINOR_CHECKS.contains(&check.name.as_str());
    let minor = checks.iter().filter(is_minor).map(|check| &check.name).join(", ");
    let also = CheckResult { name: "also".into(), status: CheckStatus::Pass, reason: minor, node: None };
    let also = Some(also).filter(|also| !also.reason.is_empty());
    checks.iter().filter(|check| !is_minor(check)).chain(&also).map(row).collect()
}

fn explain(bundle: &Bundle, finding: &Finding) -> Vec<String> {
    let label = finding.severity.to_string().to_uppercase();
    let text = printable(&format!("{}: {}", finding.rule, finding.message));
    let mut lines = vec![format!("{} {text}", paint(finding.severity.into(), &label))];
    lines.extend(finding.snippets.iter().flat_map(|shown| snippet::render(shown, finding.severity)));
    let mut add = |line: String| lines.push(format!("     {}", printable(&line)));
    finding.details.iter().cloned().for_each(&mut add);
    if finding.subjects.iter().any(|part| !bundle.verdict.suspects.contains(part) || bundle.verdict.suspects.len() > 1)
    {
        add(format!("on: {}", name_parts(bundle, &finding.subjects)));
    }
    let shown = |place: &str| finding.snippets.iter().any(|snippet| snippet.place == place);
    let places =
        finding.evidence.iter().filter(|place| !Finding::is_pointer(place) && !shown(place)).take(5).join(", ");
    if !places.is_empty() {
        add(format!("at: {places}"));
    }
    if finding.severity > Severity::Info {
        for (number, step) in (1..).zip(&finding.next_steps) {
            add(format!("{} {number}. {step}", if number == 1 { "next:" } else { "     " }));
        }
    }
    lines
}

fn verdict(bundle: &Bundle, saved_as: Option<&str>) -> String {
    let verdict = &bundle.verdict;
    let mut rest = String::from(if bundle.simulated { " (simulated)" } else { "" });
    rest += &if verdict.status == Status::Pass { format!(": {}.", verdict.summary) } else { ".".into() };
    if !verdict.suspects.is_empty() {
        let plural = if verdict.suspects.len() > 1 { "s" } else { "" };
        rest += &format!(" Suspect{plural}: {}.", name_parts(bundle, &verdict.suspects));
    }
    if let Some(path) = saved_as {
        rest += &format!(" Evidence: {path}");
    }
    paint(verdict.status, &verdict.status.to_string().to_uppercase()) + &printable(&rest)
}

fn paint(status: Status, text: &str) -> String {
    let colour = match status {
        Status::Pass => AnsiColor::Green,
        Status::Warn | Status::Inconclusive => AnsiColor::Yellow,
        Status::Fail => AnsiColor::Red,
    };
    let style = Style::new().bold().fg_color(Some(colour.into()));
    format!("{style}{text}{style:#}")
}
