mod board;
mod fabric_manager_down;
mod fabric_manager_version;
mod fabric_unhealthy;
mod imex_channel;
mod nvlink_down;
mod nvlink_errors;
mod nvswitch_error;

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
