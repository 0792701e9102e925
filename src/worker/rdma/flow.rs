//! One route while it is measured, and the results that it gives.

use super::connection::End;
use super::{Memories, Step};
use crate::model::{Port, RdmaBatch, RdmaOperation, RdmaResult, RdmaRoute};

/// The connected ends of a route.
pub struct Link {
    pub near: End,
    /// `None` if another node holds it.
    pub _far: Option<End>,
}

pub struct Flow<'a> {
    pub route: &'a RdmaRoute,
    /// `None` if it could not be connected, or if its first write failed.
    pub ready: Option<(Link, Memories)>,
    pub write: RdmaResult,
    pub read: RdmaResult,
    pub latency: RdmaResult,
}

impl<'a> Flow<'a> {
    pub fn new(route: &'a RdmaRoute, made: Step<(Link, Memories)>) -> Self {
        let mut blank = RdmaResult { route: route.clone(), ..RdmaResult::default() };
        if let Ok((link, memories)) = &made {
            (blank.mtu_bytes, blank.data_direct) = (Some(link.near.mtu_bytes), link.near.data_direct);
            blank.registration = memories.own.registration;
            blank.numa_refused = memories.own.numa_refused;
        }
        let of = |operation| RdmaResult { operation, ..blank.clone() };
        Self {
            route,
            write: RdmaResult { failure: made.as_ref().err().cloned(), ..of(RdmaOperation::Write) },
            read: of(RdmaOperation::Read),
            latency: of(RdmaOperation::Latency),
            ready: made.ok(),
        }
    }

    pub fn is_sound(&self) -> bool {
        [&self.write, &self.read, &self.latency].iter().all(|result| result.failure.is_none())
    }

    /// An operation that was never tried has none.
    pub fn results(&self, batch: &RdmaBatch, number: u32) -> Vec<RdmaResult> {
        let all = [&self.write, &self.read, &self.latency].into_iter();
        let tried = all.filter(|result| result.was_tried());
        tried.map(|result| RdmaResult { concurrency: batch.concurrency, batch: number, ..result.clone() }).collect()
    }

    pub fn into_sound_loopback(self) -> Option<(Port, Link)> {
        let worth_keeping = self.route.is_loopback() && self.is_sound();
        self.ready.filter(|_| worth_keeping).map(|(link, _)| (self.route.from.clone(), link))
    }
}
