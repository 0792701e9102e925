//! Each host's speeds, errors and temperatures over time, with a line for each part.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::Timestamp;

use super::chart::{Chart, Line, Mark, Point, ticks_between, x, y};
use crate::model::{self, Episode, History, HostHistory, Part, PartHistory, Status, Test};
use crate::text::{minute, rate_range};

const MAX_HOSTS: usize = 8;
/// The style sheet has this many colours of line.
const COLOURS: usize = 8;

pub struct Plots {
    pub host: String,
    /// The class and the name of each line.
    pub legend: Vec<(String, String)>,
    pub charts: Vec<Chart>,
}

/// A part, or the node as a whole.
struct Owner<'a> {
    name: String,
    class: String,
    episodes: &'a [Episode],
}

type Curve<'a> = (&'a Owner<'a>, &'a [model::Point]);

/// The hosts with most to show come first.
pub fn plots(history: &History) -> Vec<Plots> {
    let failures = |host: &HostHistory| host.results.get(&Status::Fail).copied();
    let hosts = history.hosts.iter().sorted_by_key(|host| Reverse((host.latest, failures(host), host.declines.len())));
    hosts.take(MAX_HOSTS).map(|host| of_host(history, host)).filter(|plots| !plots.charts.is_empty()).collect()
}

fn of_host(history: &History, host: &HostHistory) -> Plots {
    let here = history.parts.iter().filter_map(|part| Some((part.place().filter(|it| it.host == host.name)?, part)));
    let (gpus, adapters): (Vec<_>, Vec<_>) = here.partition(|(place, _)| matches!(place.part, Part::Gpu(_)));
    let numbered = gpus.into_iter().enumerate().chain(adapters.into_iter().enumerate());
    let parts = numbered.map(|(number, (place, part))| {
        let name = format!("{}{}", place.part, if part.replaced { " (replaced)" } else { "" });
        let class =
            format!("gpu{}{}", number % COLOURS, if matches!(place.part, Part::Nic(_)) { " adapter" } else { "" });
        (Owner { name, class, episodes: &part.episodes }, part)
    });
    let parts = parts.collect_vec();
    let node = Owner { name: "all GPUs together".into(), class: "whole".into(), episodes: &host.episodes };
    let trends = parts.iter().flat_map(|(owner, part)| part.trends.iter().map(move |trend| (owner, trend)));
    let trends = trends.chain(host.trends.iter().map(|trend| (&node, trend)));
    let by_test = trends.map(|(owner, trend)| (trend.test, (owner, &trend.points[..]))).into_group_map();
    let has_declined = |test: &Test| host.declines.iter().any(|decline| decline.series.test == *test);
    let speeds = by_test.into_iter().sorted_by_key(|(test, _)| (!has_declined(test), test.path(), *test));
    let of_parts = |points: fn(&PartHistory) -> &[model::Point]| {
        parts.iter().map(|(owner, part)| (owner, points(part))).collect_vec()
    };
    let all = [("Errors counted since the first record".to_owned(), of_parts(|part| &part.errors))]
        .into_iter()
        .chain(speeds.map(|(test, curves)| (format!("{test}, {}", test.unit()), curves)))
        .chain([("Highest temperature, C".to_owned(), of_parts(|part| &part.temperatures_c))]);
    let charts = all.filter_map(|(title, curves)| chart(title, &curves)).collect_vec();
    let lines = charts.iter().flat_map(|chart| &chart.lines).map(|line| (line.class.clone(), line.name.clone()));
    Plots { host: host.name.clone(), legend: lines.unique().sorted_by(|a, b| a.1.cmp(&b.1)).collect(), charts }
}

fn chart(title: String, curves: &[Curve]) -> Option<Chart> {
    let points = || curves.iter().flat_map(|(_, points)| points.iter());
    let (first_s, last_s) = points().map(|point| point.0).minmax().into_option()?;
    let (lowest, highest) = points().map(|point| point.1).minmax_by(f64::total_cmp).into_option()?;
    // The axis is cut, so that a loss of a few percent shows, but not so far that noise looks like one.
    let margin = ((highest - lowest) * 0.15).max(highest * 0.08).max(0.1);
    let (bottom, top) = ((lowest - margin).max(0.0), highest + margin);
    let across = |time_s: i64| x((time_s as f64 - first_s as f64) / (last_s as f64 - first_s as f64).max(1.0));
    let line = |&(owner, points): &Curve| {
        let mut points = points
            .iter()
            .map(|&model::Point(time_s, value)| {
                let hint = (points.len() == 1).then(|| format!("{}: {value}", owner.name));
                (
                    time_s,
                    Point { x: across(time_s), y: y((value - bottom) / (top - bottom)), hint, class: String::new() },
                )
            })
            .collect_vec();
        for Episode { fault, seen, .. } in owner.episodes {
            let at = points.partition_point(|(time_s, _)| *time_s < seen.first.as_second());
            if let Some((_, point)) = points.get_mut(at) {
                point.hint = Some(format!("{}: {} on {}", owner.name, fault.rule, minute(seen.first)));
                point.class = fault.severity.to_string();
            }
        }
        Line {
            class: owner.class.clone(),
            name: owner.name.clone(),
            points: points.into_iter().map(|it| it.1).collect(),
        }
    };
    let format = if last_s.saturating_sub(first_s) > 3 * 86_400 { "%d %b" } else { "%H:%M" };
    let tick = |step: i64| {
        let time_s = first_s + last_s.saturating_sub(first_s) / 4 * step;
        Some(Mark { at: across(time_s), label: Timestamp::from_second(time_s).ok()?.strftime(format).to_string() })
    };
    Some(Chart {
        title,
        note: format!("Seen: {}.", rate_range([lowest, highest].into_iter())?),
        x_ticks: (0..=4).filter_map(tick).dedup_by(|a, b| a.label == b.label).collect(),
        y_ticks: ticks_between(bottom, top, y),
        levels: Vec::new(),
        lines: curves.iter().filter(|(_, points)| !points.is_empty()).map(line).collect(),
    })
}
