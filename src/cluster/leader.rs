//! Rank 0's thread that leads the job. It only talks to the members, and never touches the machine.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::evidence::Gathered;
use super::message::{Hello, Order, Report};
use super::server::{Server, ServerEvent};
use super::sweep::SweepRelay;
use crate::analysis::went_wrong;
use crate::model::{Bundle, MemberResult, Outcome, Presence, RdmaResult, TaskRank, Trial, WireTrial};
use crate::plan::{cluster as plan, wires};
use crate::text::some_of;

const TICK: Duration = Duration::from_millis(50);
/// What gathering may take of the two seconds that follow `--timeout`, or a signal.
const LAST_WORDS: Duration = Duration::from_millis(400);
const NOTICE_AFTER: Duration = Duration::from_secs(20);
const MAX_REFUSALS_KEPT: usize = 4;

pub struct Leader {
    server: Server,
    gathered: Gathered,
    join_by: Instant,
    /// Brought forward once the job has to stop.
    end_by: Instant,
    /// The members that owe an answer.
    awaited: BTreeSet<TaskRank>,
    /// For each machine, the member that is running its own tests and then those that wait for it.
    turns: BTreeMap<(String, String), VecDeque<TaskRank>>,
    /// This round's groups, each with the members that have yet to send their part.
    open: BTreeMap<u64, BTreeSet<TaskRank>>,
    abandoned: BTreeSet<u64>,
    relay: SweepRelay,
    doing: &'static str,
}

impl Leader {
    pub fn new(server: Server, gathered: Gathered, join_by: Instant, deadline: Instant) -> Self {
        let (awaited, turns, open, abandoned) = Default::default();
        let end_by = deadline + Duration::from_secs(1) + LAST_WORDS;
        let relay = SweepRelay::new(gathered.request(), gathered.nodes.len());
        Self { server, gathered, join_by, end_by, awaited, turns, open, abandoned, relay, doing: "its own run" }
    }

    /// Gives the unjudged bundle, and the server through which the members await the verdict.
    pub fn run(mut self) -> (Bundle, Server) {
        self.admit();
        self.gathered.name_members();
        self.listen_until(|leader| leader.is_stopping() || leader.awaited.is_empty());
        self.gathered.leave_out_faulty_nodes();
        self.doing = "the tests across nodes";
        while !self.is_stopping()
            && let Some(trials) = wires::next(self.gathered.request(), &self.gathered.cluster)
        {
            self.start_wire_round(trials);
            self.listen_until(|leader| leader.is_stopping() || leader.awaited.is_empty());
        }
        self.gathered.leave_out_broken_wires();
        while !self.is_stopping()
            && let Some(trials) = plan::next(self.gathered.request(), &self.gathered.cluster)
                .or_else(|| plan::against_baseline(&self.gathered.bundle()))
        {
            self.start_round(trials);
            self.listen_until(|leader| leader.is_stopping() || leader.awaited.is_empty());
        }
        self.conclude();
        self.gathered.total_rank_zeros_rows();
        self.server.send(0, &Order::Save);
        (self.gathered.bundle(), self.server)
    }

    fn admit(&mut self) {
        let missing = |leader: &Self| {
            let members = leader.gathered.cluster.members.iter();
            members.positions(|member| member.presence == Presence::NeverJoined).collect_vec()
        };
        let done = |leader: &Self| match missing(leader).first() {
            None => true,
            // Rank 0 is this very process.
            Some(&first) => leader.is_stopping() || first > 0 && Instant::now() >= leader.join_by,
        };
        let notice_at = Instant::now() + NOTICE_AFTER;
        self.listen_until(|leader| done(leader) || Instant::now() >= notice_at);
        if !done(self) {
            tracing::warn!("waiting until --join-timeout for rank {}", some_of(missing(self)));
            self.listen_until(done);
        }
        self.server.stop_admitting();
    }

    fn is_stopping(&self) -> bool {
        self.gathered.cluster.cut_short.is_some()
    }

    fn stop(&mut self, why: String) {
        self.gathered.cluster.cut_short.get_or_insert(why);
        self.end_by = self.end_by.min(Instant::now() + LAST_WORDS);
        self.open.keys().copied().collect_vec().into_iter().for_each(|group| self.abandon(group));
    }

