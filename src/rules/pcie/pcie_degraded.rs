use itertools::Itertools;

use crate::analysis::adapters::data_ports;
use crate::analysis::{GpuModel, width_of_hidden_slot};
use crate::model::Severity::{Fail, Warn};
use crate::model::{
    Action, BusId, Finding, Gpu, GpuId, Job, Moment, Origin, Part, PciDevice, PcieLink, RuleId, Severity, Sourced,
};
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::status::{Hit, findings_from, gpu_ids};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::PcieDegraded,
    summary: "A PCIe link trained below what its ends allow",
    explanation: "Every link from a GPU or a network adapter up to its root port is compared with the lower of its two \
        ends' limits. A narrower link fails for a data-centre GPU, and otherwise warns. A slower one warns; a GPU's \
        own link slows down when idle, so its speed is judged only under load. In a virtual machine only NVML's \
        figures are used.",
    next_steps: &[
        "Power cycle the node, so that the link trains again. The firmware may also limit its width or its speed.",
        RESEAT_CARD,
    ],
    action: Action::Repair,
    checks: &[Check { name: "pcie", run }],
};

/// One link, as it was sampled.
struct Link<'a> {
    name: String,
    samples: Vec<(PcieLink, Moment, &'a Origin)>,
    ceiling: PcieLink,
    /// False if only the device's own limit is known, so that the slot may be the reason.
    both_ends: bool,
}

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let gpus = gpu_ids(scope).into_iter().filter(|&id| !GpuModel::at(scope.facts, id).on_c2c);
    let (mut hits, mut seen, mut all_loaded) = (Vec::new(), Vec::new(), true);
    for id in gpus {
        let unknown = Gpu { id, ..Gpu::default() };
        let gpu = scope.facts.gpu(id).map_or(&unknown, |gpu| gpu);
        let (loaded, data_centre) = (was_loaded(scope, id), GpuModel::of(gpu).data_centre == Some(true));
        let own = own_link(scope, gpu);
        if let Some(&(link, ..)) = own.as_ref().filter(|_| scope.judges(id)).and_then(|own| own.best(loaded)) {
            seen.push(link);
            all_loaded &= loaded;
        }
        // Desktop cards narrow their link too when idle.
        let judge_width = loaded || data_centre || !scope.node.is_live();
        let own = own.and_then(|link| link.shortfall(judge_width, loaded, data_centre));
        let above = gpu.bus_id.iter().flat_map(|&bus_id| links_of(scope, bus_id).into_iter().skip(1).flatten());
        let faults = own.into_iter().chain(above.filter_map(|link| link.shortfall(true, true, data_centre)));
        hits.extend(faults.map(|(severity, what, origin)| Hit { gpu: id, severity, what, origin }));
    }
    findings.extend(findings_from(scope, &RULE, hits));
    findings.extend(network_adapters(scope));
    let links = seen.iter().map(|link| if all_loaded { link.to_string() } else { format!("x{}", link.width) });
    match (links.unique().join(", "), all_loaded) {
        (links, _) if links.is_empty() => CheckOutcome::Unlisted,
        (links, true) => CheckOutcome::Seen(format!("{links} under load")),
        (links, false) => CheckOutcome::Seen(format!("{links}; speed is judged only under load")),
    }
}

/// A GPU that was busy or failed sits idle through the sample under load.
fn was_loaded(scope: &Scope, gpu: GpuId) -> bool {
    let sustains = |job: &Job| job.soak().is_some() || matches!(job, Job::Copy(job) if job.sustain_s.is_some());
    let loads = |job: &Job| sustains(job) && gpu.index().is_some_and(|gpu| job.gpus().contains(&gpu));
    scope.node.attempts.iter().any(|attempt| loads(&attempt.job) && attempt.finished())
        && scope.facts.states_of(gpu).any(|state| state.moment == Moment::UnderLoad && state.pcie.is_some())
}

fn own_link<'a>(scope: &Scope<'a>, gpu: &Gpu) -> Option<Link<'a>> {
    let on_bus = gpu.bus_id.and_then(|bus_id| links_of(scope, bus_id).into_iter().next()?);
    let states = scope.facts.states_of(gpu.id);
    let samples: Vec<_> = states.filter_map(|state| Some((state.pcie?, state.moment, &state.origin))).collect();
    let Some(ceiling) = gpu.pcie_max.filter(|_| !samples.is_empty()) else { return on_bus };
    let ceiling = on_bus.map_or(ceiling, |link| link.ceiling.meet(ceiling));
    let ceiling = PcieLink { width: width_of_hidden_slot(scope.facts, gpu).unwrap_or(ceiling.width), ..ceiling };
    Some(Link { name: "the PCIe link".into(), samples, ceiling, both_ends: true })
}

