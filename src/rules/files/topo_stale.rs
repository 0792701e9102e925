use itertools::Itertools;

use super::comparison::{FileAndMachine, Mark};
use super::{NO_MACHINE, ports_in_use, some_of, vf_merging};
use crate::model::{Action, BusId, CpuSet, Facts, Finding, GpuId, Nic, Part, PciTree, Role, RuleId, Severity};
use crate::parse::topology::{self, Dialect, Element};
use crate::rules::run::run_incomplete;
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::TopoStale,
    summary: "The topology file does not match the machine",
    explanation: "NCCL finds each GPU and adapter in the file by its bus id. It drops entries that match nothing and \
        places unlisted devices by what sysfs shows, both without a message. A file for another instance type or an \
        older hypervisor therefore loads, and jobs across nodes lose GPUDirect RDMA or pair GPUs with distant adapters. \
        NCCL also zeroes part of an adapter's bus id before it looks, unless NCCL_IB_MERGE_VFS=0.",
    next_steps: &[
        "Get the provider's current file for this instance type, or write one with `fabcheck topo generate`.",
        "Compare the two with `fabcheck topo show FILE` and `fabcheck topo show`.",
    ],
    action: Action::FixConfig,
    checks: &[Check { name: "topo-match", run }],
};

pub fn shows_gpus(facts: &Facts) -> bool {
    facts.gpus.iter().any(|gpu| gpu.bus_id.is_some()) || facts.pci.iter().any(|device| device.is_gpu())
}

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let facts = scope.facts;
    if let Some(why) = facts.why_unavailable(NO_MACHINE) {
        let finding = run_incomplete::RULE.finding(Severity::Inconclusive, format!("the file was not compared: {why}"));
        findings.push(finding.only_step("Run this on the GPU node, or pass a bundle from `fabcheck probe` there."));
        return CheckOutcome::Skipped(why.into());
    }
    let Some(file) = facts.topology_files.last().filter(|_| shows_gpus(facts)) else { return CheckOutcome::Unlisted };
    let lint = topology::lint(file, Dialect(facts.nccl_version())).ok();
    let Some(document) = lint.map(|lint| lint.document).filter(|document| !document.elements.is_empty()) else {
        return CheckOutcome::Unlisted;
    };
    let (machine, ports) = (PciTree::of(facts), ports_in_use(facts));
    let both = FileAndMachine { facts, path: &file.path, document: &document, machine, ports };
    let found = [devices, other_devices, numa, switches, names, vf_merging::finding].map(|find| find(&both));
    let of_the_machine = scope.node.is_live().then(|| scope.cite(&file.origin));
    findings.extend(found.into_iter().flatten().map(|one| one.about([Part::Config]).citing(of_the_machine.clone())));

    let listed = both.entries().filter(|(_, pci)| document.role(pci) != Role::Switch).collect_vec();
    let here = listed.iter().filter(|&&(id, _)| both.role_here(id).is_some()).count();
    CheckOutcome::Seen(format!("{here} of {} in the file seen on this machine", plural(listed.len(), "device")))
}

