pub mod driver_hang;
mod driver_library_mismatch;
mod driver_too_old;
mod gsp_timeout;
mod jit_unavailable;
mod no_cuda_device;

use super::Area;

pub static AREA: Area = Area {
    title: "Driver",
    rules: &[
        &no_cuda_device::RULE,
        &driver_hang::RULE,
        &driver_library_mismatch::RULE,
        &driver_too_old::RULE,
        &jit_unavailable::RULE,
        &gsp_timeout::RULE,
    ],
};
