//! Pairs up the tags and builds the document, noting elements that are unclosed, misplaced or too many.

use std::fmt;

use itertools::Itertools;

use super::notes::{Notes, line_number};
use super::tag::Tag;
use super::{Dialect, Document, Element, Flaw, Span};

const MAX_DEPTH: usize = 64;
const NAMES: [&str; 9] = ["system", "cpu", "pci", "gpu", "nic", "net", "nvlink", "c2c", "pcilink"];

#[derive(Debug, PartialEq)]
pub struct TooDeep {
    pub line: usize,
}

impl fmt::Display for TooDeep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at line {} it is nested deeper than the limit of {MAX_DEPTH} elements", self.line)
    }
}

impl std::error::Error for TooDeep {}

/// What shows where an element ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Guide {
    Tags,
    Indentation,
}

struct Open<'a> {
    name: &'a str,
    span: Span,
    finished: bool,
    indent: Option<&'a str>,
    /// `None` if NCCL skips it.
    known_as: Option<&'static str>,
    index: Option<usize>,
    children: usize,
}

pub struct Nesting<'a> {
    document: Document<'a>,
    dialect: Dialect,
    guide: Guide,
    open: Vec<Open<'a>>,
    loaded: usize,
    last_tag_end: usize,
}

impl<'a> Nesting<'a> {
    pub fn new(text: &'a str, dialect: Dialect, guide: Guide) -> Self {
        let document = Document { text, ..Document::default() };
        Self { document, dialect, guide, open: Vec::new(), loaded: 0, last_tag_end: 0 }
    }

    pub fn add(&mut self, tag: Tag<'a>, notes: &mut Notes) -> Result<(), TooDeep> {
        self.document.first_tag.get_or_insert(tag.name);
        let (indent, end) = (self.indent_of(&tag), tag.span.end);
        let width = |indent: Option<&str>| indent.map(|indent| indent.chars().count());
        let levels = |open: &Open| width(open.indent).zip(width(indent));
        let by_indentation = self.guide == Guide::Indentation;
        let has_ended = |(own, next)| by_indentation && own > 0 && (next < own || next == own && !tag.closes);
        while let Some(open) = self.open.pop_if(|open| levels(open).is_some_and(has_ended)) {
            self.unclosed(&open, tag.span.start, true, notes);
        }
        if !tag.closes {
            self.open_element(tag, indent, notes)?;
        } else if by_indentation && self.open.last().and_then(levels).is_some_and(|(own, next)| next > own) {
            notes.add(Flaw::StrayClose, tag.span);
        } else {
            self.close_element(&tag, notes);
        }
        self.last_tag_end = end;
        Ok(())
    }