/// Devices that only the file has, and those that only the machine has. One cause usually gives both.
fn devices(both: &FileAndMachine) -> Option<Finding> {
    let matched = |role| both.entries().any(|(id, _)| both.role_here(id) == Some(role));
    let matches_nothing = !matched(Role::Gpu) && !matched(Role::Nic);
    // A file may leave a whole kind to detection, where sysfs shows the switches.
    let gpus_count = matches_nothing || matched(Role::Gpu) || both.machine.is_flat();
    let machine = both.machine.leaves();
    let gpus = machine.iter().map(|leaf| leaf.device).filter(|device| device.role == Role::Gpu && gpus_count);
    let gpus = gpus.filter_map(|gpu| Some((gpu.name.as_str(), gpu.bus_id.filter(|&id| both.entry(id).is_none())?)));
    let nics = unlisted_nics(both);
    let unlisted = gpus.chain(nics.iter().copied()).map(|(name, id)| format!("{name} ({id})")).collect_vec();

    // Only RDMA adapters are seen, and a container may hide even those.
    let is_rdma = |pci: &Element| pci.number("vendor") == Some(0x15b3) || pci.number("class") == Some(0x020700);
    let is_missed = |pci: &Element| match both.document.role(pci) {
        Role::Gpu => true,
        Role::Nic => !nics.is_empty() || !both.facts.nics.is_empty() && is_rdma(pci),
        Role::Other => !unlisted.is_empty(),
        Role::Switch => false,
    };
    let absent = both.entries().filter(|&(id, pci)| both.role_here(id).is_none() && is_missed(pci)).collect_vec();

    let parts = [
        (!absent.is_empty()).then(|| format!("lists {} that this machine lacks", plural(absent.len(), "device"))),
        (!unlisted.is_empty()).then(|| format!("omits {} of this machine", plural(unlisted.len(), "device"))),
    ];
    let message = format!("{} {}", both.path, parts.iter().flatten().join(", and "));
    let mut marks = absent.iter().map(|(_, pci)| (pci.span_of("busid"), "not on this machine".into())).collect_vec();
    if let Some((system, first)) = both.document.elements.first().zip(unlisted.first()).filter(|_| marks.is_empty()) {
        marks.push((system.span.clone(), format!("{first} is nowhere in here")));
    }
    let mut finding = both.warn(message, marks)?;
    if !absent.is_empty() {
        finding = finding.detail(format!("only in the file: {}", some_of(absent.iter().map(|(id, _)| id))));
    }
    if !unlisted.is_empty() {
        finding = finding.detail(format!("only on the machine: {}", some_of(&unlisted)));
    }
    Some(finding)
}

/// Adapters of a kind that the file leaves out altogether are taken to be for storage or the front end.
fn unlisted_nics<'a>(both: &FileAndMachine<'a>) -> Vec<(&'a str, BusId)> {
    let is_listed = |nic: &Nic| {
        let ids = nic.bus_id.into_iter().flat_map(|id| [id, BusId { function: 0, ..id }]);
        both.net(&nic.name).is_some() || ids.into_iter().any(|id| both.entry(id).is_some())
    };
    let listed_kinds = both.facts.nics.iter().filter(|nic| is_listed(nic)).map(|nic| nic.kind).collect_vec();
    let lists_nics = both.entries().any(|(_, pci)| both.document.role(pci) == Role::Nic);
    let counts = |nic: &Nic| match listed_kinds[..] {
        [] => lists_nics || both.machine.is_flat(),
        _ => listed_kinds.contains(&nic.kind),
    };
    let unlisted = both.ports.iter().filter(|nic| counts(nic) && !is_listed(nic));
    unlisted.filter_map(|nic| Some((nic.name.as_str(), nic.bus_id?))).unique().collect()
}

/// Bus ids that match, but belong to something else here.
fn other_devices(both: &FileAndMachine) -> Option<Finding> {
    let mark = |(id, pci): (BusId, &Element)| {
        let device = both.facts.pci_device(id).and_then(|device| device.device);
        match (both.document.role(pci), both.role_here(id)?) {
            (Role::Nic | Role::Switch, Role::Gpu) => Some((pci.span_of("busid"), "this is a GPU here".into())),
            (Role::Gpu | Role::Switch, Role::Nic) => Some((pci.span_of("busid"), "this is a NIC here".into())),
            (Role::Gpu | Role::Nic, Role::Switch) => Some((pci.span_of("busid"), "this is a bridge here".into())),
            (Role::Gpu, Role::Gpu) if pci.number::<u16>("device").filter(|&id| id % 0xffff != 0)? != device? => {
                let name = both.facts.gpu(GpuId::Bus(id)).and_then(|gpu| gpu.name.as_deref()).unwrap_or("a GPU");
                Some((pci.span_of("device"), format!("the machine has {name}, device {:#06x}", device?)))
            }
            _ => None,
        }
    };
    let marks = both.entries().filter_map(mark).collect_vec();
    both.warn(format!("{} describes other hardware at {}", both.path, plural(marks.len(), "bus id")), marks)
}

