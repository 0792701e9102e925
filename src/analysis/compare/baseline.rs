//! A run beside its baseline: which node and GPU stands for which, and how they differ.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::shortfall::Shift;
use super::{digest, figures};
use crate::analysis::rdma::Cause;
use crate::model::{
    Baseline, Bundle, Change, Digest, Figure, FigureTable, GpuDigest, GpuId, GpuIndex, Node, Part, Series, Severity,
    Stage, Test,
};

pub fn from_bundle(bundle: &Bundle, file: String, tolerance_percent: f64) -> Baseline {
    let failures = bundle.findings.iter().filter(|finding| finding.severity == Severity::Fail);
    let failures = failures.map(digest::fault).collect();
    let stored = |node: &Node| match (digest::with_network(node, &bundle.request), &node.summary) {
        (digest, Some(summary)) => {
            Digest { figures: Vec::new(), figure_tables: summary.figures.clone().unwrap_or_default(), ..digest }
        }
        (digest, None) => digest,
    };
    let nodes = bundle.nodes.iter().map(stored).collect();
    let (figures, later_stages) = (figures::across_nodes(bundle), bundle.request.later_stages());
    Baseline { file, time: bundle.time, tolerance_percent, failures, nodes, figures, later_stages }
}

#[derive(Default)]
pub struct Comparison {
    /// An index into the bundle's nodes. `None` for the cluster as a whole.
    pub node: Option<usize>,
    /// An index into the baseline's nodes.
    pub counterpart: Option<usize>,
    /// No GPU is the same one, so they were matched by position.
    pub twin: bool,
    /// What each of the baseline's GPUs is called now.
    pub renamed: BTreeMap<GpuId, GpuId>,
    /// Why something could not be compared.
    pub obstacles: Vec<String>,
    pub losses: Vec<(Part, String)>,
    pub changes: Vec<Change>,
    pub shifts: Vec<Shift>,
    pub only_before: Vec<Test>,
    pub only_now: Vec<Test>,
}

/// Gives one comparison for each node, then one for the cluster if either bundle has several nodes.
pub fn compare(bundle: &Bundle, baseline: &Baseline) -> Vec<Comparison> {
    let tolerance = baseline.tolerance_percent / 100.0;
    let digests = bundle.nodes.iter().map(|node| digest::with_network(node, &bundle.request)).collect_vec();
    let same_gpus = |old: &Digest, new: &Digest| old.gpus.iter().any(|a| new.gpus.iter().any(|b| same_uuid(a, b)));
    let matched = pair_up(&baseline.nodes, &digests, &[&same_gpus, &|old, new| old.name == new.name, &|_, _| true]);
    let (mut comparisons, later_stages) = (Vec::new(), bundle.request.later_stages());
    for (index, (node, new)) in bundle.nodes.iter().zip(&digests).enumerate() {
        // One known-good node serves as the twin of any number.
        let counterpart = matched[index].or((baseline.nodes.len() == 1).then_some(0));
        let mut comparison = Comparison { node: Some(index), counterpart, ..Comparison::default() };
        match counterpart {
            Some(old) => comparison.of_nodes(&baseline.nodes[old], new, node, tolerance),
            None => comparison.obstacles.push("the baseline has no node to compare this one with".into()),
        }
        comparison.only_now.retain(|test| !baseline.later_stages.contains(&test.stage()));
        comparison.only_before.retain(|test| !later_stages.contains(&test.stage()));
        // Before the GPU stage, a soak's copies stood in place of the short ones of all GPUs at once.
        let lacks_gpu_stage = [&baseline.later_stages, &later_stages].map(|later| later.contains(&Stage::Gpu));
        if bundle.request.soak_s.is_some() && lacks_gpu_stage[0] != lacks_gpu_stage[1] {
            for tests in [&mut comparison.only_before, &mut comparison.only_now] {
                tests.retain(|test| !matches!(test, Test::AllGpus { .. }));
            }
        }
        comparisons.push(comparison);
    }
    if baseline.nodes.len().max(digests.len()) > 1 || bundle.cluster.is_some() {
        let mut whole = Comparison::default();
        whole.of_figures(&baseline.figures, &figures::across_nodes(bundle), tolerance);
        let absent = baseline.nodes.iter().enumerate().filter(|&(index, _)| !matched.contains(&Some(index)));
        whole.obstacles.extend(absent.map(|(_, old)| format!("only the baseline has the node {}", old.name)));
        comparisons.push(whole);
    }
    comparisons
}

