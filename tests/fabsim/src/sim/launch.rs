//! Turns a launch's arguments into work, and rejects those that break the contract of `kernels/README.md`.

use super::contents::{MOVED, REDUCED, Run, Source, Values, element_bytes};
use super::kernel::rest_of_buffer;
use super::memory::{Access, Mode};
use super::product::{Operands, Part};
use super::sm::{Grid, REPORT_BYTES, SmKernel};
use super::{Gate, Kernel, Sim, Task};
use crate::node::Place;
use crate::os::now_ns;
use crate::process::reject;

const TALLY_BYTES: u64 = 24;

impl Kernel {
    /// The name, and the size of each argument.
    pub fn signature(name: &str) -> Option<(&'static str, &'static [usize])> {
        const KNOWN: [(&str, &[usize]); 22] = [
            ("fc_fill", &[8; 3]),
            ("fc_check", &[8; 4]),
            ("fc_fill_inverted", &[8; 3]),
            ("fc_check_inverted", &[8; 4]),
            ("fc_copy", &[8; 3]),
            ("fc_gate", &[8; 2]),
            ("fc_chain", &[8; 3]),
            ("fc_chase", &[8; 3]),
            ("fc_values_fill", &[8, 8, 8, 8, 4, 4, 4, 4]),
            ("fc_values_check", &[8, 8, 8, 8, 4, 4, 4, 4, 8]),
            ("fc_sm_shared", &[8, 8, 4]),
            ("fc_sm_fp64", &[8, 8, 4]),
            ("fc_sm_fp32", &[8, 8, 4]),
            ("fc_sm_tf32", &[8, 8, 4]),
            ("fc_sm_bf16", &[8, 8, 4]),
            ("fc_sm_fp16", &[8, 8, 4]),
            ("fc_sm_int8", &[8, 8, 4]),
            ("fc_sm_special", &[8, 8, 4]),
            ("fc_sm_load", &[8, 8, 4]),
            ("fc_product_fill", &[8, 8, 8, 4, 4]),
            ("fc_product_sums", &[8, 8, 4, 4]),
            ("fc_product_check", &[8, 8, 8, 4, 4, 4, 8]),
        ];
        KNOWN.into_iter().find(|(known, _)| *known == name)
    }
}