/// From the device up. Every other hop is inside a switch and is no link. A hypervisor invents all of them.
fn links_of<'a>(scope: &Scope<'a>, device: BusId) -> Vec<Option<Link<'a>>> {
    let path = if scope.facts.in_virtual_machine() { Vec::new() } else { scope.facts.pci_path(device) };
    let link = |ends: &[&Sourced<PciDevice>]| {
        let (lower, port_limit) = (ends.first()?, ends.get(1).and_then(|port| port.max_link));
        let is_own = lower.bus_id == device;
        let states = scope.facts.pci_states.iter().filter(|state| state.bus_id == lower.bus_id);
        (is_own || port_limit.is_some()).then_some(Link {
            name: if is_own { "the PCIe link".into() } else { format!("the link above switch {}", lower.bus_id) },
            samples: states.filter_map(|state| Some((state.link?, state.moment, &state.origin))).collect(),
            ceiling: port_limit.into_iter().fold(lower.max_link?, PcieLink::meet),
            both_ends: port_limit.is_some(),
        })
    };
    path.chunks(2).map(link).collect()
}

impl<'a> Link<'a> {
    fn best(&self, under_load: bool) -> Option<&(PcieLink, Moment, &'a Origin)> {
        let samples = self.samples.iter().filter(|(_, moment, _)| !under_load || *moment == Moment::UnderLoad);
        samples.max_by_key(|(link, ..)| (link.generation, link.width))
    }

    fn shortfall(
        &self,
        judge_width: bool,
        judge_speed: bool,
        data_centre: bool,
    ) -> Option<(Severity, String, &'a Origin)> {
        // The last sample under load shows a link that retrained in a soak, and one that had yet to wake does not count.
        let loaded = self.samples.iter().rfind(|(_, moment, _)| judge_speed && *moment == Moment::UnderLoad);
        let &(link, _, origin) = loaded.or(self.samples.last())?;
        let allows = if self.both_ends { "both ends allow" } else { "the device allows" };
        if judge_width && link.width < self.ceiling.width {
            let what = format!("{} is x{}, where {allows} x{}", self.name, link.width, self.ceiling.width);
            return Some((if data_centre && self.both_ends { Fail } else { Warn }, what, origin));
        }
        (judge_speed && self.both_ends && link.generation < self.ceiling.generation)
            .then(|| (Warn, format!("{} runs at {link}, where {allows} {}", self.name, self.ceiling), origin))
    }
}

/// Those that carry data. Pasted `lspci` gives adapters no names, so there they go by their address.
fn network_adapters(scope: &Scope) -> Vec<Finding> {
    let ports = data_ports(scope.facts).into_iter().filter(|nic| nic.up == Some(true));
    let named = ports.filter_map(|nic| Some((nic.bus_id?, nic.name.clone())));
    let pasted =
        scope.facts.pci.iter().filter(|it| !scope.node.is_live() && it.is_network_adapter() && it.parent.is_some());
    let finding = |(bus_id, name): (BusId, String)| {
        let link = links_of(scope, bus_id).into_iter().next()??;
        let (severity, what, origin) = link.shortfall(true, true, false)?;
        Some(
            RULE.finding(severity, format!("NIC {name}: {what}")).about([Part::Nic(name)]).citing([scope.cite(origin)]),
        )
    };
    let adapters = named.chain(pasted.map(|device| (device.bus_id, device.bus_id.to_string())));
    adapters.unique_by(|&(bus_id, _)| BusId { function: 0, ..bus_id }).filter_map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Outcome, Purpose};
    use crate::rules::status::testing::{Machine, bus};

    fn train(machine: &mut Machine, gpu: u32, hop: u8, generation: u32, width: u32) {
        let link = Some(PcieLink { generation, width });
        machine.node.facts.pci_states.iter_mut().filter(|it| it.bus_id == bus(gpu, hop)).for_each(|it| it.link = link);
        machine.states(gpu).filter(|_| hop == 3).for_each(|state| state.pcie = link);
    }

    #[test]
    fn a_narrow_link_fails_unless_the_slot_or_the_card_explains_it() {
        let mut machine = Machine::new(2);
        machine.assert(&RULE, &[]);
        train(&mut machine, 1, 3, 5, 8);
        machine.assert(&RULE, &["fail gpu:1"]);
        machine.rename_gpus("NVIDIA GB200");
        machine.assert(&RULE, &[]);
        machine.rename_gpus("NVIDIA GeForce RTX 4090");
        machine.assert(&RULE, &[]);
        machine.copy(Purpose::Sustain, &[0, 1], Outcome::Finished);
        machine.assert(&RULE, &["warn gpu:1"]);
        machine.device(bus(1, 2)).max_link = Some(PcieLink { generation: 5, width: 8 });
        machine.assert(&RULE, &[]);
    }

    #[test]
    fn speed_is_judged_only_on_a_gpu_that_was_under_load() {
        let mut machine = Machine::new(3);
        (1..3).for_each(|gpu| train(&mut machine, gpu, 3, 1, 16));
        machine.state(0, Moment::After).pcie = Some(PcieLink { generation: 1, width: 16 });
        machine.copy(Purpose::Sustain, &[0, 1], Outcome::Finished);
        machine.assert(&RULE, &["warn gpu:1"]);
    }

    #[test]
    fn links_above_a_switch_count_except_in_a_virtual_machine() {
        let mut machine = Machine::new(2);
        train(&mut machine, 0, 1, 3, 16);
        train(&mut machine, 1, 2, 1, 1);
        machine.assert(&RULE, &["warn gpu:0"]);
        machine.node.facts.system[0].virtual_machine = Some(true);
        machine.assert(&RULE, &[]);
    }
}
