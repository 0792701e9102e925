//! What the kernels that fill, check and chase do to memory, and how long they take.

use super::contents::{self, Mismatches, Run, Source};
use super::memory::{Actor, Memory, REAL_BYTES_LIMIT};
use super::product::{Operands, Part};
use super::{Delay, Picoseconds, seconds};
use crate::node::{Place, Wire};
use crate::process::{node, reject};
use crate::spec::{Gpus, Kind, Path};

pub(super) const LAUNCH_SECONDS: f64 = 2e-6;

pub enum Kernel {
    Fill {
        address: u64,
        run: Run,
    },
    /// With `by_element`, a mismatch is placed at its element's first byte, and otherwise at its own.
    Check {
        address: u64,
        expected: Run,
        element: u64,
        by_element: bool,
        tally: u64,
    },
    CheckProduct {
        address: u64,
        sums: u64,
        operands: Operands,
        part: Part,
        tally: u64,
    },
    Chase {
        address: u64,
        hops: u64,
        out: u64,
    },
}

impl Kernel {
    /// Returns how long it took, and what the faults with `times` would add.
    pub(super) fn run(&self, memory: &mut Memory, actor: Actor) -> (Picoseconds, Vec<Delay>) {
        let (node, own) = (node(), Place::Gpu(actor.gpu));
        let (Self::Fill { address, .. }
        | Self::Check { address, .. }
        | Self::CheckProduct { address, .. }
        | Self::Chase { address, .. }) = *self;
        let place = memory.buffer(address, 0, "a kernel").place;
        let gpus = Gpus::of([actor.gpu, if let Place::Gpu(owner) = place { owner } else { actor.gpu }]);
        let route = node.route(place, own, true);
        let is_local_traffic = place == own && self.bytes() > REAL_BYTES_LIMIT;
        if is_local_traffic {
            node.note_memory_traffic(actor.gpu, self.bytes());
        }
        let streaming = |bytes: u64, local_gb_s: f64| {
            bytes as f64 / if place == own { local_gb_s * 1e9 } else { route.rate_alone() * 0.93 }
        };
        let time = match *self {
            Self::Fill { run, .. } => {
                match gpus.count() > 1 && node.work_has(gpus, Kind::DropWrites) {
                    true => memory.lose_write(address, &[run], actor),
                    false => memory.write(address, &[run], actor),
                }
                streaming(run.len, node.chip.fill_gb_s)
            }
            Self::Check { expected, element, by_element, tally, .. } => {
                let mut found = contents::compare(&memory.read(address, expected.len, actor), expected, element);
                if let Some((offset, difference)) = found.first.as_mut().filter(|_| !by_element) {
                    *offset += u64::from(difference.trailing_zeros() / 8);
                }
                add_to_tally(memory, tally, &found, actor);
                streaming(expected.len, node.chip.check_gb_s)
            }
            Self::CheckProduct { sums, operands, part, tally, .. } => {
                let bytes = operands.run(part).len;
                let sums = memory.read(sums, operands.run(Part::Sums).len, actor);
                let found = operands.check(part, &memory.read(address, bytes, actor), &sums);
                add_to_tally(memory, tally, &found, actor);
                streaming(bytes, node.chip.check_gb_s)
            }
            Self::Chase { hops, out, .. } => {
                let last = chase(memory, address, hops, actor);
                memory.write(out, &contents::from_bytes(&last.to_le_bytes()), actor);
                node.note_traffic(gpus, gpus, Wire::None, 0);
                hops as f64 * route.load_us * 1e-6
            }
        };
        let slowdowns = node
            .slowdowns()
            .filter(|slow| is_local_traffic && slow.fault.path == Some(Path::Memory) && slow.fault.hits(gpus));
        let (passing, lasting): (Vec<_>, Vec<_>) = slowdowns.partition(|slow| slow.fault.times.is_some());
        let time = time / lasting.iter().map(|slow| slow.factor).product::<f64>();
        let time = seconds((LAUNCH_SECONDS + time) / node.share_left(gpus));
        let added = |factor: f64| (time as f64 * (1.0 / factor - 1.0)) as i64;
        let delays =
            passing.iter().map(|slow| Delay { fault: slow.index, in_collective: false, time: added(slow.factor) });
        (time, delays.collect())
    }

    /// How much it reads or writes in bulk.
    fn bytes(&self) -> u64 {
        match *self {
            Self::Fill { run, .. } | Self::Check { expected: run, .. } => run.len,
            Self::CheckProduct { operands, part, .. } => operands.run(part).len,
            Self::Chase { .. } => 0,
        }
    }
}

fn add_to_tally(memory: &mut Memory, tally: u64, found: &Mismatches, actor: Actor) {
    if let Some((offset, _)) = found.first {
        let [wrong, lowest, bits] = [0, 8, 16].map(|field| read_word(memory, tally + field, actor));
        let sums = [wrong.wrapping_add(found.wrong), lowest.max(!offset), bits | found.bits];
        memory.write(tally, &contents::from_bytes(sums.map(u64::to_le_bytes).as_flattened()), actor);
    }
}

fn read_word(memory: &mut Memory, address: u64, actor: Actor) -> u64 {
    contents::to_bytes(&memory.read(address, 8, actor)).iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

pub(super) fn rest_of_buffer(memory: &Memory, address: u64) -> u64 {
    let buffer = memory.buffer(address, 8, "fc_chase");
    buffer.start + buffer.bytes - address
}

fn chase(memory: &mut Memory, address: u64, hops: u64, actor: Actor) -> u64 {
    let rest = rest_of_buffer(memory, address);
    if let Run { source: Source::Chain { bytes, stride }, offset: 0, len, flip: 0 } =
        memory.read(address, rest, actor)[0]
        && len >= bytes
        && bytes % stride == 0
    {
        return (u128::from(hops) * u128::from(stride) % u128::from(bytes)) as u64;
    }
    (0..hops).fold(0, |offset, _| {
        let next = read_word(memory, address + offset, actor);
        // Where writes are lost, a broken chain is the hardware's doing: it shows in the result.
        if next > rest - 8 && !node().has(Kind::DropWrites) {
            reject(format_args!("fc_chase: the offset {next:#x} is out of bounds"));
        }
        if next > rest - 8 { offset } else { next }
    })
}