type Likeness<'a, T> = &'a dyn Fn(&T, &T) -> bool;

/// Gives each new item's index in `old`. The ways of matching are tried in order, on the items not yet matched.
fn pair_up<T>(old: &[T], new: &[T], ways: &[Likeness<T>]) -> Vec<Option<usize>> {
    let (mut matched, mut taken) = (vec![None; new.len()], vec![false; old.len()]);
    for alike in ways {
        for (item, slot) in new.iter().zip(&mut matched).filter(|(_, slot)| slot.is_none()) {
            *slot = (0..old.len()).find(|&index| !taken[index] && alike(&old[index], item));
            slot.iter().for_each(|&index| taken[index] = true);
        }
    }
    matched
}

fn same_uuid(a: &GpuDigest, b: &GpuDigest) -> bool {
    a.uuid.is_some() && a.uuid == b.uuid
}

impl Comparison {
    fn of_nodes(&mut self, old: &Digest, new: &Digest, node: &Node, tolerance: f64) {
        self.changes = digest::changes(old, new);
        let models = |digest: &Digest| digest.gpus.iter().flat_map(|gpu| &gpu.name).sorted().dedup().join(" and ");
        let (before, now) = (models(old), models(new));
        if before != now && !before.is_empty() && !now.is_empty() {
            return self.obstacles.push(format!("the baseline is of other hardware: {before}, not {now}"));
        }
        self.of_gpus(old, new, node);
        if !new.summarised && !node.facts.gpus.is_empty() {
            for (port, rate) in &old.ports_up {
                let loss = match (rate, new.ports_up.get(port)) {
                    (_, None) => "is no longer up".into(),
                    (Some(before), Some(Some(now))) if now < before => format!("runs at {now} Gb/s, not {before}"),
                    _ => continue,
                };
                let name = port.rsplit_once(':').map_or(port.as_str(), |(name, _)| name);
                self.losses.push((Part::Nic(name.into()), format!("network port {port} {loss}")));
            }
        }
        for Change { what, usual, found } in self.changes.iter().filter(|change| digest::slows_the_network(change)) {
            self.losses.push((Part::Config, format!("{what} is {found}, and was {usual}")));
        }
        if !old.summarised && !new.summarised {
            let old_figures = [old.figures.clone(), FigureTable::unpack(&old.figure_tables)].concat();
            self.of_figures(&old_figures, &new.figures, tolerance);
            self.of_gpudirect(&old_figures, node);
            // The `memory` check tells of memory that was spared.
            let is_spared = node.facts.memory.iter().any(|result| result.spared.is_some());
            self.only_before.retain(|&test| !(is_spared && test == Test::Memory));
        }
    }

    /// Figures in GPU memory that one side lacks since it had no GPUDirect RDMA are a loss or a gain, and no gap.
    fn of_gpudirect(&mut self, old: &[Figure], node: &Node) {
        let in_gpu_memory = |test: &Test| matches!(test, Test::Rdma { gpu_memory: true, .. });
        let is_missing = node.facts.rdma.iter().any(|result| Cause::of(result, false) == Some(Cause::NoGpuDirect));
        if is_missing && self.only_before.iter().any(in_gpu_memory) {
            self.losses.push((Part::Config, "the adapters can no longer reach GPU memory".into()));
        }
        if old.iter().any(|figure| figure.series.test.stage() == Stage::Rdma) {
            // All adapters at once run in GPU memory where they can, and otherwise in the host's.
            let is_gained = self.only_now.iter().any(in_gpu_memory);
            self.only_now.retain(|test| !in_gpu_memory(test));
            self.only_before.retain(|test| !(is_gained && matches!(test, Test::Rdma { all_at_once: true, .. })));
        }
    }

