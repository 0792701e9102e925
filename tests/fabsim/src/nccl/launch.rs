//! One rank's part of a group of calls, as a task in a stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::comm::Comm;
use super::faults::{self, Exposure};
use super::operation::{Contribution, Operation};
use super::plan::Transport;
use super::post::Reader;
use super::{Bell, cables, log};
use crate::node::Wire;
use crate::process::node;
use crate::sim::memory::{Actor, Memory};
use crate::sim::{Delay, Picoseconds, contents};
use crate::spec::Gpus;

pub struct Launch {
    pub(super) comm: Arc<Comm>,
    pub(super) operations: Vec<Operation>,
    pub(super) number: u64,
    /// Each rank that takes part, this one included, and the number of launches shared with it.
    pub(super) partners: Vec<(usize, u64)>,
    /// Once it has made a post: the trays in which the first partners' posts were found.
    pub(super) found: Option<Vec<usize>>,
    pub(super) delays: Vec<Delay>,
    /// Known once a meeting has stood for it.
    pub(super) end: Option<Picoseconds>,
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
        Self { comm, operations, number, partners, found: None, delays: Vec::new(), end: None }
    }

    pub(super) fn involves_all(&self) -> bool {
        self.partners.len() == self.comm.members.len()
    }

    fn exposure(&self) -> Exposure<'_> {
        Exposure::new(&self.comm, self.partners.iter().map(|&(rank, _)| rank))
    }

    pub(super) fn missing_partner(&mut self) -> Option<Bell> {
        let (comm, own) = (&self.comm, self.comm.members[self.comm.rank]);
        let found = self.found.get_or_insert_default();
        while let Some(&(partner, shared)) = self.partners.get(found.len()) {
            let find = || (0..2).find(|&tray| comm.board.tray(partner, tray).address(comm.rank).load(SeqCst) == shared);
            if let Some(tray) = find() {
                found.push(tray);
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

    /// Writes the outputs. `all` is in the order of the ranks.
    pub(super) fn carry_out(&self, all: &[Contribution], memory: &mut Memory, actor: Actor) {
        let own = &all[all.partition_point(|other| other.rank < self.comm.rank)];
        all.iter().for_each(|other| own.check_against(other));
        for (index, operation) in self.operations.iter().enumerate().filter(|(_, own)| own.output.bytes > 0) {
            let mut runs = own.output(index, all);
            if all.iter().any(|other| other.spoilt.contains(&operation.call)) {
                contents::flip_one_bit(&mut runs);
            }
            memory.write(operation.output.address, &runs, actor);
        }
    }

    /// Counts `bytes` on the links and the ports. `readers` are the partners' posts.
    pub(super) fn count_traffic(&self, readers: &[Reader], bytes: u64) {
        let (comm, exposure) = (&self.comm, self.exposure());
        node().note_traffic(exposure.gpus, Gpus::of([comm.gpu()]), self.wire(), bytes);
        if exposure.on_network {
            cables::count_packets(comm, bytes);
        }
        let hosts = self.partners.iter().map(|&(partner, _)| comm.members[partner].node);
        cables::count_losses(comm, hosts.zip(readers.iter().map(|reader| reader.lossy_ports)), bytes);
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
