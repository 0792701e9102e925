//! A task while its workers run.

mod record;
mod slot;

use std::time::{Duration, Instant};

use slot::WorkerSlot;

use super::pool::{WorkerPool, WorkerRole};
use super::process::{Environment, Process};
use super::rows::{Cycles, RowMerger};
use super::{Exchange, News, environment};
use crate::model::{Attempt, Average, Job, Layout, Limits, Node, Outcome, Rank, Request, Stage};
use crate::plan::Task;
use crate::worker::protocol::{Assignment, GpuAddress, Order};

/// After one rank fails, the others get this long to say why they did too.
const GRACE: Duration = Duration::from_millis(300);

pub struct Running {
    task: Task,
    limits: Limits,
    role: Option<WorkerRole>,
    slots: Vec<WorkerSlot>,
    environment: Environment,
    started: Instant,
    ended: Option<Instant>,
    first_failure: Option<Instant>,
    id_delivered: bool,
    released: bool,
    merger: RowMerger,
    cycles: Cycles,
    /// It is the user's sweep, whose rows and log are shown as they come.
    is_shown: bool,
    waits_for_other_groups: bool,
}

impl Running {
    pub fn start(task: Task, request: &Request, node: &Node, pool: &mut WorkerPool) -> Self {
        tracing::debug!("starting: {}", task.describe());
        let resident = task.reuses_the_worker().then_some(WorkerRole::Resident);
        let role = if task.job.is_probe() { Some(WorkerRole::Prober) } else { resident };
        let places = match task.job.collective().filter(|job| job.layout == Layout::ProcessPerGpu) {
            Some(job) => {
                (job.first_rank().0..).zip(&job.gpus).map(|(rank, &gpu)| (Some(Rank(rank)), vec![gpu])).collect()
            }
            None => vec![(None, task.job.gpus().to_vec())],
        };
        let environment_of = |rank| environment::for_worker(&task, rank, request, node);
        let environment = environment_of(places.first().and_then(|&(rank, _)| rank));
        let is_shown = task.users_sweep(request).is_some();
        let slot = |(rank, gpus)| {
            let mut process = role
                .and_then(|role| pool.take(role))
                .map_or_else(|| Process::spawn(&pool.program, &environment_of(rank)), Ok);
            process.iter_mut().filter(|_| is_shown).for_each(|process| drop(process.take_log_lines()));
            WorkerSlot::new(process, assignment(&task.job, rank, request, node), gpus)
        };
        let slots = places.into_iter().map(slot).collect();
        let merger = task.job.any_collectives().map_or(RowMerger::new(1, Average::Mean), |job| {
            let each = if job.layout == Layout::ProcessPerGpu { 1 } else { job.ranks_per_thread() };
            RowMerger::new(job.gpus.len().div_ceil(each), job.method.average)
        });
        let limits = Limits { startup_s: task.startup_s.unwrap_or(request.limits.startup_s), ..request.limits };
        Self {
            task,
            limits,
            role,
            slots,
            environment,
            started: Instant::now(),
            ended: None,
            first_failure: None,
            id_delivered: false,
            released: false,
            merger,
            cycles: Cycles::default(),
            is_shown,
            waits_for_other_groups: false,
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.slots.iter().filter(|slot| slot.outcome.is_none()).filter_map(|slot| slot.process.as_ref())
    }

    pub fn is_over(&self) -> bool {
        self.ended.is_some()
    }

    pub fn is_probe(&self) -> bool {
        self.role == Some(WorkerRole::Prober)
    }

    pub fn is_loading(&self) -> bool {
        !self.is_over() && self.slots.iter().any(|slot| slot.loading)
    }

    pub fn waits_for_other_groups(&self) -> bool {
        self.waits_for_other_groups
    }

    pub fn take_news(&mut self) -> Vec<News> {
        let progress = self.slots.iter_mut().find_map(|slot| slot.progress.take()).map(News::Progress);
        let shown = self.slots.iter_mut().filter(|_| self.is_shown).filter_map(|slot| slot.process.as_mut());
        shown.map(|process| News::Log { pid: process.pid(), lines: process.take_log_lines() }).chain(progress).collect()
    }

    pub fn went_wrong(&self) -> bool {
        self.slots.iter().any(|slot| slot.outcome.as_ref().is_some_and(|outcome| *outcome != Outcome::Finished))
    }

    pub fn release(&mut self) {
        if !std::mem::replace(&mut self.released, true) {
            self.slots.iter_mut().for_each(|slot| slot.send(&Order::Release));
        }
    }

    pub fn advance(&mut self, exchange: &mut dyn Exchange) {
        if self.is_over() {
            return;
        }
        self.slots.iter_mut().for_each(|slot| slot.advance(&self.limits));
        self.collect_rows(exchange);
        let group = self.task.job.group();
        if let (Job::Rdma(_), Some(group), [slot]) = (&self.task.job, group, &mut self.slots[..]) {
            // The two ends take turns, so only one message is ever on its way.
            slot.unique_id.take().iter().for_each(|message| exchange.publish(group, message));
            exchange.fetch(group).into_iter().for_each(|message| slot.send(&Order::UniqueId(message)));
        } else if !self.id_delivered {
            self.deliver_id(group, exchange);
        }
        let doomed = self.went_wrong() || group.is_some_and(|group| exchange.abandoned(group));
        if doomed && self.first_failure.get_or_insert_with(Instant::now).elapsed() >= GRACE {
            self.cut_short();
        }
    }

    fn collect_rows(&mut self, exchange: &mut dyn Exchange) {
        let is_one_process = self.slots.len() == 1;
        for (rank, part) in self.slots.iter_mut().flat_map(|slot| slot.rows.drain(..)) {
            let Some(mut row) = self.merger.add(rank.0 as usize, part) else { continue };
            self.cycles.add(&row);
            if is_one_process && row.iterations_us_by_process.len() > 1 {
                row.iterations_us_by_process = vec![row.result.iterations_us.clone()];
            }
            if self.is_shown {
                exchange.share(row);
            }
        }
        if self.slots.iter().all(|slot| slot.is_ready) {
            self.slots.iter_mut().for_each(|slot| slot.is_ready = false);
            self.waits_for_other_groups = true;
            exchange.ready();
        }
        if self.waits_for_other_groups && exchange.may_go() {
            self.waits_for_other_groups = false;
            self.slots.iter_mut().for_each(|slot| slot.send(&Order::Go));
        }
    }

    fn deliver_id(&mut self, group: Option<u64>, exchange: &mut dyn Exchange) {
        let own = self.slots.iter_mut().find_map(|slot| slot.unique_id.take());
        if let (Some(group), Some(id)) = (group, &own) {
            exchange.publish(group, id);
        }
        if let Some(id) = own.or_else(|| exchange.fetch(group?)) {
            self.id_delivered = true;
            self.slots.iter_mut().for_each(|slot| slot.send(&Order::UniqueId(id.clone())));
        }
    }

    pub fn cut_short(&mut self) {
        self.slots.iter_mut().for_each(WorkerSlot::cut_short);
    }

    /// Once every worker has an outcome, hands them back to the pool. Rank 0 must not leave before the others.
    pub fn settle(&mut self, pool: &mut WorkerPool) {
        if self.is_over() || self.slots.iter().any(|slot| slot.outcome.is_none()) {
            return;
        }
        self.ended = Some(Instant::now());
        let went_wrong = self.went_wrong();
        for process in self.slots.iter_mut().filter_map(WorkerSlot::take_process) {
            if went_wrong { pool.kill(process) } else { pool.put(self.role, process) }
        }
    }
}

fn assignment(job: &Job, rank: Option<Rank>, request: &Request, node: &Node) -> Assignment {
    let address = |&index| {
        let gpu = node.facts.gpu(index)?;
        let numa_node = gpu.numa_node.map(|id| node.facts.numa_node(id));
        Some((index, GpuAddress { uuid: gpu.uuid.clone()?, numa_node, coherent: gpu.c2c_gbps.is_some() }))
    };
    Assignment {
        job: job.clone(),
        gpus: job.gpus().iter().filter_map(address).collect(),
        rank,
        nccl_lib: request.nccl_lib.clone(),
        find_nccl: request.wants(Stage::Nccl) || !request.wants_traffic() || request.orders_nccl(),
        copies_follow: request.wants(Stage::P2p),
        stops_at_a_wrong_result: request.stops_at_a_wrong_result(),
        skip: node.attempts.iter().filter_map(Attempt::gpu_that_hung_nvml).collect(),
    }
}
