//! Follows each GPU and adapter from record to record, whatever its index, slot or host.

use std::collections::{BTreeMap, HashMap};

use super::episodes::Episodes;
use super::sample::{PartSample, Sample};
use super::trends::{Trends, thinned};
use crate::model::{Boot, BusId, Identity, PartHistory, Place, Point, Shortfall, TimeRange, counter};

#[derive(Default)]
pub struct Tracked {
    pub history: PartHistory,
    pub episodes: Episodes,
    pub trends: Trends,
    last_counters: Option<(Boot, BTreeMap<String, u64>)>,
}

/// Gives indices into `all`.
#[derive(Default)]
pub struct Register {
    pub all: Vec<Tracked>,
    by_uuid: HashMap<String, usize>,
    by_serial: HashMap<String, usize>,
    /// Who was last seen at a host's bus id.
    by_slot: HashMap<(String, Option<BusId>), usize>,
}

impl Register {
    /// Finds or enters the part, and also gives the one that it has displaced.
    pub fn enter(&mut self, sample: &Sample, part: &PartSample) -> (usize, Option<usize>) {
        let Identity { bus_id, uuid, serial, .. } = &part.identity;
        // The GPUs of one board, and the functions of one card, share its serial number. A VM's may share a GUID.
        let own = |of: fn(&Identity) -> &Option<String>| {
            let sharing = sample.parts.iter().filter(|other| of(&other.identity) == of(&part.identity));
            sharing.count() == 1
        };
        let uuid = uuid.as_ref().filter(|_| own(|it| &it.uuid));
        let serial = serial.as_ref().filter(|_| own(|it| &it.serial));
        let slot = (sample.host.clone(), *bus_id);
        let known = serial.and_then(|it| self.by_serial.get(it)).or(uuid.and_then(|it| self.by_uuid.get(it)));
        // A GPU that is lost tells neither.
        let in_the_slot = self.by_slot.get(&slot).filter(|_| uuid.is_none() && serial.is_none());
        let index = known.or(in_the_slot).copied().unwrap_or(self.all.len());
        if index == self.all.len() {
            self.all.push(Tracked::default());
        }
        self.by_uuid.extend(uuid.map(|uuid| (uuid.clone(), index)));
        self.by_serial.extend(serial.map(|serial| (serial.clone(), index)));
        self.all[index].add(sample, part);
        let displaced = self.by_slot.insert(slot, index).filter(|&other| other != index && bus_id.is_some());
        if let Some(other) = displaced.map(|other| &mut self.all[other].history) {
            other.replaced |= other.place().is_some_and(|place| place.host == sample.host && place.bus_id == *bus_id);
        }
        (index, displaced)
    }

    pub fn in_slot(&self, host: &str, bus_id: BusId) -> Option<usize> {
        self.by_slot.get(&(host.into(), Some(bus_id))).copied()
    }
}

impl Tracked {
    fn add(&mut self, sample: &Sample, part: &PartSample) {
        let (history, time_s) = (&mut self.history, sample.time.as_second());
        let (old, new) = (std::mem::take(&mut history.identity), part.identity.clone());
        // Only root reads an adapter's serial number.
        let (uuid, serial) = (new.uuid.clone().or(old.uuid), new.serial.clone().or(old.serial));
        history.identity = Identity { uuid, serial, ..new };
        history.model = part.model.clone().or(history.model.take());
        history.replaced = false;
        let bus_id = part.identity.bus_id;
        if history.place().is_none_or(|place| place.host != sample.host || place.bus_id != bus_id) {
            let (host, seen) = (sample.host.clone(), TimeRange::default());
            history.places.push(Place { host, part: part.part.clone(), bus_id, seen });
            self.trends.note_a_move(time_s);
        }
        if let Some(place) = history.places.last_mut() {
            place.part = part.part.clone();
            place.seen.add(sample.time);
        }
        history.temperatures_c.extend(part.temperature_c.map(|degrees| Point(time_s, degrees.into())));
        if let Some([first, last]) = &part.counters {
            self.count_errors(sample, first, last);
        }
    }

    /// What the first record begins with is of unknown age, and is not counted. A new boot begins at zero.
    fn count_errors(&mut self, sample: &Sample, first: &BTreeMap<String, u64>, last: &BTreeMap<String, u64>) {
        let before: BTreeMap<_, _> = match self.last_counters.replace((sample.boot.clone(), last.clone())) {
            Some((boot, counters)) if boot.is(&sample.boot) != Some(false) => counters,
            Some((_, counters)) => {
                counters.into_iter().filter(|(name, _)| counter::OUTLAST_A_REBOOT.contains(&name.as_str())).collect()
            }
            None => first.clone(),
        };
        let rises = &mut self.history.counter_rises;
        // A sample leaves out the counters that are zero.
        let before = last.keys().map(|name| (name.clone(), 0)).chain(before).collect();
        for (name, rise) in counter::rises_across_resets(&before, last) {
            rises.entry(name.into()).and_modify(|sum| *sum = sum.saturating_add(rise)).or_insert(rise);
        }
        self.history
            .errors
            .push(Point(sample.time.as_second(), rises.values().fold(0.0, |sum, &rise| sum + rise as f64)));
    }

    pub fn finish(self, declines: &[Shortfall]) -> PartHistory {
        let has_errors = !self.history.counter_rises.is_empty();
        PartHistory {
            episodes: self.episodes.finish(),
            trends: self.trends.finish(declines),
            errors: if has_errors { thinned(&self.history.errors, f64::max) } else { Vec::new() },
            temperatures_c: thinned(&self.history.temperatures_c, f64::max),
            ..self.history
        }
    }
}
