pub mod asked_floor;
pub mod data_corruption;
pub mod high_latency;
pub mod low_bandwidth;
mod named_floors;
mod p2p_unavailable;
mod pasted;
mod tuning;
pub mod unstable_bandwidth;

use super::Area;

pub static AREA: Area = Area {
    title: "Traffic",
    rules: &[
        &p2p_unavailable::RULE,
        &data_corruption::RULE,
        &low_bandwidth::RULE,
        &unstable_bandwidth::RULE,
        &high_latency::RULE,
    ],
};
