//! One rank's part of a group of calls, as a task in a stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::board::Tray;
use super::comm::Comm;
use super::faults::{self, Exposure};
use super::operation::{Contribution, Operation, Shape, are_idempotent};
use super::plan::Transport;
use super::{Bell, cables, log, timing};
use crate::node::Wire;
use crate::process::{ignore_sigterm, node};
use crate::sim::memory::{Actor, Memory};
use crate::sim::{Delay, Picoseconds, contents};
use crate::spec::Gpus;

pub enum Progress {
    /// It has got further, and is worth asking again.
    Moved,
    /// With no bell, it waits for ever or for this process's other streams.
    Waiting(Option<Bell>),
    /// So are the launches behind it, to make `launches` in all.
    Done { launches: usize, end: Picoseconds, delays: Vec<Delay> },
}

#[derive(Clone, Copy)]
struct Header {
    start: Picoseconds,
    duration: Picoseconds,
    lossy_ports: u64,
    /// How many launches in a row this post can stand for. A timed batch then costs the ranks one meeting.
    launches: usize,
}

pub struct Launch {
    comm: Arc<Comm>,
    operations: Vec<Operation>,
    number: u64,
    /// Each rank that takes part, this one included, and the number of launches shared with it.
    partners: Vec<(usize, u64)>,
    /// The trays in which the first partners' posts were found.
    found: Vec<usize>,
    /// Set once it is posted.
    delays: Option<Vec<Delay>>,
}

impl Launch {
    pub(super) fn new(comm: Arc<Comm>, mut operations: Vec<Operation>) -> Self {
        let mut state = comm.state();
        faults::select(&mut state, &mut operations);
        let mut takes_part = vec![operations.iter().any(|own| !own.shape.function.is_pairwise()); comm.members.len()];
        operations.iter().map(|own| own.shape.peer).chain([comm.rank]).for_each(|rank| takes_part[rank] = true);
        let mut partners = Vec::with_capacity(takes_part.len());
        for (rank, shared) in state.shared.iter_mut().enumerate().filter(|(rank, _)| takes_part[*rank]) {
            *shared += 1;
            partners.push((rank, *shared));
        }
        let number = state.launched;
        state.launched += 1;
        drop(state);
        Self { comm, operations, number, partners, found: Vec::new(), delays: None }
    }

    /// `behind` gives the launches that come straight after it in its stream, and when each was enqueued.
    pub fn advance<'a>(
        &mut self,
        memory: &mut Memory,
        actor: Actor,
        start: Picoseconds,
        noise: f64,
        behind: impl Iterator<Item = (Picoseconds, &'a Self)>,
    ) -> Progress {
        let comm = self.comm.clone();
        let state = comm.state();
        if state.is_aborted {
            return Progress::Done { launches: 1, end: start, delays: Vec::new() };
        } else if state.is_hung || state.finished != self.number {
            return Progress::Waiting(None);
        }
        let tray = comm.board.tray(comm.rank, state.meetings % 2);
        drop(state);
        if self.delays.is_some() {
            return self
                .missing_partner()
                .map_or_else(|| self.finish(memory, actor), |bell| Progress::Waiting(Some(bell)));
        }
        let has_to_read = |&reader: &usize| tray.address(reader).load(SeqCst) != 0;
        if let Some(reader) = (0..comm.members.len()).find(has_to_read) {
            let bell = comm.board.bell(reader);
            return if has_to_read(&reader) { Progress::Waiting(Some(bell)) } else { Progress::Moved };
        }
        let (exposure, spared_by) = (self.exposure(), faults::spared_by(&self.operations));
        if exposure.hangs(spared_by) {
            ignore_sigterm();
            comm.state().is_hung = true;
            return Progress::Waiting(None);
        }
        let shapes: Vec<_> = self.operations.iter().map(|own| own.shape).collect();
        let gpus = exposure.gpus;
        if let Some(port) = cables::dead_port(&comm.plan, gpus) {
            comm.state().async_error.get_or_insert_with(|| cables::give_up(port));
            return Progress::Waiting(None);
        }
        let lossy_ports = cables::lossy_ports(&comm.plan, gpus);
        let (duration, delays) = exposure.duration(timing::cost(&comm, &shapes), spared_by, noise);
        // Ranks agree on the size of a batch only if each of them hears from all.
        let can_batch = self.partners.len() == comm.members.len() && are_idempotent(&self.operations, memory, actor);
        let follows = |((enqueued, next), place): &((Picoseconds, &Self), u64)| {
            can_batch
                && Arc::ptr_eq(&next.comm, &comm)
                && (next.number, &next.operations) == (self.number + place, &self.operations)
                && *enqueued <= start + place * duration
        };
        let launches = 1 + behind.zip(1..).take_while(follows).count();
        let header = Header { start: start.saturating_sub(comm.origin), duration, lossy_ports, launches };
        let mut cursor = tray.cursor();
        // SAFETY: the tray is this rank's, and every reader has cleared its address.
        unsafe {
            cursor.write(&[header]);
            cursor.write(&shapes);
            cursor.write(&exposure.spoilt(&self.operations));
            self.operations
                .iter()
                .for_each(|own| cursor.write(&memory.read(own.input.address, own.input.bytes, actor)));
        }
        self.partners.iter().for_each(|&(partner, shared)| tray.address(partner).store(shared, SeqCst));
        comm.board.ring(comm.rank);
        self.delays = Some(delays);
        Progress::Moved
    }

