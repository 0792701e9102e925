//! Runs rounds of work in worker processes, under deadlines. It never loads a vendor library, and never waits without a bound.

mod environment;
mod gpu_locks;
mod pool;
mod process;
mod rows;
mod running;
mod session;
#[cfg(test)]
mod tests;
mod transcript;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pool::WorkerPool;
pub use process::Program;
pub use rows::RowMerger;
use running::Running;
pub use session::{Observer, Session};

use crate::model::{Ending, Job, Moment, Node, Purpose, Request, Row};
use crate::plan::{Round, Task};

/// The longest sleep between looks at deadlines, signals and other nodes.
const TICK: Duration = Duration::from_millis(20);
/// Groups that are to start together do so within about this time.
const SHORT_TICK: Duration = Duration::from_millis(1);
/// A killed worker needs seconds to give eight contexts back; one stuck in the driver never does.
const REAP_TIME: Duration = Duration::from_secs(10);
/// What reaping may take of the two seconds that follow `--timeout`.
const LAST_REAP_TIME: Duration = Duration::from_secs(1);
const SAMPLES_IN_A_SOAK: f64 = 6.0;

/// Passes NCCL's ids and the adapters' addresses between the nodes of a job. No call may block.
pub trait Exchange {
    fn publish(&mut self, group: u64, id: &[u8]);
    fn fetch(&mut self, group: u64) -> Option<Vec<u8>>;
    /// Another node has failed or died, so this one need not wait for it.
    fn abandoned(&mut self, group: u64) -> bool;
    /// Takes this node's part of a row of the user's sweep.
    fn share(&mut self, row: Row);
    /// The rows that all nodes have finished. Only rank 0 gets them.
    fn whole_rows(&mut self) -> Vec<Row>;
    /// This node's ranks are ready for the next row.
    fn ready(&mut self);
    /// Whether all nodes have become ready since the last call.
    fn may_go(&mut self) -> bool;
}

/// What the user is shown while a round runs.
pub enum News {
    /// How far a soak has come.
    Progress(String),
    /// A row of the user's sweep.
    Row(Box<Row>),
    /// What a worker of that sweep has logged.
    Log { pid: u32, lines: Vec<String> },
}

/// For rounds that stay on this node, whose rows are whole as they are.
#[derive(Default)]
pub struct Alone(Vec<Row>);

impl Exchange for Alone {
    fn publish(&mut self, _: u64, _: &[u8]) {}

    fn fetch(&mut self, _: u64) -> Option<Vec<u8>> {
        None
    }

    fn abandoned(&mut self, _: u64) -> bool {
        false
    }

    fn share(&mut self, row: Row) {
        self.0.push(row);
    }

    fn whole_rows(&mut self) -> Vec<Row> {
        std::mem::take(&mut self.0)
    }

    fn ready(&mut self) {}

    fn may_go(&mut self) -> bool {
        false
    }
}

/// Must stay on the main thread: a worker's parent-death signal follows the thread that spawned it.
pub struct Supervisor {
    request: Request,
    pool: WorkerPool,
    started: Instant,
    deadline: Instant,
    interrupted: Arc<AtomicBool>,
}

impl Supervisor {
    pub fn new(program: Program, request: &Request, started: Instant, interrupted: Arc<AtomicBool>) -> Self {
        let deadline = started + Duration::from_secs_f64(request.limits.timeout_s);
        Self { request: request.clone(), pool: WorkerPool::new(program), started, deadline, interrupted }
    }

    /// Why no further round may start.
    pub fn ending(&self) -> Option<Ending> {
        if self.interrupted.load(Ordering::Relaxed) {
            Some(Ending::Interrupted)
        } else {
            (Instant::now() >= self.deadline).then_some(Ending::TimedOut)
        }
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Runs the round's tasks side by side, and appends each to the node as an attempt, with its facts.
    pub fn run_round(
        &mut self,
        round: Round,
        node: &mut Node,
        exchange: &mut dyn Exchange,
        show: &mut dyn FnMut(News),
    ) {
        let number = node.attempts.last().map_or(0, |attempt| attempt.round + 1);
        if !round.iter().any(Task::reuses_the_worker) {
            self.pool.dismiss_resident();
        }
        if round.iter().any(|task| !task.reuses_the_worker() && !task.job.gpus().is_empty()) {
            // Its contexts must be gone first, or a GPU in exclusive mode would refuse the next.
            self.reap(node);
        }
        let mut tasks: Vec<Running> =
            round.into_iter().map(|task| Running::start(task, &self.request, node, &mut self.pool)).collect();
        let mut next_sample = Instant::now();
        while tasks.iter().any(|task| !task.is_over()) {
            let tick = if tasks.iter().any(Running::waits_for_other_groups) { SHORT_TICK } else { TICK };
            process::wait_for_any(tasks.iter().flat_map(Running::processes), tick);
            for task in &mut tasks {
                task.advance(exchange);
                task.take_news().into_iter().for_each(&mut *show);
                exchange.whole_rows().into_iter().for_each(|row| show(News::Row(Box::new(row))));
                if self.ending().is_some() {
                    task.cut_short();
                }
                task.settle(&mut self.pool);
            }
            self.sample_under_load(&mut tasks, &mut next_sample, node);
        }
        let killed = tasks.iter().any(Running::went_wrong);
        for task in tasks {
            task.record(number, self.started, node);
        }
        if killed {
            self.reap(node);
        }
    }

    /// Has the probe look at the machine while a worker keeps it loaded, then lets that worker go.
    fn sample_under_load(&mut self, tasks: &mut Vec<Running>, next: &mut Instant, node: &Node) {
        let Some(loader) = tasks.iter().position(Running::is_loading) else { return };
        if tasks.iter().any(|task| task.is_probe() && !task.is_over()) {
            return;
        }
        if tasks.iter().any(Running::is_probe) || !self.pool.has_prober() {
            tasks[loader].release();
        }
        if self.pool.has_prober() && Instant::now() >= *next {
            *next = Instant::now()
                + Duration::from_secs_f64((self.request.soak_s.unwrap_or(0.0) / SAMPLES_IN_A_SOAK).max(1.0));
            let task = Task::new(Purpose::Measure, Job::Probe { moment: Moment::UnderLoad });
            tasks.push(Running::start(task, &self.request, node, &mut self.pool));
        }
    }

    fn reap(&mut self, node: &mut Node) {
        let started = Instant::now();
        let (interrupted, last) = (&self.interrupted, self.deadline + LAST_REAP_TIME);
        let patient = || {
            started.elapsed() < if interrupted.load(Ordering::Relaxed) { LAST_REAP_TIME } else { REAP_TIME }
                && Instant::now() < last
        };
        for pid in self.pool.reap(patient) {
            let ends = node.attempts.iter_mut().rev().flat_map(|attempt| &mut attempt.workers);
            ends.filter(|end| end.pid == Some(pid)).take(1).for_each(|end| end.unreaped = true);
        }
    }

    /// Ends the workers that hold contexts. The probe's stays, since it keeps its place in the kernel log.
    pub fn free_the_gpus(&mut self, node: &mut Node) {
        self.pool.dismiss_resident();
        self.reap(node);
    }

    /// Ends every worker.
    pub fn finish(&mut self, node: &mut Node) {
        self.pool.dismiss_all();
        self.reap(node);
    }
}
