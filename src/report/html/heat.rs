//! Copy speeds and latencies as grids. A cell's shade is its share of the best in its test; a mark means below the floor.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::analysis::speed::{SLOWEST_PEER_LATENCY_NS, Speed, standing_latencies};
use crate::model::{Concurrency, GpuIndex, Node, Route, Severity, Test, TrafficPath, Transfer};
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

struct Reading {
    value: f64,
    hint: String,
    links: Option<String>,
    slow: Option<Severity>,
}

type Readings = BTreeMap<Route, Reading>;

pub fn maps(node: &Node, speed: &Speed) -> Vec<Map> {
    let tests = readings(node, speed);
    let gpus: BTreeSet<_> = tests.values().flat_map(|routes| routes.keys()).flat_map(|route| route.gpus()).collect();
    let columns = gpus.into_iter().take(MAX_GPUS).collect_vec();
    let is_matrix = |test: &Test| test.path() == TrafficPath::Peer && !matches!(test, Test::AllGpus { .. });
    let (matrices, lines): (Vec<_>, Vec<_>) = tests.iter().partition(|(test, _)| is_matrix(test));

    let note = |readings: &[&Readings]| {
        let links = readings.iter().flat_map(|routes| routes.values()).flat_map(|it| &it.links).unique().collect_vec();
        if (1..=2).contains(&links.len()) { format!("Links: {}", links.iter().join(" or ")) } else { String::new() }
    };
    let line = |&(&test, routes): &(&Test, &Readings)| {
        // In a crowd a GPU may have several peers: its slowest stands for it.
        let of =
            |gpu| routes.iter().filter(|(route, _)| route.gpu == gpu).min_by(|a, b| a.1.value.total_cmp(&b.1.value));
        let cells = columns.iter().map(|&gpu| of(gpu).map(|(_, reading)| cell(test, reading, routes)));
        (format!("{test}, {}", test.unit()), cells.collect())
    };
    let by_gpu = (!lines.is_empty()).then(|| Map {
        title: "Each GPU".into(),
        note: String::new(),
        wide: true,
        columns: columns.clone(),
        rows: lines.iter().sorted_by_key(|(test, _)| test.path()).map(line).collect(),
    });
    let matrix = |(&test, routes): (&Test, &Readings)| {
        let at = |gpu, peer| routes.get(&Route::between(gpu, peer)).map(|reading| cell(test, reading, routes));
        let rows = columns.iter().map(|&gpu| (gpu.to_string(), columns.iter().map(|&peer| at(gpu, peer)).collect()));
        let title = format!("{test}, {}", test.unit());
        Map { title, note: note(&[routes]), wide: false, columns: columns.clone(), rows: rows.collect() }
    };
    matrices.into_iter().map(matrix).chain(by_gpu).collect()
}

fn readings(node: &Node, speed: &Speed) -> BTreeMap<Test, Readings> {
    let mut tests: BTreeMap<Test, Readings> = BTreeMap::new();
    for copy in speed.copies() {
        let Transfer { route, direction, engine } = copy.result.transfer;
        let (path, sustained) = (route.path(), copy.result.concurrency == Concurrency::Sustained);
        let test = match copy.result.concurrency {
            Concurrency::AllGpus | Concurrency::Sustained => Test::AllGpus { path, direction, engine, sustained },
            _ => Test::Copy { path, direction, engine },
        };
        let share =
            copy.expectation.as_ref().map(|links| format!(", {}", links.describe(copy.gbps))).unwrap_or_default();
        let corrupt = copy.result.corruption.is_some();
        let hint = format!(
            "{}: {} GB/s{share}{}",
            copy.result.transfer,
            rate(copy.gbps),
            if corrupt { ", wrong data" } else { "" }
        );
        let slow = if corrupt { Some(Severity::Fail) } else { copy.slow };
        let reading = Reading { value: copy.gbps, hint, links: copy.expectation.map(|links| links.sum), slow };
        tests.entry(test).or_default().insert(route, reading);
    }
    for latency in standing_latencies(node) {
        let (route, value) = (latency.route, latency.latency_ns);
        let slow = (route.remote().is_some() && value > SLOWEST_PEER_LATENCY_NS).then_some(Severity::Warn);
        let reading = Reading { value, hint: format!("{route}: {value:.0} ns"), links: None, slow };
        tests.entry(Test::Latency { path: route.path() }).or_default().insert(route, reading);
    }
    tests
}

fn cell(test: Test, reading: &Reading, all: &Readings) -> Cell {
    let merit = |reading: &Reading| if test.is_latency() { 1.0 / reading.value } else { reading.value };
    let best = all.values().map(merit).fold(0.0, f64::max);
    Cell {
        text: rate(reading.value),
        hint: reading.hint.clone(),
        class: reading.slow.map(|severity| severity.to_string()).unwrap_or_default(),
        // Cubed, so that a tenth less is plain to see.
        shade: (100.0 * (merit(reading) / best).powi(3)) as u8,
    }
}
