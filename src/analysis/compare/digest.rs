//! Reduces a node to what is worth comparing, and tells how two such digests differ in software.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::figures;
use crate::model::{
    Bundle, Change, Digest, Fault, Finding, Gpu, GpuDigest, Library, Node, Part, Request, Summary, TopologyFile,
};

pub const DRIVER: &str = "driver";
/// Starts the name of a change of GPU.
pub const GPU: &str = "GPU ";
pub const TOPOLOGY_FILE: &str = "topology file";
pub const NETWORK: &str = "NCCL's network";
const WITHOUT_GDR: &str = " without GPUDirect RDMA";
const COMMAND_LINE: &str = "kernel command line";
pub const UNSET: &str = "(unset)";

pub fn of(node: &Node, request: &Request) -> Digest {
    let facts = &node.facts;
    let answers = |gpu: &Gpu| gpu.error.is_none() && facts.states_of(gpu.id).all(|state| state.error.is_none());
    let gpus = node.chosen_gpus(request).into_iter().filter(|gpu| answers(gpu));
    let ports: BTreeMap<_, _> = facts.nics.iter().map(|nic| (format!("{}:{}", nic.name, nic.port), nic)).collect();
    let spare_ports = node.summary.iter().flat_map(|summary| summary.spare_ports.clone());
    let settings = facts.settings.iter().filter(|setting| !setting.shadowed);
    let settings_read = !facts.settings.is_empty() || !facts.resource_limits.is_empty() || !facts.system.is_empty();
    Digest {
        name: node.name.clone(),
        summarised: node.summary.as_ref().is_some_and(|summary| summary.figures.is_none()),
        gpus: gpus.map(|gpu| of_gpu(node, gpu)).collect(),
        ports_up: ports
            .into_iter()
            .filter(|(_, nic)| nic.up == Some(true))
            .map(|(port, nic)| (port, nic.rate_gbit_s))
            .chain(spare_ports.filter(|(_, rate)| rate.is_some()))
            .collect(),
        software: software(node),
        settings: settings_read
            .then(|| settings.map(|setting| (setting.name.clone(), setting.value.clone())).collect()),
        figures: figures::of_node(node),
        figure_tables: Vec::new(),
    }
}

/// Adds the network that NCCL chose. No figure of one node depends on it, but every job across nodes does.
pub fn with_network(node: &Node, request: &Request) -> Digest {
    let mut digest = of(node, request);
    let chosen = node.facts.transports.iter().find_map(|transport| {
        let lacks_gdr = !transport.uses_sockets() && !transport.without_gdr.is_empty();
        Some(format!("{}{}", transport.network.as_ref()?, if lacks_gdr { WITHOUT_GDR } else { "" }))
    });
    digest.software.extend(chosen.or_else(|| kept(node, NETWORK)).map(|network| (NETWORK.into(), network)));
    digest
}

/// What a summary holds in place of the facts.
fn kept(node: &Node, what: &str) -> Option<String> {
    node.summary.as_ref()?.software.get(what).cloned()
}

/// Redaction may change a topology file's text, and cannot change the checksum that a summary holds of it.
pub fn can_compare_topology_files(bundle: &Bundle) -> bool {
    bundle.redacted.is_none() || bundle.nodes.iter().all(|node| kept(node, TOPOLOGY_FILE).is_none())
}

/// Whether NCCL has lost RDMA, or GPUDirect RDMA.
pub fn slows_the_network(change: &Change) -> bool {
    let slowness = |network: &str| (network.eq_ignore_ascii_case("socket"), network.ends_with(WITHOUT_GDR));
    change.what == NETWORK && slowness(&change.found) > slowness(&change.usual)
}

/// The part that stands for what changed. `None` for a GPU that was swapped, which is no software.
pub fn software_part(change: &Change) -> Option<Part> {
    match change.what.as_str() {
        DRIVER | Library::CUDA | Library::NVML => Some(Part::Driver),
        what if what.starts_with(GPU) => None,
        _ => Some(Part::Config),
    }
}

pub fn fault(finding: &Finding) -> Fault {
    let Finding { rule, severity, subjects, message, action, .. } = finding.clone();
    Fault { rule, severity, subjects, message, action }
}

