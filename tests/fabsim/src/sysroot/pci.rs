//! `/sys/devices/pci*` and `/sys/bus/pci`.

use std::{fs, io};

use super::product_data;
use super::tree::{Tree, replace};
use crate::node::{Node, PciDevice, Role, speed_text};
use crate::spec::Kind;

const UNCORRECTABLE_ERRORS: &str = "Undefined 0\nDLP 0\nSDES 0\nTLP 0\nFCP 0\nCmpltTO 0\nCmpltAbrt 0\nUnxCmplt 0\nRxOF 0\n\
    MalfTLP 0\nECRC 0\nUnsupReq 0\nACSViol 0\nUncorrIntErr 0\nBlockedTLP 0\nAtomicOpBlocked 0\nTLPBlockedErr 0\nPoisonTLPBlocked 0\n";

pub fn folder(node: &Node, device: usize) -> String {
    let PciDevice { id, parent, .. } = node.pci[device];
    match parent {
        Some(parent) => format!("{}/{id}", folder(node, parent)),
        None => format!("/sys/devices/pci{:04x}:{:02x}/{id}", id.domain, id.bus),
    }
}

pub fn write(node: &Node, tree: &mut Tree) -> io::Result<()> {
    for path in ["/sys/bus/pci/devices", "/sys/kernel/iommu_groups", "/sys/class/iommu"] {
        tree.folder(path)?;
    }
    let cpus = node.machine.cpu_count();
    let everywhere = crate::spec::CpuList { text: format!("0-{}", cpus - 1), cpus: (0..cpus).collect() };
    let cpu_lists: Vec<_> =
        node.machine.cpu.numa.iter().chain([&everywhere]).map(|list| (&list.text, list.map(cpus))).collect();
    for (index, device) in node.pci.iter().enumerate() {
        let path = folder(node, index);
        let link = node.pci.iter().find(|child| device.is_port() && child.parent == Some(index)).unwrap_or(device);
        let [vendor, id, subsystem_vendor, subsystem] = device.ids.map(|id| format!("{id:#06x}"));
        let (cpu_list, cpu_map) = &cpu_lists[device.numa.unwrap_or(cpu_lists.len() - 1)];
        tree.attributes(
            &path,
            &[
                ("class", &format!("{:#08x}", device.class)),
                ("vendor", &vendor),
                ("device", &id),
                ("subsystem_vendor", &subsystem_vendor),
                ("subsystem_device", &subsystem),
                ("numa_node", &device.numa.map_or(-1, |numa| numa as i32)),
                ("local_cpulist", cpu_list),
                ("local_cpus", cpu_map),
                ("max_link_speed", &speed_text(device.max_generation)),
                ("max_link_width", &device.max_width),
                ("current_link_speed", &speed_text(link.generation)),
                ("current_link_width", &link.width),
            ],
        )?;
        tree.symlink(&format!("/sys/bus/pci/devices/{}", device.id), &path)?;
        let readable = if node.scenario.unprivileged { 64 } else { 4096 };
        tree.file(&format!("{path}/config"), &config_space(node, index)[..readable])?;
        if let Some(driver) = driver(node, device) {
            tree.folder(&format!("/sys/bus/pci/drivers/{driver}"))?;
            tree.symlink(&format!("{path}/driver"), &format!("/sys/bus/pci/drivers/{driver}"))?;
        }
        if !node.machine.server.vm {
            let errors = gpu_at(node, index).map_or(0, |gpu| node.errors(Kind::PcieErrors, gpu, |_| true));
            tree.file(&format!("{path}/aer_dev_correctable"), correctable_errors(errors))?;
            tree.file(&format!("{path}/aer_dev_nonfatal"), format!("{UNCORRECTABLE_ERRORS}TOTAL_ERR_NONFATAL 0\n"))?;
            tree.file(&format!("{path}/aer_dev_fatal"), format!("{UNCORRECTABLE_ERRORS}TOTAL_ERR_FATAL 0\n"))?;
        }
        if !node.machine.server.vm || node.has(Kind::Iommu) {
            let group = format!("/sys/kernel/iommu_groups/{index}");
            let translated = node
                .faults(Kind::Iommu)
                .any(|fault| gpu_at(node, index).map_or(fault.hits_nic(""), |gpu| fault.targets().has(gpu)));
            tree.attributes(&group, &[("type", &if translated { "DMA-FQ" } else { "identity" })])?;
            tree.symlink(&format!("{path}/iommu_group"), &group)?;
        }
    }
    for port in node.ports.iter().filter(|_| !node.scenario.unprivileged) {
        tree.file(&format!("{}/vpd", folder(node, port.pci)), product_data::bytes(node, port))?;
    }
    Ok(())
}

