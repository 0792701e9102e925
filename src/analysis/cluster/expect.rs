//! The speed that a trial's links should give.
#![warn(clippy::wildcard_enum_match_arm)]

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::analysis::adapters::takes_hca_list;
use crate::analysis::{Class, Expectation, JUDGED_BYTES, Measurement, NvlinkTraffic, measurement};
use crate::model::{
    Buffers, Cluster, Collective, Floor, Member, Operation, Profile, Rail, Request, Soak, TaskRank, Test, TrafficPath,
    Trial, stats,
};
use crate::text::rate;

/// The published figures behind the network's floor stop here. Larger jobs need larger messages.
pub const MAX_NODES_JUDGED: usize = 8;
pub const MAX_RANKS_JUDGED: u32 = 64;
/// One NVL72 rack.
const MAX_NVLINK_RANKS_JUDGED: u32 = 72;
/// An adapter that shares no PCIe switch with its GPU, or is in a VM, is healthy from 0.52 of its rate. Others start at 0.73.
pub const FAR_ADAPTER_FACTOR: f64 = 0.7;
/// The lack of GPUDirect RDMA is a finding of its own, and lowers the floors by this factor.
const STAGED_FACTOR: f64 = 0.5;

/// The result by which a trial's speed is judged.
pub struct TrialSpeed {
    pub collective: Collective,
    pub bytes: u64,
    pub busbw_gbps: f64,
}

/// Prefers all_gather, since all_reduce can exceed the wire's rate and so hide a network at half speed.
pub fn figure(cluster: &Cluster, trial: &Trial) -> Option<TrialSpeed> {
    first_timed(cluster, trial, &[Collective::AllGather, Collective::ReduceScatter, Collective::AllReduce])
}

/// One collective's speed with what is expected of it, if the policy gives it a floor of its own in this trial.
pub fn against_named_floor(
    request: &Request,
    cluster: &Cluster,
    trial: &Trial,
    collective: Collective,
) -> Option<(TrialSpeed, Expectation)> {
    let speed = first_timed(cluster, trial, &[collective]).filter(|_| trial.lane.is_default())?;
    let expected = expectation(request, cluster, trial, &speed)?;
    request
        .named_floor(TrafficPath::Net, collective)
        .filter(|_| expected.class == Class::Net)
        .map(|_| (speed, expected))
}

fn first_timed(cluster: &Cluster, trial: &Trial, collectives: &[Collective]) -> Option<TrialSpeed> {
    if cluster.shares_gpus_in(trial) {
        return None;
    }
    let judged = |it: Measurement| match it.test {
        Test::Collective { operation, .. } => {
            let bytes = it.conditions.bytes.filter(|&bytes| bytes >= JUDGED_BYTES && it.is_current())?;
            let gbps = stats::quantile(it.samples.iter().copied(), Soak::JUDGED_QUANTILE).or(it.value)?;
            (operation == Operation::plain(operation.collective)).then_some((operation.collective, (bytes, gbps)))
        }
        Test::Memory
        | Test::Arithmetic { .. }
        | Test::Copy { .. }
        | Test::AllGpus { .. }
        | Test::Latency { .. }
        | Test::Rdma { .. }
        | Test::Unknown => None,
    };
    let speeds = measurement::of_trial(cluster, trial).into_iter().flatten().filter_map(judged).into_group_map();
    collectives.iter().find_map(|&collective| {
        let largest = speeds.get(&collective)?.iter().max_set_by_key(|(bytes, _)| *bytes);
        Some(TrialSpeed {
            collective,
            bytes: largest.first()?.0,
            busbw_gbps: stats::median(largest.iter().map(|(_, gbps)| *gbps))?,
        })
    })
}

