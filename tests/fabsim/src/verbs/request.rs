//! What the two adapters make of a request: the memory that it names, or the error that it ends with.

use super::Pair;
use super::abi::{self, LOCAL_WRITE, Outcome, REMOTE_READ, REMOTE_WRITE, Segment, WorkRequest};
use super::directory::{self, RegionRecord};
use super::path::{Connection, End};
use super::transfer::{Side, Transfer};
use crate::process::node;
use crate::spec::Kind;

/// The payload that a switch with an MTU of 1500 still passes.
const SMALL_PACKET_BYTES: u64 = 1024;

impl RegionRecord {
    /// Where the range really is, if the region covers it and allows `access` to that domain.
    fn admit(&self, domain: usize, iova: u64, bytes: u64, access: u32) -> Option<u64> {
        let offset = iova.checked_sub(self.iova)?;
        let fits = offset.checked_add(bytes)? <= self.bytes;
        (fits && self.domain == domain && self.access & access == access).then(|| self.address + offset)
    }
}

fn require(condition: bool, otherwise: Outcome) -> Result<(), Outcome> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn is_blocked(end: End, region: &RegionRecord) -> bool {
    let mut faults = end.node.faults(Kind::GdrBlocked);
    region.gpu.count() > 0 && faults.any(|fault| fault.hits(region.gpu) || fault.names_nic(&end.port.nic.name))
}

/// Checks the request in the order in which its packets meet the obstacles.
pub fn examine(pair: &Pair, request: &WorkRequest, segment: &Segment, is_read: bool) -> Result<Transfer, Outcome> {
    let (own, bytes, near_end) = (&pair.record, u64::from(segment.bytes), End { node: node(), port: pair.port });
    require(own.state != abi::ERROR, Outcome::Flushed)?;
    require(segment.bytes <= abi::LONGEST_MESSAGE, Outcome::LocalLength)?;
    let side = |process, region: Option<RegionRecord>, domain, iova, access| {
        let region = region?;
        Some(Side { process, region, address: region.admit(domain, iova, bytes, access)? })
    };
    let (process, access) = (directory::own(), if is_read { LOCAL_WRITE } else { 0 });
    let near = side(process, process.region(segment.key, false), own.domain, segment.address, access);
    let near = near.filter(|near| !is_blocked(near_end, &near.region)).ok_or(Outcome::LocalProtection)?;

    let process = directory::owner_of(own.far_number).filter(|_| own.reaches).ok_or(Outcome::RetriesExceeded)?;
    let other = process.pair(own.far_number).ok_or(Outcome::RetriesExceeded)?;
    let is_listening = [abi::READY_TO_RECEIVE, abi::READY_TO_SEND].contains(&other.state);
    let answers = is_listening && other.reaches && other.far_number == own.number && other.receive_psn == own.send_psn;
    require(answers, Outcome::RetriesExceeded)?;
    let far_end = End { node: process.node, port: &process.node.ports[other.port] };
    let connection = Connection([near_end, far_end]);
    let is_too_long = bytes.min(128 << own.mtu) > SMALL_PACKET_BYTES && connection.cable_has(Kind::SmallSwitchMtu);
    require(!is_too_long && !connection.cable_has(Kind::BlackHole), Outcome::RetriesExceeded)?;

    require(other.mtu == own.mtu && (!is_read || other.reads_in > 0), Outcome::InvalidRequest)?;
    let access = if is_read { REMOTE_READ } else { REMOTE_WRITE };
    let far = side(process, process.region(request.remote_key, true), other.domain, request.remote_address, access);
    let far = far.filter(|_| other.access & access != 0).ok_or(Outcome::RemoteAccess)?;
    require(!is_blocked(far_end, &far.region), Outcome::LocalProtection)?;
    Ok(Transfer { connection, near, far, bytes, is_read })
}
