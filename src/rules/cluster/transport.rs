//! The network that NCCL used between the nodes, against the hardware that they have.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::{ClusterScope, cite_trial};
use crate::analysis::cluster::expect::{figure, spans_hosts};
use crate::analysis::off_their_rail;
use crate::model::{
    CheckResult, Cluster, Facts, Finding, Member, NicKind, Part, Rail, RuleId, Severity, TaskRank, TrafficPath,
    Transport, Unit,
};
use crate::rules::network::{gdr_unavailable, ib_port_down, socket_fallback};
use crate::rules::rule::worst;
use crate::rules::{CheckOutcome, merge};
use crate::text::some_of;

pub fn inspect(scope: &ClusterScope, findings: &mut Vec<Finding>) -> Option<CheckResult> {
    let cluster = scope.cluster;
    // Each member's first trial that got far enough to tell.
    let mut used: BTreeMap<TaskRank, (usize, &Transport)> = BTreeMap::new();
    for (index, trial) in cluster.trials.iter().enumerate() {
        let told = trial.by_member.iter().filter(|sent| sent.transport.network.is_some());
        for sent in told.filter(|_| trial.lane.is_default()) {
            let known = used.entry(sent.member).or_insert((index, &sent.transport));
            if known.1.net == 0 && sent.transport.net > 0 {
                *known = (index, &sent.transport);
            }
        }
    }
    if !spans_hosts(cluster, used.keys().copied()) {
        let outcome =
            CheckOutcome::Skipped("the tasks are all on one host, so no network between hosts was tested".into());
        return outcome.result("transport", None).filter(|_| !used.is_empty());
    }
    let (none, staged) = (Facts::default(), staged_rails(cluster));
    // Every member of a trial may have the same fault, and finding the trial's speed reads all of their results.
    let mut speeds = HashMap::new();
    let judge = |(&rank, &(index, transport)): (&TaskRank, &(usize, &Transport))| {
        let member = cluster.members.get(rank)?;
        let facts = scope.node(&member.name).map_or(&none, |(_, node)| &node.facts);
        let (index, found) = match fault(member, facts, transport) {
            Some(found) => (index, found),
            None => {
                let staged = staged.get(&rank)?;
                let ports = staged.iter().flat_map(|(_, rail)| &rail.ports).map(|(name, _)| name).unique();
                let mut found = gdr_unavailable::finding(facts);
                found.message += &format!(", on {}", some_of(ports));
                (staged.first()?.0, found)
            }
        };
        let found = match speeds.entry(index).or_insert_with(|| figure(cluster, &cluster.trials[index])) {
            Some(figure) => found.figure(TrafficPath::Net, figure.busbw_gbps, None, Unit::Gbps),
            None => found,
        };
        Some(found.about([Part::Config.on(&member.name)]).citing([cite_trial(index)]))
    };
    let mut found = merge::repeats_in_a_job(used.iter().filter_map(judge).collect(), used.len());
    for finding in &mut found {
        finding.details.extend(finding.measured.map(|speed| format!("bus bandwidth was {speed:.1} GB/s")));
    }
    // This says why NCCL used sockets, in place of each node's own warning about the same ports.
    let no_ports = found.iter().filter(|it| it.rule == RuleId::IbPortDown).flat_map(|it| &it.subjects).collect_vec();
    let is_said = |part: &Part| no_ports.iter().any(|own| own.covers(part));
    findings.retain(|it| {
        (&it.rule, it.severity) != (&RuleId::IbPortDown, Severity::Warn) || !it.subjects.iter().all(is_said)
    });
    found.extend(unusable_rails(scope, findings));
    found.extend(super::nvlink_domain::inspect(scope));
    let severity = worst(&found);
    findings.append(&mut found);
    let text = used.values().map(|(_, transport)| describe(transport)).unique().join("; ");
    CheckOutcome::Seen(text).result("transport", severity)
}

/// The adapters that NCCL passed over when it was allowed no other, and those of a rail that cannot be opened.
fn unusable_rails(scope: &ClusterScope, known: &[Finding]) -> Vec<Finding> {
    let mut fallen = HashMap::new();
    for (index, trial) in scope.cluster.trials.iter().enumerate() {
        fallen.extend(off_their_rail(trial).into_iter().map(|rank| ((rank, trial.lane.rail), cite_trial(index))));
    }
    let mut found = Vec::new();
    for (rank, member) in scope.cluster.members.iter().enumerate() {
        let Some((index, node)) = scope.node(&member.name) else { continue };
        let opens = |name: &str| node.facts.nics.iter().find(|nic| nic.name == name).and_then(|nic| nic.accessible);
        let ports = member
            .profile
            .rails
            .iter()
            .enumerate()
            .flat_map(|(rail, it)| it.ports.iter().map(move |(name, _)| (rail, name)));
        // A node that can open none has the finding on its whole network.
        let opens_some = ports.clone().any(|(_, name)| opens(name) == Some(true));
        for (rail, name) in ports {
            let closed = (opens_some && opens(name) == Some(false)).then(|| format!("/nodes/{index}/facts/nics"));
            let subject = Part::Nic(name.clone()).on(&member.name);
            let is_new = !known.iter().any(|it| it.rule == RuleId::SocketFallback && it.subjects.contains(&subject));
            if let Some(evidence) = fallen.get(&(rank, Some(rail))).cloned().or(closed).filter(|_| is_new) {
                let message = format!("NCCL cannot use {name}, so that rail takes another adapter or TCP sockets");
                found.push(socket_fallback::unopenable(message).about([subject]).citing([evidence]));
            }
        }
    }
    merge::repeats_in_a_job(found, scope.cluster.members.len())
}

/// The trials in which an adapter beside its GPU went without GPUDirect RDMA. Among the other rails it would not show.
fn staged_rails(cluster: &Cluster) -> HashMap<TaskRank, Vec<(usize, &Rail)>> {
    let trials = cluster.trials.iter().enumerate();
    let all_sent = trials.flat_map(|(index, trial)| trial.by_member.iter().map(move |sent| (index, trial, sent)));
    let staged = all_sent.filter(|(.., sent)| sent.transport.stages_rdma()).filter_map(|(index, trial, sent)| {
        let rail = cluster.members.get(sent.member)?.profile.rails.get(trial.lane.rail?)?;
        rail.near.then_some((sent.member, (index, rail)))
    });
    staged.into_group_map()
}

fn fault(member: &Member, facts: &Facts, transport: &Transport) -> Option<Finding> {
    let profile = &member.profile;
    if transport.is_all_nvlink() {
        None
    } else if transport.uses_sockets() {
        if let Some(found) = ib_port_down::all_down(facts, socket_fallback::kind_implied(transport).is_some()) {
            return Some(found);
        }
        let kind = profile.rails.first().map(|rail| rail.kind).or_else(|| socket_fallback::kind_implied(transport))?;
        // Many a plain Ethernet adapter could do RoCE.
        let plain = kind == NicKind::Roce && profile.rails.len() < 2;
        Some(socket_fallback::finding(facts, kind, if plain { Severity::Warn } else { Severity::Fail }))
    } else {
        (transport.stages_rdma() && profile.direct_rdma).then(|| gdr_unavailable::finding(facts))
    }
}

fn describe(transport: &Transport) -> String {
    let network = transport.network.as_deref().unwrap_or_default();
    match transport {
        _ if transport.is_all_nvlink() => "multi-node NVLink".into(),
        _ if transport.stages_rdma() => format!("{network}, without GPUDirect RDMA"),
        _ if transport.net_gdr > 0 => format!("{network}, with GPUDirect RDMA"),
        _ => network.into(),
    }
}
