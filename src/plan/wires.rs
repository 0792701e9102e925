//! RDMA along each rail between nodes. It comes before NCCL, which would show a dead cable only as a timeout.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Task, pairing, rdma};
use crate::analysis::rdma::{Wires, wire_members};
use crate::model::{
    Cluster, Job, Node, Port, Purpose, RdmaBatch, RdmaJob, RdmaRoute, Request, TaskRank, WirePort, WireSide, WireTrial,
};

/// A wire trial's group is its index plus this, so that it is never that of a collective's trial.
pub const FIRST_GROUP: u64 = 1 << 32;
/// Conviction takes two or three rounds, however many members there are, unless most of them are bad.
const MAX_ROUNDS: u32 = 6;

/// On each rail, pairs the untested ports with each other and each suspect with a good one.
pub fn next(request: &Request, cluster: &Cluster) -> Option<Vec<WireTrial>> {
    let round = Some(cluster.wires.last().map_or(0, |last| last.round + 1)).filter(|&round| round < MAX_ROUNDS)?;
    let (wires, fit) = (Wires::of_cluster(request, cluster), wire_members(cluster));
    let rank = |end: usize| wires.ends[end].node.map_or(0, |(rank, _)| rank);
    // Only members with the same number of ports agree on which is which rail.
    let rail_of = |&end: &usize| {
        (cluster.members[rank(end)].profile.ports.len(), wires.ends[end].rail, wires.ends[end].port.kind)
    };
    let able = (0..wires.ends.len()).filter(|&end| wires.ends[end].port.sound && fit.contains(&rank(end)));
    let mut rails_of = BTreeMap::<[TaskRank; 2], Vec<usize>>::new();
    for ((_, rail, _), ends) in able.into_group_map_by(rail_of).into_iter().sorted_by_key(|&(rail, _)| rail) {
        for pair in pairing::pair_up(&wires.pairs, &ends) {
            rails_of.entry(pair.map(rank)).or_default().push(rail);
        }
    }
    let purpose = if round == 0 { Purpose::Measure } else { Purpose::Retest };
    let trial = |(members, rails)| WireTrial { round, purpose, members, rails, ..WireTrial::default() };
    Some(rails_of.into_iter().map(trial).collect_vec()).filter(|trials| !trials.is_empty())
}

/// A member's place in a wire trial.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WireAssignment {
    pub side: WireSide,
    pub purpose: Purpose,
    pub partner: String,
    /// Each with the name of the partner's port, which is only recorded.
    pub rails: Vec<(usize, Port)>,
}

/// Each member's places in a round of trials that is about to be appended to the cluster's.
pub fn assignments(cluster: &Cluster, trials: &[WireTrial]) -> BTreeMap<TaskRank, Vec<WireAssignment>> {
    let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (group, WireTrial { members: [a, b], rails, purpose, .. }) in
        (FIRST_GROUP + cluster.wires.len() as u64..).zip(trials)
    {
        for (&own, partner, sends) in [(a, &cluster.members[*b], true), (b, &cluster.members[*a], false)] {
            let rails = rails.iter().map(|&rail| (rail, partner.profile.ports[rail].port.clone())).collect();
            let (side, partner) = (WireSide { group, sends }, partner.name.clone());
            all.entry(own).or_default().push(WireAssignment { side, purpose: *purpose, partner, rails });
        }
    }
    all
}

/// One rail sends at a time, since the rails of a node share its memory.
pub fn task(place: WireAssignment, ports: &[WirePort], request: &Request, node: &Node) -> Task {
    let batch = |(rail, to): (usize, Port)| {
        let route = RdmaRoute { from: ports.get(rail)?.port.clone(), to, node: Some(place.partner.clone()), gpu: None };
        Some(RdmaBatch { routes: vec![route], ..RdmaBatch::default() })
    };
    let job = rdma::job(request, &node.facts, place.rails.iter().cloned().filter_map(batch).collect());
    Task::new(place.purpose, Job::Rdma(RdmaJob { side: Some(place.side), ..job }))
}
