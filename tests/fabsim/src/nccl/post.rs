//! What a rank puts in its tray: a run of launches that its partners can work through at one meeting.

use super::board::{Cursor, Tray};
use super::operation::{Contribution, Operation, Shape};
use crate::sim::Picoseconds;
use crate::sim::memory::{Actor, Memory};

/// A post takes no more launches once it is this long.
const ENOUGH_BYTES: usize = 48 << 10;

/// One launch. Its contribution follows, unless it is a repeat.
#[derive(Clone, Copy)]
pub struct Entry {
    /// When the rank could begin, counted from the communicator's origin.
    pub ready: Picoseconds,
    pub duration: Picoseconds,
    /// It brings the same as the launch before it, and changes nothing in this rank's memory.
    pub is_repeat: bool,
}

pub struct Writer<'a>(Cursor<'a>);

impl<'a> Writer<'a> {
    /// The tray must be the caller's own, and every reader must have cleared its address.
    pub unsafe fn new(tray: Tray<'a>, lossy_ports: u64) -> Self {
        let mut writer = Self(tray.cursor());
        writer.write(&[lossy_ports]);
        writer
    }

    fn write<T: Copy>(&mut self, items: &[T]) {
        // SAFETY: the caller of `new` vouched for the tray.
        unsafe { self.0.write(items) }
    }

    pub fn is_full(&self) -> bool {
        self.0.used() > ENOUGH_BYTES
    }

    pub fn entry(&mut self, entry: Entry) {
        self.write(&[entry]);
    }

    pub fn contribution(&mut self, operations: &[Operation], spoilt: &[usize], memory: &mut Memory, actor: Actor) {
        self.write(&operations.iter().map(|own| own.shape).collect::<Vec<_>>());
        self.write(spoilt);
        operations.iter().for_each(|own| self.write(&memory.read(own.input.address, own.input.bytes, actor)));
    }

    pub fn close(mut self) {
        self.write::<Entry>(&[]);
    }
}

pub struct Reader<'a> {
    cursor: Cursor<'a>,
    pub lossy_ports: u64,
}

impl<'a> Reader<'a> {
    /// The tray must hold a post that is addressed to the caller.
    pub unsafe fn new(tray: Tray<'a>) -> Self {
        let mut cursor = tray.cursor();
        // SAFETY: here and below, the arrays are read in the order in which a `Writer` wrote them.
        Self { lossy_ports: unsafe { cursor.read()[0] }, cursor }
    }

    /// Brings `contribution` up to the next launch. It must not be called again after `None`.
    pub fn next(&mut self, contribution: &mut Contribution<'a>) -> Option<Entry> {
        // SAFETY: as above.
        unsafe {
            let entry = *self.cursor.read::<Entry>().first()?;
            if !entry.is_repeat {
                (contribution.shapes, contribution.spoilt) = (self.cursor.read::<Shape>(), self.cursor.read());
                contribution.inputs.clear();
                contribution.inputs.extend(contribution.shapes.iter().map(|_| self.cursor.read()));
            }
            Some(entry)
        }
    }
}
