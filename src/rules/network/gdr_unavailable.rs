use super::logged_across_nodes;
use crate::model::{Action, Facts, Finding, Part, RuleId, Severity};
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::GdrUnavailable,
    summary: "GPUDirect RDMA is not used",
    explanation: "Network traffic is then staged through host memory, which can cost half of its speed. NCCL needs \
        nvidia_peermem or dma-buf, and must see the GPU and the adapter under one PCIe switch. A live run expects it \
        only where they do share a switch, on Grace systems, and in VMs, which may hide the switches.",
    next_steps: &[
        "Load nvidia_peermem, or use the open kernel modules, which offer dma-buf.",
        "In a VM, point NCCL_TOPO_FILE at the provider's topology file.",
    ],
    action: Action::FixConfig,
    checks: &[Check { name: "gpudirect", run }],
};

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let used = logged_across_nodes(scope).any(|transport| transport.net_gdr > 0);
    if let Some(staged) = logged_across_nodes(scope).find(|it| it.stages_rdma() || !it.without_gdr.is_empty())
        && !used
    {
        findings.push(finding(scope.facts).about([Part::Config]).citing([scope.cite(&staged.origin)]));
    }
    CheckOutcome::Unlisted
}

pub fn finding(facts: &Facts) -> Finding {
    let found = RULE.finding(Severity::Warn, "NCCL staged network traffic through host memory, without GPUDirect RDMA");
    match facts.setting("NCCL_NET_GDR_LEVEL") {
        Some(level) => found.first_step(format!("Try without NCCL_NET_GDR_LEVEL={}.", level.value)),
        None => found,
    }
}
