//! Reads one tag as its author meant it, noting where NCCL would read otherwise.

use super::document::Attribute;
use super::scan::{Scanner, flaw_of_blank, is_blank};
use super::{Dialect, Flaw, Span};

pub struct Tag<'a> {
    pub name: &'a str,
    pub name_span: Span,
    pub span: Span,
    pub closes: bool,
    /// It ends in `/>`.
    pub empty: bool,
    /// It has its `>`.
    pub finished: bool,
    pub attributes: Vec<Attribute<'a>>,
}

const QUOTES: [char; 7] = ['"', '\'', '\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}', '\u{2033}'];

pub fn starts(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('<') else { return false };
    let name = rest.strip_prefix('/').unwrap_or(rest);
    name.strip_prefix(' ').unwrap_or(name).starts_with(|c: char| c.is_ascii_alphabetic())
}

fn in_word(c: char) -> bool {
    !is_blank(c) && !matches!(c, '<' | '>' | '/' | '=') && !QUOTES.contains(&c)
}

/// The scanner must stand where [`starts`] holds.
pub fn read<'a>(scanner: &mut Scanner<'a>) -> Tag<'a> {
    let (text, start) = (scanner.text, scanner.at);
    scanner.eat('<');
    let closes = scanner.eat('/');
    forbid_gap(scanner);
    let name_span = word(scanner);
    let name = &text[name_span.clone()];
    let mut tag = Tag { name, name_span, span: 0..0, closes, empty: false, finished: false, attributes: Vec::new() };
    // NCCL counts each extra space as an attribute.
    let mut slots = 0;
    loop {
        let gap = scanner.take(is_blank);
        if scanner.rest().starts_with(['>', '/']) {
            check_gap(scanner, gap, "", closes);
            tag.empty = scanner.eat('/');
            forbid_gap(scanner);
            tag.finished = scanner.eat('>');
            break;
        } else if closes || !scanner.rest().starts_with(in_word) {
            scanner.at = gap.start;
            break;
        }
        slots += text[gap.clone()].matches(' ').count().max(1);
        check_gap(scanner, gap, " ", false);
        match attribute(scanner) {
            Some(dropped) if slots > Dialect::MAX_ATTRIBUTES => {
                scanner.notes.add(Flaw::TooManyAttributes, dropped.key_span);
            }
            kept => tag.attributes.extend(kept),
        }
    }
    tag.span = start..scanner.at;
    if !tag.finished {
        finish(scanner, &mut tag);
    }
    tag
}

/// Skips whatever stands between the last good attribute and the tag's end.
fn finish(scanner: &mut Scanner, tag: &mut Tag) {
    let junk = scanner.take(|c| !matches!(c, '<' | '>' | '\n' | '\r'));
    let junk_text = &scanner.text[junk.clone()];
    if scanner.eat('>') {
        tag.empty |= junk_text.ends_with('/');
        tag.span.end = scanner.at;
        scanner.notes.tell(Flaw::Unreadable, junk, "this is no attribute", None);
        return;
    }
    scanner.notes.add(Flaw::UnfinishedTag, tag.span.clone());
    if junk_text.trim().is_empty() && (tag.closes || tag.empty) {
        scanner.notes.edit(Flaw::UnfinishedTag, tag.span.end..tag.span.end, ">");
    }
}

fn word(scanner: &mut Scanner) -> Span {
    let span = scanner.take(in_word);
    if span.len() > Dialect::LONGEST_WORD {
        scanner.notes.add(Flaw::LongValue, span.clone());
    }
    span
}

fn forbid_gap(scanner: &mut Scanner) {
    let gap = scanner.take(|c| c == ' ');
    if !gap.is_empty() {
        scanner.notes.mend(Flaw::TagSpacing, gap, "");
    }
}

