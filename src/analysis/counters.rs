//! How far error counters rose: during a run, and between an earlier run and this one.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::adapters::data_ports;
use crate::model::{
    Boot, Bundle, BusId, Counted, Facts, Gpu, GpuId, GpuState, LogEvent, LoggedBefore, Moment, Nic, Node, Origin,
    PciState, Previous, Request, Sourced, Totals, Unavailable, counter,
};

/// A burst of errors must not hide in the allowance of a long, quiet time.
const LONGEST_ALLOWANCE_S: f64 = 3600.0;

/// The time in which something happened.
#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
pub enum Period {
    #[strum(to_string = "during the run")]
    Run,
    #[strum(to_string = "since the previous record")]
    SinceRecord,
    #[strum(to_string = "since the baseline")]
    SinceBaseline,
}

/// What one part's counters gained in one period.
pub struct Rise<'a> {
    pub period: Period,
    /// The time for which a tolerated rate of errors is allowed.
    pub allowance_s: f64,
    pub counts: BTreeMap<String, u64>,
    /// Whether a port was up when the period began.
    pub was_up: bool,
    /// The sample that ended the period.
    pub origin: &'a Origin,
}

impl Rise<'_> {
    pub fn count(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or(0)
    }
}

/// One part's totals when the run began, and after its traffic if there was any.
pub struct Samples<'a> {
    pub first: (Totals, &'a Origin),
    pub after: Option<(Totals, &'a Origin)>,
}

impl<'a> Samples<'a> {
    pub fn of_gpu(facts: &'a Facts, gpu: GpuId) -> Option<Self> {
        let Gpu { bus_id, uuid, .. } = facts.gpu(gpu).map(|known| &known.fact)?;
        let sample = |state: &'a Sourced<GpuState>| {
            let memory = state.memory_health.iter().flat_map(counter::of_memory);
            let counters = state.counters.clone().into_iter().chain(memory).collect();
            (Totals { of: Counted::Gpu, bus_id: *bus_id, uuid: uuid.clone(), up: None, counters }, &state.origin)
        };
        let mut states = facts.states_of(gpu);
        let first = states.find(|it| it.moment == Moment::Before && it.error.is_none())?;
        let mut later = states.filter(|it| it.moment == Moment::After).map(sample);
        Some(Self { first: sample(first), after: later.rfind(|(totals, _)| !totals.counters.is_empty()) })
    }

    pub fn of_pci(facts: &'a Facts, bus_id: BusId) -> Option<Self> {
        let sample = |state: &'a Sourced<PciState>| {
            let counters = state.counters.clone();
            (Totals { of: Counted::Pci, bus_id: Some(bus_id), counters, ..Totals::default() }, &state.origin)
        };
        let mut states = facts.pci_states.iter().filter(|it| it.bus_id == bus_id && !it.counters.is_empty());
        Some(Self { first: sample(states.next()?), after: states.rfind(|it| it.moment == Moment::After).map(sample) })
    }

    pub fn of_port(facts: &'a Facts, port: &Nic) -> Option<Self> {
        let sample = |nic: &'a Sourced<Nic>| {
            let (of, uuid, counters) = (Counted::Port { port: nic.port }, nic.guid.clone(), nic.counters.clone());
            (Totals { of, bus_id: nic.bus_id, uuid, up: nic.up, counters }, &nic.origin)
        };
        let mut samples = facts.nics.iter().filter(|nic| nic.name == port.name && nic.port == port.port);
        Some(Self { first: sample(samples.next()?), after: samples.next_back().map(sample) })
    }

    pub fn last(self) -> Totals {
        self.after.unwrap_or(self.first).0
    }
}

/// A node's run, with the earlier runs of the same boot that it may be compared with.
pub struct Periods<'a> {
    node: &'a Node,
    time: Timestamp,
    /// Newest first.
    earlier: Vec<&'a Previous>,
}

impl<'a> Periods<'a> {
    pub fn new(node: &'a Node, time: Timestamp) -> Self {
        let boot = Boot::of(node, time);
        let all = node.facts.previous.iter().map(|previous| &previous.fact);
        Self {
            node,
            time,
            earlier: all.filter(|it| it.obstacle.is_none() && it.boot.is(&boot) == Some(true)).collect(),
        }
    }

    pub fn earlier(&self) -> &[&'a Previous] {
        &self.earlier
    }

    pub fn has_a_record_of(&self, gpu: &Gpu) -> bool {
        self.earlier.iter().any(|previous| !previous.is_baseline && has_judged(previous, gpu))
    }

