pub mod compute_error;
mod compute_slow;
mod gpu_count;
mod gpu_lost;
pub mod gpu_memory_error;
mod gpu_needs_reset;
mod gpu_throttled;
mod gpu_xid;
pub mod memory_test;
mod products;
mod soak;
mod stage;

use super::Area;

pub static AREA: Area = Area {
    title: "GPU",
    rules: &[
        &gpu_count::RULE,
        &gpu_lost::RULE,
        &gpu_memory_error::RULE,
        &compute_error::RULE,
        &gpu_throttled::RULE,
        &compute_slow::RULE,
        &gpu_needs_reset::RULE,
        &gpu_xid::RULE,
    ],
};
