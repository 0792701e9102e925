//! Where a technician finds a GPU.

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::*;

use super::{SUCCESS, struct_version};
use crate::model::RackPosition;

/// The module's number on its baseboard. Drivers before 535 lack the call.
pub fn module_id(device: &Device) -> Option<u32> {
    let (get, mut id) = (device.nvml().lib().nvmlDeviceGetModuleId.as_ref().ok()?, 0);
    // SAFETY: the handle is live, and NVML writes one integer.
    (unsafe { get(device.handle(), &mut id) } == SUCCESS).then_some(id)
}

/// `None` outside a rack that NVLink joins, where the call fails or gives no serial number. Driver 570 has it first.
pub fn rack_position(device: &Device) -> Option<RackPosition> {
    let get = device.nvml().lib().nvmlDeviceGetPlatformInfo.as_ref().ok()?;
    let info = [2, 1].into_iter().find_map(|version| {
        let mut info = nvmlPlatformInfo_v2_t {
            version: struct_version::<nvmlPlatformInfo_v2_t>(version),
            ibGuid: [0; 16],
            chassisSerialNumber: [0; 16],
            slotNumber: 0,
            trayIndex: 0,
            hostId: 0,
            peerType: 0,
            moduleId: 0,
        };
        // SAFETY: the handle is live, and the two versions of the struct differ only in their fields' names.
        (unsafe { get(device.handle(), &mut info) } == SUCCESS).then_some(info)
    })?;
    let serial: String =
        info.chassisSerialNumber.iter().take_while(|byte| byte.is_ascii_graphic()).map(|&it| char::from(it)).collect();
    (!serial.is_empty()).then(|| RackPosition {
        serial,
        slot: Some(info.slotNumber.into()),
        tray: Some(info.trayIndex.into()),
    })
}
