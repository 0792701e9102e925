use super::peers::{needs_isolation, over_pcie, traffic_name};
use crate::model::{Action, BusId, Finding, Part, RuleId, Severity};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::IommuTranslation,
    summary: "The IOMMU translates the GPUs' DMA",
    explanation: "Translation can slow, hang or corrupt PCIe peer traffic. It warns where GPUs reach each other or a \
        network adapter over PCIe. Virtual machines and Grace systems are not judged.",
    next_steps: &["On bare metal, boot with `iommu=pt` or turn the IOMMU off."],
    action: Action::FixConfig,
    checks: &[Check { name: "iommu", run }],
};

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let gpus: Vec<_> = scope.gpus.iter().filter_map(|gpu| scope.facts.pci_device(gpu.bus_id?)).collect();
    if gpus.is_empty() || !scope.node.is_live() {
        return CheckOutcome::Unlisted;
    }
    if let Some(reason) = needs_isolation(scope) {
        return CheckOutcome::Skipped(reason.into());
    }
    let translated = |bus_id: BusId| {
        let device = scope.facts.pci_device(bus_id)?;
        Some((device, device.iommu.as_deref().filter(|mode| mode.starts_with("DMA"))?))
    };
    let affected = over_pcie(scope)
        .into_iter()
        .find_map(|pair| Some((translated(pair.gpu).or(translated(pair.other))?, pair.path)));
    if let Some(((device, mode), path)) = affected {
        let message = format!("the IOMMU translates DMA ({mode}), which can slow or break {}", traffic_name(path));
        let finding = RULE.finding(Severity::Warn, message).about([Part::Config]).citing([scope.cite(&device.origin)]);
        findings.push(Finding { path: Some(path), ..finding });
        CheckOutcome::Unlisted
    } else if gpus.iter().any(|gpu| translated(gpu.bus_id).is_some()) {
        CheckOutcome::Seen("translates, but no peer traffic crosses PCIe".into())
    } else if gpus.iter().any(|gpu| gpu.iommu.is_some()) {
        CheckOutcome::Seen("passes DMA through".into())
    } else {
        // Linux before 5.11 does not show a group's type.
        CheckOutcome::Seen("off, or its mode is not shown".into())
    }
}

#[cfg(test)]
mod tests {
    use super::super::peers::tests::pcie_peers;
    use super::*;
    use crate::rules::status::testing::bus;

    #[test]
    fn translation_warns_only_where_peer_traffic_crosses_pcie() {
        let mut machine = pcie_peers();
        machine.assert(&RULE, &[]);
        machine.device(bus(1, 3)).iommu = Some("DMA-FQ".into());
        machine.assert(&RULE, &["warn config"]);
        machine.node.facts.peer_access.clear();
        machine.assert(&RULE, &[]);
    }
}
