//! Power, clocks and heat. They follow real time, so that every process of the node sees the same.

use std::sync::atomic::Ordering::SeqCst;

use super::Node;
use super::load::RECENT_NS;
use crate::os::{self, now_ns};
use crate::spec::{Fault, Kind};

/// A GPU stays at full power for this long after its last tensor work.
const HOLD_NS: u64 = 300_000_000;
/// After a longer pause, the tensor work has to build up again.
const LONGEST_PAUSE_NS: u64 = 1_000_000_000;
/// This much modelled tensor work brings a GPU to full power.
const MUCH_WORK_NS: u64 = 200_000_000;
/// So does less, if it is kept up for some real time. A slow host then gets there too.
const SOME_WORK_NS: u64 = 30_000_000;
const SOME_TIME_NS: u64 = 150_000_000;

const IDLE_POWER: f64 = 0.13;
const WORKING_POWER: f64 = 0.42;
const FULL_POWER: f64 = 0.997;
/// What the thermal limit leaves of the clock, and of the power.
const OVERHEATED: f64 = 0.75;

#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Idle,
    Working,
    FullPower,
    Overheated,
}

impl Node {
    /// Counts `seconds` of modelled tensor work that this process has just run.
    pub fn note_tensor_work(&self, gpu: usize, seconds: f64) {
        let (power, now, work) = (&self.shared.gpus[gpu].power, now_ns(), (seconds * 1e9) as u64);
        self.settle_energy(gpu, now);
        power.pid.store(std::process::id() as i32, SeqCst);
        if now.saturating_sub(power.last_work_ns.load(SeqCst)) > LONGEST_PAUSE_NS {
            power.first_work_ns.store(now, SeqCst);
            power.work_ns.store(0, SeqCst);
            power.full_until_ns.store(0, SeqCst);
        }
        power.last_work_ns.store(now, SeqCst);
        let work = power.work_ns.fetch_add(work, SeqCst) + work;
        let time = now.saturating_sub(power.first_work_ns.load(SeqCst));
        if work >= MUCH_WORK_NS || (work >= SOME_WORK_NS && time >= SOME_TIME_NS) {
            power.full_until_ns.store(now + HOLD_NS, SeqCst);
            if self.gpu_has(gpu, Kind::GpuLost) {
                self.shared.gpus[gpu].fell_off.store(true, SeqCst);
            }
        }
    }

    pub fn is_at_full_power(&self, gpu: usize) -> bool {
        let power = &self.shared.gpus[gpu].power;
        let until = power.full_until_ns.load(SeqCst);
        until != 0 && now_ns() < until && os::kill(power.pid.load(SeqCst), 0)
    }

    /// A fault with `only_at_full_power` needs one of its GPUs to be there, or any GPU if it names none.
    pub fn has_power_for(&self, fault: &Fault) -> bool {
        let counts = |gpu| fault.targets().count() == 0 || fault.targets().has(gpu);
        !fault.needs_full_power() || (0..self.gpus.len()).any(|gpu| counts(gpu) && self.is_at_full_power(gpu))
    }

    /// A GPU that fell off the bus at full power does not come back.
    pub fn is_lost(&self, gpu: usize) -> bool {
        self.shared.gpus[gpu].fell_off.load(SeqCst)
            || self.faults(Kind::GpuLost).any(|fault| !fault.needs_full_power() && fault.targets().has(gpu))
    }

    pub fn activity(&self, gpu: usize) -> Activity {
        match self.is_at_full_power(gpu) {
            true if self.has_overheated(gpu) => Activity::Overheated,
            true => Activity::FullPower,
            false if self.is_working(gpu) => Activity::Working,
            false => Activity::Idle,
        }
    }

    fn has_overheated(&self, gpu: usize) -> bool {
        let time = u128::from(self.shared.gpus[gpu].power.full_ns.load(SeqCst));
        self.faults(Kind::Overheats)
            .any(|fault| fault.targets().has(gpu) && fault.delay().is_ok_and(|delay| delay.as_nanos() <= time))
    }

    fn limit_share(&self, gpu: usize) -> f64 {
        self.faults(Kind::PowerLimit)
            .filter(|fault| fault.targets().has(gpu))
            .filter_map(|fault| fault.factor)
            .product()
    }

    pub fn power_limit_w(&self, gpu: usize) -> f64 {
        f64::from(self.machine.gpu.power_limit_w) * self.limit_share(gpu)
    }

    pub fn power_w(&self, gpu: usize, activity: Activity) -> f64 {
        let (rated, limit) = (f64::from(self.machine.gpu.power_limit_w), self.power_limit_w(gpu));
        match activity {
            Activity::Idle => limit.min(rated * IDLE_POWER),
            Activity::Working => limit.min(rated * WORKING_POWER),
            Activity::FullPower => limit * FULL_POWER,
            Activity::Overheated => limit * OVERHEATED,
        }
    }

    pub fn sm_clock_mhz(&self, gpu: usize) -> f64 {
        let capped = || f64::from(self.chip.loaded_mhz) * self.limit_share(gpu).sqrt();
        match self.activity(gpu) {
            Activity::Idle | Activity::Working => self.chip.boost_mhz.into(),
            Activity::FullPower => capped(),
            Activity::Overheated => capped() * OVERHEATED,
        }
    }

    /// What the GPU has used since the command started.
    pub fn energy_mj(&self, gpu: usize) -> u64 {
        self.settle_energy(gpu, now_ns());
        self.shared.gpus[gpu].power.energy_nj.load(SeqCst) / 1_000_000
    }

    /// Accounts for the time since the last call. It has to come before any change to the GPU's activity.
    pub(super) fn settle_energy(&self, gpu: usize, now: u64) {
        let counters = &self.shared.gpus[gpu];
        let start = counters.power.settled_ns.fetch_max(now, SeqCst).max(self.started_ns).min(now);
        let working_until = match self.gpu_has(gpu, Kind::Busy) {
            true => now,
            false => counters.last_load_ns.load(SeqCst) + RECENT_NS,
        };
        let full_until = counters.power.full_until_ns.load(SeqCst).clamp(start, now);
        let working_until = working_until.clamp(full_until, now);
        let part = |activity, ns: u64| if ns == 0 { 0.0 } else { self.power_w(gpu, activity) * ns as f64 };
        let full = if self.has_overheated(gpu) { Activity::Overheated } else { Activity::FullPower };
        let energy = part(full, full_until - start)
            + part(Activity::Working, working_until - full_until)
            + part(Activity::Idle, now - working_until);
        counters.power.energy_nj.fetch_add(energy as u64, SeqCst);
        counters.power.full_ns.fetch_add(full_until - start, SeqCst);
    }
}
