//! nvbandwidth's output, as text or as the JSON of `-j`. Only tests that use one path at a time give facts.

use std::collections::BTreeMap;

use super::{Reader, Sheet, figure};
use crate::model::{CopyResult, Direction, Engine, GpuIndex, Latency, Origin, Route, Transfer};
use crate::parse::paste::machine::gpu_index;

const TOOL: &str = "nvbandwidth";

#[derive(Default)]
pub struct Nvbandwidth {
    indices: BTreeMap<GpuIndex, GpuIndex>,
    /// The test whose `SUM` line has not come yet; empty while its name is unknown.
    test: Option<String>,
    /// JSON has none, and lists every GPU in order.
    columns: Vec<GpuIndex>,
    /// JSON and excerpts name a test only after its figures.
    rows: Vec<Row>,
    in_json: bool,
    finished_a_test: bool,
}

struct Row {
    origin: Origin,
    ordinal: GpuIndex,
    cells: Vec<Option<f64>>,
}

impl Reader for Nvbandwidth {
    fn tool(&self) -> &'static str {
        TOOL
    }

    fn read(&mut self, line: &str, sheet: &mut Sheet) -> bool {
        if let Some(test) = line.strip_prefix("Running ").and_then(|rest| rest.strip_suffix('.')).filter(is_test) {
            self.record(sheet);
            self.test = Some(test.into());
        } else if line.starts_with("memcpy ") && line.contains("GPU(column)") {
            self.record(sheet);
            self.test.get_or_insert_default();
        } else if let Some(test) = line.strip_prefix("SUM ").and_then(|rest| rest.split(' ').next()).filter(is_test) {
            self.end_test(test, sheet);
        } else if line.starts_with("Waived") {
            return self.test.take().is_some();
        } else if let Some(device) = line.strip_prefix("Device ") {
            return self.device(device, sheet).is_some();
        } else if line.starts_with("\"nvbandwidth\"") {
            self.in_json = true;
        } else if self.in_json && line.starts_with(['"', '[']) {
            return self.json(line, sheet).is_some();
        } else {
            return line.starts_with("nvbandwidth Version") || self.row(line, sheet).is_some();
        }
        true
    }

    fn finish(&mut self, sheet: &mut Sheet) {
        self.record(sheet);
        if self.finished_a_test || self.test.is_some() {
            sheet.ran(TOOL, self.test.is_none());
        }
    }
}

fn is_test(name: &&str) -> bool {
    !name.contains(' ') && ["_ce", "_sm", "_local_copy"].iter().any(|end| name.ends_with(end))
}

impl Nvbandwidth {
    /// `0: NVIDIA H100 (00000000:1a:00)`; early releases print no address, and JSON adds `: (HOST)`.
    fn device(&mut self, text: &str, sheet: &mut Sheet) -> Option<()> {
        let mut parts = text.split(": ");
        let (ordinal, rest) = (gpu_index(parts.next()?)?, parts.next()?);
        let (name, bus) = rest.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (")).unwrap_or((rest, ""));
        let name =
            Some(name.trim_matches('"')).filter(|name| name.starts_with("NVIDIA") || name.starts_with("Tesla"))?;
        self.indices.insert(ordinal, sheet.cuda_device(ordinal, bus.parse().ok(), name));
        Some(())
    }

    fn row(&mut self, line: &str, sheet: &Sheet) -> Option<()> {
        self.test.as_ref().filter(|_| !self.in_json)?;
        if let Some(columns) = line.split(' ').map(gpu_index).collect() {
            self.columns = columns;
            return Some(());
        }
        let (row, cells) = line.split_once(' ').filter(|_| !self.columns.is_empty())?;
        let cells = cells.split(' ').map(figure).collect();
        self.rows.push(Row { origin: sheet.origin(), ordinal: gpu_index(row)?, cells });
        Some(())
    }

    /// The JSON is read by line, as the rest of a ticket is. Its keys are sorted, and its figures are strings.
    fn json(&mut self, line: &str, sheet: &mut Sheet) -> Option<()> {
        let strings: Vec<_> = line.split('"').skip(1).step_by(2).collect();
        match strings[..] {
            ["bandwidth_matrix", ..] => (self.test, self.rows) = (Some(String::new()), Vec::new()),
            ["name", test] => self.end_test(test, sheet),
            ["error" | "warning", ..] => return None,
            _ if self.test.is_none() => strings.iter().for_each(|text| _ = self.device(text, sheet)),
            _ => {
                if line.starts_with('[') && self.rows.last().is_none_or(|row| !row.cells.is_empty()) {
                    let ordinal = gpu_index(&self.rows.len().to_string())?;
                    self.rows.push(Row { origin: sheet.origin(), ordinal, cells: Vec::new() });
                }
                self.rows.last_mut()?.cells.extend(strings.into_iter().map(figure));
            }
        }
        Some(())
    }

    fn end_test(&mut self, test: &str, sheet: &mut Sheet) {
        if let Some(known) = &mut self.test {
            *known = test.into();
            self.finished_a_test |= !self.rows.is_empty();
        }
        self.record(sheet);
        self.test = None;
    }

    /// Turns the rows so far into facts.
    fn record(&mut self, sheet: &mut Sheet) {
        let (rows, columns) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.columns));
        let Some((test, engine)) = self.test.as_ref().and_then(|test| test.rsplit_once('_')) else { return };
        let engine = if engine == "sm" { Engine::Sm } else { Engine::CopyEngine };
        let index = |ordinal| self.indices.get(&ordinal).copied().unwrap_or(ordinal);
        for Row { origin, ordinal, cells } in rows {
            for (position, cell) in cells.into_iter().enumerate() {
                let column =
                    if self.in_json { gpu_index(&position.to_string()) } else { columns.get(position).copied() };
                let Some((column, cell)) = column.map(index).zip(cell.filter(|&cell| cell > 0.0)) else { continue };
                let peers = Route::between(index(ordinal), column);
                let (route, direction) = match test {
                    "host_to_device_memcpy" => (Route::host(column), Direction::Read),
                    "device_to_host_memcpy" => (Route::host(column), Direction::Write),
                    "device_to_device_memcpy_read" => (peers, Direction::Read),
                    "device_to_device_memcpy_write" => (peers, Direction::Write),
                    "device_to_device_latency" => {
                        sheet
                            .facts
                            .add(origin.clone(), Latency { route: peers, latency_ns: cell, ..Latency::default() });
                        continue;
                    }
                    _ => continue,
                };
                let (transfer, direct) = (Transfer { route, direction, engine }, route.remote().map(|_| true));
                let copy = CopyResult { transfer, samples_gbps: vec![cell], direct, ..CopyResult::default() };
                sheet.facts.add(origin.clone(), copy);
            }
        }
    }
}
