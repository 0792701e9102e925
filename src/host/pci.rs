//! GPUs, NVSwitches, network adapters and the bridges above them, from `/sys/bus/pci`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{entries, read_number, read_trimmed};
use crate::model::{BusId, Moment, PciDevice, PciState, PcieLink, counter};

/// The devices that matter, each with its folder in sysfs.
#[derive(Default)]
pub struct Bus {
    devices: BTreeMap<BusId, (PciDevice, PathBuf)>,
}

impl Bus {
    /// `folder` is `/sys/bus/pci/devices`. Of the network adapters, only those at `adapters` are read.
    pub fn scan(folder: &Path, adapters: &[BusId]) -> Self {
        let mut bus = Self::default();
        for (name, link) in entries(folder) {
            let wanted = name.parse().is_ok_and(|id| adapters.contains(&id)) || is_always_read(&link);
            if let Some(path) = wanted.then(|| link.canonicalize().ok()).flatten() {
                bus.add_with_bridges(&path);
            }
        }
        bus
    }

    fn add_with_bridges(&mut self, path: &Path) {
        for (folder, bus_id) in path.ancestors().map_while(|folder| Some((folder, bus_id_of(folder)?))) {
            self.devices.entry(bus_id).or_insert_with(|| (read_device(folder, bus_id), folder.into()));
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = &PciDevice> {
        self.devices.values().map(|(device, _)| device)
    }

    pub fn device(&self, bus_id: BusId) -> Option<&PciDevice> {
        self.devices.get(&bus_id).map(|(device, _)| device)
    }

    /// Error counters are left out under load, where the sample must be quick.
    pub fn states(&self, moment: Moment) -> impl Iterator<Item = PciState> {
        self.devices.values().map(move |(device, folder)| PciState {
            bus_id: device.bus_id,
            moment,
            link: read_link(folder, "current"),
            counters: if moment == Moment::UnderLoad { BTreeMap::new() } else { error_totals(folder) },
        })
    }
}

/// The address that a device's real folder is named after.
pub fn bus_id_of(folder: &Path) -> Option<BusId> {
    folder.file_name()?.to_str()?.parse().ok()
}

/// A GPU, an NVSwitch, or the function through which a ConnectX-8 reaches its GPU.
fn is_always_read(folder: &Path) -> bool {
    const MELLANOX: u16 = 0x15b3;
    const DATA_DIRECT: u16 = 0x2100;
    match read_hex(folder, "vendor") {
        vendor @ Some(PciDevice::NVIDIA) => {
            let device = PciDevice { vendor, class: read_hex(folder, "class"), ..PciDevice::default() };
            device.is_gpu() || device.is_nvswitch()
        }
        Some(MELLANOX) => read_hex(folder, "device") == Some(DATA_DIRECT),
        _ => false,
    }
}

fn read_device(folder: &Path, bus_id: BusId) -> PciDevice {
    let mut device = PciDevice {
        bus_id,
        parent: folder.parent().and_then(bus_id_of),
        class: read_hex(folder, "class"),
        vendor: read_hex(folder, "vendor"),
        device: read_hex(folder, "device"),
        subsystem_vendor: read_hex(folder, "subsystem_vendor"),
        subsystem_device: read_hex(folder, "subsystem_device"),
        // -1, which means none, is not read as a number.
        numa_node: read_number(folder.join("numa_node")),
        max_link: read_link(folder, "max"),
        acs_control: None,
        iommu: read_trimmed(folder.join("iommu_group/type")),
        driver: fs::read_link(folder.join("driver")).ok().and_then(|to| Some(to.file_name()?.to_str()?.into())),
    };
    if device.is_bridge() {
        device.acs_control = acs_control(&folder.join("config"));
    }
    device
}

fn read_hex<T: TryFrom<u32>>(folder: &Path, name: &str) -> Option<T> {
    u32::from_str_radix(read_trimmed(folder.join(name))?.trim_start_matches("0x"), 16).ok()?.try_into().ok()
}

/// A device with no link has width 0; one that does not answer has all ones, which reads as 63 or 255.
fn read_link(folder: &Path, which: &str) -> Option<PcieLink> {
    let generation = PcieLink::generation_of(&read_trimmed(folder.join(format!("{which}_link_speed")))?)?;
    let width = read_number(folder.join(format!("{which}_link_width"))).filter(|width| (1..=32).contains(width))?;
    Some(PcieLink { generation, width })
}

fn error_totals(folder: &Path) -> BTreeMap<String, u64> {
    let total = |file: &str| {
        let text = read_trimmed(folder.join(file))?;
        text.lines().find(|line| line.starts_with("TOTAL_ERR_"))?.split_whitespace().nth(1)?.parse().ok()
    };
    let files = [
        (counter::AER_CORRECTABLE, "aer_dev_correctable"),
        (counter::AER_NONFATAL, "aer_dev_nonfatal"),
        (counter::AER_FATAL, "aer_dev_fatal"),
    ];
    files.into_iter().filter_map(|(name, file)| Some((name.into(), total(file)?))).collect()
}

/// Walks the extended capabilities a word at a time, since each word read is a slow bus access.
///
/// Without privilege the file ends after 64 bytes, which means unknown and not off.
fn acs_control(config: &Path) -> Option<u16> {
    const FIRST_CAPABILITY: u64 = 0x100;
    const ACS: u32 = 0x000d;
    const MAX_CAPABILITIES: usize = 480;
    let file = File::open(config).ok()?;
    let word = |offset| {
        let mut bytes = [0; 4];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| u32::from_le_bytes(bytes)).filter(|&word| word != u32::MAX)
    };
    if file.metadata().ok()?.len() == FIRST_CAPABILITY {
        // A conventional PCI bridge has no extended capabilities.
        return Some(0);
    }
    let mut offset = FIRST_CAPABILITY;
    for _ in 0..MAX_CAPABILITIES {
        let header = word(offset)?;
        if header & 0xffff == ACS {
            return Some((word(offset + 4)? >> 16) as u16);
        }
        offset = u64::from(header >> 20 & 0xffc);
        if offset < FIRST_CAPABILITY {
            return Some(0);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::sysroot::TestTree;

    #[test]
    fn a_gpu_is_found_with_its_bridges_and_nothing_else() {
        let tree = TestTree::empty();
        let port = "devices/pci0008:00/0008:00:01.0";
        let (gpu, audio) = (format!("{port}/0008:01:00.0"), format!("{port}/0008:01:00.1"));
        tree.write(port, &[("class", "0x060400"), ("max_link_speed", "Unknown"), ("max_link_width", "255")]);
        tree.write(&audio, &[("vendor", "0x10de"), ("class", "0x040300")]);
        tree.write(
            &gpu,
            &[
                ("vendor", "0x10de"),
                ("class", "0x030200"),
                ("numa_node", "-1"),
                ("current_link_speed", "8 GT/s"),
                ("current_link_width", "8"),
                ("iommu_group/type", "DMA-FQ"),
                ("aer_dev_correctable", "RxErr 1\nBadTLP 2\nTOTAL_ERR_COR 3"),
            ],
        );
        tree.link("bus/0008:01:00.0", &gpu);
        tree.link("bus/0008:01:00.1", &audio);
        let bus = Bus::scan(&tree.path("bus"), &[]);
        let [port, gpu] = bus.devices().collect::<Vec<_>>()[..] else { panic!("two devices") };
        assert_eq!((port.parent, port.max_link, port.acs_control), (None, None, None));
        assert_eq!((gpu.parent, gpu.numa_node, gpu.iommu.as_deref()), (Some(port.bus_id), None, Some("DMA-FQ")));
        let state = bus.states(Moment::Before).last().unwrap();
        assert_eq!(state.link, Some(PcieLink { generation: 3, width: 8 }));
        assert_eq!(state.counters, BTreeMap::from([(counter::AER_CORRECTABLE.into(), 3)]));
    }

    #[test]
    fn acs_is_unknown_unless_the_walk_ends_properly() {
        let read = |length: usize, words: &[(usize, u32)]| {
            let mut space = vec![0; 4096];
            words.iter().for_each(|&(at, word)| space[at..at + 4].copy_from_slice(&word.to_le_bytes()));
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, &space[..length]).unwrap();
            acs_control(file.path())
        };
        let redirecting = [(0x100, 0x1480_0001), (0x148, 0x0001_000d), (0x14c, 0x001d_005f)];
        assert_eq!(read(4096, &redirecting), Some(0x1d));
        assert_eq!(read(64, &redirecting), None);
        assert_eq!(read(4096, &[(0x100, 0x0001_0001)]), Some(0));
        assert_eq!(read(4096, &[(0x100, 0x1000_0001)]), None, "a loop");
        assert_eq!(read(4096, &[(0x100, u32::MAX)]), None, "a device that does not answer");
    }
}
