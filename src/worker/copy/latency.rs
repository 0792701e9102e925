//! Pointer-chase latency from a GPU to host memory or a peer.

use super::flow::BuffersByGpu;
use crate::model::{Concurrency, CopyResult, Corruption, Direction, Engine, Latency, Phase, Route, Transfer};
use crate::sys::cuda::Result;
use crate::worker::channel::Channel;

/// One cache line, and no line is visited twice.
const STRIDE: u64 = 128;
const HOPS: u64 = 2048;
const CHAIN_BYTES: u64 = 2 * HOPS * STRIDE;

pub fn measure(by_gpu: &BuffersByGpu, route: Route, concurrency: Concurrency, channel: &Channel) -> Result<()> {
    let (reader, owner) = (&by_gpu[&route.gpu], &by_gpu[&route.peer.unwrap_or(route.gpu)]);
    let memory = if route.peer.is_some() { &owner.device } else { &owner.pinned };
    let (chain, last) = (memory.all().part(0, CHAIN_BYTES), reader.device.all().part(CHAIN_BYTES, 8));
    channel.announce("cuStreamSynchronize after fc_chase", Phase::Traffic, &route.gpus().collect::<Vec<_>>());
    owner.gpu.kernels.chain(owner.streams[0].stream, chain, STRIDE)?;
    owner.streams[0].stream.synchronize()?;
    let timed = &reader.streams[0];
    timed.stream.record(timed.start)?;
    reader.gpu.kernels.chase(timed.stream, chain, HOPS, last)?;
    timed.stream.record(timed.end)?;
    timed.stream.synchronize()?;
    let [reached] = last.read()?;
    match reached ^ (HOPS * STRIDE) {
        0 => channel.fact(Latency {
            route,
            concurrency,
            latency_ns: (timed.end.seconds_since(timed.start)? * 1e9 / HOPS as f64).round(),
        }),
        // A chase that went astray timed something else, and read at least one wrong word.
        bits => channel.fact(CopyResult {
            transfer: Transfer { route, direction: Direction::Read, engine: Engine::Sm },
            corruption: Some(Corruption { wrong: 1, first_offset_bytes: 0, bits }),
            ..CopyResult::default()
        }),
    }
    Ok(())
}