fn numa(both: &FileAndMachine) -> Option<Finding> {
    let nodes = both.facts.system.iter().flat_map(|system| &system.numa_nodes).collect_vec();
    // A VM that puts every device on one node is what the file is there to correct.
    let knows_places = !both.facts.in_virtual_machine() || both.machine.roots.len() > 1;
    let leaves = both.machine.leaves();
    let misplaced = leaves.iter().filter(|_| knows_places).filter_map(|leaf| {
        let (pci, here) = (both.entry(leaf.device.bus_id?)?, leaf.root.numa_node?);
        let written: i64 = both.document.ancestors(pci).find(|above| above.name == "cpu")?.number("numaid")?;
        let label = format!("{} is on NUMA node {here}, not {written}", leaf.device.name);
        (written != i64::from(here)).then(|| (pci.span_of("busid"), label))
    });
    let misbound = both.document.named("cpu").filter_map(|cpu| {
        let node = nodes.iter().find(|node| Some(node.id) == cpu.number("numaid"))?;
        let (written, here) = (CpuSet::from_mask(cpu.get("affinity")?)?, CpuSet::from_list(&node.cpus)?);
        let label = format!("these are CPUs {written}, and node {} has {here}", node.id);
        (!written.is_empty() && written.is_disjoint(&here)).then(|| (cpu.span_of("affinity"), label))
    });
    let marks: Vec<Mark> = misplaced.chain(misbound).collect();
    both.warn(format!("{} has the wrong NUMA node in {}", both.path, plural(marks.len(), "place")), marks)
}

/// GPUs that share a switch with an adapter on the machine, and not in the file, which NCCL believes.
fn switches(both: &FileAndMachine) -> Option<Finding> {
    let leaves = both.machine.leaves();
    let listed = |role| {
        let of_role = leaves.iter().filter(move |leaf| leaf.device.role == role);
        of_role.filter_map(|leaf| Some((leaf, leaf.switches.first()?.bus_id?, both.entry(leaf.device.bus_id?)?)))
    };
    let top_in_file =
        |pci| both.document.ancestors(pci).filter(|above| above.name == "pci").last().map(|top| &top.span);
    let parted = listed(Role::Gpu).filter_map(|(gpu, top, entry)| {
        let near = listed(Role::Nic).filter(|&(_, own_top, _)| own_top == top).collect_vec();
        let is_joined = |(.., nic): &(_, _, _)| top_in_file(entry).is_some_and(|top| top_in_file(*nic) == Some(top));
        let label = format!("{} shares a switch with {} on the machine", gpu.device.name, near.first()?.0.device.name);
        (!near.iter().any(is_joined)).then(|| (entry.span_of("busid"), label))
    });
    let marks = parted.collect_vec();
    both.warn(format!("{} parts {} from the nearest NIC", both.path, plural(marks.len(), "GPU")), marks)
}

fn names(both: &FileAndMachine) -> Option<Finding> {
    let mark = |nic: &&Nic| {
        let (net, here) = (both.net(&nic.name)?, nic.bus_id?);
        let written = both.document.ancestors(net).find(|above| above.name == "pci")?.bus_id()?;
        let merged = BusId { device: 0, function: 0, ..here };
        (![here, BusId { function: 0, ..here }, merged].contains(&written))
            .then(|| (net.span_of("name"), format!("{} is at {here}, not {written}", nic.name)))
    };
    let marks = both.ports.iter().filter_map(mark).unique().collect_vec();
    let finding =
        both.warn(format!("{} puts {} in the wrong place", both.path, plural(marks.len(), "named NIC")), marks);
    Some(finding?.first_step("Delete the nic and net elements: NCCL finds a net by its name, whatever its bus id."))
}
