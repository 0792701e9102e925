//! Which of the node's faults reach a launch, and what they do to it.

use super::cables;
use super::comm::{Comm, State, step};
use super::operation::Operation;
use super::plan::Transport;
use super::timing::Cost;
use crate::node::{LOSSY_SPEED, Slowdown};
use crate::process::{Step, kill_node, node};
use crate::sim::{Delay, Picoseconds, seconds};
use crate::spec::{Fault, Gpus, Kind, Path, Stage};

/// Numbers the calls of a launch, counts them for `every`, and notes which faults are confined to other calls.
pub fn select(state: &mut State, operations: &mut [Operation]) {
    for (own, call) in operations.iter_mut().filter(|own| !own.shape.function.is_pairwise()).zip(1..) {
        own.call = call;
    }
    for (index, fault) in node().scenario.faults.iter().enumerate().filter(|(_, fault)| fault.is_for_some_calls()) {
        let mut is_due = || {
            state.matched[index] += 1;
            state.matched[index].is_multiple_of(fault.every.unwrap_or(1))
        };
        let mut exchange_is_due = None;
        for own in operations.iter_mut() {
            let is_hit = fault.matches(own.way, own.call == 0)
                && if own.call == 0 { *exchange_is_due.get_or_insert_with(&mut is_due) } else { is_due() };
            own.spared_by |= u32::from(!is_hit) << index;
        }
    }
}

/// The faults that spare all of a launch's operations.
pub fn spared_by(operations: &[Operation]) -> u32 {
    operations.iter().fold(u32::MAX, |bits, own| bits & own.spared_by)
}

/// The hardware that a launch uses, as this node sees it.
pub struct Exposure<'a> {
    comm: &'a Comm,
    /// Those of this node that take part.
    pub gpus: Gpus,
    /// Whether NVLink, or the network, leads from this rank to a partner on another host.
    on_remote_nvlink: bool,
    pub on_network: bool,
}

impl<'a> Exposure<'a> {
    pub fn new(comm: &'a Comm, partners: impl Iterator<Item = usize> + Clone) -> Self {
        let (own, members) = (comm.members[comm.rank], partners.map(|rank| &comm.members[rank]));
        let remote = members.clone().filter(|other| other.host_id != own.host_id);
        let uses =
            |transport| remote.clone().any(|other| comm.plan.transport(own.gpu, other, own.host_id) == transport);
        let (on_remote_nvlink, on_network) = (uses(Transport::Nvlink), uses(Transport::Net));
        let gpus = Gpus::of(members.filter(|member| member.node == own.node).map(|member| member.gpu));
        Self { comm, gpus, on_remote_nvlink, on_network }
    }

    /// Whether a fault with a `path` or `nics` lies on the way of the launch's `gpus`.
    fn is_hit(&self, fault: &Fault, gpus: Gpus) -> bool {
        let plan = &self.comm.plan;
        let is_named = cables::ports(plan, gpus).any(|port| node().names_wire(fault, port));
        let on_network = is_named || (plan.uses(Transport::Net) && fault.hits(gpus));
        match fault.path {
            Some(Path::Host | Path::Memory | Path::Compute) => false,
            Some(Path::Peer) => fault.kind == Kind::Slow && (gpus.count() > 1 || plan.is_mnnvl) && fault.hits(gpus),
            Some(Path::RemoteNvlink) => self.on_remote_nvlink && fault.hits(gpus),
            // Where NVLink joins the nodes, it is their network.
            Some(Path::Net) => on_network || (plan.is_mnnvl && fault.hits(gpus)),
            Some(Path::Nic) => on_network,
            Some(Path::Collective) | None => on_network || fault.hits(gpus),
        }
    }

    /// May also crash, or take the node down.
    pub fn hangs(&self, spared_by: u32) -> bool {
        let (node, comm) = (node(), self.comm);
        if node.has(Kind::Dies) && comm.members.iter().any(|member| member.node != node.host) {
            kill_node(node);
        }
        let whole = Step { spared_by, ..step(Stage::Collective, &comm.members, comm.rank) };
        let on_nics = |(index, fault): (usize, &Fault)| {
            let applies = spared_by >> index & 1 == 0 && fault.nics.is_some() && fault.stage == Some(Stage::Collective);
            applies && self.is_hit(fault, whole.gpus)
        };
        node.is_wedged(whole.gpus) || whole.hangs() || node.faults_in_force(Kind::Hang).any(on_nics)
    }

    /// The calls that come out wrong.
    pub fn spoilt(&self, operations: &[Operation]) -> Vec<usize> {
        let faults = node().faults_in_force(Kind::Corrupt).filter(|(_, fault)| self.is_hit(fault, self.gpus));
        let faults = faults.fold(0, |bits, (index, _)| bits | 1 << index);
        operations.iter().filter(|own| faults & !own.spared_by != 0).map(|own| own.call).collect()
    }

    /// What is left of a healthy launch's `cost`, and what the faults with `times` would add.
    pub fn duration(&self, cost: Cost, spared_by: u32, noise: f64) -> (Picoseconds, Vec<Delay>) {
        let node = node();
        let slowdowns = node.slowdowns().filter(|slow| spared_by >> slow.index & 1 == 0);
        let slowdowns = slowdowns.filter(|slow| self.is_hit(slow.fault, self.gpus));
        let (passing, lasting): (Vec<_>, Vec<_>) = slowdowns.partition(|slow| slow.fault.times.is_some());
        let slowed = |cost: Cost, slow: &Slowdown| cost.slowed(slow.fault.path, slow.fault.only, slow.factor);
        let cost = cost.slowed(None, None, node.share_left(self.gpus) / noise);
        let is_lossy = cables::lossy_ports(&self.comm.plan, self.gpus) != 0;
        let cost = if is_lossy { cost.slowed(Some(Path::Net), None, LOSSY_SPEED) } else { cost };
        let cost = lasting.iter().fold(cost, slowed);
        let delays = passing.iter().map(|slow| {
            let time = seconds(slowed(cost, slow).seconds()) as i64 - seconds(cost.seconds()) as i64;
            Delay { fault: slow.index, in_collective: true, time }
        });
        (seconds(cost.seconds()), delays.collect())
    }
}
