//! A finding's source lines, drawn as a compiler draws them.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer};

use crate::model::{Severity, Snippet};
use crate::text::printable;

const WIDTH: usize = 130;

pub fn render(snippet: &Snippet, severity: Severity) -> Vec<String> {
    let (file, line) = snippet.place.rsplit_once(':').unwrap_or((&snippet.place, ""));
    let [before, marked, after] = snippet.parts().map(printable);
    let mark = AnnotationKind::Primary.span(before.len()..before.len() + marked.len()).label(printable(&snippet.label));
    let source = annotate_snippets::Snippet::source(format!("{before}{marked}{after}\n"))
        .path(printable(file))
        .line_start(line.parse::<u32>().unwrap_or(1) as usize)
        .annotation(mark);
    let level = match severity {
        Severity::Fail => Level::ERROR,
        Severity::Warn | Severity::Inconclusive => Level::WARNING,
        Severity::Info => Level::NOTE,
    };
    let fix = snippet.fix.as_deref().map(|fix| Level::HELP.with_name("fix").message(printable(fix)));
    let group = Group::with_level(level).element(source).elements(fix);
    Renderer::styled().term_width(WIDTH).render(&[group]).lines().map(|line| format!("     {line}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_stays_under_its_text_when_control_characters_are_spelled_out() {
        let snippet = Snippet::new("job.sh:12", "\u{1b}A=true", 3..7, "reads as 0").fix("write 1");
        let drawn = anstream::adapter::strip_str(&render(&snippet, Severity::Warn).join("\n")).to_string();
        let lines: Vec<_> = drawn.lines().collect();
        assert!(lines[0].contains("--> job.sh:12"), "{drawn}");
        assert_eq!(lines[2].find("true"), lines[3].find("^^^^ reads as 0"), "{drawn}");
        assert!(lines[2].contains("\\u{1b}A=true") && drawn.ends_with("fix: write 1"), "{drawn}");
    }
}
