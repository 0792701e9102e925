//! The server, its CPUs and its operating system.

use std::fmt::Write;
use std::io;

use super::Tree;
use crate::node::Node;
use crate::spec::{Kind, mix};

pub fn shm_bytes(node: &Node) -> u64 {
    node.limits().shm_bytes.unwrap_or(node.machine.cpu.memory_gib << 29)
}

pub fn write(node: &Node, tree: &mut Tree) -> io::Result<()> {
    let (server, cpu, cpus) = (&node.machine.server, &node.machine.cpu, node.machine.cpu_count());
    tree.attributes(
        "/sys/class/dmi/id",
        &[
            ("sys_vendor", &server.vendor),
            ("product_name", &server.product),
            ("board_vendor", &server.vendor),
            ("board_name", &server.product),
            ("bios_vendor", &server.vendor),
            ("bios_version", &server.bios),
            ("bios_date", &"03/18/2025"),
        ],
    )?;
    for (kind, (name, prefix)) in (0..).zip([("product_serial", "S"), ("chassis_serial", "C"), ("board_serial", "B")]) {
        let serial = format!("{prefix}{:012X}", mix(&[node.host.into(), kind, 0xd31]) >> 16);
        tree.attributes("/sys/class/dmi/id", &[(name, &serial)])?;
    }
    let numa_nodes = if cpu.numa.len() == 1 { "0".into() } else { format!("0-{}", cpu.numa.len() - 1) };
    tree.attributes(
        "/sys/devices/system/node",
        &[("online", &numa_nodes), ("has_memory", &numa_nodes), ("has_cpu", &numa_nodes)],
    )?;
    tree.attributes("/sys/devices/system/cpu", &[("online", &format!("0-{}", cpus - 1))])?;
    let mut sockets = vec![0; cpus];
    for (numa, list) in cpu.numa.iter().enumerate() {
        tree.attributes(
            &format!("/sys/devices/system/node/node{numa}"),
            &[("cpulist", &list.text), ("cpumap", &list.map(cpus))],
        )?;
        list.cpus.iter().for_each(|&cpu| sockets[cpu] = node.socket(numa));
    }
    let iommu = match (node.has(Kind::Iommu), server.vm) {
        (true, _) if cpu.vendor == "GenuineIntel" => " intel_iommu=on",
        (false, false) => " iommu=pt",
        _ => "",
    };
    let total_kb = cpu.memory_gib << 20;
    let free_kb = total_kb / 10 * 9;
    tree.attributes(
        "/proc",
        &[
            ("cpuinfo", &cpuinfo(node, &sockets)),
            ("cmdline", &format!("BOOT_IMAGE=/boot/vmlinuz-{} root=/dev/sda2 ro{iommu}", server.kernel)),
            (
                "meminfo",
                &format!("MemTotal:       {total_kb} kB\nMemFree:        {free_kb} kB\nMemAvailable:   {free_kb} kB"),
            ),
        ],
    )?;
    tree.attributes(
        "/proc/sys/kernel",
        &[("osrelease", &server.kernel), ("hostname", &node.name()), ("numa_balancing", &0)],
    )?;
    tree.attributes("/proc/sys/kernel/random", &[("boot_id", &node.boot_id())])?;
    let release = &server.ubuntu;
    let os = format!(
        "PRETTY_NAME=\"Ubuntu {release} LTS\"\nNAME=\"Ubuntu\"\nVERSION_ID=\"{release}\"\nID=ubuntu\nID_LIKE=debian"
    );
    tree.attributes("/etc", &[("os-release", &os), ("hostname", &node.name())])?;
    tree.folder("/dev/shm")?;
    tree.folder("/var/run")
}

fn cpuinfo(node: &Node, sockets: &[usize]) -> String {
    let cpu = &node.machine.cpu;
    let hypervisor = if node.machine.server.vm { " hypervisor" } else { "" };
    let mut text = String::new();
    for (number, socket) in sockets.iter().enumerate() {
        let _ = match node.machine.is_arm() {
            true => writeln!(
                text,
                "processor\t: {number}\nFeatures\t: fp asimd aes sve sve2\nCPU implementer\t: 0x41\nCPU architecture: {}\nCPU part\t: {:#x}\n",
                cpu.family, cpu.model
            ),
            false => writeln!(
                text,
                "processor\t: {number}\nvendor_id\t: {}\ncpu family\t: {}\nmodel\t\t: {}\nmodel name\t: {}\nphysical id\t: {socket}\n\
                 flags\t\t: fpu tsc msr sse sse2 avx avx2{hypervisor}\n",
                cpu.vendor, cpu.family, cpu.model, cpu.name
            ),
        };
    }
    text
}
