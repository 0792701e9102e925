//! The CSV of `nvidia-smi --query-gpu` and `--query-remapped-rows`, whose columns are fields of `nvidia-smi -q`.

use super::smi_query::{Block, Query};
use super::{Reader, Sheet};
use crate::model::{Gpu, GpuId, GpuIndex};
use crate::parse::paste::machine::gpu_index;

/// In the order of `nvidia-smi -q`: a fabric's status counts only after its state.
const COLUMNS: [(&str, Block, &str); 24] = [
    ("name", Block::Other, "Product Name"),
    ("serial", Block::Other, "Serial Number"),
    ("uuid", Block::Other, "GPU UUID"),
    ("driver_version", Block::Other, "Driver Version"),
    ("vbios_version", Block::Other, "VBIOS Version"),
    ("ecc.mode.current", Block::EccMode, "Current"),
    ("mig.mode.current", Block::Mig, "Current"),
    ("pcie.link.gen.max", Block::Generation, "Max"),
    ("pcie.link.gen.current", Block::Generation, "Current"),
    ("pcie.link.gen.gpucurrent", Block::Generation, "Current"),
    ("pcie.link.width.max", Block::Width, "Max"),
    ("pcie.link.width.current", Block::Width, "Current"),
    ("hw_slowdown", Block::ClockEvents, "HW Slowdown"),
    ("hw_thermal_slowdown", Block::ClockEvents, "HW Thermal Slowdown"),
    ("hw_power_brake_slowdown", Block::ClockEvents, "HW Power Brake Slowdown"),
    ("sw_thermal_slowdown", Block::ClockEvents, "SW Thermal Slowdown"),
    ("ecc.errors.uncorrected.volatile.total", Block::DoubleBit, "Total"),
    ("retired_pages.pending", Block::RetiredPages, "Pending"),
    ("remapped_rows.uncorrectable", Block::RemappedRows, "Uncorrectable Error"),
    ("remapped_rows.pending", Block::RemappedRows, "Pending"),
    ("remapped_rows.failure", Block::RemappedRows, "Remapping Failure Occurred"),
    ("recovery_action", Block::Other, "GPU Recovery Action"),
    ("fabric.state", Block::Fabric, "State"),
    ("fabric.status", Block::Fabric, "Status"),
];
const PREFIXES: [&str; 3] = ["gpu_", "clocks_event_reasons.", "clocks_throttle_reasons."];
/// A spreadsheet may have saved the table again.
const SEPARATORS: [char; 2] = [',', ';'];

#[derive(Default)]
pub struct Csv {
    /// Empty outside a table.
    columns: Vec<String>,
    rows: u32,
    has_read_command: bool,
}

impl Reader for Csv {
    fn tool(&self) -> &'static str {
        "nvidia-smi --query-gpu"
    }

    fn read(&mut self, line: &str, sheet: &mut Sheet) -> bool {
        // With `noheader` only the command names the columns.
        if !std::mem::replace(&mut self.has_read_command, true) {
            let asked = sheet.command.split_once("--query-").and_then(|(_, rest)| rest.split(['=', ' ']).nth(1));
            self.columns = asked.and_then(|list| columns(list.trim_matches(['"', '\'']))).unwrap_or_default();
        }
        if let Some(columns) = Some(line).filter(|line| line.contains(SEPARATORS)).and_then(columns) {
            (self.columns, self.rows) = (columns, 0);
            return true;
        }
        if self.columns.is_empty() || cells(line).count() != self.columns.len() {
            self.columns.clear();
            return false;
        }
        let cell = |name: &str| cells(line).zip(&self.columns).find(|(_, column)| *column == name).map(|it| it.0);
        let bus_id = cell("pci.bus_id").or(cell("bus_id")).and_then(|text| text.parse().ok());
        let index = cell("index").and_then(gpu_index).map(GpuId::Index);
        let id = index.or(bus_id.map(GpuId::Bus)).unwrap_or(GpuIndex(self.rows).into());
        let fields =
            COLUMNS.iter().filter_map(|&(name, block, key)| Some((block, key, cell(name)?.trim_matches(['[', ']']))));
        Query::record(Gpu { id, bus_id, ..Gpu::default() }, fields, sheet);
        self.rows += 1;
        // Cells such as `[GPU is lost]` are a signature's to report.
        !line.contains("[GPU ")
    }
}

fn cells(line: &str) -> impl Iterator<Item = &str> + Clone {
    line.split(SEPARATORS).map(|cell| cell.trim_matches([' ', '"']))
}

/// The names in a header, if one is a field that only nvidia-smi has.
fn columns(header: &str) -> Option<Vec<String>> {
    let names = cells(header).map(|name| name.split(" [").next().unwrap_or(name));
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
    let plain = |name: &str| {
        let name = name.to_ascii_lowercase();
        PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).to_owned()
    };
    let is_telling = |name: &String| name.contains(['.', '_']) && COLUMNS.iter().any(|(known, ..)| known == name);
    let names: Vec<_> = names.clone().all(is_name).then(|| names.map(plain).collect())?;
    names.iter().any(is_telling).then_some(names)
}
