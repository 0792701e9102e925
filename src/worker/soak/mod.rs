//! Keeps checked traffic going for a time, with or without the GPUs at full power.
//!
//! One thread drives it all, so that the last announced call always names what hung. The GPUs' work is queued ahead and
//! never pauses, while the kinds of traffic take turns.

mod sensors;
mod thinned;

use std::time::{Duration, Instant};

use itertools::Itertools;
pub use sensors::Sensors;
pub use thinned::Thinned;

use super::channel::Channel;
use super::gpu::Load;
use super::protocol::{Assignment, Event, Order};
use crate::model::{Fact, Soak};
use crate::sys::cuda::Result;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// How often a load is looked after when there is no traffic to move.
const IDLE_TURN: Duration = Duration::from_millis(2);

pub trait Traffic {
    /// Takes one sample of everything. It calls `between` every few milliseconds.
    fn turn(&mut self, between: &mut dyn FnMut() -> Result<()>) -> Result<()>;
    fn has_found_a_fault(&self) -> bool;
    fn results(&self) -> Vec<Fact>;

    /// Whether its kernels take SMs from the load, which then looks slow.
    fn disturbs_the_load(&self) -> bool {
        false
    }
}

pub struct FullPower<'a> {
    pub load: Load<'a>,
    pub sensors: Sensors,
}

impl FullPower<'_> {
    fn tend(&mut self, channel: &Channel) -> Result<()> {
        self.sensors.read_if_due(channel);
        self.load.tend()
    }

    /// Gives the traffic its turn, unless it must leave the load alone for now. Says whether it had one.
    fn run_beside(&mut self, traffic: &mut dyn Traffic, channel: &Channel) -> Result<bool> {
        if !traffic.disturbs_the_load() {
            return traffic.turn(&mut || self.tend(channel)).map(|()| true);
        }
        if !self.load.may_be_disturbed() {
            return Ok(false);
        }
        self.load.set_disturbed(true);
        traffic.turn(&mut || self.tend(channel))?;
        self.load.set_disturbed(false);
        Ok(true)
    }
}

/// Goes on until the time is up and all traffic has had a turn, or until a result is wrong. In either case it waits
/// for the probe to see the load.
pub fn run(
    time: Duration,
    mut power: Option<FullPower>,
    traffic: &mut [&mut dyn Traffic],
    assignment: &Assignment,
    channel: &Channel,
) -> Result<()> {
    if let Some(FullPower { load, sensors }) = &mut power {
        // A link may be slow from the first moment of the load, so the start is measured without it.
        for traffic in traffic.iter_mut() {
            (0..Soak::SAMPLES_AT_THE_START).try_for_each(|_| traffic.turn(&mut || Ok(())))?;
        }
        load.tend()?;
        sensors.start(channel);
    }
    let (started, mut released, mut was_wrong, mut next_progress) = (Instant::now(), false, false, PROGRESS_INTERVAL);
    let mut all_have_moved = false;
    for cycle in 1.. {
        let mut turns = 0;
        for traffic in traffic.iter_mut() {
            turns += match &mut power {
                Some(power) => usize::from(power.run_beside(*traffic, channel)?),
                None => traffic.turn(&mut || Ok(())).map(|()| 1)?,
            };
        }
        all_have_moved |= turns == traffic.len();
        if turns == 0 {
            std::thread::sleep(IDLE_TURN);
            power.iter_mut().try_for_each(|power| power.tend(channel))?;
        }
        if cycle == 1 {
            channel.send(&Event::UnderLoad);
        }
        released |= matches!(channel.poll(), Some(Order::Release));
        let is_wrong = traffic.iter().any(|traffic| traffic.has_found_a_fault())
            || power.as_ref().is_some_and(|power| power.load.has_found_a_fault());
        if is_wrong && !std::mem::replace(&mut was_wrong, true) {
            send_results(power.as_ref(), traffic, channel);
        }
        if released
            && cycle >= Soak::SAMPLES_AT_THE_START
            && (is_wrong && assignment.stops_at_a_wrong_result || all_have_moved && started.elapsed() >= time)
        {
            break;
        }
        if started.elapsed() >= next_progress && started.elapsed() < time {
            next_progress = started.elapsed() + PROGRESS_INTERVAL;
            send_results(power.as_ref(), traffic, channel);
            channel.send(&Event::Progress(progress(started.elapsed(), time, power.as_ref())));
        }
    }
    if let Some(FullPower { load, sensors }) = &mut power {
        sensors.stop(channel);
        load.finish()?;
    }
    send_results(power.as_ref(), traffic, channel);
    power.into_iter().for_each(|power| power.load.free_memory());
    Ok(())
}

fn send_results(power: Option<&FullPower>, traffic: &[&mut dyn Traffic], channel: &Channel) {
    let sensors = power.into_iter().flat_map(|power| power.sensors.results());
    channel.results_so_far(None, traffic.iter().flat_map(|traffic| traffic.results()).chain(sensors).collect());
    power.into_iter().for_each(|power| power.load.send_results());
}

fn progress(elapsed: Duration, time: Duration, power: Option<&FullPower>) -> String {
    let [elapsed, time] = [elapsed, time].map(|it| humantime::format_duration(Duration::from_secs(it.as_secs())));
    [format!("soak: {elapsed} of {time}")].into_iter().chain(power.and_then(|it| it.sensors.describe())).join(", ")
}
