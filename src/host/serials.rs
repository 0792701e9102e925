//! The server's serial numbers, from its firmware's DMI tables. Only root may read them.

use std::io::ErrorKind;
use std::path::Path;

use itertools::Itertools;

use crate::model::{System, Unavailable};

/// What firmware holds where the maker wrote nothing, in lower case and without spaces or punctuation.
const PLACEHOLDERS: [&str; 10] =
    ["defaultstring", "na", "none", "null", "unknown", "invalid", "empty", "oem", "undefined", "uninitialized"];
const PLACEHOLDER_PARTS: [&str; 7] =
    ["tobefilled", "serial", "notspecified", "notapplicable", "notavailable", "notset", "notprovided"];

/// Fills in those that can be read. If there is none, it tells why.
pub fn read(dmi: &Path, system: &mut System) -> Option<Unavailable> {
    let mut reason = "the firmware gives none";
    let mut of = |name| match std::fs::read(dmi.join(name)) {
        Ok(bytes) => Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| is_serial(text)),
        Err(error) => {
            reason = if error.kind() == ErrorKind::PermissionDenied { System::NEEDS_ROOT } else { reason };
            None
        }
    };
    let serials = ["product_serial", "chassis_serial", "board_serial"].map(&mut of);
    let has_none = serials.iter().all(Option::is_none);
    [system.serial, system.chassis_serial, system.board_serial] = serials;
    has_none.then(|| Unavailable { source: System::SERIALS.into(), reason: reason.into() })
}

fn is_serial(text: &str) -> bool {
    let plain: String = text.to_ascii_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
    let is_filler = plain.chars().all_equal() || "01234567890123456789012345678901".contains(&plain);
    !is_filler && !PLACEHOLDERS.contains(&&*plain) && !PLACEHOLDER_PARTS.iter().any(|part| plain.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_no_serial_numbers() {
        for text in ["S452913X3A01234", "7XK2Q14", ".7XK2Q14.CNFCP0034A0123.", "1660223000123"] {
            assert!(is_serial(text), "{text}");
        }
        let words = "To be filled by O.E.M.|Default string|Not Specified|N/A|None|System Serial Number|O.E.M.";
        for text in words.split('|').chain(["", "..", "0", "0123456789", "1234567890", "XXXXXXXX", "0000-0000"]) {
            assert!(!is_serial(text), "{text}");
        }
    }
}
