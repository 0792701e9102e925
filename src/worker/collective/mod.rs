//! Collectives on one communicator, of which this process drives one rank or all.

mod check;
mod shape;
mod sweep;
mod team;
mod timing;

use std::sync::Barrier;

use itertools::{Itertools, izip};
pub use sweep::Sweeper;
use team::{Context, Team};

use super::channel::Channel;
use super::driver::{Driver, OpenGpu};
use super::protocol::{Assignment, Event, Order, STARVED};
use crate::model::{CollectiveJob, Phase, Rank};
use crate::sys::cuda::{self, Result, Stream};
use crate::sys::nccl::{Communicator, Nccl, UniqueId};
use crate::sys::process::exit_now;

static ONE_THREAD: Barrier = Barrier::new(1);

/// The ranks of one thread, which have yet to join the communicator or have done so.
struct Share {
    gpus: Vec<OpenGpu>,
    streams: Vec<Stream>,
    joining: Joining,
}

enum Joining {
    Done(Vec<Communicator>),
    Due(UniqueId, Rank),
}

pub fn run(job: &CollectiveJob, assignment: &Assignment, driver: &mut Driver, channel: &Channel) -> Result<()> {
    let nccl = driver.nccl(assignment, channel)?;
    let shares = divide(job, nccl, Stream::new, assignment, driver, channel)?;
    let threads = &Barrier::new(shares.len());
    let context = Context { nccl, job, channel, threads, has_peers: assignment.rank.is_some() && job.ranks() > 1 };
    let sweep = |share: Share| {
        let mut sweeper = Sweeper::new(share.team(context).unwrap_or_else(|error| channel.fail(error)));
        // Unwinding would wait for the other threads, and for this one's kernels.
        sweeper.run().unwrap_or_else(|error| channel.fail(error));
        sweeper.team
    };
    let teams = std::thread::scope(|scope| {
        let mut shares = shares.into_iter();
        let own = shares.next();
        let spawn = |share| std::thread::Builder::new().spawn_scoped(scope, move || sweep(share));
        let others = shares.map(|share| spawn(share).unwrap_or_else(|_| exit_now(STARVED))).collect_vec();
        let own = own.map(sweep);
        own.into_iter().chain(others.into_iter().flat_map(|thread| thread.join())).collect_vec()
    });
    teams.into_iter().try_for_each(Team::dissolve)
}

/// For a soak, whose load would hold up the kernels of a plain stream.
pub fn sustain<'a>(
    job: &'a CollectiveJob,
    assignment: &Assignment,
    driver: &mut Driver,
    channel: &'a Channel,
) -> Result<Sweeper<'a>> {
    let nccl = driver.nccl(assignment, channel)?;
    let share = divide(job, nccl, Stream::urgent, assignment, driver, channel)?.remove(0);
    let mut sweeper =
        Sweeper::new(share.team(Context { nccl, job, channel, threads: &ONE_THREAD, has_peers: false })?);
    sweeper.connect_all().map(|()| sweeper)
}

/// Opens this process's GPUs, and gives each thread its share of them.
fn divide(
    job: &CollectiveJob,
    nccl: &'static Nccl,
    new_stream: fn(cuda::Context) -> Result<Stream>,
    assignment: &Assignment,
    driver: &mut Driver,
    channel: &Channel,
) -> Result<Vec<Share>> {
    let indices = match assignment.rank {
        Some(rank) => &job.gpus[(rank.0 - job.first_rank().0) as usize..][..1],
        None => &job.gpus[..],
    };
    let gpus: Vec<OpenGpu> = indices.iter().map(|&index| driver.open(index, assignment, channel)).try_collect()?;
    let streams: Vec<Stream> = gpus.iter().map(|gpu| new_stream(gpu.context)).try_collect()?;
    let first = assignment.rank.unwrap_or(Rank(0));
    let (id, mut joined) = if assignment.rank.is_some() || job.method.parallel_init {
        (Some(unique_id(nccl, first, channel)?), Vec::new())
    } else {
        channel.announce("ncclCommInitAll", Phase::Startup, indices);
        let all = gpus.iter().map(|gpu| gpu.ordinal).zip(streams.iter().copied()).collect_vec();
        (None, Communicator::all(nccl, &all)?)
    };
    let each = job.ranks_per_thread();
    let share = |(rank, gpus, streams): (u32, &[OpenGpu], &[Stream])| {
        let joining =
            id.map_or_else(|| Joining::Done(joined.drain(..gpus.len()).collect()), |id| Joining::Due(id, Rank(rank)));
        Share { gpus: gpus.into(), streams: streams.into(), joining }
    };
    Ok(izip!((first.0..).step_by(each), gpus.chunks(each), streams.chunks(each)).map(share).collect())
}

impl Share {
    fn team(self, context: Context) -> Result<Team> {
        let communicators = match self.joining {
            Joining::Done(communicators) => communicators,
            Joining::Due(id, first) => {
                let gpus = self.gpus.iter().map(|gpu| gpu.index).collect_vec();
                context.channel.announce("ncclCommInitRank", Phase::Startup, &gpus);
                Communicator::join(context.nccl, id, first, context.job.ranks(), &self.streams)?
            }
        };
        Team::new(context, izip!(self.gpus, self.streams, communicators).collect())
    }
}

fn unique_id(nccl: &Nccl, rank: Rank, channel: &Channel) -> Result<UniqueId> {
    channel.announce("ncclGetUniqueId", Phase::Startup, &[]);
    if rank == Rank(0) {
        let id = nccl.unique_id()?;
        channel.send(&Event::UniqueId(id.0.into()));
        return Ok(id);
    }
    loop {
        if let Order::UniqueId(bytes) = channel.receive()
            && let Ok(bytes) = bytes.try_into()
        {
            return Ok(UniqueId(bytes));
        }
    }
}
