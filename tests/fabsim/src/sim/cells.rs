//! Where a GPU's buffers lie in its physical memory, and the bad cells that they cover.

use std::ops::Range;

use super::contents::{self, Run};
use crate::process::node;
use crate::spec::Kind;

const ALIGNMENT: u64 = 512;
const BAD_BIT: u8 = 0x04;

#[derive(Default)]
pub struct Cells {
    /// The buffer's bytes lie in these parts of the GPU's memory, in order.
    extents: Vec<Range<u64>>,
    /// The index of each `bad-cell` fault in the buffer, and its offset there.
    bad: Vec<(usize, u64)>,
}

impl Cells {
    /// Takes the lowest `bytes` from `first` on that none of `others` has.
    pub fn place<'a>(gpu: usize, bytes: u64, first: u64, others: impl Iterator<Item = &'a Self>) -> Self {
        let mut taken: Vec<_> = others.flat_map(|other| other.extents.iter().cloned()).collect();
        taken.sort_by_key(|extent| extent.start);
        taken.push(u64::MAX..u64::MAX);
        let (mut cells, mut next, mut left) = (Self::default(), first, bytes.next_multiple_of(ALIGNMENT));
        for extent in taken {
            let room = extent.start.saturating_sub(next).min(left);
            cells.extents.extend((room > 0).then_some(next..next + room));
            (next, left) = (next.max(extent.end), left - room);
        }
        let node = node();
        for (index, fault) in node.scenario.faults.iter().enumerate() {
            if let Some(share) = fault.share().filter(|_| fault.kind == Kind::BadCell && fault.targets().has(gpu)) {
                let cell = ((node.memory_bytes() - 1) as f64 * share) as u64;
                cells.bad.extend(cells.offset_of(cell).map(|offset| (index, offset)));
            }
        }
        cells
    }

    fn offset_of(&self, cell: u64) -> Option<u64> {
        let index = self.extents.iter().position(|extent| extent.contains(&cell))?;
        let before: u64 = self.extents[..index].iter().map(|extent| extent.end - extent.start).sum();
        Some(before + cell - self.extents[index].start)
    }

    /// What a read from `offset` on returns, where the buffer holds `runs`.
    pub fn read(&self, offset: u64, mut runs: Vec<Run>) -> Vec<Run> {
        for &(fault, cell) in &self.bad {
            let is_read = (offset..offset + contents::length(&runs)).contains(&cell);
            if is_read && node().is_in_force(&node().scenario.faults[fault]) && node().count_showing(fault) {
                contents::flip_bits(&mut runs, cell - offset, BAD_BIT);
            }
        }
        runs
    }
}
