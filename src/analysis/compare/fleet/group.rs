//! Compares each node with the median of its like: figure by figure, since the paths within one node differ by design.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::{Entry, Sample};
use crate::analysis::compare::digest::{self, UNSET};
use crate::analysis::compare::shortfall;
use crate::analysis::{Shift, outlier};
use crate::model::stats::{median, rounded};
use crate::model::{Change, Digest, FleetGroup, Series, Shortfall, Test, TestRange};

type Count = fn(&Sample) -> Option<usize>;
const COUNTS: [(&str, Count); 4] = [
    ("GPUs", |sample| Some(sample.installed_gpus)),
    ("NVLinks up on a GPU", |sample| sample.digest.gpus.iter().filter_map(|gpu| Some(gpu.nvlinks_up? as usize)).min()),
    ("PCIe lanes on a GPU", |sample| sample.digest.gpus.iter().filter_map(|gpu| Some(gpu.pcie_lanes? as usize)).min()),
    ("network ports up", |sample| (!sample.digest.summarised).then_some(sample.digest.ports_up.len())),
];

/// Fills in each entry's shortfalls, lacks and drift.
pub fn compare(entries: &mut [Entry], positions: &[Series], tolerance: f64) -> FleetGroup {
    let gpus = commonest(entries.iter().map(|entry| entry.sample.installed_gpus).counts()).unwrap_or(0);
    let description = entries.first().map_or("", |entry| &entry.sample.hardware.description);
    let hardware = format!("{gpus} x {description}");
    find_lacks(entries);
    let ranges = find_shortfalls(entries, positions, tolerance);
    FleetGroup { hardware, size: entries.len(), ranges, software: find_drift(entries) }
}

/// A tie goes to the greater value, which for a version is usually the later.
fn commonest<T: Ord>(counts: impl IntoIterator<Item = (T, usize)>) -> Option<T> {
    counts.into_iter().map(|(value, count)| (count, value)).max().map(|(_, value)| value)
}

fn find_shortfalls(entries: &mut [Entry], positions: &[Series], tolerance: f64) -> Vec<TestRange> {
    let figures = entries.iter().flat_map(|entry| &entry.figures);
    let (mut medians, mut spreads) = (HashMap::new(), Vec::new());
    for (position, values) in figures.map(|figure| (figure.position, figure.measured)).into_group_map() {
        let values = || values.iter().map(|&value| f64::from(value));
        if let Some(middle) = outlier::FLEET.usual(values()).filter(|&middle| middle > 0.0) {
            medians.insert(position, middle);
            spreads.push((positions[position as usize].test, outlier::allowed_loss(values(), middle)));
        }
    }
    // A few nodes give a poor spread for one position, but a test has many positions.
    let spreads = median_by_test(spreads);
    let mut by_test: BTreeMap<Test, Vec<f64>> = BTreeMap::new();
    for Entry { sample, figures } in entries {
        let shifts = figures.iter().filter_map(|figure| {
            let expected = *medians.get(&figure.position)?;
            let series = positions[figure.position as usize].clone();
            let (tolerance, noise) = (tolerance.max(spreads[&series.test]), 1.25 * f64::from(figure.noise));
            Some(Shift { series, measured: figure.measured.into(), expected, noise, tolerance })
        });
        let shifts = shifts.collect_vec();
        sample.node.shortfalls = shortfall::find(&shifts);
        let steady = shifts.iter().filter(|shift| shift.series.test.is_steady());
        let speeds = median_by_test(steady.map(|shift| (shift.series.test, 100.0 * shift.measured / shift.expected)));
        let worst = sample.node.shortfalls.iter().map(Shortfall::speed_percent).reduce(f64::min);
        sample.node.speed_percent =
            worst.or(speeds.into_values().reduce(f64::min)).map(|speed| (speed * 10.0).round() / 10.0);
        let own = figures.iter().map(|figure| (positions[figure.position as usize].test, figure.measured.into()));
        median_by_test(own).into_iter().for_each(|(test, middle)| by_test.entry(test).or_default().push(middle));
    }
    let range = |(test, values): (Test, Vec<f64>)| {
        let (lowest, highest) = values.iter().copied().map(rounded).minmax().into_option()?;
        Some(TestRange { test, nodes: values.len(), lowest, median: rounded(median(values)?), highest })
    };
    by_test.into_iter().filter_map(range).collect()
}

fn median_by_test(values: impl IntoIterator<Item = (Test, f64)>) -> HashMap<Test, f64> {
    values.into_iter().into_group_map().into_iter().filter_map(|(test, all)| Some((test, median(all)?))).collect()
}

fn find_lacks(entries: &mut [Entry]) {
    for (what, count) in COUNTS {
        let Some(usual) = commonest(entries.iter().filter_map(|entry| count(&entry.sample)).counts()) else { continue };
        for Entry { sample, .. } in entries.iter_mut() {
            if let Some(found) = count(sample).filter(|&found| found < usual) {
                let lack = Change { what: what.into(), usual: usual.to_string(), found: found.to_string() };
                sample.node.lacks.push(lack);
            }
        }
    }
}

type ValueCounts = BTreeMap<String, BTreeMap<String, usize>>;

fn find_drift(entries: &mut [Entry]) -> ValueCounts {
    let (usual, counts) = usual(entries.iter().map(|entry| &entry.sample.digest));
    for Entry { sample, .. } in entries {
        sample.node.drift = digest::changes(&usual, &sample.digest);
    }
    counts
}

/// The commonest value of each piece of software and each setting, and how many nodes have each value.
pub fn usual<'a>(digests: impl Iterator<Item = &'a Digest> + Clone) -> (Digest, ValueCounts) {
    let digests = || digests.clone();
    let mut software = count_values(digests().map(|digest| &digest.software));
    let mut settings = count_values(digests().flat_map(|digest| &digest.settings));
    let read = digests().filter(|digest| digest.settings.is_some()).count();
    for values in settings.values_mut() {
        let unset = read - values.values().sum::<usize>();
        values.extend((unset > 0).then(|| (UNSET.into(), unset)));
    }
    let usual = |counts: &ValueCounts| {
        counts.iter().filter_map(|(what, values)| Some((what.clone(), commonest(values.clone())?))).collect()
    };
    let mut usual_settings: BTreeMap<String, String> = usual(&settings);
    usual_settings.retain(|_, value| value != UNSET);
    let usual = Digest { software: usual(&software), settings: Some(usual_settings), ..Digest::default() };
    software.append(&mut settings);
    (usual, software)
}

fn count_values<'a>(maps: impl Iterator<Item = &'a BTreeMap<String, String>>) -> ValueCounts {
    let mut counts: ValueCounts = BTreeMap::new();
    for ((what, value), count) in maps.flatten().counts() {
        counts.entry(what.clone()).or_default().insert(value.clone(), count);
    }
    counts
}
