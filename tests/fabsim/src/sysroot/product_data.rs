//! An adapter's vital product data, in the PCI format.

use crate::node::{Node, Port};
use crate::spec::NicKind;

const NAME_TAG: u8 = 0x82;
const READ_ONLY_TAG: u8 = 0x90;
const END_TAG: u8 = 0x78;

/// The card's part number and board id.
pub fn model(node: &Node, port: &Port) -> (&'static str, &'static str) {
    match node.pci[port.pci].ids[1] {
        0x1023 => ("900-9X81E-00EX-ST0", "MT_0000001167"),
        0x1021 | 0x101e => ("MCX75310AAS-NEAT", "MT_0000000838"),
        0x101f => ("MCX631102AN-ADAT", "MT_0000000531"),
        _ => ("MCX653105A-HDAT", "MT_0000000223"),
    }
}

pub fn bytes(node: &Node, port: &Port) -> Vec<u8> {
    // Only some functions of a management card carry its mark.
    let is_marked = port.nic.kind == NicKind::SwitchManagement && port.nic.bus.function < 2;
    let vendor = if is_marked { "MLX:MN=MLNX:SMDL=SW_MNG:MODL=C7010Z" } else { "MLX:MN=MLNX:MODL=CX755106A" };
    let serial = format!("MT2412X{:05X}", node.card_guid(port) >> 44);
    let keywords = [("PN", model(node, port).0), ("EC", "A6"), ("SN", &serial), ("VA", vendor), ("RV", "\0")];
    let fields = keywords.map(|(key, value)| [key.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
    let resource = |tag: u8, data: &[u8]| [&[tag][..], &(data.len() as u16).to_le_bytes(), data].concat();
    let mut bytes = [resource(NAME_TAG, b"Network adapter"), resource(READ_ONLY_TAG, &fields.concat())].concat();
    // RV holds the checksum, which makes all the bytes up to it add to zero.
    bytes.pop();
    bytes.extend([bytes.iter().fold(0u8, |sum, byte| sum.wrapping_sub(*byte)), END_TAG]);
    bytes
}