    fn listen_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            if Instant::now() >= self.end_by {
                return self.stop("--timeout ran out".into());
            }
            self.server.listen(TICK).into_iter().for_each(|event| self.handle(event));
        }
    }

    fn start_wire_round(&mut self, trials: Vec<WireTrial>) {
        let cluster = &mut self.gathered.cluster;
        let groups = wires::FIRST_GROUP + cluster.wires.len() as u64..;
        self.open = groups.zip(&trials).map(|(group, trial)| (group, trial.members.into())).collect();
        tracing::debug!("wire round {}: {} trials", trials[0].round, trials.len());
        let places = wires::assignments(cluster, &trials);
        cluster.wires.extend(trials);
        places.into_iter().for_each(|(member, places)| self.ask(member, &Order::Wires(places)));
    }

    fn start_round(&mut self, trials: Vec<Trial>) {
        if self.gathered.request().sweep.is_some() && self.gathered.cluster.trials.is_empty() {
            self.server.send(0, &self.relay.ranks());
        }
        let places = plan::assignments(self.gathered.request(), &self.gathered.cluster, &trials);
        let cluster = &mut self.gathered.cluster;
        let groups = cluster.trials.len() as u64..;
        self.open = groups.zip(&trials).map(|(group, it)| (group, it.members.iter().copied().collect())).collect();
        tracing::debug!("round {}: {} trials of kind {:?}", trials[0].round, trials.len(), trials[0].kind);
        cluster.trials.extend(trials);
        for (member, places) in places {
            self.ask(member, &Order::Round(places));
        }
    }

    /// A node may show a new fault in its last probe, so the suspects are asked for twice.
    fn conclude(&mut self) {
        self.doing = "the last probe";
        let mut in_full = BTreeSet::new();
        for pass in 0..if self.is_stopping() { 1 } else { 2 } {
            let wanted = self.gathered.wanted_in_full();
            for member in 0..self.gathered.nodes.len() {
                let newly_wanted = wanted.contains(&member) && in_full.insert(member);
                if self.gathered.cluster.members[member].presence == Presence::Joined && (pass == 0 || newly_wanted) {
                    self.ask(member, &Order::Conclude { in_full: newly_wanted, probe: !self.is_stopping() });
                }
            }
            self.listen_until(|leader| leader.awaited.is_empty());
        }
    }

    fn ask(&mut self, member: TaskRank, order: &Order) {
        self.awaited.insert(member);
        self.server.send(member, order);
    }

    fn handle(&mut self, event: ServerEvent) {
        match event {
            ServerEvent::Joined(hello) => self.welcome(hello),
            ServerEvent::Refused(why) => {
                let refusals = &mut self.gathered.cluster.refusals;
                if refusals.len() < MAX_REFUSALS_KEPT && !refusals.contains(&why) {
                    refusals.push(why);
                }
            }
            ServerEvent::Lost(member, how) => {
                self.part_with(member, Presence::Lost { how: how.to_string(), during: self.doing.into() });
            }
            ServerEvent::Reported(member, report) => self.take(member, report),
        }
    }

    /// Tasks on one machine take turns, or each would find the GPUs busy and slow. A sweep's tasks only probe.
    fn welcome(&mut self, Hello { rank, host, boot_id, .. }: Hello) {
        let member = &mut self.gathered.cluster.members[rank];
        member.presence = Presence::Joined;
        member.host.get_or_insert_with(|| host.clone());
        self.awaited.insert(rank);
        let queue = self.turns.entry((host, boot_id)).or_default();
        if self.gathered.request().sweep.is_none() {
            queue.push_back(rank);
        }
        if queue.len() <= 1 {
            self.server.send(rank, &Order::Examine);
        }
    }

    fn end_turn(&mut self, member: TaskRank) {
        let Some(queue) = self.turns.values_mut().find(|queue| queue.contains(&member)) else { return };
        let was_running = queue.front() == Some(&member);
        queue.retain(|&other| other != member);
        if let Some(&next) = queue.front().filter(|_| was_running) {
            self.server.send(next, &Order::Examine);
        }
    }

    fn take(&mut self, member: TaskRank, report: Report) {
        match report {
            Report::UniqueId { group, id } => {
                let others = self.open.get(&group).filter(|open| open.contains(&member)).cloned().unwrap_or_default();
                let order = Order::UniqueId { group, id };
                others.into_iter().filter(|&other| other != member).for_each(|other| self.server.send(other, &order));
            }
            Report::Row(row) => self.relay.add(member, *row).iter().for_each(|whole| self.server.send(0, whole)),
            Report::Ready if self.relay.note_ready(member) => {
                (0..self.gathered.nodes.len()).for_each(|task| self.server.send(task, &Order::Go));
            }
            Report::Ready => {}
            Report::Examined { node, profile, ranks } => {
                self.gathered.nodes[member] = Some(*node);
                self.gathered.cluster.members[member].profile = *profile;
                self.relay.place(member, ranks);
                self.end_turn(member);
                self.answered(member);
            }
            Report::WireResults(all_sent) => {
                all_sent
                    .into_iter()
                    .for_each(|(group, outcome, results)| self.record_wire(group, member, outcome, results));
                self.answered(member);
            }
            Report::Results(all_sent) => {
                all_sent.into_iter().for_each(|(group, sent)| self.record(group, MemberResult { member, ..sent }));
                self.answered(member);
            }
            Report::Evidence(node) => {
                self.gathered.nodes[member] = Some(*node);
                self.awaited.remove(&member);
            }
            Report::Leaving { node, timed_out } => {
                self.gathered.nodes[member] = Some(*node);
                if timed_out {
                    self.stop("--timeout ran out".into());
                }
                self.part_with(member, Presence::Left);
            }
        }
    }

    /// Once the job is stopping, a member stays awaited until it has sent its evidence.
    fn answered(&mut self, member: TaskRank) {
        if !self.is_stopping() {
            self.awaited.remove(&member);
        }
    }

    /// Whether the group is of this round and was still waiting for the member's part.
    fn close(&mut self, group: u64, member: TaskRank) -> bool {
        self.open.get_mut(&group).is_some_and(|open| open.remove(&member))
    }

    fn record_wire(&mut self, group: u64, member: TaskRank, outcome: Outcome, results: Vec<RdmaResult>) {
        let Some(index) = group.checked_sub(wires::FIRST_GROUP).filter(|_| self.close(group, member)) else { return };
        if outcome != Outcome::Finished {
            self.abandon(group);
        }
        let trial = &mut self.gathered.cluster.wires[index as usize];
        trial.outcomes.push((member, outcome));
        trial.results.extend(results);
    }

    fn record(&mut self, group: u64, sent: MemberResult) {
        if group >= wires::FIRST_GROUP || !self.close(group, sent.member) {
            return;
        }
        if went_wrong(&sent.outcome) || sent.results.is_empty() {
            self.abandon(group);
        }
        let by_member = &mut self.gathered.cluster.trials[group as usize].by_member;
        by_member.insert(by_member.partition_point(|known| known.member < sent.member), sent);
    }

    fn abandon(&mut self, group: u64) {
        // The groups of a sweep wait for each other.
        let is_sweep = self.gathered.request().sweep.is_some();
        let groups = if is_sweep { self.open.keys().copied().collect() } else { vec![group] };
        for group in groups.into_iter().filter(|&group| self.abandoned.insert(group)) {
            for &member in self.open.get(&group).into_iter().flatten() {
                self.server.send(member, &Order::Abandon { group });
            }
        }
    }

    fn part_with(&mut self, member: TaskRank, presence: Presence) {
        let known = &mut self.gathered.cluster.members[member].presence;
        if *known != Presence::Joined {
            return;
        }
        *known = presence;
        self.awaited.remove(&member);
        self.end_turn(member);
        let unfinished = self.open.iter().filter(|(_, open)| open.contains(&member)).map(|(&group, _)| group);
        unfinished.collect_vec().into_iter().for_each(|group| self.abandon(group));
        if member == 0 {
            self.stop("rank 0 was stopped".into());
        }
    }
}
