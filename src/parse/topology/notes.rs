//! The flaws found so far, grouped by kind, so that memory does not grow with their number.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Effect, Flaw, Span};
use crate::model::Snippet;

#[derive(Debug)]
pub struct Group {
    pub flaw: Flaw,
    pub count: usize,
    /// How many of them `--fix` mends.
    pub mendable: usize,
    /// The first few, each on a line of its own.
    pub spots: Vec<Spot>,
}

#[derive(Debug)]
pub struct Spot {
    pub span: Span,
    pub label: String,
    pub fix: String,
    line: Span,
}

pub struct Edit {
    pub flaw: Flaw,
    pub span: Span,
    pub with: Cow<'static, str>,
}

pub struct Notes<'a> {
    text: &'a str,
    groups: BTreeMap<Flaw, Group>,
    pub edits: Vec<Edit>,
}

const MAX_SPOTS: usize = 12;
/// A repair takes several passes, so the rest wait for the next.
const MAX_EDITS: usize = 100_000;

fn line_around(text: &str, offset: usize) -> Span {
    let (before, after) = text.as_bytes().split_at(offset.min(text.len()));
    let start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
    start..before.len() + memchr::memchr(b'\n', after).unwrap_or(after.len())
}

pub fn line_number(text: &str, offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..offset.min(text.len())]).count()
}

/// Marks `span` on the line where it starts.
pub fn snippet(path: &str, text: &str, span: &Span, label: &str) -> Snippet {
    let line = line_around(text, span.start);
    let within = span.start - line.start..span.end - line.start;
    Snippet::new(format!("{path}:{}", line_number(text, span.start)), &text[line], within, label)
}

impl<'a> Notes<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, groups: BTreeMap::new(), edits: Vec::new() }
    }

    /// A flaw that only the author can mend.
    pub fn add(&mut self, flaw: Flaw, span: Span) {
        self.record(flaw, span, None, None);
    }

    /// A flaw that is mended by putting `with` in its place.
    pub fn mend(&mut self, flaw: Flaw, span: Span, with: impl Into<Cow<'static, str>>) {
        self.add(flaw, span.clone());
        self.edit(flaw, span, with);
    }

    /// A flaw with a label of its own and, if that is certain, the text that should stand in its place.
    pub fn tell(&mut self, flaw: Flaw, span: Span, label: &str, right: Option<String>) {
        self.record(flaw, span.clone(), Some(label), right.as_deref());
        if let Some(right) = right {
            self.edit(flaw, span, right);
        }
    }

    /// Mends the flaw just noted, at a place other than its mark.
    pub fn edit(&mut self, flaw: Flaw, span: Span, with: impl Into<Cow<'static, str>>) {
        self.groups.entry(flaw).and_modify(|group| group.mendable += 1);
        if self.edits.len() < MAX_EDITS {
            self.edits.push(Edit { flaw, span, with: with.into() });
        }
    }

    fn record(&mut self, flaw: Flaw, span: Span, label: Option<&str>, right: Option<&str>) {
        let group = self.groups.entry(flaw).or_insert(Group { flaw, count: 0, mendable: 0, spots: Vec::new() });
        group.count += 1;
        let on_its_line = |spot: &Spot| (spot.line.start..=spot.line.end).contains(&span.start);
        if group.spots.len() < MAX_SPOTS && !group.spots.iter().any(on_its_line) {
            let wording = flaw.wording();
            group.spots.push(Spot {
                line: line_around(self.text, span.start),
                span,
                label: label.unwrap_or(wording.label).into(),
                fix: right.map_or(wording.fix.into(), |right| format!("write {right}")),
            });
        }
    }

    pub fn count(&self, flaw: Flaw) -> usize {
        self.groups.get(&flaw).map_or(0, |group| group.count)
    }

    pub fn has(&self, effect: Effect) -> bool {
        self.groups.keys().any(|flaw| flaw.wording().effect == effect)
    }

    /// The worst first, then in the file's order.
    pub fn into_groups(self) -> Vec<Group> {
        let mut groups: Vec<_> = self.groups.into_values().collect();
        groups.iter_mut().for_each(|group| group.spots.sort_by_key(|spot| spot.span.start));
        groups.sort_by_key(|group| (group.flaw.wording().effect, group.spots.first().map(|spot| spot.span.start)));
        groups
    }
}
