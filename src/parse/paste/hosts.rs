//! Sorts what was read into nodes: one for each host that has tables, and one for the logs of all.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::unread::Why;
use crate::model::{FabricState, Facts, Gpu, GpuId, GpuState, Node, Origin, Part, Sourced};

/// One host's tables in one file.
pub struct Section {
    /// Empty if the text does not say.
    pub host: String,
    pub file: String,
    pub facts: Facts,
}

pub fn nodes(mut shared: Facts, sections: Vec<Section>) -> Vec<Node> {
    let mut machines = by_host(sections);
    for facts in machines.values_mut() {
        join_gpus(facts);
        keep_one_machines_worth(facts);
    }
    let writers = shared.log_events.iter().filter(|event| event.rule.is_some()).flat_map(|event| &event.hosts);
    let hosts: Vec<_> = machines.keys().chain(writers).filter(|host| !host.is_empty()).unique().cloned().collect();
    let node = |name: String, facts| Node { name, facts, ..Node::default() };
    // A container's name differs from its machine's, so logs from one host go with the only tables there are.
    let one_writer = shared.log_events.iter().all(|event| event.host_count <= 1) && hosts.len() <= 1 + machines.len();
    let unplaced = machines.keys().all(String::is_empty);
    if machines.len() <= 1 && (hosts.len() <= 1 || one_writer || unplaced) {
        let (name, mut facts) = machines.pop_first().unwrap_or_default();
        facts.append(shared);
        let name = match &hosts[..] {
            _ if !name.is_empty() => name,
            [] => Node::UNNAMED.into(),
            [host] => host.clone(),
            _ => Node::ALL_HOSTS.into(),
        };
        return vec![node(name, facts)];
    }
    for event in &mut shared.log_events {
        if let ([host], Some(Part::Gpu(GpuId::Bus(bus)))) = (&event.hosts[..], &event.subject)
            && let Some(machine) = machines.get(host)
        {
            event.subject = Some(Part::Gpu(machine.gpu_at(*bus)));
        }
    }
    let named = |name: String| if name.is_empty() { Node::UNNAMED.into() } else { name };
    let machines = machines.into_iter().map(|(name, facts)| node(named(name), facts));
    machines.chain([node(Node::ALL_HOSTS.into(), shared)]).collect()
}

/// Tables that name no host belong to the only host of their file, or of all the text. Where files repeat each other's
/// tools, they are of different machines or times, and each keeps its file's name.
fn by_host(sections: Vec<Section>) -> BTreeMap<String, Facts> {
    let (named, unnamed): (Vec<_>, Vec<_>) = sections.into_iter().partition(|section| !section.host.is_empty());
    let only_host = |sections: &[&Section]| sections.iter().map(|it| &it.host).all_equal_value().ok().cloned();
    let by_file = named.iter().into_group_map_by(|section| &section.file);
    let host_of_file: HashMap<_, _> = by_file.into_iter().map(|(file, all)| (file, only_host(&all))).collect();
    let host_of_all = only_host(&named.iter().collect_vec());
    let tools = |section: &Section| section.facts.recognised.iter().map(|seen| seen.tool.clone()).collect_vec();
    let sections = named.iter().chain(&unnamed);
    let tools_by_file = sections.flat_map(|section| tools(section).into_iter().map(|tool| (tool, &section.file)));
    let files_repeat = !tools_by_file.unique().map(|(tool, _)| tool).all_unique();
    let placed = |section: Section| {
        let host = host_of_file.get(&section.file).cloned().flatten().or_else(|| match files_repeat {
            true => Some(section.file.replace('/', "_")),
            false => host_of_all.clone(),
        });
        Section { host: host.unwrap_or_default(), ..section }
    };
    let unnamed = unnamed.into_iter().map(placed).collect_vec();
    let mut machines = BTreeMap::<String, Facts>::new();
    for section in unnamed.into_iter().chain(named) {
        machines.entry(section.host).or_default().append(section.facts);
    }
    machines
}

/// Rules compare parts with each other, which takes too long for more of them than any machine has.
fn keep_one_machines_worth(facts: &mut Facts) {
    fn cut<T>(list: &mut Vec<Sourced<T>>, most: usize) -> Option<Origin> {
        list.drain(most.min(list.len())..).next().map(|first| first.origin)
    }
    let cuts = [
        cut(&mut facts.gpus, 256),
        cut(&mut facts.gpu_states, 256),
        cut(&mut facts.nics, 1024),
        cut(&mut facts.pci, 4096),
        cut(&mut facts.pci_states, 4096),
        cut(&mut facts.pair_links, 8192),
        cut(&mut facts.peer_access, 8192),
        cut(&mut facts.copies, 32768),
    ];
    if let Some(origin) = cuts.into_iter().flatten().next() {
        let reason = "it lists more parts than one machine has".into();
        let place = origin.evidence(0);
        facts.add(origin, Why::Limit(reason).of(place.rsplit_once(':').map_or(&place, |(file, _)| file)));
    }
}