/// `None` where no floor applies. That includes a fallback to sockets, which is a finding of its own.
pub fn expectation(request: &Request, cluster: &Cluster, trial: &Trial, speed: &TrialSpeed) -> Option<Expectation> {
    let ranks = cluster.ranks_in(trial);
    let transports = || trial.by_member.iter().map(|sent| &sent.transport);
    let method = request.sweep.as_ref().map(|asked| &asked.method);
    if ranks < 2 || method.is_some_and(|method| !method.has_floors()) {
        return None;
    }
    // With the user's own memory the switches also gather, and pass every ceiling that is published.
    let has_ceiling = method.is_none_or(|method| method.buffers == Buffers::Plain);
    let hosts = cluster.members_of(trial).into_group_map_by(|member| &member.host);
    if transports().all(|transport| transport.is_all_nvlink()) || hosts.len() == 1 {
        let direct = transports().all(|transport| transport.net == 0);
        let gbps = least(cluster.members_of(trial).map(|member| member.profile.nvlink_gbps))?;
        let generation = cluster.members_of(trial).map(|member| member.profile.nvlink_generation).min()?;
        let traffic =
            NvlinkTraffic::Collective { collective: speed.collective, ranks, bytes: speed.bytes, nvls: false };
        let sum = format!("{gbps:.0} GB/s of NVLink");
        let expected = Expectation::with_floors(request, traffic.class(), traffic.floors(generation), gbps, sum);
        let ceiling_gbps = has_ceiling.then(|| gbps * traffic.most_per_link(generation));
        return (direct && ranks <= MAX_NVLINK_RANKS_JUDGED).then_some(Expectation { ceiling_gbps, ..expected });
    }
    let is_off_nvlink = trial.lane.gpu.is_some();
    if is_off_nvlink
        || transports().any(|it| it.uses_sockets())
        || hosts.len() > MAX_NODES_JUDGED
        || ranks > MAX_RANKS_JUDGED
    {
        return None;
    }
    let each: Vec<_> = hosts.values().map(|members| of_host(members, trial.lane.rail)).collect::<Option<_>>()?;
    let wires = each.iter().map(|host| host.wire_gbps).fold(0.0, f64::max);
    let HostRate { gbps, sum, .. } =
        each.into_iter().min_by(|a, b| a.gbps.total_cmp(&b.gbps).then_with(|| a.sum.cmp(&b.sum)))?;
    let mut expected = Expectation::new(request, Class::Net, gbps, sum);
    // A collective that sends each piece across only once can reach twice the wires' rate. One rank on its own ports cannot.
    let is_confined = trial.lane.rail.is_some()
        && cluster.members_of(trial).flat_map(|it| &it.profile.rails).all(|it| takes_hca_list(it.kind));
    let most = if is_confined { wires } else { 2.0 * wires };
    expected.ceiling_gbps = (has_ceiling && !transports().any(|it| it.multi_node_nvlink)).then_some(most);
    let floors = [request.named_floor(TrafficPath::Net, speed.collective), request.floor(TrafficPath::Net)];
    let in_lane = |floor: Floor| if trial.lane.rail.is_some() { floor.for_a_part() } else { floor };
    expected.site_floor_gbps = floors.into_iter().find_map(|floor| in_lane(floor?).over(gbps));
    let is_far = |profile: &Profile| profile.virtual_machine || profile.rails.iter().any(|rail| !rail.near);
    if cluster.members_of(trial).any(|member| is_far(&member.profile)) {
        expected.floors = expected.floors.scaled(FAR_ADAPTER_FACTOR);
    }
    if cluster.members_of(trial).any(|member| member.profile.direct_rdma) && transports().any(|it| it.stages_rdma()) {
        expected.floors = expected.floors.scaled(STAGED_FACTOR);
    }
    (gbps > 0.0).then_some(expected)
}

/// One host's rate to the network.
struct HostRate {
    gbps: f64,
    /// How the rate comes about.
    sum: String,
    /// Of the adapters alone.
    wire_gbps: f64,
}

/// Under `fabcheck nccl` a host has one member for each GPU, and they may name the same adapter.
fn of_host(members: &[&Member], only_rail: Option<usize>) -> Option<HostRate> {
    let mut rails: BTreeMap<_, (&Rail, f64)> = BTreeMap::new();
    for profile in members.iter().map(|member| &member.profile) {
        for (_, rail) in profile.rails.iter().enumerate().filter(|(index, _)| only_rail.is_none_or(|it| it == *index)) {
            rails.entry(&rail.ports).or_insert((rail, 0.0)).1 +=
                rail.from_gpu_gbps.or(profile.pcie_gbps).unwrap_or(f64::INFINITY);
        }
    }
    let wire: f64 = rails.values().map(|(rail, _)| rail.gbps).sum::<Option<f64>>()?;
    let ports: usize = rails.keys().map(|ports| ports.len()).sum();
    let mut expected = (wire, format!("{ports} x {} GB/s", rate(wire / ports as f64)));
    let through_gpus = rails.values().map(|(rail, pcie)| pcie.min(rail.gbps.unwrap_or_default())).sum();
    let several_gpus = only_rail.is_none() && members.iter().map(|it| u64::from(it.profile.ranks)).sum::<u64>() > 1;
    let inside = least(members.iter().map(|member| member.profile.inside_gbps)).filter(|_| several_gpus);
    for (cap, what) in [(Some(through_gpus), "the GPUs' PCIe links"), (inside, "the links inside a node")] {
        if let Some(cap) = cap.filter(|&cap| cap < expected.0) {
            expected = (cap, format!("the {cap:.1} GB/s that {what} allow"));
        }
    }
    Some(HostRate { gbps: expected.0, sum: expected.1, wire_gbps: wire })
}

/// `None` if any is unknown.
fn least(rates: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    rates.collect::<Option<Vec<f64>>>()?.into_iter().reduce(f64::min).filter(|&rate| rate > 0.0)
}

pub fn spans_hosts(cluster: &Cluster, members: impl Iterator<Item = TaskRank>) -> bool {
    !members.filter_map(|member| cluster.members.get(member)).map(|member| &member.host).all_equal()
}
