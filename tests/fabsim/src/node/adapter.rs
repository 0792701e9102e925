//! An adapter's addresses, the faults of its cable, and the errors that it counts.

use std::net::Ipv6Addr;
use std::sync::atomic::Ordering::SeqCst;

use super::{Node, Port};
use crate::spec::{BusId, Fault, Kind, NicKind, When, mix};
use crate::sysroot;

/// The share of its speed that a lossy cable keeps.
pub const LOSSY_SPEED: f64 = 0.93;

impl Port {
    pub fn is_roce(&self) -> bool {
        self.nic.kind == NicKind::Roce
    }
}

impl Node {
    /// The ports that libibverbs lists.
    pub fn verbs_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(|port| port.nic.kind != NicKind::Slingshot && !self.has(Kind::NoVerbs))
    }

    pub fn guid(&self, port: &Port) -> u64 {
        mix(&[self.host.into(), port.nic.bus.number()])
    }

    /// The same for all the functions of a card.
    pub fn card_guid(&self, port: &Port) -> u64 {
        mix(&[self.host.into(), BusId { function: 0, ..port.nic.bus }.number()])
    }

    pub fn firmware(&self, port: &Port) -> &str {
        let other = self.faults(Kind::Firmware).find(|fault| fault.names_nic(port.nic.wire()));
        other.and_then(|fault| fault.version.as_deref()).unwrap_or("28.43.2026")
    }

    /// Ethernet has none, and LID 1 is the subnet manager's.
    pub fn lid(&self, port: &Port) -> u16 {
        const UNICAST_LIDS: usize = 0xbffe;
        match port.is_roce() {
            true => 0,
            false if !port.up => 0xffff,
            false => 2 + ((usize::from(self.host) * self.ports.len() + port.index) % UNICAST_LIDS) as u16,
        }
    }

    /// The filled entries of the port's table, with their types as sysfs names them.
    pub fn gids(&self, port: &Port) -> Vec<(Ipv6Addr, &'static str)> {
        let link_local = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(self.guid(port)));
        if !port.is_roce() {
            return vec![(link_local, "IB/RoCE v1")];
        }
        let interfaces = self.interfaces().into_iter().filter(|interface| interface.pci == Some(port.pci));
        let addresses = [link_local].into_iter().chain(interfaces.map(|own| own.address.to_ipv6_mapped()));
        addresses.flat_map(|gid| [(gid, "IB/RoCE v1"), (gid, "RoCE v2")]).collect()
    }

    /// The PCI function through which the adapter reaches a GPU directly.
    pub fn data_direct(&self, port: &Port) -> Option<usize> {
        let mut functions = self.machine.pci.iter().flat_map(|group| &group.data_direct);
        let function = functions.find(|function| function.nic == port.nic.name)?;
        self.pci.iter().position(|device| device.id == function.bus)
    }

    pub fn port_has_gpudirect(&self, port: &Port) -> bool {
        self.has_gpudirect() && !self.faults(Kind::NoGdr).any(|fault| fault.hits_nic(&port.nic.name))
    }

    /// A fault is in the wire, whichever of its functions it names.
    pub fn names_wire(&self, fault: &Fault, port: &Port) -> bool {
        self.ports.iter().any(|other| other.nic.wire() == port.nic.wire() && fault.names_nic(&other.nic.name))
    }

    pub fn wire_has(&self, port: &Port, kind: Kind) -> bool {
        self.wire_has_at(port, kind, When::During)
    }

    pub fn wire_has_at(&self, port: &Port, kind: Kind, when: When) -> bool {
        let mut faults = self.faults_in_force(kind).filter(|(_, fault)| fault.when() == when);
        faults.any(|(_, fault)| fault.nics.is_none() || self.names_wire(fault, port))
    }

    /// Counts what went over the port's cable.
    pub fn note_packets(&self, port: &Port, sent_bytes: u64, received_bytes: u64) {
        self.shared.ports[port.index].sent_bytes.fetch_add(sent_bytes, SeqCst);
        self.shared.ports[port.index].received_bytes.fetch_add(received_bytes, SeqCst);
    }

    /// Counts traffic of a lossy connection: what the port requested, and what it answered.
    pub fn note_losses(&self, port: &Port, requested_bytes: u64, answered_bytes: u64) {
        let counters = &self.shared.ports[port.index];
        counters.lossy_bytes_requested.fetch_add(requested_bytes, SeqCst);
        counters.lossy_bytes_answered.fetch_add(answered_bytes, SeqCst);
        // The launcher removes the files once the command has ended, and a late write then has no reader.
        let _ = sysroot::refresh_transport_errors(self, port);
    }

    /// Counts a request whose retries ran out.
    pub fn note_timeout(&self, port: &Port) {
        self.shared.ports[port.index].timeouts.fetch_add(1, SeqCst);
        let _ = sysroot::refresh_transport_errors(self, port);
    }
}
