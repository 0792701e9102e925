mod completeness;
pub mod early_end;
mod gpu_busy;
pub mod host_busy;
pub mod input_unread;
pub mod later_release;
pub mod nothing_recognised;
pub mod run_incomplete;
mod tool_reported_failure;
pub mod worker_crash;

use super::Area;

pub static AREA: Area = Area {
    title: "Run",
    rules: &[
        &run_incomplete::RULE,
        &worker_crash::RULE,
        &gpu_busy::RULE,
        &host_busy::RULE,
        &tool_reported_failure::RULE,
        &input_unread::RULE,
        &nothing_recognised::RULE,
    ],
};
