//! How a GPU's NVLinks are meant to be wired, as far as the evidence shows.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::analysis::GpuModel;
use crate::model::{FarEnd, Finding, GpuId, GpuIndex, Part, Severity};
use crate::rules::{Rule, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wiring {
    Switches,
    /// Modules on a board that joins them directly, or whose switches do not show.
    Modules,
    /// Modules in a virtual machine, whose host cuts the links that would leave it.
    Partitioned,
    /// Cards with or without bridges, a lone GPU, or not known.
    Optional,
}

impl Wiring {
    pub fn of(scope: &Scope, gpu: GpuId) -> Self {
        let facts = scope.facts;

        let leads_to_switch =
            facts.gpu_states.iter().flat_map(|state| &state.links).any(|link| link.far_end == FarEnd::Switch);
        let has_switches = facts.pci.iter().any(|device| device.is_nvswitch())
            || facts.nics.iter().any(|nic| nic.management)
            || facts.states_of(gpu).any(|state| state.fabric.as_ref().is_some_and(|fabric| fabric.state != 0));
        let gpus = facts.gpus.len().max(facts.pci.iter().filter(|device| device.is_gpu()).count());
        if leads_to_switch {
            Self::Switches
        } else if scope.node.is_live() && gpus < 2 {
            Self::Optional
        } else if has_switches {
            Self::Switches
        } else if !GpuModel::at(facts, gpu).module {
            Self::Optional
        } else if facts.in_virtual_machine() {
            Self::Partitioned
        } else {
            Self::Modules
        }
    }

    /// How many of the `listed` links must be up, where the board says.
    pub fn links_due(self, model: GpuModel, listed: usize) -> Option<usize> {
        matches!(self, Self::Switches | Self::Modules).then_some(listed.min(model.max_nvlinks.unwrap_or(listed)))
    }
}

/// Judges a pasted `nvidia-smi topo -m`. On every healthy board, each GPU's row adds up to the same number of links.
pub fn link_matrix_faults(scope: &Scope, rule: &Rule) -> Option<Finding> {
    let cells = scope.facts.pair_links.iter().filter(|cell| cell.a != cell.b);
    let links: BTreeMap<_, _> = cells.map(|it| ((it.a.min(it.b), it.a.max(it.b)), it.nvlinks().unwrap_or(0))).collect();
    let mut rows = BTreeMap::<GpuIndex, Vec<u32>>::new();
    for (&(a, b), &count) in &links {
        [a, b].into_iter().for_each(|gpu| rows.entry(gpu).or_default().push(count));
    }
    let total = |row: &Vec<u32>| row.iter().copied().map(u64::from).sum::<u64>();
    // Part of a matrix, or part of a cube mesh, is uneven by nature.
    let (most, whole) = (*links.values().max()?, links.len() == rows.len() * (rows.len() - 1) / 2);
    if !whole || rows.values().map(total).all_equal() || most < 4 && rows.len() != 8 {
        return None;
    }
    let all_to_all = rows.len() > 3 && 2 * links.values().filter(|&&count| count == most).count() >= links.len();
    let (severity, subjects, message): (_, Vec<_>, _) = if all_to_all {
        let is_short = |row: &Vec<u32>| row.iter().all(|&count| count < most);
        let gpus: Vec<_> = rows.iter().filter(|(_, row)| is_short(row)).map(|(&gpu, _)| gpu).collect();
        let short = links.iter().filter(|&(_, &count)| count < most).map(|(&pair, _)| pair);
        let pairs =
            short.clone().filter(|(a, b)| !gpus.contains(a) && !gpus.contains(b)).map(|(a, b)| Part::pair(a, b));
        let message =
            format!("{} of {} pairs have fewer than the {most} NVLinks of the rest", short.count(), links.len());
        (Severity::Fail, gpus.iter().copied().map(Part::gpu).chain(pairs).collect(), message)
    } else {
        let best = rows.values().map(total).max()?;
        let short = rows.iter().filter(|(_, row)| (1..best).contains(&total(row))).map(|(&gpu, _)| Part::gpu(gpu));
        (Severity::Warn, short.collect(), format!("some GPUs have fewer than the {best} NVLinks of the rest"))
    };
    let evidence = scope.cite(&scope.facts.pair_links.first()?.origin);
    (!subjects.is_empty()).then(|| rule.finding(severity, message).about(subjects).citing([evidence]))
}

#[cfg(test)]
mod tests {
    use super::super::nvlink_down::RULE;
    use super::*;
    use crate::model::PairLink;
    use crate::rules::status::testing::Machine;

    fn pasted(gpus: u32, links: impl Fn(u32, u32) -> u32) -> Machine {
        let mut machine = Machine::new(0);
        machine.node.ending = None;
        for (a, b) in (0..gpus).flat_map(|a| (a + 1..gpus).map(move |b| (a, b))) {
            let connection =
                Some(links(a, b)).filter(|&count| count > 0).map_or("SYS".into(), |count| format!("NV{count}"));
            machine.add(PairLink { a: GpuIndex(a), b: GpuIndex(b), connection });
        }
        machine
    }

    #[test]
    fn a_pasted_matrix_names_the_odd_gpu_or_pair() {
        pasted(8, |_, _| 18).assert(&RULE, &[]);
        pasted(4, |a, b| if a / 2 == b / 2 { 12 } else { 0 }).assert(&RULE, &[]);
        pasted(3, |_, b| if b == 1 { 12 } else { 0 }).assert(&RULE, &[]);
        pasted(8, |a, b| if a == 5 || b == 5 { 17 } else { 18 }).assert(&RULE, &["fail gpu:5"]);
        pasted(4, |a, b| if (a, b) == (1, 2) { 3 } else { 4 }).assert(&RULE, &["fail pair:1-2"]);
    }
}