/// Each tool knows a GPU in part, by index or by address. This leaves one `Gpu` and one `GpuState` for each.
fn join_gpus(facts: &mut Facts) {
    let mut seen = std::mem::take(&mut facts.gpus);
    seen.sort_by_key(|gpu| gpu.id.index().is_none());
    let mut gpus = BTreeMap::<GpuId, Sourced<Gpu>>::new();
    let mut ids = BTreeMap::new();
    for gpu in seen {
        let by_uuid = || gpus.values().take(256).find(|known| known.uuid.is_some() && known.uuid == gpu.uuid);
        let id = match gpu.id {
            GpuId::Bus(_) => ids.get(&gpu.id).copied().or_else(|| Some(by_uuid()?.id)).unwrap_or(gpu.id),
            index => index,
        };
        ids.extend(gpu.bus_id.map(|bus| (GpuId::Bus(bus), id)));
        let known = gpus.entry(id).or_insert_with(|| gpu.clone());
        known.fact = join_gpu(std::mem::take(&mut known.fact), gpu.fact);
    }
    let mut states = BTreeMap::<GpuId, Sourced<GpuState>>::new();
    for mut state in std::mem::take(&mut facts.gpu_states) {
        state.gpu = ids.get(&state.gpu).copied().unwrap_or(state.gpu);
        let Sourced { origin, fact } = state;
        let blank = || Sourced { origin: origin.clone(), fact: GpuState { gpu: fact.gpu, ..GpuState::default() } };
        gpus.entry(fact.gpu)
            .or_insert_with(|| Sourced { origin: origin.clone(), fact: Gpu { id: fact.gpu, ..Gpu::default() } });
        join_state(states.entry(fact.gpu).or_insert_with(blank), fact);
    }
    // Cards have a module id too, which is the same on all of them.
    if gpus.len() > 1 && gpus.values().map(|gpu| gpu.module_id).all_equal() {
        gpus.values_mut().for_each(|gpu| gpu.module_id = None);
    }
    (facts.gpus, facts.gpu_states) = (gpus.into_values().collect(), states.into_values().collect());
}

fn join_gpu(known: Gpu, more: Gpu) -> Gpu {
    Gpu {
        // nvidia-smi's table cuts long names short.
        name: known.name.into_iter().chain(more.name).min_by_key(|name| name.ends_with("...")),
        uuid: known.uuid.or(more.uuid),
        bus_id: known.bus_id.or(more.bus_id),
        serial: known.serial.or(more.serial),
        part_number: known.part_number.or(more.part_number),
        module_id: known.module_id.or(more.module_id),
        rack: known.rack.or(more.rack),
        vbios: known.vbios.or(more.vbios),
        ecc: known.ecc.or(more.ecc),
        pcie_max: known.pcie_max.or(more.pcie_max),
        mig: known.mig.or(more.mig),
        ..known
    }
}

/// Where two readings differ the worse one stays, since people paste the state after their fix as well.
fn join_state(known: &mut GpuState, more: GpuState) {
    for link in more.links {
        match known.links.iter_mut().find(|known| known.index == link.index) {
            // Not every tool gives the rate.
            Some(known) if known.is_up() && (!link.is_up() || link.gbps.is_some()) => *known = link,
            Some(_) => {}
            None => known.links.push(link),
        }
    }
    for (name, count) in more.counters {
        known.counters.entry(name).and_modify(|known| *known = count.max(*known)).or_insert(count);
    }
    let is_fine = |fabric: &FabricState| fabric.state == FabricState::COMPLETED && fabric.failure.is_none();
    known.fabric = known.fabric.take().into_iter().chain(more.fabric).min_by_key(is_fine);
    if let Some(more) = more.memory_health {
        let known = known.memory_health.get_or_insert_default();
        known.volatile_uncorrected = known.volatile_uncorrected.max(more.volatile_uncorrected);
        known.remapped_uncorrected = known.remapped_uncorrected.max(more.remapped_uncorrected);
        known.remap_pending = known.remap_pending.max(more.remap_pending);
        known.remap_failed = known.remap_failed.max(more.remap_failed);
    }
    known.pcie = known.pcie.or(more.pcie);
    known.clock_events = known.clock_events.into_iter().chain(more.clock_events).reduce(|a, b| a | b);
    known.recovery_action = known.recovery_action.max(more.recovery_action);
}
