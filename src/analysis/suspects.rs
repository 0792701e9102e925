//! Reduces a matrix of failures to the smallest set of parts that explains it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;

use super::outlier::SLOW_FABRIC;
use super::{Assessed, Links, Measurement};
use crate::model::{Facts, GpuId, GpuIndex, Part, Shape, Test, TrafficPath};

/// One test of a part, or of the path between two.
pub struct Tested<K> {
    pub ends: Vec<Part>,
    /// A kind in which nothing failed is left out of the count, since the fault may not reach it.
    pub kind: K,
    pub failed: bool,
}

impl Tested<()> {
    pub fn pair(a: GpuIndex, b: GpuIndex, failed: bool) -> Self {
        Self { ends: vec![Part::gpu(a), Part::gpu(b)], kind: (), failed }
    }
}

pub fn reduce<K: Ord>(tested: impl IntoIterator<Item = Tested<K>>) -> Vec<Part> {
    let tested = tested.into_iter().collect_vec();
    let failed_kinds: BTreeSet<&K> = tested.iter().filter(|test| test.failed).map(|test| &test.kind).collect();
    let all = tested.iter().flat_map(|test| &test.ends).unique().count();
    let (mut ends, mut pairs) = (BTreeSet::new(), BTreeMap::<_, bool>::new());
    for test in tested.iter().filter(|test| failed_kinds.contains(&test.kind)) {
        match &test.ends[..] {
            [a, b] => *pairs.entry([a.min(b), a.max(b)]).or_default() |= test.failed,
            others => ends.extend(others.iter().filter(|_| test.failed)),
        }
    }
    let all_alike = pairs.len() > 1 && pairs.values().all(|&it| it) && pairs.keys().flatten().unique().count() == all;
    let own_faults = ends.len();
    pairs.retain(|pair, _| !pair.iter().any(|end| ends.contains(end)));
    while let Some(end) = mostly_failing(&pairs) {
        ends.insert(end);
        pairs.retain(|pair, _| !pair.contains(&end));
    }
    let links = pairs.into_iter().filter(|&(_, failed)| failed).flat_map(|(ends, _)| path(&ends.map(Part::clone)));
    let parts = ends.into_iter().cloned().chain(links).unique().collect_vec();
    let most = if own_faults == parts.len() { all.saturating_sub(1) } else { all / 2 };
    if all_alike || parts.len() > most.max(2) { vec![Part::Fabric] } else { parts }
}

/// The end with the largest fraction of failed pairs, if that is most of them and more than one.
fn mostly_failing<'a>(pairs: &BTreeMap<[&'a Part; 2], bool>) -> Option<&'a Part> {
    let mut counts = BTreeMap::<&Part, (usize, usize)>::new();
    for (&end, &failed) in pairs.iter().flat_map(|(pair, failed)| pair.iter().zip([failed; 2])) {
        let (failures, tests) = counts.entry(end).or_default();
        (*failures, *tests) = (*failures + usize::from(failed), *tests + 1);
    }
    let mostly = counts.into_iter().filter(|&(_, (failures, tests))| failures > 1 && 2 * failures > tests);
    mostly.max_by_key(|&(_, (failures, tests))| (1000 * failures / tests, failures)).map(|(end, _)| end)
}

/// The parts that stand for the path between these ends. Only the link between two GPUs has a name of its own.
fn path(ends: &[Part]) -> Vec<Part> {
    match *ends {
        [Part::Gpu(GpuId::Index(a)), Part::Gpu(GpuId::Index(b))] => vec![Part::pair(a, b)],
        _ => ends.to_vec(),
    }
}

/// `measurements` are all of one kind, the right ones too.
pub fn of_wrong_data<'a>(measurements: impl Iterator<Item = &'a Measurement<'a>>) -> Vec<Part> {
    let like = |it: &Measurement| (it.test.path(), it.conditions.direct);
    let tested = |it: &Measurement| Tested { ends: it.parts(), kind: like(it), failed: it.wrong.is_some() };
    reduce(measurements.map(tested))
}

pub fn of_refused_nvlinks(facts: &Facts) -> Vec<Part> {
    let links = Links::new(facts);
    let linked = facts.peer_access.iter().filter(|it| it.from != it.to && links.nvlinks(it.from, it.to).is_some());
    reduce(linked.map(|it| Tested::pair(it.from, it.to, !it.allowed)))
}

