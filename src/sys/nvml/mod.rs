//! NVML, through nvml-wrapper where that is right and through raw calls where it is wrong or lacking.

mod fabric;
pub mod field;
mod links;
mod position;
mod system;

use std::error::Error;
use std::ffi::OsStr;

pub use fabric::{fabric_state, peer_refusal};
pub use links::{far_end, legacy_link_counter, legacy_link_state};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::nvmlReturn_t;
pub use position::{module_id, rack_position};
pub use system::{clock_events, confidential_computing, reduced_link_mode};

use crate::model::{Api, VendorError};

const SUCCESS: nvmlReturn_t = 0;

/// Loads and starts NVML for the rest of the process: shutting it down only takes time, and can hang.
pub fn start() -> Result<&'static Nvml, VendorError> {
    // The name without a version belongs to the toolkit's stub.
    let nvml = Nvml::builder().lib_path(OsStr::new("libnvidia-ml.so.1")).init();
    nvml.map(|nvml| &*Box::leak(Box::new(nvml))).map_err(|error| vendor_error("nvmlInit", error))
}

pub fn vendor_error(call: &str, error: NvmlError) -> VendorError {
    let (call, message, code) = match error {
        NvmlError::LibloadingError(error) => (VendorError::LOAD, error.source().unwrap_or(&error).to_string(), None),
        NvmlError::FailedToLoadSymbol(message) => (call, message, None),
        NvmlError::GpuLost => (call, "GPU is lost".into(), Some(nvmlReturn_t::from(NvmlError::GpuLost) as i32)),
        error => (call, error.to_string(), Some(nvmlReturn_t::from(error) as i32)),
    };
    VendorError { api: Api::Nvml, call: call.into(), code, message, last_warning: None }
}

/// The version word that leads a versioned struct, as the header's `NVML_STRUCT_VERSION` makes it.
const fn struct_version<T>(version: u32) -> u32 {
    size_of::<T>() as u32 | version << 24
}

#[cfg(test)]
mod tests {
    use nvml_wrapper_sys::bindings::*;

    use super::*;

    #[test]
    fn version_words_are_those_of_the_header() {
        assert_eq!(struct_version::<nvmlGpuFabricInfo_v2_t>(2), 0x0200_0024);
        assert_eq!(struct_version::<nvmlGpuFabricInfo_v3_t>(3), 0x0300_0028);
        assert_eq!(struct_version::<nvmlSystemConfComputeSettings_v1_t>(1), 0x0100_0014);
        assert_eq!(struct_version::<nvmlNvlinkGetBwMode_v1_t>(1), 0x0100_000c);
        assert_eq!(struct_version::<nvmlPlatformInfo_v2_t>(2), 0x0200_002c);
    }

    #[test]
    fn errors_keep_their_code() {
        for code in [3, 4, 9, 15, 16, 18, 27, 999] {
            assert_eq!(vendor_error("call", NvmlError::from(code)).code, Some(code as i32));
        }
    }
}