pub fn of_gpu(node: &Node, gpu: &Gpu) -> GpuDigest {
    let facts = &node.facts;
    let place = facts.gpus.iter().position(|it| it.id == gpu.id);
    let kept = |counts: fn(&Summary) -> &[Option<u32>]| *counts(node.summary.as_ref()?).get(place?)?;
    let links = facts.states_of(gpu.id).rev().map(|state| &state.links).find(|links| !links.is_empty());
    GpuDigest {
        id: gpu.id,
        name: gpu.name.clone(),
        uuid: gpu.uuid.clone(),
        bus_id: gpu.bus_id,
        nvlinks_up: links
            .map(|links| links.iter().filter(|link| link.is_up()).count() as u32)
            .or(kept(|it| &it.nvlinks_up)),
        // A link may narrow while it is idle.
        pcie_lanes: facts
            .states_of(gpu.id)
            .filter_map(|state| Some(state.pcie?.width))
            .max()
            .or(kept(|it| &it.pcie_lanes)),
    }
}

fn software(node: &Node) -> BTreeMap<String, String> {
    let facts = &node.facts;
    let system = facts.system.first();
    let distinct = |values: BTreeSet<&String>| (!values.is_empty()).then(|| values.iter().join(" and "));
    let libraries = facts.libraries.iter().map(|library| {
        let known = [&library.version, &library.path].into_iter().flatten().join(" at ");
        (library.name.as_str(), Some(known).filter(|known| !known.is_empty()))
    });
    let command_line = system.and_then(|system| system.kernel_command_line.as_deref());
    let versions = [
        (DRIVER, facts.driver.iter().find_map(|driver| driver.version.clone())),
        ("VBIOS", distinct(facts.gpus.iter().filter_map(|gpu| gpu.vbios.as_ref()).collect())),
        ("NIC firmware", distinct(facts.nics.iter().filter_map(|nic| nic.firmware.as_ref()).collect())),
        ("BIOS", system.and_then(|system| system.bios.clone())),
        ("OS", system.and_then(|system| system.os.clone())),
        ("kernel", system.and_then(|system| system.kernel.clone())),
        (
            TOPOLOGY_FILE,
            facts.topology_files.last().map(|file| topology_file(file)).or_else(|| kept(node, TOPOLOGY_FILE)),
        ),
        (COMMAND_LINE, command_line.map(without_identity)),
    ];
    versions.into_iter().chain(libraries).filter_map(|(what, value)| Some((what.into(), value?))).collect()
}

fn topology_file(file: &TopologyFile) -> String {
    let Some(text) = &file.text else {
        return if file.unread.is_some() { format!("{}, unread", file.path) } else { UNSET.into() };
    };
    format!("{}, CRC-32 {:08x}", file.path, crate::text::checksum(text.as_bytes()))
}

/// Leaves out the words that say which machine this is and where it boots from.
fn without_identity(command_line: &str) -> String {
    const NAMES: [&str; 9] =
        ["BOOT_IMAGE", "BOOTIF", "initrd", "root", "resume", "ip", "hostname", "systemd.machine_id", "ds"];
    let identifies = |word: &str| {
        word.split_once('=').is_some_and(|(name, _)| NAMES.contains(&name) || name.to_lowercase().ends_with("uuid"))
    };
    command_line.split_whitespace().filter(|word| !identifies(word)).join(" ")
}

/// Lists the differences. The driver comes first, since it explains changes in the libraries.
pub fn changes(usual: &Digest, found: &Digest) -> Vec<Change> {
    let versions = usual.software.iter().filter_map(|(what, old)| change(what, old, found.software.get(what)?));
    let mut changes = versions.sorted_by_key(|change| change.what != DRIVER).collect_vec();
    if let (Some(usual), Some(found)) = (&usual.settings, &found.settings) {
        for name in usual.keys().merge(found.keys()).dedup() {
            let [old, new] = [usual, found].map(|settings| settings.get(name).map_or(UNSET, String::as_str));
            changes.extend(change(name, old, new));
        }
    }
    changes
}

fn change(what: &str, usual: &str, found: &str) -> Option<Change> {
    let only_in = |one: &str, other: &str| {
        let other: BTreeSet<_> = other.split(' ').collect();
        let words = one.split(' ').filter(|word| !other.contains(word)).join(" ");
        if words.is_empty() { UNSET.into() } else { words }
    };
    let (usual, found) = match what {
        COMMAND_LINE => (only_in(usual, found), only_in(found, usual)),
        _ => (usual.into(), found.into()),
    };
    (usual != found).then(|| Change { what: what.into(), usual, found })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_differs_only_in_the_words_that_matter() {
        let [old, same, new] =
            ["root=UUID=1 quiet iommu=pt", "root=UUID=2 iommu=pt quiet", "root=UUID=1 quiet"].map(without_identity);
        assert_eq!(change(COMMAND_LINE, &old, &same), None);
        let change = change(COMMAND_LINE, &old, &new).unwrap();
        assert_eq!((&*change.usual, &*change.found), ("iommu=pt", UNSET));
    }
}