    fn of_gpus(&mut self, old: &Digest, new: &Digest, node: &Node) {
        // Twin virtual machines give one slot different addresses, and then only the index tells the position.
        let slot = |a: &GpuDigest, b: &GpuDigest| a.bus_id.is_some() && a.bus_id == b.bus_id;
        let same_slots = new.gpus.iter().all(|b| old.gpus.iter().any(|a| slot(a, b)));
        let matched =
            pair_up(&old.gpus, &new.gpus, &[&same_uuid, &|a, b| same_slots && slot(a, b), &|a, b| a.id == b.id]);
        let pairs = matched.iter().zip(&new.gpus).filter_map(|(index, now)| Some((&old.gpus[(*index)?], now)));
        self.twin = !pairs.clone().any(|(before, now)| same_uuid(before, now));
        for (before, now) in pairs {
            self.renamed.insert(before.id, now.id);
            if let (false, Some(usual), Some(found)) = (self.twin, before.uuid.clone(), now.uuid.clone())
                && usual != found
            {
                self.changes.push(Change { what: format!("{}{}", digest::GPU, now.id), usual, found });
            }
            let counts =
                [("NVLinks up", before.nvlinks_up, now.nvlinks_up), ("PCIe lanes", before.pcie_lanes, now.pcie_lanes)];
            for (what, had, has) in counts {
                if let Some((had, has)) = had.zip(has).filter(|(had, has)| has < had) {
                    self.losses.push((Part::gpu(now.id), format!("GPU {} has {has} {what}, and had {had}", now.id)));
                }
            }
        }
        for gone in old.gpus.iter().filter(|gpu| !self.renamed.contains_key(&gpu.id)) {
            let place = gone.bus_id.map(|bus_id| format!(" ({bus_id})")).unwrap_or_default();
            match lost_as(gone, node) {
                Some(id) => self.losses.push((Part::gpu(id), format!("the baseline's GPU {}{place} is lost", gone.id))),
                None => self.obstacles.push(format!("only the baseline tested its GPU {}{place}", gone.id)),
            }
        }
    }

    fn of_figures(&mut self, old: &[Figure], new: &[Figure], tolerance: f64) {
        // An adapter's figure stays its own, whichever GPU now stands beside it.
        let key = |series: &Series| match series.test.stage() {
            Stage::Rdma => Series { gpus: Vec::new(), ..series.clone() },
            _ => series.clone().sorted(),
        };
        let mut before: BTreeMap<_, Vec<&Figure>> = BTreeMap::new();
        for figure @ Figure { series, .. } in old {
            let rename = |&gpu: &GpuIndex| match self.renamed.get(&gpu.into()) {
                Some(now) => now.index(),
                // Pasted results name GPUs without listing them.
                None => self.renamed.is_empty().then_some(gpu),
            };
            match series.gpus.iter().map(rename).collect() {
                Some(gpus) => before.entry(key(&Series { gpus, ..series.clone() })).or_default().insert(0, figure),
                None => self.only_before.push(series.test),
            }
        }
        for Figure { series, measured, noise } in new.iter().cloned() {
            match before.get_mut(&key(&series)).and_then(Vec::pop) {
                Some(old) if series.test.is_timed() && old.measured > 0.0 => {
                    let noise = noise.hypot(old.noise);
                    self.shifts.push(Shift { series, measured, expected: old.measured, noise, tolerance });
                }
                Some(_) => {}
                None => self.only_now.push(series.test),
            }
        }
        self.only_before.extend(before.into_values().flatten().map(|figure| figure.series.test));
    }
}

/// The name of a GPU that is really gone, and not just left out of the run or of this container.
fn lost_as(gone: &GpuDigest, node: &Node) -> Option<GpuId> {
    let facts = &node.facts;
    let by_uuid = facts.gpus.iter().find(|gpu| gpu.uuid.is_some() && gpu.uuid == gone.uuid);
    let listed = by_uuid.or_else(|| facts.gpu(GpuId::Bus(gone.bus_id?)));
    match listed.or_else(|| facts.gpu(gone.id).filter(|gpu| gpu.error.is_some())) {
        Some(gpu) => {
            (gpu.error.is_some() || facts.states_of(gpu.id).any(|state| state.error.is_some())).then_some(gpu.id)
        }
        None if facts.gpus.is_empty() || gone.bus_id.and_then(|bus_id| facts.pci_device(bus_id)).is_some() => None,
        // Its index may be another GPU's by now.
        None => Some(gone.bus_id.map_or(gone.id, GpuId::Bus)),
    }
}
