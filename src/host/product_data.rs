//! The serial number in a PCI card's vital product data, which only root may read.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use itertools::Itertools;

use crate::model::Nic;

/// The data comes four bytes at a time from a slow memory, so the cards are read side by side.
pub fn add_serials(root: &Path, nics: &mut [Nic]) {
    let of_card = |ports: Vec<&mut Nic>| {
        let file = File::open(root.join("sys/class/infiniband").join(&ports[0].name).join("device/vpd"));
        let serial = file.ok().and_then(serial_in);
        ports.into_iter().for_each(|nic| nic.serial = serial.clone());
    };
    let cards = nics.iter_mut().filter(|nic| nic.bus_id.is_some()).into_group_map_by(|nic| nic.wire_owner());
    std::thread::scope(|scope| {
        // A card that gets no thread goes without its serial number.
        cards.into_values().for_each(|ports| drop(std::thread::Builder::new().spawn_scoped(scope, || of_card(ports))));
    });
}

/// Reads no further than it must. The data is a product name, then a list of fields with names of two letters.
fn serial_in(mut data: impl Read) -> Option<String> {
    const PRODUCT_NAME: u8 = 0x82;
    const READ_ONLY_FIELDS: u8 = 0x90;
    let mut take = |count: usize| {
        let mut bytes = vec![0; count];
        data.read_exact(&mut bytes).ok().map(|()| bytes)
    };
    let [PRODUCT_NAME, low, high] = take(3)?[..] else { return None };
    take(u16::from_le_bytes([low, high]).into())?;
    let [READ_ONLY_FIELDS, low, high] = take(3)?[..] else { return None };
    let mut left = usize::from(u16::from_le_bytes([low, high]));
    loop {
        let header = take(3)?;
        left = left.checked_sub(3 + usize::from(header[2]))?;
        let value = take(header[2].into())?;
        if header.starts_with(b"SN") {
            let serial = String::from_utf8_lossy(&value).trim_matches([' ', '\0']).to_owned();
            return Some(serial).filter(|serial| !serial.is_empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_serial_is_read_from_whole_data_only() {
        let data = b"\x82\x04\x00card\x90\x11\x00PN\x03abcSN\x08MT2401  ";
        assert_eq!(serial_in(&data[..]).as_deref(), Some("MT2401"));
        assert!((0..data.len()).all(|length| serial_in(&data[..length]).is_none()));
        assert_eq!(serial_in(&b"\x82\x00\x00\x90\x06\x00PN\x03abcSN\x01x"[..]), None);
    }
}