    pub fn finish(mut self, notes: &mut Notes) -> Document<'a> {
        // With more than the root open the file was cut short, and closing it would hide the loss.
        let only_root = self.open.len() == 1;
        while let Some(open) = self.open.pop() {
            self.unclosed(&open, self.document.text.len(), only_root, notes);
        }
        self.document
    }

    /// `None` unless the tag starts its line.
    fn indent_of(&self, tag: &Tag) -> Option<&'a str> {
        let before = &self.document.text[..tag.span.start];
        let rest = before.trim_end_matches([' ', '\t', '\u{a0}']);
        (rest.is_empty() || rest.ends_with('\n')).then(|| &before[rest.len()..])
    }

    fn open_element(&mut self, tag: Tag<'a>, indent: Option<&'a str>, notes: &mut Notes) -> Result<(), TooDeep> {
        if self.open.len() == MAX_DEPTH {
            return Err(TooDeep { line: line_number(self.document.text, tag.span.start) });
        }
        let head = tag.span.start..tag.name_span.end;
        let known_as = self.recognise(&tag, notes);
        let mut index = None;
        if let Some(name) = known_as {
            self.count(&head, notes);
            let parent = self.open.last().and_then(|parent| parent.index);
            let elements = &mut self.document.elements;
            if elements.len() < Dialect::MAX_ELEMENTS_EVER {
                index = Some(elements.len());
                parent.into_iter().for_each(|parent| elements[parent].children.extend(index));
                elements.push(Element { name, span: head, attributes: tag.attributes, parent, children: Vec::new() });
            }
        }
        if !tag.empty {
            let Tag { name, span, finished, .. } = tag;
            self.open.push(Open { name, span, finished, indent, known_as, index, children: 0 });
        }
        Ok(())
    }

    fn recognise(&self, tag: &Tag, notes: &mut Notes) -> Option<&'static str> {
        let parent = match self.open.last() {
            Some(parent) => Some(parent.known_as?),
            None => None,
        };
        let allowed = self.dialect.children_of(parent);
        let known = allowed.iter().copied().find(|name| name.eq_ignore_ascii_case(tag.name));
        let span = tag.name_span.clone();
        match (known, parent) {
            (Some(name), _) if name == tag.name => {}
            (Some(name), _) => notes.tell(Flaw::Ignored, span, "names are case-sensitive", Some(name.into())),
            (None, None) => notes.tell(Flaw::Ignored, span, "the outermost element must be system", None),
            (None, Some(parent)) if allowed.is_empty() => {
                notes.tell(Flaw::Ignored, span, &format!("NCCL reads nothing inside {parent}"), None);
            }
            (None, Some(parent)) => {
                let label = format!("inside {parent}, NCCL reads only {}", allowed.iter().join(", "));
                notes.tell(Flaw::Ignored, span, &label, None);
            }
        }
        known
    }

    fn count(&mut self, head: &Span, notes: &mut Notes) {
        let mut check = |flaw, count: &mut usize, most: usize| {
            *count += 1;
            if *count == most + 1 {
                notes.tell(flaw, head.clone(), &format!("this is number {count}, and NCCL takes {most}"), None);
            }
        };
        check(Flaw::TooManyElements, &mut self.loaded, self.dialect.max_elements());
        if let Some(parent) = self.open.last_mut() {
            check(Flaw::TooManyChildren, &mut parent.children, self.dialect.max_children());
        }
    }

    fn close_element(&mut self, tag: &Tag, notes: &mut Notes) {
        let matched = self.open.iter().rposition(|open| open.name.eq_ignore_ascii_case(tag.name));
        let misspelt = || self.open.len().checked_sub(1).filter(|_| !NAMES.contains(&tag.name));
        let Some(depth) = matched.or_else(misspelt) else {
            notes.add(Flaw::StrayClose, tag.span.clone());
            if self.open.is_empty() && tag.name == "system" && self.loaded > 0 {
                notes.edit(Flaw::StrayClose, tag.span.clone(), "");
            }
            return;
        };
        while let Some(open) = self.open.pop() {
            if self.open.len() > depth {
                // Any of the pci elements above may be the one that lacks its end.
                self.unclosed(&open, tag.span.start, open.name != "pci", notes);
                continue;
            } else if open.name != tag.name {
                let label = format!("the open element is {:.40}", open.name);
                let right = open.known_as.map(str::to_owned).filter(|name| name != tag.name);
                notes.tell(Flaw::StrayClose, tag.name_span.clone(), &label, right);
            }
            break;
        }
    }

    fn unclosed(&self, open: &Open, next_tag: usize, certain: bool, notes: &mut Notes) {
        if !open.finished {
            return;
        }
        notes.add(Flaw::Unclosed, open.span.clone());
        let text = self.document.text;
        if certain && self.last_tag_end == open.span.end {
            notes.edit(Flaw::Unclosed, open.span.end - 1..open.span.end, "/>");
        } else if certain && let Some(name) = open.known_as {
            let end = text[..next_tag].trim_end().len();
            let newline = if text[end..].starts_with("\r\n") { "\r\n" } else { "\n" };
            let indent = open.indent.filter(|indent| indent.len() < 256).unwrap_or_default();
            notes.edit(Flaw::Unclosed, end..end, format!("{newline}{indent}</{name}>"));
        }
    }
}
