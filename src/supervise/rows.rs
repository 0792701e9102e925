//! Joins the parts of each row of a sweep, and keeps one result for all its cycles.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::model::{Average, CollectiveResult, Row};
use crate::worker::Thinned;

/// Waits for each row from so many threads, processes or members.
pub struct RowMerger {
    parts: usize,
    average: Average,
    /// By serial number, and then in rank order.
    pending: BTreeMap<u64, BTreeMap<usize, Row>>,
}

impl RowMerger {
    pub fn new(parts: usize, average: Average) -> Self {
        Self { parts, average, pending: BTreeMap::new() }
    }

    /// Gives the whole row if this was its last part.
    pub fn add(&mut self, part: usize, row: Row) -> Option<Row> {
        let serial = row.serial;
        let parts = self.pending.entry(serial).or_default();
        parts.insert(part, row);
        (parts.len() >= self.parts).then(|| merge(self.pending.remove(&serial)?, self.average))?
    }

    /// A row that not all finished counts only if one of them found it wrong.
    pub fn unfinished_and_wrong(self) -> impl Iterator<Item = Row> {
        let rows = self.pending.into_values().filter_map(move |parts| merge(parts, self.average));
        rows.filter(|row| row.result.corruption.is_some())
    }
}

fn merge(parts: BTreeMap<usize, Row>, average: Average) -> Option<Row> {
    let result = CollectiveResult::merge(&parts.values().map(|row| &row.result).collect_vec(), average)?;
    let Row { serial, index, .. } = *parts.values().next()?;
    let iterations_us_by_process = parts.into_values().flat_map(|row| row.iterations_us_by_process).collect();
    Some(Row { serial, index, result, iterations_us_by_process })
}

/// One result for each row, however often it is repeated. Its bandwidth is the mean of the cycles'.
#[derive(Default)]
pub struct Cycles(BTreeMap<usize, Repeated>);

struct Repeated {
    result: CollectiveResult,
    count: f64,
    calls_per_us: f64,
    samples: Thinned,
}

impl Cycles {
    pub fn add(&mut self, Row { index, result, .. }: &Row) {
        let first = || Repeated { result: result.clone(), count: 0.0, calls_per_us: 0.0, samples: Thinned::default() };
        let known = self.0.entry(*index).or_insert_with(first);
        known.count += 1.0;
        if known.count > 1.0 {
            known.result.add_wrong(result);
            known.result.checked_calls = known.result.checked_calls.zip(result.checked_calls).map(|(a, b)| a + b);
        }
        if result.time_us > 0.0 {
            known.calls_per_us += result.time_us.recip();
            known.result.set_time(known.count / known.calls_per_us);
            known.samples.push(result.busbw_gbps);
        }
    }

    pub fn results(self, with_samples: bool) -> impl Iterator<Item = CollectiveResult> {
        self.0.into_values().map(move |Repeated { result, samples, .. }| CollectiveResult {
            samples_gbps: if with_samples { samples.kept() } else { Vec::new() },
            ..result
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(serial: u64, time_us: f64, wrong: u64) -> Row {
        let (wrong, checked_calls) = (Some(wrong), Some(1));
        let mut result = CollectiveResult { bytes: 60_000, ranks: Some(2), wrong, checked_calls, ..Default::default() };
        result.set_time(time_us);
        Row { serial, result, ..Row::default() }
    }

    #[test]
    fn parts_are_joined_in_rank_order_whichever_comes_first() {
        for (average, time_us) in [(Average::FirstRank, 3.0), (Average::Mean, 2.0), (Average::Min, 1.0)] {
            let mut merger = RowMerger::new(2, average);
            assert_eq!(merger.add(1, row(0, 1.0, 4)).or(merger.add(1, row(1, 9.0, 0))), None);
            let whole = merger.add(0, row(0, 3.0, 1)).unwrap().result;
            assert_eq!((whole.time_us, whole.wrong), (time_us, Some(5)));
        }
    }

    #[test]
    fn cycles_keep_the_mean_bandwidth_and_every_wrong_element() {
        let mut cycles = Cycles::default();
        [row(0, 2.0, 0), row(1, 6.0, 3)].iter().for_each(|row| cycles.add(row));
        let result = cycles.results(true).exactly_one().ok().unwrap();
        assert_eq!((result.busbw_gbps, result.wrong, result.checked_calls), (20.0, Some(3), Some(2)));
        assert_eq!(result.samples_gbps, [30.0, 10.0]);
    }
}
