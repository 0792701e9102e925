//! The leader's orders, sorted as they come: those about a running trial go to the supervisor, and the rest wait.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::client::Client;
use super::link::Broken;
use super::message::{Order, Report};
use crate::model::Row;
use crate::supervise::Exchange;

pub struct Mailbox {
    client: Client,
    ids: BTreeMap<u64, Vec<u8>>,
    abandoned: BTreeSet<u64>,
    rows: Vec<Row>,
    may_go: bool,
    waiting: VecDeque<Order>,
    broken: Option<Broken>,
}

impl Mailbox {
    pub fn new(client: Client) -> Self {
        let (ids, abandoned, rows, waiting) = Default::default();
        Self { client, ids, abandoned, rows, may_go: false, waiting, broken: None }
    }

    pub fn send(&self, report: &Report) {
        self.client.send(report);
    }

    /// Orders that came before the connection broke are still given.
    pub fn next(&mut self, most: Duration) -> Result<Option<Order>, Broken> {
        self.collect(if self.waiting.is_empty() { most } else { Duration::ZERO });
        match (self.waiting.pop_front(), &self.broken) {
            (None, Some(broken)) => Err(broken.clone()),
            (order, _) => Ok(order),
        }
    }

    fn collect(&mut self, mut most: Duration) {
        while self.broken.is_none() {
            match self.client.receive(std::mem::take(&mut most)) {
                Ok(Some(Order::UniqueId { group, id })) => drop(self.ids.insert(group, id)),
                Ok(Some(Order::Abandon { group })) => drop(self.abandoned.insert(group)),
                Ok(Some(Order::Row(row))) => self.rows.push(*row),
                Ok(Some(Order::Go)) => self.may_go = true,
                Ok(Some(order)) => self.waiting.push_back(order),
                Ok(None) => return,
                Err(broken) => self.broken = Some(broken),
            }
        }
    }
}

impl Exchange for Mailbox {
    fn publish(&mut self, group: u64, id: &[u8]) {
        self.send(&Report::UniqueId { group, id: id.into() });
    }

    fn fetch(&mut self, group: u64) -> Option<Vec<u8>> {
        self.collect(Duration::ZERO);
        self.ids.remove(&group)
    }

    fn abandoned(&mut self, group: u64) -> bool {
        self.collect(Duration::ZERO);
        self.broken.is_some() || self.abandoned.contains(&group)
    }

    fn share(&mut self, row: Row) {
        self.send(&Report::Row(Box::new(row)));
    }

    fn whole_rows(&mut self) -> Vec<Row> {
        std::mem::take(&mut self.rows)
    }

    fn ready(&mut self) {
        self.send(&Report::Ready);
    }

    fn may_go(&mut self) -> bool {
        self.collect(Duration::ZERO);
        std::mem::take(&mut self.may_go)
    }
}
