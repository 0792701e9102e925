//! The one test of whether a figure is slower than its peers, and the thresholds for each set of peers.

use std::hash::Hash;

use itertools::Itertools;

use super::{Assessed, Class};
use crate::model::{Severity, Shape, Unit, stats};

#[derive(Clone, Copy)]
pub struct Peers {
    /// Which of the peers' figures is the usual one. `None` is their median.
    quantile: Option<f64>,
    pub min_count: usize,
    /// The losses beyond which a figure warns and fails, as fractions of the usual figure.
    warn: f64,
    fail: f64,
}

const NEVER: f64 = f64::INFINITY;
/// A loss must be this many standard errors. That is high, since a fleet holds a million figures and a healthy one
/// should raise nothing.
pub const STANDARD_ERRORS: f64 = 5.0;
/// Identical paths of one node. The upper quartile stays healthy when one GPU of four spoils half of the figures.
const TWINS: Peers = Peers { quantile: Some(0.75), min_count: 3, warn: 0.15, fail: NEVER };
const TWO_WAY_TWINS: Peers = Peers { warn: 0.25, ..TWINS };
/// One-way copies over NVLink, which share nothing with the rest of the machine.
const NVLINK_TWINS: Peers = Peers { warn: 0.07, ..TWINS };
/// Like trials across nodes. Of two, the faster is the usual one.
pub const TRIALS: Peers = Peers { quantile: Some(0.75), min_count: 2, warn: 0.10, fail: 0.30 };
/// Flows between all pairs of ranks collide in the switches, and differently in each trial.
pub const ALLTOALL_TRIALS: Peers = Peers { warn: 0.30, fail: 0.55, ..TRIALS };
/// Small calls in a second. Twice the time is far more than a few further switches add.
pub const LATENCY_TRIALS: Peers = Peers { warn: 0.50, fail: NEVER, ..TRIALS };
/// Like adapters, whose memory is known to be equally near.
pub const ADAPTERS: Peers = TRIALS;
/// Like adapters in a VM or a bond, or with memory that may be on another socket.
pub const UNPLACED_ADAPTERS: Peers = Peers { warn: 0.30, fail: 0.45, ..TRIALS };
/// The memory and the arithmetic of GPUs of one model. Healthy ones differ by about 5%.
const GPUS: Peers = TRIALS;
/// Where most of them are slow, only the fastest shows it.
const THE_BEST_GPU: Peers = Peers { quantile: Some(1.0), warn: 0.20, ..GPUS };
/// NVLink copies beside GPUs at full power.
pub const NVLINK_AT_FULL_POWER: Peers = Peers { warn: 0.20, fail: 0.55, ..TWINS };
/// The power cap lowers the clocks of healthy GPUs too.
pub const NVLINK_SINCE_THE_START: Peers = Peers { warn: 0.35, ..NVLINK_AT_FULL_POWER };
pub const MEMORY_AT_FULL_POWER: Peers = Peers { warn: 0.35, ..TWINS };
/// Flows that share PCIe split it unevenly, and differently from one moment to the next.
pub const LOOSELY_AT_FULL_POWER: Peers = Peers { warn: 0.55, ..TWINS };
/// TCP's speed depends on what else the CPUs and the network are doing.
pub const TRIALS_ON_SOCKETS: Peers = Peers { warn: 0.55, fail: NEVER, ..TRIALS };
/// Each GPU's best pair, in a pasted matrix whose links are unknown.
pub const PASTED_GPUS: Peers = Peers { quantile: None, min_count: 4, warn: 0.3, fail: NEVER };
/// The pairs of such a matrix. Bridges and meshes make some faster by design, so the lower quartile is the usual one.
pub const PASTED_PAIRS: Peers = Peers { quantile: Some(0.25), ..PASTED_GPUS };
/// The paths of a fabric that is slow as a whole. One that is this much slower still has a fault of its own.
pub const SLOW_FABRIC: Peers = Peers { quantile: None, min_count: 1, warn: 0.55, fail: NEVER };
/// One series on like nodes. Of two nodes that differ, neither is the odd one. The limit comes from their spread.
pub const FLEET: Peers = Peers { quantile: None, min_count: 3, warn: NEVER, fail: NEVER };

