//! `nvidia-smi -q -x`, whose elements are put into the words of `nvidia-smi -q`.

use quick_xml::events::Event;

use super::smi_query::Query;
use super::{Reader, Sheet};
use crate::model::Driver;

/// The end of one of these ends its fields.
const BLOCKS: [(&str, &str); 9] = [
    ("fabric", "Fabric"),
    ("remapped_rows", "Remapped Rows"),
    ("volatile", "Volatile"),
    ("pcie_gen", "PCIe Generation"),
    ("link_widths", "Link Width"),
    ("mig_mode", "MIG Mode"),
    ("ecc_mode", "ECC Mode"),
    ("clocks_event_reasons", "Clocks Event Reasons"),
    ("clocks_throttle_reasons", "Clocks Event Reasons"),
];
const FIELDS: [(&str, &str); 43] = [
    ("product_name", "Product Name"),
    ("serial", "Serial Number"),
    ("uuid", "GPU UUID"),
    ("vbios_version", "VBIOS Version"),
    ("board_part_number", "Board Part Number"),
    ("module_id", "Module ID"),
    ("chassis_serial_number", "Chassis Serial Number"),
    ("slot_number", "Slot Number"),
    ("tray_index", "Tray Index"),
    ("current_ecc", "Current"),
    ("gpu_recovery_action", "GPU Recovery Action"),
    ("reset_required", "Reset Required"),
    ("drain_and_reset_recommended", "Drain and Reset Recommended"),
    ("current_mig", "Current"),
    ("max_link_gen", "Max"),
    ("current_link_gen", "Current"),
    ("max_link_width", "Max"),
    ("current_link_width", "Current"),
    ("hw_slowdown", "HW Slowdown"),
    ("hw_thermal_slowdown", "HW Thermal Slowdown"),
    ("hw_power_brake_slowdown", "HW Power Brake Slowdown"),
    ("sw_thermal_slowdown", "SW Thermal Slowdown"),
    ("sram_uncorrectable", "SRAM Uncorrectable"),
    ("sram_uncorrectable_parity", "SRAM Uncorrectable Parity"),
    ("sram_uncorrectable_secded", "SRAM Uncorrectable SEC-DED"),
    ("dram_uncorrectable", "DRAM Uncorrectable"),
    ("sram_threshold_exceeded", "SRAM Threshold Exceeded"),
    ("total", "Total"),
    ("pending_blacklist", "Pending Page Blacklist"),
    ("pending_retirement", "Pending Page Blacklist"),
    ("remapped_row_unc", "Uncorrectable Error"),
    ("remapped_row_pending", "Pending"),
    ("remapped_row_failure", "Remapping Failure Occurred"),
    ("state", "State"),
    ("status", "Status"),
    ("cliqueId", "CliqueId"),
    ("clusterUuid", "ClusterUUID"),
    ("summary", "Summary"),
    ("bandwidth", "Bandwidth"),
    ("route_recovery_in_progress", "Route Recovery in progress"),
    ("route_unhealthy", "Route Unhealthy"),
    ("access_timeout_recovery", "Access Timeout Recovery"),
    ("driver_version", DRIVER),
];
const DRIVER: &str = "Driver Version";
const PREFIXES: [&str; 2] = ["clocks_event_reason_", "clocks_throttle_reason_"];

#[derive(Default)]
pub struct Xml {
    query: Query,
    started: bool,
    /// The field whose text comes next.
    key: Option<&'static str>,
}

impl Reader for Xml {
    fn tool(&self) -> &'static str {
        "nvidia-smi -q -x"
    }

    /// Each line is parsed alone, so that a document may be cut anywhere.
    fn read(&mut self, line: &str, sheet: &mut Sheet) -> bool {
        if !line.starts_with('<') {
            return false;
        }
        self.started |= line.contains("<nvidia_smi_log>") || line.starts_with("<gpu id=\"");
        let (mut reader, mut taken) = (quick_xml::Reader::from_str(line), false);
        reader.config_mut().allow_unmatched_ends = true;
        while self.started {
            taken |= match reader.read_event() {
                Ok(Event::Start(tag)) => self.start(&tag, sheet),
                Ok(Event::Text(text)) => self.text(text.trim(), sheet),
                Ok(Event::End(tag)) => self.end(&tag, sheet),
                Ok(Event::Eof) | Err(_) => break,
                Ok(_) => false,
            };
        }
        taken
    }

    fn finish(&mut self, sheet: &mut Sheet) {
        self.query.finish(sheet);
    }
}

impl Xml {
    fn start(&mut self, tag: &str, sheet: &mut Sheet) -> bool {
        let name = PREFIXES.iter().find_map(|prefix| tag.strip_prefix(prefix)).unwrap_or(tag);
        self.key = words(&FIELDS, name);
        let heading = match (tag, tag.strip_prefix("gpu id=")) {
            (_, Some(bus_id)) => &format!("GPU {}", bus_id.trim_matches('"')),
            ("single_bit", _) => "Single Bit",
            ("double_bit", _) => "Double Bit",
            _ => words(&BLOCKS, tag).unwrap_or_default(),
        };
        self.query.read(heading, sheet)
    }

    fn text(&mut self, value: &str, sheet: &mut Sheet) -> bool {
        match self.key.take() {
            Some(DRIVER) => sheet.add(Driver { version: Some(value.into()), ..Driver::default() }),
            Some(key) => return self.query.read(&format!("{key} : {value}"), sheet),
            None => return false,
        }
        true
    }

    fn end(&mut self, tag: &str, sheet: &mut Sheet) -> bool {
        self.key = None;
        self.started &= tag != "nvidia_smi_log";
        words(&BLOCKS, tag).is_some() && self.query.read("Another heading", sheet)
    }
}

fn words(table: &[(&str, &'static str)], tag: &str) -> Option<&'static str> {
    table.iter().find(|(name, _)| *name == tag).map(|(_, words)| *words)
}
