//! A live run of this node: the loop of planning, supervising and saving.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::gpu_locks::GpuLocks;
use super::{Alone, Exchange, News, Supervisor};
use crate::analysis::sweep;
use crate::model::{Bundle, Ending, Node, Outcome, RankDevice};
use crate::plan::{self, Round};
use crate::rules::run::early_end;

/// Shows a run's progress, and keeps its bundle.
pub trait Observer {
    fn round_starts(&mut self, round: &Round);
    /// The user's sweep is about to run. Only one node of a job is told its ranks.
    fn sweep_starts(&mut self, bundle: &Bundle, ranks: Option<Vec<RankDevice>>);
    fn hears(&mut self, news: News);
    /// Called after every round, so that even SIGKILL leaves a valid bundle, which says that it is unfinished.
    fn save(&mut self, bundle: &mut Bundle) -> Result<()>;
    /// The request turned out to be wrong, so what was saved must go.
    fn withdraw(&mut self);
    fn workers_ended(&mut self);
}

/// This node is the bundle's first.
pub struct Session<O> {
    pub bundle: Bundle,
    pub supervisor: Supervisor,
    pub observer: O,
    locks: Option<GpuLocks>,
}

impl<O: Observer> Session<O> {
    pub fn new(mut bundle: Bundle, supervisor: Supervisor, observer: O) -> Self {
        bundle.nodes.push(Node { name: bundle.host.clone(), ending: Some(Ending::Unfinished), ..Node::default() });
        Self { bundle, supervisor, observer, locks: None }
    }

    /// Follows the plan to its end, or to the deadline. Under `--hook`, a fault that drains the node ends it too.
    pub fn examine(&mut self) -> Result<()> {
        // An older bundle of the same name must not outlive the start of this run.
        self.observer.save(&mut self.bundle)?;
        let ending = loop {
            let Some(mut round) = plan::next(&self.bundle) else { break self.ending_of_last_round() };
            let Bundle { request, nodes, .. } = &self.bundle;
            if plan::hook::can_be_left_out(request, &nodes[0], &round) && early_end::convicts(&self.bundle) {
                // Counters and the kernel log may yet show the cause of what the traffic found.
                let Some(probe) = plan::closing_probe(&nodes[0]) else { break Ending::Convicted };
                round = probe;
            }
            if let Some(ending) = self.supervisor.ending() {
                break ending;
            }
            if let Some(job) = round.iter().find_map(|task| task.users_sweep(&self.bundle.request)) {
                let ranks = sweep::rank_devices(&self.bundle.nodes[0], &job.gpus, std::process::id());
                self.observer.sweep_starts(&self.bundle, Some(ranks));
            }
            self.run_round(round, &mut Alone::default());
            if self.locks.is_none() && plan::inventory::next(&self.bundle.request, &self.bundle.nodes[0]).is_none() {
                self.check_choice().inspect_err(|_| self.abandon())?;
                self.locks = Some(GpuLocks::take(&self.bundle.request, &mut self.bundle.nodes[0]));
            }
            if let Err(error) = self.observer.save(&mut self.bundle) {
                tracing::debug!("{error:#}");
            }
        };
        self.bundle.nodes[0].ending = Some(ending);
        Ok(())
    }

    pub fn run_round(&mut self, round: Round, exchange: &mut dyn Exchange) {
        self.observer.round_starts(&round);
        self.supervisor.run_round(round, &mut self.bundle.nodes[0], exchange, &mut |news| self.observer.hears(news));
    }

    /// The plan may have nothing more to do only because its last round was cut short.
    fn ending_of_last_round(&self) -> Ending {
        let cut =
            self.bundle.nodes[0].attempts.iter().any(|attempt| matches!(attempt.outcome, Outcome::CutShort { .. }));
        self.supervisor.ending().filter(|_| cut).unwrap_or(Ending::Finished)
    }

    /// Flags that name GPUs can be checked only once the probe has listed them. A GPU that is lost is a finding instead.
    fn check_choice(&self) -> Result<()> {
        let (request, node) = (&self.bundle.request, &self.bundle.nodes[0]);
        let gpus = &node.facts.gpus;
        if gpus.is_empty() || !node.attempts[0].finished() || gpus.iter().any(|gpu| gpu.error.is_some()) {
            return Ok(());
        }
        for name in &request.gpus {
            match gpus.iter().filter(|gpu| gpu.answers_to(name)).count() {
                0 => bail!(
                    "--gpus {name}: there is no such GPU; this process sees {}",
                    gpus.iter().map(|gpu| gpu.id).join(", ")
                ),
                1 => {}
                several => bail!("--gpus {name}: {several} UUIDs start like this"),
            }
        }
        let Some(asked) = &request.sweep else { return Ok(()) };
        let (all, first) = (node.chosen_gpus(request).len() as u32, asked.first_gpu.unwrap_or(0));
        ensure!(first == 0 || first < all, "NCCL_TESTS_DEVICE={first}: this process has only {all} GPUs");
        let there = all - first;
        let used = asked.gpu_count.unwrap_or(there);
        ensure!(used <= there, "-g {used}: this process has only {there} GPUs to use");
        let ranks = used * request.ranks_per_gpu.unwrap_or(1);
        let threads = asked.method.threads;
        ensure!(
            ranks.is_multiple_of(threads),
            "-t {threads}: the {ranks} ranks cannot be divided evenly among so many threads"
        );
        sweep::misfit(asked, ranks.max(1), node).map_or(Ok(()), |why| bail!(why))
    }

    fn abandon(&mut self) {
        self.end_workers();
        self.observer.withdraw();
    }

    /// Lets another task on this machine have its turn.
    pub fn free_the_gpus(&mut self) {
        self.supervisor.free_the_gpus(&mut self.bundle.nodes[0]);
        self.locks = None;
    }

    pub fn end_workers(&mut self) {
        self.supervisor.finish(&mut self.bundle.nodes[0]);
        self.observer.workers_ended();
    }
}
