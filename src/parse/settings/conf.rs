//! `nccl.conf`. NCCL cuts each line at its first `=`, trims nothing, and keeps the first value of a name.

use std::collections::{HashMap, HashSet};

use encoding_rs::Encoding;

use super::{Found, Text, is_recorded, names};
use crate::model::{Facts, NcclVersion, Setting, SyntaxErrorKind};
use crate::parse::input::decode;

const LONGEST_VALUE: usize = 1023;

pub fn parse(file: &str, bytes: &[u8]) -> Found {
    let mut found = Found::default();
    let mark = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
    read(Text::whole(file, &decode(bytes)), mark, &mut found);
    found
}

/// The machine's files are read before its NCCL's version is known, and as a recent one reads them. An older one
/// does not know `NCCL_CONF_FILE`, and takes `~/.nccl.conf`.
pub fn read_as(version: Option<NcclVersion>, facts: &mut Facts) {
    const NAMING: &str = "NCCL_CONF_FILE";
    let is_known = names::variable(NAMING).is_some_and(|variable| variable.is_read_by(version));
    let named = facts.setting(NAMING).filter(|named| !is_known && named.source == Setting::ENVIRONMENT);
    let Some(path) = named.map(|named| named.value.clone()) else { return };
    let is_unread = |source: &str| {
        source
            .rsplit_once(':')
            .is_some_and(|(file, _)| file == path && file != "/etc/nccl.conf" && !file.ends_with("/.nccl.conf"))
    };
    facts.settings.retain(|setting| !is_unread(&setting.source));
    facts.syntax_errors.retain(|error| !is_unread(&error.source) && error.kind != SyntaxErrorKind::UnreadableConf);
    let mut taken = HashSet::new();
    facts.settings.iter_mut().for_each(|setting| setting.shadowed = !taken.insert(setting.name.clone()));
    facts.topology_files.retain(|file| !file.named_by.as_deref().is_some_and(is_unread));
}

/// `mark` is the encoding that the file's byte order mark names.
pub(super) fn read(text: Text, mark: Option<&'static Encoding>, found: &mut Found) {
    let mut first_values = HashMap::new();
    for (index, raw) in text.body.split('\n').enumerate() {
        let line = raw.strip_suffix('\r').unwrap_or(raw);
        let (written, value) = line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value)));
        let mut words = written.split(|c: char| c.is_whitespace() || c == ':').filter(|word| !word.is_empty());
        let first = words.next().unwrap_or_default();
        let exported = matches!(first, "export" | "setenv" | "set" | "ENV");
        let name = if exported { words.next().unwrap_or_default() } else { first };
        if !is_recorded(name) {
            continue;
        }
        let source = text.place(text.first_line + index);
        let error = match mark {
            Some(encoding) if encoding != encoding_rs::UTF_8 => Some(SyntaxErrorKind::Utf16),
            _ if exported => Some(SyntaxErrorKind::ExportInConf),
            _ if value.is_none() => Some(SyntaxErrorKind::NoEqualsSign),
            Some(_) if index == 0 => Some(SyntaxErrorKind::ByteOrderMark),
            _ if name == "NCCL_CONF_FILE" => Some(SyntaxErrorKind::ConfNamesConf),
            _ => (name != written).then_some(SyntaxErrorKind::BlankInName),
        };
        if let Some(kind) = error {
            found.error(kind, name, source, Some(line));
            continue;
        }
        let value = value.unwrap_or_default();
        let value = &value[..value.floor_char_boundary(LONGEST_VALUE)];
        let shadowed = first_values.contains_key(name);
        if *first_values.entry(name).or_insert(value) != value {
            found.error(SyntaxErrorKind::Repeated, name, source.clone(), Some(line));
        }
        if line != raw && !shadowed {
            found.error(SyntaxErrorKind::ConfCarriageReturn, name, source.clone(), Some(line));
        }
        let (name, value, text) = (name.into(), value.into(), Some(line.into()));
        found.set(Setting { name, value, source, shadowed, computed: false, text });
    }
}
