//! Collectives on one communicator, of which this process drives one rank or all.

mod shape;
mod sweep;

use itertools::Itertools;
use sweep::{Member, Sweeper};

use super::channel::Channel;
use super::driver::{Driver, OpenGpu};
use super::protocol::{Assignment, Event, Order};
use crate::model::{CollectiveJob, Phase, Rank};
use crate::sys::cuda::{Result, Stream};
use crate::sys::nccl::{Communicator, Nccl, UniqueId};

pub fn run(job: &CollectiveJob, assignment: &Assignment, driver: &mut Driver, channel: &Channel) -> Result<()> {
    let nccl = driver.nccl(assignment, channel)?;
    let indices = match assignment.rank {
        Some(rank) => &job.gpus[(rank.0 - job.first_rank().0) as usize..][..1],
        None => &job.gpus[..],
    };
    let gpus: Vec<OpenGpu> = indices.iter().map(|&index| driver.open(index, assignment, channel)).try_collect()?;
    let streams: Vec<Stream> = gpus.iter().map(|gpu| Stream::new(gpu.context)).try_collect()?;
    let communicators = match assignment.rank {
        Some(rank) => {
            let id = unique_id(nccl, rank, channel)?;
            channel.announce("ncclCommInitRank", Phase::Startup, indices);
            vec![Communicator::join(nccl, id, rank, job.ranks(), streams[0])?]
        }
        None => {
            channel.announce("ncclCommInitAll", Phase::Startup, indices);
            Communicator::all(nccl, &gpus.iter().map(|gpu| gpu.ordinal).zip(streams.iter().copied()).collect_vec())?
        }
    };
    channel.announce("cuMemAlloc", Phase::Startup, indices);
    gpus.iter().try_for_each(|gpu| gpu.context.wait_for_cleared_memory())?;
    let largest = job.sweeps.iter().flat_map(|sweep| &sweep.sizes_bytes).copied().max().unwrap_or(0);
    let members = itertools::izip!(gpus, streams, communicators)
        .map(|(gpu, stream, communicator)| Member::new(gpu, stream, communicator, largest))
        .try_collect()?;
    let mut sweeper = Sweeper { nccl, members, job, gpus: indices, channel, checks_made: 0 };
    job.sweeps.iter().try_for_each(|sweep| sweeper.run(sweep))?;
    // A lone rank has no connection to close, and NCCL 2.28 would sleep half a second for a thread of its own to end.
    // The worker's exit frees what it holds.
    if job.ranks() == 1 {
        return Ok(());
    }
    for member in sweeper.members {
        channel.announce("ncclCommDestroy", Phase::Teardown, &[member.gpu.index]);
        member.communicator.destroy()?;
    }
    Ok(())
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