/// Where the whole fabric is slow, a part that is slower still has a fault of its own.
pub fn of_slow(all: &[&Assessed]) -> Vec<Part> {
    let parts = blame(all, |it| it.slow.is_some());
    if parts != [Part::Fabric] || all.iter().any(|it| it.test.shape() == Shape::Pooled) {
        return parts;
    }
    let under_twins = blame(all, |it| it.twins.is_some()).into_iter().filter(|part| matches!(part, Part::Gpu(_)));
    far_slower_than_the_rest(all).into_iter().chain(under_twins).chain(parts).unique().collect()
}

/// Among figures that are slow for a common cause, these are the GPUs that are far slower still.
pub fn far_slower_than_the_rest(all: &[&Assessed]) -> Vec<Part> {
    let like = |it: &Assessed| (it.class(), it.test.shape() == Shape::TwoWay);
    let figures = all.iter().map(|it| (like(it), it.figure)).into_group_map();
    let usual: HashMap<_, _> = figures.into_iter().map(|(like, all)| (like, SLOW_FABRIC.usual(all))).collect();
    let far_slower = |it: &Assessed| SLOW_FABRIC.severity(it.test.unit(), it.figure, usual[&like(it)]?);
    let worst = blame(all, |it| it.slow.and(far_slower(it)).is_some());
    worst.into_iter().filter(|part| !matches!(part, Part::Pair(..) | Part::Fabric)).collect()
}

fn blame(all: &[&Assessed], failed: impl Fn(&Assessed) -> bool) -> Vec<Part> {
    reduce(all.iter().map(|it| Tested { ends: it.parts(), kind: it.class(), failed: failed(it) }))
}

pub fn of_slow_peers(all: &[Assessed]) -> Vec<Part> {
    of_slow(&all.iter().filter(|it| matches!(it.test, Test::Copy { path: TrafficPath::Peer, .. })).collect_vec())
}

/// Whether a set must do without the GPU to avoid these parts. One end of a pair is enough.
pub fn leave_out(parts: &[Part], gpu: GpuIndex) -> bool {
    parts.iter().any(|part| part.covers(&Part::gpu(gpu)) || part.gpus().last() == Some(&gpu.into()))
}

/// Whether a fault in `part` would show in a test with these ends.
pub fn touches(part: &Part, ends: &[Part]) -> bool {
    *part == Part::Fabric || path(ends).iter().any(|it| part.covers(it))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::pairs;

    fn suspects(count: u32, fails: impl Fn(u32, u32) -> bool) -> String {
        let gpus = (0..count).map(GpuIndex).collect_vec();
        reduce(pairs(&gpus).map(|(a, b)| Tested::pair(a, b, fails(a.0, b.0)))).iter().join(" ")
    }

    #[test]
    fn a_matrix_reduces_to_gpus_pairs_or_the_fabric() {
        assert_eq!(suspects(8, |_, _| false), "");
        assert_eq!(suspects(8, |a, b| a == 3 || b == 3), "gpu:3");
        assert_eq!(suspects(3, |a, b| a == 1 || b == 1), "gpu:1");
        assert_eq!(suspects(4, |a, _| a < 2), "gpu:0 gpu:1");
        assert_eq!(suspects(8, |a, b| (a, b) == (2, 5)), "pair:2-5");
        assert_eq!(suspects(8, |a, b| a == 0 || (a, b) == (2, 5)), "gpu:0 pair:2-5");
        assert_eq!(suspects(2, |_, _| true), "pair:0-1");
        assert_eq!(suspects(3, |_, _| true), "fabric");
        assert_eq!(suspects(8, |a, b| a < 4 && b >= 4 || a == 0), "gpu:0 gpu:1 gpu:2 gpu:3");
        let nics = ["a", "b", "c", "d"].map(|name| Part::Nic(name.into()));
        let tested = |ends: Vec<Part>| Tested { failed: ends.contains(&nics[1]), ends, kind: () };
        assert_eq!(reduce(nics.iter().cloned().combinations(2).map(tested)), [nics[1].clone()]);
    }
}
