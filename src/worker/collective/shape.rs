//! Where a collective's data lies, and what each piece of its result must hold.

use std::ops::Range;

use itertools::Itertools;

use crate::model::{Collective, CollectiveJob, Operation, Rank};

/// One call at one size, as one rank sees it. All places are bytes from the start of the call's part of a buffer.
pub struct Shape {
    pub operation: Operation,
    pub in_place: bool,
    /// The bytes that go with the count that NCCL is given.
    pub piece: u64,
    /// The room that the call takes in each buffer, which is the same on all ranks.
    pub total: u64,
    pub input: Range<u64>,
    pub output: Range<u64>,
    /// How the call is made of sends and receives, where NCCL has no function for it. Each step is a group.
    pub steps: Vec<Step>,
    pub expected: Vec<Expected>,
}

#[derive(Default)]
pub struct Step {
    pub sends: Vec<(Rank, Range<u64>)>,
    pub receives: Vec<(Rank, Range<u64>)>,
}

/// A piece of the result. It holds `from`'s input, or the reduction of all, as that stood at `source`.
#[derive(Debug, Clone, PartialEq)]
pub struct Expected {
    pub place: Range<u64>,
    pub from: Option<Rank>,
    pub source: u64,
}

impl Shape {
    pub fn new(job: &CollectiveJob, operation: Operation, (bytes, in_place): (u64, bool), Rank(me): Rank) -> Self {
        let (ranks, root) = (job.ranks(), operation.root.unwrap_or(0));
        let piece = operation.piece_bytes(bytes, ranks);
        let (sent, received) = operation.collective.pieces(ranks);
        let total = piece * sent.max(received);
        let nth = |rank: u32| u64::from(rank) * piece..u64::from(rank + 1) * piece;
        let place = |pieces, rank| if in_place && pieces * piece < total { nth(rank) } else { 0..pieces * piece };
        let (input, output) = (place(sent, me), place(received, me));
        let whole = |from: Option<u32>, source| vec![Expected { place: output.clone(), from: from.map(Rank), source }];
        let from_each = |source: &dyn Fn(u32) -> u64| {
            (0..ranks).map(|peer| Expected { place: nth(peer), from: Some(Rank(peer)), source: source(peer) }).collect()
        };
        let (next, previous) = ((me + 1) % ranks, (me + ranks - 1) % ranks);
        let expected = match operation.collective {
            Collective::Alltoallv => return Self::uneven(job, operation, in_place, piece, me),
            Collective::Reduce | Collective::Gather if me != root => Vec::new(),
            Collective::AllReduce | Collective::Reduce => whole(None, 0),
            Collective::ReduceScatter => whole(None, nth(me).start),
            Collective::Broadcast => whole(Some(root), 0),
            Collective::Scatter => whole(Some(root), nth(me).start),
            Collective::AllGather | Collective::Gather | Collective::Hypercube => {
                from_each(&|peer| place(1, peer).start)
            }
            Collective::Alltoall => from_each(&|_| nth(me).start),
            Collective::Sendrecv | Collective::Unknown => whole(Some(previous), 0),
        };
        let only = |peer: u32, place: &Range<u64>| vec![(Rank(peer), place.clone())];
        let everyone = |wanted: bool| (0..ranks).filter(|_| wanted).map(|peer| (Rank(peer), nth(peer))).collect();
        let steps = match operation.collective {
            Collective::Alltoall => vec![Step { sends: everyone(true), receives: everyone(true) }],
            Collective::Gather => vec![Step { sends: only(root, &input), receives: everyone(me == root) }],
            Collective::Scatter => vec![Step { sends: everyone(me == root), receives: only(root, &output) }],
            Collective::Hypercube => {
                // Each step swaps all that a rank holds with its neighbour in one more dimension.
                let held = |rank: u32, width: u32| nth(rank & !(width - 1)).start..nth(rank | (width - 1)).end;
                let step = |width: u32| Step {
                    sends: only(me ^ width, &held(me, width)),
                    receives: only(me ^ width, &held(me ^ width, width)),
                };
                (0..ranks.ilog2()).map(|dimension| step(1 << dimension)).collect()
            }
            _ => vec![Step { sends: only(next, &input), receives: only(previous, &output) }],
        };
        Self { operation, in_place, piece, total, input, output, steps, expected }
    }

    fn uneven(job: &CollectiveJob, operation: Operation, in_place: bool, piece: u64, me: u32) -> Self {
        let (ranks, shares) = (job.ranks(), &job.method.shares);
        let bytes = |from, to| shares.bytes(from, to, ranks, piece);
        let packed = |size: &dyn Fn(u32) -> u64| {
            let place = |end: &mut u64, peer| Some((Rank(peer), std::mem::replace(end, *end + size(peer))..*end));
            (0..ranks).scan(0, place).filter(|(_, place)| !place.is_empty()).collect_vec()
        };
        let (sends, receives) = (packed(&|to| bytes(me, to)), packed(&|from| bytes(from, me)));
        let expect = |(from, place): &(Rank, Range<u64>)| Expected {
            place: place.clone(),
            from: Some(*from),
            source: (0..me).map(|to| bytes(from.0, to)).sum(),
        };
        let (expected, total) = (receives.iter().map(expect).collect(), shares.largest(ranks, piece));
        let piece = if shares.matrix.is_empty() { piece } else { 0 };
        let steps = vec![Step { sends, receives }];
        Self { operation, in_place, piece, total, input: 0..total, output: 0..total, steps, expected }
    }

    /// NCCL does not define the result of exchanging in place.
    pub fn is_checkable(&self) -> bool {
        let collective = self.operation.collective;
        !self.in_place || !collective.is_pairwise() || collective == Collective::Hypercube
    }

    /// What so many calls leave behind, each in its own part of the buffers. Pieces that continue each other are joined.
    pub fn expected_of(&self, calls: u64) -> impl Iterator<Item = Expected> {
        let shifted = |(call, it): (u64, &Expected)| {
            let shift = call * self.total;
            Expected { place: it.place.start + shift..it.place.end + shift, from: it.from, source: it.source + shift }
        };
        (0..calls).cartesian_product(&self.expected).map(shifted).coalesce(|a, b| {
            let continues = a.from == b.from && a.place.end == b.place.start;
            match continues && a.source + (a.place.end - a.place.start) == b.source {
                true => Ok(Expected { place: a.place.start..b.place.end, ..a }),
                false => Err((a, b)),
            }
        })
    }
}
