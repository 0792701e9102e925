//! The data that the CPU writes and checks: one random block, repeated.
//!
//! Filling and checking then cost no more than copying and comparing.

use std::ops::Range;

use crate::model::Corruption;
use crate::sys::verbs::HostMemory;

/// Odd, so that a page or a message that lands in the wrong place never matches, within 16 MiB.
const BLOCK_WORDS: u64 = 4097;

pub struct Pattern(Vec<u8>);

impl Pattern {
    pub fn new(seed: u64) -> Self {
        let mut block = Vec::with_capacity(BLOCK_WORDS as usize * 8);
        for index in 0..BLOCK_WORDS {
            let word = seed.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            block.extend_from_slice(&(word ^ word >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).to_le_bytes());
        }
        Self(block)
    }

    /// Each repeat's offset, and as much of the block as fits there.
    fn repeats(&self, range: Range<usize>) -> impl Iterator<Item = (usize, &[u8])> {
        range.clone().step_by(self.0.len()).map(move |at| (at, &self.0[..self.0.len().min(range.end - at)]))
    }

    pub fn fill(&self, memory: &HostMemory, range: Range<usize>) {
        self.repeats(range).for_each(|(at, block)| memory.write(at, block));
    }

    pub fn check(&self, memory: &HostMemory, range: Range<usize>) -> Option<Corruption> {
        let mut found = None;
        for (at, block) in self.repeats(range.clone()).filter(|&(at, block)| !memory.holds(at, block)) {
            let mut seen = vec![0; block.len()];
            memory.read(at, &mut seen);
            for (index, (seen, due)) in seen.as_chunks().0.iter().zip(block.as_chunks().0).enumerate() {
                let bits = u64::from_le_bytes(*seen) ^ u64::from_le_bytes(*due);
                if bits != 0 {
                    let first_offset_bytes =
                        (at - range.start + index * 8) as u64 + u64::from(bits.trailing_zeros() / 8);
                    let found = found.get_or_insert(Corruption { first_offset_bytes, ..Corruption::default() });
                    (found.wrong, found.bits) = (found.wrong + 1, found.bits | bits);
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn one_flipped_bit_is_found_at_its_offset() {
        let (memory, pattern) = (HostMemory::new(2 * MIB).unwrap(), Pattern::new(7));
        pattern.fill(&memory, MIB..2 * MIB);
        assert_eq!(pattern.check(&memory, MIB..2 * MIB), None);
        let mut last = [0];
        memory.read(2 * MIB - 1, &mut last);
        memory.write(2 * MIB - 1, &[last[0] ^ 0x80]);
        let expected = Corruption { wrong: 1, first_offset_bytes: MIB as u64 - 1, bits: 1 << 63 };
        assert_eq!(pattern.check(&memory, MIB..2 * MIB), Some(expected));
    }

    #[test]
    fn stale_and_misplaced_data_are_wrong_in_every_word() {
        let memory = HostMemory::new(2 * MIB).unwrap();
        Pattern::new(7).fill(&memory, 0..2 * MIB);
        for (seed, start) in [(1 << 40, 0), (7, 4096), (7, MIB)] {
            assert_eq!(Pattern::new(seed).check(&memory, start..start + MIB).unwrap().wrong, MIB as u64 / 8);
        }
    }
}
