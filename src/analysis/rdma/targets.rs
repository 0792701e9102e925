//! Which ports get RDMA traffic, and with which GPU's memory.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Cause, choices, path};
use crate::analysis::adapters::{all_ports, data_ports, fabric_ports, rails, shared_bridges};
use crate::analysis::{GpuModel, Speed, usable};
use crate::model::{
    Cluster, Facts, GpuIndex, Job, Library, Nic, NicKind, Node, Outcome, Port, Presence, RdmaRoute, Request, Sourced,
    Stage, TaskRank, WirePort,
};

pub struct Target<'a> {
    pub nic: &'a Sourced<Nic>,
    pub port: Port,
    /// The place of its rail. `None` for a port that jobs are not expected to use, such as one for storage.
    pub rail: Option<usize>,
    pub gpu: Option<GpuIndex>,
}

/// The InfiniBand and RoCE ports that NCCL will use between nodes.
pub fn verbs_ports(facts: &Facts) -> Vec<&Sourced<Nic>> {
    let ports = data_ports(facts).into_iter().filter(|nic| nic.kind.has_verbs() && nic.up == Some(true));
    ports.filter(|_| choices::turned_off_by(facts).is_none()).collect()
}

/// Whether any of the stages that were asked for has something to do on such a node.
pub fn takes_traffic(request: &Request, facts: &Facts) -> bool {
    request.needs_gpus()
        || request.wants(Stage::Gpu) && !facts.gpus.is_empty()
        || request.wants(Stage::Rdma) && !verbs_ports(facts).is_empty()
}

/// Includes the ports that this process may not open. Where other jobs may have some of the GPUs, their adapters are
/// left alone.
pub fn targets<'a>(request: &Request, node: &'a Node) -> Vec<Target<'a>> {
    let (facts, usable) = (&node.facts, usable::gpus(request, node));
    let mut own = node.chosen_gpus(request);
    own.retain(|gpu| request.force || gpu.id.index().is_none_or(|gpu| !node.is_busy(gpu)));
    let on_the_bus = facts.pci.iter().filter(|device| device.is_gpu()).count().max(facts.gpus.len());
    let has_whole_node = facts.gpus.is_empty() || own.len() >= on_the_bus;
    let on_rails: Vec<(Port, Option<GpuIndex>)> = match facts.gpus[..] {
        [] => fabric_ports(facts, &[]).into_iter().map(|nic| (nic.id(), None)).collect(),
        _ => (rails(facts, &own).into_iter())
            .flat_map(|rail| rail.ports.into_iter().map(move |(name, port)| (Port { name, port }, Some(rail.gpu))))
            .collect(),
    };
    let target = |nic: &'a Sourced<Nic>| {
        let (port, rail) = (nic.id(), on_rails.iter().position(|(port, _)| *port == nic.id()));
        // Desktop cards are not offered GPUDirect RDMA, and a front-end port has no use for it.
        let gpu = beside_data_direct(facts, &port, &usable).or_else(|| on_rails[rail?].1).filter(|&gpu| {
            usable.contains(&gpu) && GpuModel::at(facts, gpu).data_centre != Some(false) && !nic.is_front_end()
        });
        (rail.is_some() || has_whole_node && !nic.is_front_end()).then_some(Target { nic, port, rail, gpu })
    };
    verbs_ports(facts).into_iter().filter_map(target).collect()
}

/// An adapter's loopback in host memory tells whether it has such a function.
fn beside_data_direct(facts: &Facts, port: &Port, gpus: &[GpuIndex]) -> Option<GpuIndex> {
    let function = facts.rdma.iter().filter(|result| result.route.from == *port).find_map(|it| it.data_direct)?;
    let shared = |gpu: GpuIndex| shared_bridges(facts, facts.gpu(gpu).and_then(|gpu| gpu.bus_id), Some(function));
    gpus.iter().copied().filter(|&gpu| shared(gpu) > 0).max_by_key(|&gpu| shared(gpu))
}

