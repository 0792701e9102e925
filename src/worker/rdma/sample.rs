//! Timed transfers. A sample fills the source, writes it to the other end, reads it back and checks every byte.
//!
//! One thread drives all adapters: each has a whole sample queued, and needs no more from the CPU until it is done.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::flow::{Flow, Link};
use super::memory::{AREA_BYTES, Area};
use super::{Memories, during};
use crate::host::{nics, system_path};
use crate::model::{Api, Call, Concurrency, Phase, RdmaFailure, RdmaStep, VendorError, counter, stats};
use crate::sys::verbs::{Opcode, Result};
use crate::worker::channel::Channel;
use crate::worker::pattern_seed;
use crate::worker::protocol::Event;

const MESSAGE_BYTES: u64 = 1 << 20;
const SMALL_BYTES: u64 = 8;
pub const SAMPLES: usize = 5;
const RETEST_SAMPLES: usize = 11;
/// Each latency sample is the median of this many writes.
const WRITES_IN_A_SAMPLE: usize = 40;
/// A very slow path gets fewer samples, so that it does not hold up the run.
const ENOUGH_FOR_BANDWIDTH: Duration = Duration::from_millis(1500);
const ENOUGH_FOR_LATENCY: Duration = Duration::from_millis(100);
/// Twice as long as an adapter should take to report a dead path. Some never do.
const PATIENCE: Duration = Duration::from_secs(16);
/// mlx5 answers from a cache of its counters for about 10 ms.
const COUNTER_CACHE_TIME: Duration = Duration::from_millis(15);

#[derive(Clone, Copy, PartialEq)]
enum Transfer {
    Small,
    Write,
    Read,
    /// Reads the end of what arrived in GPU memory, which makes all of it visible to the GPU.
    Flush,
}

impl Transfer {
    /// Gives the number of completions that will follow.
    fn post(self, (Link { near, .. }, Memories { own, remote, .. }): &(Link, Memories)) -> Result<usize> {
        let small =
            |opcode, offset| near.small_pair.post(opcode, &own.region, 0..SMALL_BYTES, *remote, offset).map(|()| 1);
        let (opcode, local) = match self {
            Self::Small => return small(Opcode::Write, Area::Written.offset()),
            Self::Flush => return small(Opcode::Read, Area::ReadBack.offset() + AREA_BYTES - SMALL_BYTES),
            Self::Write => (Opcode::Write, Area::Source.offset()),
            Self::Read => (Opcode::Read, Area::ReadBack.offset()),
        };
        for (at, pair) in (0..AREA_BYTES).step_by(MESSAGE_BYTES as usize).zip(near.data_pairs.iter().cycle()) {
            let range = local + at..local + at + MESSAGE_BYTES;
            pair.post(opcode, &own.region, range, *remote, Area::Written.offset() + at)?;
        }
        Ok((AREA_BYTES / MESSAGE_BYTES) as usize)
    }
}

/// The supervisor allows four times the prediction, so it waits longer than [`PATIENCE`] whatever `--stall` is.
fn announce(flows: &[&mut Flow], channel: &Channel) {
    let nics = flows.iter().flat_map(|flow| flow.route.ports()).map(|port| port.name.clone()).unique().collect();
    let predicted_s = Some(PATIENCE.as_secs_f64() / 3.0);
    channel.send(&Event::Call(Call { name: "ibv_poll_cq".into(), nics, predicted_s, ..Call::default() }));
}

/// A transfer that is in flight.
struct Pending {
    started: Instant,
    last_completion: Instant,
    left: usize,
    error: Option<VendorError>,
}

/// Runs the transfer on all of these flows at once, and gives the time that each took. All must be ready.
fn run(flows: &[&mut Flow], transfer: Transfer, channel: &Channel) -> Vec<Result<Duration>> {
    let ready = flows.iter().filter_map(|flow| flow.ready.as_ref()).collect_vec();
    let start = |ready| {
        let (started, posted) = (Instant::now(), transfer.post(ready));
        Pending { started, last_completion: started, left: posted.clone().unwrap_or(0), error: posted.err() }
    };
    let mut all = ready.iter().copied().map(start).collect_vec();
    let mut announced = all.first().map(|first| first.started);
    while all.iter().any(|pending| pending.left > 0) {
        for ((link, _), pending) in ready.iter().zip(&mut all).filter(|(_, pending)| pending.left > 0) {
            let (completion, now) = (link.near.completions.poll(), Instant::now());
            match completion {
                Some(result) => {
                    // Only the first error tells the cause. The rest are taken too, to leave the queue empty.
                    pending.error = pending.error.take().or(result.err());
                    (pending.left, pending.last_completion) = (pending.left - 1, now);
                    if announced.is_some_and(|last| now.saturating_duration_since(last).as_secs() > 0) {
                        announced = Some(now);
                        announce(flows, channel);
                    }
                }
                None if now - pending.last_completion > PATIENCE => {
                    (pending.left, pending.error) = (0, pending.error.take().or_else(|| Some(no_completion())));
                }
                None => {}
            }
        }
    }
    all.into_iter().map(|it| it.error.map_or(Ok(it.last_completion - it.started), Err)).collect()
}

fn no_completion() -> VendorError {
    let message = format!("none came within {} s", PATIENCE.as_secs());
    VendorError { api: Api::Verbs, call: RdmaFailure::COMPLETION.into(), message, ..VendorError::default() }
}

