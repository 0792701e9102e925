//! The boxed table of plain `nvidia-smi`.

use super::{Reader, Sheet, event, word_after};
use crate::model::{Driver, Gpu, GpuId, GpuState, LogEvent, MemoryHealth, Part, RuleId, Severity};
use crate::parse::paste::machine::gpu_index;

#[derive(Default)]
pub struct Summary {
    /// The GPU whose rows these are, and how many of them were read.
    current: Option<(GpuId, u32)>,
}

impl Reader for Summary {
    fn tool(&self) -> &'static str {
        "nvidia-smi"
    }

    fn read(&mut self, line: &str, sheet: &mut Sheet) -> bool {
        if !line.starts_with('|') {
            self.current = None;
            return false;
        }
        if line.starts_with("| NVIDIA-SMI ") {
            let version = word_after(line, "Driver Version:").or(word_after(line, "KMD Version:"));
            sheet.add(Driver { version: version.map(String::from), ..Driver::default() });
            return true;
        }
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let [_, left, middle, right, ..] = cells[..] else { return false };
        if let Some(gpu) = first_row(left, middle, right, sheet) {
            self.current = Some((gpu, 1));
            return true;
        }
        let Some((gpu, rows)) = &mut self.current else { return false };
        *rows += 1;
        // A card without a fan sensor shows one `ERR!`.
        if *rows == 2 && line.matches("ERR!").count() > 1 {
            let found = event(RuleId::GpuNeedsReset, Severity::Fail, "nvidia-smi cannot read the GPU's sensors", line);
            sheet.event(LogEvent { subject: Some(Part::Gpu(*gpu)), consequence: true, ..found });
        } else if *rows == 3 && right == "Enabled" {
            sheet.add(Gpu { id: *gpu, mig: Some(true), ..Gpu::default() });
        }
        true
    }
}

/// `| 0 NVIDIA H100 80GB HBM3 On | 00000000:1A:00.0 Off | 0 |`
fn first_row(left: &str, middle: &str, right: &str, sheet: &mut Sheet) -> Option<GpuId> {
    let (index, rest) = left.split_once(' ')?;
    let (id, bus_id) = (gpu_index(index)?.into(), middle.split(' ').next()?.parse().ok()?);
    let name = rest.rsplit_once(' ').map(|(name, _)| name.to_owned()).filter(|name| name != "ERR!");
    // The last cell counts uncorrected errors while ECC is on.
    let ecc = if right == "Off" { Some(false) } else { right.parse::<u64>().is_ok().then_some(true) };
    sheet.add(Gpu { id, name, bus_id: Some(bus_id), ecc, ..Gpu::default() });
    if let Ok(errors) = right.parse() {
        let memory_health = Some(MemoryHealth { volatile_uncorrected: Some(errors), ..MemoryHealth::default() });
        sheet.add(GpuState { gpu: id, memory_health, ..GpuState::default() });
    }
    Some(id)
}
