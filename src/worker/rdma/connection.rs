//! One end of a connection, and how it addresses the other as NCCL would.

use std::rc::Rc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::adapter::{Adapter, routable_lid};
use super::{Step, Work, announce, during};
use crate::model::{BusId, Phase, Port, RdmaStep};
use crate::sys::verbs::{Address, CompletionQueue, PortInfo, QueuePair};

/// One queue pair does not fill a port of 400 Gb/s, and four do.
const DATA_PAIRS: usize = 4;
/// A dead path shows after 3.8 s, where NCCL's value of 20 takes 30 s.
const SMALL_TIMEOUT: u8 = 17;
/// Large transfers queue behind each other, so they get twice as long.
const DATA_TIMEOUT: u8 = 18;

/// What the other end must know of this one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Details {
    lid: u16,
    gid: [u8; 16],
    mtu_bytes: u32,
    pairs: [u32; DATA_PAIRS + 1],
}

pub struct End {
    pub details: Details,
    pub completions: Rc<CompletionQueue>,
    pub data_pairs: Vec<QueuePair>,
    /// For small writes only, so that it still works after a large one has failed.
    pub small_pair: QueuePair,
    /// The smaller of the two ends', once they are connected.
    pub mtu_bytes: u32,
    pub data_direct: Option<BusId>,
    port: Port,
    info: PortInfo,
    gid_index: u8,
}

impl End {
    pub fn new(adapter: &Adapter, Work { job, channel }: Work) -> Step<Self> {
        let Adapter { info, gid, gid_index, data_direct, .. } = *adapter;
        let port = adapter.options.port.clone();
        announce(channel, "ibv_create_qp", Phase::Startup, &port);
        let completions = CompletionQueue::new(&adapter.device).map_err(during(RdmaStep::Open))?;
        let pair = || QueuePair::new(&completions, info, &job.options).map_err(during(RdmaStep::Open));
        let (data_pairs, small_pair): (Vec<_>, _) = ((0..DATA_PAIRS).map(|_| pair()).try_collect()?, pair()?);
        let pairs = std::array::from_fn(|index| data_pairs.get(index).unwrap_or(&small_pair).number());
        let (lid, mtu_bytes) = (info.lid, info.mtu_bytes);
        let details = Details { lid, gid, mtu_bytes, pairs };
        Ok(Self { details, completions, data_pairs, small_pair, mtu_bytes, data_direct, port, info, gid_index })
    }

    pub fn connect(&mut self, other: &Details, Work { job, channel }: Work) -> Step<()> {
        announce(channel, "ibv_modify_qp", Phase::Startup, &self.port);
        let address = address(self.info, &self.details.gid, self.gid_index, other);
        self.mtu_bytes = address.mtu_bytes;
        let own = self.data_pairs.iter().map(|pair| (pair, DATA_TIMEOUT)).chain([(&self.small_pair, SMALL_TIMEOUT)]);
        let connect =
            |((own, timeout), other): ((&QueuePair, _), _)| own.connect(other, address, timeout, &job.options);
        own.zip(other.pairs).try_for_each(connect).map_err(during(RdmaStep::Connect))
    }
}

/// RoCE always has a global route. InfiniBand has one between subnets, or where the port demands it.
fn address(own: PortInfo, own_gid: &[u8; 16], gid_index: u8, other: &Details) -> Address {
    let other_subnet = !own.is_ethernet && own_gid[6..8] != other.gid[6..8];
    Address {
        lid: Some(routable_lid(&other.gid)).filter(|&lid| other_subnet && lid != 0).unwrap_or(other.lid),
        gids: (own.is_ethernet || other_subnet || own.needs_global_route).then_some((other.gid, gid_index)),
        mtu_bytes: own.mtu_bytes.min(other.mtu_bytes),
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    #[test]
    fn infiniband_needs_a_global_route_only_between_subnets_or_on_demand() {
        let gid = |text: &str| text.parse::<Ipv6Addr>().unwrap().octets();
        let port = PortInfo {
            number: 1,
            is_ethernet: false,
            needs_global_route: false,
            lid: 1,
            mtu_bytes: 4096,
            gid_count: 2,
        };
        for (own, theirs, lid, global) in [
            (port, "fe80::2", 2, false),
            (port, "fec0:0:77:5::2", 0x77, true),
            (port, "fec0:0:0:5::2", 2, true),
            (PortInfo { needs_global_route: true, ..port }, "fe80::2", 2, true),
            (PortInfo { is_ethernet: true, ..port }, "fd00:0:77:5::2", 2, true),
        ] {
            let other = Details { lid: 2, gid: gid(theirs), mtu_bytes: 1024, ..Details::default() };
            let expected = Address { lid, gids: global.then_some((other.gid, 1)), mtu_bytes: 1024 };
            assert_eq!(address(own, &gid("fe80::1"), 1, &other), expected, "{theirs}");
        }
    }
}
