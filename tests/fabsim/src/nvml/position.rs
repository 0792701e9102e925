//! A GPU's part number, and its place on the baseboard and in the rack.

use std::ffi::{c_char, c_uint};

use super::*;
use crate::ffi::c_array;
use crate::spec::Architecture;

/// The two versions differ only in their fields' names.
#[repr(C)]
pub struct PlatformInfo {
    version: c_uint,
    guid: [u8; 16],
    chassis_serial: [c_char; 16],
    slot: u8,
    tray: u8,
    host: u8,
    peer_type: u8,
    module: u8,
}

pub extern "C" fn nvmlDeviceGetBoardPartNumber(device: Device, text: Text, capacity: c_uint) -> Status {
    text.put(capacity, device.node()?.machine.gpu.part_number.as_ref().ok_or(NOT_SUPPORTED)?)
}

/// The orders are those of real boards. Every card has the number 1.
fn module_id(node: &Node, gpu: usize) -> u8 {
    let is_card = node.machine.nvlink.is_none() || node.machine.gpu.name.contains("PCIe");
    match node.gpus.len() {
        _ if is_card => 1,
        4 => [2, 1, 4, 3][gpu],
        8 => [2, 4, 1, 3, 7, 5, 6, 8][gpu],
        _ => gpu as u8 + 1,
    }
}

pub extern "C" fn nvmlDeviceGetModuleId(device: Device, out: Out<c_uint>) -> Status {
    let (node, gpu) = device.open()?;
    put(out, module_id(node, gpu).into())
}

/// A rack has 18 compute trays. Its nine switch trays stand between the eighth and the ninth.
pub extern "C" fn nvmlDeviceGetPlatformInfo(device: Device, info: Option<&mut PlatformInfo>) -> Status {
    const TRAYS: u16 = 18;
    let ((node, gpu), info) = (device.open()?, info.ok_or(INVALID_ARGUMENT)?);
    let newest = if node.driver_branch() >= 575 { 2 } else { 1 };
    require((1..=newest).any(|version| info.version == struct_version::<PlatformInfo>(version)), WRONG_STRUCT_VERSION)?;
    supported(node.machine.gpu.architecture >= Architecture::Blackwell)?;
    let (serial, slot, tray) = match (node.machine.nvlink.as_ref().is_some_and(|it| it.multi_node), node.host % TRAYS) {
        (true, tray) => (format!("18213250{:05}", node.host / TRAYS), tray + if tray < 8 { 1 } else { 10 }, tray),
        (false, _) => (String::new(), 0, 0),
    };
    (info.guid, info.chassis_serial) = ([0; 16], c_array(&serial));
    (info.slot, info.tray, info.host, info.peer_type, info.module) =
        (slot as u8, tray as u8, 1, 1, module_id(node, gpu));
    Ok(())
}
