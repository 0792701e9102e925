//! Symbolic memory: runs of bytes that are known by where they came from.

use super::product::{Operands, Part};
use super::sm::{REPORT_BYTES, Reports};
use crate::spec::mix;

/// The `rank` of a reduction's result, and the `op` of data that is only moved.
pub const REDUCED: u32 = u32::MAX;
pub const MOVED: u32 = 5;

/// No pattern and no value has these bytes.
pub const UNINITIALISED: u8 = 0xCD;
pub const MEANINGLESS: u8 = 0xDB;

/// An endless sequence of bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// These eight, over and over.
    Bytes(u64),
    Words {
        seed: u64,
    },
    InvertedWords {
        seed: u64,
    },
    Values(Values),
    Reports(Reports),
    Matrix(Operands, Part),
    Chain {
        bytes: u64,
        stride: u64,
    },
}

/// A collective's input or result. What its numbers are does not matter, only that other arguments give others.
#[derive(Clone, Copy, PartialEq)]
pub struct Values {
    pub seed: u64,
    pub dtype: u32,
    pub op: u32,
    pub ranks: u32,
    pub rank: u32,
}

impl Values {
    /// One spelling for arguments that give the same numbers.
    pub fn canonical(self) -> Self {
        match self {
            Self { op: MOVED, .. } => Self { ranks: 0, ..self },
            Self { ranks: 1, .. } => Self { rank: REDUCED, ..self },
            _ => self,
        }
    }
}

pub fn element_bytes(dtype: u32) -> Option<u64> {
    [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1].get(dtype as usize).copied()
}

