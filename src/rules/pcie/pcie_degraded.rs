use itertools::Itertools;

use crate::analysis::GpuModel;
use crate::analysis::adapters::data_ports;
use crate::analysis::pcie::{Link, link_of_gpu, links_above};
use crate::model::Severity::{Fail, Warn};
use crate::model::{Action, BusId, Finding, Gpu, Origin, Part, RuleId, Severity};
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

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let gpus = gpu_ids(scope).into_iter().filter(|&id| !GpuModel::at(scope.facts, id).on_c2c);
    let (mut hits, mut seen, mut all_loaded) = (Vec::new(), Vec::new(), true);
    for id in gpus {
        let unknown = Gpu { id, ..Gpu::default() };
        let gpu = scope.facts.gpu(id).map_or(&unknown, |gpu| gpu);
        let data_centre = GpuModel::of(gpu).data_centre == Some(true);
        let own = link_of_gpu(scope.node, gpu);
        if let Some((own, best)) = own.as_ref().filter(|_| scope.judges(id)).and_then(|own| Some((own, own.best()?))) {
            seen.push(best);
            all_loaded &= own.judges_speed;
        }
        let above =
            gpu.bus_id.iter().flat_map(|&bus_id| links_above(scope.facts, bus_id).into_iter().skip(1).flatten());
        for link in own.into_iter().chain(above) {
            let Some((severity, what, origin)) = shortfall(&link, data_centre) else { continue };
            hits.push(Hit { gpu: id, severity, what, brief: brief(&link), origin });
        }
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

fn shortfall<'a>(link: &Link<'a>, data_centre: bool) -> Option<(Severity, String, &'a Origin)> {
    let (now, origin) = link.present()?;
    let name = link.switch.map_or("the PCIe link".into(), |switch| format!("the link above switch {switch}"));
    let allows = if link.both_ends { "both ends allow" } else { "the device allows" };
    if link.is_narrow() {
        let what = format!("{name} is x{}, where {allows} x{}", now.width, link.ceiling.width);
        return Some((if data_centre && link.both_ends { Fail } else { Warn }, what, origin));
    }
    link.is_slow().then(|| (Warn, format!("{name} runs at {now}, where {allows} {}", link.ceiling), origin))
}

fn brief(link: &Link) -> Option<String> {
    let ((now, _), ceiling) = (link.present()?, link.ceiling);
    let name = if link.switch.is_some() { "uplink" } else { "link" };
    Some(match link.is_narrow() {
        true => format!("{name} is x{}, not x{}", now.width, ceiling.width),
        false => format!("{name} is PCIe {}, not {}", now.generation, ceiling.generation),
    })
}

/// Those that carry data. Pasted `lspci` gives adapters no names, so there they go by their address.
fn network_adapters(scope: &Scope) -> Vec<Finding> {
    let ports = data_ports(scope.facts).into_iter().filter(|nic| nic.up == Some(true));
    let named = ports.filter_map(|nic| Some((nic.bus_id?, nic.name.clone())));
    let pasted =
        scope.facts.pci.iter().filter(|it| !scope.node.is_live() && it.is_network_adapter() && it.parent.is_some());
    let finding = |(bus_id, name): (BusId, String)| {
        let link = links_above(scope.facts, bus_id).into_iter().next()??;
        let (severity, what, origin) = shortfall(&link, false)?;
        let finding = Finding { brief: brief(&link), ..RULE.finding(severity, format!("NIC {name}: {what}")) };
        Some(finding.about([Part::Nic(name)]).citing([scope.cite(origin)]))
    };
    let adapters = named.chain(pasted.map(|device| (device.bus_id, device.bus_id.to_string())));
    adapters.unique_by(|&(bus_id, _)| BusId { function: 0, ..bus_id }).filter_map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Moment, Outcome, PcieLink, Purpose};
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
