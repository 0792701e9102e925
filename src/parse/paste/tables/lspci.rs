//! `lspci -vvv`. A whole listing gives the PCI tree, which the rules judge as they do a live one. An excerpt does not
//! show what lies between which devices, so there its telling lines become events.

use super::{Reader, Sheet, event, harmless, word_after};
use crate::model::{BusId, Gpu, GpuId, LogEvent, Part, PciDevice, PciState, PcieLink, RuleId, Severity};

const MELLANOX: u16 = 0x15b3;
const CLASSES: [(&str, u32); 6] = [
    ("VGA compatible controller", 0x03_00_00),
    ("3D controller", 0x03_02_00),
    ("PCI bridge", 0x06_04_00),
    ("Bridge", 0x06_80_00),
    ("Infiniband controller", 0x02_07_00),
    ("Ethernet controller", 0x02_00_00),
];
const ACS_BITS: [&str; 7] =
    ["SrcValid+", "TransBlk+", "ReqRedir+", "CmpltRedir+", "UpstreamFwd+", "EgressCtrl+", "DirectTrans+"];
const ACS_REDIRECTS: u16 = 0x0c;

#[derive(Default)]
pub struct Lspci {
    devices: Vec<Device>,
    /// Lines that stand in for the tree if there is none.
    events: Vec<(u64, LogEvent)>,
    best_link: Option<PcieLink>,
}

struct Device {
    /// Its position among the sheet's.
    position: usize,
    secondary_bus: Option<u8>,
}

impl Reader for Lspci {
    fn tool(&self) -> &'static str {
        "lspci"
    }

    fn read(&mut self, line: &str, sheet: &mut Sheet) -> bool {
        if let Some(device) = header(line) {
            // A device that has left the bus reads as all ones.
            if device.is_gpu() && line.contains("(rev ff)") {
                let lost = event(RuleId::GpuLost, Severity::Fail, "the GPU does not answer on the PCI bus", line);
                sheet.event(LogEvent { subject: Some(Part::Gpu(GpuId::Bus(device.bus_id))), ..lost });
            }
            sheet.add(device);
            self.devices.push(Device { position: sheet.facts.pci.len() - 1, secondary_bus: None });
            self.best_link = None;
        } else if line.contains("ACSCtl:") {
            self.acs(line, sheet);
        } else if line.contains("LnkCap:") {
            self.best_link = link(line);
            self.current(sheet).into_iter().for_each(|device| device.max_link = link(line));
        } else if line.contains("LnkSta:") {
            self.link_state(line, sheet);
        } else if let Some(device) = self.devices.last_mut().filter(|_| line.starts_with("Bus: primary=")) {
            device.secondary_bus = word_after(line, "secondary=").and_then(|bus| u8::from_str_radix(bus, 16).ok());
        } else {
            return line.contains("ACSCap:");
        }
        true
    }

    fn finish(&mut self, sheet: &mut Sheet) {
        let pci = &mut sheet.facts.pci;
        let bridges: std::collections::BTreeMap<_, _> = (self.devices.iter())
            .filter_map(|device| {
                let bridge = pci.get(device.position)?.bus_id;
                Some(((bridge.domain, device.secondary_bus.filter(|&bus| bus > bridge.bus)?), bridge))
            })
            .collect();
        let mut has_tree = false;
        for device in &self.devices {
            let device = &mut pci[device.position];
            device.parent = bridges.get(&(device.bus_id.domain, device.bus_id.bus)).copied();
            has_tree |= device.is_gpu() && device.parent.is_some();
        }
        sheet.events.extend(self.events.drain(..).filter(|(_, event)| !has_tree || event.rule.is_none()));
        for device in &self.devices {
            let device = &sheet.facts.pci[device.position];
            if has_tree && device.is_gpu() {
                let gpu = Gpu { id: GpuId::Bus(device.bus_id), bus_id: Some(device.bus_id), ..Gpu::default() };
                sheet.facts.add(device.origin.clone(), gpu);
            }
        }
    }
}

impl Lspci {
    fn current<'a>(&self, sheet: &'a mut Sheet) -> Option<&'a mut PciDevice> {
        sheet.facts.pci.get_mut(self.devices.last()?.position).map(|device| &mut device.fact)
    }

    fn acs(&mut self, line: &str, sheet: &mut Sheet) {
        let flags = line.rsplit("ACSCtl:").next().unwrap_or(line);
        let control = (0..).zip(ACS_BITS).filter(|(_, flag)| flags.contains(flag)).map(|(bit, _)| 1 << bit).sum();
        let device = self.current(sheet);
        let on_a_bridge = device.as_ref().is_none_or(|device| device.is_bridge());
        device.into_iter().for_each(|device| device.acs_control = Some(control));
        if control & ACS_REDIRECTS != 0 && on_a_bridge {
            let meaning = "a PCIe port redirects peer traffic to the CPU (ACS)";
            self.events.push((sheet.line, event(RuleId::AcsRedirect, Severity::Warn, meaning, line)));
        }
    }

    fn link_state(&mut self, line: &str, sheet: &mut Sheet) {
        let Some(now) = link(line).filter(|now| now.width > 0) else { return };
        let device = self.current(sheet).cloned();
        if let Some(device) = &device {
            sheet.add(PciState { bus_id: device.bus_id, link: Some(now), ..PciState::default() });
        }
        let (speed, width) = line.split_once("Width").unwrap_or_default();
        let narrow = width.contains("downgraded")
            || !width.contains("(ok)") && self.best_link.is_some_and(|best| now.width < best.width);
        let matters = device.as_ref().is_none_or(|device| device.is_gpu() || device.vendor == Some(MELLANOX));
        let subject = device.as_ref().filter(|device| device.is_gpu()).map(|gpu| Part::Gpu(GpuId::Bus(gpu.bus_id)));
        if narrow && matters {
            let meaning = format!("a PCIe link runs at x{}, below what its device allows", now.width);
            let degraded = event(RuleId::PcieDegraded, Severity::Warn, &meaning, line);
            self.events.push((sheet.line, LogEvent { subject, ..degraded }));
        } else if speed.contains("downgraded") && matters {
            let meaning = "an idle GPU lowers its PCIe speed to save power; only the speed under load counts";
            self.events.push((sheet.line, harmless(meaning, line)));
        }
    }
}

/// `1a:00.0 3D controller [0302]: NVIDIA Corporation GH100 (rev a1)`
fn header(line: &str) -> Option<PciDevice> {
    let (address, rest) = line.split_once(' ')?;
    let has_shape =
        matches!(address.as_bytes(), [.., b':', _, _, b'.', b'0'..=b'7']) && matches!(address.len(), 7 | 12 | 13);
    let bus_id: BusId = Some(address).filter(|_| has_shape)?.parse().ok()?;
    let (class, maker) = rest.split_once(": ")?;
    let vendor =
        [("NVIDIA", PciDevice::NVIDIA), ("Mellanox", MELLANOX)].into_iter().find(|(name, _)| maker.starts_with(name));
    let class = CLASSES.iter().find(|(name, _)| class.starts_with(name)).map(|&(_, class)| class);
    Some(PciDevice { bus_id, class, vendor: vendor.map(|(_, id)| id), ..PciDevice::default() })
}

/// `Speed 16GT/s (ok), Width x16 (ok)`
fn link(line: &str) -> Option<PcieLink> {
    let generation = PcieLink::generation_of(word_after(line, "Speed ")?)?;
    Some(PcieLink { generation, width: word_after(line, "Width x")?.parse().ok()? })
}
