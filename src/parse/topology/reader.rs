//! Accepts and rejects the very bytes that NCCL's reader does. It keeps nothing, and stops at the first fault.

use super::Dialect;
use crate::parse::settings::leading_integer;

pub const EXPECTING_TAG: &str = "XML Parse error : expecting '<'";

#[derive(Debug, Clone, PartialEq)]
pub struct Rejection {
    pub offset: usize,
    /// The start of what NCCL logs.
    pub words: String,
}

type Outcome<T> = Result<T, String>;

struct Tag<'a> {
    name: &'a [u8],
    closes: bool,
    empty: bool,
    version: Option<&'a [u8]>,
}

struct Open<'a> {
    name: &'a [u8],
    /// `None` inside an element that NCCL skips.
    known_as: Option<&'static str>,
    children: usize,
}

struct Word<'a> {
    text: &'a [u8],
    value: &'a [u8],
    /// The byte after it.
    end: u8,
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    dialect: Dialect,
}

pub fn load(bytes: &[u8], dialect: Dialect) -> Result<(), Rejection> {
    let mut reader = Reader { bytes, at: 0, dialect };
    reader.elements().map_err(|words| Rejection { offset: reader.at.saturating_sub(1), words })
}

/// NCCL holds text in C strings.
fn up_to_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

fn shown(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

impl<'a> Reader<'a> {
    fn elements(&mut self) -> Outcome<()> {
        const MAX_DEPTH: usize = 1 << 16;
        let (mut open, mut loaded) = (Vec::<Open>::new(), 0);
        while let Some(tag) = self.tag()? {
            if let Some(parent) = open.pop_if(|_| tag.closes) {
                // NCCL does not keep a skipped element's name, so any closing tag ends it.
                if parent.known_as.is_some() && parent.name != tag.name {
                    return Err(format!("XML Mismatch : {} / {}", shown(parent.name), shown(tag.name)));
                }
                continue;
            }
            let allowed = match open.last() {
                Some(Open { known_as: None, .. }) => &[],
                parent => self.dialect.children_of(parent.and_then(|parent| parent.known_as)),
            };
            let known_as = allowed.iter().copied().find(|name| name.as_bytes() == tag.name);
            if known_as.is_some() {
                loaded += 1;
                self.admit(&tag, open.last_mut(), loaded)?;
            }
            if open.len() == MAX_DEPTH {
                return Err("a stack overflow".into());
            } else if !tag.empty {
                open.push(Open { name: tag.name, known_as, children: 0 });
            }
        }
        open.last().map_or(Ok(()), |last| Err(format!("XML Parse : unterminated {}", shown(last.name))))
    }

    fn admit(&self, tag: &Tag, parent: Option<&mut Open>, loaded: usize) -> Outcome<()> {
        match parent {
            Some(parent) if parent.children == self.dialect.max_children() => {
                return Err(format!("XML parser is limited to {} subnodes", parent.children));
            }
            Some(parent) => parent.children += 1,
            None => {
                let version = tag.version.ok_or("Attribute version of node system not found")?;
                if leading_integer(&shown(version)).0.map(|version| version as i32) != Some(1) {
                    return Err("XML Topology has wrong version".into());
                }
            }
        }
        if loaded > self.dialect.max_elements() {
            return Err(format!("XML parser is limited to {loaded} nodes"));
        }
        Ok(())
    }

    fn tag(&mut self) -> Outcome<Option<Tag<'a>>> {
        let first = loop {
            match self.byte() {
                Err(_) => return Ok(None),
                Ok(b' ' | b'\n' | b'\r') => {}
                Ok(b'<') => match self.word(false)? {
                    word if word.text.starts_with(b"!--") => self.skip_comment(&word)?,
                    word => break word,
                },
                Ok(_) => return Err(EXPECTING_TAG.into()),
            }
        };
        let mut tag = Tag { name: first.text, closes: false, empty: false, version: None };
        let mut end = first.end;
        if tag.name.is_empty() && end == b'/' {
            let word = self.word(false)?;
            if word.end != b'>' {
                return Err("XML Parse error : unexpected trailing character in closing tag".into());
            }
            return Ok(Some(Tag { name: word.text, closes: true, ..tag }));
        }
        let mut attributes = 0;
        while end == b' ' {
            let word = self.word(true)?;
            if word.text == b"version" && attributes < Dialect::MAX_ATTRIBUTES {
                tag.version.get_or_insert(word.value);
            }
            (attributes, end) = (attributes + 1, word.end);
        }
        if end == b'/' {
            (tag.empty, end) = (true, self.word(false)?.end);
        }
        if end == b'>' { Ok(Some(tag)) } else { Err("XML Parse : expected >".into()) }
    }

    fn skip_comment(&mut self, first: &Word) -> Outcome<()> {
        let mut window = *b"...";
        let mut shift = |byte| {
            window = [window[1], window[2], byte];
            &window == b"-->"
        };
        first.text[3..].iter().for_each(|&byte| _ = shift(byte));
        let mut byte = first.end;
        while !shift(byte) {
            byte = self.byte().or(Err("XML Parse error : unterminated comment"))?;
        }
        Ok(())
    }

    fn word(&mut self, may_have_value: bool) -> Outcome<Word<'a>> {
        let start = self.at;
        loop {
            let end = self.byte()?;
            let text = &self.bytes[start..self.at - 1];
            match end {
                b'=' if may_have_value => {
                    return Ok(Word { text: up_to_nul(text), value: self.value()?, end: self.byte()? });
                }
                b'=' => return Err("XML Parse : Unexpected value with name".into()),
                _ if text.len() > Dialect::LONGEST_WORD => return Err("Error : name too long".into()),
                b' ' | b'>' | b'/' | b'\n' | b'\r' => return Ok(Word { text: up_to_nul(text), value: b"", end }),
                _ => {}
            }
        }
    }

    fn value(&mut self) -> Outcome<&'a [u8]> {
        let closing = match self.byte()? {
            b'\'' if self.dialect.takes_single_quotes() => b'\'',
            b'"' | b'\'' => b'"',
            _ => return Err("XML Parse : Expected (double) quote".into()),
        };
        let start = self.at;
        while self.byte()? != closing {
            if self.at - start > Dialect::LONGEST_VALUE && self.dialect.checks_value_length() {
                return Err("Error : value too long".into());
            }
        }
        Ok(up_to_nul(&self.bytes[start..self.at - 1]))
    }

    fn byte(&mut self) -> Outcome<u8> {
        let byte = *self.bytes.get(self.at).ok_or("XML Parse : Unexpected EOF")?;
        self.at += 1;
        Ok(byte)
    }
}
