//! Tables of a run beside its baseline, of a fleet, and of one node's ticket.

pub mod ticket;

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Row, Table};
use crate::analysis::compare::baseline::compare;
use crate::analysis::compare::blamed::{self, Blamed};
use crate::analysis::compare::shortfall;
use crate::analysis::{Comparison, Shift};
use crate::model::stats::median;
use crate::model::{Bundle, Fleet, FleetGroup, FleetNode, Status};

/// A passing node's speed needs no explanation from this percentage up.
const AS_FAST_AS_ITS_GROUP: f64 = 98.0;

pub fn all(bundle: &Bundle) -> Vec<Table> {
    let groups = (1..).zip(bundle.fleet.iter().flat_map(|fleet| &fleet.groups));
    let groups = groups.flat_map(|(number, it)| [ranges(number, it), software(number, it)]).flatten();
    let history = bundle.history.iter().flat_map(super::history::all);
    ticket::figures(bundle)
        .into_iter()
        .chain(with_baseline(bundle))
        .chain(nodes(bundle))
        .chain(groups)
        .chain(history)
        .collect()
}

/// The software and the speeds, before and after.
pub fn with_baseline(bundle: &Bundle) -> Vec<Table> {
    let Some(baseline) = &bundle.baseline else { return Vec::new() };
    let comparisons = compare(bundle, baseline);
    [changes(&comparisons), speeds(&comparisons)].into_iter().flatten().collect()
}

fn changes(comparisons: &[Comparison]) -> Option<Table> {
    let changes = comparisons.iter().flat_map(|comparison| comparison.changes.clone()).unique();
    let rows = changes.map(|change| Row::new(None, [change.what, change.usual, change.found]));
    Table::new("What changed", &["What", "Baseline", "Now"], rows)
}

fn speeds(comparisons: &[Comparison]) -> Option<Table> {
    let fallen =
        comparisons.iter().flat_map(|it| shortfall::fallen(&it.shifts)).map(|shift| shift.series.test).counts();
    let by_test = comparisons.iter().flat_map(|it| &it.shifts).into_group_map_by(|shift| shift.series.test);
    let sorted = by_test.into_iter().sorted_by_key(|(test, _)| (!fallen.contains_key(test), test.path(), *test));
    let rows = sorted.filter_map(|(test, shifts)| {
        let middle = |of: fn(&Shift) -> f64| median(shifts.iter().map(|shift| of(shift)));
        let (before, now) = (middle(|shift| shift.expected)?, middle(|shift| shift.measured)?);
        let worst = shifts.iter().max_by(|a, b| a.worse().total_cmp(&b.worse()))?;
        let change = |now: f64, before: f64| format!("{:+.1}%", (1000.0 * (now / before - 1.0)).round() / 10.0 + 0.0);
        let (status, result) = match fallen.get(&test) {
            Some(count) => (Status::Fail, format!("{count} of {} worse", shifts.len())),
            None => (Status::Pass, "no worse".into()),
        };
        let worst = change(worst.measured, worst.expected);
        let [was, is] = [before, now].map(|value| test.unit().show(value));
        Some(Row::new(Some(status), [result, test.to_string(), was, is, change(now, before), worst]))
    });
    Table::new("Speed against the baseline", &["Result", "Test", "Baseline", "Now", "Median", "Worst"], rows)
}

pub fn nodes(bundle: &Bundle) -> Option<Table> {
    let fleet = bundle.fleet.as_ref()?;
    let row = |(node, findings): (&FleetNode, Vec<Blamed>)| {
        let status = findings.iter().map(|it| it.severity.into()).max().unwrap_or(Status::Pass);
        let speed = node.shown_speed().map(|percent| format!("{percent}%")).unwrap_or_default();
        let (group, why) = (node.group.saturating_add(1).to_string(), why(fleet, node, status));
        Row::new(Some(status), [status.to_string(), node.name.clone(), group, speed, why, node.file.clone()])
    };
    let head = &["Result", "Node", "Group", "Speed", "Why", "Bundle"];
    Table::new("Nodes, worst first", head, fleet.nodes.iter().zip(blamed::in_fleet(bundle, fleet)).map(row))
}

/// Explains a node's result and its speed in a few words.
pub fn why(fleet: &Fleet, node: &FleetNode, status: Status) -> String {
    let faults = node.faults.iter().map(|fault| fault.rule.to_string()).unique();
    let lacks = node.lacks.iter().map(|lack| format!("{} {}", lack.found, lack.what));
    let slow = node.shortfalls.iter().sorted_by(|a, b| a.speed_percent().total_cmp(&b.speed_percent()));
    let slow = slow.map(|it| format!("{} {:.0}% worse", it.series.test.path(), it.worse_percent));
    let excuse = node.shown_speed().filter(|&speed| speed < AS_FAST_AS_ITS_GROUP && !node.is_slow()).map(|speed| {
        match 100.0 - speed <= fleet.tolerance_percent {
            true => format!("speed within the {}% tolerance", fleet.tolerance_percent),
            false => "speed within the noise or the group's spread".into(),
        }
    });
    let drift = node.drift.iter().map(|change| format!("other {}", change.what));
    let waived = (status == Status::Pass && node.status() > status).then(|| "waived by the policy".into());
    // The speed's reason is among the first four.
    faults.chain(lacks).take(3).chain(slow).chain(excuse).chain(drift).take(4).chain(waived).join(", ")
}

fn ranges(number: usize, group: &FleetGroup) -> Option<Table> {
    let rows = group.ranges.iter().sorted_by_key(|range| range.test.path()).map(|range| {
        let [lowest, median, highest] =
            [range.lowest, range.median, range.highest].map(|it| range.test.unit().show(it));
        Row::new(None, [range.test.to_string(), range.nodes.to_string(), lowest, median, highest])
    });
    let title = format!("Group {number}: {}", group.hardware);
    Table::new(&title, &["Test", "Nodes", "Lowest", "Median", "Highest"], rows)
}

fn software(number: usize, group: &FleetGroup) -> Option<Table> {
    let rows = group.software.iter().sorted_by_key(|(_, values)| values.len() == 1).flat_map(|(what, values)| {
        let values = values.iter().sorted_by_key(|&(_, nodes)| Reverse(nodes)).enumerate();
        values.map(|(place, (value, nodes))| {
            Row::new((place > 0).then_some(Status::Warn), [what.clone(), value.clone(), nodes.to_string()])
        })
    });
    Table::new(&format!("Software in group {number}"), &["What", "Value", "Nodes"], rows)
}
