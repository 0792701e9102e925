//! Tables of a run beside its baseline, and of a fleet.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Row, Table};
use crate::analysis::compare::baseline::compare;
use crate::analysis::compare::shortfall;
use crate::analysis::{Comparison, Shift};
use crate::model::stats::median;
use crate::model::{Bundle, Fleet, FleetGroup, FleetNode, Status};

pub fn all(bundle: &Bundle) -> Vec<Table> {
    let mut tables = Vec::new();
    if let Some(baseline) = &bundle.baseline {
        let comparisons = compare(bundle, baseline);
        tables.extend([changes(&comparisons), speeds(&comparisons)]);
    }
    if let Some(fleet) = &bundle.fleet {
        tables.push(nodes(fleet));
        tables.extend((1..).zip(&fleet.groups).flat_map(|(number, it)| [ranges(number, it), software(number, it)]));
    }
    tables.into_iter().flatten().collect()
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

pub fn nodes(fleet: &Fleet) -> Option<Table> {
    let row = |node: &FleetNode| {
        let faults = node.faults.iter().map(|fault| fault.rule.to_string()).unique();
        let lacks = node.lacks.iter().map(|lack| format!("{} {}", lack.found, lack.what));
        let slow = node.shortfalls.iter().map(|it| format!("{} {:.0}% worse", it.series.test.path(), it.worse_percent));
        let drift = node.drift.iter().map(|change| format!("other {}", change.what));
        let speed = node.speed_percent.map(|percent| format!("{percent:.0}%")).unwrap_or_default();
        let (status, why) = (node.status(), faults.chain(lacks).chain(slow).chain(drift).take(4).join(", "));
        let group = node.group.saturating_add(1).to_string();
        Row::new(Some(status), [status.to_string(), node.name.clone(), group, speed, why, node.file.clone()])
    };
    let head = &["Result", "Node", "Group", "Speed", "Why", "Bundle"];
    Table::new("Nodes, worst first", head, fleet.nodes.iter().map(row))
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
