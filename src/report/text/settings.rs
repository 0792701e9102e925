//! What `env` lists: each setting in force, where it came from and what it shadows.

use itertools::Itertools;

use crate::model::{Facts, Setting};
use crate::text::{printable, shorten};

const MAX_ROWS: usize = 200;
const WIDEST: usize = 56;

pub fn render(facts: &Facts) -> Vec<String> {
    let by_name = facts.settings.iter().map(|setting| &setting.fact).sorted_by_key(|it| (&it.name, it.shadowed));
    let rows = by_name.take(MAX_ROWS).map(|setting| (printable(&assignment(setting)), setting)).collect_vec();
    let width = rows.iter().map(|(text, _)| text.len()).filter(|&length| length <= WIDEST).max().unwrap_or(0);
    let row = |(text, setting): &(String, &Setting)| {
        let overridden = if setting.shadowed { " (overridden)" } else { "" };
        format!("  {text:width$}  {}{overridden}", printable(&setting.source))
    };
    let more = (facts.settings.len() > MAX_ROWS).then(|| "  and more, which `--format json` lists".into());
    rows.iter().map(row).chain(more).chain((!rows.is_empty()).then(String::new)).collect()
}

fn assignment(setting: &Setting) -> String {
    format!("{}={}", setting.name, shorten(&setting.value))
}
