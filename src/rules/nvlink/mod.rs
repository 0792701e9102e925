pub mod board;
pub mod fabric_manager_down;
pub mod fabric_manager_version;
pub mod fabric_unhealthy;
pub mod imex_channel;
pub mod nvlink_down;
pub mod nvlink_errors;
pub mod nvswitch_error;

use super::Area;

pub static AREA: Area = Area {
    title: "NVLink",
    rules: &[
        &nvlink_down::RULE,
        &nvlink_errors::RULE,
        &nvswitch_error::RULE,
        &fabric_manager_down::RULE,
        &fabric_manager_version::RULE,
        &fabric_unhealthy::RULE,
        &imex_channel::RULE,
    ],
};
