//! Which of one host's records are no longer needed.

use std::collections::{HashMap, HashSet};

use super::name::Name;
use crate::model::Status;

/// A day of five-minute probes.
const NEWEST: usize = 300;
const NEWEST_FAILURES: usize = 1000;
/// Failures and other results have this quota each, so that a warning that comes and goes displaces no failure.
const NEWEST_CHANGES: usize = 1000;

const HOUR_S: i64 = 3600;
const DAY_S: i64 = 24 * HOUR_S;
/// Up to each age, one record of each command and status stays for each stretch of this length.
const SPACING: [(i64, i64); 3] = [(7 * DAY_S, HOUR_S), (400 * DAY_S, DAY_S), (3650 * DAY_S, 30 * DAY_S)];

/// Takes the records oldest first, and gives the indices of those to delete.
pub fn surplus(names: &[Name]) -> Vec<usize> {
    // Ages count from the oldest of the newest, so that a few runs with a wrong clock make nothing old.
    let Some(reference) = names.iter().nth_back(NEWEST - 1) else { return Vec::new() };
    let (mut states, mut stretches) = (HashMap::new(), HashSet::new());
    let mut marks = Vec::new();
    for Name { time, command, status, state, .. } in names {
        let is_change = states.insert(command, (status, state)) != Some((status, state));
        let age_s = reference.time.as_second() - time.as_second();
        let spacing = SPACING.into_iter().find(|&(up_to_s, _)| age_s <= up_to_s);
        let begins_a_stretch = spacing
            .is_some_and(|(_, every_s)| stretches.insert((command, status, every_s, time.as_second() / every_s)));
        marks.push((is_change, begins_a_stretch));
    }
    let (mut failures, mut changes) = (0, [0, 0]);
    let is_surplus = |&index: &usize| {
        let ((is_change, begins_a_stretch), failed) = (marks[index], names[index].status == Status::Fail);
        let changes = &mut changes[usize::from(failed)];
        failures += usize::from(failed);
        *changes += usize::from(is_change);
        let is_kept = names.len() - index <= NEWEST
            || failed && failures <= NEWEST_FAILURES
            || is_change && *changes <= NEWEST_CHANGES;
        !is_kept && !begins_a_stretch
    };
    (0..names.len()).rev().filter(is_surplus).collect()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    const PROBES_A_YEAR: i64 = 365 * 288;

    /// Thins once a week, which keeps what thinning after every probe would.
    fn after_a_year(result: impl Fn(i64) -> (Status, u32)) -> Vec<Name> {
        let mut names = Vec::new();
        for probe in 0..PROBES_A_YEAR {
            let ((status, state), time) = (result(probe), Timestamp::from_second(probe * 300).unwrap());
            names.push(Name { time, command: "probe".into(), status, state, content: probe as u32 });
            if probe % 2016 == 0 || probe == PROBES_A_YEAR - 1 {
                let surplus: HashSet<_> = surplus(&names).into_iter().map(|index| names[index].content).collect();
                names.retain(|name| !surplus.contains(&name.content));
            }
        }
        names
    }

    fn has(names: &[Name], probe: u32) -> bool {
        names.iter().any(|name| name.content == probe)
    }

    #[test]
    fn a_year_of_passes_keeps_each_failure_each_change_and_every_day() {
        let names = after_a_year(|probe| match probe {
            1001..1004 => (Status::Fail, 1),
            ..5005 => (Status::Pass, 0),
            _ => (Status::Pass, 2),
        });
        assert!((800..880).contains(&names.len()), "{}", names.len());
        assert!([0, 1001, 1002, 1003, 1004, 5005].into_iter().all(|probe| has(&names, probe)));
        assert!(names.windows(2).all(|pair| pair[1].time.as_second() - pair[0].time.as_second() <= DAY_S));
    }

    #[test]
    fn a_lasting_failure_and_a_restless_warning_stay_bounded_and_displace_no_early_failure() {
        for later in [[(Status::Fail, 2); 2], [(Status::Warn, 2), (Status::Pass, 3)]] {
            let names = after_a_year(|probe| if probe == 7 { (Status::Fail, 1) } else { later[probe as usize % 2] });
            assert!(names.len() < 2200 && has(&names, 7), "{}", names.len());
        }
    }
}
