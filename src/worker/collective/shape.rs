//! Where a collective's data lies, and what each piece of its result must hold.

use crate::model::{Collective, Operation, Rank};
use crate::sys::cuda::Region;

/// One call at one size, as one rank sees it.
#[derive(Clone, Copy)]
pub struct Shape {
    pub operation: Operation,
    pub in_place: bool,
    /// The bytes that go with the count that NCCL is given.
    pub piece: u64,
    pub rank: Rank,
    pub ranks: u32,
}

/// A piece of the result: `from`'s input, or the reduction of all, from position `first` on.
#[derive(Debug, PartialEq)]
pub struct Expected {
    pub offset: u64,
    pub from: Option<Rank>,
    pub first: u64,
}

impl Shape {
    pub fn total(self) -> u64 {
        let (sent, received) = self.operation.collective.pieces(self.ranks);
        self.piece * sent.max(received)
    }

    /// The send and receive regions of the `call`th call. Calls move along the buffers, so that they do not time a cache.
    pub fn regions<'a>(self, send: Region<'a>, receive: Region<'a>, call: u32) -> (Region<'a>, Region<'a>) {
        let (sent, received) = self.operation.collective.pieces(self.ranks);
        let total = self.total();
        let shift = u64::from(call) % (receive.bytes() / total.max(1)) * total;
        let own_piece = |pieces: u64| {
            if self.in_place && pieces * self.piece < total { u64::from(self.rank.0) * self.piece } else { 0 }
        };
        let source = if self.in_place { receive } else { send };
        let send = source.part(shift + own_piece(sent), sent * self.piece);
        (send, receive.part(shift + own_piece(received), received * self.piece))
    }

    /// NCCL does not define the result of exchanging in place.
    pub fn is_checkable(self) -> bool {
        !(self.in_place && matches!(self.operation.collective, Collective::Alltoall | Collective::Sendrecv))
    }

    pub fn expected(self) -> Vec<Expected> {
        let (me, root) = (self.rank.0, self.operation.root.unwrap_or(0));
        let my_position = u64::from(me) * (self.piece / self.operation.data_type.bytes());
        let whole = |from: Option<u32>, first| vec![Expected { offset: 0, from: from.map(Rank), first }];
        let from_each = |first| {
            (0..self.ranks)
                .map(|peer| Expected { offset: u64::from(peer) * self.piece, from: Some(Rank(peer)), first })
                .collect()
        };
        match self.operation.collective {
            Collective::Reduce | Collective::Gather if me != root => Vec::new(),
            Collective::AllReduce | Collective::Reduce => whole(None, 0),
            Collective::ReduceScatter => whole(None, my_position),
            Collective::Broadcast => whole(Some(root), 0),
            Collective::Scatter => whole(Some(root), my_position),
            Collective::AllGather | Collective::Gather => from_each(0),
            Collective::Alltoall => from_each(my_position),
            Collective::Sendrecv | Collective::Unknown => whole(Some((me + self.ranks - 1) % self.ranks), 0),
        }
    }
}
