//! The copy stage: the matrices, retests of what was slow, then all GPUs at once.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Retests, Round, Task, gives_up, rounds_apart};
use crate::analysis::{Hop, Links, Measurement, measurement, touches, tournament, usable};
use crate::model::{
    Attempt, Batch, Concurrency, CopyJob, Direction, Engine, GpuIndex, Job, Node, Part, Purpose, Request, Route, Stage,
    TestKind, TestResult, Transfer,
};

const ONE_WAY: [(Direction, Engine); 4] = [
    (Direction::Read, Engine::CopyEngine),
    (Direction::Write, Engine::CopyEngine),
    (Direction::Read, Engine::Sm),
    (Direction::Write, Engine::Sm),
];

fn attempts(node: &Node) -> impl Iterator<Item = &Attempt> {
    node.attempts.iter().filter(|attempt| matches!(attempt.job, Job::Copy(_)) && attempt.purpose != Purpose::Canary)
}

pub fn next(request: &Request, node: &Node, usable: &[GpuIndex], retests: &Retests) -> Option<Round> {
    let planner = Planner::new(node, usable)?;
    let finished = |purpose| attempts(node).filter(|attempt| attempt.purpose == purpose && attempt.finished()).count();
    // A soak at full power is an attempt of its own, after all stages' short tests.
    let soak_s = request.soak_s.filter(|_| !request.soaks_at_full_power());
    let (purpose, job) = if finished(Purpose::Measure) == 0 {
        (Purpose::Measure, planner.matrices())
    } else if let Some(job) = planner.retest(retests).filter(|_| finished(Purpose::Retest) < 3) {
        (Purpose::Retest, job)
    } else if finished(Purpose::Sustain) < 1 + usize::from(soak_s.is_none() && retests.is_pool_due(TestKind::Copy)) {
        (Purpose::Sustain, planner.all_at_once(soak_s))
    } else {
        return None;
    };
    Some(vec![Task::new(purpose, Job::Copy(job))])
}

pub fn in_a_soak(node: &Node, gpus: &[GpuIndex], duration_s: f64) -> Option<CopyJob> {
    Planner::new(node, gpus).map(|planner| planner.all_at_once(Some(duration_s)))
}

pub fn canary(gpu: GpuIndex) -> Job {
    let alone = |route, direction, engine| batch([route], (direction, engine), Concurrency::Isolated);
    let batches = vec![
        alone(Route::host(gpu), Direction::Read, Engine::CopyEngine),
        alone(Route::between(gpu, gpu), Direction::Write, Engine::Sm),
    ];
    Job::Copy(CopyJob { gpus: vec![gpu], batches, ..CopyJob::default() })
}

fn batch(
    routes: impl IntoIterator<Item = Route>,
    (direction, engine): (Direction, Engine),
    concurrency: Concurrency,
) -> Batch {
    Batch { transfers: routes.into_iter().map(|route| Transfer { route, direction, engine }).collect(), concurrency }
}

struct Planner<'a> {
    links: Links<'a>,
    node: &'a Node,
    gpus: Vec<GpuIndex>,
    broken: Vec<Part>,
}

impl<'a> Planner<'a> {
    /// `None` if the stage has given up, or has no GPU left.
    fn new(node: &'a Node, usable: &[GpuIndex]) -> Option<Self> {
        let broken = usable::broken_in(node, Stage::P2p);
        let is_sound = |&gpu: &GpuIndex| !broken.iter().any(|part| part.covers(&Part::gpu(gpu)));
        let gpus = usable.iter().copied().filter(is_sound).collect_vec();
        (!gpus.is_empty() && !gives_up(attempts(node))).then(|| Self {
            links: Links::new(&node.facts),
            node,
            gpus,
            broken,
        })
    }

    fn allows(&self, route: Route) -> bool {
        route.gpus().all(|gpu| self.gpus.contains(&gpu))
            && !self.broken.iter().any(|part| touches(part, &route.parts()))
    }

    fn job(&self, mut batches: Vec<Batch>, mut latencies: Vec<(Route, Concurrency)>) -> CopyJob {
        batches.iter_mut().for_each(|batch| batch.transfers.retain(|transfer| self.allows(transfer.route)));
        batches.retain(|batch| !batch.transfers.is_empty());
        latencies.retain(|&(route, _)| self.allows(route));
        CopyJob { gpus: self.gpus.clone(), batches, latencies, sustain_s: None }
    }

