//! One NCCL call: the memory that it touches, and what it makes of the ranks' inputs.

use super::comm::Comm;
use crate::process::reject;
use crate::sim::contents::{self, MEANINGLESS, Run, element_bytes};
use crate::sim::memory::{Access, Actor, Memory, Mode};
use crate::spec::Way;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    Send,
    Recv,
}

impl Function {
    pub const COLLECTIVES: [Self; 5] =
        [Self::AllReduce, Self::AllGather, Self::ReduceScatter, Self::Broadcast, Self::Reduce];

    pub fn name(self) -> &'static str {
        ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce", "Send", "Recv"][self as usize]
    }

    /// Whether its count is that of one rank's part.
    pub fn has_parts(self) -> bool {
        matches!(self, Self::AllGather | Self::ReduceScatter)
    }

    pub fn is_pairwise(self) -> bool {
        matches!(self, Self::Send | Self::Recv)
    }
}

/// What the ranks must agree on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub function: Function,
    pub count: u64,
    pub dtype: u32,
    pub op: u32,
    /// Or the root.
    pub peer: usize,
}

impl Shape {
    pub fn bytes(&self) -> u64 {
        self.count.saturating_mul(element_bytes(self.dtype).unwrap_or(0))
    }

    /// The size of the larger buffer.
    pub fn whole_bytes(&self, ranks: u64) -> u64 {
        self.bytes().saturating_mul(if self.function.has_parts() { ranks } else { 1 })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Operation {
    pub shape: Shape,
    pub input: Access,
    pub output: Access,
    pub way: Way,
    /// Which call of its launch it belongs to. All sends and receives are call 0, and the collectives follow.
    pub call: usize,
    /// A bit for each of the node's faults that is confined to other calls.
    pub spared_by: u32,
}

impl Operation {
    pub fn new(shape: Shape, send: u64, receive: u64, comm: &Comm) -> Self {
        let (ranks, is_root) = (comm.members.len() as u64, u64::from(shape.peer == comm.rank));
        let (inputs, outputs) = match shape.function {
            Function::AllReduce => (1, 1),
            Function::AllGather => (1, ranks),
            Function::ReduceScatter => (ranks, 1),
            Function::Broadcast => (is_root, 1),
            Function::Reduce => (1, is_root),
            Function::Send => (1, 0),
            Function::Recv => (0, 1),
        };
        let access = |address, parts: u64, mode| Access::new(address, shape.bytes().saturating_mul(parts), mode);
        let (input, output) = (access(send, inputs, Mode::Read), access(receive, outputs, Mode::Write));
        Self { shape, input, output, way: Way::default(), call: 0, spared_by: 0 }
    }

    pub fn accesses(&self) -> impl Iterator<Item = Access> + use<> {
        [self.input, self.output].into_iter().filter(|access| access.bytes > 0)
    }
}

/// What a rank brings to a launch: its operations, each with its input.
#[derive(Default)]
pub struct Contribution<'a> {
    pub rank: usize,
    pub shapes: &'a [Shape],
    pub inputs: Vec<&'a [Run]>,
    /// The calls that a fault of its node corrupts.
    pub spoilt: &'a [usize],
}

impl<'a> Contribution<'a> {
    /// That of the `index`th operation that passes `filter`.
    fn input(&self, index: usize, filter: impl Fn(&Shape) -> bool) -> &'a [Run] {
        let mut matching = (0..self.shapes.len()).filter(|&own| filter(&self.shapes[own]));
        self.inputs[matching.nth(index).expect("the ranks agree")]
    }

    /// Both must call the same collectives, and what one sends the other must receive.
    pub fn check_against(&self, other: &Self) {
        if self.shapes == other.shapes && !self.shapes.iter().any(|shape| shape.function.is_pairwise()) {
            return;
        }
        let collectives = |side: &Self| side.shapes.iter().filter(|shape| !shape.function.is_pairwise());
        if !collectives(self).eq(collectives(other))
            || !self.with(other.rank, Function::Send).eq(other.with(self.rank, Function::Recv))
            || !self.with(other.rank, Function::Recv).eq(other.with(self.rank, Function::Send))
        {
            let [ours, theirs] = [self, other].map(|side| format!("rank {} calls {:?}", side.rank, side.shapes));
            reject(format_args!("ranks disagree on a collective: {ours}, and {theirs}"));
        }
    }

    /// The count and the type of each of its transfers with `peer` in one direction.
    fn with(&self, peer: usize, direction: Function) -> impl Iterator<Item = (u64, u32)> {
        let transfers = self.shapes.iter().filter(move |shape| shape.peer == peer && shape.function == direction);
        transfers.map(|shape| (shape.count, shape.dtype))
    }

    /// The output of its `index`th operation. `all` is in the order of the ranks.
    pub fn output(&self, index: usize, all: &[Self]) -> Vec<Run> {
        let shape = &self.shapes[index];
        let earlier = |filter: &dyn Fn(&Shape) -> bool| self.shapes[..index].iter().filter(|own| filter(own)).count();
        let peer = &all[all.partition_point(|other| other.rank < shape.peer)];
        if shape.function == Function::Recv {
            let turn = earlier(&|own| own.function == Function::Recv && own.peer == shape.peer);
            return peer.input(turn, |theirs| theirs.function == Function::Send && theirs.peer == self.rank).to_vec();
        }
        let is_collective = |shape: &Shape| !shape.function.is_pairwise();
        let turn = earlier(&is_collective);
        let inputs = all.iter().map(|other| other.input(turn, is_collective));
        let reduce = |part: usize| {
            let terms: Vec<_> = inputs
                .clone()
                .map(|input| contents::slice(input, part as u64 * shape.bytes(), shape.bytes()))
                .collect();
            contents::reduce(&terms, shape.dtype, shape.op)
        };
        match shape.function {
            Function::Broadcast => peer.input(turn, is_collective).to_vec(),
            Function::AllGather => inputs.collect::<Vec<_>>().concat(),
            Function::ReduceScatter => reduce(self.rank),
            _ => reduce(0),
        }
    }
}

/// From the first to the last byte that the operations read, and the same for what they write.
pub fn spans(operations: &[Operation]) -> [Access; 2] {
    [Mode::Read, Mode::Write].map(|mode| {
        let used = operations.iter().flat_map(Operation::accesses).filter(|access| access.mode == mode);
        let (start, end) =
            used.fold((u64::MAX, 0), |(start, end), own| (start.min(own.address), end.max(own.address + own.bytes)));
        Access::new(start, end.saturating_sub(start), mode)
    })
}

/// Whether running the operations again would leave memory as running them once does.
pub fn are_idempotent(operations: &[Operation], memory: &mut Memory, actor: Actor) -> bool {
    let [inputs, outputs] = spans(operations);
    match operations {
        _ if !inputs.overlaps(&outputs) => true,
        [only] if matches!(only.shape.function, Function::AllGather | Function::Broadcast) => true,
        // Reducing in place soon gives data that means nothing, and it then stays so.
        [only] => {
            memory.read(only.output.address, only.output.bytes, actor) == [Run::filled(MEANINGLESS, only.output.bytes)]
        }
        _ => false,
    }
}
