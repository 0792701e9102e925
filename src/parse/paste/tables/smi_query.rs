//! `nvidia-smi -q`, whole or as the blocks that people cut from it. Indentation is not relied on: forums lose it.

use super::{Reader, Sheet, event, field};
use crate::model::{
    Driver, FabricState, Gpu, GpuId, GpuIndex, GpuState, LogEvent, Origin, Part, PcieLink, RackPosition, RuleId,
    Severity, Sourced,
};

/// Headings whose fields are read. Any other heading ends them.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Block {
    Fabric,
    RemappedRows,
    RetiredPages,
    VolatileErrors,
    /// Before Ampere, within the volatile errors.
    SingleBit,
    DoubleBit,
    Generation,
    Width,
    Mig,
    EccMode,
    ClockEvents,
    #[default]
    Other,
}

const CLOCK_EVENTS: [(&str, u64); 4] = [
    ("HW Slowdown", 0x8),
    ("SW Thermal Slowdown", 0x20),
    ("HW Thermal Slowdown", 0x40),
    ("HW Power Brake Slowdown", 0x80),
];
const RECOVERY_ACTIONS: [&str; 5] = ["None", "Reset", "Reboot", "Drain P2P", "Drain and Reset"];
/// Fields of the fabric's health, their place in NVML's mask, and the word for a fault.
const HEALTH: [(&str, u32, &str); 4] = [
    ("Bandwidth", 0, "Degraded"),
    ("Route Recovery in progress", 2, "True"),
    ("Route Unhealthy", 4, "True"),
    ("Access Timeout Recovery", 6, "True"),
];

#[derive(Default)]
pub struct Query {
    block: Block,
    gpu: Gpu,
    state: GpuState,
    /// Where the first field that was kept stands.
    first_line: Option<u64>,
    has_header: bool,
    /// Other tools print such a line too, so it counts only once a GPU follows.
    driver: Option<Sourced<Driver>>,
    /// Blocks without a header are numbered as they come, which is nvidia-smi's order.
    unnamed: u32,
    blocks_seen: Vec<Block>,
    best: PcieLink,
    current: PcieLink,
}

impl Reader for Query {
    fn tool(&self) -> &'static str {
        "nvidia-smi -q"
    }

    fn read(&mut self, line: &str, sheet: &mut Sheet) -> bool {
        if let Some(bus_id) =
            line.strip_prefix("GPU ").filter(|rest| rest.len() >= 12).and_then(|rest| rest.parse().ok())
        {
            self.finish(sheet);
            (self.gpu.id, self.gpu.bus_id, self.has_header) = (GpuId::Bus(bus_id), Some(bus_id), true);
            self.first_line = Some(sheet.line);
            return true;
        }
        let Some((key, value)) = field(line) else { return self.heading(line, sheet) };
        if key == "Driver Version" {
            self.note_driver(value, sheet);
            return false;
        }
        if (key, value) == ("SRAM Threshold Exceeded", "Yes") {
            let meaning = "the GPU has had too many SRAM errors, and is due for replacement";
            let found = event(RuleId::GpuMemoryError, Severity::Fail, meaning, line);
            sheet.event(LogEvent { subject: self.has_header.then_some(Part::Gpu(self.gpu.id)), ..found });
            return true;
        }
        let taken = self.field(key, value).is_some();
        if taken && self.first_line.is_none() {
            self.first_line = Some(sheet.line);
        }
        taken
    }

    fn finish(&mut self, sheet: &mut Sheet) {
        let next = self.unnamed + u32::from(self.first_line.is_some());
        let Self { mut gpu, mut state, first_line, has_header, unnamed, best, current, driver, .. } =
            std::mem::take(self);
        self.unnamed = next;
        let Some(first_line) = first_line else {
            self.driver = driver;
            return;
        };
        let is_new = |new: &Sourced<Driver>| sheet.facts.driver.last().is_none_or(|known| known.version != new.version);
        let driver = driver.filter(|driver| has_header && is_new(driver));
        sheet.facts.driver.extend(driver);
        let origin = Origin::line(&sheet.file, first_line);
        if !has_header {
            gpu.id = GpuIndex(unnamed).into();
        }
        // Without a generation there is no link for the rules to judge.
        if (best.generation == 0 || current.generation == 0) && (1..best.width).contains(&current.width) {
            let meaning = format!("a PCIe link runs at x{}, below what its device allows", current.width);
            let text = format!("Link Width: Max {}x, Current {}x", best.width, current.width);
            let subject = Some(Part::Gpu(gpu.id));
            let found = LogEvent { subject, ..event(RuleId::PcieDegraded, Severity::Warn, &meaning, &text) };
            sheet.events.push((first_line, found));
        }
        let known = |link: PcieLink| (link.generation > 0 && link.width > 0).then_some(link);
        (gpu.pcie_max, state.pcie, state.gpu) = (known(best), known(current), gpu.id);
        sheet.facts.gpus.push(Sourced { origin: origin.clone(), fact: gpu });
        sheet.facts.gpu_states.push(Sourced { origin, fact: state });
    }
}

