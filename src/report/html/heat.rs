//! Copy speeds and latencies as grids. A cell's shade is its share of the best in its test; a mark means below the floor.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::analysis::{Assessed, Speed};
use crate::model::{GpuIndex, Route, Severity, Shape, Test, TrafficPath};
use crate::text::rate;

/// A damaged or hand-made bundle could ask for a grid of any size.
const MAX_GPUS: usize = 32;

pub struct Map {
    pub title: String,
    pub note: String,
    pub wide: bool,
    pub columns: Vec<GpuIndex>,
    pub rows: Vec<(String, Vec<Option<Cell>>)>,
}

#[derive(Clone)]
pub struct Cell {
    pub text: String,
    pub hint: String,
    pub class: String,
    /// From 0 to 100.
    pub shade: u8,
}

type Readings<'a> = BTreeMap<Route, Assessed<'a>>;

pub fn maps(speed: &Speed) -> Vec<Map> {
    let mut tests: BTreeMap<Test, Readings> = BTreeMap::new();
    for (route, it) in speed.assess().into_iter().filter_map(|it| Some((it.route()?, it))) {
        tests.entry(it.test).or_default().insert(route, it);
    }
    let gpus: BTreeSet<_> = tests.values().flat_map(|routes| routes.keys()).flat_map(|route| route.gpus()).collect();
    let columns = gpus.into_iter().take(MAX_GPUS).collect_vec();
    let is_matrix = |test: &Test| test.path() == TrafficPath::Peer && test.shape() != Shape::Pooled;
    let (matrices, lines): (Vec<_>, Vec<_>) = tests.iter().partition(|(test, _)| is_matrix(test));

    let note = |routes: &Readings| {
        let links = routes.values().filter_map(|it| Some(&it.expectation.as_ref()?.sum)).unique().collect_vec();
        if (1..=2).contains(&links.len()) { format!("Links: {}", links.iter().join(" or ")) } else { String::new() }
    };
    let line = |&(&test, routes): &(&Test, &Readings)| {
        // When all run at once a GPU may have several peers, and the slowest is shown.
        let of =
            |gpu| routes.iter().filter(|(route, _)| route.gpu == gpu).min_by(|a, b| a.1.figure.total_cmp(&b.1.figure));
        let cells = columns.iter().map(|&gpu| of(gpu).map(|(_, reading)| cell(reading, routes)));
        (format!("{test}, {}", test.unit()), cells.collect())
    };
    let rows = lines.iter().sorted_by_key(|(test, _)| test.path()).map(line).collect();
    let by_gpu = Map { title: "Each GPU".into(), note: String::new(), wide: true, columns: columns.clone(), rows };
    let matrix = |(&test, routes): (&Test, &Readings)| {
        let at = |gpu, peer| routes.get(&Route::between(gpu, peer)).map(|reading| cell(reading, routes));
        let rows = columns.iter().map(|&gpu| (gpu.to_string(), columns.iter().map(|&peer| at(gpu, peer)).collect()));
        let title = format!("{test}, {}", test.unit());
        Map { title, note: note(routes), wide: false, columns: columns.clone(), rows: rows.collect() }
    };
    matrices.into_iter().map(matrix).chain((!lines.is_empty()).then_some(by_gpu)).collect()
}

fn cell(reading: &Assessed, all: &Readings) -> Cell {
    let (unit, text) = (reading.test.unit(), rate(reading.figure));
    let merit = |it: &Assessed| if unit.higher_is_better() { it.figure } else { 1.0 / it.figure };
    let best = all.values().map(merit).fold(0.0, f64::max);
    let links = reading.expectation.iter().map(|links| links.describe(reading.figure));
    let notes = links.chain(reading.wrong.map(|_| "wrong data".into()));
    Cell {
        hint: [format!("{}: {text} {unit}", reading.label)].into_iter().chain(notes).join(", "),
        text: if reading.wrong.is_some() { "wrong".into() } else { text },
        class: reading.wrong.map(|_| Severity::Fail).or(reading.slow).map(|it| it.to_string()).unwrap_or_default(),
        // Cubed, so that a tenth less is plain to see.
        shade: (100.0 * (merit(reading) / best).powi(3)) as u8,
    }
}