    /// One entry for each period at both of whose ends the part was sampled, with the run's first.
    pub fn rises(&self, samples: Option<Samples<'a>>) -> Vec<Rise<'a>> {
        let Some(Samples { first: (first, origin), after }) = samples else { return Vec::new() };
        let run_s = self.node.attempts.iter().map(|it| it.started_s + it.duration_s).fold(1.0, f64::max);
        let owned = |rises: BTreeMap<&str, u64>| rises.into_iter().map(|(name, rise)| (name.into(), rise)).collect();
        let in_the_run = after.map(|(after, origin)| {
            let counts = owned(counter::rises(&first.counters, &after.counters));
            Rise { period: Period::Run, allowance_s: run_s, counts, was_up: first.up == Some(true), origin }
        });
        let known = self.earlier.iter().filter_map(|&it| Some((it, totals_in(it, &first)?)));
        let before_it = known.unique_by(|(previous, _)| previous.is_baseline).map(|(previous, then)| Rise {
            period: period_since(previous),
            allowance_s: self.seconds_since(previous).min(LONGEST_ALLOWANCE_S),
            counts: owned(counter::rises_across_resets(&then.counters, &first.counters)),
            was_up: then.up == Some(true),
            origin,
        });
        in_the_run.into_iter().chain(before_it).collect()
    }

    /// Whether a kernel line from before the run is new, and since what. `None` if no earlier run would have judged it.
    pub fn novelty(&self, event: &LogEvent) -> Option<(bool, Period)> {
        let (facts, age_s) = (&self.node.facts, event.age_s?);
        let gpu = event.subject.iter().flat_map(|part| part.gpus()).find_map(|gpu| facts.gpu(gpu));
        let judged = self.earlier.iter().filter(|it| gpu.is_none_or(|gpu| has_judged(it, gpu)));
        let logs = judged.filter_map(|&previous| Some((previous, previous.kernel_log.as_ref()?)));
        let verdicts = logs.unique_by(|(previous, _)| previous.is_baseline).map(|(previous, log)| {
            let is_new = log.iter().find(|line| line.key == event.key()).is_none_or(|line| {
                // Another first line shows that the log has wrapped round, and then its count proves nothing.
                event.count > line.count || event.text != line.text && age_s < self.seconds_since(previous)
            });
            (is_new, period_since(previous))
        });
        verdicts.min_by_key(|&(is_new, _)| !is_new)
    }

    fn seconds_since(&self, previous: &Previous) -> f64 {
        self.time.duration_since(previous.time).as_secs_f64().max(1.0)
    }
}

fn period_since(previous: &Previous) -> Period {
    if previous.is_baseline { Period::SinceBaseline } else { Period::SinceRecord }
}

fn has_judged(previous: &Previous, gpu: &Gpu) -> bool {
    totals_in(previous, &Totals { of: Counted::Gpu, bus_id: gpu.bus_id, ..Totals::default() }).is_some()
}

pub fn totals_in<'a>(previous: &'a Previous, part: &Totals) -> Option<&'a Totals> {
    previous.totals.iter().find(|totals| totals.is_of_the_same_part(part))
}

/// These devices and the bridges above them, each once.
pub fn pci_paths(facts: &Facts, ends: impl Iterator<Item = Option<BusId>>) -> Vec<BusId> {
    ends.flatten().flat_map(|end| facts.pci_path(end)).map(|device| device.bus_id).unique().collect()
}

/// The last totals of the parts that a run judged. The others' rises are left for a run that does judge them.
fn last_totals(node: &Node, request: &Request) -> Vec<Totals> {
    let (facts, gpus, ports) = (&node.facts, node.chosen_gpus(request), data_ports(&node.facts));
    let devices = pci_paths(facts, gpus.iter().map(|gpu| gpu.bus_id).chain(ports.iter().map(|port| port.bus_id)));
    let samples = (gpus.iter().map(|gpu| Samples::of_gpu(facts, gpu.id)))
        .chain(devices.into_iter().map(|device| Samples::of_pci(facts, device)))
        .chain(ports.iter().map(|port| Samples::of_port(facts, port)));
    samples.flatten().map(Samples::last).collect()
}

/// What a later run needs of one of this bundle's nodes.
pub fn as_previous(bundle: &Bundle, node: &Node, file: &str, is_baseline: bool) -> Sourced<Previous> {
    let lines = node.facts.log_events.iter().filter(|event| event.age_s.is_some() || event.during_run);
    let by_key = lines.map(|event| (event.key(), event)).into_group_map().into_iter();
    let line = |(key, all): (String, Vec<&Sourced<LogEvent>>)| {
        let count = all.iter().map(|event| event.count).fold(0, u64::saturating_add);
        LoggedBefore { key, text: all[0].text.clone(), count }
    };
    let was_read = node.has_inventory() && node.summary.is_none();
    let was_read = was_read && node.facts.why_unavailable(Unavailable::KERNEL_LOG).is_none();
    let length = SignedDuration::try_from_secs_f64(bundle.duration_s()).unwrap_or_default();
    let (mut totals, periods) = (last_totals(node, &bundle.request), Periods::new(node, bundle.time));
    // A port that went down stays a fault until it is up again.
    for port in totals.iter_mut().filter(|port| port.up == Some(false)) {
        let mut earlier = periods.earlier.iter().filter(|it| !it.is_baseline).filter_map(|it| totals_in(it, port));
        port.up = Some(earlier.any(|then| then.up == Some(true)));
    }
    let fact = Previous {
        is_baseline,
        file: file.into(),
        obstacle: None,
        time: bundle.time.checked_add(length).unwrap_or(bundle.time),
        boot: Boot::of(node, bundle.time),
        totals,
        kernel_log: was_read.then(|| by_key.map(line).sorted_by(|a, b| a.key.cmp(&b.key)).collect()),
    };
    Sourced { origin: Origin::line(file, 1), fact }
}