impl Query {
    /// Records one GPU from fields that came in another layout.
    pub fn record<'a>(gpu: Gpu, fields: impl Iterator<Item = (Block, &'a str, &'a str)>, sheet: &mut Sheet) {
        let mut query = Self { gpu, has_header: true, first_line: Some(sheet.line), ..Self::default() };
        for (block, key, value) in fields {
            query.block = block;
            if key == "Driver Version" {
                query.note_driver(value, sheet);
            }
            query.field(key, value);
        }
        query.finish(sheet);
    }

    fn note_driver(&mut self, version: &str, sheet: &Sheet) {
        let fact = Driver { version: Some(version.into()), ..Driver::default() };
        self.driver = version.starts_with(char::is_numeric).then(|| Sourced { origin: sheet.origin(), fact });
    }

    fn heading(&mut self, line: &str, sheet: &mut Sheet) -> bool {
        let block = match line {
            "Fabric" => Block::Fabric,
            "Remapped Rows" => Block::RemappedRows,
            "Retired Pages" => Block::RetiredPages,
            "Volatile" => Block::VolatileErrors,
            "Single Bit" if self.block == Block::VolatileErrors => Block::SingleBit,
            "Double Bit" if matches!(self.block, Block::VolatileErrors | Block::SingleBit) => Block::DoubleBit,
            "PCIe Generation" => Block::Generation,
            "Link Width" => Block::Width,
            "MIG Mode" => Block::Mig,
            "ECC Mode" | "Ecc Mode" if self.has_header => Block::EccMode,
            "Clocks Event Reasons" | "Clocks Throttle Reasons" => Block::ClockEvents,
            "Health" | "" => return false,
            _ => Block::Other,
        };
        if !self.has_header && self.blocks_seen.contains(&block) {
            self.finish(sheet);
        }
        self.block = block;
        if block != Block::Other && !self.blocks_seen.contains(&block) {
            self.blocks_seen.push(block);
        }
        block != Block::Other
    }

    fn field(&mut self, key: &str, value: &str) -> Option<()> {
        let (gpu, state) = (&mut self.gpu, &mut self.state);
        let number = || value.trim_end_matches('x').parse::<u32>().ok();
        let yes = || ["No", "Yes", "0", "1"].iter().position(|word| *word == value).map(|position| position % 2 == 1);
        let text = || (value != "N/A" && !value.contains("rror") && !value.contains("GPU ")).then(|| value.to_owned());
        match (self.block, key) {
            (_, "Product Name") if self.has_header => gpu.name = Some(text()?),
            (_, "Serial Number") if self.has_header => gpu.serial = Some(text()?),
            (_, "GPU UUID") if self.has_header => gpu.uuid = Some(text()?),
            (_, "VBIOS Version") if self.has_header => gpu.vbios = Some(text()?),
            (_, "Board Part Number") if self.has_header => gpu.part_number = Some(text()?),
            (_, "Module ID" | "Module Id") if self.has_header => gpu.module_id = Some(number()?),
            (_, "Chassis Serial Number") if self.has_header && !value.is_empty() => {
                gpu.rack = Some(RackPosition { serial: text()?, ..RackPosition::default() })
            }
            (_, "Slot Number") => gpu.rack.as_mut()?.slot = number(),
            (_, "Tray Index") => gpu.rack.as_mut()?.tray = number(),
            (Block::EccMode, "Current") => {
                gpu.ecc = Some(["Disabled", "Enabled"].iter().position(|it| *it == value)? == 1)
            }
            (_, "GPU Recovery Action") => {
                state.recovery_action = Some(RECOVERY_ACTIONS.iter().position(|action| *action == value)? as u32)
            }
            (_, "Reset Required" | "Drain and Reset Recommended") if yes()? => state.recovery_action = Some(1),
            (_, "Remapping Failure Occurred") => {
                state.memory_health.get_or_insert_default().remap_failed = Some(yes()?)
            }
            (Block::RemappedRows, "Pending") | (_, "Pending Page Blacklist") | (Block::RetiredPages, "Pending") => {
                let pending = &mut state.memory_health.get_or_insert_default().remap_pending;
                *pending = Some(yes()?).max(*pending);
            }
            (Block::RemappedRows, "Uncorrectable Error") => {
                state.memory_health.get_or_insert_default().remapped_uncorrected = Some(number()?.into())
            }
            (Block::VolatileErrors, _) if key.contains("RAM Uncorrectable") => {
                let total = state.memory_health.get_or_insert_default().volatile_uncorrected.get_or_insert(0);
                *total += u64::from(number()?);
            }
            (Block::DoubleBit, "Total") => {
                state.memory_health.get_or_insert_default().volatile_uncorrected = Some(number()?.into())
            }
            (Block::Generation, "Max") => self.best.generation = number()?,
            (Block::Generation, "Current") => self.current.generation = number()?,
            (Block::Width, "Max") => self.best.width = number()?,
            (Block::Width, "Current") => self.current.width = number()?,
            (Block::Mig, "Current") => gpu.mig = Some(value == "Enabled"),
            (Block::ClockEvents, _) => {
                let (_, bit) = CLOCK_EVENTS.iter().find(|(name, _)| *name == key)?;
                *state.clock_events.get_or_insert(0) |= if value == "Active" { *bit } else { 0 };
            }
            (Block::Fabric, _) => fabric_field(&mut state.fabric, key, value)?,
            _ => return None,
        }
        Some(())
    }
}