fn gpu_at(node: &Node, device: usize) -> Option<usize> {
    node.gpus.iter().position(|gpu| gpu.pci == device)
}

fn driver(node: &Node, device: &PciDevice) -> Option<&'static str> {
    match device.role {
        Role::Gpu | Role::NvSwitch if node.has(Kind::NoDriver) => None,
        Role::Gpu => Some("nvidia"),
        Role::NvSwitch => Some("nvidia-nvswitch"),
        Role::Nic => Some(if device.ids[0] == 0x15b3 { "mlx5_core" } else { "cxi_ss1" }),
        Role::DataDirect => Some("mlx5_ib"),
        _ => Some("pcieport"),
    }
}

fn correctable_errors(count: u64) -> String {
    let timeouts = count / 4;
    let bad = count - timeouts;
    format!(
        "RxErr 0\nBadTLP {bad}\nBadDLLP 0\nRollover 0\nTimeout {timeouts}\nNonFatalErr 0\nCorrIntErr 0\nHeaderOF 0\nTOTAL_ERR_COR {count}\n"
    )
}

fn config_space(node: &Node, index: usize) -> Vec<u8> {
    const AER: u32 = 0x0001;
    const ACS: u32 = 0x000d;
    /// Source validation, request and completion redirect, upstream forwarding.
    const REDIRECTING: u32 = 0x1d;
    let device = &node.pci[index];
    let mut space = vec![0; 4096];
    let mut set = |offset: usize, word: u32| space[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
    let port_type = match device.role {
        Role::RootPort => 4,
        Role::SwitchUpstream => 5,
        Role::SwitchDownstream => 6,
        _ => 0,
    };
    set(0x00, u32::from(device.ids[1]) << 16 | u32::from(device.ids[0]));
    set(0x04, 0x0010_0406);
    set(0x08, device.class << 8 | 1);
    set(0x0c, u32::from(port_type != 0) << 16);
    set(0x34, 0x60);
    set(0x60, (port_type << 4 | 2) << 16 | 0x10);
    set(0x6c, u32::from(device.max_width) << 4 | u32::from(device.max_generation));
    set(0x100, if device.is_port() { 0x148 << 20 } else { 0 } | 1 << 16 | AER);
    if device.is_port() {
        let serves = |gpu: usize| device.parent.is_some() && node.switch_above(node.gpus[gpu].pci) == device.parent;
        let redirects = (0..node.gpus.len()).any(|gpu| serves(gpu) && node.gpu_has(gpu, Kind::Acs));
        // The kernel leaves ACS on at root ports, where it harms nothing.
        let control = if redirects || device.role == Role::RootPort { REDIRECTING } else { 0 };
        set(0x148, 1 << 16 | ACS);
        set(0x14c, control << 16 | 0x5f);
    }
    space
}

pub fn refresh_pcie_errors(node: &Node, gpu: usize) -> io::Result<()> {
    if node.machine.server.vm {
        return Ok(());
    }
    let path = node.file(&folder(node, node.gpus[gpu].pci)).join("aer_dev_correctable");
    replace(&path, &correctable_errors(node.errors(Kind::PcieErrors, gpu, |_| true)))
}

pub fn refresh_link_speed(node: &Node, gpu: usize) -> io::Result<()> {
    if node.machine.gpu.idle_pcie_gen.is_none() {
        return Ok(());
    }
    // Without the lock, the launcher could write an idle speed that it read just before a context appeared.
    let lock = fs::File::open(node.sysroot())?;
    lock.lock()?;
    let speed = format!("{}\n", speed_text(node.current_generation(gpu)));
    for end in [node.gpus[gpu].pci].into_iter().chain(node.gpu_device(gpu).parent) {
        let path = node.file(&folder(node, end)).join("current_link_speed");
        if fs::read_to_string(&path)? != speed {
            replace(&path, &speed)?;
        }
    }
    Ok(())
}
