//! The set-up of NVLS, which each version of NCCL fails in its own way.

use super::settings::integer;
use super::{CUDA_ERROR, log, version};
use crate::ffi::Code;
use crate::process::node;
use crate::spec::Kind;

const UNBOUND: &str =
    "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1 'invalid argument'.";
const CAUSE: &str = "This is usually caused by a system or configuration error in the Fabric Manager or NVSwitches.";

/// 2.27 and 2.28 go on without NVLS unless it was demanded. The other versions give up.
pub fn binds_multicast() -> Result<bool, Code> {
    if !node().has(Kind::NoNvls) {
        return Ok(true);
    }
    let advice = match version() {
        ..22700 => return Err(log::fail(CUDA_ERROR, "transport/nvls.cc:254", "Cuda failure 1 'invalid argument'")),
        22900.. => "Disable NVLS (NCCL_NVLS_ENABLE=0)",
        _ if integer("NCCL_NVLS_ENABLE", 2) == 1 => "Do not force-enable NVLS (NCCL_NVLS_ENABLE=1)",
        _ => {
            log::info(&["INIT", "NVLS"], format_args!("{UNBOUND} Proceeding without NVLS support."));
            return Ok(false);
        }
    };
    let text = format!("{UNBOUND}\n{CAUSE}\n{advice} if you wish to avoid this error in the future.");
    Err(log::fail(CUDA_ERROR, "transport/nvls.cc:284", text))
}
