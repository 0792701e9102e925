//! The tables of `history`.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Row, Table};
use crate::model::{Episode, History, HostHistory, PartHistory, Status};
use crate::text::{minute, some_of};

pub fn all(history: &History) -> impl Iterator<Item = Table> {
    [hosts(history), parts(history, |_| true), faults(history), changes(history)].into_iter().flatten()
}

pub fn hosts(history: &History) -> Option<Table> {
    let count = |host: &HostHistory, status| host.results.get(&status).copied().unwrap_or(0);
    let worst_first = history.hosts.iter().sorted_by_key(|host| Reverse((host.latest, count(host, Status::Fail))));
    let rows = worst_first.map(|host| {
        let texts = [host.latest.to_string(), host.name.clone(), minute(host.seen.first), minute(host.seen.last)];
        let counts = [host.seen.records, host.with_traffic, count(host, Status::Fail), host.boots];
        Row::new(Some(host.latest), texts.into_iter().chain(counts.map(|count| count.to_string())).collect_vec())
    });
    Table::new("Hosts", &["Latest", "Host", "From", "To", "Records", "With traffic", "Failed", "Boots"], rows)
}

/// Whether there is more to say of it than where it is.
pub fn has_a_past(part: &PartHistory) -> bool {
    !part.episodes.is_empty() || !part.counter_rises.is_empty() || part.places.len() > 1 || part.replaced
}

pub fn parts(history: &History, is_shown: fn(&PartHistory) -> bool) -> Option<Table> {
    let shown = history.parts.iter().filter(|part| is_shown(part));
    let rows = shown.sorted_by_key(|part| Reverse((part.episodes.len(), has_a_past(part)))).filter_map(|part| {
        let (place, earlier) = part.places.split_last()?;
        let name = history.name(&place.host, &place.part).to_string();
        let rises = part.counter_rises.iter().map(|(name, rise)| format!("{name} +{rise}"));
        let earlier =
            earlier.iter().rev().map(|it| format!("{} on {} until {}", it.part, it.host, minute(it.seen.last)));
        let cells = [
            if part.replaced { format!("{name}, replaced") } else { name },
            part.label().into(),
            part.episodes.len().to_string(),
            some_of(rises),
            some_of(earlier),
        ];
        Some(Row::new(None, cells))
    });
    Table::new("Parts", &["Part", "Serial number", "Faults", "Errors counted", "Earlier places"], rows)
}

pub fn faults(history: &History) -> Option<Table> {
    let of_parts = history.parts.iter().flat_map(|part| part.episodes.iter().map(|it| (part.label(), it)));
    let of_hosts = history.hosts.iter().flat_map(|host| host.episodes.iter().map(|it| ("", it)));
    let row = |(serial, Episode { host, fault, seen, open, .. }): (&str, &Episode)| {
        let until = if *open { "still stands".into() } else { minute(seen.last) };
        let (result, parts) = (fault.severity.to_string(), some_of(&fault.subjects));
        let cells = [result, minute(seen.first), until, host.clone(), parts, serial.into(), fault.rule.to_string()];
        Row::new(Some(fault.severity.into()), cells)
    };
    let newest_first = of_parts.chain(of_hosts).sorted_by_key(|(_, episode)| episode.seen.first).rev();
    let head = &["Result", "From", "Last seen", "Host", "Part", "Serial number", "Rule"];
    Table::new("Faults", head, newest_first.map(row))
}

pub fn changes(history: &History) -> Option<Table> {
    let all = history.hosts.iter().flat_map(|host| host.changes.iter().map(|change| (&host.name, change)));
    let rows = all.sorted_by_key(|(_, change)| Reverse(change.time)).map(|(host, it)| {
        Row::new(None, [minute(it.time), host.clone(), it.what.clone(), it.before.clone(), it.after.clone()])
    });
    Table::new("Changes", &["First seen", "Host", "What", "Before", "After"], rows)
}
