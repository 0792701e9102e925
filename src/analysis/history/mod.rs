//! Turns many runs into the history of each host and each part.

pub mod episodes;
mod parts;
mod sample;
mod trends;

use std::collections::BTreeMap;

use itertools::Itertools;

use self::episodes::Episodes;
use self::parts::Register;
use self::sample::Seen;
pub use self::sample::{Sample, samples};
use self::trends::Trends;
use super::compare::{digest, shortfall};
use crate::model::{
    Boot, DatedChange, Device, Digest, GpuId, History, HostHistory, Part, RuleId, Series, Severity, Status,
};

#[derive(Default)]
struct Host {
    history: HostHistory,
    episodes: Episodes,
    trends: Trends,
    boot: Option<Boot>,
    /// The last known version of each thing. A probe does not see all that a run does.
    software: Digest,
}

/// Takes the samples oldest first.
pub fn build(samples: &[Sample], tolerance_percent: f64) -> History {
    let (mut hosts, mut register) = (BTreeMap::<&str, Host>::new(), Register::default());
    for sample in samples {
        let host = hosts.entry(&sample.host).or_default();
        host.add(sample);
        add_parts(sample, host, &mut register);
    }
    let mut shifts = BTreeMap::<&str, Vec<_>>::new();
    for part in register.all.iter().filter(|part| !part.history.replaced) {
        if let Some(place) = part.history.place() {
            let own = part.trends.shifts(&series_of(&place.part), tolerance_percent / 100.0);
            shifts.entry(&place.host).or_default().extend(own);
        }
    }
    let finish = |(name, host): (&str, Host)| {
        let mut shifts = shifts.remove(name).unwrap_or_default();
        shifts.extend(host.trends.shifts(&Series::default(), tolerance_percent / 100.0));
        let declines = shortfall::find(&shifts);
        let (episodes, trends) = (host.episodes.finish(), host.trends.finish(&declines));
        HostHistory { name: name.into(), episodes, trends, declines, ..host.history }
    };
    let hosts = hosts.into_iter().map(finish).collect_vec();
    let parts = register.all.into_iter().map(|part| {
        let host = part.history.place().and_then(|place| hosts.binary_search_by(|it| it.name.cmp(&place.host)).ok());
        part.finish(host.map_or(&[], |index| &hosts[index].declines))
    });
    let parts = parts.sorted_by_cached_key(|part| part.place().map(|it| (it.host.clone(), it.part.clone()))).collect();
    History { tolerance_percent, hosts, parts, unreadable: Vec::new() }
}

fn series_of(part: &Part) -> Series {
    let other_endpoints = if let Part::Nic(name) = part { vec![Device::Nic(name.clone()).into()] } else { Vec::new() };
    Series { gpus: part.gpus().into_iter().filter_map(GpuId::index).collect(), other_endpoints, ..Series::default() }
}

impl Host {
    fn add(&mut self, sample: &Sample) {
        let history = &mut self.history;
        history.seen.add(sample.time);
        *history.results.entry(sample.status).or_default() += 1;
        history.latest = sample.status;
        history.with_traffic += usize::from(sample.traffic);
        // A run that could read nothing does not tell its boot.
        if sample.boot != Boot::default() {
            let last = self.boot.replace(sample.boot.clone());
            history.boots += usize::from(last.is_none_or(|last| last.is(&sample.boot) == Some(false)));
        }
        if sample.software.iter().any(|(what, version)| self.software.software.get(what) != Some(version)) {
            let now = Digest { software: sample.software.clone(), ..Digest::default() };
            let changes = digest::changes(&self.software, &now).into_iter();
            // The driver's own libraries change with it, and need no line of their own.
            let dated =
                changes.filter(|it| it.what == digest::DRIVER || digest::software_part(it) != Some(Part::Driver));
            history.changes.extend(dated.map(|it| DatedChange {
                time: sample.time,
                what: it.what,
                before: it.usual,
                after: it.found,
            }));
            self.software.software.extend(now.software);
        }
    }
}

/// Enters the record's parts, and gives each its faults and figures. The host gets the rest.
fn add_parts(sample: &Sample, host: &mut Host, register: &mut Register) {
    let (mut indices, mut faults) = (Vec::new(), BTreeMap::<usize, Vec<&Seen>>::new());
    for part in &sample.parts {
        let (index, displaced) = register.enter(sample, part);
        let label = |index: usize| register.all[index].history.label().to_owned();
        host.history.changes.extend(displaced.map(|other| DatedChange {
            time: sample.time,
            what: part.part.to_string(),
            before: label(other),
            after: label(index),
        }));
        indices.push(index);
        faults.extend(part.is_judged.then(|| (index, Vec::new())));
    }
    let find = |named: &Part| {
        let listed = sample.parts.iter().position(|it| it.part == *named).map(|position| indices[position]);
        listed
            .or_else(|| if let Part::Gpu(GpuId::Bus(at)) = named { register.in_slot(&sample.host, *at) } else { None })
    };
    let mut of_the_host = Vec::new();
    // What was not tested is no fault. Nor is a damaged record.
    let is_fault = |it: &&Seen| it.fault.severity != Severity::Inconclusive && it.fault.rule != RuleId::InputUnread;
    for seen @ Seen { fault, .. } in sample.faults.iter().filter(is_fault) {
        let ends =
            fault.subjects.iter().flat_map(|it| it.gpus().into_iter().map(Part::Gpu).pad_using(1, |_| it.clone()));
        let blamed = ends.filter_map(|end| find(&end)).unique().collect_vec();
        blamed.iter().for_each(|&index| faults.entry(index).or_default().push(seen));
        of_the_host.extend(blamed.is_empty().then_some(seen));
    }
    host.episodes.add(sample, &of_the_host);
    faults.iter().for_each(|(&index, faults)| register.all[index].episodes.add(sample, faults));
    // The figures of a run that could not be judged, as on a busy host, prove nothing.
    if sample.status != Status::Inconclusive {
        host.trends.add(sample, &sample.figures);
        for (part, index) in sample.parts.iter().zip(indices) {
            register.all[index].trends.add(sample, &part.figures);
        }
    }
}
