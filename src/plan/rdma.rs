//! The RDMA stage on one node: loopback in host memory and then GPU memory, retests, all at once, and the wire.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Retests, Round, Task, gives_up, pairing, rounds_apart};
use crate::analysis::rdma::path::{self, Path};
use crate::analysis::rdma::{Wires, broken_adapters, choices, nothing_to_test, targets};
use crate::analysis::{Hop, Speed};
use crate::model::{
    Concurrency, Facts, GpuIndex, Job, NicKind, Node, Port, PortOptions, Purpose, RdmaBatch, RdmaJob, RdmaResult,
    RdmaRoute, Request, TestKind,
};

/// Far more than any fault needs. It only ensures an end.
const MAX_ATTEMPTS: usize = 24;

pub fn next(request: &Request, node: &Node, retests: &Retests) -> Option<Round> {
    let attempts = node.attempts.iter().filter(|attempt| matches!(attempt.job, Job::Rdma(_))).collect_vec();
    if gives_up(attempts.iter().copied()) || attempts.len() >= MAX_ATTEMPTS || nothing_to_test(request, node).is_some()
    {
        return None;
    }
    let planner = Planner { speed: Speed::new(request, node), broken: broken_adapters(node) };
    let pooled = attempts.iter().filter(|attempt| attempt.purpose == Purpose::Sustain).count();
    let stages: [(Purpose, &dyn Fn() -> Vec<RdmaBatch>); 4] = [
        (Purpose::Measure, &|| planner.loopback()),
        (Purpose::Retest, &|| planner.retest(retests)),
        (Purpose::Sustain, &|| {
            let is_due = pooled < 1 + usize::from(retests.is_pool_due(TestKind::Rdma));
            Some(planner.all_at_once(Concurrency::AllGpus))
                .filter(|batch| is_due && batch.routes.len() > 1)
                .into_iter()
                .collect()
        }),
        (Purpose::Measure, &|| if request.wire { planner.wire() } else { Vec::new() }),
    ];
    let (purpose, batches) = stages.iter().map(|(purpose, plan)| (*purpose, plan())).find(|it| !it.1.is_empty())?;
    Some(vec![Task::new(purpose, Job::Rdma(job(request, &node.facts, batches)))])
}

/// All adapters at once, in loopback. `None` if none has worked.
pub fn in_a_soak(request: &Request, node: &Node) -> Option<RdmaJob> {
    let planner = Planner { speed: Speed::new(request, node), broken: broken_adapters(node) };
    let batch = planner.all_at_once(Concurrency::Sustained);
    (!batch.routes.is_empty()).then(|| job(request, &node.facts, vec![batch]))
}

pub fn job(request: &Request, facts: &Facts, batches: Vec<RdmaBatch>) -> RdmaJob {
    let routes = || batches.iter().flat_map(|batch| &batch.routes);
    let options = |port: &Port| {
        let nic = facts.nic(port);
        let version = request.nccl_version.or_else(|| facts.nccl_version());
        let gid_index = nic.filter(|nic| nic.kind == NicKind::Roce).map(|nic| choices::gid_index(facts, nic, version));
        let numa_node = nic.and_then(|nic| facts.pci_device(nic.bus_id?)?.numa_node).map(|id| facts.numa_node(id));
        PortOptions { port: port.clone(), gid_index: gid_index.map(|index| index as u32), numa_node }
    };
    let (gpus, ports) = (routes().filter_map(|route| route.gpu), routes().flat_map(RdmaRoute::ports));
    let (gpus, ports) = (gpus.sorted().dedup().collect(), ports.unique().map(options).collect());
    RdmaJob { gpus, ports, options: choices::options(facts), batches, side: None }
}

struct Planner<'a> {
    speed: Speed<'a>,
    broken: BTreeSet<&'a str>,
}

