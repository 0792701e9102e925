//! Carries out the leader's orders on this node.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;

use super::client::Client;
use super::evidence::{MAX_IN_FULL, to_send};
use super::launcher::Launch;
use super::mailbox::Mailbox;
use super::message::{Order, Report};
use crate::analysis::sweep;
use crate::model::{Ending, MemberResult, Node, Origin, Port, RankDevice, counter};
use crate::plan;
use crate::plan::cluster::RankAssignment;
use crate::plan::offer::Offer;
use crate::plan::wires::WireAssignment;
use crate::supervise::{Alone, Exchange, News, Observer, Session};

const TICK: Duration = Duration::from_millis(50);
/// How long the verdict may take after a signal or `--timeout`, within the two seconds that are promised.
const LAST_WAIT: Duration = Duration::from_millis(1700);

type Counters = BTreeMap<Port, BTreeMap<String, u64>>;

pub enum Parting {
    /// The leader gave the job's exit code. Rank 0 gets none, since it has yet to give the verdict.
    Dismissed(Option<u8>),
    /// No verdict came, for this reason.
    Alone(String),
}

pub struct Member<'a, O> {
    session: &'a mut Session<O>,
    launch: &'a Launch,
    mailbox: Mailbox,
    offer: Offer,
    /// Rank 0 is told where the ranks of a sweep are.
    ranks: Option<Vec<RankDevice>>,
    probed_at_the_end: bool,
}

impl<'a, O: Observer> Member<'a, O> {
    pub fn new(session: &'a mut Session<O>, launch: &'a Launch, client: Client) -> Self {
        Self {
            session,
            launch,
            mailbox: Mailbox::new(client),
            offer: Offer::default(),
            ranks: None,
            probed_at_the_end: false,
        }
    }

    pub fn into_mailbox(self) -> Mailbox {
        self.mailbox
    }

    pub fn serve(&mut self) -> Result<Parting> {
        let mut leave_by = None;
        loop {
            if let Some(ending) = self.session.supervisor.ending().filter(|_| leave_by.is_none()) {
                self.leave(ending == Ending::TimedOut);
                leave_by = Some(self.session.supervisor.deadline().min(Instant::now()) + LAST_WAIT);
            }
            let order = self.mailbox.next(TICK);
            // The other tasks may finish a row after this one has finished them all.
            self.mailbox.whole_rows().into_iter().for_each(|row| self.session.observer.hears(News::Row(Box::new(row))));
            match order {
                Err(broken) => return Ok(Parting::Alone(format!("the leader was lost: {broken}"))),
                Ok(Some(Order::Save)) => return Ok(Parting::Dismissed(None)),
                Ok(Some(Order::Exit(code))) => return Ok(Parting::Dismissed(Some(code))),
                _ if leave_by.is_some_and(|time| Instant::now() >= time) => {
                    return Ok(Parting::Alone("a signal or --timeout came before the leader's verdict".into()));
                }
                _ if leave_by.is_some() => {}
                Ok(Some(Order::Examine)) => self.examine().inspect_err(|_| self.leave(false))?,
                Ok(Some(Order::Wires(places))) => self.run_wire_trials(places),
                Ok(Some(Order::Ranks(ranks))) => self.ranks = Some(ranks),
                Ok(Some(Order::Round(places))) => self.run_trials(places).inspect_err(|_| self.leave(false))?,
                Ok(Some(Order::Conclude { in_full, probe })) => self.conclude(in_full, probe),
                Ok(_) => {}
            }
        }
    }

    fn node(&self) -> &Node {
        &self.session.bundle.nodes[0]
    }

    fn evidence(&self, suspect: bool) -> Box<Node> {
        let in_full = suspect || self.launch.rank == 0 || self.launch.tasks <= MAX_IN_FULL;
        Box::new(to_send(&self.session.bundle, in_full))
    }

    fn examine(&mut self) -> Result<()> {
        if self.session.bundle.request.sweep.is_none() {
            self.session.examine()?;
        } else {
            while let Some(round) = plan::inventory::next(&self.session.bundle.request, self.node()) {
                self.session.run_round(round, &mut Alone::default());
            }
            self.session.bundle.nodes[0].ending = self.session.supervisor.ending().or(Some(Ending::Finished));
        }
        self.session.free_the_gpus();
        self.offer = Offer::new(&self.session.bundle.request, self.node(), self.launch.local_rank)?;
        let ranks = self.session.bundle.request.sweep.iter().flat_map(|asked| {
            let own = sweep::rank_devices(self.node(), &self.offer.gpus, std::process::id()).into_iter();
            own.map(|device| RankDevice { group: asked.group_of(self.launch.rank), ..device })
        });
        let (node, profile) = (self.evidence(false), Box::new(self.offer.profile.clone()));
        self.mailbox.send(&Report::Examined { node, profile, ranks: ranks.collect() });
        Ok(())
    }

