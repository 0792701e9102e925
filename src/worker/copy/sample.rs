//! One sample of a batch: fill and poison, copy all flows from one starting event, then check at each destination.

use std::time::Duration;

use itertools::Itertools;

use super::flow::Flow;
use crate::model::{Corruption, Phase};
use crate::sys::cuda::{Flag, Result};
use crate::worker::channel::Channel;
use crate::worker::pattern_seed;

/// Only matters where launches are serialised, as under a debugger.
const GATE_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Reading {
    pub gbps: f64,
    pub corruption: Option<Corruption>,
}

/// One reading for each flow. `sample` must differ from call to call.
pub fn take(flows: &[Flow], gate: &Flag, sample: u64, channel: &Channel) -> Result<Vec<Reading>> {
    let seed = |(position, flow): (u64, &Flow)| pattern_seed((flow.source.buffers.gpu.index, sample, position));
    let seeds: Vec<u64> = (0..).zip(flows).map(seed).collect();
    fill(flows, &seeds, channel)?;
    copy(flows, gate, channel)?;
    for (flow, &seed) in flows.iter().zip(&seeds) {
        flow.checker.mismatches.clear(flow.checker.stream)?;
        let (to, checker) = (&flow.destination, flow.checker);
        to.buffers.gpu.kernels.check(checker.stream, to.region, seed, &checker.mismatches)?;
    }
    let read = |flow: &Flow| {
        channel.announce("cuStreamSynchronize after fc_check", Phase::Traffic, &[flow.destination.buffers.gpu.index]);
        flow.checker.stream.synchronize()?;
        let moved = flow.source.region.bytes() as f64 * f64::from(flow.repeats());
        let gbps = moved / flow.timed.end.seconds_since(flow.timed.start)? / 1e9;
        Ok(Reading { gbps, corruption: flow.checker.mismatches.read()? })
    };
    flows.iter().map(read).collect()
}

/// Each end is written by its own GPU, never over the link under test.
fn fill(flows: &[Flow], seeds: &[u64], channel: &Channel) -> Result<()> {
    let ends = || flows.iter().zip(seeds).flat_map(|(flow, &seed)| [(&flow.source, seed), (&flow.destination, !seed)]);
    for (end, seed) in ends() {
        end.buffers.gpu.kernels.fill(end.buffers.streams[0].stream, end.region, seed)?;
    }
    for buffers in ends().map(|(end, _)| end.buffers).unique_by(|buffers| buffers.gpu.index) {
        channel.announce("cuStreamSynchronize after fc_fill", Phase::Traffic, &[buffers.gpu.index]);
        buffers.streams[0].stream.synchronize()?;
    }
    Ok(())
}

/// The gate holds every stream until all is queued, so that the flows overlap and launch costs stay out of the timing.
fn copy(flows: &[Flow], gate: &Flag, channel: &Channel) -> Result<()> {
    let Some(first) = flows.first() else { return Ok(()) };
    gate.set(false);
    first.mover.gpu.kernels.gate(first.timed.stream, gate, GATE_TIMEOUT)?;
    first.timed.stream.record(first.timed.start)?;
    flows[1..].iter().try_for_each(|flow| flow.timed.stream.wait_for(first.timed.start))?;
    for flow in flows {
        channel.announce(flow.call_name(), Phase::Traffic, &flow.gpus);
        flow.enqueue_timed()?;
    }
    gate.set(true);
    for flow in flows {
        channel.announce(&format!("cuStreamSynchronize after {}", flow.call_name()), Phase::Traffic, &flow.gpus);
        flow.timed.stream.synchronize()?;
    }
    Ok(())
}