fn check_gap(scanner: &mut Scanner, gap: Span, right: &'static str, closing_tag: bool) {
    let found = &scanner.text[gap.clone()];
    let flaw = match found.chars().find_map(flaw_of_blank) {
        _ if found == right => return,
        _ if found.contains(['\n', '\r']) => Flaw::BreakInTag,
        // After a space, NCCL takes the blank for part of the next name.
        Some(_) if found.starts_with(' ') && !closing_tag => {
            if found.ends_with(' ') || right.is_empty() {
                Flaw::ExtraSpace
            } else {
                Flaw::LostAttribute
            }
        }
        Some(blank) => blank,
        None if found.is_empty() || closing_tag => Flaw::TagSpacing,
        None => Flaw::ExtraSpace,
    };
    scanner.notes.mend(flaw, gap, right);
}

fn attribute<'a>(scanner: &mut Scanner<'a>) -> Option<Attribute<'a>> {
    let text = scanner.text;
    let key_span = word(scanner);
    let before = scanner.take(is_blank);
    if !scanner.eat('=') {
        scanner.at = before.start;
        scanner.notes.tell(Flaw::LostAttribute, key_span, "this has no value", None);
        return None;
    }
    if !before.is_empty() {
        scanner.notes.mend(Flaw::LostAttribute, before, "");
    }
    let after = scanner.take(is_blank);
    let value_span = match scanner.rest().chars().next().filter(|c| QUOTES.contains(c)) {
        Some(quote) => {
            if !after.is_empty() {
                scanner.notes.mend(Flaw::TagSpacing, after, "");
            }
            quoted(scanner, quote)
        }
        None => {
            scanner.at = after.start;
            bare(scanner)
        }
    };
    if value_span.len() > Dialect::LONGEST_VALUE {
        scanner.notes.add(Flaw::LongValue, value_span.clone());
    }
    Some(Attribute { key: &text[key_span.clone()], value: &text[value_span.clone()], key_span, value_span })
}

fn quoted(scanner: &mut Scanner, quote: char) -> Span {
    let start = scanner.at;
    scanner.eat(quote);
    let curly = |c: char| !c.is_ascii() && QUOTES.contains(&c);
    let ends = |c: char| c == quote || curly(c) || c == '"' && quote != '\'';
    let mut span = scanner.take(|c| !ends(c) && !matches!(c, '\n' | '\r'));
    let value = &scanner.text[span.clone()];
    let closing = scanner.rest().chars().next().filter(|&c| ends(c));
    // A quote straight after `=` opens the next value.
    let next_opens = value.ends_with('=') && value.contains(' ');
    let flaw = match closing.filter(|_| !next_opens) {
        Some(closing) => {
            scanner.eat(closing);
            match (quote, closing) {
                ('"', '"') => return span,
                ('\'', '\'') if scanner.dialect.takes_single_quotes() => Flaw::SingleQuotes,
                _ => Flaw::Quotes,
            }
        }
        None => {
            let Some(end) = value.find('>').or(value.rfind(' ').filter(|_| next_opens)) else {
                scanner.notes.tell(Flaw::Quotes, start..scanner.at, "this quote is not closed on its line", None);
                return span;
            };
            span.end = span.start + value[..end].trim_end_matches(['/', ' ']).len();
            scanner.at = span.end;
            Flaw::Quotes
        }
    };
    requote(scanner, flaw, start, &span);
    span
}

/// A value with no opening quote. It may still have its closing one.
fn bare(scanner: &mut Scanner) -> Span {
    let start = scanner.at;
    let reach = scanner.rest().find(['"', '=', '<', '>', '\n', '\r']).unwrap_or(scanner.rest().len());
    let (words, rest) = scanner.rest().split_at(reach);
    let value = match words.rsplit_once(' ') {
        _ if rest.starts_with('"') => words,
        Some((value, _next_key)) if rest.starts_with('=') => value.trim_end(),
        _ => words.trim_end_matches(['/', ' ']),
    };
    scanner.at += value.len();
    scanner.eat('"');
    let span = start..start + value.len();
    requote(scanner, Flaw::Quotes, start, &span);
    span
}

fn requote(scanner: &mut Scanner, flaw: Flaw, start: usize, value: &Span) {
    let value = &scanner.text[value.clone()];
    if value.contains(['"', '\\', '&']) {
        scanner.notes.add(flaw, start..scanner.at);
    } else {
        scanner.notes.mend(flaw, start..scanner.at, format!("\"{value}\""));
    }
}