fn word(seed: u64) -> u64 {
    let x = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let x = (x ^ (x >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    x ^ (x >> 32)
}

/// `len` bytes of a source from `offset` on, each XOR `flip`. Equal bytes of one source have one spelling.
#[derive(Clone, Copy, PartialEq)]
pub struct Run {
    pub source: Source,
    pub offset: u64,
    pub len: u64,
    pub flip: u8,
}

impl Run {
    pub fn new(source: Source, len: u64) -> Self {
        Self { source, offset: 0, len, flip: 0 }
    }

    pub fn filled(byte: u8, len: u64) -> Self {
        Self::new(Source::Bytes(u64::from_le_bytes([byte; 8])), len)
    }

    pub fn slice(self, skip: u64, len: u64) -> Self {
        let offset = self.offset.wrapping_add(skip);
        let (source, offset) = match self.source {
            Source::Bytes(bytes) => (Source::Bytes(bytes.rotate_right(8 * (offset % 8) as u32)), 0),
            Source::Words { seed } => (Source::Words { seed: seed.wrapping_add(offset / 8) }, offset % 8),
            Source::InvertedWords { seed } => {
                (Source::InvertedWords { seed: seed.wrapping_add(offset / 8) }, offset % 8)
            }
            source => (source, offset),
        };
        Self { source, offset, len, flip: self.flip }
    }

    fn continues_into(self, next: Self) -> bool {
        self.slice(self.len, next.len) == next
    }

    pub fn byte(&self, index: u64) -> u8 {
        let at = self.offset.wrapping_add(index);
        let (word, place) = match self.source {
            Source::Bytes(bytes) => (bytes, at % 8),
            Source::Words { seed } => (word(seed.wrapping_add(at / 8)), at % 8),
            Source::InvertedWords { seed } => (!word(seed.wrapping_add(at / 8)), at % 8),
            Source::Reports(reports) => (reports.bytes(at / REPORT_BYTES)[(at % REPORT_BYTES) as usize].into(), 0),
            Source::Matrix(Operands { seed, n, format }, part) => {
                (mix(&[seed, n.into(), format as u64, part as u64, at / 8]) & 0x7f7f_7f7f_7f7f_7f7f, at % 8)
            }
            Source::Values(Values { seed, dtype, op, ranks, rank }) => (
                mix(&[seed, dtype.into(), op.into(), ranks.into(), rank.into(), at / 8]) & 0x7f7f_7f7f_7f7f_7f7f,
                at % 8,
            ),
            Source::Chain { bytes, stride } => ((at - at % stride + stride) % bytes, at % stride),
        };
        (if place < 8 { (word >> (8 * place)) as u8 } else { UNINITIALISED }) ^ self.flip
    }
}

pub fn from_bytes(bytes: &[u8]) -> Vec<Run> {
    let mut runs = Vec::new();
    for chunk in bytes.chunks(8) {
        let word = chunk.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        push(&mut runs, Run::new(Source::Bytes(word), chunk.len() as u64));
    }
    runs
}

pub fn to_bytes(runs: &[Run]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length(runs) as usize);
    for run in runs {
        let end = bytes.len() + run.len as usize;
        // A soak reads many reports, and going byte by byte would take most of its time.
        match (run.source, run.flip) {
            (Source::Bytes(word), 0) => {
                bytes.extend_from_slice(&word.to_le_bytes().repeat(run.len.div_ceil(8) as usize))
            }
            (Source::Reports(reports), 0) if run.offset.is_multiple_of(REPORT_BYTES) => {
                let mut block = run.offset / REPORT_BYTES;
                while bytes.len() < end {
                    bytes.extend_from_slice(&reports.bytes(block));
                    block += 1;
                }
            }
            _ => bytes.extend((0..run.len).map(|index| run.byte(index))),
        }
        bytes.truncate(end);
    }
    bytes
}

pub fn length(runs: &[Run]) -> u64 {
    runs.iter().map(|run| run.len).sum()
}

pub fn push(runs: &mut Vec<Run>, run: Run) {
    match runs.last_mut() {
        _ if run.len == 0 => {}
        Some(last) if last.continues_into(run) => last.len += run.len,
        _ => runs.push(run),
    }
}

pub fn slice(runs: &[Run], mut skip: u64, mut len: u64) -> Vec<Run> {
    let mut part = Vec::new();
    for run in runs {
        if len == 0 {
            break;
        }
        if skip < run.len {
            let taken = len.min(run.len - skip);
            part.push(run.slice(skip, taken));
            len -= taken;
        }
        skip = skip.saturating_sub(run.len);
    }
    part
}

pub fn overwrite(runs: &mut Vec<Run>, at: u64, new: &[Run]) {
    let (before, after) = (slice(runs, 0, at), slice(runs, at + length(new), u64::MAX));
    *runs = before;
    new.iter().chain(&after).for_each(|run| push(runs, *run));
}

/// Sets the same bit of the same byte each time, so that two bad transfers in a row do not cancel out.
pub fn flip_one_bit(runs: &mut Vec<Run>) {
    let at = length(runs) / 8 * 5;
    if let Some(&byte) = slice(runs, at, 1).first() {
        overwrite(runs, at, &[Run { flip: 0x10, ..byte }]);
    }
}

/// Inverts the bits of `mask` in the byte at `at`.
pub fn flip_bits(runs: &mut Vec<Run>, at: u64, mask: u8) {
    if let Some(&byte) = slice(runs, at, 1).first() {
        overwrite(runs, at, &[Run { flip: byte.flip ^ mask, ..byte }]);
    }
}

/// Only the inputs of every rank, at the same positions and for this very reduction, give its result.
pub fn reduce(inputs: &[Vec<Run>], dtype: u32, op: u32) -> Vec<Run> {
    if let [only] = inputs {
        return only.clone();
    }
    let mut cuts = Vec::new();
    for input in inputs {
        let mut end = 0;
        for run in input {
            end += run.len;
            if let Err(place) = cuts.binary_search(&end) {
                cuts.insert(place, end);
            }
        }
    }
    let (mut result, mut start) = (Vec::new(), 0);
    for end in cuts {
        let terms: Vec<_> = inputs.iter().flat_map(|input| slice(input, start, end - start)).collect();
        push(&mut result, reduce_terms(&terms, start, dtype, op).unwrap_or(Run::filled(MEANINGLESS, end - start)));
        start = end;
    }
    result
}

fn reduce_terms(terms: &[Run], position: u64, dtype: u32, op: u32) -> Option<Run> {
    let Source::Values(Values { seed, .. }) = terms[0].source else { return None };
    let result = Values { seed, dtype, op, ranks: terms.len() as u32, rank: REDUCED };
    let (mut seen, mut flip) = (vec![false; terms.len()], 0);
    for term in terms {
        let Source::Values(values) = term.source else { return None };
        let repeated = std::mem::replace(seen.get_mut(values.rank as usize)?, true);
        if repeated || term.offset != terms[0].offset || (Values { rank: REDUCED, ..values }) != result {
            return None;
        }
        flip |= term.flip;
    }
    let aligned = terms[0].offset.wrapping_sub(position).is_multiple_of(element_bytes(dtype)?);
    aligned.then_some(Run { source: Source::Values(result), flip, ..terms[0] })
}

/// What a check kernel adds to its tally.
#[derive(Default)]
pub struct Mismatches {
    pub wrong: u64,
    /// The first wrong element's offset, and its wrong bits.
    pub first: Option<(u64, u64)>,
    pub bits: u64,
}

/// The start of a run from the wrong source is compared byte by byte, and the rest of it counts as wrong.
pub fn compare(actual: &[Run], expected: Run, element: u64) -> Mismatches {
    const COMPARED: u64 = 64;
    let mut found = Mismatches::default();
    let (mut start, mut next_element) = (0, 0);
    for run in actual {
        if *run != expected.slice(start, run.len) {
            let (first, end) = ((start / element).max(next_element), (start + run.len).div_ceil(element));
            let compared = (end - first).min(COMPARED);
            let (offset, bytes) = (first * element, compared * element);
            let (got, wanted) = (to_bytes(&slice(actual, offset, bytes)), to_bytes(&[expected.slice(offset, bytes)]));
            for (index, (got, wanted)) in got.chunks(element as usize).zip(wanted.chunks(element as usize)).enumerate()
            {
                let difference = got.iter().zip(wanted).rev().fold(0, |bits, (a, b)| bits << 8 | u64::from(a ^ b));
                if difference != 0 {
                    found.wrong += 1;
                    found.bits |= difference;
                    found.first.get_or_insert((offset + index as u64 * element, difference));
                }
            }
            if first + compared < end {
                found.wrong += end - first - compared;
                found.first.get_or_insert((offset + bytes, 1));
            }
            next_element = end;
        }
        start += run.len;
    }
    found
}
