//! The serial number and the part number in a PCI card's vital product data, which only root may read.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use itertools::Itertools;

use crate::model::Nic;

/// The data comes four bytes at a time from a slow memory, so the cards are read side by side.
pub fn add_numbers(root: &Path, nics: &mut [Nic]) {
    let of_card = |ports: Vec<&mut Nic>| {
        let file = File::open(root.join("sys/class/infiniband").join(&ports[0].name).join("device/vpd"));
        let mut numbers = Numbers::default();
        file.ok().and_then(|file| numbers.read(file));
        for nic in ports {
            (nic.serial, nic.part_number) = (numbers.serial.clone(), numbers.part.clone());
        }
    };
    let cards = nics.iter_mut().filter(|nic| nic.bus_id.is_some()).into_group_map_by(|nic| nic.wire_owner());
    std::thread::scope(|scope| {
        // A card that gets no thread goes without its numbers.
        cards.into_values().for_each(|ports| drop(std::thread::Builder::new().spawn_scoped(scope, || of_card(ports))));
    });
}

#[derive(Default)]
struct Numbers {
    serial: Option<String>,
    part: Option<String>,
}

impl Numbers {
    /// Reads no further than it must. The data is a product name, then a list of fields with names of two letters.
    fn read(&mut self, mut data: impl Read) -> Option<()> {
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
        while self.serial.is_none() || self.part.is_none() {
            let header = take(3)?;
            left = left.checked_sub(3 + usize::from(header[2]))?;
            let text = String::from_utf8_lossy(&take(header[2].into())?).trim_matches([' ', '\0']).to_owned();
            let text = Some(text).filter(|text| !text.is_empty());
            match &header[..2] {
                b"SN" => self.serial = text,
                b"PN" => self.part = text,
                _ => {}
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(data: &[u8]) -> (Option<String>, Option<String>) {
        let mut numbers = Numbers::default();
        numbers.read(data);
        (numbers.part, numbers.serial)
    }

    #[test]
    fn the_numbers_are_read_from_whole_fields_only() {
        let data = b"\x82\x04\x00card\x90\x11\x00PN\x03abcSN\x08MT2401  ";
        assert_eq!(numbers(data), (Some("abc".into()), Some("MT2401".into())));
        assert!((0..data.len()).all(|length| numbers(&data[..length]).1.is_none()));
        assert_eq!(numbers(b"\x82\x00\x00\x90\x06\x00PN\x03abcSN\x01x"), (Some("abc".into()), None));
    }
}
