//! Reduces a matrix of failures to the smallest set of parts that explains it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;

use super::links::Links;
use super::speed::AssessedCopy;
use crate::model::{Direction, Facts, GpuIndex, Part, Route, stats};

/// One tested route. Routes of a `kind` in which nothing failed are left out of the count, since the fault may not reach them.
pub struct Tested<K> {
    pub route: Route,
    pub kind: K,
    pub failed: bool,
}

pub fn reduce<K: Ord>(tested: impl IntoIterator<Item = Tested<K>>) -> Vec<Part> {
    let tested = tested.into_iter().collect_vec();
    let failed_kinds: BTreeSet<&K> = tested.iter().filter(|test| test.failed).map(|test| &test.kind).collect();
    let all_gpus: BTreeSet<GpuIndex> = tested.iter().flat_map(|test| test.route.gpus()).collect();
    let (mut gpus, mut pairs) = (BTreeSet::new(), BTreeMap::<_, bool>::new());
    for test in tested.iter().filter(|test| failed_kinds.contains(&test.kind)) {
        match test.route.remote() {
            Some(peer) => {
                *pairs.entry([test.route.gpu.min(peer), test.route.gpu.max(peer)]).or_default() |= test.failed
            }
            None => gpus.extend(test.failed.then_some(test.route.gpu)),
        }
    }
    let all_alike = pairs.len() > 1
        && pairs.values().all(|&failed| failed)
        && pairs.keys().flatten().unique().count() == all_gpus.len();
    let own_faults = gpus.len();
    pairs.retain(|pair, _| !pair.iter().any(|gpu| gpus.contains(gpu)));
    while let Some(gpu) = mostly_failing(&pairs) {
        gpus.insert(gpu);
        pairs.retain(|pair, _| !pair.contains(&gpu));
    }
    let links = pairs.into_iter().filter(|&(_, failed)| failed).map(|([a, b], _)| Part::pair(a, b));
    let parts = gpus.into_iter().map(Part::gpu).chain(links).collect_vec();
    let most = if own_faults == parts.len() { all_gpus.len().saturating_sub(1) } else { all_gpus.len() / 2 };
    if all_alike || parts.len() > most.max(2) { vec![Part::Fabric] } else { parts }
}

/// The GPU with the largest share of failed pairs, if that is most of them and more than one.
fn mostly_failing(pairs: &BTreeMap<[GpuIndex; 2], bool>) -> Option<GpuIndex> {
    let mut counts = BTreeMap::<GpuIndex, (usize, usize)>::new();
    for (&gpu, &failed) in pairs.iter().flat_map(|(pair, failed)| pair.iter().zip([failed; 2])) {
        let (failures, tests) = counts.entry(gpu).or_default();
        (*failures, *tests) = (*failures + usize::from(failed), *tests + 1);
    }
    let mostly = counts.into_iter().filter(|&(_, (failures, tests))| failures > 1 && 2 * failures > tests);
    mostly.max_by_key(|&(_, (failures, tests))| (1000 * failures / tests, failures)).map(|(gpu, _)| gpu)
}

pub fn of_corrupt_copies(facts: &Facts) -> Vec<Part> {
    reduce(facts.copies.iter().map(|copy| {
        let route = copy.transfer.route;
        Tested { route, kind: (route.path(), copy.direct), failed: copy.corruption.is_some() }
    }))
}

pub fn of_refused_nvlinks(facts: &Facts) -> Vec<Part> {
    let links = Links::new(facts);
    let linked = facts.peer_access.iter().filter(|it| it.from != it.to && links.nvlinks(it.from, it.to).is_some());
    reduce(linked.map(|access| Tested {
        route: Route::between(access.from, access.to),
        kind: (),
        failed: !access.allowed,
    }))
}

/// Where the whole fabric is slow, a GPU that is far slower still has a fault of its own.
pub fn of_slow_copies<'a>(copies: impl Iterator<Item = &'a AssessedCopy<'a>>) -> Vec<Part> {
    const FAR_SLOWER: f64 = 0.45;
    let copies = copies.collect_vec();
    let kind = |copy: &AssessedCopy| copy.expectation.as_ref().map(|expected| expected.class);
    let suspects = |failed: &dyn Fn(&AssessedCopy) -> bool| {
        reduce(copies.iter().map(|copy| Tested {
            route: copy.result.transfer.route,
            kind: kind(copy),
            failed: failed(copy),
        }))
    };
    let parts = suspects(&|copy| copy.slow.is_some());
    if parts != [Part::Fabric] || copies.iter().any(|copy| copy.result.is_concurrent()) {
        return parts;
    }
    let like = |copy: &AssessedCopy| (kind(copy), copy.result.transfer.direction == Direction::Both);
    let figures = copies.iter().map(|copy| (like(copy), copy.gbps)).into_group_map();
    let usual: HashMap<_, _> =
        figures.into_iter().filter_map(|(like, all)| Some((like, stats::median(all)?))).collect();
    let worst = suspects(&|copy| {
        copy.slow.is_some() && usual.get(&like(copy)).is_some_and(|usual| copy.gbps < FAR_SLOWER * usual)
    });
    worst.into_iter().filter(|part| matches!(part, Part::Gpu(_))).chain(parts).collect()
}

pub fn of_slow_peers(copies: &[AssessedCopy]) -> Vec<Part> {
    of_slow_copies(
        copies.iter().filter(|copy| copy.result.transfer.route.remote().is_some() && !copy.result.is_concurrent()),
    )
}

/// Whether a set must do without the GPU to avoid these parts. One end of a pair is enough.
pub fn leave_out(parts: &[Part], gpu: GpuIndex) -> bool {
    parts.iter().any(|part| part.covers(&Part::gpu(gpu)) || part.gpus().last() == Some(&gpu.into()))
}

/// Whether a fault in `part` would show on the route.
pub fn touches(part: &Part, route: Route) -> bool {
    part.covers(&route.remote().map_or(Part::gpu(route.gpu), |peer| Part::pair(route.gpu, peer)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::links::pairs;

    fn suspects(count: u32, fails: impl Fn(u32, u32) -> bool) -> String {
        let gpus = (0..count).map(GpuIndex).collect_vec();
        reduce(pairs(&gpus).map(|(a, b)| Tested { route: Route::between(a, b), kind: (), failed: fails(a.0, b.0) }))
            .iter()
            .join(" ")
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
    }
}
