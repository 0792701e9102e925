//! What a node of a large cluster sends in place of its evidence. A healthy one must fit in 20 kB.

use itertools::Itertools;

use crate::analysis::adapters::{all_ports, data_ports};
use crate::analysis::compare::digest;
use crate::analysis::host;
use crate::analysis::rdma::Cause;
use crate::model::{CheckResult, CheckStatus, Facts, FigureTable, GpuState, Nic, Node, Sourced, Summary};
use crate::rules::comparison::summarised::checksum_of_floors;
use crate::rules::{self, Scope};

/// The node's own verdict, its figures, and the facts that identify it or by which nodes are compared.
pub fn summarise(scope: &Scope) -> Node {
    let (findings, checks) = rules::inspect_node(scope);
    let (passed, mut checks): (Vec<_>, Vec<_>) = checks.into_iter().partition(|it| it.status == CheckStatus::Pass);
    let reason = format!("passed: {}", passed.iter().map(|check| &check.name).join(", "));
    checks.push(CheckResult { name: "own-run".into(), status: CheckStatus::Pass, reason, node: None });

    let mut digest = digest::with_network(scope.node, scope.request);
    digest.software.retain(|what, _| [digest::TOPOLOGY_FILE, digest::NETWORK].contains(&what.as_str()));
    let gpus = scope.facts.gpus.iter().map(|gpu| digest::of_gpu(scope.node, gpu)).collect_vec();
    let (nics, spare) = ports(scope.facts);
    let rate = |nic: &Nic| nic.rate_gbit_s.filter(|_| nic.up == Some(true));
    let summary = Summary {
        findings,
        checks,
        figures: Some(FigureTable::pack(&digest.figures)),
        nvlinks_up: gpus.iter().map(|gpu| gpu.nvlinks_up).collect(),
        pcie_lanes: gpus.iter().map(|gpu| gpu.pcie_lanes).collect(),
        spare_ports: spare.iter().map(|nic| (format!("{}:{}", nic.name, nic.port), rate(nic))).collect(),
        software: digest.software,
        floors: checksum_of_floors(scope.request),
    };
    let (name, ending, facts) = (scope.node.name.clone(), scope.node.ending, Facts { nics, ..facts(scope) });
    Node { name, ending, facts, summary: Some(summary), ..Node::default() }
}

fn facts(scope: &Scope) -> Facts {
    let all = scope.facts;
    let mut facts = Facts {
        system: all.system.clone(),
        driver: all.driver.clone(),
        libraries: all.libraries.iter().rev().unique_by(|library| &library.name).cloned().collect(),
        gpus: all.gpus.clone(),
        // They tell only which GPUs CUDA_VISIBLE_DEVICES hides.
        cuda_devices: all.cuda_devices.iter().filter(|_| scope.gpus.len() < all.gpus.len()).cloned().collect(),
        settings: all.settings.clone(),
        resource_limits: all.resource_limits.clone(),
        unavailable: all.unavailable.clone(),
        // These three tell a comparison why a figure is low or missing.
        host_loads: Vec::from_iter(all.host_loads.iter().find_map(|it| host::heavy_load(all, &it.origin)).cloned()),
        memory: Vec::from_iter(all.memory.iter().find(|it| it.spared.is_some()).cloned()),
        rdma: Vec::from_iter(all.rdma.iter().find(|it| Cause::of(it, false) == Some(Cause::NoGpuDirect)).cloned()),
        ..Facts::default()
    };
    let in_a_domain = all.gpu_states.iter().rfind(|it| it.fabric.as_ref().is_some_and(|it| it.cluster_uuid.is_some()));
    let lost = all.gpu_states.iter().filter(|it| it.error.is_some()).unique_by(|it| it.gpu);
    for Sourced { origin, fact: GpuState { gpu, fabric, error, .. } } in in_a_domain.into_iter().chain(lost).cloned() {
        facts.add(origin, GpuState { gpu, fabric, error, ..GpuState::default() });
    }
    facts
}

/// The last sample of each port. The second list holds the virtual functions that stand for no wire.
fn ports(all: &Facts) -> (Vec<Sourced<Nic>>, Vec<Sourced<Nic>>) {
    let in_use = data_ports(all).into_iter().chain(all_ports(all)).map(|nic| nic.id()).collect_vec();
    let latest = all.nics.iter().rev().unique_by(|nic| (&nic.name, nic.port)).cloned().update(|nic| {
        (nic.gids, nic.counters) = Default::default();
        if let Some(first) = all.nic(&nic.id()) {
            (nic.serial, nic.part_number) = (first.serial.clone(), first.part_number.clone());
        }
    });
    latest.partition(|nic| nic.physical_function.is_none() || in_use.contains(&nic.id()))
}
