//! A GPU's sensors during a soak.

use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Telemetry {
    pub gpu: GpuIndex,
    /// Over the whole soak, from the energy counter.
    pub mean_power_w: Option<f64>,
    /// In a long soak each stands for many readings, so that their number stays bounded.
    pub samples: Vec<SensorSample>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SensorSample {
    /// When the first of its readings was taken, from the start of the soak.
    pub at_s: f64,
    pub readings: u32,
    /// The mean of the readings.
    pub power_w: Option<f64>,
    /// The mean of the readings.
    pub sm_clock_mhz: Option<f64>,
    /// The highest reading.
    pub temperature_c: Option<u32>,
    /// Every clock event reason that a reading showed, as NVML's bit mask.
    pub clock_events: Option<u64>,
    /// How many readings showed a thermal or hardware slowdown.
    pub slowdowns: u32,
}

/// NVML's reasons for a low clock that are faults. The power cap and idling are none. Each comes with its name, and
/// whether it counts on an idle GPU too: a change of power state raises the others.
pub const SLOWDOWNS: [(u64, &str, bool); 4] = [
    (0x40, "hardware thermal slowdown", true),
    (0x80, "the power brake", true),
    (0x20, "software thermal slowdown", false),
    (HARDWARE_SLOWDOWN, "hardware slowdown", false),
];
pub const HARDWARE_SLOWDOWN: u64 = 0x08;

/// The bits of a clock event mask that are faults.
pub fn slowdowns_in(events: u64) -> u64 {
    SLOWDOWNS.iter().fold(0, |found, (bit, ..)| found | events & bit)
}

/// Names them, and is empty if there are none.
pub fn describe_slowdowns(events: u64) -> String {
    SLOWDOWNS.iter().filter(|(bit, ..)| events & bit != 0).map(|(_, name, _)| name).join(" and ")
}

impl SensorSample {
    /// Takes in the sample that follows it.
    pub fn absorb(&mut self, later: &Self) {
        let (own, other) = (f64::from(self.readings), f64::from(later.readings));
        let mean = |a: Option<f64>, b: Option<f64>| {
            a.zip(b).map(|(a, b)| stats::rounded((a * own + b * other) / (own + other))).or(a).or(b)
        };
        self.power_w = mean(self.power_w, later.power_w);
        self.sm_clock_mhz = mean(self.sm_clock_mhz, later.sm_clock_mhz);
        self.temperature_c = self.temperature_c.max(later.temperature_c);
        self.clock_events = self.clock_events.into_iter().chain(later.clock_events).reduce(|a, b| a | b);
        self.readings = self.readings.saturating_add(later.readings);
        self.slowdowns = self.slowdowns.saturating_add(later.slowdowns);
    }
}

impl Telemetry {
    /// Where the energy counter was not read, this is the mean of the samples.
    pub fn mean_power(&self) -> Option<f64> {
        self.mean_power_w.or_else(|| self.whole()?.power_w)
    }

    /// All of its samples as one.
    pub fn whole(&self) -> Option<SensorSample> {
        self.samples.iter().cloned().reduce(|mut whole, next| {
            whole.absorb(&next);
            whole
        })
    }
}