    fn exposure(&self) -> Exposure<'_> {
        Exposure::new(&self.comm, self.partners.iter().map(|&(rank, _)| rank))
    }

    fn missing_partner(&mut self) -> Option<Bell> {
        let (comm, own) = (&self.comm, self.comm.members[self.comm.rank]);
        while let Some(&(partner, shared)) = self.partners.get(self.found.len()) {
            let find = || (0..2).find(|&tray| comm.board.tray(partner, tray).address(comm.rank).load(SeqCst) == shared);
            if let Some(tray) = find() {
                self.found.push(tray);
                continue;
            }
            // Only a network notices that the far end has gone. Within a node, the kernel spins on.
            let on_network = comm.plan.transport(own.gpu, &comm.members[partner], own.host_id) == Transport::Net;
            let (bell, is_gone) = (comm.board.bell(partner), on_network && comm.board.is_gone(partner));
            if find().is_none() {
                if is_gone {
                    comm.state().async_error.get_or_insert_with(|| log::closed_by(comm.members[partner].node));
                }
                return Some(bell);
            }
        }
        None
    }

    fn finish(&mut self, memory: &mut Memory, actor: Actor) -> Progress {
        let (comm, rank) = (&self.comm, self.comm.rank);
        let trays = self
            .partners
            .iter()
            .zip(&self.found)
            .map(|(&(partner, _), &tray)| (partner, comm.board.tray(partner, tray)));
        // SAFETY: each of these trays holds a post for this rank.
        let (headers, all): (Vec<_>, Vec<_>) =
            trays.clone().map(|(partner, tray)| unsafe { read_post(partner, tray) }).unzip();
        let Header { start, duration, launches, .. } = headers.iter().fold(headers[0], |a, b| Header {
            start: a.start.max(b.start),
            duration: a.duration.max(b.duration),
            launches: a.launches.min(b.launches),
            ..a
        });
        let own = &all[all.partition_point(|other| other.rank < rank)];
        all.iter().for_each(|other| own.check_against(other));
        for (index, operation) in self.operations.iter().enumerate().filter(|(_, own)| own.output.bytes > 0) {
            let mut runs = own.output(index, &all);
            if all.iter().any(|other| other.spoilt.contains(&operation.call)) {
                contents::flip_one_bit(&mut runs);
            }
            memory.write(operation.output.address, &runs, actor);
        }
        trays.for_each(|(_, tray)| tray.address(rank).store(0, SeqCst));
        if self.operations.iter().any(|own| own.shape.function.is_pairwise()) {
            // Only then can a partner get so far ahead that it waits for a tray.
            comm.board.ring(rank);
        }
        let (mut state, times) = (comm.state(), launches as u64);
        state.finished += times;
        state.meetings += 1;
        let bytes: u64 = self.operations.iter().map(|own| own.input.bytes.max(own.output.bytes)).sum();
        let exposure = self.exposure();
        if exposure.on_network {
            cables::count_packets(comm, bytes * times);
        }
        node().note_traffic(exposure.gpus, Gpus::of([actor.gpu]), self.wire(), bytes * times);
        let hosts = self.partners.iter().map(|&(partner, _)| comm.members[partner].node);
        cables::count_losses(comm, hosts.zip(headers.iter().map(|header| header.lossy_ports)), bytes * times);
        let delays =
            self.delays.iter().flatten().map(|delay| Delay { time: delay.time * times as i64, ..*delay }).collect();
        Progress::Done { launches, end: comm.origin + start + duration * times, delays }
    }

    fn wire(&self) -> Wire {
        let (plan, gpu) = (&self.comm.plan, self.comm.gpu());
        match self.comm.members.len() {
            1 => Wire::None,
            _ if plan.is_mnnvl || plan.hops().any(|hop| hop.0 == gpu && hop.2 == Transport::Nvlink) => Wire::Nvlink,
            _ => Wire::Pcie,
        }
    }
}

unsafe fn read_post(rank: usize, tray: Tray<'_>) -> (Header, Contribution<'_>) {
    let mut cursor = tray.cursor();
    // SAFETY: the caller knows that the tray holds a post, which `advance` wrote in this order.
    unsafe {
        let (header, shapes, spoilt) = (cursor.read::<Header>()[0], cursor.read::<Shape>(), cursor.read());
        (header, Contribution { rank, shapes, spoilt, inputs: shapes.iter().map(|_| cursor.read()).collect() })
    }
}
