//! How each PCIe link has trained, beside what its two ends allow.

use super::{GpuModel, width_of_hidden_slot};
use crate::model::{BusId, Facts, Gpu, GpuId, Job, Moment, Node, Origin, PciDevice, PcieLink, Sourced};

/// One link, as it was sampled.
pub struct Link<'a> {
    /// The switch at its lower end. `None` for a device's own link.
    pub switch: Option<BusId>,
    samples: Vec<(PcieLink, Moment, &'a Origin)>,
    pub ceiling: PcieLink,
    /// False if only the device's own limit is known, so that the slot may be the reason.
    pub both_ends: bool,
    /// False for a GPU that was idle, since it then slows its link down.
    pub judges_speed: bool,
    /// False for a desktop card that was idle, since it narrows its link too.
    judges_width: bool,
}

impl<'a> Link<'a> {
    /// The last sample under load shows a link that retrained in a soak, and one that had yet to wake does not count.
    pub fn present(&self) -> Option<(PcieLink, &'a Origin)> {
        let loaded = self.samples.iter().rfind(|(_, moment, _)| self.judges_speed && *moment == Moment::UnderLoad);
        loaded.or(self.samples.last()).map(|&(link, _, origin)| (link, origin))
    }

    pub fn best(&self) -> Option<PcieLink> {
        let samples = self.samples.iter().filter(|(_, moment, _)| !self.judges_speed || *moment == Moment::UnderLoad);
        samples.map(|&(link, ..)| link).max_by_key(|link| (link.generation, link.width))
    }

    pub fn is_narrow(&self) -> bool {
        self.judges_width && self.present().is_some_and(|(link, _)| link.width < self.ceiling.width)
    }

    pub fn is_slow(&self) -> bool {
        let is_lower = self.present().is_some_and(|(link, _)| link.generation < self.ceiling.generation);
        self.judges_speed && self.both_ends && is_lower
    }
}

/// A GPU's own link. NVML's figures come before those of sysfs.
pub fn link_of_gpu<'a>(node: &'a Node, gpu: &Gpu) -> Option<Link<'a>> {
    let facts = &node.facts;
    let judges_speed = was_loaded(node, gpu.id);
    let judges_width = judges_speed || GpuModel::of(gpu).data_centre == Some(true) || !node.is_live();
    let on_bus = gpu.bus_id.and_then(|bus_id| links_above(facts, bus_id).into_iter().next()?);
    let states = facts.states_of(gpu.id);
    let samples: Vec<_> = states.filter_map(|state| Some((state.pcie?, state.moment, &state.origin))).collect();
    let Some(ceiling) = gpu.pcie_max.filter(|_| !samples.is_empty()) else {
        return on_bus.map(|link| Link { judges_speed, judges_width, ..link });
    };
    let ceiling = on_bus.map_or(ceiling, |link| link.ceiling.meet(ceiling));
    let ceiling = PcieLink { width: width_of_hidden_slot(facts, gpu).unwrap_or(ceiling.width), ..ceiling };
    Some(Link { switch: None, samples, ceiling, both_ends: true, judges_speed, judges_width })
}

/// From the device up. Every other hop is inside a switch and is no link. A hypervisor invents all of them.
pub fn links_above(facts: &Facts, device: BusId) -> Vec<Option<Link<'_>>> {
    let path = if facts.in_virtual_machine() { Vec::new() } else { facts.pci_path(device) };
    let link = |ends: &[&Sourced<PciDevice>]| {
        let (lower, port_limit) = (ends.first()?, ends.get(1).and_then(|port| port.max_link));
        let switch = Some(lower.bus_id).filter(|&bus_id| bus_id != device);
        let states = facts.pci_states.iter().filter(|state| state.bus_id == lower.bus_id);
        (switch.is_none() || port_limit.is_some()).then_some(Link {
            switch,
            samples: states.filter_map(|state| Some((state.link?, state.moment, &state.origin))).collect(),
            ceiling: port_limit.into_iter().fold(lower.max_link?, PcieLink::meet),
            both_ends: port_limit.is_some(),
            judges_speed: true,
            judges_width: true,
        })
    };
    path.chunks(2).map(link).collect()
}

/// A GPU that was busy or failed sits idle through the sample under load.
fn was_loaded(node: &Node, gpu: GpuId) -> bool {
    let sustains = |job: &Job| job.soak().is_some() || matches!(job, Job::Copy(job) if job.sustain_s.is_some());
    let loads = |job: &Job| sustains(job) && gpu.index().is_some_and(|gpu| job.gpus().contains(&gpu));
    node.attempts.iter().any(|attempt| loads(&attempt.job) && attempt.finished())
        && node.facts.states_of(gpu).any(|state| state.moment == Moment::UnderLoad && state.pcie.is_some())
}
