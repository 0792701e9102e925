//! What a bad cable does to a launch.

use super::comm::Comm;
use super::plan::{Plan, Transport};
use super::{REMOTE_ERROR, log};
use crate::ffi::Code;
use crate::node::Port;
use crate::process::node;
use crate::spec::{Gpus, Kind};

/// The ports through which the traffic of `gpus` leaves the node.
pub fn ports(plan: &Plan, gpus: Gpus) -> impl Iterator<Item = &'static Port> {
    let uses_network = plan.uses(Transport::Net);
    plan.exits.iter().filter(move |(gpu, _)| uses_network && gpus.has(*gpu)).filter_map(|(_, rail)| match rail.port {
        None => node().ports.iter().find(|port| Some(port.pci) == plan.network.interface.pci),
        port => port,
    })
}

/// One of those whose cable does not carry full-sized packets.
pub fn dead_port(plan: &Plan, gpus: Gpus) -> Option<&'static Port> {
    let kinds = [Kind::BlackHole, Kind::SmallSwitchMtu].into_iter();
    kinds.filter(|&kind| node().has(kind)).find_map(|kind| ports(plan, gpus).find(|port| node().wire_has(port, kind)))
}

/// Reports that the retries on `port` ran out.
pub fn give_up(port: &Port) -> Code {
    node().note_timeout(port);
    let text =
        format!("NET/IB: Got completion with status=12 opcode=0 len=0 vendor err 129 (Send) hca {}", port.nic.name);
    log::fail(REMOTE_ERROR, "transport/net_ib.cc:2453", text)
}

/// Those that lose packets, with a bit for each port's index.
pub fn lossy_ports(plan: &Plan, gpus: Gpus) -> u64 {
    if !node().has(Kind::PacketLoss) {
        return 0;
    }
    let lossy = ports(plan, gpus).filter(|port| node().wire_has(port, Kind::PacketLoss));
    lossy.fold(0, |bits, port| bits | 1 << port.index)
}

pub fn count_packets(comm: &Comm, bytes: u64) {
    ports(&comm.plan, Gpus::of([comm.gpu()])).for_each(|port| node().note_packets(port, bytes, bytes));
}

/// `hosts` has each partner's node and its `lossy_ports`. A rail sends to the next node and receives from the one before.
pub fn count_losses(comm: &Comm, hosts: impl Iterator<Item = (u16, u64)> + Clone, bytes: u64) {
    if hosts.clone().all(|(_, lossy)| lossy == 0) {
        return;
    }
    let mut ring: Vec<_> = hosts.collect();
    ring.sort_unstable();
    ring.dedup_by_key(|(host, _)| *host);
    let own = ring.partition_point(|(host, _)| *host < node().host);
    let [sending, receiving] = [1, ring.len() - 1].map(|step| ring[own].1 | ring[(own + step) % ring.len()].1);
    for port in ports(&comm.plan, Gpus::of([comm.gpu()])).filter(|port| (sending | receiving) >> port.index & 1 == 1) {
        node().note_losses(port, bytes * (sending >> port.index & 1), bytes * (receiving >> port.index & 1));
    }
}
