//! What to measure next. It is a pure function of the evidence so far, and drives stages, retests and isolation alike.
#![warn(clippy::wildcard_enum_match_arm)]

pub mod cluster;
mod collectives;
mod copies;
mod gpu;
pub mod hook;
pub mod inventory;
pub(crate) mod offer;
mod pairing;
mod rdma;
mod retests;
mod soak;
mod sweeps;
pub(crate) mod wires;

use std::collections::BTreeSet;

pub use collectives::SETTINGS_TO_TRY;
use itertools::Itertools;
use retests::Retests;

use crate::analysis::{Hop, usable};
use crate::model::{
    Attempt, Bundle, CollectiveJob, GpuIndex, Job, Layout, Moment, Node, Outcome, Purpose, Request, Stage,
};

/// Each broken attempt costs a stall and a round of canaries.
const MAX_BROKEN_ATTEMPTS: usize = 4;

#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub purpose: Purpose,
    pub job: Job,
    /// The attempt whose failure this one looks into.
    pub follows: Option<usize>,
    /// In place of `--startup`.
    pub startup_s: Option<f64>,
}

/// Tasks that run side by side.
pub type Round = Vec<Task>;

impl Task {
    pub fn new(purpose: Purpose, job: Job) -> Self {
        Self { purpose, job, follows: None, startup_s: None }
    }

    /// Whether it may run in the worker that already has its contexts. Reruns after a failure may not.
    pub fn reuses_the_worker(&self) -> bool {
        match &self.job {
            Job::Enumerate | Job::Gpu(_) => true,
            Job::Copy(_) => self.purpose != Purpose::Canary,
            Job::Rdma(job) => job.side.is_none(),
            Job::Collective(job) => {
                job.layout == Layout::SingleProcess && matches!(self.purpose, Purpose::Measure | Purpose::Retest)
            }
            Job::Probe { .. } | Job::Unknown => false,
        }
    }

    /// Its job, if that is the first run of the sweep that the user asked for.
    pub fn users_sweep(&self, request: &Request) -> Option<&CollectiveJob> {
        self.job.collective().filter(|_| request.sweep.is_some() && self.purpose == Purpose::Measure)
    }

    pub fn describe(&self) -> String {
        match self.job.stage() {
            None if self.job == Job::Enumerate => "starting the CUDA driver".into(),
            None => "reading the machine's state".into(),
            Some(_) if self.job.gpus().is_empty() => format!("{}: {}", self.purpose, self.job.name()),
            Some(_) => {
                let layout = self.job.collective().map(|job| format!(" ({})", job.layout)).unwrap_or_default();
                format!("{}: {}{layout} on GPU {}", self.purpose, self.job.name(), self.job.gpus().iter().join(","))
            }
        }
    }
}

/// Gives the next round for the bundle's first node, or `None` when the run is over.
pub fn next(bundle: &Bundle) -> Option<Round> {
    let (request, node) = (&bundle.request, bundle.nodes.first()?);
    if let Some(round) = inventory::next(request, node) {
        return Some(round);
    }
    // A hook probes before it ends early, and goes on if that probe clears the suspect.
    if !request.hook && node.attempts.iter().any(is_last_probe) {
        return None;
    }
    let gpus = usable::gpus(request, node);
    canaries(node, &gpus).or_else(|| traffic(bundle, node, &gpus)).or_else(|| closing_probe(node))
}

fn traffic(bundle: &Bundle, node: &Node, gpus: &[GpuIndex]) -> Option<Round> {
    // Whatever stopped, killed or refused a worker would do so again, and says nothing about the GPUs.
    let interfered = |attempt: &Attempt| attempt.workers.iter().any(|end| end.stopped || end.outcome.was_prevented());
    let has_ports = node.attempts.iter().rfind(|it| it.job == Job::FIRST_PROBE).is_some_and(Attempt::finished);
    if gpus.is_empty() && (bundle.request.needs_gpus() || !has_ports) || node.attempts.iter().any(interfered) {
        return None;
    }
    let (request, retests) = (&bundle.request, &Retests::new(bundle, node));
    let next_of = |stage: &Stage| match stage {
        Stage::Gpu => gpu::next(request, node, gpus, retests),
        Stage::P2p => copies::next(request, node, gpus, retests),
        Stage::Rdma => rdma::next(request, node, retests),
        Stage::Nccl => collectives::next(request, node, gpus, retests),
        Stage::Isolate | Stage::Unknown => None,
    };
    request.stages.iter().find_map(next_of).or_else(|| soak::next(request, node, gpus))
}

/// After a worker on them was killed, each GPU must show that it still works alone.
pub fn canaries(node: &Node, usable: &[GpuIndex]) -> Option<Round> {
    let last_round = node.attempts.last()?.round;
    let calls_for_one = |attempt: &&Attempt| {
        let killed = matches!(attempt.outcome, Outcome::Hung { .. } | Outcome::Crashed { .. } | Outcome::Killed { .. });
        // An error of NCCL's own says nothing about the GPUs.
        attempt.purpose != Purpose::Canary && (killed || attempt.broke() && attempt.job.collective().is_none())
    };
    let killed = node.attempts.iter().filter(|attempt| attempt.round == last_round).filter(calls_for_one);
    let gpus = killed.flat_map(|attempt| attempt.job.gpus()).filter(|gpu| usable.contains(gpu)).unique();
    Some(gpus.map(|&gpu| Task::new(Purpose::Canary, copies::canary(gpu))).collect_vec())
        .filter(|round| !round.is_empty())
}

fn is_last_probe(attempt: &Attempt) -> bool {
    attempt.job == Job::Probe { moment: Moment::After }
}

/// The last probe, unless it has just run.
pub fn closing_probe(node: &Node) -> Option<Round> {
    last_probe(node).filter(|_| !node.attempts.last().is_some_and(is_last_probe))
}

pub fn last_probe(node: &Node) -> Option<Round> {
    let had_traffic = node.attempts.iter().any(|attempt| attempt.job.stage().is_some());
    let prober_lives = node.attempts.iter().rfind(|attempt| attempt.job.is_probe()).is_none_or(Attempt::finished);
    (had_traffic && prober_lives).then(|| vec![Task::new(Purpose::Measure, Job::Probe { moment: Moment::After })])
}

/// Whether a stage with these attempts should stop: too many broke, or one ended for a reason that names no part.
fn gives_up<'a>(attempts: impl Iterator<Item = &'a Attempt>) -> bool {
    let unfinished = attempts.filter(|attempt| !attempt.finished()).collect_vec();
    unfinished.len() >= MAX_BROKEN_ATTEMPTS || unfinished.iter().any(|attempt| !attempt.broke())
}

/// Packs routes into rounds in which no two share a hop.
fn rounds_apart<T>(routes: impl IntoIterator<Item = T>, hops_of: impl Fn(&T) -> BTreeSet<Hop>) -> Vec<Vec<T>> {
    let mut rounds: Vec<(BTreeSet<Hop>, Vec<T>)> = Vec::new();
    for route in routes {
        let hops = hops_of(&route);
        match rounds.iter_mut().find(|(taken, _)| taken.is_disjoint(&hops)) {
            Some((taken, round)) => {
                taken.extend(hops);
                round.push(route);
            }
            None => rounds.push((hops, vec![route])),
        }
    }
    rounds.into_iter().map(|(_, round)| round).collect()
}