    /// The results move to the leader's trial, where they are judged beside the other members'.
    fn run_wire_trials(&mut self, places: Vec<WireAssignment>) {
        let (first, request) = (self.node().attempts.len(), &self.session.bundle.request);
        let round = places.into_iter().map(|it| plan::wires::task(it, &self.offer.profile.ports, request, self.node()));
        self.session.run_round(round.collect(), &mut self.mailbox);
        let Node { attempts, facts, .. } = &mut self.session.bundle.nodes[0];
        let sent = attempts.iter().enumerate().skip(first).filter_map(|(index, attempt)| {
            let results = facts.rdma.extract_if(.., |it| it.origin == Origin::Attempt(index)).map(|it| it.fact);
            Some((attempt.job.group()?, attempt.outcome.clone(), results.collect()))
        });
        self.mailbox.send(&Report::WireResults(sent.collect()));
    }

    fn run_trials(&mut self, places: Vec<RankAssignment>) -> Result<()> {
        let soaked =
            places.iter().filter(|place| place.lane.soak).map(|it| (it.span.group, it.lane.rail)).collect_vec();
        let before = (!soaked.is_empty()).then(|| self.read_counters());
        let (first, request) = (self.node().attempts.len(), &self.session.bundle.request);
        let round: Vec<_> =
            places.into_iter().map(|place| self.offer.task(place, request, self.node())).try_collect()?;
        if round.iter().any(|task| task.users_sweep(request).is_some()) {
            self.session.observer.sweep_starts(&self.session.bundle, self.ranks.take());
        }
        self.session.run_round(round, &mut self.mailbox);
        let mut all_sent = take_results(&mut self.session.bundle.nodes[0], first);
        let canaries = plan::canaries(self.node(), &self.offer.gpus);
        if let Some(before) = before.filter(|_| canaries.is_none()) {
            let after = self.read_counters();
            for ((_, sent), (_, rail)) in all_sent.iter_mut().zip(soaked) {
                sent.counter_rises = self.losses(rail, &before, &after);
            }
        }
        // The results go first, since they free the members that still wait for this one.
        self.mailbox.send(&Report::Results(all_sent));
        canaries.into_iter().for_each(|round| self.session.run_round(round, &mut Alone::default()));
        Ok(())
    }

    /// Probes the node, and gives each port's counters.
    fn read_counters(&mut self) -> Counters {
        plan::last_probe(self.node())
            .into_iter()
            .for_each(|round| self.session.run_round(round, &mut Alone::default()));
        self.node().facts.nics.iter().map(|nic| (nic.id(), nic.counters.clone())).collect()
    }

    /// How far the counters of resent packets rose on one rail's ports, or on all.
    fn losses(&self, only: Option<usize>, before: &Counters, after: &Counters) -> BTreeMap<String, u64> {
        let rails = self.offer.profile.rails.iter().enumerate().filter(|(index, _)| only.is_none_or(|it| it == *index));
        let ports =
            rails.flat_map(|(_, rail)| &rail.ports).map(|(name, port)| Port { name: name.clone(), port: *port });
        let rises = ports.filter_map(|port| Some(counter::rises(before.get(&port)?, after.get(&port)?))).flatten();
        let losses = rises.filter(|(name, _)| counter::PORT_LOSS.contains(name));
        losses.map(|(name, rise)| (name.to_owned(), rise)).into_grouping_map().sum().into_iter().collect()
    }

    /// The last probe shows what the traffic between nodes did to the ports' counters and the kernel log.
    fn conclude(&mut self, in_full: bool, probe: bool) {
        let spanned = self.node().attempts.iter().any(|it| it.job.spans_nodes());
        if probe
            && spanned
            && !std::mem::replace(&mut self.probed_at_the_end, true)
            && let Some(round) = plan::last_probe(self.node())
        {
            self.session.run_round(round, &mut Alone::default());
        }
        self.mailbox.send(&Report::Evidence(self.evidence(in_full)));
    }

    fn leave(&mut self, timed_out: bool) {
        self.mailbox.send(&Report::Leaving { node: self.evidence(false), timed_out });
    }
}

/// The group and the result of each attempt from `first` on.
///
/// Their log lines move from the node to the results, since a node also logs what its partners did wrong.
fn take_results(node: &mut Node, first: usize) -> Vec<(u64, MemberResult)> {
    let facts = &mut node.facts;
    let mut all_sent = Vec::new();
    for (index, attempt) in node.attempts.iter().enumerate().skip(first) {
        let Some(span) = attempt.job.collective().and_then(|job| job.span.as_ref()) else { continue };
        let origin = Origin::Attempt(index);
        let results = facts.collectives.iter().filter(|it| it.origin == origin).map(|it| it.fact.clone()).collect();
        let transport = facts.transports.iter().find(|it| it.origin == origin).map(|it| it.fact.clone());
        let log_events = facts.log_events.extract_if(.., |it| it.origin == origin).map(|it| it.fact);
        let log_events = log_events.filter(|event| event.rule.is_some()).collect();
        let (outcome, transport) = (attempt.outcome.clone(), transport.unwrap_or_default());
        let counter_rises = BTreeMap::new();
        let sent = MemberResult { member: 0, attempt: index, outcome, results, transport, log_events, counter_rises };
        all_sent.push((span.group, sent));
    }
    all_sent
}
