//! A line of a user's file with the faulty part marked, as a compiler shows it.

use std::ops::Range;

use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Snippet {
    /// `FILE:LINE`.
    pub place: String,
    /// The line, or a stretch of it if it is very long.
    pub text: String,
    /// The characters of `text` that come before the mark.
    pub start: usize,
    /// The characters of `text` up to the end of the mark.
    pub end: usize,
    /// What is wrong with the marked part.
    pub label: String,
    /// What to change.
    pub fix: Option<String>,
}

impl Snippet {
    /// The most bytes kept before a mark, within it and after it.
    const REACH: usize = 250;

    /// Marks `span`, in bytes of `line`. A span that does not fit the line is cut to it.
    pub fn new(place: impl Into<String>, line: &str, span: Range<usize>, label: impl Into<String>) -> Self {
        let line = line.trim_end_matches(['\r', '\n']);
        let boundary = |offset| line.floor_char_boundary(offset);
        let start = boundary(span.start);
        let end = boundary(span.end.clamp(start, start + Self::REACH));
        let (from, to) = (boundary(start.saturating_sub(Self::REACH)), boundary(end + Self::REACH));
        let column = |offset: usize| line[from..offset].chars().count();
        let (start, end) = (column(start), column(end));
        Self { place: place.into(), text: line[from..to].into(), start, end, label: label.into(), fix: None }
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// The text before the mark, under it and after it.
    pub fn parts(&self) -> [&str; 3] {
        let offset = |column| self.text.char_indices().nth(column).map_or(self.text.len(), |(offset, _)| offset);
        let (start, end) = (offset(self.start), offset(self.end.max(self.start)));
        [&self.text[..start], &self.text[start..end], &self.text[end..]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_cut_around_its_mark() {
        let line = format!("{}fault{}\r\n", "é".repeat(1000), "é".repeat(1000));
        let snippet = Snippet::new("a:1", &line, 2000..2005, "");
        assert_eq!(snippet.parts()[1], "fault");
        assert_eq!(snippet.text.len(), 2 * Snippet::REACH + 5);
    }

    #[test]
    fn a_mark_outside_the_line_is_empty() {
        assert_eq!(Snippet::new("a:1", "short", 40..usize::MAX, "").parts(), ["short", "", ""]);
        assert_eq!(Snippet { text: "ab".into(), start: 9, end: 1, ..Snippet::default() }.parts(), ["ab", "", ""]);
    }
}
