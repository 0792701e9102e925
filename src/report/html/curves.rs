//! Bandwidth against message size for each collective, beside what the links should give.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::chart::{self, Chart, Line, Mark, Point};
use crate::analysis::{JUDGED_BYTES, Speed, measurement};
use crate::model::{CollectiveResult, Layout, Node, Operation, Severity, Sourced, Test, TestResult};
use crate::text::rate;

const MAX_CHARTS: usize = 24;

type Curves = BTreeMap<Layout, BTreeMap<u64, Sourced<CollectiveResult>>>;

pub fn charts(node: &Node, speed: &Speed) -> Vec<Chart> {
    let mut charts: BTreeMap<(Operation, Option<u32>), Curves> = BTreeMap::new();
    for it in measurement::current(node).filter(|it| it.conditions.bytes > Some(0) && it.value.is_some()) {
        if let (TestResult::Collective(result), Test::Collective { layout, .. }) = (it.result, it.test) {
            let curves = charts.entry((result.operation, result.ranks)).or_default();
            curves.entry(layout).or_default().insert(result.bytes, Sourced { origin: it.origin, fact: result.clone() });
        }
    }
    charts.values().take(MAX_CHARTS).filter_map(|curves| chart(curves, speed)).collect()
}

fn chart(curves: &Curves, speed: &Speed) -> Option<Chart> {
    let results = || curves.values().flat_map(|curve| curve.values());
    let (smallest, largest) = results().minmax_by_key(|result| result.bytes).into_option()?;
    // One rank has no bus.
    let alone = largest.ranks == Some(1);
    let gbps = |result: &Sourced<CollectiveResult>| if alone { result.algbw_gbps } else { result.busbw_gbps };
    let links = speed.expect_collective(largest, &largest.origin).filter(|_| largest.bytes >= JUDGED_BYTES);
    let levels = links.iter().flat_map(|it| [("expected", it.typical_gbps()), ("floor", it.raw_gbps * it.floors.warn)]);
    let highest = results().map(gbps).chain(levels.clone().map(|(_, gbps)| gbps)).fold(0.001, f64::max) * 1.1;

    let [from, to] = [smallest, largest].map(|result| (result.bytes as f64).log2());
    let along = |bytes: u64| if to > from { ((bytes as f64).log2() - from) / (to - from) } else { 0.5 };
    let x = |bytes| chart::x(along(bytes));
    let y = |gbps: f64| chart::y(gbps / highest);
    let point = |result: &Sourced<CollectiveResult>| {
        let wrong = result.wrong > Some(0);
        let (bytes, speed_text) = (size(result.bytes), rate(gbps(result)));
        let hint =
            format!("{bytes}: {speed_text} GB/s, {:.1} us{}", result.time_us, if wrong { ", wrong data" } else { "" });
        let severity = wrong.then_some(Severity::Fail).or(speed.slowness(result));
        let class = severity.map(|it| it.to_string()).unwrap_or_default();
        Point { x: x(result.bytes), y: y(gbps(result)), hint: Some(hint), class }
    };
    let powers = (from.ceil() as u32..=(to.round() as u32).min(63)).rev();
    let x_ticks = powers.step_by(((to - from) / 4.0).ceil().max(1.0) as usize).map(|power| 1u64 << power);
    let reached = format!("{} GB/s at {}", rate(gbps(largest)), size(largest.bytes));
    Some(Chart {
        title: format!("{}, {} GB/s", largest.operation.collective, if alone { "algorithm" } else { "bus" }),
        note: format!(
            "{reached}, {}",
            links.as_ref().map_or("not judged for speed".into(), |it| it.describe(gbps(largest)))
        ),
        x_ticks: x_ticks.map(|bytes| Mark { at: x(bytes), label: size(bytes) }).collect(),
        y_ticks: chart::ticks(highest, chart::y),
        levels: levels.map(|(name, gbps)| Mark { at: y(gbps), label: format!("{name} {}", rate(gbps)) }).collect(),
        lines: (curves.iter())
            .map(|(layout, curve)| Line {
                class: layout.to_string(),
                name: layout.to_string(),
                points: curve.values().map(point).collect(),
            })
            .collect(),
    })
}

fn size(bytes: u64) -> String {
    let mut units = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter();
    let (shift, unit) = units.find(|&(shift, _)| bytes as f64 >= 0.99 * (1u64 << shift) as f64).unwrap_or((0, "B"));
    format!("{} {unit}", (10.0 * bytes as f64 / (1u64 << shift) as f64).round() / 10.0)
}