/// Why the stage cannot run on this node, if it cannot.
pub fn nothing_to_test(request: &Request, node: &Node) -> Option<String> {
    let (facts, targets) = (&node.facts, targets(request, node));
    let ports = all_ports(facts);
    Some(match (ports.iter().find(|nic| nic.kind.has_verbs()).or(ports.first()), choices::turned_off_by(facts)) {
        (None, _) => "this node has no RDMA adapter for data".into(),
        (Some(nic), _) if nic.kind == NicKind::Efa => "EFA has no reliable connections, so only NCCL tests it".into(),
        (Some(nic), _) if !nic.kind.has_verbs() => format!("{} has no verbs, so only NCCL tests it", nic.kind.name()),
        (_, Some(setting)) => format!("{setting} keeps NCCL off the adapters"),
        _ if ports.iter().all(|nic| nic.up != Some(true)) => "no port is up".into(),
        _ if verbs_ports(facts).is_empty() => "NCCL_IB_HCA selects no port that is up".into(),
        _ if targets.is_empty() => "no adapter serves a GPU that this run may use".into(),
        _ if targets.iter().all(|it| it.nic.accessible == Some(false)) => {
            "this process may open no device in /dev/infiniband".into()
        }
        _ => return facts.why_unavailable(Library::VERBS).map(String::from),
    })
}

/// The adapters in whose calls a worker hung or died.
pub fn broken_adapters(node: &Node) -> BTreeSet<&str> {
    let broke = node.attempts.iter().filter(|attempt| matches!(attempt.job, Job::Rdma(_)) && attempt.broke());
    broke.filter_map(|attempt| attempt.outcome.call()).flat_map(|call| &call.nics).map(String::as_str).collect()
}

/// The ports of the rails, in their order, once their loopback has run.
pub fn wire_ports(request: &Request, node: &Node) -> Vec<WirePort> {
    let (speed, broken) = (Speed::new(request, node), broken_adapters(node));
    let slow = speed.assess().iter().filter(|it| it.slow.is_some()).filter_map(|it| it.rdma_route()).collect_vec();
    let port = |Target { nic, port, .. }: Target| {
        let route = RdmaRoute::loopback(&port, None);
        let results = node.facts.rdma.iter().filter(|result| result.route == route).collect_vec();
        // A host's routes can keep a port from addressing itself, and still let it reach others.
        let is_clean = results.iter().all(|it| {
            it.corruption.is_none() && Cause::of(it, false).is_none_or(|cause| cause == Cause::AddressUnresolved)
        });
        let sound = !results.is_empty() && is_clean && !broken.contains(&*port.name);
        let path = path::of(&speed, &route, None);
        let steady =
            path.as_ref().is_some_and(|it| it.is_placed && !it.is_bond) && results.iter().all(|it| !it.numa_refused);
        // A slow adapter has its finding already, and its cable must still work.
        let gbps = path.filter(|_| !slow.contains(&&route)).map(|path| path.rate(|_| 1).0);
        WirePort { port, kind: nic.kind, gbps, steady, sound }
    };
    let on_rails = targets(request, node).into_iter().filter(|it| it.rail.is_some()).sorted_by_key(|it| it.rail);
    on_rails.map(port).collect()
}

/// The members that can take part in wire trials. One task stands for its host, and none does if the host's tasks have different
/// ports, since their rails would then not be the other hosts'.
pub fn wire_members(cluster: &Cluster) -> BTreeSet<TaskRank> {
    let outcomes = cluster.wires.iter().flat_map(|trial| &trial.outcomes);
    let ended = outcomes.filter(|(_, outcome)| !matches!(outcome, Outcome::Finished | Outcome::CutShort { .. }));
    let ended: BTreeSet<_> = ended.map(|&(rank, _)| rank).collect();
    let by_host = cluster.members.iter().enumerate().into_group_map_by(|(_, member)| &member.host);
    let alike = by_host.into_values().filter(|tasks| {
        tasks.iter().map(|(_, task)| task.profile.ports.iter().map(|it| &it.port).collect_vec()).all_equal()
    });
    let able = alike.map(|tasks| tasks[0]).filter(|(rank, member)| {
        member.presence == Presence::Joined && member.left_out.is_none() && !ended.contains(rank)
    });
    able.map(|(rank, _)| rank).collect()
}