fn fabric_field(fabric: &mut Option<FabricState>, key: &str, value: &str) -> Option<()> {
    if key == "State" {
        let state = ["Not Started", "In Progress", "Completed"].iter().position(|name| *name == value);
        *fabric = state.map(|state| FabricState { state: state as u32 + 1, ..FabricState::default() });
        return Some(());
    }
    let fabric = fabric.as_mut().filter(|_| value != "N/A")?;
    match key {
        "Status" if fabric.state == FabricState::COMPLETED => {
            fabric.failure = (!value.to_ascii_lowercase().contains("success")).then(|| value.into())
        }
        "CliqueId" => fabric.clique = value.parse().ok(),
        "ClusterUUID" => fabric.cluster_uuid = value.contains(|c| c != '0' && c != '-').then(|| value.into()),
        "Summary" => {
            let summaries = ["Healthy", "Unhealthy", "Limited Capacity"];
            fabric.health_summary = summaries.iter().position(|name| *name == value).map(|summary| summary as u32 + 1);
        }
        _ => {
            let (_, shift, fault) = HEALTH.iter().find(|(name, ..)| *name == key)?;
            *fabric.health_mask.get_or_insert(0) |= (if value == *fault { 1 } else { 2 }) << shift;
        }
    }
    Some(())
}
