//! How long arithmetic takes, and what it does to the GPU's power.

use crate::node::Wire;
use crate::process::{Step, node};
use crate::spec::{Gpus, Path, Stage};

/// What a piece of arithmetic costs on a healthy GPU.
#[derive(Clone, Copy)]
pub enum Cost {
    Cycles(f64),
    /// Work that takes this long at the loaded clock, and draws full power if it is kept up.
    TensorSeconds(f64),
}

pub struct Spent {
    pub seconds: f64,
    pub cycles: u64,
}

/// `None` if it hangs.
pub fn spend(gpu: usize, cost: Cost, noise: f64) -> Option<Spent> {
    let (node, gpus) = (node(), Gpus::of([gpu]));
    let loaded_hz = f64::from(node.chip.loaded_mhz) * 1e6;
    let (cycles, most_hz) = match cost {
        Cost::Cycles(cycles) => (cycles, f64::MAX),
        Cost::TensorSeconds(seconds) => {
            node.note_tensor_work(gpu, seconds);
            (seconds * loaded_hz, loaded_hz)
        }
    };
    if Step::new(Stage::Arithmetic, gpus).hangs() {
        return None;
    }
    node.note_traffic(gpus, gpus, Wire::None, 0);
    // Only tensor work uses up a fault's `times`, since the other kernels are too short to be timed.
    let is_left = |fault| match cost {
        Cost::Cycles(_) => node.has_showings_left(fault),
        Cost::TensorSeconds(_) => node.count_showing(fault),
    };
    let slowdowns = node.slowdowns().filter(|slow| slow.fault.path == Some(Path::Compute) && slow.fault.hits(gpus));
    let speed: f64 = slowdowns.filter(|slow| is_left(slow.index)).map(|slow| slow.factor).product();
    let cycles = cycles * noise / (speed * node.share_left(gpus));
    Some(Spent { seconds: cycles / most_hz.min(node.sm_clock_mhz(gpu) * 1e6), cycles: (cycles as u64).max(1) })
}