impl Planner<'_> {
    fn results(&self, route: &RdmaRoute) -> impl Iterator<Item = &RdmaResult> {
        self.speed.node.facts.rdma.iter().map(|result| &result.fact).filter(move |result| result.route == *route)
    }

    fn is_new(&self, route: &RdmaRoute) -> bool {
        self.results(route).next().is_none()
    }

    fn worked(&self, route: &RdmaRoute) -> bool {
        !self.is_new(route) && self.results(route).all(|result| result.failure.is_none() && result.corruption.is_none())
    }

    /// For each port that can be tested, its loopback in host memory and in its GPU's.
    fn loopbacks(&self) -> Vec<(RdmaRoute, Option<RdmaRoute>)> {
        let open = targets(self.speed.request, self.speed.node).into_iter();
        let open = open.filter(|it| it.nic.accessible != Some(false) && !self.broken.contains(&*it.port.name));
        open.map(|it| (RdmaRoute::loopback(&it.port, None), it.gpu.map(|gpu| RdmaRoute::loopback(&it.port, Some(gpu)))))
            .collect()
    }

    /// Host memory comes first, in a job of its own, since it needs no CUDA and shows which GPU a port is nearest to.
    fn loopback(&self) -> Vec<RdmaBatch> {
        let all = self.loopbacks();
        let on_host = all.iter().map(|(host, _)| host.clone()).filter(|route| self.is_new(route)).collect_vec();
        let on_gpus = all.into_iter().filter(|(host, _)| self.worked(host)).filter_map(|(_, gpu)| gpu);
        self.apart(if on_host.is_empty() { on_gpus.filter(|route| self.is_new(route)).collect() } else { on_host })
    }

    fn path(&self, port: &Port, gpu: Option<GpuIndex>) -> Option<Path> {
        let function = self.results(&RdmaRoute::loopback(port, None)).find_map(|result| result.data_direct);
        path::of(&self.speed, &RdmaRoute::loopback(port, gpu), function)
    }

    fn apart(&self, routes: Vec<RdmaRoute>) -> Vec<RdmaBatch> {
        // Software adapters have no path, and share the CPUs.
        let of_port =
            |port: &Port, gpu| self.path(port, gpu).map_or(vec![Hop::Cpu(None)], |path| path.hops().collect());
        let hops = |route: &RdmaRoute| route.ports().flat_map(|port| of_port(port, route.gpu)).collect();
        rounds_apart(routes, hops).into_iter().map(|routes| RdmaBatch { routes, ..RdmaBatch::default() }).collect()
    }

    fn retest(&self, retests: &Retests) -> Vec<RdmaBatch> {
        let is_due = |route: &&RdmaRoute| {
            self.results(route).all(|result| result.concurrency != Concurrency::Retest)
                && route.ports().all(|port| !self.broken.contains(&*port.name))
        };
        let routes = retests.due().filter_map(|it| it.rdma_route()).unique().filter(is_due);
        routes
            .map(|it| RdmaBatch { routes: vec![it.clone()], concurrency: Concurrency::Retest, small_only: false })
            .collect()
    }

    /// Jobs use GPU memory, so the ports that can reach it run with it.
    fn all_at_once(&self, concurrency: Concurrency) -> RdmaBatch {
        let with_links = self.loopbacks().into_iter().filter(|(host, _)| self.path(&host.from, None).is_some());
        let (on_host, on_gpus): (Vec<_>, Vec<_>) = with_links.unzip();
        let on_gpus = on_gpus.into_iter().flatten().filter(|route| self.worked(route)).collect_vec();
        let routes =
            if on_gpus.is_empty() { on_host.into_iter().filter(|it| self.worked(it)).collect() } else { on_gpus };
        RdmaBatch { routes, concurrency, small_only: false }
    }

    /// Pairs the ports until each is good or convicted. One that reached nobody then tries all the others at once, since
    /// only some of them may be on its network.
    fn wire(&self) -> Vec<RdmaBatch> {
        let wires = Wires::of_node(self.speed.request, self.speed.node);
        let route = |[a, b]: [usize; 2]| RdmaRoute::between(&wires.ends[a].port.port, &wires.ends[b].port.port);
        let sound = wires.ends.iter().positions(|end| end.port.sound).collect_vec();
        let pairs = pairing::pair_up(&wires.pairs, &sound);
        if !pairs.is_empty() {
            return self.apart(pairs.into_iter().map(route).collect());
        }
        let lonely = || sound.iter().copied().filter(|&end| wires.is_lonely(end));
        let met = |a, b| wires.crossings.iter().filter(move |it| it.ends == [a, b] || it.ends == [b, a]).collect_vec();
        let mut with_good = lonely().cartesian_product(wires.pairs.good.iter().copied().collect_vec());
        let strangers =
            with_good.clone().filter(|&(a, b)| met(a, b).is_empty()).map(|(a, b)| route([a, b])).collect_vec();
        if !strangers.is_empty() {
            return vec![RdmaBatch { routes: strangers, concurrency: Concurrency::AllGpus, small_only: true }];
        }
        let reached = with_good.find(|&(a, b)| met(a, b).iter().all(|crossing| crossing.trouble.is_none()));
        self.apart(reached.map(|(a, b)| route([a, b])).into_iter().collect())
    }
}
