//! The part of libmlx5 that offers Data Direct.

use std::ffi::{c_char, c_int, c_uint};

use super::memory::{Way, register_export};
use super::*;
use crate::ffi::write_text;
use crate::process::node;
use crate::sysroot::pci_folder;

const DATA_DIRECT: c_int = 1;

pub extern "C" fn mlx5dv_is_supported(device: Handle) -> bool {
    verbs().port_of_device(device, "mlx5dv_is_supported");
    true
}

/// The path lacks the leading `/sys`.
pub unsafe extern "C" fn mlx5dv_get_data_direct_sysfs_path(context: Handle, text: *mut c_char, bytes: usize) -> c_int {
    let port = verbs().contexts.get(context, "mlx5dv_get_data_direct_sysfs_path").port;
    let Some(function) = node().data_direct(port) else { return fail(libc::ENODEV) };
    // SAFETY: the caller states its buffer's capacity.
    match unsafe { write_text(text, bytes, pci_folder(node(), function).trim_start_matches("/sys")) } {
        true => 0,
        false => fail(libc::ENOSPC),
    }
}

pub extern "C" fn mlx5dv_reg_dmabuf_mr(
    domain: Handle,
    offset: u64,
    bytes: u64,
    iova: u64,
    descriptor: c_int,
    access: c_uint,
    mlx5_access: c_int,
) -> Handle {
    let way = match mlx5_access {
        0 => Way::DmaBuf,
        DATA_DIRECT => Way::DataDirect,
        _ => return null_with(libc::EINVAL),
    };
    let record = RegionRecord { domain, access, iova, address: offset, bytes, ..Default::default() };
    register_export("mlx5dv_reg_dmabuf_mr", record, descriptor, way).unwrap_or_else(null_with)
}
