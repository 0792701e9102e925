//! The fewest parts that explain the figures that fell.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::shortfall::Shift;
use crate::analysis::Tested;
use crate::analysis::suspects::reduce;
use crate::model::{Part, Shortfall, TrafficPath};

/// `all` holds the figures of one path, and `fallen` the indices of some.
pub fn parts(all: &[&Shift], fallen: &BTreeSet<usize>) -> Vec<Part> {
    let tested = all.iter().enumerate().filter_map(|(index, Shift { series, .. })| {
        let ends = Some(series.parts()).filter(|ends| ends.len() == 1 || series.is_point_to_point())?;
        Some(Tested { ends, kind: series.test, failed: fallen.contains(&index) })
    });
    let parts = reduce(tested);
    match all.first().map(|shift| shift.series.test.path()) {
        // If most GPUs' host copies are equally slow, the cause is not a link between the GPUs.
        Some(TrafficPath::Host | TrafficPath::Local | TrafficPath::Memory | TrafficPath::Compute)
            if parts.is_empty() || is_whole(&parts) =>
        {
            vec![Part::Config]
        }
        _ if parts.is_empty() => vec![Part::Fabric],
        _ => parts,
    }
}

/// Adds the shortfalls' parts to `known`. A test over all GPUs adds none if any single part is suspect already.
pub fn together(known: Vec<Part>, shortfalls: &[Shortfall]) -> Vec<Part> {
    let mut parts = known;
    for shortfall in shortfalls.iter().sorted_by_key(|shortfall| is_whole(&shortfall.parts)) {
        if parts.is_empty() || !is_whole(&shortfall.parts) {
            let unexplained = shortfall.parts.iter().filter(|part| !parts.iter().any(|known| known.covers(part)));
            parts.extend(unexplained.cloned().collect_vec());
        }
    }
    parts.into_iter().unique().collect()
}

fn is_whole(parts: &[Part]) -> bool {
    matches!(parts, [Part::Fabric | Part::Config])
}
