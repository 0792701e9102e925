//! Reads each GPU's power, clock, temperature and clock event reasons while a soak runs.

use std::time::{Duration, Instant};

use itertools::Itertools;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};

use crate::model::{Fact, GpuIndex, Phase, SensorSample, Telemetry, slowdowns_in, stats};
use crate::sys::nvml;
use crate::worker::channel::Channel;
use crate::worker::protocol::Assignment;

const INTERVAL: Duration = Duration::from_millis(250);
/// Beyond this many samples of a GPU, each two become one.
const MAX_SAMPLES: usize = 128;

pub struct Sensors {
    gpus: Vec<Watched>,
    started: Instant,
}

struct Watched {
    device: Device<'static>,
    history: History,
    due: Instant,
    /// The energy counter at the start of the load, in millijoules.
    first_energy: Option<(Instant, u64)>,
}

#[derive(Default)]
struct History {
    telemetry: Telemetry,
    halvings: u32,
}

impl History {
    fn add(&mut self, reading: SensorSample) {
        let samples = &mut self.telemetry.samples;
        if samples.len() == MAX_SAMPLES && samples[MAX_SAMPLES - 1].readings == 1 << self.halvings {
            let merged = |(mut first, second): (SensorSample, SensorSample)| {
                first.absorb(&second);
                first
            };
            *samples = samples.drain(..).tuples().map(merged).collect();
            self.halvings += 1;
        }
        match samples.last_mut().filter(|last| last.readings < 1 << self.halvings) {
            Some(last) => last.absorb(&reading),
            None => samples.push(reading),
        }
    }
}

impl Sensors {
    /// A GPU that NVML cannot open gets no telemetry, which the rules then miss.
    pub fn open(gpus: &[GpuIndex], assignment: &Assignment, channel: &Channel) -> Self {
        channel.announce("nvmlInit", Phase::Startup, &[]);
        let nvml = nvml::start().ok();
        let watch = |&gpu: &GpuIndex| {
            channel.announce("nvmlDeviceGetHandleByUUID", Phase::Startup, &[gpu]);
            let device = nvml?.device_by_uuid(assignment.gpus.get(&gpu)?.uuid.as_str()).ok()?;
            let history = History { telemetry: Telemetry { gpu, ..Telemetry::default() }, halvings: 0 };
            Some(Watched { device, history, due: Instant::now(), first_energy: None })
        };
        Self { gpus: gpus.iter().filter_map(watch).collect(), started: Instant::now() }
    }

    /// A process may have come since the probe looked. This worker counts as one.
    pub fn gpus_with_other_users(&self, channel: &Channel) -> Vec<GpuIndex> {
        let is_shared = |gpu: &&Watched| {
            gpu.announce(channel);
            gpu.device.running_compute_processes_count().is_ok_and(|count| count > 1)
        };
        self.gpus.iter().filter(is_shared).map(|gpu| gpu.history.telemetry.gpu).collect()
    }

    /// Marks the start of the load.
    pub fn start(&mut self, channel: &Channel) {
        self.started = Instant::now();
        for gpu in &mut self.gpus {
            (gpu.first_energy, gpu.due) = (gpu.energy(channel), self.started + INTERVAL);
        }
    }

    pub fn read_if_due(&mut self, channel: &Channel) {
        for gpu in self.gpus.iter_mut().filter(|gpu| gpu.due <= Instant::now()) {
            gpu.read(self.started, channel);
        }
    }

    /// Takes a last reading while the load still runs, and the mean power.
    pub fn stop(&mut self, channel: &Channel) {
        for gpu in &mut self.gpus {
            gpu.read(self.started, channel);
            let watts = |((from, first), (to, last)): ((Instant, u64), (Instant, u64))| {
                Some(stats::rounded(last.checked_sub(first)? as f64 / 1e3 / (to - from).as_secs_f64()))
            };
            gpu.history.telemetry.mean_power_w = gpu.first_energy.zip(gpu.energy(channel)).and_then(watts);
        }
    }

    pub fn results(&self) -> impl Iterator<Item = Fact> {
        self.gpus.iter().map(|gpu| gpu.history.telemetry.clone().into())
    }

    /// The latest readings in a few words.
    pub fn describe(&self) -> Option<String> {
        let latest = || self.gpus.iter().filter_map(|gpu| gpu.history.telemetry.samples.last());
        let power =
            stats::median(latest().filter_map(|sample| sample.power_w)).map(|watts| format!("{watts:.0} W a GPU"));
        let heat = latest().filter_map(|sample| sample.temperature_c).max().map(|most| format!("at most {most} C"));
        Some(power.into_iter().chain(heat).join(", ")).filter(|text| !text.is_empty())
    }
}

impl Watched {
    fn announce(&self, channel: &Channel) {
        channel.announce("NVML sensor queries", Phase::Traffic, &[self.history.telemetry.gpu]);
    }

    fn energy(&self, channel: &Channel) -> Option<(Instant, u64)> {
        self.announce(channel);
        self.device.total_energy_consumption().ok().map(|millijoules| (Instant::now(), millijoules))
    }

    fn read(&mut self, started: Instant, channel: &Channel) {
        self.announce(channel);
        let clock_events = nvml::clock_events(&self.device);
        self.history.add(SensorSample {
            at_s: stats::rounded(started.elapsed().as_secs_f64()),
            readings: 1,
            power_w: self.device.power_usage().ok().map(|milliwatts| (f64::from(milliwatts) / 1e3).round()),
            sm_clock_mhz: self.device.clock_info(Clock::SM).ok().map(f64::from),
            temperature_c: self.device.temperature(TemperatureSensor::Gpu).ok(),
            clock_events,
            slowdowns: clock_events.is_some_and(|events| slowdowns_in(events) != 0).into(),
        });
        self.due = Instant::now() + INTERVAL;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_readings_stays_bounded_and_keeps_one_hot_moment() {
        let (mut history, day) = (History::default(), 24 * 3600 * 4);
        for number in 0..day {
            let hot = number == 200_001;
            history.add(SensorSample {
                at_s: f64::from(number) / 4.0,
                readings: 1,
                power_w: Some(700.0),
                temperature_c: Some(if hot { 90 } else { 60 }),
                clock_events: Some(if hot { 0x24 } else { 0x4 }),
                slowdowns: hot.into(),
                ..SensorSample::default()
            });
        }
        assert!((MAX_SAMPLES / 2..=MAX_SAMPLES).contains(&history.telemetry.samples.len()));
        let whole = history.telemetry.whole().unwrap();
        assert_eq!((whole.readings, whole.slowdowns, whole.power_w), (day, 1, Some(700.0)));
        assert_eq!((whole.temperature_c, whole.clock_events), (Some(90), Some(0x24)));
    }
}