impl Peers {
    /// `None` if there are too few peers to tell.
    pub fn usual(&self, figures: impl IntoIterator<Item = f64>) -> Option<f64> {
        let figures = Some(Vec::from_iter(figures)).filter(|figures| figures.len() >= self.min_count)?;
        match self.quantile {
            Some(quantile) => stats::quantile(figures, quantile),
            None => stats::median(figures),
        }
    }

    /// Widens the limits to the scatter of the figures near the usual one, and to `noise`, one figure's standard error.
    pub fn beyond_noise(self, figures: impl Iterator<Item = f64>, usual: f64, noise: f64) -> Self {
        let near = figures.filter(|figure| (figure / usual - 1.0).abs() <= self.warn).collect_vec();
        // Two or three figures can differ by a fault as well as by chance.
        let middle = stats::median(near.iter().copied()).filter(|_| near.len() > 3);
        let scatter = middle.map_or(0.0, |middle| allowed_loss(near.into_iter(), middle));
        let warn = self.warn.max(scatter).max(STANDARD_ERRORS * noise);
        Self { warn, fail: self.fail.max(warn), ..self }
    }

    /// Marks those of these like figures that are slower than the usual one.
    pub fn mark(&self, twins: &mut [&mut Assessed]) {
        let Some(usual) = self.usual(twins.iter().map(|twin| twin.figure)) else { return };
        for twin in twins {
            if let Some(severity) = self.severity(twin.test.unit(), twin.figure, usual) {
                (twin.twins, twin.slow) = (Some(usual), twin.slow.max(Some(severity)));
            }
        }
    }

    pub fn severity(&self, unit: Unit, figure: f64, usual: f64) -> Option<Severity> {
        let limits = [(self.fail, Severity::Fail), (self.warn, Severity::Warn)];
        limits.into_iter().find(|&(limit, _)| loss(unit, figure, usual) > limit).map(|(_, severity)| severity)
    }
}

/// How much worse the figure is, as a fraction of the usual one. It is negative if the figure is better.
pub fn loss(unit: Unit, figure: f64, usual: f64) -> f64 {
    if unit.higher_is_better() { 1.0 - figure / usual } else { figure / usual - 1.0 }
}

/// The loss that the peers' own spread allows: 3.5 standard deviations, estimated from the median absolute deviation.
/// That is the usual limit for a modified z-score, after Iglewicz and Hoaglin.
pub fn allowed_loss(figures: impl Iterator<Item = f64>, usual: f64) -> f64 {
    3.5 * 1.4826 * stats::median(figures.map(|figure| (figure / usual - 1.0).abs())).unwrap_or(0.0)
}

/// Marks those of one test's identical paths that are slower than the rest. Only a `live` figure can be retested, so a
/// pasted one gets more room.
pub fn compare_twins(mut twins: Vec<&mut Assessed>, live: bool) {
    let figures = twins.iter().map(|twin| twin.figure);
    let (Some(usual), Some(first)) = (TWINS.usual(figures.clone()), twins.first()) else { return };
    let peers = match first.class() {
        _ if first.test.shape() == Shape::TwoWay => TWO_WAY_TWINS,
        Some(Class::NvlinkUni) if live => {
            let noise = stats::median(twins.iter().filter_map(|twin| stats::standard_error(twin.samples)));
            NVLINK_TWINS.beyond_noise(figures, usual, noise.unwrap_or(0.0))
        }
        _ => TWINS,
    };
    peers.mark(&mut twins);
}

/// Takes one figure for each GPU, with what makes GPUs twins. It marks the slow ones, and has them measured again.
pub fn compare_gpus<Model: Eq + Hash>(figures: Vec<(Model, &mut Assessed)>) {
    for mut twins in figures.into_iter().into_group_map().into_values() {
        [GPUS, THE_BEST_GPU].iter().for_each(|peers| peers.mark(&mut twins));
        twins.into_iter().for_each(|it| it.needs_retest = it.slow.is_some() && it.can_be_retested());
    }
}
