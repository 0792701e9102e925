//! What a member offers to the trials across nodes, and the task that it builds for each.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::cluster::RankAssignment;
use super::{Task, sweeps};
use crate::analysis::adapters::{rails, takes_hca_list};
use crate::analysis::cluster::expect::MAX_NODES_JUDGED;
use crate::analysis::rdma::wire_ports;
use crate::analysis::{Class, JUDGED_BYTES, Links, pairs, sweep, unsupported, usable};
use crate::model::{
    Collective, CollectiveJob, GpuIndex, Job, Layout, Library, Method, Node, Profile, Purpose, Rail, Request, Soak,
    TrafficPath,
};

/// This member's GPUs in rank order, and what the leader needs to know of them.
#[derive(Default)]
pub struct Offer {
    pub gpus: Vec<GpuIndex>,
    pub profile: Profile,
}

impl Offer {
    /// `local_rank` places the tasks of a sweep on their host's GPUs, as nccl-tests does.
    pub fn new(request: &Request, node: &Node, local_rank: Option<usize>) -> Result<Self> {
        let usable = usable::gpus(request, node);
        let each = request.ranks_per_gpu.unwrap_or(1) as usize;
        let chosen = sweep::candidates(request, node);
        let all = chosen.iter().flat_map(|&gpu| vec![gpu; each]).collect_vec();
        let gpus = match &request.sweep {
            _ if node.chosen_gpus(request).is_empty() || node.facts.library(Library::NCCL).is_none() => Vec::new(),
            Some(sweep) => {
                let by_default = local_rank.map_or(all.len().max(1), |_| sweep.method.threads as usize);
                let count = sweep.gpu_count.map_or(by_default, |count| count as usize);
                // A launcher that binds GPUs to tasks shows each only its own.
                let is_placed = all.len() == count || sweep.first_gpu.is_some();
                let first = if is_placed { 0 } else { local_rank.unwrap_or(0).saturating_mul(count) };
                let own = all.get(first..first.saturating_add(count)).with_context(|| {
                    let from =
                        sweep.first_gpu.map(|gpu| format!(" from NCCL_TESTS_DEVICE={gpu} on")).unwrap_or_default();
                    format!("{} has {} GPUs{from}, too few for its tasks to take {count} each", node.name, chosen.len())
                });
                own?.to_vec()
            }
            None if node.facts.collectives.is_empty() => Vec::new(),
            None => all.clone(),
        };
        let has_sent = !node.facts.rdma.is_empty();
        let ports = if has_sent { wire_ports(request, node) } else { Vec::new() };
        if gpus.is_empty() || !gpus.iter().all(|gpu| usable.contains(gpu)) {
            return Ok(Self { gpus: Vec::new(), profile: Profile { ports, ..Profile::default() } });
        }
        Ok(Self { profile: Profile { ports, ..profile(request, node, &gpus, &all) }, gpus })
    }

    pub fn task(&self, place: RankAssignment, request: &Request, node: &Node) -> Result<Task> {
        if let Some(why) = request.sweep.as_ref().and_then(|asked| {
            sweep::misfit(asked, place.span.ranks, node).or_else(|| sweep::misfit(asked, place.roots, node))
        }) {
            bail!(why);
        }
        let (lane, is_first) = (place.lane, place.purpose == Purpose::Measure);
        let rail = lane.rail.and_then(|rail| self.profile.rails.get(rail));
        let mut settings = rail.map(|rail| confine_to(rail, node)).unwrap_or_default();
        if request.ranks_per_gpu > Some(1) && self.gpus.len() == 1 {
            // NCCL refuses two ranks on one GPU unless it takes them for two hosts.
            settings.insert("NCCL_HOSTID".into(), format!("fabcheck-rank-{}", place.span.first_rank));
        }
        let (sweeps, method) = match &request.sweep {
            Some(asked) => (asked.sweeps.clone(), if is_first { asked.method.clone() } else { asked.method.once() }),
            None => {
                let has_twins = place.span.nodes.len() <= MAX_NODES_JUDGED;
                let mut sweeps = sweeps::across_nodes(lane, place.shared_gpus, has_twins);
                if lane.is_default() && has_twins {
                    sweeps = sweeps::with_named_floors(sweeps, request, TrafficPath::Net);
                }
                (sweeps, Method::default())
            }
        };
        let mut sweeps = sweep::fit(request, sweeps, place.largest_bytes, place.roots);
        // The other ranks are taken to be on GPUs like these.
        let like_all = self.gpus.iter().copied().cycle().take(place.roots as usize).collect_vec();
        sweeps.retain(|sweep| unsupported(node, sweep.operation, &like_all).is_none());
        let one = rail.map(|rail| rail.gpu).or_else(|| self.gpus.get(lane.gpu?).copied());
        let gpus = one.map_or_else(|| self.gpus.clone(), |gpu| vec![gpu]);
        let startup_s = pair_startup_s(request, node).filter(|_| place.span.nodes.len() == 2 && !place.span.in_step);
        let soak_s = request.soak_s.filter(|_| lane.soak);
        let sustain_s = soak_s.map(|time| if is_first { time } else { time.min(Soak::LONGEST_RETEST_S) });
        let (layout, span) = (Layout::ProcessPerGpu, Some(place.span));
        let job = CollectiveJob { gpus, layout, sweeps, settings, span, method, path: None, sustain_s };
        let job = lane.path.into_iter().fold(job, CollectiveJob::on_path);
        Ok(Task { startup_s, ..Task::new(place.purpose, Job::Collective(job)) })
    }
}