pub fn first_write(flows: &mut [Flow], channel: &Channel) {
    let mut ready = flows.iter_mut().filter(|flow| flow.ready.is_some()).collect_vec();
    announce(&ready, channel);
    for (done, flow) in run(&ready, Transfer::Small, channel).into_iter().zip(&mut ready) {
        flow.write.failure = done.err().map(during(RdmaStep::FirstWrite));
    }
    channel.announce("ibv_destroy_qp", Phase::Teardown, &[]);
    ready.into_iter().filter(|flow| !flow.is_sound()).for_each(|flow| flow.ready = None);
}

/// `taken` counts the worker's samples, so that no two have the same pattern.
pub fn bandwidth(flows: &mut [Flow], concurrency: Concurrency, taken: &mut u64, channel: &Channel) -> Result<()> {
    let (before, started) = (flows.iter().map(loss_counters).collect_vec(), Instant::now());
    for _ in 0..if concurrency == Concurrency::Retest { RETEST_SAMPLES } else { SAMPLES } {
        *taken += 1;
        take(flows.iter_mut().filter(|flow| flow.is_sound()).collect(), *taken, channel)?;
        if started.elapsed() > ENOUGH_FOR_BANDWIDTH {
            break;
        }
    }
    if before.iter().any(|counters| !counters.is_empty()) {
        std::thread::sleep(COUNTER_CACHE_TIME);
    }
    for (flow, before) in flows.iter_mut().zip(before) {
        let after = loss_counters(flow);
        let rises = counter::rises(&before, &after).into_iter();
        flow.write.counter_rises = rises.map(|(name, rise)| (name.into(), rise)).collect();
    }
    Ok(())
}

fn loss_counters(flow: &Flow) -> BTreeMap<String, u64> {
    let names = if flow.route.is_loopback() { &[] } else { counter::PORT_LOSS };
    nics::counters(&system_path("/"), &flow.route.from, names)
}

pub fn take(mut flows: Vec<&mut Flow>, sample: u64, channel: &Channel) -> Result<()> {
    let seed = |flow: &Flow| pattern_seed((flow.route, sample));
    for flow in &flows {
        flow.ready.iter().try_for_each(|(_, memories)| memories.own.fill_source(seed(flow), channel))?;
    }
    announce(&flows, channel);
    for transfer in [Transfer::Write, Transfer::Read] {
        for (done, flow) in run(&flows, transfer, channel).into_iter().zip(&mut flows) {
            let result = if transfer == Transfer::Write { &mut flow.write } else { &mut flow.read };
            match done {
                // Six decimals keep three digits of a software adapter's speed.
                Ok(time) => {
                    result.samples.push((AREA_BYTES as f64 * 1e6 / time.as_nanos().max(1) as f64).round() / 1e6)
                }
                Err(error) => result.failure = Some(during(RdmaStep::Transfer)(error)),
            }
        }
        flows.retain(|flow| flow.is_sound());
        announce(&flows, channel);
    }
    for flow in flows {
        if flow.route.gpu.is_some()
            && let Some(Err(error)) = run(&[&mut *flow], Transfer::Flush, channel).pop()
        {
            flow.read.failure = Some(during(RdmaStep::Transfer)(error));
            continue;
        }
        check(flow, seed(flow), channel)?;
    }
    Ok(())
}

/// Wrong bytes are the read's if the other end holds the right ones. Those of another node cannot be seen.
fn check(flow: &mut Flow, seed: u64, channel: &Channel) -> Result<()> {
    let Some((_, Memories { own, far, .. })) = &flow.ready else { return Ok(()) };
    flow.write.checked_bytes += AREA_BYTES;
    flow.read.checked_bytes += AREA_BYTES;
    let Some(read_back) = own.check(Area::ReadBack, seed, channel)? else { return Ok(()) };
    match far.as_ref().map(|far| far.check(Area::Written, seed, channel)).transpose()? {
        Some(None) => flow.read.corruption.get_or_insert(read_back),
        written => flow.write.corruption.get_or_insert(written.flatten().unwrap_or(read_back)),
    };
    Ok(())
}

/// After a large transfer got no answer, this also shows whether small ones still do.
pub fn latency(flow: &mut Flow, channel: &Channel) {
    // Work that never completed would be taken for a small write's.
    let is_stuck = |failure: &RdmaFailure| !failure.is_completion() || failure.error.code.is_none();
    if flow.ready.is_none() || flow.write.failure.iter().chain(&flow.read.failure).any(is_stuck) {
        return;
    }
    let (flows, started, mut times) = (&mut [flow], Instant::now(), Vec::new());
    announce(flows, channel);
    while times.len() < SAMPLES * WRITES_IN_A_SAMPLE && (times.is_empty() || started.elapsed() < ENOUGH_FOR_LATENCY) {
        match run(flows, Transfer::Small, channel).remove(0) {
            // The write and its acknowledgement are a round trip. Like perftest, this gives one way.
            Ok(time) => times.push(time.as_nanos() as f64 / 2.0),
            Err(error) => return flows[0].latency.failure = Some(during(RdmaStep::Transfer)(error)),
        }
    }
    flows[0].latency.samples = times.chunks(WRITES_IN_A_SAMPLE).filter_map(|it| stats::median(it.to_vec())).collect();
}
