use anyhow::{Context, Result};
use itertools::Itertools;

use super::{Exit, output};
use crate::rules::{self, Area, Rule};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

/// List the rules, or explain one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck rules p2p-unavailable")]
pub struct Args {
    id: Option<String>,
    #[arg(long, value_name = "F", default_value = "text")]
    format: Format,
}

pub fn run(args: Args) -> Result<Exit> {
    let one = args.id.as_deref().map(find).transpose()?;
    let chosen = || rules::all().filter(|rule| one.is_none_or(|one| one.id == rule.id));
    let text = match (args.format, one) {
        (Format::Json, _) => format!("{:#}\n", chosen().map(as_json).collect::<serde_json::Value>()),
        (Format::Text, Some(rule)) => format!("{}: {}", rule.id, manual(rule)),
        (Format::Text, None) => rules::AREAS.iter().map(|area| listing(area)).join("\n"),
        (Format::Markdown, Some(rule)) => section(rule),
        (Format::Markdown, None) => {
            let areas = rules::AREAS
                .iter()
                .map(|area| format!("## {}\n\n{}", area.title, area.rules.iter().map(|rule| section(rule)).join("\n")));
            format!("# Rules\n\nWritten by `fabcheck rules --format markdown`.\n\n{}", areas.format("\n"))
        }
    };
    output::print(&text).map(|()| Exit::Fine)
}

fn find(id: &str) -> Result<&'static Rule> {
    rules::by_id(&id.to_lowercase().parse()?).with_context(|| {
        let nearest =
            rules::all().map(|rule| rule.id.to_string()).min_by_key(|known| strsim::damerau_levenshtein(known, id));
        format!("there is no rule {id:?}; the nearest is {}", nearest.unwrap_or_default())
    })
}

fn listing(area: &Area) -> String {
    let rows = area.rules.iter().map(|rule| format!("  {:24} {}\n", rule.id, rule.summary));
    format!("{}\n{}", area.title, rows.format(""))
}

fn manual(rule: &Rule) -> String {
    let steps = (1..).zip(rule.next_steps).map(|(number, step)| format!("{number}. {step}\n"));
    format!("{}.\n\n{}\n\n{}", rule.summary, rule.explanation, steps.format(""))
}

fn section(rule: &Rule) -> String {
    format!("### {}\n\n{}", rule.id, manual(rule))
}

fn as_json(rule: &Rule) -> serde_json::Value {
    serde_json::json!({ "id": rule.id, "summary": rule.summary, "explanation": rule.explanation, "next_steps": rule.next_steps, "action": rule.action })
}