/// Allows three times a start-up across nodes that worked, with room for a partner that begins late.
fn pair_startup_s(request: &Request, node: &Node) -> Option<f64> {
    let spanned = node.attempts.iter().filter(|it| it.job.spans_nodes() && it.job.collective().is_some());
    let healthy = spanned.filter(|attempt| attempt.finished()).map(|attempt| attempt.startup_s).reduce(f64::max)?;
    Some((3.0 * (healthy + request.limits.stall_s)).min(request.limits.startup_s))
}

/// `on_host` are the GPUs of this task and of the others on its host.
fn profile(request: &Request, node: &Node, gpus: &[GpuIndex], on_host: &[GpuIndex]) -> Profile {
    let (facts, links) = (&node.facts, Links::new(&node.facts));
    let described = gpus.iter().unique().filter_map(|&gpu| facts.gpu(gpu)).collect_vec();
    let rails = rails(facts, &described);
    let least = |rates: Vec<Option<f64>>| rates.into_iter().collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min);
    let to_switches = |&gpu| links.nvlinks(gpu, gpu).filter(|links| links.switched)?.gbps();
    let nvlink_gbps = least(gpus.iter().map(to_switches).collect());
    let pcie_gbps = least(gpus.iter().map(|&gpu| links.host_gbps(gpu)).collect());
    let gathers = facts.collectives.iter().filter(|it| it.operation.collective == Collective::AllGather);
    let measured = gathers.filter(|it| it.bytes >= JUDGED_BYTES).map(|it| it.busbw_gbps).reduce(f64::max);
    let neighbours = on_host.iter().copied().unique().collect_vec();
    let one_hop = least(pairs(&neighbours).map(|(a, b)| links.nvlinks(a, b)?.gbps()).collect());
    let estimated = match one_hop {
        Some(gbps) => Some(gbps * Class::NvlinkColl.floors().typical),
        None => pcie_gbps.map(|gbps| gbps * Class::PcieNccl.floors().warn),
    };
    let coherent = described.iter().any(|gpu| gpu.c2c_gbps.is_some());
    let mut fabrics = facts.gpu_states.iter().rev().filter(|_| coherent).filter_map(|state| state.fabric.as_ref());
    let clique = fabrics.find_map(|fabric| fabric.cluster_uuid.clone().zip(fabric.clique));
    Profile {
        ranks: gpus.len() as u32,
        gpus: gpus.iter().filter_map(|&gpu| facts.gpu(gpu)?.uuid.clone()).collect(),
        indices: if clique.is_some() { gpus.into() } else { Vec::new() },
        clique,
        largest_bytes: sweep::largest_bytes(request, node, on_host),
        direct_rdma: !rails.is_empty() && (coherent || facts.in_virtual_machine() || rails.iter().any(|it| it.near)),
        rails,
        inside_gbps: measured.filter(|&gbps| gbps > 0.0).or(estimated),
        nvlink_gbps,
        nvlink_generation: gpus.first().and_then(|&gpu| links.nvlinks(gpu, gpu)?.generation),
        pcie_gbps,
        virtual_machine: facts.in_virtual_machine(),
        cpus: facts.system.iter().find_map(|system| system.cpus_allowed),
        ports: Vec::new(),
    }
}

/// A plugin cannot be told which adapter to use, and takes the one nearest to the GPU.
fn confine_to(rail: &Rail, node: &Node) -> BTreeMap<String, String> {
    let ports = rail.ports.iter().map(|(name, port)| format!("{name}:{port}")).join(",");
    let fabrics = node.facts.states_of(rail.gpu).filter_map(|state| state.fabric.as_ref());
    let in_a_domain = fabrics.into_iter().any(|fabric| fabric.cluster_uuid.is_some());
    let hca = takes_hca_list(rail.kind).then(|| ("NCCL_IB_HCA".into(), format!("={ports}")));
    hca.into_iter().chain(in_a_domain.then(|| ("NCCL_MNNVL_ENABLE".into(), "0".into()))).collect()
}
