//! What traffic does to the node, and the faults that depend on it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::Node;
use crate::os::now_ns;
use crate::spec::{Fault, Gpus, Kind, When};
use crate::sysroot;

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    None,
    Nvlink,
    Pcie,
}

/// A `slow` fault that is in force.
pub struct Slowdown<'a> {
    pub index: usize,
    pub fault: &'a Fault,
    pub factor: f64,
}

/// A longer pause between two transfers is not time under load.
const LONGEST_PAUSE_NS: u64 = 500_000_000;
/// NVML's utilisation looks back about this far.
pub(super) const RECENT_NS: u64 = 170_000_000;
const BYTES_PER_ERROR: u64 = 32 << 20;
const OLD_ERRORS: u64 = 48_213;

impl Node {
    /// Counts `bytes` of work that involves `work` against those of its GPUs in `own`.
    pub fn note_traffic(&self, work: Gpus, own: Gpus, wire: Wire, bytes: u64) {
        let now = now_ns();
        let last = self.shared.last_load_ns.fetch_max(now, SeqCst);
        if last != 0 {
            self.shared.load_ns.fetch_add(now.saturating_sub(last).min(LONGEST_PAUSE_NS), SeqCst);
        }
        for gpu in own.iter() {
            let counters = &self.shared.gpus[gpu];
            self.note_memory_traffic(gpu, bytes);
            self.settle_energy(gpu, now);
            counters.last_load_ns.store(now, SeqCst);
            match wire {
                Wire::Nvlink => counters.nvlink_bytes.fetch_add(bytes, SeqCst),
                Wire::Pcie => counters.pcie_bytes.fetch_add(bytes, SeqCst),
                Wire::None => 0,
            };
        }
        for (index, fault) in self.scenario.faults.iter().enumerate() {
            let counted = matches!(
                (fault.kind, wire),
                (Kind::Xid, _) | (Kind::NvlinkErrors, Wire::Nvlink) | (Kind::PcieErrors, Wire::Pcie)
            );
            if !counted || fault.when() != When::During || !fault.hits(work) || !self.has_power_for(fault) {
                continue;
            }
            for gpu in fault.targets().and(own).iter() {
                let before = self.shared.faults[index].bytes[gpu].fetch_add(bytes.max(1), SeqCst);
                // The launcher removes the files once the command has ended, and a late write then has no reader.
                let _ = match fault.code {
                    Some(code) if before == 0 => sysroot::log_xid(self, gpu, code),
                    None if wire == Wire::Pcie => sysroot::refresh_pcie_errors(self, gpu),
                    _ => Ok(()),
                };
            }
        }
    }

    /// Fills and checks count only here, so that preparing a buffer is not time under load.
    pub fn note_memory_traffic(&self, gpu: usize, bytes: u64) {
        for (index, _) in self.faults_in_force(Kind::EccCorrected).filter(|(_, fault)| fault.targets().has(gpu)) {
            self.shared.faults[index].bytes[gpu].fetch_add(bytes, SeqCst);
        }
    }

    pub fn is_working(&self, gpu: usize) -> bool {
        let last = self.shared.gpus[gpu].last_load_ns.load(SeqCst);
        self.gpu_has(gpu, Kind::Busy) || (last != 0 && now_ns().saturating_sub(last) < RECENT_NS)
    }

    pub fn is_wedged(&self, work: Gpus) -> bool {
        work.iter().any(|gpu| self.shared.gpus[gpu].wedged.load(SeqCst))
    }

    /// The errors that the faults of `kind` which pass `filter` have caused on `gpu`.
    pub fn errors(&self, kind: Kind, gpu: usize, filter: impl Fn(&Fault) -> bool) -> u64 {
        let faults = self.scenario.faults.iter().zip(&self.shared.faults);
        let faults = faults.filter(|(fault, _)| fault.kind == kind && fault.targets().has(gpu) && filter(fault));
        faults
            .map(|(fault, counters)| match fault.when() {
                When::Before => OLD_ERRORS,
                When::During => counters.bytes[gpu].load(SeqCst).div_ceil(BYTES_PER_ERROR),
            })
            .sum()
    }

    /// ECC corrects one error for each 8 GiB of traffic.
    pub fn corrected_errors(&self, gpu: usize) -> u64 {
        self.errors(Kind::EccCorrected, gpu, |_| true).div_ceil((8 << 30) / BYTES_PER_ERROR)
    }

    /// Whether the fault's `after` has passed, and it has the power that it needs.
    pub fn is_in_force(&self, fault: &Fault) -> bool {
        let load = u128::from(self.shared.load_ns.load(SeqCst));
        fault.delay().is_ok_and(|delay| delay.as_nanos() <= load) && self.has_power_for(fault)
    }

    pub fn faults_in_force(&self, kind: Kind) -> impl Iterator<Item = (usize, &Fault)> {
        self.scenario.faults.iter().enumerate().filter(move |(_, fault)| fault.kind == kind && self.is_in_force(fault))
    }

    /// Counts one launch or read against a fault's `times`, and says whether the fault shows in it.
    pub fn count_showing(&self, fault: usize) -> bool {
        let earlier = self.shared.faults[fault].showings.fetch_add(1, SeqCst);
        self.scenario.faults[fault].times.is_none_or(|times| earlier < times)
    }

    pub fn has_showings_left(&self, fault: usize) -> bool {
        self.scenario.faults[fault].times.is_none_or(|times| self.shared.faults[fault].showings.load(SeqCst) < times)
    }

    pub fn slowdowns(&self) -> impl Iterator<Item = Slowdown<'_>> {
        self.faults_in_force(Kind::Slow).map(|(index, fault)| Slowdown {
            index,
            fault,
            factor: fault.factor.unwrap_or(1.0),
        })
    }

    /// The share of the hardware that another tenant leaves.
    pub fn share_left(&self, work: Gpus) -> f64 {
        if work.iter().any(|gpu| self.gpu_has(gpu, Kind::Busy)) { 0.5 } else { 1.0 }
    }

    /// The share of the host's memory bandwidth that other processes leave.
    pub fn host_share_left(&self) -> f64 {
        self.faults(Kind::HostLoad).filter_map(|fault| fault.factor).product()
    }

    /// Counts one timed interval against a fault's `times`, and says whether it is among the slow ones.
    pub fn count_interval(&self, fault: usize, collective_on: Option<usize>) -> bool {
        let counters = &self.shared.faults[fault];
        let read = |counter: &AtomicU64| counter.load(SeqCst);
        let earlier = match collective_on {
            Some(gpu) => counters.collective_intervals[gpu].fetch_add(1, SeqCst) + read(&counters.copy_intervals),
            None => {
                counters.copy_intervals.fetch_add(1, SeqCst)
                    + counters.collective_intervals.iter().map(read).max().unwrap_or(0)
            }
        };
        self.scenario.faults[fault].times.is_some_and(|times| earlier < times)
    }
}
