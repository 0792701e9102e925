//! A queue pair's way from RESET to RTS.

use std::ffi::c_int;
use std::net::Ipv6Addr;

use super::abi::{ERROR, INIT, PairAttributes, READY_TO_RECEIVE, READY_TO_SEND, RESET};
use super::path::End;
use super::*;
use crate::process::node;

/// The bits of the attribute mask.
const STATE: u32 = 1 << 0;
const CURRENT_STATE: u32 = 1 << 1;
const ACCESS: u32 = 1 << 3;
const PKEY_INDEX: u32 = 1 << 4;
const PORT: u32 = 1 << 5;
const ADDRESS: u32 = 1 << 7;
const MTU: u32 = 1 << 8;
const TIMEOUT: u32 = 1 << 9;
const RETRIES: u32 = 1 << 10;
const RNR_RETRIES: u32 = 1 << 11;
const RECEIVE_PSN: u32 = 1 << 12;
const READS_OUT: u32 = 1 << 13;
const RNR_TIMER: u32 = 1 << 15;
const SEND_PSN: u32 = 1 << 16;
const READS_IN: u32 = 1 << 17;
const FAR_NUMBER: u32 = 1 << 20;

const MOST_READS: u8 = 16;
const PSN_BITS: u32 = (1 << 24) - 1;
/// How long the kernel looks for a neighbour that does not answer.
const RESOLUTION_SECONDS: f64 = 1.0;

/// The attributes that a change of state needs, and those that it may have.
fn attributes_of(from: u32, to: u32) -> Option<(u32, u32)> {
    match (from, to) {
        (_, RESET) | (INIT.., ERROR) => Some((0, 0)),
        (RESET, INIT) => Some((PKEY_INDEX | PORT | ACCESS, 0)),
        (INIT, READY_TO_RECEIVE) => {
            Some((ADDRESS | MTU | FAR_NUMBER | RECEIVE_PSN | READS_IN | RNR_TIMER, ACCESS | PKEY_INDEX))
        }
        (READY_TO_RECEIVE, READY_TO_SEND) => {
            Some((TIMEOUT | RETRIES | RNR_RETRIES | SEND_PSN | READS_OUT, CURRENT_STATE | ACCESS | RNR_TIMER))
        }
        _ => None,
    }
}

pub extern "C" fn ibv_modify_qp(handle: Handle, new: Option<&PairAttributes>, mask: u32) -> c_int {
    let (mut verbs, call) = (verbs(), "ibv_modify_qp");
    let pair = verbs.pairs.get(handle, call);
    let Some(new) = new.filter(|_| mask & STATE != 0) else { reject("ibv_modify_qp without a new state") };
    let (from, to) = (pair.record.state, new.state);
    let Some((needed, optional)) = attributes_of(from, to) else {
        reject(format_args!("{call}: a queue pair cannot go from state {from} to state {to}"));
    };
    let (missing, spare) = (needed & !mask, mask & !(STATE | needed | optional));
    if missing | spare != 0 {
        reject(format_args!("{call}: the mask for state {to} lacks {missing:#x} and has {spare:#x} too much"));
    }
    spend(COMMAND_SECONDS);
    if let Err(error) = pair.modify(new, mask) {
        return fail(error);
    }
    pair.enter(to);
    // SAFETY: the handle is the address of this struct, which is never freed.
    unsafe { (*(handle as *mut abi::Pair)).state = to };
    match to {
        RESET => verbs.discard_requests(handle, call),
        ERROR => verbs.timelines.values_mut().for_each(|timeline| timeline.flush(handle)),
        _ => {}
    }
    0
}

fn valid(condition: bool) -> Result<(), c_int> {
    if condition { Ok(()) } else { Err(libc::EINVAL) }
}

impl Pair {
    pub(super) fn enter(&mut self, state: u32) {
        self.record.state = state;
        directory::publish_pair(self.record.number, self.record);
    }

    fn modify(&mut self, new: &PairAttributes, mask: u32) -> Result<(), c_int> {
        valid(mask & PORT == 0 || new.port == 1)?;
        valid(mask & PKEY_INDEX == 0 || new.pkey_index < device::pkey_table_length(self.port))?;
        if new.state == READY_TO_RECEIVE {
            valid((1..=abi::MTU_4096).contains(&new.mtu) && new.reads_in <= MOST_READS && new.address.port == 1)?;
            self.record = PairRecord {
                reaches: resolve(self.port, &new.address, new.far_number)?,
                mtu: new.mtu,
                far_number: new.far_number,
                receive_psn: new.receive_psn & PSN_BITS,
                reads_in: new.reads_in,
                ..self.record
            };
        } else if new.state == READY_TO_SEND {
            valid(new.reads_out <= MOST_READS)?;
            if !(1..32).contains(&new.timeout) || new.retries.max(new.rnr_retries) > 7 {
                reject("ibv_modify_qp: the timeout must be 1 to 31, since 0 waits for ever, and retries at most 7");
            }
            (self.record.send_psn, self.reads_out) = (new.send_psn & PSN_BITS, new.reads_out);
            self.retry_seconds = 4.096e-6 * f64::from(1u32 << new.timeout) * f64::from(new.retries + 1);
        }
        if mask & ACCESS != 0 {
            self.record.access = new.access;
        }
        Ok(())
    }
}

/// Says whether packets to `address` get to the queue pair `far_number`. Only Ethernet looks for the far port now.
fn resolve(port: &'static Port, address: &abi::Address, far_number: u32) -> Result<bool, c_int> {
    let (own, gid, is_global) = (End { node: node(), port }, Ipv6Addr::from(address.gid), address.is_global != 0);
    if port.is_roce() && (!is_global || address.hop_limit == 0) {
        reject("ibv_modify_qp: RoCE needs a global route header with a hop limit");
    }
    if is_global {
        valid(c_int::from(address.source_gid_index) < device::gid_table_length(port))?;
        let (source, _) = *node().gids(port).get(usize::from(address.source_gid_index)).ok_or(libc::ENODATA)?;
        valid(source.to_ipv4_mapped().is_some() == gid.to_ipv4_mapped().is_some())?;
    }
    if port.is_roce() && !port.up {
        return Err(libc::ENETUNREACH);
    }
    // A process that has gone leaves its node's ports as they are, so only a request finds out.
    let Some(far) = directory::owner_of(far_number) else { return Ok(false) };
    let is_addressed = |other: &&Port| {
        (port.is_roce() || far.node.lid(other) == address.lid)
            && (!is_global || far.node.gids(other).iter().any(|(known, _)| *known == gid))
    };
    let found = far.node.ports.iter().find(is_addressed).filter(|&port| own.leads_to(End { node: far.node, port }));
    if port.is_roce() && found.is_none() {
        spend(RESOLUTION_SECONDS);
        return Err(libc::ETIMEDOUT);
    }
    Ok(found.zip(far.pair(far_number)).is_some_and(|(port, pair)| port.index == pair.port))
}
