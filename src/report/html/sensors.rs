//! Each GPU's power, clock and temperature through a soak.

use itertools::Itertools;

use super::chart::{Chart, Line, Mark, Point, ticks, x, y};
use crate::model::{Node, SensorSample, Sourced, Telemetry, describe_slowdowns};

/// The style sheet has this many colours of line.
const COLOURS: u32 = 8;
const POWER_CAP: u64 = 0x4;

fn class(telemetry: &Telemetry) -> String {
    format!("gpu{}", telemetry.gpu.0 % COLOURS)
}

pub fn charts(node: &Node) -> Vec<Chart> {
    let all = &node.facts.telemetry;
    let limit = all.iter().filter_map(|it| node.facts.gpu(it.gpu)?.power_limit_w).reduce(f64::max);
    let samples = || all.iter().flat_map(|it| &it.samples);
    let capped = samples().filter(|it| it.clock_events.is_some_and(|events| events & POWER_CAP != 0)).count();
    let slowdowns = describe_slowdowns(samples().filter_map(|it| it.clock_events).fold(0, |all, events| all | events));
    let mut reasons = format!("The power cap, which is no fault, held in {capped} of {} samples.", samples().count());
    reasons.extend((!slowdowns.is_empty()).then(|| format!(" Dots mark {slowdowns}.")));
    [
        chart(all, ("Power", "W"), |it| it.power_w, limit, ""),
        chart(all, ("SM clock", "MHz"), |it| it.sm_clock_mhz, None, &reasons),
        chart(all, ("Temperature", "C"), |it| it.temperature_c.map(f64::from), None, ""),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn chart(
    all: &[Sourced<Telemetry>],
    (name, unit): (&str, &str),
    value: fn(&SensorSample) -> Option<f64>,
    limit: Option<f64>,
    remark: &str,
) -> Option<Chart> {
    let samples = || all.iter().flat_map(|it| &it.samples);
    let (lowest, highest) = samples().filter_map(value).minmax_by(f64::total_cmp).into_option()?;
    let (top, end_s) = (highest.max(limit.unwrap_or(1.0)) * 1.15, samples().map(|it| it.at_s).fold(0.001, f64::max));
    let (time_unit, seconds_each) =
        [("hours", 3600.0), ("minutes", 60.0)].into_iter().find(|it| end_s > 3.0 * it.1).unwrap_or(("seconds", 1.0));
    let line = |telemetry: &Sourced<Telemetry>| {
        let point = |sample: &SensorSample| {
            let (value, slowdowns) = (value(sample)?, describe_slowdowns(sample.clock_events.unwrap_or(0)));
            let hint = format!("GPU {} at {:.0} s: {value:.0} {unit}, {slowdowns}", telemetry.gpu, sample.at_s);
            let hint = Some(hint).filter(|_| !slowdowns.is_empty());
            Some(Point { x: x(sample.at_s / end_s), y: y(value / top), hint, class: "fail".into() })
        };
        let points = telemetry.samples.iter().filter_map(point).collect();
        Line { class: class(telemetry), name: format!("GPU {}", telemetry.gpu), points }
    };
    Some(Chart {
        title: format!("{name} in {unit}, over {time_unit}"),
        note: format!("From {lowest:.0} to {highest:.0} {unit}. {remark}").trim_end().into(),
        x_ticks: ticks(end_s / seconds_each, x),
        y_ticks: ticks(top, y),
        levels: limit
            .into_iter()
            .map(|limit| Mark { at: y(limit / top), label: format!("limit {limit:.0}") })
            .collect(),
        lines: all.iter().map(line).collect(),
    })
}