    /// Plans the copies and latencies that no earlier attempt has measured.
    fn matrices(&self) -> CopyJob {
        let hosts = self.gpus.iter().copied().map(Route::host);
        let pairs =
            tournament::rounds(&self.gpus).concat().into_iter().map(|(a, b)| Route::between(a, b)).collect_vec();
        let reversed = |route: &Route| Route::between(route.peer.unwrap_or(route.gpu), route.gpu);
        let all_ways = || ONE_WAY.into_iter().chain([(Direction::Both, Engine::CopyEngine)]);
        let local = self.gpus.iter().map(|&gpu| Route::between(gpu, gpu));
        let mut batches = vec![batch(local, (Direction::Write, Engine::CopyEngine), Concurrency::Isolated)];
        for round in apart(&self.links, hosts.clone()) {
            batches.extend(all_ways().map(|kind| batch(round.clone(), kind, Concurrency::Isolated)));
        }
        for round in apart(&self.links, pairs.iter().copied()) {
            batches.extend(all_ways().map(|kind| batch(round.clone(), kind, Concurrency::Isolated)));
            batches.extend(ONE_WAY.map(|kind| batch(round.iter().map(reversed), kind, Concurrency::Isolated)));
        }
        let copied = |it: Measurement| if let TestResult::Copy(copy) = it.result { Some(copy.transfer) } else { None };
        let done: BTreeSet<Transfer> = measurement::current(self.node).filter_map(copied).collect();
        batches.iter_mut().for_each(|batch| batch.transfers.retain(|transfer| !done.contains(transfer)));
        if usable::first_crash_among_several(self.node, Stage::P2p).is_some() {
            let transfers = batches.into_iter().flat_map(|batch| batch.transfers);
            batches = transfers
                .map(|transfer| Batch { transfers: vec![transfer], concurrency: Concurrency::Isolated })
                .collect();
        }
        let routes = hosts.chain(pairs.iter().flat_map(|route| [*route, reversed(route)]));
        let unmeasured = routes.filter(|&route| self.node.facts.latencies.iter().all(|latency| latency.route != route));
        self.job(batches, unmeasured.map(|route| (route, Concurrency::Isolated)).collect())
    }

    fn retest(&self, retests: &Retests) -> Option<CopyJob> {
        let (mut batches, mut latencies) = (Vec::new(), Vec::new());
        for due in retests.due() {
            if let TestResult::Copy(copy) = due.result {
                batches.push(Batch { transfers: vec![copy.transfer], concurrency: Concurrency::Retest });
            } else if let TestResult::Latency(latency) = due.result {
                latencies.push((latency.route, Concurrency::Retest));
            }
        }
        Some(self.job(batches, latencies)).filter(|job| job.batches.len() + job.latencies.len() > 0)
    }

    /// Some faults need several flows. This is also the load under which the probe looks at link speeds and clocks.
    fn all_at_once(&self, soak_s: Option<f64>) -> CopyJob {
        let concurrency = if soak_s.is_some() { Concurrency::Sustained } else { Concurrency::AllGpus };
        let to_host =
            |direction| batch(self.gpus.iter().copied().map(Route::host), (direction, Engine::CopyEngine), concurrency);
        let to_peers = |shift| batch(self.peer_routes(shift), (Direction::Write, Engine::CopyEngine), concurrency);
        let batches = match soak_s {
            None => vec![to_host(Direction::Read), to_host(Direction::Write), to_peers(1)],
            Some(_) => {
                let with_host = |(shift, direction)| Batch {
                    transfers: [to_peers(shift).transfers, to_host(direction).transfers].concat(),
                    concurrency,
                };
                let directions = [Direction::Read, Direction::Write].into_iter().cycle();
                (1..self.gpus.len().max(3)).zip(directions).map(with_host).collect()
            }
        };
        CopyJob { sustain_s: Some(soak_s.unwrap_or(0.0)), ..self.job(batches, Vec::new()) }
    }

    /// Every direct NVLink at once; for the rest, a ring in which each GPU writes to the one `shift` places on.
    fn peer_routes(&self, shift: usize) -> Vec<Route> {
        let links = &self.links;
        let ordered =
            self.gpus.iter().enumerate().cartesian_product(self.gpus.iter().enumerate()).filter(|(a, b)| a != b);
        let wanted = ordered.filter(|&((from, &a), (to, &b))| {
            (from + shift) % self.gpus.len() == to || links.nvlinks(a, b).is_some_and(|links| !links.switched)
        });
        wanted.map(|((_, &a), (_, &b))| Route::between(a, b)).collect()
    }
}

/// Packs routes into rounds in which no two share a GPU or a link.
fn apart(links: &Links, routes: impl Iterator<Item = Route>) -> Vec<Vec<Route>> {
    rounds_apart(routes, |&route| {
        let direct = route.remote().is_none_or(|peer| links.allows_access(route.gpu, peer));
        let crossed = links.crossings(route, Direction::Write, direct).into_iter().map(|crossing| crossing.hop);
        crossed.chain(route.gpus().map(Hop::GpuLink)).collect()
    })
}
