//! Mends a file by small edits, so that its comments and layout stay.

use std::collections::BTreeSet;

use super::{Dialect, Flaw, TooDeep, examine, reader};

pub struct Repair {
    pub text: String,
    pub mended: BTreeSet<Flaw>,
}

/// Makes only the changes whose meaning is certain. Whatever else is wrong stays for `lint` to find.
pub fn repair(text: &str, dialect: Dialect) -> Result<Repair, TooDeep> {
    // Edits may overlap, and one may uncover the next flaw.
    const MAX_PASSES: usize = 8;
    let mut repair = Repair { text: text.into(), mended: BTreeSet::new() };
    for _ in 0..MAX_PASSES {
        let (document, notes) = examine(&repair.text, dialect)?;
        let mut edits = notes.edits;
        // Turning some other file into comments would make it load, and mend nothing.
        if edits.is_empty() || document.elements.is_empty() {
            break;
        }
        edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
        let (mut text, mut copied, mut mended) = (String::with_capacity(repair.text.len()), 0, BTreeSet::new());
        for edit in edits {
            if edit.span.start >= copied {
                text += &repair.text[copied..edit.span.start];
                text += &edit.with;
                copied = edit.span.end;
                mended.insert(edit.flaw);
            }
        }
        text += &repair.text[copied..];
        // NCCL gets past some damage by luck, and a guess at what was meant must not take that away.
        let loads = |text: &str| reader::load(text.as_bytes(), dialect).is_ok();
        if loads(&repair.text) && !loads(&text) {
            break;
        }
        repair.text = text;
        repair.mended.append(&mut mended);
    }
    Ok(repair)
}
