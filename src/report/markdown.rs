//! For a ticket or a CI summary.

use itertools::Itertools;

use super::tables::{self, Table};
use crate::model::{Bundle, Finding, Severity, Status};
use crate::text::{name_parts, printable, prose};

/// Trackers refuse long comments.
const MAX_ROWS: usize = 50;

pub fn render(bundle: &Bundle, saved_as: Option<&str>) -> String {
    let verdict = &bundle.verdict;
    let simulated = if bundle.simulated { " (simulated)" } else { "" };
    let status = verdict.status.to_string().to_uppercase();
    let mut blocks =
        vec![format!("# {status}{simulated}: {}", escape(&tables::subject(bundle))), escape(&verdict.summary)];
    let facts = [
        ("Action", verdict.action.to_string()),
        ("Suspects", name_parts(bundle, &verdict.suspects)),
        ("Run", tables::provenance(bundle).join(", ")),
        ("Evidence", saved_as.unwrap_or_default().into()),
    ];
    let facts = facts.iter().filter(|(_, value)| !value.is_empty());
    blocks.push(facts.map(|(name, value)| format!("- **{name}:** {}", escape(value))).join("\n"));
    blocks.extend(tables::suspects(bundle).map(table));
    blocks.extend(bundle.findings.iter().take(MAX_ROWS).flat_map(|finding| explain(bundle, finding)));
    if bundle.findings.len() > MAX_ROWS {
        blocks.push(format!("The bundle holds {} more findings.", bundle.findings.len() - MAX_ROWS));
    }
    blocks.extend(tables::checks(bundle).into_iter().chain(tables::comparison::all(bundle)).map(table));
    if let [node] = &bundle.nodes[..] {
        blocks.extend(tables::inventory::parts(node).filter(|_| node.is_live()).map(table));
        blocks.extend(tables::evidence::software(node, &bundle.request).map(table));
    }
    blocks.iter().filter(|block| !block.is_empty()).join("\n\n") + "\n"
}

fn explain(bundle: &Bundle, finding: &Finding) -> [String; 4] {
    let on = (!finding.subjects.is_empty()).then(|| format!("on {}", name_parts(bundle, &finding.subjects)));
    let snippets = finding.snippets.iter().map(|snippet| {
        let fix = snippet.fix.as_ref().map(|fix| format!("; fix: {fix}")).unwrap_or_default();
        format!("{}: {} ({}{fix})", snippet.place, snippet.text.trim(), snippet.label)
    });
    let notes = finding.details.iter().cloned().chain(snippets).chain(on);
    let steps = (1..).zip(&finding.next_steps).filter(|_| finding.severity > Severity::Info);
    [
        format!("## {} {}", finding.severity.to_string().to_uppercase(), escape(&finding.rule.to_string())),
        escape(&finding.message),
        notes.map(|note| format!("- {}", escape(&note))).join("\n"),
        steps.map(|(number, step)| format!("{number}. {}", with_code(step))).join("\n"),
    ]
}

fn table(table: Table) -> String {
    let table = table.first(MAX_ROWS);
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rows = table.rows.iter().map(|row| {
        let mut cells = row.cells.iter().map(|cell| escape(cell)).collect_vec();
        let bold = usize::from(row.status > Some(Status::Pass));
        cells.iter_mut().take(bold).for_each(|cell| *cell = format!("**{cell}**"));
        line(cells)
    });
    let head = [line(table.head.iter().map(|&name| name.into()).collect()), line(vec!["---".into(); table.head.len()])];
    let more = if table.omitted > 0 { format!("\n\nand {} more", table.omitted) } else { String::new() };
    format!("## {}\n\n{}{more}", escape(&table.title), head.into_iter().chain(rows).join("\n"))
}

/// Keeps a suggested command as code. One that holds markup stays escaped, for renderers that pass HTML through.
fn with_code(text: &str) -> String {
    let piece = |(piece, is_code): (&str, bool)| match is_code && !piece.is_empty() && !piece.contains('<') {
        true => format!("`{}`", printable(piece)),
        false => escape(piece),
    };
    prose(text).into_iter().map(piece).collect()
}

fn escape(text: &str) -> String {
    let text = printable(text);
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let special = match c {
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '#' | '$' => true,
            '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
            // These begin a list, but only at the start of a line.
            '-' | '+' => before.trim_start().is_empty() && !after.starts_with(char::is_numeric),
            '.' | ')' => after.starts_with(' ') && before.trim_start().parse::<u32>().is_ok(),
            _ => false,
        };
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            _ => escaped.extend(special.then_some('\\').into_iter().chain([c])),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped_and_plain_names_are_not() {
        assert_eq!(escape("NCCL_P2P_DISABLE=1 on gpu-3, -4.5%"), "NCCL_P2P_DISABLE=1 on gpu-3, -4.5%");
        assert_eq!(escape("1. ![a](b) _c_ <i>|\n"), r"1\. !\[a\](b) \_c\_ &lt;i&gt;\|\\n");
        assert_eq!(with_code("Run `a *b` or `<c>`."), "Run `a *b` or &lt;c&gt;.");
    }
}
