//! The server, its CPUs and its operating system.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use super::{entries, read_trimmed, system_path};
use crate::model::{NumaNode, System};

pub fn boot_id() -> Option<String> {
    super::read_trimmed(super::system_path("/proc/sys/kernel/random/boot_id"))
}

pub fn read() -> System {
    let text = |path| read_trimmed(system_path(path));
    let (vendor, product) = (text("/sys/class/dmi/id/sys_vendor"), text("/sys/class/dmi/id/product_name"));
    let cpu = File::open(system_path("/proc/cpuinfo")).map(|file| first_cpu(BufReader::new(file))).unwrap_or_default();
    let is_arm = cpu.contains_key("CPU implementer");
    System {
        virtual_machine: is_virtual(cpu.get("flags"), vendor.as_deref(), product.as_deref()),
        vendor,
        product,
        bios: text("/sys/class/dmi/id/bios_version"),
        cpu: cpu.get("model name").cloned().or_else(|| Some(format!("Arm part {}", cpu.get("CPU part")?))),
        cpu_vendor: cpu.get("vendor_id").cloned().or(is_arm.then(|| "ARM".into())),
        arch: Some(if is_arm { "aarch64" } else { std::env::consts::ARCH }.into()),
        os: text("/etc/os-release").and_then(|release| pretty_name(&release)),
        kernel: text("/proc/sys/kernel/osrelease"),
        kernel_command_line: text("/proc/cmdline").map(|line| relevant_parameters(&line)),
        uptime_s: uptime_s(),
        boot_id: boot_id(),
        numa_nodes: numa_nodes(),
        cpus_allowed: super::cpus::allowed(),
        ..System::default()
    }
}

pub fn uptime_s() -> Option<f64> {
    read_trimmed(system_path("/proc/uptime"))?.split_whitespace().next()?.parse().ok()
}

/// Stops after one CPU: the kernel takes tens of milliseconds to describe hundreds.
fn first_cpu(cpuinfo: impl BufRead) -> HashMap<String, String> {
    let field = |line: String| line.split_once(':').map(|(name, value)| (name.trim().into(), value.trim().into()));
    cpuinfo.lines().map_while(Result::ok).map_while(field).collect()
}

/// Only x86 has a CPU flag for it. Elsewhere the firmware's name for the machine tells.
fn is_virtual(cpu_flags: Option<&String>, vendor: Option<&str>, product: Option<&str>) -> Option<bool> {
    const HYPERVISORS: [&str; 6] = ["QEMU", "KVM", "VMware", "Virtual Machine", "OpenStack", "Compute Engine"];
    if let Some(flags) = cpu_flags {
        return Some(flags.split_whitespace().any(|flag| flag == "hypervisor"));
    }
    let name = format!("{} {}", vendor?, product?);
    let is_ec2_vm = name.contains("EC2") && !name.contains("metal");
    Some(is_ec2_vm || HYPERVISORS.iter().any(|hypervisor| name.contains(hypervisor)))
}

fn pretty_name(os_release: &str) -> Option<String> {
    Some(os_release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?.trim_matches(['"', '\'']).into())
}

/// The rest can hold provisioning tokens and addresses, and differs between identical nodes.
fn relevant_parameters(command_line: &str) -> String {
    const TOPICS: [&str; 12] =
        ["iommu", "smmu", "pci", "acs", "numa", "nvidia", "nouveau", "huge", "idle", "mitigations", "kaslr", "swiotlb"];
    let is_relevant = |parameter: &&str| {
        let name = parameter.split('=').next().unwrap_or_default();
        TOPICS.iter().any(|topic| name.contains(topic))
    };
    command_line.split_whitespace().filter(is_relevant).collect::<Vec<_>>().join(" ")
}

fn numa_nodes() -> Vec<NumaNode> {
    let node = |(name, folder): (String, std::path::PathBuf)| {
        let id = name.strip_prefix("node")?.parse().ok()?;
        Some(NumaNode { id, cpus: read_trimmed(folder.join("cpulist")).unwrap_or_default() })
    };
    let mut nodes: Vec<_> = entries(system_path("/sys/devices/system/node")).into_iter().filter_map(node).collect();
    nodes.sort_by_key(|node| node.id);
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_cpu_is_read() {
        let cpu =
            first_cpu("processor\t: 0\nmodel name\t: Xeon: fast\npower management:\n\nprocessor\t: 1\n".as_bytes());
        assert_eq!((&cpu["processor"][..], &cpu["model name"][..]), ("0", "Xeon: fast"));
    }

    #[test]
    fn a_virtual_machine_is_known_by_its_flag_or_its_name() {
        assert_eq!(is_virtual(Some(&"fpu hypervisor".into()), None, None), Some(true));
        assert_eq!(is_virtual(Some(&"fpu".into()), Some("Amazon EC2"), Some("g4dn.metal")), Some(false));
        assert_eq!(is_virtual(None, Some("QEMU"), Some("Standard PC")), Some(true));
        assert_eq!(is_virtual(None, Some("Supermicro"), Some("ARS-111GL")), Some(false));
        assert_eq!(is_virtual(None, None, None), None);
    }

    #[test]
    fn the_kernel_command_line_keeps_only_what_bears_on_the_fabric() {
        let line = "root=UUID=1f intel_iommu=on token=secret-pci pci=realloc=off ro";
        assert_eq!(relevant_parameters(line), "intel_iommu=on pci=realloc=off");
    }
}