impl Sim {
    /// `arguments` follow the kernel's signature.
    pub fn launch(&mut self, stream: usize, name: &'static str, grid: Grid, arguments: &[u64]) {
        let gpu = self.streams[stream].gpu;
        let reach = |address: u64, bytes: u64, alignment: u64, mode| {
            if !address.is_multiple_of(alignment) || !bytes.is_multiple_of(alignment) {
                reject(format_args!(
                    "{name}: the pointer {address:#x} and the size {bytes} must be multiples of {alignment}"
                ));
            }
            if let Place::Gpu(owner) = self.memory.buffer(address, bytes, name).place
                && owner != gpu
                && !self.contexts[gpu].peers.has(owner)
            {
                reject(format_args!("{name} on GPU {gpu} touches GPU {owner}'s memory before peer access is on"));
            }
            Access::new(address, bytes, mode)
        };
        let fill = |address, run: Run, alignment| {
            (Kernel::Fill { address, run }, vec![reach(address, run.len, alignment, Mode::Write)])
        };
        let check = |address, expected: Run, element, by_element, tally| {
            let alignment = if by_element { element } else { 16 };
            let accesses =
                vec![reach(address, expected.len, alignment, Mode::Read), reach(tally, TALLY_BYTES, 8, Mode::Add)];
            (Kernel::Check { address, expected, element, by_element, tally }, accesses)
        };
        let (kernel, accesses) = match (name, arguments) {
            ("fc_values_fill" | "fc_values_check", [_, 0, ..]) => return self.begin_call(stream),
            ("fc_fill", &[address, bytes, seed]) => fill(address, Run::new(Source::Words { seed }, bytes), 16),
            ("fc_check", &[address, bytes, seed, tally]) => {
                check(address, Run::new(Source::Words { seed }, bytes), 8, false, tally)
            }
            ("fc_fill_inverted", &[address, bytes, seed]) => {
                fill(address, Run::new(Source::InvertedWords { seed }, bytes), 16)
            }
            ("fc_check_inverted", &[address, bytes, seed, tally]) => {
                check(address, Run::new(Source::InvertedWords { seed }, bytes), 8, false, tally)
            }
            (_, &[reports, seed, steps]) if name.starts_with("fc_sm_") => {
                let access = reach(reports, u64::from(grid.blocks) * REPORT_BYTES, 8, Mode::Write);
                if self.memory.buffer(reports, 0, name).place != Place::Gpu(gpu) {
                    reject(format_args!("{name}: the reports must be in the GPU's own memory"));
                }
                let kernel = SmKernel::new(name, [reports, seed, steps], grid);
                return self.enqueue(stream, Task::OnEachSm(kernel), &[access], name);
            }
            ("fc_product_fill", &[a, b, seed, n, dtype]) => {
                let operands = Operands::new(name, seed, n, dtype);
                let ((first, accesses), second) =
                    (fill(a, operands.run(Part::A), 16), fill(b, operands.run(Part::B), 16));
                self.enqueue(stream, Task::Kernel(first), &accesses, name);
                second
            }
            ("fc_product_sums", &[sums, seed, n, dtype]) => {
                fill(sums, Operands::new(name, seed, n, dtype).run(Part::Sums), 4)
            }
            ("fc_product_check", &[address, sums, seed, n, dtype, negated @ (0 | 1), tally]) => {
                let operands = Operands::new(name, seed, n, dtype);
                let part = if negated == 1 { Part::NegatedProduct } else { Part::Product };
                let accesses = vec![
                    reach(address, operands.run(part).len, 16, Mode::Read),
                    reach(sums, operands.run(Part::Sums).len, 4, Mode::Read),
                    reach(tally, TALLY_BYTES, 8, Mode::Add),
                ];
                (Kernel::CheckProduct { address, sums, operands, part, tally }, accesses)
            }
            ("fc_chain", &[address, bytes, stride]) if stride > 0 && stride % 8 == 0 => {
                fill(address, Run::new(Source::Chain { bytes, stride }, bytes), 16)
            }
            ("fc_chase", &[address, hops, out]) => {
                let chain =
                    Access { bytes: rest_of_buffer(&self.memory, address), ..reach(address, 16, 16, Mode::Read) };
                // The chain's length is not an argument, and `out` may lie behind it in the same buffer.
                let chain =
                    Access { bytes: out.checked_sub(address).map_or(chain.bytes, |gap| gap.min(chain.bytes)), ..chain };
                (Kernel::Chase { address, hops, out }, vec![chain, reach(out, 8, 8, Mode::Write)])
            }
            ("fc_values_fill", [address, rest @ ..]) => {
                let (run, element) = values(name, rest);
                fill(*address, run, element)
            }
            ("fc_values_check", [address, rest @ .., tally]) => {
                let (run, element) = values(name, rest);
                check(*address, run, element, true, *tally)
            }
            ("fc_copy", &[to, from, bytes]) => {
                reach(to, bytes, 16, Mode::Write);
                reach(from, bytes, 16, Mode::Read);
                // SAFETY: neither end is pageable.
                unsafe { self.enqueue_copy(stream, to, from, bytes, true, name) };
                return;
            }
            ("fc_gate", &[flag, timeout_ns]) => {
                reach(flag, 4, 4, Mode::Read);
                if !self.memory.buffer(flag, 4, name).holds_real_bytes() {
                    reject("fc_gate: the flag must be in a small pinned host buffer");
                }
                return self.enqueue(stream, Task::Gate(Gate { flag, launched_ns: now_ns(), timeout_ns }), &[], name);
            }
            _ => reject(format_args!("{name}: the arguments {arguments:?} make no sense")),
        };
        self.enqueue(stream, Task::Kernel(kernel), &accesses, name);
    }
}

/// With the size of an element.
fn values(name: &str, arguments: &[u64]) -> (Run, u64) {
    let [count, first, seed, dtype, op, ranks, rank] = arguments.try_into().expect("the signature was checked");
    let values = Values { seed, dtype: dtype as u32, op: op as u32, ranks: ranks as u32, rank: rank as u32 };
    let is_known = values.op == MOVED || (values.op < MOVED && ranks > 0 && (rank < ranks || values.rank == REDUCED));
    let Some(element) = element_bytes(values.dtype).filter(|_| is_known) else {
        reject(format_args!("{name}: there are no values for dtype {dtype}, op {op} and rank {rank} of {ranks}"));
    };
    let run = Run::new(Source::Values(values.canonical()), 0)
        .slice(first.wrapping_mul(element), count.saturating_mul(element));
    (run, element)
}
