//! Figures over time: whether they declined, and few enough points to plot.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::sample::{Sample, Value};
use crate::analysis::Shift;
use crate::model::stats::{median, rounded, standard_error};
use crate::model::{GpuId, Point, Series, Shortfall, Test, Trend};

/// Two runs are a matter for `diff`.
const MIN_RUNS: usize = 3;
/// The earliest quarter of the runs is compared with the latest, up to this many of each.
const MAX_WINDOW: usize = 10;
const MAX_POINTS: usize = 120;

type ByTest = BTreeMap<Test, Vec<(i64, Value)>>;

#[derive(Default)]
pub struct Trends {
    /// A figure depends on the partners that a run had, so runs on other sets of GPUs are kept apart.
    by_gpus: BTreeMap<Vec<GpuId>, ByTest>,
    /// Figures before this second are of another slot or host, and are plotted but not compared.
    moved_s: Option<i64>,
}

impl Trends {
    pub fn add(&mut self, sample: &Sample, values: &[Value]) {
        for &value in values {
            let by_test = self.by_gpus.entry(sample.gpus.clone()).or_default();
            by_test.entry(value.test).or_default().push((sample.time.as_second(), value));
        }
    }

    /// The runs on the largest set of GPUs that ran often enough, or on the set that ran most.
    fn usual(&self) -> impl Iterator<Item = (&Test, &Vec<(i64, Value)>)> {
        let runs = |by_test: &ByTest| by_test.values().map(Vec::len).max().unwrap_or(0);
        let usual = self.by_gpus.iter().max_by_key(|(gpus, it)| (runs(it).min(MIN_RUNS), gpus.len(), runs(it)));
        usual.into_iter().flat_map(|(_, by_test)| by_test)
    }

    pub fn note_a_move(&mut self, time_s: i64) {
        self.moved_s = Some(time_s);
    }

    /// The latest figures beside the earliest. `place` gives the endpoints that stand for their owner.
    pub fn shifts(&self, place: &Series, tolerance: f64) -> Vec<Shift> {
        let shift = |(&test, all): (&Test, &Vec<(i64, Value)>)| {
            let all = all.iter().filter(|(time_s, _)| Some(*time_s) >= self.moved_s).map(|it| it.1).collect_vec();
            let window = (all.len() >= MIN_RUNS).then(|| (all.len() / 4).clamp(1, MAX_WINDOW))?;
            let [(expected, early_noise), (measured, late_noise)] =
                [middle(&all[..window])?, middle(&all[all.len() - window..])?];
            let series = Series { test, ..place.clone() };
            Some(Shift { series, measured, expected, noise: early_noise.hypot(late_noise), tolerance })
        };
        self.usual().filter_map(shift).collect()
    }

    /// One test of each path: the one that declined, or else the one that ran most often.
    pub fn finish(&self, declines: &[Shortfall]) -> Vec<Trend> {
        let has_declined = |test: &Test| declines.iter().any(|decline| decline.series.test == *test);
        let best_first = self.usual().sorted_by_key(|(test, all)| (!has_declined(test), usize::MAX - all.len()));
        let trend = |(&test, all): (&Test, &Vec<(i64, Value)>)| {
            let points = all.iter().map(|(time_s, value)| Point(*time_s, value.measured)).collect_vec();
            Trend { test, points: thinned(&points, f64::min) }
        };
        best_first.unique_by(|(test, _)| test.path()).map(trend).sorted_by_key(|trend| trend.test.path()).collect()
    }
}

/// The median, and its noise: that within a run, or that between the runs if it is greater.
fn middle(window: &[Value]) -> Option<(f64, f64)> {
    let values = window.iter().map(|value| value.measured).collect_vec();
    let within = median(window.iter().map(|value| value.noise))? / (window.len() as f64).sqrt();
    // Two runs say nothing of their spread: all that sets them apart may be the decline.
    let between = standard_error(&values).filter(|_| values.len() > 2).unwrap_or(0.0);
    Some((median(values)?, within.max(between)))
}

/// Keeps the worst value of each stretch of time, so that a plot hides no dip or peak.
pub fn thinned(points: &[Point], worst: fn(f64, f64) -> f64) -> Vec<Point> {
    let (first_s, last_s) = points.iter().map(|point| point.0).minmax().into_option().unwrap_or_default();
    let stretch_s = (last_s - first_s) / MAX_POINTS as i64 + 1;
    let is_joined =
        |a: &Point, b: &Point| points.len() > MAX_POINTS && (a.0 - first_s) / stretch_s == (b.0 - first_s) / stretch_s;
    let join = |stretch: &[Point]| stretch.iter().copied().reduce(|a, b| Point(b.0, worst(a.1, b.1)));
    points.chunk_by(is_joined).filter_map(join).map(|Point(time_s, value)| Point(time_s, rounded(value))).collect()
}
