//! How launches get done: each rank posts a run of them, and then works through its partners' posts.

use std::iter::once;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::board::Tray;
use super::faults::{self, Exposure};
use super::operation::{Contribution, Operation, are_idempotent, spans};
use super::post::{Entry, Reader, Writer};
use super::{Bell, Launch, cables, timing};
use crate::process::ignore_sigterm;
use crate::sim::memory::{Access, Actor, Memory};
use crate::sim::{Delay, Picoseconds};

pub enum Progress {
    /// It has got further, and is worth asking again.
    Moved,
    /// With no bell, it waits for ever or for this process's other streams.
    Waiting(Option<Bell>),
    Done {
        end: Picoseconds,
        delays: Vec<Delay>,
    },
}

/// A launch in its stream.
pub struct Queued<'a> {
    pub launch: &'a mut Launch,
    pub actor: Actor,
    /// When it could begin, were it not for the launches before it.
    pub ready: Picoseconds,
    pub noise: f64,
}

impl Queued<'_> {
    /// `behind` gives the launches that come straight after it. One meeting of the ranks may stand for them too.
    pub fn advance(self, memory: &mut Memory, behind: impl Iterator<Item = Self>) -> Progress {
        if let Some(end) = self.launch.end {
            return Progress::Done { end, delays: std::mem::take(&mut self.launch.delays) };
        }
        let comm = self.launch.comm.clone();
        let state = comm.state();
        if state.is_aborted {
            return Progress::Done { end: self.ready, delays: Vec::new() };
        } else if state.is_hung || state.finished != self.launch.number {
            return Progress::Waiting(None);
        }
        // What a meeting leaves of a post has to be posted again, so a post is not much longer than the last meeting.
        let (tray, most) = (comm.board.tray(comm.rank, state.meetings % 2), 2 * state.last_run + 64);
        drop(state);
        if self.launch.found.is_some() {
            let bell = self.launch.missing_partner();
            return if bell.is_some() { Progress::Waiting(bell) } else { self.meet(memory, behind) };
        }
        let has_to_read = |&reader: &usize| tray.address(reader).load(SeqCst) != 0;
        if let Some(reader) = (0..comm.members.len()).find(has_to_read) {
            let bell = comm.board.bell(reader);
            return if has_to_read(&reader) { Progress::Waiting(Some(bell)) } else { Progress::Moved };
        }
        self.post(tray, memory, behind.take(most))
    }

    fn post(self, tray: Tray, memory: &mut Memory, behind: impl Iterator<Item = Self>) -> Progress {
        let (comm, partners) = (self.launch.comm.clone(), self.launch.partners.clone());
        let exposure = Exposure::new(&comm, partners.iter().map(|&(rank, _)| rank));
        let spared_by = faults::spared_by(&self.launch.operations);
        if exposure.hangs(spared_by) {
            ignore_sigterm();
            comm.state().is_hung = true;
            return Progress::Waiting(None);
        }
        if let Some(port) = cables::dead_port(&comm.plan, exposure.gpus) {
            comm.state().async_error.get_or_insert_with(|| cables::give_up(port));
            return Progress::Waiting(None);
        }
        self.launch.found = Some(Vec::new());
        // Ranks agree on the length of a run only if each of them hears from all.
        let (first, involves_all) = (self.launch.number, self.launch.involves_all());
        let follows = |(Queued { launch, .. }, number): &(Queued, u64)| {
            (involves_all && launch.involves_all() && Arc::ptr_eq(&launch.comm, &comm))
                && (launch.number, faults::spared_by(&launch.operations)) == (*number, spared_by)
        };
        let behind = behind.zip(first + 1..).take_while(follows).map(|(next, _)| next);
        // SAFETY: the tray is this rank's, and `advance` saw that it is free.
        let mut writer = unsafe { Writer::new(tray, cables::lossy_ports(&comm.plan, exposure.gpus)) };
        let (mut last, mut written): (&[Operation], Vec<Access>) = (&[], Vec::new());
        let mut cost = timing::Cost::default();
        for Queued { launch, actor, ready, noise } in once(self).chain(behind) {
            let Launch { operations, delays, .. } = launch;
            let is_repeat = last == operations && are_idempotent(last, memory, actor);
            let [inputs, outputs] = spans(operations);
            if writer.is_full() || (!is_repeat && written.iter().any(|earlier| earlier.overlaps(&inputs))) {
                break;
            }
            let shapes = operations.iter().map(|own| own.shape);
            if !last.iter().map(|own| own.shape).eq(shapes.clone()) {
                cost = timing::cost(&comm, &shapes.collect::<Vec<_>>());
            }
            let duration;
            (duration, *delays) = exposure.duration(cost, spared_by, noise);
            writer.entry(Entry { ready: ready.saturating_sub(comm.origin), duration, is_repeat });
            if !is_repeat {
                writer.contribution(operations, &exposure.spoilt(operations), memory, actor);
                written.push(outputs);
            }
            last = operations;
        }
        writer.close();
        partners.iter().for_each(|&(partner, shared)| tray.address(partner).store(shared, SeqCst));
        comm.board.ring(comm.rank);
        Progress::Moved
    }

    /// Ends as many launches as every partner has posted.
    fn meet(self, memory: &mut Memory, behind: impl Iterator<Item = Self>) -> Progress {
        let (comm, head, actor) = (self.launch.comm.clone(), self.launch, self.actor);
        let ranks = head.partners.iter().map(|&(partner, _)| partner);
        let trays = ranks.clone().zip(head.found.iter().flatten()).map(|(rank, &tray)| comm.board.tray(rank, tray));
        let trays: Vec<_> = trays.collect();
        // SAFETY: each of these trays holds a post for this rank.
        let mut readers: Vec<_> = trays.iter().map(|&tray| unsafe { Reader::new(tray) }).collect();
        let mut all: Vec<_> = ranks.map(|rank| Contribution { rank, ..Contribution::default() }).collect();
        let (mut end, mut launches, mut bytes) = (0, 0, 0);
        'run: for (launch, actor) in once((&mut *head, actor)).chain(behind.map(|next| (&mut *next.launch, next.actor)))
        {
            let (mut start, mut duration, mut is_repeat) = (end, 0, true);
            for (reader, contribution) in readers.iter_mut().zip(&mut all) {
                let Some(entry) = reader.next(contribution) else { break 'run };
                (start, duration) = (start.max(entry.ready), duration.max(entry.duration));
                is_repeat &= entry.is_repeat;
            }
            if !is_repeat {
                launch.carry_out(&all, memory, actor);
            }
            (end, launches) = (start + duration, launches + 1);
            bytes += launch.operations.iter().map(|own| own.input.bytes.max(own.output.bytes)).sum::<u64>();
            launch.end = Some(comm.origin + end);
        }
        trays.iter().for_each(|tray| tray.address(comm.rank).store(0, SeqCst));
        if head.operations.iter().any(|own| own.shape.function.is_pairwise()) {
            // Only then can a partner get so far ahead that it waits for a tray.
            comm.board.ring(comm.rank);
        }
        head.count_traffic(&readers, bytes);
        let mut state = comm.state();
        (state.finished, state.meetings, state.last_run) =
            (state.finished + launches as u64, state.meetings + 1, launches);
        Progress::Moved
    }
}
