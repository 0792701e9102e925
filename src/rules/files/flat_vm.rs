//! A VM that hides the host's PCIe switches needs a topology file for GPUDirect RDMA.

use super::topo_file::RULE;
use super::{number, ports_in_use};
use crate::model::{Finding, NicKind, PciTree, Severity};
use crate::rules::Scope;
use crate::text::plural;

/// `lack` says why no file makes up for it.
pub fn finding(scope: &Scope, lack: &str) -> Option<Finding> {
    const PHB: i64 = 3;
    let facts = scope.facts;
    // The plugin for EFA brings its own files.
    let verbs = |kind| matches!(kind, NicKind::Infiniband | NicKind::Roce);
    let ports = ports_in_use(facts).into_iter().filter(|nic| verbs(nic.kind)).count();
    let level = facts.setting("NCCL_NET_GDR_LEVEL").map(|level| level.value.as_str());
    let allowed_anyway = matches!(level, Some("PHB" | "SYS"))
        || number(facts, "NCCL_NET_GDR_LEVEL") >= Some(PHB)
        || facts.gpus.iter().any(|gpu| gpu.c2c_gbps.is_some());
    let shown = facts.in_virtual_machine() && !facts.gpus.is_empty() && !facts.pci.is_empty();
    (shown && ports > 0 && !allowed_anyway && PciTree::of(facts).is_flat()).then(|| {
        let ports = plural(ports, "RDMA port");
        let message =
            format!("this VM shows {ports} but no PCIe switch, and {lack}, so NCCL will not use GPUDirect RDMA");
        let mut finding = RULE.finding(Severity::Warn, message).detail("only jobs across nodes are slowed");
        finding.next_steps = vec![
            "Set NCCL_TOPO_FILE to the provider's file for this instance type, and check it with `fabcheck topo lint FILE --against live`.".into(),
            "If you run the host, write the file there with `fabcheck topo generate --map FILE`.".into(),
        ];
        finding
    })
}
