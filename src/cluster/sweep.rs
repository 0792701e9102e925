//! The leader's part in a user's sweep: it joins the tasks' rows for rank 0 to print, and keeps split groups in step.

use std::collections::BTreeSet;

use super::message::Order;
use crate::model::{Average, RankDevice, Request, Row, TaskRank};
use crate::supervise::RowMerger;

pub struct SweepRelay {
    /// By task.
    devices: Vec<Vec<RankDevice>>,
    merger: RowMerger,
    ready: BTreeSet<TaskRank>,
}

impl SweepRelay {
    pub fn new(request: &Request, tasks: usize) -> Self {
        let average = request.sweep.as_ref().map_or(Average::Mean, |asked| asked.method.average);
        Self { devices: vec![Vec::new(); tasks], merger: RowMerger::new(tasks, average), ready: BTreeSet::new() }
    }

    pub fn place(&mut self, task: TaskRank, devices: Vec<RankDevice>) {
        self.devices[task] = devices;
    }

    /// For rank 0.
    pub fn ranks(&self) -> Order {
        Order::Ranks(self.devices.concat())
    }

    /// The order for rank 0, if the row is whole now.
    pub fn add(&mut self, task: TaskRank, row: Row) -> Option<Order> {
        self.merger.add(task, row).map(|row| Order::Row(Box::new(row)))
    }

    /// Whether all tasks are ready now.
    pub fn note_ready(&mut self, task: TaskRank) -> bool {
        self.ready.insert(task);
        let are_all = self.ready.len() == self.devices.len();
        if are_all {
            self.ready.clear();
        }
        are_all
    }
}
