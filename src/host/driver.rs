//! What NVIDIA's kernel module shows without NVML.

use std::fs::File;
use std::io::{self, ErrorKind};

use super::{entries, read_trimmed, system_path};
use crate::model::BusId;

/// `None` if the module is not loaded.
pub fn module_version() -> Option<String> {
    read_trimmed(system_path("/sys/module/nvidia/version"))
        .or_else(|| version_in(&read_trimmed(system_path("/proc/driver/nvidia/version"))?))
}

fn version_in(banner: &str) -> Option<String> {
    let is_version = |word: &&str| word.contains('.') && word.chars().all(|c| c.is_ascii_digit() || c == '.');
    banner.lines().next()?.split_whitespace().find(is_version).map(Into::into)
}

/// How many IMEX channels this process can see. Multi-node NVLink needs one.
pub fn imex_channels() -> u32 {
    let channels = entries(system_path("/dev/nvidia-caps-imex-channels"));
    channels.iter().filter(|(name, _)| name.starts_with("channel")).count() as u32
}

/// How many GPUs have a device file here.
pub fn device_files() -> usize {
    let is_gpu = |name: &str| name.strip_prefix("nvidia").is_some_and(|minor| minor.parse::<u32>().is_ok());
    entries(system_path("/dev")).iter().filter(|(name, _)| is_gpu(name)).count()
}

/// A GPU that the module has and that this process was granted.
pub struct GrantedGpu {
    pub bus_id: BusId,
    pub name: Option<String>,
    pub uuid: Option<String>,
    /// Set if the module cannot start the GPU.
    pub open_error: Option<io::Error>,
}

/// For a GPU that NVML cannot describe. A container has no device file for the GPUs of others, and a cgroup forbids it.
pub fn granted_gpu(bus_id: BusId) -> Option<GrantedGpu> {
    let information = read_trimmed(system_path(&format!("/proc/driver/nvidia/gpus/{bus_id}/information")))?;
    // What the module could not read from the GPU is shown as question marks or `Unknown`.
    let field = |name: &str| {
        let value = information.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?.trim();
        (!value.contains('?') && value != "Unknown").then(|| value.to_owned())
    };
    if field("GPU Excluded").is_some_and(|excluded| excluded == "Yes") {
        return None;
    }
    let minor: u32 = field("Device Minor")?.parse().ok()?;
    let open_error = File::open(system_path(&format!("/dev/nvidia{minor}"))).err();
    let is_not_ours = |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied);
    if open_error.as_ref().is_some_and(is_not_ours) {
        return None;
    }
    Some(GrantedGpu { bus_id, name: field("Model"), uuid: field("GPU UUID"), open_error })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_modules_banners_give_their_version() {
        let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  525.60.13  Wed Nov 30\nGCC version: 9.4.0";
        let open = "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.65  Release Build";
        assert_eq!([closed, open].map(version_in), [Some("525.60.13".into()), Some("580.65".into())]);
    }
}
